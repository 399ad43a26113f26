"""Sample weights and parent-rewrite pairs for a training set that contains rewrites."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from salf_async.items import Item
from salf_async.protocols import Floats, Ints


def compute_sample_weights(items: Sequence[Item]) -> Floats:
    """Return the training weight of each of `items`, of shape (item_count,).

    An item's rewrites together weigh as much as the item, and the two classes have equal totals.
    """
    group_keys = [(item.root_id, not item.origin) for item in items]
    group_sizes = Counter(group_keys)
    weights = np.array(
        [
            1 / group_sizes[root, is_clean] / (1 + ((root, not is_clean) in group_sizes))
            for root, is_clean in group_keys
        ]
    )
    is_fake, total = np.array([bool(item.label) for item in items]), weights.sum()
    for class_mask in (is_fake, ~is_fake):
        weights[class_mask] *= total / 2 / weights[class_mask].sum()
    return weights


def find_rewrite_pairs(items: Sequence[Item]) -> Ints:
    """Return (rewrite index, parent index) rows, of shape (pair_count, 2), within `items`."""
    index_by_id = {item.id: index for index, item in enumerate(items) if not item.origin}
    pairs = [
        (index, index_by_id[item.root_id])
        for index, item in enumerate(items)
        if item.origin and item.root_id in index_by_id
    ]
    return np.array(pairs, np.intp).reshape(-1, 2)
