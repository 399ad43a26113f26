"""Features of repost trees (Silva et al. 2021), computed for all trees at once as one forest."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.protocols import Floats

IndexArray = NDArray[np.intp]
_MAX_HOPS = 5
_PROPAGATION_ROUNDS = 10
_TIME_WINDOWS_SECONDS = 60.0 * np.array([1, 10, 60, 6 * 60, 24 * 60, 7 * 24 * 60])


def count_node_attributes(items: Sequence[Item]) -> int:
    """Return the attribute count of a node in the first cascade of `items` that has any, or 0."""
    tables = (item.cascade.attributes for item in items if item.cascade)
    return next((len(table[0]) for table in tables if table is not None and len(table)), 0)


def compute_cascade_features(items: Sequence[Item], attribute_count: int) -> Floats:
    """Compute the features of each item's cascade.

    Args:
        items: The items, with or without cascades.
        attribute_count: The number of attributes of each node.

    Returns:
        An array of shape (item_count, feature_count): node values propagated to the root, then
        structural features, then temporal features. Missing attributes and cascades are NaN.

    Raises:
        InputError: If a cascade is not a valid tree.
    """
    forest = CascadeForest(items)
    timing = forest.compute_node_timing()
    root_values = (
        forest.propagate_to_roots(forest.collect_attributes(attribute_count)),
        forest.propagate_to_roots(timing),
    )
    features = np.column_stack(
        [
            *root_values,
            forest.compute_structural_features(),
            forest.compute_temporal_features(timing),
        ]
    )
    rows = np.full((len(items), features.shape[1]), np.nan)
    rows[[item.cascade is not None for item in items]] = features
    return rows


class CascadeForest:
    """The nodes of all cascades of `items`, in flat arrays.

    Attributes:
        sizes: The node count of each tree, of shape (tree_count,).
        roots: The node index of each tree's root, of shape (tree_count,).
        tree_indexes: The tree of each node. It and the rest have shape (node_count,).
        seconds: The time of each node, or NaN.
        is_repost: False for roots.
        parent: The node index of each node's parent. A root is its own parent.
        child_counts: The out-degree of each node.
        depth: The distance of each node from its root.
        subtree_sizes: The size of each node's subtree, including itself.

    Raises:
        InputError: If a cascade is not a valid tree.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        self._ids = [item.id for item in items if item.cascade]
        self._cascades = [item.cascade for item in items if item.cascade]
        for index, cascade in enumerate(self._cascades):
            if not len(cascade.parent) or len(cascade.seconds) != len(cascade.parent):
                raise self._build_error(
                    index, "`parent` and `seconds` need one value for each node"
                )
        self.sizes = np.array([len(cascade.parent) for cascade in self._cascades], np.intp)
        self.roots = np.cumsum(self.sizes) - self.sizes
        self.tree_indexes = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.seconds = self._concatenate_field("seconds")
        self._check_nodes(~np.isinf(self.seconds), "has an infinite time")

        local_parents = self._concatenate_field("parent")
        self.is_repost = np.ones(len(local_parents), bool)
        self.is_repost[self.roots] = False
        self._check_nodes(
            self.is_repost | (local_parents == -1), "is the post, so its parent must be -1"
        )
        has_valid_parent = (
            (local_parents >= 0)
            & (local_parents < self.sizes[self.tree_indexes])
            & (local_parents == np.floor(local_parents))
        )
        self._check_nodes(
            has_valid_parent | ~self.is_repost, "has a parent that is not a node of this cascade"
        )
        self.parent = local_parents.clip(0).astype(np.intp) + self.roots[self.tree_indexes]
        self.child_counts = np.bincount(self.parent[self.is_repost], minlength=len(local_parents))
        self.depth, self.subtree_sizes = self._compute_depths_and_subtree_sizes()

    def _build_error(self, index: int, problem: str) -> InputError:
        return InputError(
            f"The cascade of item '{self._ids[index]}' is not a valid repost tree: {problem}. "
            "Correct or remove it, or train on text alone with "
            "--set detectors.crossdomain.features=text."
        )

    def _check_nodes(self, is_valid: NDArray[np.bool_], problem: str) -> None:
        if not is_valid.all():
            node = int(np.argmin(is_valid))
            tree = int(self.tree_indexes[node])
            raise self._build_error(tree, f"node {node - self.roots[tree]} {problem}")

    def _concatenate_field(self, name: str) -> Floats:
        values = chain.from_iterable(getattr(cascade, name) for cascade in self._cascades)
        try:
            return np.fromiter(values, float, len(self.tree_indexes))
        except (TypeError, ValueError, OverflowError):
            for index in range(len(self._cascades)):
                self._read_numeric_field(index, name, (self.sizes[index],))
            raise

    def _read_numeric_field(self, index: int, name: str, shape: tuple[Any, ...]) -> Floats:
        try:
            values = np.asarray(getattr(self._cascades[index], name), float)
            if values.shape == shape:
                return values
        except (TypeError, ValueError, OverflowError):
            pass
        expected_values = "a number" if len(shape) == 1 else f"{shape[1]} numbers"
        raise self._build_error(index, f"`{name}` must hold {expected_values} for each node")

    def _compute_depths_and_subtree_sizes(self) -> tuple[IndexArray, Floats]:
        """Use pointer doubling, so that a chain of n nodes takes O(log n) passes."""
        node_count = len(self.parent)
        depth, subtree_sizes = self.is_repost.astype(np.intp), np.ones(node_count)
        ancestors = np.where(self.is_repost, self.parent, -1)  # the ancestor 2**k steps up, if any
        active = np.flatnonzero(self.is_repost)
        for _ in range(int(self.sizes.max(initial=1)).bit_length()):
            if not len(active):
                break
            active_ancestors = ancestors[active]
            subtree_sizes += np.bincount(active_ancestors, subtree_sizes[active], node_count)
            depth[active] += depth[active_ancestors]
            ancestors[active] = ancestors[active_ancestors]
            active = active[ancestors[active] >= 0]
        self._check_nodes(ancestors < 0, "is not connected to the root (its parents form a loop)")
        return depth, subtree_sizes

    def _sum_by_tree(self, values: NDArray[Any]) -> Floats:
        return np.bincount(self.tree_indexes, values, len(self.roots)).astype(float)

    def collect_attributes(self, attribute_count: int) -> Floats:
        """Return the node attributes, of shape (node_count, attribute_count), NaN if missing."""
        table = np.full((len(self.tree_indexes), attribute_count), np.nan)
        for index, cascade in enumerate(self._cascades if attribute_count else ()):
            if cascade.attributes is not None and len(cascade.attributes):
                start, size = self.roots[index], self.sizes[index]
                table[start : start + size] = self._read_numeric_field(
                    index, "attributes", (size, attribute_count)
                )
        self._check_nodes(~np.isinf(table).any(axis=1), "has an infinite attribute")
        return table

    def compute_node_timing(self) -> Floats:
        """Return the timing of each node in seconds, of shape (node_count, 3).

        The columns are the time since the first repost, the time since the parent, and the mean
        delay of the children. They are 0 for a root, and where a time is unknown.
        """
        seconds = np.where(self.is_repost, self.seconds, np.nan)
        seconds -= np.fmin.reduceat(seconds, self.roots)[self.tree_indexes]
        seconds[self.roots] = 0
        delay = seconds - seconds[self.parent]
        has_time = ~np.isnan(delay) & self.is_repost
        timed_child_counts = np.bincount(self.parent[has_time], minlength=len(seconds))
        mean_child_delay = np.bincount(
            self.parent[has_time], delay[has_time], len(seconds)
        ) / timed_child_counts.clip(1)
        mean_child_delay[self.roots] = 0
        timing: Floats = np.column_stack([seconds, delay, mean_child_delay])
        return np.nan_to_num(timing, copy=False)

    def propagate_to_roots(self, values: Floats) -> Floats:
        """Aggregate `values` (node_count, width) into an array of shape (tree_count, width).

        The result is the roots' rows after ten rounds of h = h/2 + mean(children)/2, in which a
        leaf keeps its h. That is linear, so one weight per node is propagated instead of every
        column.
        """
        self_weights = np.where(self.child_counts > 0, 0.5, 1.0)
        parent_weights = np.where(self.is_repost, 0.5 / self.child_counts[self.parent].clip(1), 0.0)
        weight = (~self.is_repost).astype(float)
        for _ in range(_PROPAGATION_ROUNDS):
            weight = self_weights * weight + parent_weights * weight[self.parent]
        return np.add.reduceat(values * weight[:, None], self.roots)

    def compute_structural_features(self) -> Floats:
        """Return the structural features, of shape (tree_count, 14).

        The columns are the Wiener index, size, depth, maximum out-degree, the node counts at hops 1
        to 5, and the ratio of each count to the previous one.
        """
        # An edge lies on the path between each node below it and each node elsewhere.
        wiener = self._sum_by_tree(
            self.subtree_sizes * (self.sizes[self.tree_indexes] - self.subtree_sizes)
        )
        depth = np.maximum.reduceat(self.depth, self.roots)
        degree = np.maximum.reduceat(self.child_counts, self.roots)
        hops = np.column_stack(
            [self._sum_by_tree(self.depth == hop) for hop in range(_MAX_HOPS + 1)]
        )
        ratios = hops[:, 1:] / hops[:, :-1].clip(1)
        return np.column_stack([wiener, self.sizes, depth, degree, hops[:, 1:], ratios])

    def compute_temporal_features(self, timing: Floats) -> Floats:
        """Return means over each tree's reposts, of shape (tree_count, 10).

        `timing` is the result of `compute_node_timing`. These features are robust to one late
        repost, and are not in the paper.
        """
        seconds, delay, _ = timing.T
        measures = [
            *(seconds <= limit for limit in _TIME_WINDOWS_SECONDS),
            np.log1p(seconds),
            np.log1p(delay.clip(0)),
            self.depth,
            self.child_counts == 0,
        ]
        has_time = self.is_repost & ~np.isnan(self.seconds)
        sums = np.column_stack([self._sum_by_tree(measure * has_time) for measure in measures])
        return np.asarray(sums / self._sum_by_tree(has_time).clip(1)[:, None])
