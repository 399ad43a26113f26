"""Threshold calibration for a target false-positive rate."""

import math

import numpy as np

from salf_async.errors import InputError
from salf_async.protocols import Floats


def compute_threshold(false_positive_rate: float, real_scores: Floats, detector_name: str) -> float:
    """Return the threshold whose expected false-positive rate is at most `false_positive_rate`.

    A new item is equally likely to fall in each of the n + 1 intervals between n scores, so the
    bound holds if there are at least 1 / false_positive_rate - 1 scores.

    Args:
        false_positive_rate: The target rate, in [0, 1).
        real_scores: P(fake) of real items that the detector was not trained on. NaN is ignored.
        detector_name: The name in error messages.

    Raises:
        InputError: If there is no finite score, or too many scores equal 1.
    """
    descending_scores = np.sort(real_scores[np.isfinite(real_scores)])[::-1]
    if not len(descending_scores):
        raise InputError(
            f"{detector_name} scored no real validation item, so no threshold can be set."
        )
    highest_unflagged = descending_scores.item(
        max(math.floor(false_positive_rate * (len(descending_scores) + 1)) - 1, 0)
    )
    if highest_unflagged >= 1:
        raise InputError(
            f"{detector_name} gives its highest score to {np.mean(descending_scores >= 1):.1%} of "
            "real validation items, so any threshold that flags fewer flags nothing. Raise "
            "--false-alarms."
        )
    # Slightly above that score, so that a tie or a rounding error does not flag it.
    return (
        highest_unflagged + 1e-6 * min(max(highest_unflagged, 1e-9), 1 - highest_unflagged) + 1e-16
    )
