"""Classification metrics, and their uncertainty under resampling of groups of related rows."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
MetricValues = dict[str, float | None]
MetricFormula = Callable[[Array, Array, Array, Array], Array]  # of the counts tn, fp, fn and tp
DEFAULT_RESAMPLE_COUNT = 1000
MISSING_PREDICTION = 2  # replaces 0 (real) or 1 (fake) for a row that a prediction set lacks


def _compute_f1(true_positives: Array, false_negatives: Array, false_positives: Array) -> Array:
    # The F1 of an absent class is meaningless, so it and the macro average are undefined.
    support = true_positives + false_negatives
    f1 = 2 * true_positives / (2 * true_positives + false_negatives + false_positives)
    return np.where(support > 0, f1, np.nan)


METRIC_FORMULAS: dict[str, MetricFormula] = {
    "macro_f1": lambda tn, fp, fn, tp: (_compute_f1(tp, fn, fp) + _compute_f1(tn, fp, fn)) / 2,
    "accuracy": lambda tn, fp, fn, tp: (tp + tn) / (tp + tn + fp + fn),
    "f1_fake": lambda tn, fp, fn, tp: _compute_f1(tp, fn, fp),
    "f1_real": lambda tn, fp, fn, tp: _compute_f1(tn, fp, fn),
    "precision_fake": lambda tn, fp, fn, tp: tp / (tp + fp),
    "recall_fake": lambda tn, fp, fn, tp: tp / (tp + fn),
    "false_alarm_rate": lambda tn, fp, fn, tp: fp / (fp + tn),
}


def _evaluate_metric(metric: str | MetricFormula, counts: Array) -> Array:
    """Return `metric` of `counts`, whose first axis is tn, fp, fn and tp."""
    formula = METRIC_FORMULAS[metric] if isinstance(metric, str) else metric
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(formula(*counts))


def _count_confusion(labels: ArrayLike, p_fake: ArrayLike, threshold: float) -> Array:
    scores = np.asarray(p_fake, dtype=float)
    if nan_count := int(np.isnan(scores).sum()):
        # NaN compares as below any threshold, so it would count as a prediction of real.
        raise ValueError(
            f"p_fake contains {nan_count} NaN values; remove abstentions before computing metrics"
        )
    return np.bincount(2 * np.asarray(labels, np.int64) + (scores >= threshold), minlength=4)


def _convert_nan_to_none(value: Array) -> float | None:
    return None if np.isnan(value) else float(value)


def compute_ranking_metrics(labels: Array, p_fake: Array) -> MetricValues:
    """Compute the metrics that do not depend on the detector's threshold.

    Args:
        labels: Shape (n,), with 0 for real and 1 for fake.
        p_fake: Scores of shape (n,), without NaN.

    Returns:
        `auc`, and `recall_at_1pct` and `precision_at_1pct` at the lowest threshold with a
        false-positive rate of at most 1%. All are None unless both classes are present.
    """
    real, fake = np.sort(p_fake[labels == 0]), np.sort(p_fake[labels == 1])
    if not len(real) or not len(fake):
        return dict.fromkeys(("auc", "recall_at_1pct", "precision_at_1pct"))
    doubled_ranks = np.searchsorted(real, fake, "left") + np.searchsorted(real, fake, "right")
    threshold = real[-(len(real) // 100) - 1]
    true_positives = int(np.sum(fake > threshold))
    flagged_count = true_positives + int(np.sum(real > threshold))
    return {
        "auc": float(doubled_ranks.mean() / (2 * len(real))),
        "recall_at_1pct": true_positives / len(fake),
        "precision_at_1pct": true_positives / flagged_count if flagged_count else None,
    }


def compute_metrics(labels: ArrayLike, p_fake: ArrayLike, threshold: float = 0.5) -> MetricValues:
    """Compute every metric of one set of scores.

    Args:
        labels: Shape (n,), with 0 for real and 1 for fake.
        p_fake: Scores of shape (n,).
        threshold: The score from which a row is predicted fake.

    Returns:
        The row count as `items`, each of `METRIC_FORMULAS`, and the ranking metrics. An undefined
        metric is None.

    Raises:
        ValueError: If `p_fake` contains NaN.
    """
    counts = _count_confusion(labels, p_fake, threshold)
    threshold_metrics = {
        name: _convert_nan_to_none(_evaluate_metric(name, counts)) for name in METRIC_FORMULAS
    }
    ranking_metrics = compute_ranking_metrics(np.asarray(labels), np.asarray(p_fake, dtype=float))
    return {"items": int(counts.sum())} | threshold_metrics | ranking_metrics


def compute_macro_f1(labels: ArrayLike, p_fake: ArrayLike, threshold: float = 0.5) -> float:
    """Return the macro-F1, or NaN if a class is absent. See `compute_metrics` for the arguments."""
    return float(_evaluate_metric("macro_f1", _count_confusion(labels, p_fake, threshold)))


def compute_class_means_error(values: Array, is_fake: Array) -> float:
    """Return the standard error of the sum, or the difference, of the two class means of `values`.

    This normal approximation needs no seed and accepts continuous values, but it treats rows as
    independent. It suits model selection; a reported interval needs `GroupBootstrap`.

    Args:
        values: Shape (n,).
        is_fake: A boolean mask of shape (n,) that contains both classes.
    """
    return float(np.sqrt(sum(values[mask].var() / mask.sum() for mask in (is_fake, ~is_fake))))


def _count_group_patterns(
    labels: ArrayLike, predictions: Sequence[ArrayLike], groups: Array | None
) -> tuple[Array, Array]:
    """Return each distinct pattern of a group's confusion counts, and its number of groups.

    The patterns have shape (k, 4 * len(predictions)). Groups with equal counts are
    interchangeable, so the cost of resampling does not grow with the number of rows.
    """
    shape = (2, *[3] * len(predictions))
    row_cells = np.asarray(labels, np.uint8)
    for prediction_set in predictions:
        row_cells = row_cells * np.uint8(3) + np.asarray(prediction_set, np.uint8)
    cell_labels, *cell_predictions = np.indices(shape).reshape(len(shape), -1)
    cell_counts = np.hstack(
        [
            np.eye(4)[2 * cell_labels + prediction % 2]
            * (prediction != MISSING_PREDICTION)[:, None]
            for prediction in cell_predictions
        ]
    )
    is_grouped = (
        np.zeros(len(row_cells), bool) if groups is None else np.bincount(groups)[groups] > 1
    )
    frequencies = np.bincount(row_cells[~is_grouped], minlength=len(cell_counts))
    patterns, frequencies = cell_counts[frequencies > 0], frequencies[frequencies > 0]
    if groups is None or not is_grouped.any():
        return patterns, frequencies
    row_groups, row_cells = groups[is_grouped], row_cells[is_grouped]
    # Sums of random integers distinguish the patterns much faster than sorting their counts.
    cell_hashes = np.random.default_rng(0).integers(1, 2**62, len(cell_counts), dtype=np.uint64)
    group_hashes = np.zeros(row_groups.max() + 1, np.uint64)
    np.add.at(group_hashes, row_groups, cell_hashes[row_cells])
    group_ids = np.flatnonzero(group_hashes)
    _, first_indexes, group_frequencies = np.unique(
        group_hashes[group_ids], return_index=True, return_counts=True
    )
    pattern_indexes = np.full(len(group_hashes), -1)
    pattern_indexes[group_ids[first_indexes]] = np.arange(len(first_indexes))
    in_first_group = pattern_indexes[row_groups] >= 0
    pattern_cells = np.zeros((len(first_indexes), len(cell_counts)))
    np.add.at(
        pattern_cells, (pattern_indexes[row_groups[in_first_group]], row_cells[in_first_group]), 1
    )
    return (
        np.vstack([patterns, pattern_cells @ cell_counts]),
        np.concatenate([frequencies, group_frequencies]),
    )


class GroupBootstrap:
    """The sampling distribution of a metric, or of a signed sum of it over paired prediction sets.

    `compute_interval` and `compute_p_value` are for reported claims, and hold at any sample size.
    They give the groups random weights (a Bayesian bootstrap), and add to each bound one more group
    that is as unfavourable to it as possible. For a rate this is the Clopper-Pearson interval, and
    for a paired change the exact sign test, so neither collapses when all rows agree.
    `resample_metric` is the ordinary bootstrap of the same groups, for model selection.

    A `metric` is a key of `METRIC_FORMULAS` or a formula.

    Args:
        labels: Shape (n,), with 0 for real and 1 for fake.
        predictions: Sets of shape (n,), each value being 0, 1 or `MISSING_PREDICTION`.
        signs: The coefficient, 1 or -1, of each set. `(-1, 1)` gives second minus first.
        groups: Small non-negative integers of shape (n,), equal for rows that are not independent.
            By default every row is its own group.
        seed: The seed of the resampling.
        resample_count: The number of resamples.
    """

    def __init__(
        self,
        labels: ArrayLike,
        predictions: Sequence[ArrayLike],
        signs: Sequence[int] = (1,),
        groups: Array | None = None,
        seed: int = 0,
        resample_count: int = DEFAULT_RESAMPLE_COUNT,
    ) -> None:
        self._patterns, self._frequencies = _count_group_patterns(labels, predictions, groups)
        self._signs, self._seed, self._resample_count = np.array(signs), seed, resample_count

    def compute_value(self, metric: str | MetricFormula) -> float | None:
        """Return the point estimate of `metric`, or None if it is undefined."""
        return _convert_nan_to_none(self._sum_over_sets(metric, self._frequencies @ self._patterns))

    def compute_interval(
        self, metric: str | MetricFormula, level: float = 0.95
    ) -> list[float] | None:
        """Return `[low, high]` at the confidence `level`, or None if `metric` is undefined."""
        if (value := self.compute_value(metric)) is None:
            return None
        low, high = self._compute_bounds(metric)
        rank = max(0, int((1 - level) / 2 * (self._resample_count + 1) + 1e-9) - 1)
        low.partition(rank)
        high.partition(-1 - rank)
        return [min(value, float(low[rank])), max(value, float(high[-1 - rank]))]

    def compute_p_value(self, metric: str | MetricFormula) -> float:
        """Return the one-sided p-value of the hypothesis that `metric` is above zero."""
        if self.compute_value(metric) is None:
            return 1.0
        return (1 + int((self._compute_bounds(metric)[0] <= 0).sum())) / (1 + self._resample_count)

    def resample_metric(self, metric: str | MetricFormula) -> Array:
        """Return `metric` in each resample of the groups with replacement.

        Returns:
            Shape (resample_count,), with NaN where `metric` is undefined.
        """
        counts: Array = np.zeros((self._patterns.shape[1], self._resample_count))
        if group_count := int(self._frequencies.sum()):
            weights = np.random.default_rng(self._seed).multinomial(
                group_count, self._frequencies / group_count, self._resample_count
            )
            counts = (weights @ self._patterns).T
        return self._sum_over_sets(metric, counts)

    def _sum_over_sets(self, metric: str | MetricFormula, counts: Array) -> Array:
        counts_by_set = counts.reshape(len(self._signs), 4, *counts.shape[1:])
        terms = (
            sign * _evaluate_metric(metric, set_counts)
            for sign, set_counts in zip(self._signs, counts_by_set, strict=True)
        )
        return np.asarray(sum(terms))

    def _compute_bounds(self, metric: str | MetricFormula) -> tuple[Array, Array]:
        values = self._sum_over_sets(metric, self._weighted_counts)
        return np.fmin.reduce(values), np.fmax.reduce(values)

    @cached_property
    def _weighted_counts(self) -> Array:
        """The confusion counts, by variant of the added group and by resample.

        That group is fake or real, and is flagged either in just the sets that are added or in
        just those that are subtracted.
        """
        rng, frequencies = np.random.default_rng(self._seed), self._frequencies
        added_weights = rng.standard_exponential(self._resample_count)
        weights = rng.standard_gamma(frequencies[:, None], (len(frequencies), self._resample_count))
        group_sizes = self._patterns[:, :4].sum(axis=1)
        # The mean size of the group of a random row.
        typical_size = frequencies @ group_sizes**2 / (frequencies @ group_sizes)
        cells_by_set = np.arange(4) ^ (self._signs < 0)[:, None]
        added_counts = np.vstack([np.eye(4)[:, cells] for cells in cells_by_set]) * typical_size
        return np.asarray(
            (self._patterns.T @ weights)[:, None] + added_counts[:, :, None] * added_weights
        )
