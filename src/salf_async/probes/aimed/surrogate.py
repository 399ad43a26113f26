"""A linear surrogate of the target, with approximate Bayesian updates from the target's scores.

Each weight has an independent Gaussian posterior. A prediction error corrects the weights that the
prediction depended on, each in proportion to its variance.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from salf_async.probes.aimed.features import (
    ADDED_REPEAT_COLUMN,
    FIRST_NGRAM_COLUMN,
    FeatureIndex,
    Indices,
)
from salf_async.protocols import Floats

RESIDUAL_STD = 0.1  # the prior standard deviation of effects that n-grams do not explain
SCALE_WEIGHT_COUNT = 50  # the mean magnitude of this many largest weights defines the unit

_TREND_STD = 0.5  # the prior standard deviation of a trend's coefficient
# An observation's noise variance is a floor, plus fractions of the batch's mean squared error and
# of its prediction's variance.
_MIN_NOISE, _NOISE_PER_SQUARED_ERROR, _NOISE_PER_VARIANCE = 0.003, 0.15, 0.1
_EVIDENCE_DISCOUNT = 0.5  # the posterior ignores covariances, which overstates the evidence
_MAX_SCALE_FACTOR = 1.5


class Surrogate:
    """A linear model of how edits change the target's logit.

    Args:
        feature_index: The mapping from hashes to columns.
        weights: The posterior means, with shape (n_columns,). A positive one points to fake.
        variances: The posterior variances, with shape (n_columns,).
        trends: Directions in which all known n-grams' weights may move together, with shape
            (feature_index.first_unknown_column, n_trends).
    """

    def __init__(
        self, feature_index: FeatureIndex, weights: Floats, variances: Floats, trends: Floats
    ) -> None:
        self.feature_index = feature_index
        self.weights = weights
        self.variances = variances
        self._trends = trends
        self._prior_variances = np.maximum(variances[: len(trends)], 1e-12)
        self._trend_precision = np.eye(trends.shape[1]) / _TREND_STD**2
        self._prior_scale = self._compute_weight_scale()

    def __copy__(self) -> "Surrogate":
        return Surrogate(
            self.feature_index, self.weights.copy(), self.variances.copy(), self._trends
        )

    def update_posterior(
        self,
        rows: Indices,
        columns: Indices,
        derivatives: Floats,
        errors: Floats,
        score_noise: Floats,
    ) -> None:
        """Update `weights` and `variances` in place from one batch of observations.

        `rows`, `columns` and `derivatives` are the predictions' Jacobian in coordinate format.

        Args:
            rows: The observation of each entry, with shape (n_entries,).
            columns: The weight of each entry, with shape (n_entries,).
            derivatives: The value of each entry, with shape (n_entries,).
            errors: The observed minus the predicted gain, with shape (n_observations,).
            score_noise: The variance that a noisy target adds, with shape (n_observations,).
        """
        used_columns, columns = np.unique(columns, return_inverse=True)
        jacobian = sparse.csr_array(
            (derivatives, (rows, columns)), (len(errors), len(used_columns))
        )
        stds = np.sqrt(self.variances[used_columns])
        scaled_jacobian = jacobian @ sparse.diags_array(stds)
        variance_terms = (scaled_jacobian * scaled_jacobian).tocoo()
        prediction_variances = variance_terms.sum(axis=1)
        noise = (
            _MIN_NOISE
            + _NOISE_PER_SQUARED_ERROR * np.mean(errors**2)
            + _NOISE_PER_VARIANCE * prediction_variances
        )
        noise += score_noise

        # Many observations of one token are little evidence about all tokens.
        correlated_noise = variance_terms @ np.minimum(np.bincount(columns), 10)
        errors = errors - self._fit_trends(jacobian, used_columns, errors, noise + correlated_noise)

        row_weights = 1 / np.sqrt(noise)
        system = sparse.diags_array(row_weights) @ scaled_jacobian
        steps = lsqr(system, errors * row_weights, damp=1, atol=1e-3, iter_lim=30)[0]
        self.weights[used_columns] += steps * stds
        factors = slice(ADDED_REPEAT_COLUMN, FIRST_NGRAM_COLUMN)
        self.weights[factors] = self.weights[factors].clip(0, _MAX_SCALE_FACTOR)
        evidence = variance_terms.data / (
            (noise + prediction_variances)[variance_terms.row] - variance_terms.data
        )
        self.variances[used_columns] /= 1 + _EVIDENCE_DISCOUNT * np.bincount(
            variance_terms.col, evidence, len(used_columns)
        )
        self._rescale_weights()

    def _rescale_weights(self) -> None:
        # Only ratios are observed. If all weights grew, the variances would stop driving
        # exploration.
        self.weights[FIRST_NGRAM_COLUMN:] *= self._prior_scale / self._compute_weight_scale()

    def _compute_weight_scale(self) -> float:
        magnitudes = np.abs(self.weights[FIRST_NGRAM_COLUMN : len(self._trends)])
        return float(np.sort(magnitudes)[-SCALE_WEIGHT_COUNT:].sum()) or 1.0

    def _fit_trends(
        self, jacobian: Any, used_columns: Indices, errors: Floats, noise: Floats
    ) -> Floats:
        """Move unobserved weights along the trends, and return the errors that this explains."""
        known_count = len(self._trends)
        variance_ratios = self.variances[:known_count] / self._prior_variances
        known_columns = used_columns[used_columns < known_count]
        effects = jacobian[:, : len(known_columns)] @ (
            self._trends[known_columns] * variance_ratios[known_columns, None]
        )
        weighted_effects = effects.T / noise
        self._trend_precision += weighted_effects @ effects
        coefficients = np.linalg.solve(self._trend_precision, weighted_effects @ errors)
        self.weights[:known_count] += (
            self._trends @ coefficients.astype(np.float32) * variance_ratios
        )
        return np.asarray(effects @ coefficients)
