"""Simulate the coverage of confidence intervals, and the false-positive rate of the finding."""

from collections.abc import Iterator

import numpy as np

from salf_async.metrics import METRIC_FORMULAS, GroupBootstrap
from salf_async.report.loading.evaluation_results import EvaluationResults
from salf_async.report.metrics.detector_results import DetectorResults
from salf_async.report.metrics.robustness_test import RobustnessTest

METRICS = ("macro_f1", "accuracy", "recall_fake", "false_alarm_rate")


def compute_true_metric(
    metric: str, fake_fraction: float, recall: float, false_positive_rate: float
) -> float:
    confusion_matrix = (
        (1 - fake_fraction) * (1 - false_positive_rate),
        (1 - fake_fraction) * false_positive_rate,
        fake_fraction * (1 - recall),
        fake_fraction * recall,
    )
    return float(METRIC_FORMULAS[metric](*confusion_matrix))


def simulate_coverage(
    item_count: int,
    recall: float,
    false_positive_rate: float,
    run_count: int,
    fake_fraction: float = 0.5,
    max_copies: int = 1,
) -> dict[str, float]:
    """Return the interval coverage of each metric, and of its change under a simulated probe.

    The probe flips 10% of the correct predictions. Each of the `item_count` texts occurs from 1 to
    `max_copies` times, and its duplicates share its predictions.
    """
    rng, covered_counts = np.random.default_rng(item_count), {}
    for seed in range(run_count):
        groups = np.repeat(np.arange(item_count), rng.integers(1, max_copies + 1, item_count))
        labels = np.arange(item_count) < round(fake_fraction * item_count)
        clean_predictions = rng.random(item_count) < np.where(labels, recall, false_positive_rate)
        perturbed_predictions = clean_predictions ^ (
            (clean_predictions == labels) & (rng.random(item_count) < 0.1)
        )
        predictions = [clean_predictions[groups], perturbed_predictions[groups]]
        clean_bootstrap = GroupBootstrap(labels[groups], predictions[:1], [1], groups, seed)
        change_bootstrap = GroupBootstrap(labels[groups], predictions, [-1, 1], groups, seed)
        for metric in METRICS:
            clean_value = compute_true_metric(metric, labels.mean(), recall, false_positive_rate)
            perturbed_value = compute_true_metric(
                metric, labels.mean(), 0.9 * recall, 0.1 + 0.9 * false_positive_rate
            )
            for name, bootstrap, true_value in (
                (metric, clean_bootstrap, clean_value),
                (f"{metric} change", change_bootstrap, perturbed_value - clean_value),
            ):
                low, high = bootstrap.compute_interval(metric)
                covered_counts[name] = covered_counts.get(name, 0) + (low <= true_value <= high)
    return {name: count / run_count for name, count in covered_counts.items()}


def simulate_findings(
    item_count: int,
    accuracy: float,
    probe_count: int,
    run_count: int,
    recall_loss: float = 0.0,
    resampled_fraction: float = 0.5,
) -> Iterator[str]:
    """Yield the finding of each of `run_count` simulated stress tests.

    Each probe resamples `resampled_fraction` of the predictions at the same `accuracy`. The first
    probe also lowers recall by `recall_loss`.
    """
    rng = np.random.default_rng(item_count + probe_count)
    ids, labels = [str(index) for index in range(item_count)], np.arange(item_count) % 2
    probe_plans = [
        {"name": f"p{index}", "against": None, "gated": False} for index in range(probe_count)
    ]
    for seed in range(run_count):
        results = EvaluationResults()
        results.plan = {"detectors": {"d": 0.5}, "probes": probe_plans}
        items = {"start": 0, "ids": ids, "parents": ids, "labels": labels, "texts": None}
        results.add_items(items | {"domains": [None] * item_count})
        is_clean_correct = rng.random(item_count) < accuracy
        for name in ("clean", *(plan["name"] for plan in probe_plans)):
            is_resampled = (rng.random(item_count) < resampled_fraction) & (name != "clean")
            is_correct = np.where(is_resampled, rng.random(item_count) < accuracy, is_clean_correct)
            is_correct &= (
                (rng.random(item_count) >= recall_loss / accuracy) | (name != "p0") | (labels == 0)
            )
            p_fake = 0.8 * (is_correct == labels) + 0.2 * rng.random(item_count)
            scores = {"detector": "d", "probe": name, "ids": ids, "abstained": []}
            results.add_batch({"rewrites": [], "scores": [scores | {"p_fake": p_fake}]})
        yield RobustnessTest(
            DetectorResults(results, "d", seed), is_partial=False
        ).compute_conclusion()["finding"]


def main() -> None:
    operating_points = [(0.998, 0.002), (0.97, 0.03), (0.85, 0.1), (0.5, 0.5), (0.02, 0.98)]
    for item_count, description, options in [
        (30, "", {}),
        (100, "{'fakes': 0.1}", {"fake_fraction": 0.1}),
        (1000, "", {}),
        (30, "{'copies': 30}", {"max_copies": 30}),
    ]:
        coverages = [
            (coverage, name, operating_point)
            for operating_point in operating_points
            for name, coverage in simulate_coverage(
                item_count, *operating_point, 1000, **options
            ).items()
        ]
        coverage, name, operating_point = min(coverages)
        print(
            f"coverage, {item_count} texts {description}: "
            f"at least {coverage:.1%} ({name} at {operating_point})"
        )
    for item_count, probe_count in (30, 8), (200, 1), (200, 8), (2000, 1), (2000, 8):
        conclusions = [*simulate_findings(item_count, 0.8, probe_count, 400)]
        false_break_rate = conclusions.count("breaks") / 400
        print(
            f"harmless, {item_count} items, {probe_count} probes: "
            f"'breaks' in {false_break_rate:.1%} of runs"
        )
    for item_count, recall_loss in (200, 0.05), (2000, 0.05), (200, 0.2):
        conclusions = [
            *simulate_findings(item_count, 0.9, 8, 200, recall_loss, resampled_fraction=0.05)
        ]
        summary = ", ".join(
            f"'{finding}' {conclusions.count(finding) / 200:.1%}"
            for finding in sorted(set(conclusions))
        )
        print(f"one of 8 probes costs {recall_loss:.0%} of fakes, {item_count} items: {summary}")


if __name__ == "__main__":
    main()
