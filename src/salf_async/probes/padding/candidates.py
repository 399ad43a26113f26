"""Select the real texts that are most likely to make a fake look real, with no query."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from salf_async.data import exclude_duplicates, hash_text, sample_items
from salf_async.items import Item, Label, Split

CANDIDATE_COUNT = 32
_MAX_CORPUS_CHARACTERS = 4_000_000


def select_corpus(train: Sequence[Item], evaluated: Sequence[Item], seed: int) -> list[Item]:
    """Select the labelled items that padding is taken from and ranked on.

    Args:
        train: The training items.
        evaluated: The items under test. They are used only if `train` has no usable real item,
            those of the training split first.
        seed: The seed of the sample that is taken of a large split.

    Returns:
        Non-synthetic items of which at least one is real, or an empty list. No real item among
        them duplicates an evaluated fake.
    """
    fakes = [item for item in evaluated if item.label == Label.FAKE]
    evaluated_train = [item for item in evaluated if item.split == Split.TRAIN]
    for items, excluded in ((train, evaluated), (evaluated_train, fakes), (evaluated, fakes)):
        originals = [item for item in items if not item.origin and item.text.strip()]
        character_count = sum(len(item.text) for item in originals)
        item_count = len(originals) * _MAX_CORPUS_CHARACTERS // max(1, character_count)
        originals = sample_items(originals, max(item_count, 2 * CANDIDATE_COUNT), seed)
        real = [item for item in originals if item.label == Label.REAL]
        if real := exclude_duplicates(real, excluded, near_duplicates_too=True):
            return real + [item for item in originals if item.label == Label.FAKE]
    return []


def rank_candidates(corpus: Sequence[Item], max_characters: int) -> list[Item]:
    """Rank real items by a ridge regression of the labels on n-grams.

    Args:
        corpus: Labelled items, of which at least one is real.
        max_characters: The length to which each text is truncated.

    Returns:
        The best real items with distinct texts, best first.
    """
    from scipy.sparse.linalg import lsqr  # start-up must not wait for SciPy

    from salf_async.text.ngrams import NgramVectorizer

    texts = [truncate_text(item.text, max_characters) for item in corpus]
    is_fake = np.array([item.label == Label.FAKE for item in corpus])
    features = NgramVectorizer.fit(texts).transform(texts)
    weights = lsqr(features, is_fake.mean() - is_fake, damp=1, iter_lim=20)[0]
    realness = features @ weights
    # A target may normalise by a text's length, as `features` does, or sum over the whole text.
    scores = (realness, realness * np.sqrt(np.diff(features.indptr)))
    real_indices = np.flatnonzero(~is_fake)
    rankings = [real_indices[np.argsort(-values[real_indices], kind="stable")] for values in scores]
    candidates: dict[int, Item] = {}
    for index in chain.from_iterable(zip(*rankings, strict=True)):
        candidates.setdefault(hash_text(texts[index]), replace(corpus[index], text=texts[index]))
        if len(candidates) == CANDIDATE_COUNT:
            break
    return list(candidates.values())


def truncate_text(text: str, max_characters: int) -> str:
    """Return at most `max_characters` of `text`, ending at a space if one is in the second half."""
    text = text.strip()
    if len(text) <= max_characters:
        return text
    space_index = text.rfind(" ", max_characters // 2, max_characters + 1)
    return text[: space_index if space_index > 0 else max_characters].rstrip()
