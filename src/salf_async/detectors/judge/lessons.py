"""Lessons, which an LLM derives from a detector's errors, and their distillation."""

import math
import re
from collections.abc import Sequence

from salf_async.constraints.response_cleanup import extract_article
from salf_async.errors import ItemFailedError
from salf_async.items import Item, sanitize_for_terminal
from salf_async.llm import chat, debate_limits
from salf_async.protocols import Context, Demand, Message, Request
from salf_async.settings import Settings
from salf_async.text.language import identify_item_language

_MAX_GROUP_BYTES = 9_000  # of lessons in one request, so that it fits a small model's context
_PLAYBOOK_LENGTH_IN_SPEECHES = 3
_MAX_QUOTE_CHARACTERS = 300
# The marker that the prompts request, and the phrases of a model that ignores that request.
_LABEL_DOUBT_PATTERN = re.compile(
    r"\A\W*LABEL[ _]ERROR|\b(?:article|item|it) (?:\w+ ){1,3}mislabell?ed\b"
    r"|\b(?:the|this|dataset'?s?) label (?:itself )?(?:is|seems|looks|appears|may|might|could)"
    r" (?:(?!not )\w+ ){0,3}(?:wrong|incorrect|mistaken|erroneous|questionable|doubtful|an error)\b"
    r"|(?:数据集|本文|此文|该)的?(?:标签|标注)(?:本身)?(?:很?可能|或许|似乎|疑似)?(?:有误|错误|有错|存疑)"
    r"|(?:标签|标注)(?:本身)?(?:很?可能|或许|似乎|疑似)(?:有误|错误|有错)",
    re.IGNORECASE,
)


async def request_lesson(
    context: Context, item: Item, messages: Sequence[Message], template: str, **fields: str
) -> str:
    """Request a lesson, at most as long as a speech, from the optimiser's model.

    Args:
        context: The run context.
        item: The item that the detector misclassified. It gives the language and the step name.
        messages: The messages that precede the task.
        template: The name of the task's prompt template.
        fields: The template's fields, unescaped.

    Returns:
        The lesson. If it doubts the item's label, it becomes a note, and the result is empty.

    Raises:
        ItemFailedError: The model refused or failed.
    """
    language = identify_item_language(item)
    max_tokens = debate_limits.get_speech_max_tokens(context.settings)
    escaped = {name: chat.escape_markup(value) for name, value in fields.items()}
    length = chat.get_target_length(max_tokens, language)
    task = chat.fill_prompt(context, template, language, words=length, **escaped)
    request = Request(
        [*messages, chat.create_user_message(task)],
        max_tokens,
        may_be_cut=True,
        shared=len(messages) - 1,
    )
    lesson = await context.ask("optimizer", f"lesson/{item.id}", request)
    if not _LABEL_DOUBT_PATTERN.search(lesson):
        return lesson
    quote = " ".join(lesson.split())[:_MAX_QUOTE_CHARACTERS]
    context.add_note(
        sanitize_for_terminal(
            f"Suspected label error in item {item.root_id}, from which no lesson is kept. "
            f"Check its label. The model wrote: {quote}"
        )
    )
    return ""


def estimate_lesson_usage(
    settings: Settings, items: Sequence[Item], prefix_tokens: float
) -> Demand:
    """Estimate one lesson from each of `items`, whose messages total `prefix_tokens`."""
    max_tokens = debate_limits.get_speech_max_tokens(settings)
    output_tokens = debate_limits.estimate_output_tokens(max_tokens, items)
    input_tokens = prefix_tokens + 100 * len(items)
    return Demand("optimizer", len(items), input_tokens, output_tokens, likely=0.7)


def get_playbook_max_tokens(settings: Settings) -> int:
    """Return `max_tokens` for a playbook."""
    return _PLAYBOOK_LENGTH_IN_SPEECHES * debate_limits.get_speech_max_tokens(settings)


async def distil_lessons(context: Context, lessons: Sequence[str], language: str) -> str:
    """Merge `lessons` in groups, and then the groups' results, until one text is left.

    Returns:
        The text of a playbook in `language`. It is empty without `lessons`, or if the model failed.
    """
    max_tokens = get_playbook_max_tokens(context.settings)

    async def merge_group(group: list[str]) -> str:
        task = chat.fill_prompt(
            context,
            "distil",
            language,
            lessons=chat.escape_markup("\n\n".join(group)),
            words=chat.get_target_length(max_tokens, language),
        )
        messages = [chat.create_system_message(context, language), chat.create_user_message(task)]
        request = Request(messages, max_tokens, may_be_cut=True)
        try:
            return await context.ask("optimizer", "distil/lessons", request, extract_article)
        except ItemFailedError:
            return ""  # the other groups can still produce a playbook

    while lessons:
        merged_texts = await context.map_concurrently(_group_lessons(lessons), merge_group)
        lessons = [text for text in merged_texts if text]
        if len(lessons) == 1:
            return lessons[0]
    return ""


def estimate_distillation_usage(settings: Settings, items: Sequence[Item]) -> Demand:
    """Estimate the calls of `distil_lessons` for one lesson from each of `items`."""
    speech_max_tokens = debate_limits.get_speech_max_tokens(settings)
    lesson_tokens = debate_limits.estimate_output_tokens(speech_max_tokens, items)
    merge_count = 1 + math.ceil(4 * lesson_tokens / _MAX_GROUP_BYTES)
    output_tokens = merge_count * 2 * speech_max_tokens
    return Demand("optimizer", merge_count, 1.3 * lesson_tokens, output_tokens, likely=0.6)


def _group_lessons(lessons: Sequence[str]) -> list[list[str]]:
    """Split `lessons` at `_MAX_GROUP_BYTES`, with at least two in each group but the last."""
    groups: list[list[str]] = [[]]
    group_bytes = 0
    for lesson in lessons:
        group_bytes += len(lesson.encode())
        if group_bytes > _MAX_GROUP_BYTES and len(groups[-1]) >= 2:
            groups.append([])
            group_bytes = len(lesson.encode())
        groups[-1].append(lesson)
    return groups
