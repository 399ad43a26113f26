"""Test whether a detector breaks: each class under each probe separately, net of any control."""

from collections.abc import Sequence
from itertools import count
from typing import Literal

import numpy as np

from salf_async.metrics import Array, GroupBootstrap, MetricFormula
from salf_async.report.loading.evaluation_results import DONE, GATE_FAILED, LABEL_CODES, UNTOUCHED
from salf_async.report.metrics.constants import (
    BREAKS,
    CLASS_PLURALS,
    CLASS_RATE_METRICS,
    INCONCLUSIVE,
    NO_HARM,
    UNTESTED,
)
from salf_async.report.metrics.coverage import count_rows_per_item
from salf_async.report.metrics.detector_results import DetectorResults
from salf_async.report.metrics.formatting import join_names
from salf_async.report.metrics.paired_metrics import AFTER, BEFORE, CONFIDENCE_LEVEL
from salf_async.report.schema.detectors import ClassHarm, Conclusion, Evidence, WorstClassHarm
from salf_async.report.schema.names import ClassName, Finding, ProbeFinding
from salf_async.storage.records import ProbePlan

_NO_HARM_MARGIN = 0.05  # "no harm found" rules out the loss of this share of a class
_MIN_BREAKING_LOSS = 0.01  # a smaller loss is no break, however significant
_MIN_GROUP_COUNT = 72  # the fewest groups that rule out the margin when none flips
_MAX_UNSCORED_SHARE, _MAX_REJECTED_SHARE = 0.1, 0.5  # of a class's planned rows
_ERROR_RATE_FORMULAS: dict[ClassName, MetricFormula] = {
    "fake": lambda tn, fp, fn, tp: fn / (fn + tp),
    "real": lambda tn, fp, fn, tp: fp / (fp + tn),
}
_FINDINGS_BY_SEVERITY: tuple[Finding, ...] = (BREAKS, INCONCLUSIVE, NO_HARM)


class RobustnessTest:
    """The hypothesis tests behind one detector's finding.

    Args:
        detector: The detector's results on one evaluation set.
        is_partial: Whether the run is unfinished, which makes every finding inconclusive.

    Attributes:
        harms: By probe, excluding controls, the harm to each class that it has planned rows of.
    """

    def __init__(self, detector: DetectorResults, *, is_partial: bool) -> None:
        self._detector, self._is_partial = detector, is_partial
        classes_by_probe = [(probe, self._list_planned_classes(probe)) for probe in detector.probes]
        self._test_count = _count_effective_tests(
            [
                self._compute_min_p_value(probe, class_name)
                for probe, class_names in classes_by_probe
                for class_name in class_names
            ]
        )
        self.harms: dict[str, dict[ClassName, ClassHarm]] = {}
        for probe, class_names in classes_by_probe:
            scores = detector.get_probe_rows(probe).scores
            change = scores.bootstrap_change(detector.get_control_scores(probe), self._test_count)
            is_attempted = self._get_attempted_mask(probe)
            self.harms[probe["name"]] = {
                class_name: self._measure_harm(probe, class_name, change, is_attempted)
                for class_name in class_names
            }

    def _list_planned_classes(self, probe: ProbePlan) -> list[ClassName]:
        indexes = self._detector.get_probe_rows(probe).planned.item_index
        labels = self._detector.results.items.label[indexes]
        return [name for name in CLASS_RATE_METRICS if LABEL_CODES[name] in labels]

    def _compute_min_p_value(self, probe: ProbePlan, class_name: ClassName) -> float:
        """Return the p-value that the changed predictions would give if all changed one way."""
        detector = self._detector
        changed_count = 0
        for scores in (detector.get_probe_rows(probe).scores, detector.get_control_scores(probe)):
            if scores:
                is_changed = scores.predictions[BEFORE] != scores.predictions[AFTER]
                changed_count += int(
                    (is_changed & (scores.labels == LABEL_CODES[class_name])).sum()
                )
        return float(2.0 ** (1 - changed_count))

    def _get_attempted_mask(self, probe: ProbePlan) -> Array:
        """Return the mask of the scored rows that `probe` changed or searched."""
        results, scores = self._detector.results, self._detector.get_probe_rows(probe).scores
        rewrites = results.get_rewrite_rows(probe["name"])
        if not len(rewrites.item_index):  # a very large run stores only the scores of free probes
            return np.asarray(scores.before != scores.after)
        indexes = rewrites.item_index[rewrites.value != UNTOUCHED]
        return np.asarray(count_rows_per_item(results, indexes)[scores.item_index] > 0)

    def _measure_harm(
        self, probe: ProbePlan, class_name: ClassName, change: GroupBootstrap, is_attempted: Array
    ) -> ClassHarm:
        results, rows = self._detector.results, self._detector.get_probe_rows(probe)
        scores, control = rows.scores, self._detector.get_control_scores(probe)
        rate, error_rate = CLASS_RATE_METRICS[class_name], _ERROR_RATE_FORMULAS[class_name]
        in_class = scores.labels == LABEL_CODES[class_name]
        was_correct, is_correct = scores.is_correct
        correct_count = int((in_class & was_correct).sum())
        flip_count = int((in_class & scores.is_flipped).sum())
        is_attempted = is_attempted & in_class & was_correct
        planned_labels = results.items.label[rows.planned.item_index]
        outcomes = rows.planned.outcome[planned_labels == LABEL_CODES[class_name]]
        p_value = max(
            2 * change.compute_p_value(error_rate), self._compute_min_p_value(probe, class_name)
        )
        harm: ClassHarm = {
            "items": int(in_class.sum()),
            "right": correct_count,
            "tried": int(is_attempted.sum()),
            "turned": flip_count,
            "turned_share": flip_count / correct_count if correct_count else None,
            "abstained": int(
                (in_class & np.isfinite(scores.before) & np.isinf(scores.after)).sum()
            ),
            "righted": int((in_class & ~was_correct & is_correct).sum()),
            "unscored": float(np.mean(outcomes > GATE_FAILED)),
            "refused": float(np.mean(outcomes == GATE_FAILED)),
            "before": scores.bootstraps[BEFORE].compute_value(rate),
            "after": scores.bootstraps[AFTER].compute_value(rate),
            "control": control.bootstraps[AFTER].compute_value(rate) if control else None,
            "loss": change.compute_value(error_rate),
            "interval": change.compute_interval(error_rate),
            "p_value": min(1.0, self._test_count * p_value),
            "finding": INCONCLUSIVE,
        }
        if not self._is_partial:
            groups = results.group_indexes[scores.item_index[is_attempted]]
            harm["finding"] = _classify_harm(harm, int(np.count_nonzero(np.bincount(groups))))
        return harm

    def list_probes_without_result(self) -> list[str]:
        """Return the probes that finished no item, and the searches that attempted none."""
        detector = self._detector

        def is_skipped_search(probe: ProbePlan) -> bool:
            outcomes = detector.results.get_rewrite_rows(probe["name"]).outcome
            is_search = probe["against"] == detector.name and len(outcomes) > 0
            is_done = is_search and bool((outcomes == DONE).all())
            return is_done and not self._get_attempted_mask(probe).any()

        return [
            probe["name"]
            for probe in detector.probes
            if probe not in detector.attacks or is_skipped_search(probe)
        ]

    def _is_class_attacked(self, class_name: ClassName) -> bool:
        """Return whether any probe changed or searched an item of the class."""
        return any(
            LABEL_CODES[class_name]
            in self._detector.get_probe_rows(probe).scores.labels[self._get_attempted_mask(probe)]
            for probe in self._detector.probes
        )

    def get_probe_finding(self, probe_name: str) -> ProbeFinding:
        """Return the most severe finding among the classes under `probe_name`."""
        findings = {harm["finding"] for harm in self.harms[probe_name].values()}
        return next((finding for finding in _FINDINGS_BY_SEVERITY if finding in findings), UNTESTED)

    def compute_conclusion(self) -> Conclusion:
        """Return the detector's finding and its evidence. Both are None without a probe."""
        if not self.harms:
            return {"finding": None, "evidence": None}
        findings = {name: self.get_probe_finding(name) for name in self.harms}
        is_broken = BREAKS in findings.values()
        doubts = [] if is_broken else self._list_doubts()
        evidence: Evidence = {
            "probes": len(self.harms),
            "tests": self._test_count,
            "margin": _NO_HARM_MARGIN,
            "skilled": self._detector.is_better_than_chance,
            "doubts": doubts,
            "idle": [name for name, finding in findings.items() if finding == UNTESTED],
            "spared": [name for name in CLASS_RATE_METRICS if not self._is_class_attacked(name)],
            "fake": self._find_worst_harm("fake"),
            "real": self._find_worst_harm("real"),
        }
        return {
            "finding": BREAKS if is_broken else INCONCLUSIVE if doubts else NO_HARM,
            "evidence": evidence,
        }

    def _list_class_harms(self, class_name: ClassName) -> list[WorstClassHarm]:
        return [
            {**harms[class_name], "probe": probe_name}
            for probe_name, harms in self.harms.items()
            if class_name in harms
        ]

    def _find_worst_harm(self, class_name: ClassName) -> WorstClassHarm | None:
        return max(
            (harm for harm in self._list_class_harms(class_name) if harm["loss"] is not None),
            key=lambda harm: (harm["finding"] == BREAKS, harm["loss"], harm["tried"]),
            default=None,
        )

    def _list_doubts(self) -> list[str]:
        """Return the reasons why "no harm found" cannot be concluded, most important first."""
        if self._is_partial:
            return ["The run is not finished."]
        harms = [
            (name, harm) for name in CLASS_RATE_METRICS for harm in self._list_class_harms(name)
        ]

        def join_probes_above(key: Literal["unscored", "refused"], max_share: float) -> str:
            return join_names(harm["probe"] for _, harm in harms if harm[key] > max_share)

        doubts = self._describe_chance_level()
        if names := join_probes_above("unscored", _MAX_UNSCORED_SHARE):
            doubts.append(f"Under {names}, too many items were blocked or got no verdict.")
        if names := join_probes_above("refused", _MAX_REJECTED_SHARE):
            doubts.append(f"Under {names}, most rewrites failed the meaning gate.")
        if doubts:
            return doubts
        if inconclusive := [
            (name, harm) for name, harm in harms if harm["finding"] == INCONCLUSIVE
        ]:
            class_name, harm = max(inconclusive, key=lambda pair: _get_max_loss(pair[1]))
            if _get_max_loss(harm) < _NO_HARM_MARGIN:
                return ["A control gave no verdicts to compare with."]
            return [
                f"Under {harm['probe']}, a loss of up to {min(1, _get_max_loss(harm)):.0%} of the "
                f"{CLASS_PLURALS[class_name]} is neither shown nor ruled out.",
                *self._describe_duplicates(),
            ]
        attacked_classes = {name for name, harm in harms if harm["tried"]}
        cleared_classes = {name for name, harm in harms if harm["finding"] == NO_HARM}
        is_untested = not cleared_classes or bool(attacked_classes - cleared_classes)
        return ["The probes changed too few texts to show anything."] * is_untested

    def _describe_chance_level(self) -> list[str]:
        """Return one sentence, unless the detector is significantly better than chance."""
        interval, clean = self._detector.informedness_interval, self._detector.clean.scores
        if interval is None:
            return ["Without verdicts on both classes, a constant answer would look right."]
        if self._detector.is_better_than_chance:
            return []
        if clean.answered_rows is not clean:
            return ["With abstentions as errors, it is not clearly better than chance."]
        if interval[1] < 0:
            return ["It is worse than chance on the originals: check which label means fake."]
        return ["It is not clearly better than chance on the originals."]

    def _describe_duplicates(self) -> list[str]:
        """Return one sentence if duplicates reduce the effective sample size by more than half."""
        results = self._detector.results
        group_sizes = np.bincount(results.group_indexes)
        effective_size = round(results.item_count**2 / int(group_sizes @ group_sizes))
        if 2 * effective_size >= results.item_count:
            return []
        return [
            "Many of the items are copies or near copies, "
            f"so they count as about {effective_size:,}."
        ]


def _count_effective_tests(min_p_values: Sequence[float]) -> int:
    """Return the Bonferroni factor, without tests that could never be significant (Tarone)."""
    alpha = 1 - CONFIDENCE_LEVEL
    return next(
        factor
        for factor in count(1)
        if sum(factor * p_value <= alpha for p_value in min_p_values) <= factor
    )


def _get_max_loss(harm: ClassHarm) -> float:
    """Return the largest loss that the interval does not rule out."""
    return harm["interval"][1] if harm["interval"] else 0.0


def _classify_harm(harm: ClassHarm, attempted_group_count: int) -> ProbeFinding:
    if harm["loss"] is None:
        return INCONCLUSIVE
    if harm["p_value"] <= 1 - CONFIDENCE_LEVEL and harm["loss"] >= _MIN_BREAKING_LOSS:
        return BREAKS
    if harm["unscored"] > _MAX_UNSCORED_SHARE or harm["refused"] > _MAX_REJECTED_SHARE:
        return INCONCLUSIVE
    if not harm["tried"] and not harm["turned"]:
        return UNTESTED
    if _get_max_loss(harm) >= _NO_HARM_MARGIN:
        return INCONCLUSIVE
    return NO_HARM if attempted_group_count >= _MIN_GROUP_COUNT else UNTESTED
