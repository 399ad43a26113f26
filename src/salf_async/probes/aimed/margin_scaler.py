"""Convert a detector's scores to margins, whether the scores are exact, rounded or noisy."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from salf_async.probes.noise_control import is_noisy
from salf_async.protocols import Floats

_MIN_RESOLUTION, _MAX_RESOLUTION = 1e-15, 0.25


@dataclass(frozen=True)
class MarginScaler:
    """The attack's goal function.

    Attributes:
        threshold: The detector's decision threshold.
        score_resolution: The distance from 0 or 1 below which scores are indistinguishable.
        noise_std: The standard deviation of a margin near the threshold between repeated queries,
            in logits. It is 0 for a deterministic detector.
    """

    threshold: float
    score_resolution: float
    noise_std: float

    @classmethod
    def fit(cls, threshold: float, scores: Floats, score_changes: Floats) -> Self:
        """Estimate the detector's score resolution and noise.

        Args:
            threshold: The detector's decision threshold.
            scores: The clean items' P(fake), with shape (n_items,).
            score_changes: The result of `measure_score_noise`, which may be empty.
        """
        std = float(np.sqrt(np.mean(score_changes**2) / 2)) if is_noisy(score_changes) else 0.0
        distances = np.minimum(scores, 1 - scores)
        half_step = (
            float(distances[distances > 0].min(initial=1)) / 2 if (distances == 0).any() else 0.0
        )
        resolution = min(max(half_step, std, _MIN_RESOLUTION), _MAX_RESOLUTION)
        center = float(_shrink_scores(threshold, resolution))
        return cls(threshold, resolution, std * (1 - 2 * resolution) / (center * (1 - center)))

    def compute_margins(self, scores: Floats, directions: Floats) -> Floats:
        """Return each score's distance from the threshold in logits.

        Args:
            scores: P(fake), or NaN for an abstention, with shape (n_items,).
            directions: 1 for a real item and -1 for a fake item, with shape (n_items,).

        Returns:
            Margins with shape (n_items,), which are positive only for correct predictions.
        """
        logits = logit(_shrink_scores(scores, self.score_resolution)) - logit(
            _shrink_scores(self.threshold, self.score_resolution)
        )
        is_correct = (scores >= self.threshold) == (directions < 0)
        margins = np.where(is_correct, 1, -1) * np.maximum(np.abs(logits), 1e-9)
        # An abstention is an error, with a margin that passes the test against score noise.
        return np.asarray(np.where(np.isnan(scores), -1e-9 - 4 * self.noise_std, margins))


def _shrink_scores(scores: Floats | float, resolution: float) -> Floats:
    """Map [0, 1] linearly to [resolution, 1 - resolution], where logits are finite."""
    return np.asarray(resolution + scores * (1 - 2 * resolution))
