"""Group items that are not independent: duplicates, near-duplicates and rewrites."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from salf_async.data.near_duplicates import (
    MIN_SIMILARITY,
    cluster_signatures,
    compute_signatures,
    find_near_duplicates,
    hash_text,
)
from salf_async.items import Item

# Texts that follow a template are all near-duplicates, so the threshold is raised in steps.
_STRICTER_THRESHOLDS = (0.7, 0.85, 0.95, 1.01)
_MIN_GROUP_COUNT = 4
# The largest share of a class in one group that leaves enough items for two more splits.
_MAX_SHARE_FOR_SPLITS = 2 / 3
# The largest share that leaves enough independent items for a confidence interval or for folds.
_MAX_SHARE_FOR_METRICS = 1 / 3


class DuplicateGroups(NamedTuple):
    """The result of `group_duplicates`.

    Attributes:
        group_indexes: Each item's group, numbered from 0. Shape (items,).
        hashes: Each group's hash, independent of item order. Shape (groups,).
        sizes: Each group's number of distinct texts. Shape (groups,).
        is_templated: Whether the similarity threshold had to be raised for a class.
    """

    group_indexes: np.ndarray
    hashes: np.ndarray
    sizes: np.ndarray
    is_templated: bool


def group_duplicates(
    items: Sequence[Item], max_share: float = _MAX_SHARE_FOR_SPLITS
) -> DuplicateGroups:
    """Group `items` with their duplicates, near-duplicates and rewrites.

    Unlabelled items join only their exact duplicates, because no metric depends on them.

    Args:
        items: The items to group.
        max_share: The share of a class in one group above which the threshold is raised.
    """
    root_indexes = find_root_indexes(items)
    roots = [items[index] for index in root_indexes.tolist()]
    # Rewrites of a parent that is not in `items` are grouped by that parent's id.
    texts = (item.root_id if item.origin else item.text for item in roots)
    hashes = np.fromiter(map(hash_text, texts), np.uint64, len(items))
    hashes, first_items, text_indexes = np.unique(hashes, return_index=True, return_inverse=True)
    text_labels = np.full(len(hashes), -1, np.int8)
    np.maximum.at(text_labels, text_indexes, encode_labels(items)[root_indexes])

    labelled = np.flatnonzero(text_labels >= 0)
    signatures = compute_signatures([roots[index].text for index in first_items[labelled].tolist()])
    clusters = np.arange(len(hashes))  # the lowest text index in each text's cluster
    clusters[labelled] = labelled[cluster_signatures(signatures, MIN_SIMILARITY)]
    is_templated = False
    for label in (0, 1):
        members = np.flatnonzero(text_labels == label)
        for threshold in _STRICTER_THRESHOLDS:
            if not _is_templated(np.unique(clusters[members], return_counts=True)[1], max_share):
                break
            is_templated = True
            rows = np.flatnonzero(np.isin(clusters[labelled], clusters[members]))
            subset = labelled[rows]
            clusters[subset] = subset[cluster_signatures(signatures[rows], threshold)]
    representatives, groups, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    # A group's minimum hash tends to be below a single text's, which would sort large groups first.
    min_hashes = hashes[representatives]
    group_hashes = np.where(sizes > 1, min_hashes.byteswap(), min_hashes)
    return DuplicateGroups(groups[text_indexes], group_hashes, sizes, is_templated)


def _is_templated(sizes: np.ndarray, max_share: float) -> bool:
    """Return whether a class has too few groups, or one with over `max_share` of its texts."""
    total = int(sizes.sum())
    if total < 2 * _MIN_GROUP_COUNT:
        return len(sizes) == 1 < total
    return len(sizes) < _MIN_GROUP_COUNT or sizes.max() > max_share * total


def assign_duplicate_groups(items: Sequence[Item]) -> list[int]:
    """Return the duplicate group index of each of `items`, for resampling and for folds."""
    groups: list[int] = group_duplicates(items, _MAX_SHARE_FOR_METRICS).group_indexes.tolist()
    return groups


def find_overlap(items: Sequence[Item], references: Sequence[Item]) -> np.ndarray:
    """Return a mask of the `items` that are duplicates or near-duplicates of `references`."""
    if not (items and references):
        return np.zeros(len(items), bool)
    signatures = compute_signatures([item.text for item in (*items, *references)])
    indexes = np.arange(len(signatures))
    return find_near_duplicates(signatures, indexes[: len(items)], indexes[len(items) :]) >= 0


def exclude_duplicates(
    items: Sequence[Item], references: Sequence[Item], *, near_duplicates_too: bool = False
) -> list[Item]:
    """Return the `items` that are not duplicates of `references`, in order.

    With `near_duplicates_too`, near-duplicates are also excluded, unless they are over two thirds
    of a class, whose texts then follow a template.
    """
    hashes = {hash_text(item.text) for item in references}
    remaining = [item for item in items if hash_text(item.text) not in hashes]
    if not near_duplicates_too:
        return remaining
    overlap, labels = find_overlap(remaining, references), encode_labels(remaining)
    for label in np.unique(labels):
        if overlap[labels == label].mean() > _MAX_SHARE_FOR_SPLITS:
            overlap[labels == label] = False
    return [item for item, drop in zip(remaining, overlap.tolist(), strict=True) if not drop]


def encode_labels(items: Sequence[Item]) -> np.ndarray:
    """Return the labels of `items` as an int8 array, with -1 for unlabelled."""
    labels = (-1 if item.label is None else item.label for item in items)
    return np.fromiter(labels, np.int8, len(items))


def find_root_indexes(items: Sequence[Item]) -> np.ndarray:
    """Return the index of each item's original, or its own if that is not in `items`."""
    roots = np.arange(len(items))
    root_ids = {index: item.root_id for index, item in enumerate(items) if item.origin}
    if root_ids:
        indexes = {item.id: index for index, item in enumerate(items)}
        roots[list(root_ids)] = [indexes.get(root_id, index) for index, root_id in root_ids.items()]
        for _ in range(len(root_ids).bit_length()):  # pointer jumping, for rewrites of rewrites
            roots = roots[roots]
    return roots
