"""Determine which rows were planned, which have a prediction, and the outcome of the others."""

import numpy as np

from salf_async.metrics import Array
from salf_async.report.loading.evaluation_results import (
    DONE,
    GATE_FAILED,
    LABEL_CODES,
    NOT_FINISHED,
    OUTCOMES,
    UNLABELLED,
    EvaluationResults,
    ResultRows,
    hash_strings,
)
from salf_async.report.schema.metrics import OutcomeCounts
from salf_async.storage.records import CLEAN, ProbePlan


def count_rows_per_item(results: EvaluationResults, item_indexes: Array) -> Array:
    """Return how often each item of `results` occurs in `item_indexes`."""
    return np.bincount(item_indexes, minlength=results.item_count)


def list_scoring_detectors(results: EvaluationResults, probe: ProbePlan | None) -> list[str]:
    """Return the detectors that score the rewrites of `probe`, or the originals if it is None."""
    detectors = list(results.plan["detectors"])
    return [name for name in detectors if not probe or name in probe.get("detectors", detectors)]


def get_planned_mask(results: EvaluationResults, probe: ProbePlan | None) -> Array:
    """Return the mask of the items that `probe` was planned for, or of all if it is None."""
    if probe is None or "ids" not in probe:
        return np.ones(results.item_count, bool)
    return _create_mask(results, probe["ids"])


def get_included_mask(results: EvaluationResults, detector: str) -> Array:
    """Return the mask of the items that `detector` is evaluated on: those it was not trained on."""
    return ~_create_mask(results, results.plan.get("excluded", {}).get(detector, []))


def _create_mask(results: EvaluationResults, ids: list[str]) -> Array:
    indexes = results.find_indexes(hash_strings(ids))
    return np.asarray(count_rows_per_item(results, indexes[indexes >= 0]) > 0)


def _concatenate_rows(first: ResultRows, second: ResultRows) -> ResultRows:
    return ResultRows(*map(np.concatenate, zip(first, second, strict=True)))


def get_prediction_rows(
    results: EvaluationResults, detector: str, probe: ProbePlan | None
) -> ResultRows:
    """Return a row, with its outcome, for each text that `detector` was to score under `probe`.

    A `probe` of None selects the originals. Scored rows come first.
    """
    probe_name = probe["name"] if probe else CLEAN
    scores = results.get_score_rows(detector, probe_name)
    rewrites = results.get_rewrite_rows(probe_name)
    failures = rewrites.filter_rows(rewrites.outcome > GATE_FAILED)
    rewrite_counts = count_rows_per_item(results, rewrites.item_index)
    failure_counts = count_rows_per_item(results, failures.item_index)
    is_scorable = (failure_counts == 0) | (rewrite_counts > failure_counts)
    scores = scores.filter_rows(is_scorable[scores.item_index])
    # A score names only the parent, so of an item's several rewrites none passes unless all do.
    rejected_indexes = rewrites.item_index[rewrites.outcome == GATE_FAILED]
    is_rejected = count_rows_per_item(results, rejected_indexes) > 0
    scores.outcome[is_rejected[scores.item_index] & (scores.outcome == DONE)] = GATE_FAILED
    is_planned = get_planned_mask(results, probe) & get_included_mask(results, detector)
    expected_counts = is_planned * np.maximum(rewrite_counts, 1)
    return add_unfinished_rows(results, _concatenate_rows(scores, failures), expected_counts)


def add_unfinished_rows(
    results: EvaluationResults, rows: ResultRows, expected_counts: Array
) -> ResultRows:
    """Return exactly the planned `rows`, given each item's `expected_counts` of rows."""
    rows = rows.filter_rows(expected_counts[rows.item_index] > 0)
    missing_counts = (expected_counts - count_rows_per_item(results, rows.item_index)).clip(min=0)
    indexes = np.repeat(np.arange(results.item_count), missing_counts)
    if not len(indexes):
        return rows
    outcomes = np.full(len(indexes), NOT_FINISHED, np.uint8)
    return _concatenate_rows(rows, ResultRows(indexes, np.zeros(len(indexes)), outcomes))


def filter_scored_rows(rows: ResultRows) -> ResultRows:
    """Return the `rows` that have a prediction, sorted by item."""
    return rows.filter_rows(rows.outcome <= GATE_FAILED)


def penalize_abstentions(results: EvaluationResults, rows: ResultRows) -> ResultRows:
    """Return the `rows` that enter a metric, sorted by item, with each abstention as an error.

    An abstention gets an infinite score on the wrong side of any threshold. Rows of a failed
    rewriter and unfinished rows are dropped, since the detector never saw their text.
    """
    is_abstention = ~np.isfinite(rows.value)
    if not is_abstention.any():
        return filter_scored_rows(rows)
    labels = results.items.label[rows.item_index]
    penalties = np.where(labels == LABEL_CODES["fake"], -np.inf, np.inf)
    scores = np.where(is_abstention, penalties, rows.value)
    is_kept = np.where(is_abstention, labels != UNLABELLED, rows.outcome <= GATE_FAILED)
    kept_indexes = np.flatnonzero(is_kept)
    order = kept_indexes[np.argsort(rows.item_index[kept_indexes], kind="stable")]
    return ResultRows(rows.item_index[order], scores[order], rows.outcome[order])


def align_rows(
    results: EvaluationResults, first: ResultRows, second: ResultRows
) -> tuple[ResultRows, ResultRows]:
    """Restrict `first` and `second` to the items for which both have equally many rows.

    The order within an item does not matter, because its rows are resampled together.
    """
    first_counts = count_rows_per_item(results, first.item_index)
    is_shared = first_counts == count_rows_per_item(results, second.item_index)
    return (
        first.filter_rows(is_shared[first.item_index]),
        second.filter_rows(is_shared[second.item_index]),
    )


def count_outcomes(results: EvaluationResults, rows: ResultRows) -> OutcomeCounts:
    """Count the outcomes of the planned `rows`, by true label."""
    cells = results.items.label[rows.item_index].astype(np.int64) * len(OUTCOMES) + rows.outcome
    counts = np.bincount(cells, minlength=len(LABEL_CODES) * len(OUTCOMES))
    counts = counts.reshape(len(LABEL_CODES), -1)
    row_count = len(rows.item_index)
    return {
        "planned": row_count,
        "coverage": int(counts[:, : GATE_FAILED + 1].sum()) / row_count if row_count else None,
        "outcomes": {
            label: dict(zip(OUTCOMES, counts[code].tolist(), strict=True))
            for label, code in LABEL_CODES.items()
        },
    }
