"""Render the chart of a table as SVG.

Horizontal positions are percentages, so a chart fits any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self, TypeGuard

from salf_async.report.metrics.accessors import require_value
from salf_async.report.render.table_model import Cell, NumberCell, ReportTable
from salf_async.report.render.templates import get_template


@dataclass(frozen=True)
class Axis:
    """A scale that maps data values to SVG coordinates when it is called.

    Attributes:
        ticks: The labelled values, ascending.
        start: The coordinate of the first tick.
        end: The coordinate of the last tick.
        is_logarithmic: Whether the scale is logarithmic.
        tick_format: The `str.format` template of a tick's label.
    """

    ticks: Sequence[float]
    start: float
    end: float
    is_logarithmic: bool = False
    tick_format: str = "{:g}"

    @classmethod
    def from_values(cls, values: Sequence[float], start: float, end: float) -> Self:
        """Return a linear axis from `start` to `end` whose round ticks enclose `values`."""
        low, high = min(values), max(values)
        if high - low < 1e-9:
            low, high = (max(low - 0.05, 0), min(high + 0.05, 1)) if 0 <= low <= 1 else (0, low)
        min_step = abs(high - low) / 5
        unit = 10 ** math.floor(math.log10(min_step))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= min_step * 0.999)
        first = math.floor(min(low, high) / step + 1e-9)
        last = math.ceil(max(low, high) / step - 1e-9)
        return cls([round(index * step, 12) for index in range(first, last + 1)], start, end)

    def __call__(self, value: float) -> float:
        scale = math.log if self.is_logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(self.start + (scale(value) - low) / (high - low) * (self.end - self.start), 2)


class _ChartRow(NamedTuple):
    label: str
    cells: dict[int, NumberCell]  # the defined cells, by index among the plotted columns


@dataclass(frozen=True)
class _DotPlot:
    kind: ClassVar = "dots"
    rows: list[_ChartRow]
    changes: dict[str, NumberCell]  # by row label
    x_axis: Axis
    group: str
    marker_names: dict[int, str]  # keyed like `_ChartRow.cells`


@dataclass(frozen=True)
class _BarChart:
    kind: ClassVar = "bars"
    rows: list[_ChartRow]
    max_value: float
    bar_names: list[str]


@dataclass(frozen=True)
class _Series:
    name: str
    is_dashed: bool
    colour_index: int
    points: list[tuple[float, NumberCell]]


@dataclass(frozen=True)
class _LineChart:
    kind: ClassVar = "lines"
    series: list[_Series]
    x_axis: Axis
    y_axis: Axis


def render_chart(table: ReportTable, standalone: bool = False) -> str:
    """Return the chart of `table` as SVG, or "" if it has none.

    A `standalone` chart has a title and a fixed width, for use as a file of its own.
    """
    builders = {"dots": _build_dot_plot, "bars": _build_bar_chart, "lines": _build_line_chart}
    if not (chart := builders[table.chart](table) if table.chart else None):
        return ""
    return get_template("chart.svg").render(chart=chart, table=table, standalone=standalone)


def _has_value(cell: Cell) -> TypeGuard[NumberCell]:
    return isinstance(cell, NumberCell) and cell.value is not None


def _list_values_and_bounds(cells: Iterable[NumberCell]) -> list[float]:
    return [
        value for cell in cells for value in (require_value(cell.value), *(cell.interval or ()))
    ]


def _build_value_axis(cells: Sequence[NumberCell], start: float, end: float) -> Axis:
    values = _list_values_and_bounds(cells)
    if cells[0].style != "share":
        return Axis.from_values(values, start, end)
    # An axis of shares starts at zero, so that a small decrease looks small.
    axis = Axis.from_values([*values, 0], start, end)
    return replace(axis, tick_format="{:.0%}" if axis.ticks[1] >= 0.01 else "{:.1%}")


def _collect_rows(table: ReportTable, columns: Sequence[int]) -> list[_ChartRow]:
    rows = [
        _ChartRow(
            " · ".join(map(str, row[: table.key_column_count])),
            {
                index: cell
                for index, column in enumerate(columns)
                if _has_value(cell := row[column])
            },
        )
        for row in table.rows
    ]
    return [row for row in rows if row.cells]


def _build_dot_plot(table: ReportTable) -> _DotPlot | None:
    """Plot up to three markers for each row. A "change" column is printed and has no marker."""
    plotted = table.plotted_columns
    change_columns = [column for column in plotted if table.columns[column][1] == "change"]
    marker_columns = [column for column in plotted if column not in change_columns]
    if not (rows := _collect_rows(table, marker_columns)):
        return None
    used_indexes = sorted({index for row in rows for index in row.cells})
    return _DotPlot(
        rows=rows,
        changes={row.label: row.cells[0] for row in _collect_rows(table, change_columns)},
        x_axis=_build_value_axis([cell for row in rows for cell in row.cells.values()], 4, 95),
        group=table.columns[marker_columns[0]][0],
        marker_names={index: table.columns[marker_columns[index]][1] for index in used_indexes},
    )


def _build_bar_chart(table: ReportTable) -> _BarChart | None:
    rows = _collect_rows(table, table.plotted_columns)
    max_value = max((cell.value or 0 for row in rows for cell in row.cells.values()), default=0)
    bar_names = [table.column_labels[column] for column in table.plotted_columns]
    return _BarChart(rows, max_value, bar_names) if max_value else None


def _build_line_chart(table: ReportTable) -> _LineChart | None:
    """The columns of a group share a colour, and all but the first are dashed."""
    series: list[_Series] = []
    colour_indexes: dict[str, int] = {}
    for column, (group, name) in enumerate(table.columns[1:], 1):
        points = [
            (require_value(x_cell.value), y_cell)
            for row in table.rows
            if _has_value(x_cell := row[0]) and _has_value(y_cell := row[column])
        ]
        is_dashed = group in colour_indexes
        colour_index = colour_indexes.setdefault(group or name, len(colour_indexes))
        label = ", ".join(filter(None, (group, name)))
        series.append(_Series(label, is_dashed, colour_index, points))
    all_points = [point for line in series for point in line.points]
    if not all_points:
        return None
    x_axis = _build_x_axis(sorted({x for x, _ in all_points}), 13, 97)
    return _LineChart(series, x_axis, _build_value_axis([cell for _, cell in all_points], 200, 10))


def _build_x_axis(values: list[float], start: float, end: float) -> Axis:
    """Use the sorted `values` as ticks if they are few, and consecutive or widely spread."""
    if 1 < len(values) <= 11 and values == list(range(len(values))):
        return Axis(values, start, end)
    if values[0] > 0 and values[-1] >= 16 * values[0] and len(values) <= 8:
        return Axis(values, start, end, is_logarithmic=True)
    return Axis.from_values(values, start, end)
