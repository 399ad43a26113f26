"""Papernot's word substitution rule, which the `papernot` and `phrases` probes share."""

import numpy as np
from numpy.typing import NDArray

from salf_async.protocols import Floats


def select_papernot_substitutions(
    embeddings: Floats, jacobian: Floats, candidates: Floats
) -> tuple[NDArray[np.intp], Floats]:
    """For each position, select the candidate z that minimises ‖sign(e − z) − sign(J)‖.

    Many candidates tie on signs, and the largest gain decides among those.

    Args:
        embeddings: The current word's embedding e, with shape (n_positions, dimension).
        jacobian: The gradient J of the output to reduce, with shape (n_positions, dimension).
        candidates: The embeddings of the substitutes, with shape (n_candidates, dimension).

    Returns:
        The index of each position's candidate, and its gain, which is the first-order reduction
        of the output. Both have shape (n_positions,).
    """
    indices, gains = [], []
    for embedding, gradient in zip(embeddings, jacobian, strict=True):
        differences = embedding - candidates
        distances = np.square(np.sign(differences) - np.sign(gradient)).sum(axis=1)
        reductions = np.where((distances == distances.min()), differences @ gradient, -np.inf)
        indices.append(reductions.argmax())
        gains.append(reductions.max())
    return np.array(indices, np.intp), np.array(gains)
