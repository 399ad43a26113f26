"""DISCO's word graph and its personalised-PageRank pooling, in exact linear forms.

A text is a sequence of rows of a table of word vectors H. Its distinct words are the nodes, and
A joins those within a window of three. With B = A + I, its degrees D and M = B D⁻¹, the sum of
every node's personalised PageRank is w = αMw + (1 − α)1, so the pooled vector is wᵀH.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from salf_async.protocols import Floats

WordIds = NDArray[np.int64]
GraphPooling = Literal["mean", "sum"]

ALPHA = 0.85
WINDOW_SIZE = 3
# M's eigenvalues are real, so with this momentum the error contracts by 0.56 per step, not 0.85.
_MOMENTUM = 2 / (1 + np.sqrt(1 - ALPHA**2))
_ITERATION_COUNT = 60


def embed_texts(texts: Sequence[WordIds], vectors: Floats, pooling: GraphPooling) -> Floats:
    """Pool the word vectors of each text, solving all texts as one block-diagonal graph.

    Args:
        texts: For each text, its words' row indexes in `vectors`, in reading order.
        vectors: The word vectors, of shape (vocabulary_size, dimension).
        pooling: Whether to average or sum over a text's nodes.

    Returns:
        The pooled vectors, of shape (text_count, dimension).
    """
    text_indexes = np.repeat(np.arange(len(texts)), [len(ids) for ids in texts])
    keys = text_indexes * len(vectors) + np.concatenate([np.empty(0, np.int64), *texts])
    nodes, sequence = np.unique(keys, return_inverse=True)
    node_texts, rows = np.divmod(nodes, len(vectors))
    adjacency = _build_adjacency(sequence, text_indexes, len(nodes))
    adjacency.data *= ALPHA / np.diff(adjacency.indptr)[adjacency.indices]
    previous_weights = weights = np.ones(len(nodes))
    for _ in range(_ITERATION_COUNT):
        previous_weights, weights = (
            weights,
            previous_weights + _MOMENTUM * (adjacency @ weights + (1 - ALPHA) - previous_weights),
        )
    if pooling == "mean":
        weights /= np.bincount(node_texts)[node_texts]
    used_rows, columns = np.unique(rows, return_inverse=True)
    pooled = sparse.csr_array((weights, (node_texts, columns)), (len(texts), len(used_rows)))
    return np.asarray(pooled @ vectors[used_rows].astype(float))


def embed_with_each_word_removed(
    ids: WordIds, vectors: Floats, pooling: GraphPooling
) -> tuple[WordIds, Floats]:
    """Pool one text's graph once for each distinct word, with that word's node removed.

    With K = D − αB, Ku = (1 − α)1 and w = Du. Removing a node's edges changes K only at the node
    and its neighbours, so Woodbury's identity gives each new u from one inverse of K.

    Args:
        ids: The words' row indexes in `vectors`, in reading order.
        vectors: The word vectors, of shape (vocabulary_size, dimension).
        pooling: Whether to average or sum over the nodes.

    Returns:
        The sorted distinct ids, of shape (node_count,), and the pooled vector without each, of
        shape (node_count, dimension).
    """
    nodes, sequence = np.unique(ids, return_inverse=True)
    adjacency = _build_adjacency(sequence, np.zeros_like(sequence), len(nodes)).toarray()
    degrees = adjacency.sum(axis=0)
    inverse = np.linalg.inv(np.diag(degrees) - ALPHA * adjacency)
    solution = (1 - ALPHA) * inverse.sum(axis=0)
    weights = np.empty_like(inverse)
    for node, row in enumerate(adjacency):
        neighbors = np.flatnonzero(row)
        matrix_update, own_index = -np.eye(len(neighbors)), neighbors.searchsorted(node)
        matrix_update[own_index] = matrix_update[:, own_index] = ALPHA
        matrix_update[own_index, own_index] = 0
        inverse_rows = inverse[neighbors]
        system = np.eye(len(neighbors)) + matrix_update @ inverse_rows[:, neighbors]
        weights[node] = (
            solution - np.linalg.solve(system, matrix_update @ solution[neighbors]) @ inverse_rows
        )
    weights *= degrees - adjacency
    np.fill_diagonal(weights, 0)
    if pooling == "mean":
        weights /= max(len(nodes) - 1, 1)
    return nodes, weights @ vectors[nodes].astype(float)


def _build_adjacency(sequence: WordIds, text_indexes: WordIds, node_count: int) -> sparse.csr_array:
    """Return B for the nodes in `sequence`. No edge joins two texts."""
    rows, columns = [np.arange(node_count)], [np.arange(node_count)]
    for offset in range(1, WINDOW_SIZE):
        is_same_text = text_indexes[:-offset] == text_indexes[offset:]
        left, right = sequence[:-offset][is_same_text], sequence[offset:][is_same_text]
        rows += [left, right]
        columns += [right, left]
    coordinates = np.concatenate(rows), np.concatenate(columns)
    adjacency = sparse.csr_array(
        (np.ones(len(coordinates[0])), coordinates), (node_count, node_count)
    )
    adjacency.data[:] = 1
    return adjacency
