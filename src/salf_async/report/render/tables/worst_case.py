"""Tables of the worst case over all probes, and of the edits that caused it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from salf_async.report.metrics.constants import BREAKS, CLASS_RATE_METRICS
from salf_async.report.metrics.formatting import format_count, format_data_source
from salf_async.report.render.strings import escape_invisible
from salf_async.report.render.table_model import (
    NumberCell,
    ReportTable,
    Row,
    Tone,
    build_table,
    create_count_cell,
)
from salf_async.report.render.tables.cells import (
    CERTIFICATE_SCOPE,
    CLASS_TITLES,
    ClassOrAll,
    count_key_columns,
    create_accuracy_cell,
    format_scope,
    iter_detectors,
)
from salf_async.report.schema.detectors import DetectorMetrics
from salf_async.report.schema.report import EvaluationSetMetrics

_MAX_TOKEN_ROWS = 10
_EDIT_KIND_LABELS = {
    "added": "a token added",
    "dropped": "a token dropped",
    "swapped": "a token swapped for a neutral one",
    "separator": "a mark inside a word",
    "lookalike": "a look-alike character",
    "homophone": "a homophone",
    "typo": "a typo",
    "synonym": "a synonym",
}
_BOUNDS_NOTE = (
    "An audit finds some edits, so a better search may do more harm. A proof is a lower bound "
    "for that many token edits, and says nothing of padding or paraphrases."
)


class EditCurve(NamedTuple):
    """A titled curve of a detector's accuracy on the class `label`, against the edit budget."""

    title: str
    detector: DetectorMetrics
    label: ClassOrAll


def get_harm_tone(detector: DetectorMetrics, label: ClassOrAll) -> Tone:
    """Return "worse" if the finding on `detector` rests on harm to the class `label`.

    Unlike a cell's own interval, the finding is corrected for the number of probes.
    """
    if not (evidence := detector["evidence"]):
        return ""
    harms = [evidence[name] for name in CLASS_RATE_METRICS if label in (name, "all")]
    return "worse" if any(harm and harm["finding"] == BREAKS for harm in harms) else ""


def build_class_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of clean, worst-case, certified and control accuracy, by class."""
    rows: list[Row] = []
    group, note, third_marker = "Right verdicts", "", "proven"
    for key_cells, detector in iter_detectors(evaluation_set):
        if not (worst_case := detector["worst_case"]):
            continue
        for label, class_title in CLASS_TITLES.items():
            accuracy = create_accuracy_cell(worst_case, label)
            if accuracy.value is None or (key_cells and label == "all"):
                continue
            row = key_cells | {"Class": class_title}
            row[group, "originals"] = create_accuracy_cell(worst_case["before"], label)
            row[group, "worst case"] = replace(accuracy, tone=get_harm_tone(detector, label))
            if detector["proven"]:
                row[group, "proven"] = create_accuracy_cell(detector["proven"], label)
            if worst_case["control"]:
                row[group, "control"] = create_accuracy_cell(worst_case["control"], label)
                note = "The control changes nothing, and has as many chances at a wrong verdict."
                third_marker = "proven" if detector["proven"] else "control"
            row["Right verdicts turned"] = NumberCell(worst_case["turned"][label], "share")
            rows.append(row)
    detectors = evaluation_set["detectors"].values()
    if any(detector["proven"] for detector in detectors):
        note = f"{CERTIFICATE_SCOPE} {note}"
    if missing_probes := [probe for detector in detectors for probe in detector["not_run"]]:
        note += f" No result: {', '.join(dict.fromkeys(missing_probes))}."
    return build_table(
        "worst-case",
        f"The worst case for each class: {format_scope(evaluation_set)}",
        rows,
        f"An item counts as right only if it is right under every probe. {note}",
        key_column_count=count_key_columns(evaluation_set),
        chart="dots",
        plotted=[(group, name) for name in ("originals", "worst case", third_marker)],
    )


def build_edit_curves(name: str, curves: Sequence[EditCurve], scope: str) -> list[ReportTable]:
    """Build the table `name` of audited and certified `curves`, with the subtitle `scope`."""
    rows_by_budget: dict[int, Row] = {}
    for title, detector, label in curves:
        points = [("audited", point["edits"], point["audited"]) for point in detector["by_edits"]]
        points += [("proven", point["edits"], point["proven"]) for point in detector["by_edits"]]
        for column, budget, metrics in points:
            if metrics and (accuracy := create_accuracy_cell(metrics, label)).value is not None:
                row = rows_by_budget.setdefault(budget, {"Edits": create_count_cell(budget)})
                row[title, column] = accuracy
    note = "A better search may do more harm: nothing here is proven."
    if any(curve.detector["proven"] for curve in curves):
        note = _BOUNDS_NOTE
    rows = [rows_by_budget[budget] for budget in sorted(rows_by_budget)]
    return build_table(name, f"Right verdicts as edits add up: {scope}", rows, note, chart="lines")


def _format_subtitle(evaluation_set: EvaluationSetMetrics, detector_name: str) -> str:
    return f"{detector_name} on {format_data_source(evaluation_set)}"


def build_class_curves(
    evaluation_set: EvaluationSetMetrics, detector_name: str
) -> list[ReportTable]:
    """Build the table of one detector's accuracy on each class, against the edit budget."""
    detector = evaluation_set["detectors"][detector_name]
    curves = [EditCurve(CLASS_TITLES[label], detector, label) for label in CLASS_RATE_METRICS]
    return build_edit_curves("edits", curves, _format_subtitle(evaluation_set, detector_name))


def build_edit_kind_table(
    evaluation_set: EvaluationSetMetrics, detector_name: str
) -> list[ReportTable]:
    """Build the table of one detector's flipped predictions, by kind of edit."""
    counts_by_kind = evaluation_set["detectors"][detector_name]["damage"]
    rows: list[Row] = [
        {
            "Kind of edit": _EDIT_KIND_LABELS.get(counts["kind"], counts["kind"]),
            "Share": NumberCell(counts["share"], "share"),
            ("Verdicts turned", "fakes"): create_count_cell(counts["fake"]),
            ("Verdicts turned", "real news"): create_count_cell(counts["real"]),
            "Edits made": create_count_cell(counts["edits"]),
        }
        for counts in counts_by_kind
    ]
    total = format_count(sum(counts["turned"] for counts in counts_by_kind), "verdict")
    note = f"Shares of the {total} that edits turned. Each counts for the edit that turned it."
    title = f"Which edits did the damage: {_format_subtitle(evaluation_set, detector_name)}"
    return build_table("damage", title, rows, note, chart="bars", plotted=["Share"])


def build_token_table(
    evaluation_set: EvaluationSetMetrics, detector_name: str
) -> list[ReportTable]:
    """Build the table of the tokens whose edits flipped the most predictions of one detector."""
    rows: list[Row] = [
        {
            "Token": escape_invisible(token["token"]),
            "When it is": token["how"],
            "Then": "fakes pass as real" if token["label"] == "fake" else "real news is flagged",
            "Verdicts turned": create_count_cell(token["turned"]),
        }
        for token in evaluation_set["detectors"][detector_name]["leans_on"][:_MAX_TOKEN_ROWS]
    ]
    title = f"The tokens it leans on most: {_format_subtitle(evaluation_set, detector_name)}"
    return build_table("tokens", title, rows)
