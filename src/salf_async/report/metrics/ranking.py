"""Rank detectors by their worst case, in which an abstention is an error, for `salf compare`."""

import math
from collections.abc import Mapping, Sequence

from salf_async.report.metrics.coverage import count_outcomes
from salf_async.report.metrics.detector_results import DetectorResults, ScoredRows, pair_detectors
from salf_async.report.metrics.metric_groups import measure_brief
from salf_async.report.metrics.paired_metrics import BEFORE, compute_corrected_level
from salf_async.report.schema.comparisons import DetectorScorecard, RankedDetector, RankingGap
from salf_async.report.schema.detectors import DetectorMetrics
from salf_async.report.schema.names import BriefMetricName


def rank_detectors(
    detectors: Sequence[DetectorResults],
    metrics_by_name: Mapping[str, DetectorMetrics],
    metric: BriefMetricName,
) -> list[RankedDetector]:
    """Rank `detectors` by their worst-case `metric`, best first.

    Each row's metrics depend on that detector alone. `metrics_by_name` supplies its finding and its
    certified metrics.
    """
    pair_count = math.comb(len(detectors), 2)
    worst_cases = {detector.name: _compute_ranked_worst_case(detector) for detector in detectors}
    scorecards = {
        detector.name: _create_scorecard(
            detector, worst_cases[detector.name], metrics_by_name[detector.name], metric
        )
        for detector in detectors
    }

    def get_sort_key(detector: DetectorResults) -> list[float]:
        scorecard = scorecards[detector.name]
        values = scorecard["worst_case"][metric], scorecard["clean"][metric]
        # No attack flips a constant prediction, so its worst case can exceed a useful detector's.
        return [
            not scorecard["skilled"],
            *(math.inf if value is None else -value for value in values),
        ]

    def measure_gap(leader: DetectorResults, detector: DetectorResults) -> RankingGap:
        scores = pair_detectors(
            leader, worst_cases[leader.name].planned, detector, worst_cases[detector.name].planned
        )
        change = scores.bootstrap_change(test_count=pair_count)
        # These metrics decided the order, so the interval is corrected for every possible pair.
        interval = change.compute_interval(metric, compute_corrected_level(pair_count))
        is_chance = interval is None or interval[0] <= 0 <= interval[1]
        return {"change": change.compute_value(metric), "interval": interval, "chance": is_chance}

    ranked = sorted(detectors, key=get_sort_key)
    return [
        {
            "rank": index + 1,
            **scorecards[detector.name],
            "less_searched_than": [
                other.name for other in ranked[index + 1 :] if _is_less_searched(detector, other)
            ],
            "behind_best": measure_gap(ranked[0], detector) if index else None,
            "behind_previous": measure_gap(ranked[index - 1], detector) if index else None,
        }
        for index, detector in enumerate(ranked)
    ]


def _compute_ranked_worst_case(detector: DetectorResults) -> ScoredRows:
    # An attack on this detector counts even without a result, or failing would raise its rank.
    return detector.compute_worst_case(
        [
            probe
            for probe in detector.probes
            if probe in detector.attacks or probe["against"] == detector.name
        ]
    )


def _create_scorecard(
    detector: DetectorResults,
    worst_case: ScoredRows,
    metrics: DetectorMetrics,
    metric: BriefMetricName,
) -> DetectorScorecard:
    timings = detector.results.timings[detector.name]
    item_count = sum(timing.item_count for timing in timings)
    seconds = math.fsum(timing.seconds for timing in timings)
    usd = math.fsum(timing.usd for timing in timings if timing.usd is not None)
    return {
        "detector": detector.name,
        "threshold": detector.threshold,
        "finding": metrics["finding"],
        "skilled": detector.is_better_than_chance,
        "measure": metric,
        "clean": measure_brief(worst_case.scores, BEFORE),
        "worst_case": measure_brief(worst_case.scores),
        "proven": metrics["proven"],
        "coverage": count_outcomes(detector.results, worst_case.planned)["coverage"],
        "query_budget": _get_query_budget(detector) or None,
        "items_per_second": item_count / seconds if seconds else None,
        "usd_per_1000": 1000 * usd / item_count if item_count else None,
    }


def _get_query_budget(detector: DetectorResults) -> int:
    """Return the largest query budget per item of any search, or 0 if none is recorded."""
    return max((probe.get("queries", 0) for probe in detector.probes), default=0)


def _is_less_searched(detector: DetectorResults, other: DetectorResults) -> bool:
    has_fewer_probes = len(detector.probes) < len(other.probes)
    return has_fewer_probes or _get_query_budget(detector) < _get_query_budget(other)
