"""Warnings that count, by class, the abstentions and the failed rewrites of a run."""

from collections.abc import Iterator, Mapping

from salf_async.report.metrics.constants import CLASS_PLURALS
from salf_async.report.metrics.formatting import join_names
from salf_async.report.schema.detectors import DetectorMetrics
from salf_async.report.schema.metrics import OutcomeCounts
from salf_async.report.schema.names import OutcomeName
from salf_async.report.schema.report import EvaluationSetMetrics

_NON_FAILURE_OUTCOMES: tuple[OutcomeName, ...] = ("done", "gate_failed", "not_finished")


def describe_missing_predictions(evaluation_sets: Mapping[str, EvaluationSetMetrics]) -> list[str]:
    """Return a sentence for each detector that abstained, and for each probe that failed.

    `evaluation_sets` is the report's `cohorts`, with the main set first.
    """
    scored_sets = {
        name: metrics for name, metrics in evaluation_sets.items() if metrics["detectors"]
    }
    sentences = [
        f"In the cohort {name}, " * (index > 0) + sentence
        for index, (name, evaluation_set) in enumerate(scored_sets.items())
        for sentence in _describe_evaluation_set(evaluation_set)
    ]
    if any(
        _has_abstentions(detector)
        for evaluation_set in scored_sets.values()
        for detector in evaluation_set["detectors"].values()
    ):
        sentences[-1] += " Rules, rankings and worst cases count an abstention as an error."
    return sentences


def _has_abstentions(detector: DetectorMetrics) -> bool:
    return bool(detector["clean"]["abstained"] or _list_probe_abstentions(detector))


def _describe_evaluation_set(evaluation_set: EvaluationSetMetrics) -> Iterator[str]:
    for name, probe in evaluation_set["probes"].items():
        # Where `changed` is null, no rewrite is stored, and the outcomes are a detector's.
        has_own_outcomes = probe["changed"] is not None and not probe["control_of"]
        if has_own_outcomes and (failures := _format_failures(probe)):
            yield f"{name} failed to rewrite {failures}, so its metrics omit them."
    for name, detector in evaluation_set["detectors"].items():
        if failures := _format_failures(detector["clean"]):
            yield f"{name} abstained on {failures}."
        if abstentions := _list_probe_abstentions(detector):
            yield f"{name} abstained on the rewrites of {join_names(abstentions)}."
        if fallback_rate := (detector["worst_case"] or detector["clean"])["fallback_rate"]:
            yield (
                f"The LLM stage of {name} abstained on {fallback_rate:.1%} of the items, "
                "so the local stage answered for them."
            )


def _list_probe_abstentions(detector: DetectorMetrics) -> list[str]:
    """Return a phrase for each probe that made `detector` abstain, the most frequent first."""
    counts_by_probe = {
        name: {label: harm["abstained"] for label, harm in probe["harm"].items() if harm}
        for name, probe in detector["probes"].items()
        if probe["harm"]
    }
    return [
        join_names(f"{count:,} {CLASS_PLURALS[label]}" for label, count in counts.items())
        + f" under {name}"
        for name, counts in sorted(counts_by_probe.items(), key=lambda pair: -sum(pair[1].values()))
        if any(counts.values())
    ]


def _format_failures(outcome_counts: OutcomeCounts) -> str:
    """Return the rows without a prediction by class and cause, or "" if there are none."""
    phrases, total_count = [], 0
    for label, counts in outcome_counts["outcomes"].items():
        failures = {
            outcome: count
            for outcome, count in counts.items()
            if count and outcome not in _NON_FAILURE_OUTCOMES
        }
        causes = ", ".join(
            f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in failures.items()
        )
        total_count += (failure_count := sum(failures.values()))
        if planned_count := sum(counts.values()):
            plural = "unlabelled items" if label == "unlabelled" else CLASS_PLURALS[label]
            phrase = f"{failure_count:,} of {planned_count:,} {plural}"
            phrases.append(phrase + f" ({causes})" * bool(causes))
    return join_names(phrases) if total_count else ""
