"""Run the `llm` detector, which makes one call for each item, on numbered items."""

import re

import salf_async
from salf_async import Item, Label
from tests.helpers.provider import get_prompt


def create_numbered_items(count, first=0):
    numbers = range(first, first + count)
    return [
        Item(str(row), f"Post {number} says that the ferry runs again.", Label(number % 2))
        for row, number in enumerate(numbers)
    ]


def get_item_number(body):
    return int(re.search(r"Post (\d+)", get_prompt(body))[1])


def run_llm_detector(provider, items, settings=None, **options):
    settings = provider.settings | (settings or {})
    return salf_async.detect("llm", items, split="all", set=settings, quiet=True, **options)
