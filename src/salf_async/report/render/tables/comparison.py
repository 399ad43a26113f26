"""Tables that rank the detectors of one run, or compare two runs."""

from collections.abc import Sequence

from salf_async.report.metrics.accessors import get_primary_metric, get_subject, require_value
from salf_async.report.metrics.formatting import format_data_source
from salf_async.report.render.table_model import (
    NumberCell,
    ReportTable,
    Row,
    build_table,
    create_count_cell,
)
from salf_async.report.render.tables.cells import (
    CERTIFICATE_SCOPE,
    create_metric_cell,
    create_pair_cells,
    create_rate_cells,
    get_metric_title,
    get_pair_columns,
)
from salf_async.report.schema.comparisons import RankedDetector
from salf_async.report.schema.names import MetricName
from salf_async.report.schema.outputs import RunComparison
from salf_async.report.schema.report import EvaluationSetMetrics, Report
from salf_async.storage.records import CLEAN

_RATE_HEADINGS: dict[MetricName, str] = {"recall_fake": "Recall", "false_alarm_rate": "FPR"}
_FOOTNOTES = {
    "≈": "Chance could explain its gap to the row above.",
    "*": "Not clearly better than chance on the originals, so it comes last.",
    "†": "It faced fewer queries or probes than a detector below it.",
}


def build_ranking_table(report: Report) -> list[ReportTable]:
    """Build the ranking of `salf compare`."""
    if not (ranking := report["ranking"]):
        return []
    evaluation_set, _ = require_value(get_subject(report))
    metric = ranking[0]["measure"]
    group = get_metric_title(metric)
    has_certificates = any(entry["proven"] for entry in ranking)
    has_abstentions = any(entry["coverage"] not in (None, 1) for entry in ranking)
    rows = []
    for entry in ranking:
        label = f"{entry['rank']}. {entry['detector']} {_get_footnote_symbols(entry)}"
        row: Row = {"Detector": label.rstrip()}
        row[group, "originals"] = create_metric_cell(entry["clean"], metric)
        row[group, "worst case"] = create_metric_cell(entry["worst_case"], metric)
        if certified := entry["proven"]:
            row[group, "proven"] = create_metric_cell(certified, metric)
        elif has_certificates:
            row[group, "proven"] = NumberCell(None)
        for rate, heading in _RATE_HEADINGS.items():
            if rate != metric:
                row[heading, "worst"] = create_metric_cell(entry["worst_case"], rate)
        if has_abstentions:
            row["Coverage"] = NumberCell(entry["coverage"], "share")
        throughput = entry["items_per_second"]
        row["Items", "a second"] = NumberCell(throughput and float(f"{throughput:.2g}"), "exact")
        row["Cost", "of 1,000"] = NumberCell(entry["usd_per_1000"], "usd")
        rows.append(row)
    return build_table(
        "ranking",
        f"Ranking: {format_data_source(evaluation_set)}",
        rows,
        _format_ranking_note(evaluation_set, ranking),
        chart="dots",
        plotted=[(group, name) for name in ("originals", "worst case", "proven")],
    )


def _get_footnote_symbols(entry: RankedDetector) -> str:
    gap = entry["behind_previous"]
    symbols = "*" if not entry["skilled"] else "≈" if gap and gap["chance"] else ""
    return symbols + "†" * bool(entry["less_searched_than"])


def _format_ranking_note(
    evaluation_set: EvaluationSetMetrics, ranking: Sequence[RankedDetector]
) -> str:
    targets = {probe["against"] for probe in evaluation_set["probes"].values() if probe["edits"]}
    is_audited = targets >= set(evaluation_set["detectors"])
    thresholds = (f"{entry['detector']} {entry['threshold']:.4g}" for entry in ranking)
    sentences = [
        f"Ranked by the worst case{', each detector under an audit aimed at it' * is_audited}.",
        f"FPR is the false-positive rate. Thresholds: {', '.join(thresholds)}.",
    ]
    if any(entry["proven"] for entry in ranking):
        sentences.append(CERTIFICATE_SCOPE)
    for name, detector in evaluation_set["detectors"].items():
        worst_case, clean_rate = detector["worst_case"], detector["clean"]["escalation_rate"]
        if worst_case and clean_rate is not None:
            worst_rate = NumberCell(worst_case["escalation_rate"], "share")
            sentences.append(
                f"{name} escalates {clean_rate:.1%} of the originals, and {worst_rate} at worst."
            )
    used_symbols = "".join(map(_get_footnote_symbols, ranking))
    sentences += [
        f"{symbol} {footnote}" for symbol, footnote in _FOOTNOTES.items() if symbol in used_symbols
    ]
    return " ".join(sentences)


def build_difference_tables(comparison: RunComparison) -> list[ReportTable]:
    """Build the tables of paired differences between two runs, from `compare_runs`."""
    if "data" not in comparison or not comparison["pairs"]:
        return []
    if not comparison["fake"] + comparison["real"]:
        return []
    sides, metric = ("first", "second"), get_primary_metric(comparison)
    detectors = [" → ".join(dict.fromkeys(pair["detectors"])) for pair in comparison["pairs"]]
    has_several_detectors = len(set(detectors)) > 1
    metric_rows: list[Row] = []
    rate_rows: list[Row] = []
    for pair, detector in zip(comparison["pairs"], detectors, strict=True):
        key_cells: Row = {"Texts": "originals" if pair["probe"] == CLEAN else pair["probe"]}
        if has_several_detectors:
            key_cells["Detector"] = detector
        size_cells: Row = {"n": create_count_cell(pair["labelled"])}
        metric_rows.append(key_cells | size_cells | create_pair_cells(pair, metric, sides))
        rate_rows.append(key_cells | create_rate_cells(pair, sides))
    scope = f"{comparison['first']} → {comparison['second']} on {format_data_source(comparison)}"
    note = "" if has_several_detectors else f"Detector: {detectors[0]}. "
    note += f"Paired on the {comparison['items']:,} items that both runs hold. "
    note += "Each run is scored on its own rewrites, and an abstention is an error."
    if comparison["partial"]:
        note += " Partial results."
    name = f"{comparison['first']}-vs-{comparison['second']}"
    key_column_count = 1 + has_several_detectors
    return [
        *build_table(
            name,
            f"Paired differences: {scope}",
            metric_rows,
            note,
            key_column_count=key_column_count,
            chart="dots",
            plotted=get_pair_columns(metric, sides),
        ),
        *build_table(
            f"{name}-errors",
            f"Fakes caught and real news flagged: {scope}",
            rate_rows,
            key_column_count=key_column_count,
        ),
    ]
