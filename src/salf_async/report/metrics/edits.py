"""Audited and certified accuracy by edit budget, and the edits that flipped predictions."""

from collections import Counter
from dataclasses import replace
from typing import Literal

import numpy as np

from salf_async.metrics import Array
from salf_async.report.loading.evaluation_results import LABEL_CODES
from salf_async.report.loading.rewrite_metadata import EditSummary
from salf_async.report.metrics.detector_results import DetectorResults
from salf_async.report.metrics.metric_groups import measure_brief
from salf_async.report.metrics.paired_metrics import BEFORE, PairedScores
from salf_async.report.schema.detectors import EditKindCounts, EditMetrics, TokenFlipCount
from salf_async.report.schema.metrics import BriefMetrics
from salf_async.report.schema.names import LabelName
from salf_async.settings import Settings
from salf_async.storage.records import ProbePlan

_MAX_TOKENS = 20
_EditsByItem = dict[int, tuple[EditSummary, ...]]


def compute_edit_metrics(detector: DetectorResults, edit_budget: int | None) -> EditMetrics:
    """Return the robustness of `detector` to token edits.

    `edit_budget` is the run's setting, if it was given. An audit's own budget takes precedence.
    """
    results = detector.results
    audits = [probe for probe in detector.attacks if "edits" in probe]
    certified_radii = results.get_certified_radii(detector.name)
    if not audits and certified_radii is None:
        return {"proven": None, "by_edits": [], "damage": [], "leans_on": []}
    max_edits: int = (
        max((probe["edits"] for probe in audits), default=edit_budget)
        or Settings.model_fields["edits"].default
    )
    edits_by_item = _find_shortest_flips(detector, audits)
    audited = certified = None
    if audits:
        audited_radii = np.full(results.item_count, max_edits)
        scores = detector.compute_worst_case(audits).scores
        audited_radii[scores.item_index[scores.is_flipped]] = 0  # unless its edits are recorded
        audited_radii[list(edits_by_item)] = [len(edits) - 1 for edits in edits_by_item.values()]
        audited = _compute_curve(scores, audited_radii, max_edits)
    if certified_radii is not None:
        certified = _compute_curve(detector.clean.scores, certified_radii, max_edits)
    return {
        "proven": {**certified[-1], "edits": max_edits} if certified else None,
        "by_edits": [
            {
                "edits": edit_count,
                "audited": audited[edit_count] if audited else None,
                "proven": certified[edit_count] if certified else None,
            }
            for edit_count in range(max_edits + 1)
        ],
        "damage": _count_flips_by_edit_kind(edits_by_item, results.items.label),
        "leans_on": _count_flips_by_token(edits_by_item, results.items.label),
    }


def _find_shortest_flips(detector: DetectorResults, audits: list[ProbePlan]) -> _EditsByItem:
    """Return, for each item that an audit flipped, the shortest edit sequence that did."""
    results = detector.results
    shortest: _EditsByItem = {}
    for probe in audits:
        scores = detector.get_probe_rows(probe).scores
        edits_by_hash = results.rewrite_metadata[probe["name"]].edits
        indexes = scores.item_index[scores.is_flipped]
        id_hashes = results.items.id_hash[indexes]
        for index, id_hash in zip(indexes.tolist(), id_hashes.tolist(), strict=True):
            edits = edits_by_hash.get(id_hash)
            if edits and (index not in shortest or len(edits) < len(shortest[index])):
                shortest[index] = edits
    return shortest


def _compute_curve(scores: PairedScores, radii: Array, max_edits: int) -> list[BriefMetrics]:
    """Return the metrics at each budget, if a correct prediction flips just beyond its radius."""
    scores, points = scores.labelled_rows, []
    for edit_count in range(max_edits + 1):
        is_correct = scores.is_correct[BEFORE] & (radii[scores.item_index] >= edit_count)
        predictions = np.where(is_correct, scores.labels, 1 - scores.labels)
        point = replace(scores, before=predictions, after=predictions, thresholds=(1, 1))
        points.append(measure_brief(point))
    return points


def _count_flips_by_edit_kind(edits_by_item: _EditsByItem, labels: Array) -> list[EditKindCounts]:
    # A search stops at the first flip, so an item's last edit is the one that caused it.
    edit_counts = Counter(edit.kind for edits in edits_by_item.values() for edit in edits)
    flip_counts = Counter(
        (edits[-1].kind, labels.item(index)) for index, edits in edits_by_item.items()
    )
    rows = []
    for kind, edit_count in edit_counts.items():
        fake_count = flip_counts[kind, LABEL_CODES["fake"]]
        real_count = flip_counts[kind, LABEL_CODES["real"]]
        rows.append(
            EditKindCounts(
                kind=kind,
                edits=edit_count,
                turned=fake_count + real_count,
                share=(fake_count + real_count) / len(edits_by_item),
                fake=fake_count,
                real=real_count,
            )
        )
    return sorted(rows, key=lambda row: (-row["turned"], -row["edits"], row["kind"]))


def _count_flips_by_token(edits_by_item: _EditsByItem, labels: Array) -> list[TokenFlipCount]:
    label_names = {code: name for name, code in LABEL_CODES.items()}
    counts: Counter[tuple[str, LabelName, Literal["added", "changed"]]] = Counter(
        (token, label_names[labels.item(index)], "added" if is_added else "changed")
        for index, edits in edits_by_item.items()
        for token, is_added in {(edit.token, edit.is_added) for edit in edits if edit.token}
    )
    top_keys = sorted(counts, key=lambda key: (-counts[key], key))[:_MAX_TOKENS]
    return [
        {"token": token, "label": label, "how": action, "turned": counts[token, label, action]}
        for token, label, action in top_keys
    ]
