"""The sequential stopping rule of `--precision`: how many test items the main metric needs.

The rule depends only on an interval's width, never on whether it shows an effect, so repeated
checks do not inflate false positives. It reads stored verdicts at sample sizes that those verdicts
determine, so a resumed run stops at the same item.
"""

import math

import numpy as np

from salf_async.metrics import Array, GroupBootstrap

_MIN_SAMPLE_SIZE = 100
_MIN_INCREMENT = 25
_TYPICAL_ITEM_STD = 0.47  # the standard deviation of one item's contribution to macro-F1


def get_initial_size(precision: float) -> int:
    """Return the sample size of the first check for the margin of error `precision`."""
    # With fewer items, the interval could be narrow by chance.
    return max(_MIN_SAMPLE_SIZE, math.ceil(3 / precision))


def estimate_required_size(precision: float) -> int:
    """Return the sample size at which the margin of error typically falls to `precision`."""
    return max(get_initial_size(precision), math.ceil((1.96 * _TYPICAL_ITEM_STD / precision) ** 2))


def compute_margin_of_error(
    labels: Array, predictions: Array, groups: Array | None, seed: int
) -> float:
    """Return the longer arm of the 95% interval of macro-F1, or of accuracy for a single class.

    Args:
        labels: Shape (n,), 1 for fake.
        predictions: Shape (n,), true for an item predicted fake.
        groups: Shape (n,), each item's duplicate group; or None for independent items.
        seed: The seed of the bootstrap.

    Returns:
        The margin, or infinity if the metric or its interval is undefined.
    """
    bootstrap = GroupBootstrap(labels, [predictions], groups=groups, seed=seed)
    metric = "macro_f1" if len(np.unique(labels)) > 1 else "accuracy"
    value, bounds = bootstrap.compute_value(metric), bootstrap.compute_interval(metric)
    return math.inf if value is None or not bounds else max(value - bounds[0], bounds[1] - value)


def get_next_size(size: int, margin: float, precision: float) -> int:
    """Return the sample size of the next check, given the `margin` of error at `size`."""
    # Aiming below the extrapolated size wastes few items.
    growth = min(2.0, 0.9 * (margin / precision) ** 2)
    return max(size + max(_MIN_INCREMENT, size // 25), math.ceil(size * growth))
