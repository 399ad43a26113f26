"""Platt scaling: a logistic regression on the logit of a judge's score."""

from dataclasses import dataclass

import numpy as np

from salf_async.logit import to_logit, to_probability
from salf_async.protocols import Floats, Ints

_SCORE_MARGIN = 0.005  # a confidence of 100 would otherwise have an unbounded logit
_FOLD_COUNT = 10
_L2_PENALTY = 1.0  # keeps the parameters finite when the classes are separable


@dataclass(frozen=True, slots=True)
class Calibration:
    """An affine function of a score's logit."""

    slope: float
    intercept: float

    def transform_scores(self, p_fake: Floats) -> Floats:
        """Return the calibrated value of each of `p_fake`. NaN stays NaN."""
        with np.errstate(invalid="ignore"):
            return to_probability(self.slope * _to_bounded_logit(p_fake) + self.intercept)


def fit_calibration(p_fake: Floats, labels: Ints) -> Calibration:
    """Fit a calibration with a positive slope to `labels`, ignoring the NaN values of `p_fake`."""
    from scipy.optimize import minimize

    is_scored = ~np.isnan(p_fake)
    features = np.column_stack([_to_bounded_logit(p_fake), np.ones(len(p_fake))])[is_scored]
    targets, identity = labels[is_scored], np.array([1.0, 0.0])

    def compute_loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        logits, offset = features @ parameters, parameters - identity
        loss = (np.logaddexp(0, logits) - targets * logits).sum()
        gradient = features.T @ (to_probability(logits) - targets)
        return loss + _L2_PENALTY * offset @ offset / 2, gradient + _L2_PENALTY * offset

    bounds = [(0.01, None), (None, None)]
    result = minimize(compute_loss_and_gradient, identity, jac=True, bounds=bounds)
    return Calibration(*(round(float(parameter), 6) for parameter in result.x))


def calibrate_out_of_fold(p_fake: Floats, labels: Ints, groups: Ints) -> Floats:
    """Return each of `p_fake` under a calibration that was fitted without its group.

    Args:
        p_fake: The scores, of shape (item_count,). NaN stays NaN.
        labels: The labels, of the same shape.
        groups: Consecutive integers from 0, equal for items that are not independent.
    """
    folds, calibrated = groups % _FOLD_COUNT, np.empty(len(p_fake))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        calibration = fit_calibration(p_fake[~is_held_out], labels[~is_held_out])
        calibrated[is_held_out] = calibration.transform_scores(p_fake[is_held_out])
    return calibrated


def _to_bounded_logit(p_fake: Floats) -> Floats:
    return to_logit(np.clip(p_fake, _SCORE_MARGIN, 1 - _SCORE_MARGIN))
