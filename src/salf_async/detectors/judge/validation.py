"""The statistical tests that decide whether training keeps a part.

They compare Brier scores, because macro-F1 ignores the confidence and so needs many more items to
show a gain. An abstention counts as a confident error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from salf_async.data import assign_duplicate_groups
from salf_async.detectors.judge.calibration import calibrate_out_of_fold
from salf_async.items import Item
from salf_async.metrics import compute_macro_f1
from salf_async.protocols import Floats

KEPT = "kept"
_MIN_GAIN_Z_SCORE = 1.645  # one-sided, at the 5% level
# Any calibration lowers the Brier score of random verdicts, so this level is much stricter.
_MIN_CORRELATION_Z_SCORE = 3.0
_MIN_BRIER_GAIN = 0.001
_MAX_MACRO_F1_LOSS = 0.01


class Comparison(NamedTuple):
    """The validation metrics without and with a part.

    Attributes:
        macro_f1: Macro-F1 without the part and with it.
        brier_gain: The decrease of the Brier score.
        decision: `KEPT`, or the reason for the rejection.
    """

    macro_f1: tuple[float, float]
    brier_gain: float
    decision: str


class Validator:
    """Compares scores of the validation `items`, which have both labels."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.labels = np.array([item.label for item in items], np.int64)
        self._groups = np.array(assign_duplicate_groups(items), np.int64)

    def compare_prompts(self, before: Floats, after: Floats) -> Comparison:
        """Compare the raw scores of two prompts.

        Calibration follows, so the new prompt must not be worse once both are calibrated. Its gain
        may be significant either then or in the raw scores.
        """
        calibrated = self._calibrate_scores(before), self._calibrate_scores(after)
        is_significant = self._is_significant_gain(*calibrated) or (
            self._is_significant_gain(before, after) and self._compute_gains(*calibrated).sum() > 0
        )
        # Macro-F1 is compared under the calibration that each prompt would end up with.
        final_before, final_after = (
            candidate if self._compare_calibrated(raw, candidate).decision == KEPT else raw
            for raw, candidate in zip((before, after), calibrated, strict=True)
        )
        return self._decide_part(final_before, final_after, after, is_significant)

    def compare_calibration(self, raw: Floats) -> Comparison:
        """Compare the scores `raw` with their out-of-fold calibration."""
        return self._compare_calibrated(raw, self._calibrate_scores(raw))

    def _compare_calibrated(self, raw: Floats, calibrated: Floats) -> Comparison:
        return self._decide_part(raw, calibrated, raw, self._is_significant_gain(raw, calibrated))

    def _decide_part(
        self, before: Floats, after: Floats, raw: Floats, is_significant: bool
    ) -> Comparison:
        f1_before, f1_after = (
            compute_macro_f1(self.labels, self._replace_abstentions(scores))
            for scores in (before, after)
        )
        decision = KEPT
        if not self._is_better_than_chance(raw):
            decision = "rejected: not shown to be better than chance"
        elif not is_significant:
            decision = "rejected: no significant gain"
        elif f1_after < f1_before - _MAX_MACRO_F1_LOSS:
            decision = "rejected: macro-F1 decreases"
        brier_gain = float(self._compute_gains(before, after).mean())
        return Comparison((f1_before, f1_after), brier_gain, decision)

    def _calibrate_scores(self, raw: Floats) -> Floats:
        return calibrate_out_of_fold(raw, self.labels, self._groups)

    def _replace_abstentions(self, scores: Floats) -> Floats:
        return np.where(np.isnan(scores), 1 - self.labels, scores)

    def _compute_gains(self, before: Floats, after: Floats) -> Floats:
        loss_before, loss_after = (
            (self._replace_abstentions(scores) - self.labels) ** 2 for scores in (before, after)
        )
        return np.asarray(loss_before - loss_after)

    def _is_significant_gain(self, before: Floats, after: Floats) -> bool:
        gains = self._compute_gains(before, after)
        is_negligible = gains.mean() < _MIN_BRIER_GAIN
        return not is_negligible and self._compute_z_score(gains) >= _MIN_GAIN_Z_SCORE

    def _is_better_than_chance(self, raw: Floats) -> bool:
        scores = self._replace_abstentions(raw)
        covariances = np.round(scores - scores.mean(), 9) * (self.labels - self.labels.mean())
        return self._compute_z_score(covariances) >= _MIN_CORRELATION_Z_SCORE

    def _compute_z_score(self, values: Floats) -> float:
        """Return the z-score of the sum of `values`, under random signs for whole groups."""
        group_sums = np.bincount(self._groups, values)
        return float(group_sums.sum() / max(np.linalg.norm(group_sums), 1e-9))
