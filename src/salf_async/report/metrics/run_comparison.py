"""Compute paired differences between two runs, on the items that they share."""

from collections.abc import Iterator

import numpy as np

from salf_async.metrics import Array
from salf_async.report.loading.evaluation_results import LABEL_CODES, EvaluationResults, ResultRows
from salf_async.report.loading.run_reader import StoredRun
from salf_async.report.metrics.coverage import (
    align_rows,
    get_prediction_rows,
    list_scoring_detectors,
    penalize_abstentions,
)
from salf_async.report.metrics.metric_groups import measure_full_pair
from salf_async.report.metrics.paired_metrics import PairedScores
from salf_async.report.schema.outputs import (
    EmptyRunComparison,
    PairedRunComparison,
    RunComparison,
    RunPair,
)
from salf_async.storage.records import CLEAN, ProbePlan

_Condition = tuple[str, ProbePlan | None]  # a detector, and a probe or None for the originals


def compare_runs(first: StoredRun, second: StoredRun) -> RunComparison:
    """Pair the metrics of `second` (after) with those of `first` (before), on their main sets."""
    is_partial = {run.manifest["state"] for run in (first, second)} != {"done"}
    if not first.evaluation_sets or not second.evaluation_sets:
        return EmptyRunComparison(
            first=first.name, second=second.name, items=0, pairs=[], partial=is_partial
        )
    first_set, second_set = (next(iter(run.evaluation_sets.values())) for run in (first, second))
    index_map = _match_items(first_set, second_set)
    labels = first_set.items.label[index_map[index_map >= 0]]
    return PairedRunComparison(
        first=first.name,
        second=second.name,
        items=len(labels),
        pairs=list(_iter_pairs(first_set, second_set, index_map, first.seed)),
        partial=is_partial,
        data=first_set.plan["data"],
        split=first_set.plan["split"],
        fake=int((labels == LABEL_CODES["fake"]).sum()),
        real=int((labels == LABEL_CODES["real"]).sum()),
        unlabelled=int((labels == LABEL_CODES["unlabelled"]).sum()),
    )


def _iter_pairs(
    first: EvaluationResults, second: EvaluationResults, index_map: Array, seed: int
) -> Iterator[RunPair]:
    for first_condition, second_condition in _match_conditions(first, second):
        first_rows = penalize_abstentions(first, get_prediction_rows(first, *first_condition))
        second_rows = penalize_abstentions(second, get_prediction_rows(second, *second_condition))
        before, after = align_rows(first, first_rows, _reindex_rows(second_rows, index_map))
        if len(before.item_index):
            (first_name, probe), (second_name, _) = first_condition, second_condition
            thresholds = first.plan["detectors"][first_name], second.plan["detectors"][second_name]
            scores = PairedScores(
                first, before.item_index, before.value, after.value, thresholds, seed
            )
            yield {
                "probe": probe["name"] if probe else CLEAN,
                "detectors": [first_name, second_name],
                **measure_full_pair(scores),
            }


def _reindex_rows(rows: ResultRows, index_map: Array) -> ResultRows:
    indexes = index_map[rows.item_index]
    order = np.argsort(indexes, kind="stable")
    rows = ResultRows(indexes[order], rows.value[order], rows.outcome[order])
    return rows.filter_rows(rows.item_index >= 0)


def _match_items(first: EvaluationResults, second: EvaluationResults) -> Array:
    """Return the index in `first` of each item of `second`, or -1."""
    indexes = first.find_indexes(second.items.id_hash)
    if not first.item_count:
        return indexes
    # Ids are often row numbers, so the text (or else the dataset) and the label must match too.
    first_hashes, second_hashes = first.items.text_hash[indexes], second.items.text_hash
    has_texts = (first_hashes != 0) & (second_hashes != 0)
    is_same_data = first.plan["data"] == second.plan["data"]
    is_same_text = np.where(has_texts, first_hashes == second_hashes, is_same_data)
    return np.where(is_same_text & (first.items.label[indexes] == second.items.label), indexes, -1)


def _match_conditions(
    first: EvaluationResults, second: EvaluationResults
) -> Iterator[tuple[_Condition, _Condition]]:
    """Match by name. Without a shared detector name, each of `second` matches the first one."""
    first_names, second_names = list(first.plan["detectors"]), list(second.plan["detectors"])
    detector_pairs = [(name, name) for name in first_names if name in second_names]
    detector_pairs = detector_pairs or [
        (name, other) for name in first_names[:1] for other in second_names
    ]
    second_probes = {probe["name"]: probe for probe in second.plan["probes"]}
    probe_pairs = [
        (probe, second_probes[probe["name"]])
        for probe in first.plan["probes"]
        if probe["name"] in second_probes
    ]
    for first_probe, second_probe in [(None, None), *probe_pairs]:
        first_scorers = list_scoring_detectors(first, first_probe)
        second_scorers = list_scoring_detectors(second, second_probe)
        for first_name, second_name in detector_pairs:
            if first_name in first_scorers and second_name in second_scorers:
                yield (first_name, first_probe), (second_name, second_probe)
