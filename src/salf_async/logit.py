"""Convert between probabilities and logits without `scipy.special`, which is slow to import."""

import numpy as np
from numpy.typing import ArrayLike

from salf_async.protocols import Floats


def to_logit(p_fake: ArrayLike) -> Floats:
    """Return the log-odds of each value of `p_fake`, clipped so that 0 and 1 stay finite."""
    p_fake = np.clip(np.asarray(p_fake, float), 1e-15, 1 - 1e-15)
    return np.asarray(np.log(p_fake / (1 - p_fake)))


def to_probability(logits: Floats) -> Floats:
    """Return the sigmoid of each value of `logits`, in float64 and without overflow."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(float))))
