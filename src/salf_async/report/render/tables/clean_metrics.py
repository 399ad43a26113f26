"""Tables of clean metrics: overall, at a given prevalence, and by slice."""

from salf_async.report.metrics.accessors import get_primary_metric
from salf_async.report.metrics.constants import METRIC_LABELS
from salf_async.report.metrics.formatting import format_data_source
from salf_async.report.render.table_model import (
    NumberCell,
    ReportTable,
    Row,
    build_table,
    create_count_cell,
)
from salf_async.report.render.tables.cells import (
    RATE_TITLES,
    count_key_columns,
    create_change_cell,
    create_coverage_cells,
    create_metric_cell,
    format_scope,
    get_metric_title,
    get_started_attacks,
    iter_detectors,
)
from salf_async.report.schema.metrics import BriefMetrics, PrevalenceMetrics
from salf_async.report.schema.names import MetricName
from salf_async.report.schema.report import EvaluationSetMetrics


def build_overall_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of every clean metric of each detector."""
    rows = []
    for name, detector in evaluation_set["detectors"].items():
        clean = detector["clean"]
        row: Row = {"Detector": name, "Threshold": NumberCell(detector["threshold"])}
        row["n"] = create_count_cell(clean["labelled"] or clean["items"])
        row["Coverage"] = NumberCell(clean["coverage"], "share")
        if evaluation_set["unlabelled"]:
            row["Scored"] = create_count_cell(clean["items"])
            row["Flagged"] = create_count_cell(clean["flagged"])
        if evaluation_set["fake"] or evaluation_set["real"]:
            for metric in METRIC_LABELS:
                row[get_metric_title(metric)] = create_metric_cell(clean, metric)
            row["At 1% false alarms", "precision"] = create_metric_cell(clean, "precision_at_1pct")
            row["At 1% false alarms", "recall"] = create_metric_cell(clean, "recall_at_1pct")
        rows.append(row)
    excluded_count = max(detector["left_out"] for detector in evaluation_set["detectors"].values())
    return build_table(
        "originals",
        f"Figures with no rewriting: {format_data_source(evaluation_set)}",
        rows,
        f"Left out: {excluded_count:,} rows that a detector was trained on." * bool(excluded_count),
        chart="dots" if len(rows) > 1 and not evaluation_set["probes"] else None,
        plotted=[get_metric_title(get_primary_metric(evaluation_set))],
    )


def build_prevalence_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of precision and review load at the `--prevalence` that was given."""
    rows = []
    for key_cells, detector in iter_detectors(evaluation_set):
        if clean := detector["clean"]["at_prevalence"]:
            rows.append(key_cells | _create_prevalence_cells("originals", clean))
        if detector["worst_case"] and (worst_case := detector["worst_case"]["at_prevalence"]):
            rows.append(key_cells | _create_prevalence_cells("worst case", worst_case))
    note = "Precision is the share of flagged items that are fake. "
    note += "The review load is the share of the stream that is flagged."
    if any(detector["clean"]["abstained"] for detector in evaluation_set["detectors"].values()):
        note += " The originals omit abstentions, and the worst case counts them as errors."
    title = f"Where fakes are rare: {format_scope(evaluation_set)}"
    return build_table(
        "prevalence", title, rows, note, key_column_count=count_key_columns(evaluation_set)
    )


def _create_prevalence_cells(label: str, metrics: PrevalenceMetrics) -> Row:
    intervals = metrics["intervals"]
    return {
        "Texts": label,
        "Fakes in the stream": NumberCell(metrics["prevalence"], "share"),
        "Precision": NumberCell(metrics["precision"], "share", intervals["precision"]),
        "Review load": NumberCell(metrics["review_load"], "share", intervals["review_load"]),
    }


def build_no_overlap_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of metrics on the items that are not near-duplicates of training items."""
    rows = []
    for key_cells, detector in iter_detectors(evaluation_set):
        if clean := detector["clean"]["unfamiliar"]:
            cells = _create_subset_cells("originals", clean)
            rows.append(key_cells | cells | create_coverage_cells(clean))
        if detector["worst_case"] and (worst_case := detector["worst_case"]["unfamiliar"]):
            rows.append(key_cells | _create_subset_cells("worst case", worst_case))
    overlap_count = evaluation_set["familiar"]
    note = f"Left out here: {overlap_count:,} near copies of training items, which flatter."
    title = f"On items unlike any training item: {format_scope(evaluation_set)}"
    return build_table(
        "unfamiliar", title, rows, note, key_column_count=count_key_columns(evaluation_set)
    )


def _create_subset_cells(label: str, metrics: BriefMetrics) -> Row:
    names: list[MetricName] = [*RATE_TITLES, "macro_f1"]
    return {
        "Texts": label,
        "n": create_count_cell(metrics["labelled"]),
        **{get_metric_title(name): create_metric_cell(metrics, name) for name in names},
    }


def build_slice_tables(
    evaluation_set: EvaluationSetMetrics, detector_name: str
) -> list[ReportTable]:
    """Build a table of one detector's rates for each `--by` column."""
    detector = evaluation_set["detectors"][detector_name]
    tables = []
    for column, clean_slices in detector["clean"]["by"].items():
        worst_case = detector["worst_case"]
        worst_slices = worst_case["by"].get(column, {}) if worst_case else {}
        rows = []
        for value, clean in clean_slices.items():
            row: Row = {("", column): value, "n": create_count_cell(clean["items"])}
            for rate, heading in RATE_TITLES.items():
                row[heading, "originals" if worst_slices else ""] = create_metric_cell(clean, rate)
                if worst_slices:
                    worst = worst_slices.get(value)
                    row[heading, "worst case"] = create_metric_cell(worst, rate) if worst else ""
            row |= create_coverage_cells(clean)
            if evaluation_set["unlabelled"]:
                row["Flagged"] = create_count_cell(clean["flagged"])
            rows.append(row)
        title = f"By {column}: {detector_name} on {format_data_source(evaluation_set)}"
        tables += build_table(f"by-{column}-{detector_name}", title, rows)
    return tables


def build_domain_table(
    evaluation_set: EvaluationSetMetrics, detector_name: str
) -> list[ReportTable]:
    """Build the table of one detector's clean metric by domain, with its change by probe."""
    detector = evaluation_set["detectors"][detector_name]
    domains = detector["clean"]["domains"]
    has_both_classes = all(clean["macro_f1"] is not None for clean in domains.values())
    metric: MetricName = "macro_f1" if has_both_classes else "accuracy"
    domains_by_probe = {
        probe: detector["probes"][probe]["domains"]
        for probe in get_started_attacks(evaluation_set)
        if probe in detector["probes"]
    }
    rows = []
    for domain, clean in domains.items():
        row: Row = {"Domain": domain}
        if clean["labelled"] or clean["abstained"]:
            row["n"] = create_count_cell(clean["labelled"])
            row["Originals"] = create_metric_cell(clean, metric)
            row |= create_coverage_cells(clean)
            for probe, pairs in domains_by_probe.items():
                if domain in pairs:
                    row["Change under", probe] = create_change_cell(pairs[domain], metric)
        else:
            row["n"] = create_count_cell(clean["items"])
            row["Flagged"] = create_count_cell(clean["flagged"])
        rows.append(row)
    has_labels = evaluation_set["fake"] or evaluation_set["real"]
    heading = get_metric_title(metric) if has_labels else "Flagged items"
    return build_table(
        f"domains-{detector_name}",
        f"{heading} by domain: {detector_name} on {format_data_source(evaluation_set)}",
        rows,
        is_collapsed=bool(detector["probes"]),
        chart=None if detector["probes"] else "dots",
        plotted=["Originals"],
    )
