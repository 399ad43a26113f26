"""The surrogate's prior: a logistic regression on the labels, with a variance for each weight."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from salf_async.probes.aimed.corpus import NgramCorpus
from salf_async.probes.aimed.features import (
    ADDED_REPEAT_COLUMN,
    FIRST_KIND_COLUMN,
    FIRST_NGRAM_COLUMN,
    FIRST_POSITION_COLUMN,
    EditKind,
    FeatureIndex,
    Indices,
)
from salf_async.probes.aimed.surrogate import RESIDUAL_STD, SCALE_WEIGHT_COUNT, Surrogate
from salf_async.protocols import Floats

# Weights are scaled so that the largest unigram weights are about 1. Both arrays are indexed by
# the n-gram's length.
_FEATURE_SCALE_BY_LENGTH = np.array([0, 1, 0.7, 0.5])
_STD_BY_LENGTH = np.array([0, 0.15, 0.075, 0.04])
_RELATIVE_STD = 0.5
_UNKNOWN_NGRAM_STD = 0.03
_MAX_ITERATIONS = 15  # a rough fit suffices, since the target's scores correct it


def fit_surrogate(corpus: NgramCorpus) -> Surrogate:
    """Return the prior surrogate, fitted on the labels of `corpus` without a query."""
    counts = corpus.counts
    lengths = corpus.ngram_lengths[: counts.shape[1]]
    text_counts = np.bincount(counts.indices, minlength=len(lengths))
    log_ratios = _compute_log_count_ratios(
        np.bincount(counts[corpus.is_fake].indices, minlength=len(lengths)), text_counts
    )
    idf = np.log((1 + len(corpus.is_fake)) / (1 + text_counts)) + 1
    feature_scales = idf * (1 + np.abs(log_ratios)) * _FEATURE_SCALE_BY_LENGTH[lengths]
    coefficients = _normalize_weights(
        _fit_logistic_regression(counts, feature_scales, corpus.is_fake) * feature_scales, lengths
    )

    index = FeatureIndex(corpus.ngram_hashes[: len(lengths)])
    weights, variances = np.zeros((2, index.column_count), np.float32)
    frequency_factors = np.minimum(1, 0.4 + np.log10(text_counts) / 3)
    known_columns = slice(FIRST_NGRAM_COLUMN, index.first_unknown_column)
    weights[known_columns] = coefficients
    variances[known_columns] = (_RELATIVE_STD * coefficients) ** 2
    variances[known_columns] += (_STD_BY_LENGTH[lengths] * frequency_factors) ** 2
    variances[index.first_unknown_column : index.first_residual_column] = _UNKNOWN_NGRAM_STD**2
    variances[index.first_residual_column :] = RESIDUAL_STD**2
    _initialize_scale_factors(weights, variances)
    return Surrogate(
        index, weights, variances, _build_trends(coefficients, log_ratios, text_counts, lengths)
    )


def _initialize_scale_factors(weights: Floats, variances: Floats) -> None:
    weights[ADDED_REPEAT_COLUMN:FIRST_KIND_COLUMN] = 0.7, 0.4
    variances[ADDED_REPEAT_COLUMN:FIRST_KIND_COLUMN] = 0.1
    # An insertion at the start of a text defines the scale, so the first kind and the first
    # position bucket have the factor 1 and no variance.
    weights[FIRST_KIND_COLUMN:FIRST_POSITION_COLUMN] = 1
    variances[FIRST_KIND_COLUMN + 1 : FIRST_POSITION_COLUMN] = 0.05
    weights[[FIRST_KIND_COLUMN + EditKind.TYPO, FIRST_KIND_COLUMN + EditKind.LOOKALIKE]] = 0.8, 0.7
    weights[FIRST_POSITION_COLUMN:FIRST_NGRAM_COLUMN] = [1, 0.97, 0.9, 0.85, 0.8]
    variances[FIRST_POSITION_COLUMN + 1 : FIRST_NGRAM_COLUMN] = 0.1


def _compute_log_count_ratios(fake_counts: Indices, text_counts: Indices) -> Floats:
    """Return each n-gram's log ratio of document frequencies, fake to real, as in NB-SVM."""
    class_counts = np.stack([text_counts - fake_counts, fake_counts])
    class_totals = class_counts.sum(axis=1, keepdims=True) + 1
    real, fake = np.log1p(class_counts * class_totals.mean() / class_totals)
    return np.asarray(fake - real)


def _fit_logistic_regression(
    counts: Any, feature_scales: Floats, is_fake: NDArray[np.bool_]
) -> Floats:
    """Return the coefficients of a class-balanced, L2-regularised fit, without the intercept."""
    from scipy.optimize import minimize

    features = counts.copy()
    features.data = (1 + np.log(features.data)) * feature_scales.astype(np.float32)[
        features.indices
    ]
    features = sparse.diags_array(1 / np.sqrt((features * features).sum(axis=1) + 1e-9)) @ features
    sample_weights = 15 * len(is_fake) / np.bincount(is_fake, minlength=2)[is_fake.astype(int)]

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = features @ weights[:-1].astype(np.float32) + weights[-1]
        errors = sample_weights * (expit(logits) - is_fake)
        loss = sample_weights @ (np.logaddexp(0, logits) - is_fake * logits) + weights @ weights / 2
        return loss, np.append(features.T @ errors.astype(np.float32), errors.sum()) + weights

    initial, options = np.zeros(len(feature_scales) + 1), {"maxcor": 5, "maxiter": _MAX_ITERATIONS}
    result = minimize(
        compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(result.x[:-1])


def _build_trends(
    coefficients: Floats, log_ratios: Floats, text_counts: Indices, lengths: Indices
) -> Floats:
    """Return the directions in which a whole detector may differ from the fit, one per column."""
    basis = [
        coefficients,
        coefficients * np.log(text_counts),  # it relies more on frequent n-grams
        coefficients / (np.abs(log_ratios) + 0.5) ** 2,  # it relies less on skewed ones
        np.tanh(8 * coefficients),  # it clips its weights
        np.tanh(log_ratios) * np.minimum(1, np.log(text_counts) / 4),  # it sums bounded weights
    ]
    trends = [
        _normalize_weights(vector, lengths) * (lengths == length)
        for vector in basis
        for length in (1, 2)
    ]
    trends.append(coefficients * (lengths == 3))
    return np.pad(np.stack(trends, axis=1, dtype=np.float32), [(FIRST_NGRAM_COLUMN, 0), (0, 0)])


def _normalize_weights(weights: Floats, lengths: Indices) -> Floats:
    largest = np.sort(np.abs(weights[lengths == 1]))[-SCALE_WEIGHT_COUNT:]
    return weights / largest.mean() if largest.any() else weights
