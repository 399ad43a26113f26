"""Invented news in which each class has its own words, so that margins are wide."""

import numpy as np

from salf_async import Item, Split
from tests.helpers import cued


def make_separable_items(language, count=120, holdout_count=10, lengths=(4, 25)):
    """Return the items and their vocabulary.

    The first `holdout_count` items are test items, and the last `holdout_count` validation items.
    """
    rng, items = np.random.default_rng(0), []
    words, separator = cued.VOCABULARY[language].split(), " " if language == "en" else ""
    for index in range(count):
        class_words = words[index % 2 :: 2]
        text = separator.join(rng.choice(class_words * 4 + words, rng.integers(*lengths)))
        split = (
            Split.TEST
            if index < holdout_count
            else Split.VALID
            if index >= count - holdout_count
            else Split.TRAIN
        )
        items.append(Item(f"n{index}", text, index % 2, split))
    return items, words
