"""Domain discovery (Silva et al. 2021): communities of words and users that occur together."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import networkx
import numpy as np
from scipy import sparse

from salf_async.items import Item
from salf_async.protocols import Floats, Ints
from salf_async.text import tokens
from salf_async.text.ngrams import SparseMatrix

# The graph's size is quadratic in its nodes, so it has only the most frequent of each kind.
_MAX_WORDS = 3000
_MAX_USERS = 1500
_EDGES_PER_NODE = 10
_MAX_DOMAINS = 32


def compute_domain_memberships(
    items: Sequence[Item], seed: int, *, use_words: bool, use_users: bool
) -> Floats:
    """Discover the domains of `items`, and return each item's degree-weighted membership in them.

    Args:
        items: The items, whose labels are never read.
        seed: The seed of the community detection.
        use_words: Whether the words of the texts are nodes of the graph.
        use_users: Whether the users in the repost cascades are nodes of the graph.

    Returns:
        An array with shape (n_items, n_domains) whose rows sum to 1. The row of an item that has
        no word or user in common with another is zero.
    """
    incidence = sparse.hstack(
        [
            _build_incidence([_list_words(i) if use_words else () for i in items], _MAX_WORDS),
            _build_incidence([_list_users(i) if use_users else () for i in items], _MAX_USERS),
        ],
        format="csr",
    )
    graph = _build_graph(incidence)
    if not graph.nnz:
        return np.zeros((len(items), 1), np.float32)
    communities = _detect_communities(graph, seed)
    degrees = np.asarray(graph.sum(axis=1)).ravel()
    connected = np.flatnonzero(degrees)
    # The smallest communities share the last column.
    columns = np.unique(communities[connected].clip(max=_MAX_DOMAINS - 1), return_inverse=True)[1]
    weights = np.zeros((len(degrees), columns.max() + 1), np.float32)
    weights[connected, columns] = degrees[connected]
    memberships = incidence @ weights
    return np.asarray(memberships / memberships.sum(axis=1, keepdims=True).clip(1e-12))


def _detect_communities(graph: SparseMatrix, seed: int) -> Ints:
    """Return each node's Louvain community, numbered in descending order of size."""
    network = networkx.from_scipy_sparse_array(graph.astype(float))
    partition = networkx.community.louvain_communities(network, seed=seed)
    communities = np.empty(graph.shape[0], np.intp)
    for index, members in enumerate(sorted(partition, key=len, reverse=True)):
        communities[list(members)] = index
    return communities


def _build_graph(incidence: SparseMatrix) -> SparseMatrix:
    """Return the adjacency matrix of each node's strongest degree-normalised co-occurrences."""
    if not incidence.nnz:
        return sparse.csr_matrix((0, 0))
    # With raw counts, long texts and frequent words merge everything into two or three communities.
    row_weights = (1 / np.diff(incidence.indptr).clip(1)).astype(np.float32)
    adjacency = (incidence.T @ (sparse.diags_array(row_weights) @ incidence)).toarray()
    np.fill_diagonal(adjacency, 0)
    scale = np.sqrt(adjacency.sum(axis=1)).clip(1e-12)
    adjacency /= np.outer(scale, scale)
    rank = -min(_EDGES_PER_NODE, len(adjacency))
    adjacency *= adjacency >= np.partition(adjacency, rank, axis=1)[:, [rank]]
    return sparse.csr_matrix(np.maximum(adjacency, adjacency.T))


def _list_words(item: Item) -> Sequence[str]:
    return [
        word
        for word in tokens.split_words(item.text)
        if len(word) > 1 and word not in tokens.STOP_WORDS
    ]


def _list_users(item: Item) -> Sequence[int | str]:
    return [user for user in item.cascade.user if user is not None] if item.cascade else ()


def _build_incidence(records: Sequence[Sequence[int | str]], max_nodes: int) -> SparseMatrix:
    """Return which of the most frequent nodes each record contains. Ties go to the first seen."""
    unique_records = [dict.fromkeys(record) for record in records]
    counts = Counter(chain.from_iterable(unique_records))
    nodes = [node for node, count in counts.most_common(max_nodes) if count > 1]
    node_ids = {node: index for index, node in enumerate(nodes)}
    rows = [[node_ids[node] for node in record if node in node_ids] for record in unique_records]
    row_starts = np.cumsum([0, *map(len, rows)], dtype=np.int32)
    columns = np.fromiter(chain.from_iterable(rows), np.int32)
    ones = np.ones(len(columns), np.float32)
    return sparse.csr_array((ones, columns, row_starts), (len(records), len(nodes)))
