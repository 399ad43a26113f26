"""Deterministic generation of missing splits, and seeded stratified sampling."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from salf_async.data.duplicate_groups import encode_labels, find_root_indexes, group_duplicates
from salf_async.items import Item, Split

TEST_SHARE = 0.2
VALID_SHARE = 0.15  # of the texts that are not in the test split

_SPLITS = (Split.TRAIN, Split.VALID, Split.TEST)
_TRAIN, _VALID, _TEST, _UNASSIGNED = range(4)


class SplitAssignment(NamedTuple):
    """The result of `assign_splits`."""

    splits: list[Split]  # one for each item
    generated_splits: tuple[Split, ...] = ()
    is_templated: bool = False  # whether near-duplicates had to be separated


def sample_items(items: Sequence[Item], limit: int | None, seed: int) -> list[Item]:
    """Return a stratified sample of up to `limit` of `items`, or all in order if `limit` is None.

    For one `seed`, a sample is a prefix of every larger sample.
    """
    if limit is None:
        return list(items)
    hashes = (xxhash.xxh3_64_intdigest(item.stable_id.encode(), seed) for item in items)
    order = np.argsort(np.fromiter(hashes, np.uint64, len(items)), kind="stable")
    labels = encode_labels(items)[order]
    quantiles = np.empty(len(items))
    for label in (-1, 0, 1):
        is_member = labels == label
        # Each class starts at 0, so even a sample of two has both.
        quantiles[is_member] = np.linspace(0, 1, is_member.sum(), endpoint=False)
    return [items[index] for index in order[np.argsort(quantiles, kind="stable")[:limit]].tolist()]


def assign_splits(items: Sequence[Item]) -> SplitAssignment:
    """Assign a split to each of `items`, generating the test and valid splits if they are missing.

    The duplicate groups of each class are sorted by hash. The first go to test and the next to
    valid, so the result depends on neither the seed nor the row order.
    """
    codes = {split: code for code, split in enumerate((*_SPLITS, None))}
    roots = find_root_indexes(items)
    declared = np.fromiter((codes[item.split] for item in items), np.int8, len(items))[roots]
    labels = encode_labels(items)[roots]
    missing = [code for code in (_TEST, _VALID) if not np.any((declared == code) & (labels >= 0))]
    is_movable = (declared == _UNASSIGNED) | (declared == _TRAIN) & (labels >= 0) & bool(missing)
    if not is_movable.any():
        return SplitAssignment([_SPLITS[code] for code in declared.tolist()])

    groups, hashes, sizes, is_templated = group_duplicates(items)
    group_labels = np.full(len(hashes), -1, np.int8)
    np.maximum.at(group_labels, groups[is_movable], labels[is_movable])
    fixed_splits = np.full(len(hashes), -1, np.int8)
    np.maximum.at(fixed_splits, groups[~is_movable], declared[~is_movable])
    # An unlabelled text cannot be trained on, so it goes to the test split to be scored.
    default_splits = np.where(group_labels >= 0, _TRAIN, _TEST)
    group_splits = np.where(fixed_splits >= 0, fixed_splits, default_splits)
    order = np.argsort(hashes, kind="stable")
    for label in (0, 1):
        pool = order[((group_labels == label) & (fixed_splits < 0))[order]]
        for code in missing:
            share, min_group_count = (TEST_SHARE, 1) if code == _TEST else (VALID_SHARE, 3)
            if len(pool) >= min_group_count:
                selected = _select_groups(sizes[pool], share)
                group_splits[pool[selected]], pool = code, np.delete(pool, selected)
    # Leakage between the declared splits is preserved, so that it is reported to the user.
    stays_in_train = (declared == _TRAIN) & (fixed_splits[groups] >= 0)
    item_splits = np.where(is_movable & ~stays_in_train, group_splits[groups], declared)
    generated = tuple(
        _SPLITS[code]
        for code in sorted(missing)
        if np.any((group_splits == code) & (group_labels >= 0))
    )
    splits = [_SPLITS[code] for code in item_splits.tolist()]
    return SplitAssignment(splits, generated, is_templated)


def _select_groups(sizes: np.ndarray, share: float) -> np.ndarray:
    """Return the first groups that total `share` of the texts, skipping any that would dominate."""
    target_size = max(1, round(share * sizes.sum()))
    eligible = np.flatnonzero(sizes <= max(target_size // 2, sizes.min()))
    if sizes[eligible].sum() < target_size / 2:
        eligible = np.flatnonzero(sizes <= max(target_size, np.median(sizes)))
    return eligible[: np.abs(np.cumsum(sizes[eligible]) - target_size).argmin() + 1]
