"""Compute the groups of metrics in `schema/metrics.py` from paired scores.

A `measure_*` function returns a group with its row counts, and an `estimate_*` function returns it
without them. Both describe the side `AFTER` unless a `side` is given.
"""

from collections.abc import Callable

import numpy as np

from salf_async.metrics import Array, GroupBootstrap, compute_ranking_metrics
from salf_async.report.loading.evaluation_results import LABEL_CODES
from salf_async.report.metrics.paired_metrics import AFTER, BEFORE, PairedScores
from salf_async.report.schema import metrics as schema
from salf_async.report.schema.detectors import FlipCounts
from salf_async.report.schema.names import LabelName


def _read_basic_estimates(bootstrap: GroupBootstrap) -> schema.BasicEstimates:
    return {
        "macro_f1": bootstrap.compute_value("macro_f1"),
        "accuracy": bootstrap.compute_value("accuracy"),
        "intervals": {
            "macro_f1": bootstrap.compute_interval("macro_f1"),
            "accuracy": bootstrap.compute_interval("accuracy"),
        },
    }


def _read_brief_estimates(bootstrap: GroupBootstrap) -> schema.BriefEstimates:
    return {
        "macro_f1": bootstrap.compute_value("macro_f1"),
        "accuracy": bootstrap.compute_value("accuracy"),
        "recall_fake": bootstrap.compute_value("recall_fake"),
        "false_alarm_rate": bootstrap.compute_value("false_alarm_rate"),
        "intervals": {
            "macro_f1": bootstrap.compute_interval("macro_f1"),
            "accuracy": bootstrap.compute_interval("accuracy"),
            "recall_fake": bootstrap.compute_interval("recall_fake"),
            "false_alarm_rate": bootstrap.compute_interval("false_alarm_rate"),
        },
    }


def _read_threshold_estimates(bootstrap: GroupBootstrap) -> schema.ThresholdEstimates:
    return {
        "macro_f1": bootstrap.compute_value("macro_f1"),
        "accuracy": bootstrap.compute_value("accuracy"),
        "f1_fake": bootstrap.compute_value("f1_fake"),
        "f1_real": bootstrap.compute_value("f1_real"),
        "precision_fake": bootstrap.compute_value("precision_fake"),
        "recall_fake": bootstrap.compute_value("recall_fake"),
        "false_alarm_rate": bootstrap.compute_value("false_alarm_rate"),
        "intervals": {
            "macro_f1": bootstrap.compute_interval("macro_f1"),
            "accuracy": bootstrap.compute_interval("accuracy"),
            "f1_fake": bootstrap.compute_interval("f1_fake"),
            "f1_real": bootstrap.compute_interval("f1_real"),
            "precision_fake": bootstrap.compute_interval("precision_fake"),
            "recall_fake": bootstrap.compute_interval("recall_fake"),
            "false_alarm_rate": bootstrap.compute_interval("false_alarm_rate"),
        },
    }


def _count_rows(scores: PairedScores, side: int = AFTER) -> schema.RowCounts:
    return {
        "items": scores.row_count,
        "labelled": scores.labelled_rows.row_count,
        "flagged": int(scores.predictions[side].sum()),
    }


def _estimate_basic(scores: PairedScores, side: int = AFTER) -> schema.BasicEstimates:
    return _read_basic_estimates(scores.bootstraps[side])


def _estimate_brief(scores: PairedScores, side: int = AFTER) -> schema.BriefEstimates:
    return _read_brief_estimates(scores.bootstraps[side])


def _estimate_full(scores: PairedScores, side: int = AFTER) -> schema.FullEstimates:
    rows = scores.labelled_rows
    ranking = compute_ranking_metrics(rows.labels, (rows.before, rows.after)[side])
    return {
        "auc": ranking["auc"],
        "recall_at_1pct": ranking["recall_at_1pct"],
        "precision_at_1pct": ranking["precision_at_1pct"],
        **_read_threshold_estimates(scores.bootstraps[side]),
    }


def _measure_basic(scores: PairedScores, side: int = AFTER) -> schema.BasicMetrics:
    return {**_count_rows(scores, side), **_estimate_basic(scores, side)}


def measure_brief(scores: PairedScores, side: int = AFTER) -> schema.BriefMetrics:
    """Return the brief metrics of one `side` of `scores`."""
    return {**_count_rows(scores, side), **_estimate_brief(scores, side)}


def _measure_full(scores: PairedScores, side: int = AFTER) -> schema.FullMetrics:
    return {**_count_rows(scores, side), **_estimate_full(scores, side)}


def _estimate_basic_pair(scores: PairedScores) -> schema.BasicPairEstimates:
    change = _read_basic_estimates(scores.bootstrap_change())
    return {**_estimate_basic(scores), "before": _measure_basic(scores, BEFORE), "change": change}


def _estimate_brief_pair(scores: PairedScores) -> schema.BriefPairEstimates:
    change = _read_brief_estimates(scores.bootstrap_change())
    return {**_estimate_brief(scores), "before": measure_brief(scores, BEFORE), "change": change}


def _estimate_full_pair(scores: PairedScores) -> schema.FullPairEstimates:
    change = _read_threshold_estimates(scores.bootstrap_change())
    return {**_estimate_full(scores), "before": _measure_full(scores, BEFORE), "change": change}


def measure_basic_pair(scores: PairedScores) -> schema.BasicPair:
    """Return the basic metrics of both sides of `scores`, and their change."""
    return {**_count_rows(scores), **_estimate_basic_pair(scores)}


def measure_brief_pair(scores: PairedScores) -> schema.BriefPair:
    """Return the brief metrics of both sides of `scores`, and their change."""
    return {**_count_rows(scores), **_estimate_brief_pair(scores)}


def measure_full_pair(scores: PairedScores) -> schema.FullPair:
    """Return every metric of both sides of `scores`, and their change."""
    return {**_count_rows(scores), **_estimate_full_pair(scores)}


def measure_net_pair(scores: PairedScores, control: PairedScores) -> schema.BriefPair:
    """Return the metrics of `scores`, with `control` as `before` and the change net of it."""
    change = _read_brief_estimates(scores.bootstrap_change(control))
    return {**measure_brief(scores), "before": measure_brief(control), "change": change}


def _count_abstentions(
    scores: PairedScores, estimate: Callable[[PairedScores], schema.Estimates]
) -> schema.AbstentionCoverage[schema.Estimates]:
    abstention_count = scores.row_count - scores.answered_rows.row_count
    return {
        "abstained": abstention_count,
        "coverage": 1 - abstention_count / scores.row_count if scores.row_count else None,
        "abstentions_as_errors": estimate(scores) if abstention_count else None,
    }


def measure_answered_basic(scores: PairedScores) -> schema.AnsweredBasicMetrics:
    """Return the basic metrics of `scores`, both without abstentions and with them as errors."""
    return {**_measure_basic(scores.answered_rows), **_count_abstentions(scores, _estimate_basic)}


def measure_answered_brief(scores: PairedScores) -> schema.AnsweredBriefMetrics:
    """Return the brief metrics of `scores`, both without abstentions and with them as errors."""
    return {**measure_brief(scores.answered_rows), **_count_abstentions(scores, _estimate_brief)}


def measure_answered_full(scores: PairedScores) -> schema.AnsweredFullMetrics:
    """Return every metric of `scores`, both without abstentions and with them as errors."""
    return {**_measure_full(scores.answered_rows), **_count_abstentions(scores, _estimate_full)}


def measure_answered_basic_pair(scores: PairedScores) -> schema.AnsweredBasicPair:
    """Return the basic pair of `scores`, both without abstentions and with them as errors."""
    abstentions = _count_abstentions(scores, _estimate_basic_pair)
    return {**measure_basic_pair(scores.answered_rows), **abstentions}


def measure_answered_brief_pair(scores: PairedScores) -> schema.AnsweredBriefPair:
    """Return the brief pair of `scores`, both without abstentions and with them as errors."""
    abstentions = _count_abstentions(scores, _estimate_brief_pair)
    return {**measure_brief_pair(scores.answered_rows), **abstentions}


def measure_answered_full_pair(scores: PairedScores) -> schema.AnsweredFullPair:
    """Return the full pair of `scores`, both without abstentions and with them as errors."""
    abstentions = _count_abstentions(scores, _estimate_full_pair)
    return {**measure_full_pair(scores.answered_rows), **abstentions}


def count_flips(scores: PairedScores) -> dict[LabelName, FlipCounts]:
    """Count the predictions that differ between the sides of `scores`, by true label."""
    before, after = scores.predictions
    return {
        label: {
            "items": int((scores.labels == code).sum()),
            "to_real": int((before & ~after & (scores.labels == code)).sum()),
            "to_fake": int((after & ~before & (scores.labels == code)).sum()),
        }
        for label, code in LABEL_CODES.items()
    }


def estimate_at_prevalence(scores: PairedScores, prevalence: float) -> schema.PrevalenceMetrics:
    """Project the rates of `scores` onto a stream whose share of fake items is `prevalence`."""

    def compute_true_positive_share(tn: Array, fp: Array, fn: Array, tp: Array) -> Array:
        return np.asarray(prevalence * tp / (tp + fn))

    def compute_review_load(tn: Array, fp: Array, fn: Array, tp: Array) -> Array:
        false_positive_share = (1 - prevalence) * fp / (fp + tn)
        return np.asarray(compute_true_positive_share(tn, fp, fn, tp) + false_positive_share)

    def compute_precision(*counts: Array) -> Array:
        return np.asarray(compute_true_positive_share(*counts) / compute_review_load(*counts))

    bootstrap = scores.bootstraps[AFTER]
    return {
        "prevalence": prevalence,
        "precision": bootstrap.compute_value(compute_precision),
        "review_load": bootstrap.compute_value(compute_review_load),
        "intervals": {
            "precision": bootstrap.compute_interval(compute_precision),
            "review_load": bootstrap.compute_interval(compute_review_load),
        },
    }
