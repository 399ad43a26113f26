"""Tables that compare a base detector with its hardened form."""

from collections.abc import Mapping
from dataclasses import replace

from salf_async.report.metrics.accessors import get_primary_metric
from salf_async.report.metrics.constants import CLASS_RATE_METRICS
from salf_async.report.metrics.formatting import format_data_source
from salf_async.report.metrics.hardening_answer import list_adaptive_attacks
from salf_async.report.render.table_model import ReportTable, Row, build_table
from salf_async.report.render.tables.cells import (
    CLASS_TITLES,
    create_accuracy_cell,
    create_change_cell,
    create_coverage_cells,
    create_pair_cells,
    create_rate_cells,
    create_size_cells,
    get_pair_columns,
)
from salf_async.report.render.tables.probes import describe_targets
from salf_async.report.render.tables.worst_case import EditCurve, build_edit_curves
from salf_async.report.schema.comparisons import HardeningPair, HardeningResult
from salf_async.report.schema.report import EvaluationSetMetrics

_SIDES = ("plain", "hardened")


def get_summary_pairs(hardening: HardeningResult) -> dict[str, HardeningPair]:
    """Return the pairs on the originals, each adaptive attack and the worst case, by row label."""
    adaptive = list_adaptive_attacks(hardening) if hardening["worst_case"] else {}
    return _drop_missing(
        {"originals": hardening["clean"], **adaptive, "worst case": hardening["worst_case"]}
    )


def _drop_missing(pairs: Mapping[str, HardeningPair | None]) -> dict[str, HardeningPair]:
    return {label: pair for label, pair in pairs.items() if pair}


def describe_adaptivity(evaluation_set: EvaluationSetMetrics, hardening: HardeningResult) -> str:
    """Return a sentence on whether both detectors faced adaptive attacks with equal budgets."""
    if not any(probe["against"] for probe in evaluation_set["probes"].values()):
        return "No probe was aimed at either detector."
    if not hardening["worst_case"]:
        return "The attacks have no complete results, so there is no worst case to compare."
    if not hardening["equal_budgets"]:
        return "The searches aimed at the two detectors had unequal query budgets."
    if hardening["fresh"]:
        return "Each detector faced a search aimed at it."
    return "Not every attack was aimed afresh at the hardened detector, which flatters it."


def build_summary_tables(
    evaluation_set: EvaluationSetMetrics, hardening: HardeningResult
) -> list[ReportTable]:
    """Build the tables of both detectors' accuracy, by edit budget and by class."""
    detectors, source = evaluation_set["detectors"], format_data_source(evaluation_set)
    curves = [
        EditCurve("Plain", detectors[hardening["before"]], "all"),
        EditCurve("Hardened", detectors[hardening["after"]], "all"),
    ]
    rows: list[Row] = [
        {
            "Texts": row_label,
            "Class": CLASS_TITLES[label].lower(),
            ("Right verdicts", "plain"): create_accuracy_cell(pair["before"], label),
            ("Right verdicts", "hardened"): replace(
                create_accuracy_cell(pair, label),
                tone=create_change_cell(pair["net"] or pair, rate).tone,
            ),
        }
        for row_label, pair in get_summary_pairs(hardening).items()
        for label, rate in CLASS_RATE_METRICS.items()
        if pair[rate] is not None
    ]
    return [
        *build_edit_curves("hardening-edits", curves, source),
        *build_table(
            "hardening-classes",
            f"What hardening changed: {source}",
            rows,
            describe_adaptivity(evaluation_set, hardening),
            key_column_count=2,
            chart="dots",
            plotted=[("Right verdicts", side) for side in _SIDES],
        ),
    ]


def build_detail_tables(
    evaluation_set: EvaluationSetMetrics, hardening: HardeningResult
) -> list[ReportTable]:
    """Build the tables of both detectors' metrics under each probe, and against any control."""
    metric = get_primary_metric(evaluation_set)
    pairs = _drop_missing({"originals": hardening["clean"], "worst case": hardening["worst_case"]})
    note = describe_targets(evaluation_set, hardening["probes"])
    for probe, probe_pair in hardening["probes"].items():
        pairs[f"{probe} *" if probe_pair["trained_on"] is False else probe] = probe_pair
        if (base_probe := probe_pair["before_under"]) != probe and probe_pair["labelled"]:
            note += f" In the row {probe}, the plain detector faces {base_probe}."
    if any(probe_pair["trained_on"] is False for probe_pair in hardening["probes"].values()):
        note = f"* Not trained on. {note}"
    metric_rows, rate_rows, control_rows = [], [], []
    for label, pair in pairs.items():
        key_cells: Row = {"Texts": label}
        pair_cells = create_pair_cells(pair, metric, _SIDES)
        metric_rows.append(key_cells | create_size_cells(pair) | pair_cells)
        rate_rows.append(key_cells | create_rate_cells(pair, _SIDES) | create_coverage_cells(pair))
        if pair["net"]:
            control_rows.append(key_cells | create_rate_cells(pair["net"], ("control", "hardened")))
    scope = f"{hardening['before']} → {hardening['after']} on {format_data_source(evaluation_set)}"
    return [
        *build_table(
            "hardening",
            f"Before and after hardening, probe by probe: {scope}",
            metric_rows,
            note,
            is_collapsed=True,
            chart="dots",
            plotted=get_pair_columns(metric, _SIDES),
        ),
        *build_table(
            "hardening-errors",
            f"Fakes caught and real news flagged: {scope}",
            rate_rows,
            is_collapsed=True,
        ),
        *build_table(
            "hardening-control",
            f"Beside a control: {scope}",
            control_rows,
            "The control had as many chances as the hardened detector, and learned nothing.",
        ),
    ]
