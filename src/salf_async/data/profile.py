"""Profile a dataset: its counts, and the leakage that would inflate a detector's metrics."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from salf_async.data.dataset import Dataset
from salf_async.data.near_duplicates import compute_signatures, find_near_duplicates, hash_text
from salf_async.data.profile_schema import DatasetProfile, LabelCounts, LeakedWord, SplitLeak
from salf_async.data.splits import sample_items
from salf_async.items import Item, Label, Split

WordSplitter = Callable[[str], Iterable[str]]

_SAMPLE_SIZE = 10_000  # items; more would change a share by under one percentage point
_MAX_TOKENIZED_CHARACTERS = 20_000  # of each sampled item
_MIN_WORD_COUNT = 5
_MIN_WORD_SHARE = 0.05
_MIN_SHARE_RATIO = 10
_MIN_Z_SCORE = 4  # thousands of words are tested, so some would pass a usual threshold by chance
_MAX_LEAKED_WORDS = 10
_MAX_EXAMPLES = 5
_SPLIT_PAIRS = [(Split.TEST, Split.TRAIN), (Split.TEST, Split.VALID), (Split.VALID, Split.TRAIN)]


def profile_dataset(dataset: Dataset, split_words: WordSplitter) -> DatasetProfile:
    """Return the profile of `dataset`. `split_words` tokenizes a text into lower-case words."""
    items = dataset.items
    hashes = np.fromiter((hash_text(item.text) for item in items), np.uint64, len(items))
    labelled = [item for item in items if item.label is not None and not item.origin]
    sample = sample_items(labelled, _SAMPLE_SIZE, seed=0)
    domains = _count_by_group(items, lambda item: item.domain)
    splits = _count_by_group(items, lambda item: item.split)
    fake_indexes, real_indexes = _find_label_conflicts(items, hashes)
    return {
        "name": dataset.name,
        **_summarize_counts(Counter(item.label for item in items)),
        "synthetic": sum(item.origin is not None for item in items),
        "skipped": dataset.skipped,
        "fingerprint": dataset.fingerprint,
        "columns": dataset.columns,
        "splits": {split.value: splits[split] for split in Split if split in splits},
        "made_splits": list(dataset.generated_splits),
        "domains": dict(sorted(domains.items(), key=lambda pair: -pair[1]["items"])[:100]),
        "median_characters": {
            label.name.lower(): round(statistics.median(lengths))
            for label in Label
            if (lengths := [len(item.text) for item in sample if item.label is label])
        },
        "duplicates": len(hashes) - len(np.unique(hashes)),
        "conflicting_labels": len(fake_indexes),
        "conflicting_examples": _get_example_ids(items, fake_indexes, real_indexes),
        "leaks": _find_split_leaks(items, hashes),
        "giveaways": _find_leaked_words(sample, split_words),
        "notes": dataset.notes,
    }


def _summarize_counts(counts: Counter[Label | None]) -> LabelCounts:
    fake, real = counts[Label.FAKE], counts[Label.REAL]
    return {"items": counts.total(), "fake": fake, "real": real, "unlabelled": counts[None]}


def _count_by_group(
    items: Sequence[Item], get_group: Callable[[Item], str | None]
) -> dict[str, LabelCounts]:
    groups: dict[str, Counter[Label | None]] = {}
    for (name, label), count in Counter((get_group(item), item.label) for item in items).items():
        if name:
            groups.setdefault(name, Counter())[label] = count
    return {name: _summarize_counts(counts) for name, counts in groups.items()}


def _find_label_conflicts(
    items: Sequence[Item], hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first fake index and the first real index of each text with both labels."""

    def find_distinct_texts(label: Label) -> tuple[np.ndarray, np.ndarray]:
        members = np.flatnonzero([item.label is label for item in items])
        distinct_hashes, first_indexes = np.unique(hashes[members], return_index=True)
        return distinct_hashes, members[first_indexes]

    fake_hashes, fake_indexes = find_distinct_texts(Label.FAKE)
    real_hashes, real_indexes = find_distinct_texts(Label.REAL)
    _, fake_rows, real_rows = np.intersect1d(fake_hashes, real_hashes, True, return_indices=True)
    return fake_indexes[fake_rows], real_indexes[real_rows]


def _find_split_leaks(items: Sequence[Item], hashes: np.ndarray) -> list[SplitLeak]:
    members = {split: np.flatnonzero([item.split is split for item in items]) for split in Split}
    pairs = [pair for pair in _SPLIT_PAIRS if all(len(members[split]) for split in pair)]
    signatures = compute_signatures([item.text for item in items] if pairs else [])
    leaks: list[SplitLeak] = []
    for split, source in pairs:
        queries, references = members[split], members[source]
        is_exact = np.isin(hashes[queries], hashes[references])
        matches = find_near_duplicates(signatures, queries, references)
        has_match = matches >= 0
        leaks.append(
            {
                "split": split.value,
                "source": source.value,
                "exact": int(is_exact.sum()),
                "near": int((has_match & ~is_exact).sum()),
                "examples": _get_example_ids(items, queries[has_match], matches[has_match]),
            }
        )
    return leaks


def _get_example_ids(items: Sequence[Item], left: np.ndarray, right: np.ndarray) -> list[list[str]]:
    return [[items[i].id, items[j].id] for i, j in zip(left[:_MAX_EXAMPLES], right, strict=False)]


def _find_leaked_words(items: Sequence[Item], split_words: WordSplitter) -> list[LeakedWord]:
    """Return the words that are common in one class and rare in the other, by a z-test."""
    counts: dict[Label | None, Counter[str]] = {label: Counter() for label in Label}
    sizes = Counter(item.label for item in items)
    if len(sizes) < 2:
        return []
    for item in items:
        counts[item.label].update(set(split_words(item.text[:_MAX_TOKENIZED_CHARACTERS])))
    candidates = []
    for label in Label:
        other_label = Label(1 - label)
        for word, count in counts[label].items():
            other_count = counts[other_label][word]
            share, other_share = count / sizes[label], other_count / sizes[other_label]
            if share < max(_MIN_WORD_SHARE, _MIN_SHARE_RATIO * other_share):
                continue
            pooled = (count + other_count) / len(items)
            variance = pooled * (1 - pooled) * (1 / sizes[label] + 1 / sizes[other_label])
            is_significant = share - other_share >= _MIN_Z_SCORE * math.sqrt(variance)
            if is_significant and count >= _MIN_WORD_COUNT:
                shares = {label: share, other_label: other_share}
                row: LeakedWord = {
                    "word": word,
                    "label": label.name.lower(),
                    "share_fake": shares[Label.FAKE],
                    "share_real": shares[Label.REAL],
                }
                candidates.append((other_share - share, word, row))
    return [row for *_, row in sorted(candidates, key=lambda entry: entry[:2])[:_MAX_LEAKED_WORDS]]
