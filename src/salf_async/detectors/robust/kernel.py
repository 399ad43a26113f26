"""Ridge regression with a Gaussian kernel, in memory that is independent of the row count."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from salf_async.protocols import Floats, Ints, ProgressCallback

Float32Array = NDArray[np.float32]

# With up to this many rows the solution is exact; past it, it is Nyström's approximation.
MAX_LANDMARKS = 6000
_BLOCK_SIZE = 1024
_GAMMA = 1.5  # the kernel is exp(-gamma × cosine distance)
RIDGE_PENALTIES = (0.05, 0.5)  # for clean labels, and for noisy ones
_CONSISTENCY_WEIGHT = 2.5  # the weight of a rewrite-parent difference, relative to a residual
_JITTER = 1e-3  # duplicate rows would make the landmarks' kernel singular


@dataclass(frozen=True)
class KernelRidge:
    """A kernel ridge regressor. The field names are keys in the saved file.

    Attributes:
        mean: The mean of each column, of shape (width,).
        scale: The standard deviation of each column, of shape (width,).
        landmarks: Normalised training rows, of shape (landmark_count, width).
        weights: The dual coefficients, of shape (landmark_count,).
    """

    mean: Float32Array
    scale: Float32Array
    landmarks: NDArray[np.float16]
    weights: Float32Array

    @classmethod
    def fit(
        cls, rows: Floats, targets: Floats, order: Ints, pairs: Ints, advance: ProgressCallback
    ) -> list[Self]:
        """Fit one model for each of `RIDGE_PENALTIES`.

        Args:
            rows: The training vectors, of shape (row_count, width).
            targets: The regression targets, of shape (row_count,).
            order: A permutation of the row indexes, whose first entries become the landmarks.
            pairs: Row indexes of rewrites and their parents, of shape (pair_count, 2). A difference
                between their predictions is penalised, so the model learns to ignore rewriting.
            advance: Receives progress, `row_count + pair_count` in total.
        """
        sample = rows[order[:MAX_LANDMARKS]].astype(np.float32)
        mean, scale = sample.mean(0), sample.std(0) + np.float32(1e-4)
        stored_landmarks = _normalize_rows(sample, mean, scale).astype(np.float16)
        landmarks = stored_landmarks.astype(np.float32)
        identity = np.eye(len(landmarks), dtype=np.float32)
        landmark_kernel = _compute_kernel(landmarks, landmarks)
        cholesky_factor = linalg.cholesky(
            landmark_kernel + _JITTER * identity, lower=True, check_finite=False
        )

        def compute_similarities(indexes: slice | Ints) -> Float32Array:
            return _compute_kernel(_normalize_rows(rows[indexes], mean, scale), landmarks)

        def whiten_similarities(similarities: Float32Array) -> Float32Array:
            """Change basis, so that the normal equations are well conditioned for float32."""
            features = linalg.solve_triangular(
                cholesky_factor, similarities.T, lower=True, check_finite=False
            )
            return np.asarray(features)

        gram, moments = np.zeros_like(identity), np.zeros(len(landmarks), np.float32)
        for start in range(0, len(rows), _BLOCK_SIZE):
            block = slice(start, start + _BLOCK_SIZE)
            features = whiten_similarities(compute_similarities(block))
            gram += features @ features.T
            moments += features @ targets[block].astype(np.float32)
            advance(features.shape[1])
        for start in range(0, len(pairs), _BLOCK_SIZE):
            rewrites, parents = pairs[start : start + _BLOCK_SIZE].T
            differences = whiten_similarities(
                compute_similarities(rewrites) - compute_similarities(parents)
            )
            gram += _CONSISTENCY_WEIGHT * (differences @ differences.T)
            advance(len(rewrites))

        def solve_weights(penalty: float) -> Float32Array:
            factor = linalg.cho_factor(gram + penalty * identity, overwrite_a=True)
            solution = linalg.cho_solve(factor, moments)
            return np.asarray(
                linalg.solve_triangular(cholesky_factor, solution, lower=True, trans="T")
            )

        return [
            cls(mean, scale, stored_landmarks, solve_weights(penalty))
            for penalty in RIDGE_PENALTIES
        ]

    def normalize_rows(self, rows: Floats) -> Float32Array:
        """Standardise the columns of `rows` (row_count, width), then scale each row to norm 1."""
        return _normalize_rows(rows, self.mean, self.scale)

    def predict(self, rows: Floats) -> Floats:
        """Return the predictions, of shape (row_count,), for `rows` (row_count, width)."""
        similarities = _compute_kernel(self.normalize_rows(rows), self.landmarks.astype(np.float32))
        return np.asarray(similarities @ self.weights.astype(float))


def _normalize_rows(rows: Floats, mean: Float32Array, scale: Float32Array) -> Float32Array:
    centred = (rows.astype(np.float32) - mean) / scale
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9))


def _compute_kernel(rows: Float32Array, landmarks: Float32Array) -> Float32Array:
    return np.asarray(np.exp(_GAMMA * (rows @ landmarks.T - 1)))
