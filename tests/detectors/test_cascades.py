import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from salf_async import InputError, Item
from salf_async.detectors.crossdomain.cascades import (
    CascadeForest,
    compute_cascade_features,
    count_node_attributes,
)
from salf_async.items import Cascade


def make_cascade_item(parent, seconds=None, attributes=None, item_id="post"):
    seconds = list(range(len(parent))) if seconds is None else seconds
    return Item(item_id, "text", cascade=Cascade(parent, seconds, [None] * len(parent), attributes))


@st.composite
def draw_parent_indexes(draw):
    """Draw the parent indexes of a tree whose nodes are in any order."""
    size = draw(st.integers(1, 40))
    node_ids = [0, *draw(st.permutations(range(1, size)))]
    parent = [-1] * size
    for node in range(1, size):
        parent[node_ids[node]] = node_ids[draw(st.integers(max(0, node - 4), node - 1))]
    return parent


@given(st.lists(draw_parent_indexes(), min_size=1, max_size=4))
def test_vectorized_features_match_per_tree_definitions(parents):
    forest = CascadeForest([make_cascade_item(parent) for parent in parents])
    values = [np.arange(len(parent)) ** 2.0 for parent in parents]
    root_values = forest.propagate_to_roots(np.concatenate(values)[:, None])[:, 0]
    for parent, h, structural_features, root in zip(
        parents, values, forest.compute_structural_features(), root_values, strict=True
    ):
        size = len(parent)
        edges = csr_array((np.ones(size - 1), (parent[1:], range(1, size))), (size, size))
        distance = shortest_path(edges, directed=False)
        children = [[c for c in range(size) if parent[c] == node] for node in range(size)]
        hops = [np.sum(distance[0] == hop) for hop in range(6)]
        ratios = [hops[n + 1] / hops[n] if hops[n] else 0 for n in range(5)]
        summary_features = [distance.sum() / 2, size, distance[0].max(), max(map(len, children))]
        assert structural_features == pytest.approx([*summary_features, *hops[1:], *ratios])
        for _ in range(10):
            h = np.array([(h[n] + h[c].mean()) / 2 if c else h[n] for n, c in enumerate(children)])
        assert root == pytest.approx(h[0])


def test_long_chain_has_closed_form_wiener_index():
    size = 2**16 + 1
    wiener, _, depth = CascadeForest(
        [make_cascade_item(list(range(-1, size - 1)))]
    ).compute_structural_features()[0, :3]
    assert (wiener, depth) == ((size**3 - size) / 6, size - 1)


def test_timing_is_relative_to_first_repost_and_skips_unknown_times():
    timing = CascadeForest(
        [make_cascade_item([-1, 0, 1, 1, 1], [0, 1000, 1010, 1030, math.nan])]
    ).compute_node_timing()
    assert timing.tolist() == [[0, 0, 0], [0, 0, 20], [10, 10, 0], [30, 30, 0], [0, 0, 0]]


def test_features_are_independent_of_absolute_time():
    early, late = (
        make_cascade_item([-1, 0, 1], [0, 5, 90]),
        make_cascade_item([-1, 0, 1], [1e9, 1e9 + 5, 1e9 + 90]),
    )
    first, second = compute_cascade_features([early, late], 0)
    assert first.tolist() == second.tolist()


def test_missing_cascades_and_attributes_give_nan_features():
    items = [
        Item("bare", "text"),
        make_cascade_item([-1]),
        make_cascade_item([-1, 0], attributes=[[0, 0], [1024, 2048]]),
    ]
    rows = compute_cascade_features(items, count_node_attributes(items))
    assert np.isnan(rows[0]).all()
    assert np.isnan(rows[1, :2]).all()
    assert np.isfinite(rows[1:, 2:]).all()
    assert rows[2, :2].tolist() == [1023, 2046]
    assert np.isnan(compute_cascade_features(items[:1], 2)).all()


@pytest.mark.parametrize(
    ("malformed_item", "problem"),
    [
        (make_cascade_item([]), "one value for each node"),
        (make_cascade_item([-1, 0], [0]), "one value for each node"),
        (make_cascade_item([0, 0]), "node 0 is the post"),
        (make_cascade_item([-1, -1]), "node 1 has a parent that is not a node"),
        (make_cascade_item([-1, 0, 3]), "node 2 has a parent that is not a node"),
        (make_cascade_item([-1, 0.5]), "node 1 has a parent that is not a node"),
        (make_cascade_item([-1, 1]), "node 1 .* loop"),
        (make_cascade_item([-1, 0, 3, 2]), "node 2 .* loop"),
        (make_cascade_item([-1, "first"]), "`parent` must hold a number"),
        (make_cascade_item([-1, 0], [0, math.inf]), "infinite time"),
        (make_cascade_item([-1, 0], attributes=[[1], [1, 2]]), "`attributes` must hold 1 numbers"),
    ],
)
def test_malformed_tree_error_names_item_and_problem(malformed_item, problem):
    with pytest.raises(InputError, match=f"item 'post'.*{problem}"):
        compute_cascade_features(
            [make_cascade_item([-1, 0, 0, 0], item_id="sound"), malformed_item], 1
        )
