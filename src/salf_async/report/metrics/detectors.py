"""Assemble the report's section on one detector and one evaluation set."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from salf_async.metrics import Array
from salf_async.report.loading.evaluation_results import GATE_FAILED, LABEL_CODES, EvaluationResults
from salf_async.report.loading.run_reader import StoredRun
from salf_async.report.metrics import metric_groups as groups
from salf_async.report.metrics.constants import CLASS_RATE_METRICS, PENALIZED
from salf_async.report.metrics.coverage import count_outcomes, penalize_abstentions
from salf_async.report.metrics.detector_results import DetectorResults, ScoredRows
from salf_async.report.metrics.edits import compute_edit_metrics
from salf_async.report.metrics.paired_metrics import BEFORE, PairedScores
from salf_async.report.metrics.robustness_test import RobustnessTest
from salf_async.report.metrics.routing import measure_routing, measure_worst_case_routing
from salf_async.report.schema.detectors import (
    CleanMetrics,
    DetectorMetrics,
    ProbeMetrics,
    ProbeSummary,
    WorstCaseMetrics,
)
from salf_async.report.schema.metrics import (
    AnsweredPrevalenceMetrics,
    DomainMetrics,
    NetPair,
    Slices,
    ValueMetrics,
)
from salf_async.storage.records import CLEAN, ProbePlan


@dataclass(frozen=True)
class MetricOptions:
    """The settings that add metrics to the report.

    Attributes:
        column_masks: For each `--by` column, the item mask of each of its values.
        prevalence: The value of `--prevalence`, if it was given.
        edit_budget: The value of `--edits`, if it was given.
    """

    column_masks: dict[str, dict[str, Array]]
    prevalence: float | None
    edit_budget: int | None

    @classmethod
    def from_run(cls, run: StoredRun, results: EvaluationResults) -> Self:
        """Return the options of `run` for one of its evaluation sets."""
        columns = run.settings.get("data", {}).get("by", ())
        column_masks = {
            name: masks for name in columns if (masks := results.get_column_masks(name))
        }
        return cls(column_masks, run.settings.get("prevalence"), run.settings.get("edits"))


def compute_detector_metrics(
    detector: DetectorResults,
    probe_summaries: Mapping[str, ProbeSummary],
    options: MetricOptions,
    *,
    is_partial: bool,
) -> DetectorMetrics:
    """Return the metrics and the finding of `detector`.

    Args:
        detector: The detector's results on one evaluation set.
        probe_summaries: The summary of each of that set's probes, by name.
        options: The optional metrics to add.
        is_partial: Whether the run is unfinished, which makes every finding inconclusive.
    """
    test = RobustnessTest(detector, is_partial=is_partial)
    return {
        "threshold": detector.threshold,
        **test.compute_conclusion(),
        "left_out": _count_excluded_rows(detector),
        "not_run": test.list_probes_without_result(),
        "clean": _measure_clean(detector, options),
        "worst_case": _measure_worst_case(detector, options),
        **compute_edit_metrics(detector, options.edit_budget),
        "probes": {
            probe["name"]: _measure_probe(
                detector, probe, probe_summaries[probe["name"]], test, options
            )
            for probe in detector.scored_probes
        },
    }


def _count_excluded_rows(detector: DetectorResults) -> int:
    return detector.results.plan.get("left_out", 0) + int((~detector.included_mask).sum())


def _count_abstained_rows(rows: ScoredRows) -> int:
    return int((~np.isfinite(rows.planned.value)).sum())


def _measure_slices(
    scores: PairedScores,
    options: MetricOptions,
    measure_domain: Callable[[PairedScores], DomainMetrics],
    measure_value: Callable[[PairedScores], ValueMetrics],
) -> Slices[DomainMetrics, ValueMetrics]:
    domains = scores.split_rows(scores.results.domain_masks)
    return {
        "domains": {name: measure_domain(subset) for name, subset in domains.items()},
        "by": {
            column: {
                value: measure_value(subset) for value, subset in scores.split_rows(masks).items()
            }
            for column, masks in options.column_masks.items()
        },
    }


def _exclude_training_overlap(scores: PairedScores) -> PairedScores | None:
    """Return the rows that are no near-duplicates of training items, or None if that is all."""
    overlaps_training = scores.results.items.overlaps_training[scores.item_index]
    return scores.filter_rows(~overlaps_training) if overlaps_training.any() else None


def _measure_clean(detector: DetectorResults, options: MetricOptions) -> CleanMetrics:
    rows = detector.clean
    scores, prevalence = rows.scores, options.prevalence
    metrics, unseen_scores = groups.measure_answered_full(scores), _exclude_training_overlap(scores)
    at_prevalence: AnsweredPrevalenceMetrics | None = None
    if prevalence:
        penalized = (
            groups.estimate_at_prevalence(scores, prevalence) if metrics[PENALIZED] else None
        )
        answered = groups.estimate_at_prevalence(scores.answered_rows, prevalence)
        at_prevalence = {**answered, "abstentions_as_errors": penalized}
    return {
        **metrics,
        **count_outcomes(scores.results, rows.planned),
        **measure_routing(detector, CLEAN),
        "abstained": _count_abstained_rows(rows),
        **_measure_slices(
            scores, options, groups.measure_answered_basic, groups.measure_answered_brief
        ),
        "unfamiliar": groups.measure_answered_brief(unseen_scores) if unseen_scores else None,
        "at_prevalence": at_prevalence,
    }


def _measure_probe(
    detector: DetectorResults,
    probe: ProbePlan,
    summary: ProbeSummary,
    test: RobustnessTest,
    options: MetricOptions,
) -> ProbeMetrics:
    rows, harms = detector.get_probe_rows(probe), test.harms.get(probe["name"])
    scores = rows.scores
    passed_only = None
    if probe["gated"]:
        outcomes = penalize_abstentions(detector.results, rows.planned).outcome
        passed_only = groups.measure_answered_full_pair(scores.filter_rows(outcomes != GATE_FAILED))
    net: NetPair | None = None
    if control := detector.get_control(probe):
        control_scores = detector.get_probe_rows(control).scores
        net = {**groups.measure_net_pair(scores, control_scores), "control": control["name"]}
    return {
        **summary,
        **groups.measure_answered_full_pair(scores),
        **measure_routing(detector, probe["name"]),
        **count_outcomes(detector.results, rows.planned),
        "abstained": _count_abstained_rows(rows),
        **_measure_slices(
            scores, options, groups.measure_answered_basic_pair, groups.measure_answered_brief_pair
        ),
        "flips": groups.count_flips(scores),
        "passed_only": passed_only,
        "finding": None if harms is None else test.get_probe_finding(probe["name"]),
        "harm": None if harms is None else {name: harms.get(name) for name in CLASS_RATE_METRICS},
        "net": net,
    }


def _measure_worst_case(
    detector: DetectorResults, options: MetricOptions
) -> WorstCaseMetrics | None:
    if not (rows := detector.worst_case):
        return None
    scores, prevalence = rows.scores, options.prevalence
    unseen_scores = _exclude_training_overlap(scores)
    probe_names = [probe["name"] for probe in detector.attacks]
    attacked, control = detector.controlled_worst_case or (scores, None)
    control_flip_rate = (_compute_flip_rate(control) or 0) if control else 0
    chance_flip_count = control_flip_rate * attacked.is_correct[BEFORE].sum()
    return {
        **groups.measure_full_pair(scores),
        **measure_worst_case_routing(detector, probe_names),
        **count_outcomes(detector.results, rows.planned),
        "abstained": _count_abstained_rows(rows),
        **_measure_slices(scores, options, groups.measure_basic_pair, groups.measure_brief_pair),
        "unfamiliar": groups.measure_brief_pair(unseen_scores) if unseen_scores else None,
        "at_prevalence": groups.estimate_at_prevalence(scores, prevalence) if prevalence else None,
        "abstentions_as_errors": None,
        "threshold": detector.threshold,
        "split": detector.results.plan["split"],
        "left_out": _count_excluded_rows(detector),
        "probes": probe_names,
        "light": any(probe.get("light") for probe in detector.attacks),
        "flips": groups.count_flips(scores),
        "turned": {
            "fake": _compute_flip_rate(scores.filter_rows(scores.labels == LABEL_CODES["fake"])),
            "real": _compute_flip_rate(scores.filter_rows(scores.labels == LABEL_CODES["real"])),
            "all": _compute_flip_rate(scores),
        },
        "weaknesses": max(0, round(float(attacked.is_flipped.sum() - chance_flip_count))),
        "control": groups.measure_brief(control) if control else None,
        "net": groups.measure_net_pair(attacked, control) if control else None,
    }


def _compute_flip_rate(scores: PairedScores) -> float | None:
    """Return the attack success rate: the share of correct predictions that flipped."""
    correct_count = int(scores.is_correct[BEFORE].sum())
    return int(scores.is_flipped.sum()) / correct_count if correct_count else None
