"""Convert the tables and curves that a command recorded itself."""

from collections.abc import Collection
from dataclasses import replace
from itertools import compress

from salf_async.report.metrics.accessors import require_value
from salf_async.report.render.table_model import NumberCell, ReportTable, Row, build_table
from salf_async.report.render.tables.cells import create_plain_cell
from salf_async.report.schema.report import CustomCurve, CustomTable, Report

# The table in which `harden` records each candidate's clean, worst-case and certified metrics.
_TRADE_OFF_TABLE = "trade-off"
# By command, the recorded table that follows the overview, and its columns that are omitted there.
_SUMMARY_TABLES: dict[str, tuple[str, tuple[str, ...]]] = {
    "train": ("llm-parts", ("Macro-F1 without", "Macro-F1 with", "Training calls", "Training USD")),
    "run": ("one-call", ()),
}


def build_custom_tables(report: Report) -> list[ReportTable]:
    """Return the recorded tables of `report` except the trade-off, then its recorded curves."""
    return [
        *(_convert_table(table) for table in report["tables"] if table["name"] != _TRADE_OFF_TABLE),
        *(table for curve in report["curves"] for table in _convert_curve(curve)),
    ]


def build_summary_tables(report: Report) -> list[ReportTable]:
    """Return the recorded table that is part of the command's summary, if `report` has it."""
    name, omitted_columns = _SUMMARY_TABLES.get(report["run"]["command"], (None, ()))
    return [
        _drop_columns(_convert_table(table), omitted_columns)
        for table in report["tables"]
        if table["name"] == name
    ]


def _drop_columns(table: ReportTable, labels: Collection[str]) -> ReportTable:
    is_kept = [label not in labels for label in table.column_labels]
    rows = [list(compress(row, is_kept)) for row in table.rows]
    return replace(table, columns=list(compress(table.columns, is_kept)), rows=rows)


def build_trade_off_table(report: Report) -> list[ReportTable]:
    """Return the trade-off table of `harden`, with a chart that marks the chosen candidate."""
    return [
        _add_trade_off_chart(_convert_table(table))
        for table in report["tables"]
        if table["name"] == _TRADE_OFF_TABLE
    ]


def _add_trade_off_chart(table: ReportTable) -> ReportTable:
    rows = [
        [f"{name} (chosen)" if cells[-1] == "chosen" else name, *cells]
        for name, *cells in table.rows
    ]
    return replace(table, rows=rows, chart="dots", plotted_columns=(1, 2, 3))


def _convert_table(table: CustomTable) -> ReportTable:
    rows = [[create_plain_cell(value) for value in row] for row in table["rows"]]
    columns = [("", name) for name in table["columns"]]
    return ReportTable(table["name"], table["title"], columns, rows, table["note"])


def _convert_curve(curve: CustomCurve) -> list[ReportTable]:
    rows_by_x: dict[float, Row] = {}
    for name, points in curve["series"].items():
        for x, y, low, high in points:
            row = rows_by_x.setdefault(require_value(x), {curve["x_label"]: NumberCell(x, "exact")})
            interval = None if low is None or high is None or low == high else (low, high)
            row[name] = NumberCell(y, "plain", interval)
    rows = [rows_by_x[x] for x in sorted(rows_by_x)]
    return build_table(curve["name"], curve["title"], rows, curve["note"], chart="lines")
