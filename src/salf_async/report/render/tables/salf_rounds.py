"""Tables of an LLM attack's results by round, and the tables of the SALF paper."""

from salf_async.report.metrics.formatting import format_data_source
from salf_async.report.render.table_model import (
    NumberCell,
    ReportTable,
    Row,
    build_table,
    create_count_cell,
)
from salf_async.report.render.tables.cells import (
    create_pair_cells,
    create_size_cells,
    format_scope,
    get_metric_title,
    get_started_attacks,
    iter_probe_metrics,
)
from salf_async.report.render.tables.probes import describe_pass_rates, describe_targets
from salf_async.report.schema.names import MetricName
from salf_async.report.schema.report import EvaluationSetMetrics

PAPER_METRICS: tuple[MetricName, ...] = ("macro_f1", "accuracy", "f1_real", "f1_fake")
TABLE_2_CAVEAT = (
    "That table flatters. It holds only fakes, so a detector that always answers 'fake' would be "
    "perfect, and the detector learned from these very articles. --protocol heldout has neither "
    "fault."
)


def build_evasion_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of each attack's cumulative evasion rate by round, with its control's."""
    initial_row: Row = {"Round": create_count_cell(0)}
    rows_by_round = {0: initial_row}
    has_control = False
    for name, probe in get_started_attacks(evaluation_set).items():
        for evasion in probe["by_round"]:
            number = evasion["round"]
            row = rows_by_round.setdefault(number, {"Round": create_count_cell(number)})
            has_control |= evasion["control"] is not None
            for column, share in (("evaded", evasion["share"]), ("control", evasion["control"])):
                if share is not None:
                    initial_row[name, column] = NumberCell(0, "share")
                    row[name, column] = NumberCell(share, "share")
    note = "Shares of the fakes that were caught at first."
    if has_control:
        note += " The control asks again about the unchanged words, so it shows what chance does."
    rows = list(rows_by_round.values()) if len(initial_row) > 1 else []
    title = f"Evasion by round: {format_data_source(evaluation_set)}"
    return build_table("rounds", title, rows, note, chart="lines")


def build_gate_failure_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of the attempts that the meaning gate rejected, by probe and reason."""
    rows: list[Row] = [
        {"Probe": name, "Reason": reason, "Rejected tries": create_count_cell(attempt_count)}
        for name, probe in get_started_attacks(evaluation_set).items()
        for reason, attempt_count in probe["gate_failures"].items()
    ]
    return build_table(
        "gate-failures",
        f"Why the meaning gate rejected rewrites: {format_data_source(evaluation_set)}",
        rows,
        describe_pass_rates(evaluation_set),
        key_column_count=2,
        chart="bars",
        plotted=["Rejected tries"],
    )


def build_paper_tables(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build tables in the layout of Tables 1 and 2 of the SALF paper."""
    return _build_paper_table_1(evaluation_set) + _build_paper_table_2(evaluation_set)


def _build_paper_table_1(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    rows = []
    for key_cells, pair in iter_probe_metrics(evaluation_set):
        row = key_cells | {"n": create_count_cell(pair["labelled"])}
        for metric in PAPER_METRICS:
            group, before, after = get_metric_title(metric), pair["before"][metric], pair[metric]
            row[group, "original"], row[group, "refined"] = NumberCell(before), NumberCell(after)
            row[group, "change"] = _create_relative_change_cell(before, after)
        rows.append(row)
    targets = describe_targets(evaluation_set, get_started_attacks(evaluation_set))
    note = "Only fakes are rewritten; real items are scored untouched. Changes are relative. "
    note += f"{targets} {describe_pass_rates(evaluation_set)}"
    title = f"The paper's Table 1: {format_scope(evaluation_set)}"
    return build_table("table-1", title, rows, note)


def _build_paper_table_2(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    if not (hardening := evaluation_set["hardening"]):
        return []
    rows = []
    for probe, pair in hardening["probes"].items():
        recalls = pair["before"]["recall_fake"], pair["recall_fake"]
        before, after = (
            None if recall is None else 2 * recall / (1 + recall) for recall in recalls
        )
        row: Row = {"Probe": probe, **create_size_cells(pair)}
        row |= create_pair_cells(pair, "recall_fake", ("plain", "hardened"))
        row["F1 fake", "plain"], row["F1 fake", "hardened"] = NumberCell(before), NumberCell(after)
        row["F1 fake", "change"] = _create_relative_change_cell(before, after)
        rows.append(row)
    title = f"The paper's Table 2: {format_data_source(evaluation_set)}"
    return build_table(
        "table-2", title, rows, f"F1 is 2r/(1+r) for a recall of r. {TABLE_2_CAVEAT}"
    )


def _create_relative_change_cell(before: float | None, after: float | None) -> NumberCell:
    return NumberCell(after / before - 1 if before and after is not None else None, "relative")
