"""Typed look-ups in a finished report."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from salf_async.report.metrics.constants import BREAKS

if TYPE_CHECKING:  # `salf runs` and `salf cost` start faster without the schema
    from salf_async.report.schema.detectors import DetectorMetrics
    from salf_async.report.schema.metrics import BasicEstimates
    from salf_async.report.schema.names import (
        BriefMetricName,
        Interval,
        LabelName,
        MetricName,
        OutcomeName,
    )
    from salf_async.report.schema.report import EvaluationSetMetrics, ItemSummary, RunResults

Value = TypeVar("Value")


def require_value(value: Value | None) -> Value:
    """Return `value`, which the schema allows to be null but the caller's context does not.

    Raises:
        ValueError: If `value` is None.
    """
    if value is None:
        raise ValueError("a value that the report must define at this point is None")
    return value


def get_metric(estimates: BasicEstimates, name: MetricName) -> float | None:
    """Return the metric `name`, or None if it is undefined or `estimates` lacks it."""
    value = estimates.get(name)
    return value if isinstance(value, int | float) else None


def get_interval(estimates: BasicEstimates, name: MetricName) -> Interval | None:
    """Return the interval of the metric `name`, or None if `estimates` has none."""
    interval = estimates["intervals"].get(name)
    return interval if isinstance(interval, list) else None


def has_started(outcomes_by_label: Mapping[LabelName, Mapping[OutcomeName, int]]) -> bool:
    """Return whether any of the rows that `outcomes_by_label` counts is finished."""
    return any(
        sum(counts.values()) > counts["not_finished"] for counts in outcomes_by_label.values()
    )


def get_probe_kind(name: str) -> str:
    """Return a probe's `name` without the suffix that `compare` or `harden` adds."""
    return name.partition(" (")[0].removesuffix("-fresh")


def get_primary_metric(items: ItemSummary) -> BriefMetricName:
    """Return the metric that leads the results on `items`. Macro-F1 needs both classes."""
    if items["fake"] and items["real"]:
        return "macro_f1"
    return "recall_fake" if items["fake"] else "accuracy"


def get_subject(report: RunResults) -> tuple[EvaluationSetMetrics, DetectorMetrics] | None:
    """Return the evaluation set and the detector that the answer of `report` is about."""
    if not (subject := report["subject"]):
        return None
    evaluation_set = report["cohorts"][subject["cohort"]]
    return evaluation_set, evaluation_set["detectors"][subject["detector"]]


def get_subject_name(report: RunResults) -> str:
    """Return the name of the detector that `report` is about. It must have a subject."""
    return require_value(report["subject"])["detector"]


def list_broken_results(report: RunResults) -> list[tuple[EvaluationSetMetrics, DetectorMetrics]]:
    """Return each evaluation set on which the subject breaks, with the subject's results there.

    `salf run` can have two.
    """
    name = get_subject_name(report)
    return [
        (evaluation_set, detector)
        for evaluation_set in report["cohorts"].values()
        if (detector := evaluation_set["detectors"].get(name)) and detector["finding"] == BREAKS
    ]
