"""Format-independent tables, so that the terminal, HTML, CSV and LaTeX show the same values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

NumberStyle = Literal[
    "score", "change", "share", "points", "relative", "count", "usd", "plain", "exact"
]
# The name of a CSS class and of a terminal style.
Tone = Literal["", "worse", "better", "warning"]
# dots: each row's values as markers on a shared axis. bars: one bar for each value.
# lines: one line for each column, against the first column.
ChartKind = Literal["dots", "bars", "lines"]

_FORMATS: dict[NumberStyle, str] = {
    "score": "{:.3f}",
    "change": "{:+z.3f}",
    "share": "{:.1%}",
    "points": "{:+z.1%}",
    "relative": "{:+z.0%}",
    "count": "{:,}",
    "usd": "${:,.4f}",
    "exact": "{:,.8g}",
}


@dataclass(frozen=True)
class NumberCell:
    """A numeric cell. `str()` gives its text without the interval.

    Attributes:
        value: The number, or None if it is undefined.
        style: Selects the number format.
        interval: The lower and upper bounds of `value`.
        tone: "worse" or "better" if the result is statistically significant.
        baseline: An earlier value to print before `value`, in a table that must be compact.
    """

    value: float | None
    style: NumberStyle = "score"
    interval: Sequence[float] | None = None
    tone: Tone = ""
    baseline: float | None = None

    def __str__(self) -> str:
        text = "n/a" if self.value is None else self._format_value(self.value)
        return text if self.baseline is None else f"{self._format_value(self.baseline)} → {text}"

    @property
    def interval_text(self) -> str:
        """The interval as "[low, high]", or "" if there is none."""
        if self.interval is None or self.value is None:
            return ""
        low, high = map(self._format_value, self.interval)
        return f"[{low}, {high}]"

    @property
    def compact_interval_text(self) -> str:
        """`interval_text` without spaces, percent signs and leading zeros."""
        text = self.interval_text
        return re.sub(r"[ %]" if "%" in text else r" |\b0(?=\.)", "", text)

    def _format_value(self, value: float) -> str:
        if self.style == "usd" and not 0 < value < 1:
            return f"${value:,.2f}"
        if self.style != "plain":
            return _FORMATS[self.style].format(value)
        if isinstance(value, int) or abs(value) >= 1000:
            return f"{value:,.0f}"
        return f"{value:.2g}" if 0 < abs(value) < 0.001 else f"{value:z.3f}"


Cell = str | NumberCell
Heading = tuple[str, str]  # the column's group ("" for none) and its name
Row = dict[str | Heading, Cell]


@dataclass(frozen=True)
class ReportTable:
    """A table, with an optional chart.

    Attributes:
        name: An identifier, which becomes the stem of exported files.
        title: The heading. The HTML report shows any text after ": " as a subtitle.
        columns: The heading of each column.
        rows: The cells of each row, one for each column.
        note: The caption.
        key_column_count: The number of leading columns that identify a row.
        is_collapsed: Whether the HTML report hides the table until it is expanded.
        chart: The kind of chart, or None for no chart.
        plotted_columns: The indexes of the columns that a dot plot or a bar chart shows.
    """

    name: str
    title: str
    columns: Sequence[Heading]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    key_column_count: int = 1
    is_collapsed: bool = False
    chart: ChartKind | None = None
    plotted_columns: Sequence[int] = ()

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """The name and the column count of each group of adjacent columns."""
        group_names = (group for group, _ in self.columns)
        return [(name, len(list(members))) for name, members in groupby(group_names)]

    @property
    def column_labels(self) -> list[str]:
        """Each column's name, prefixed with the name of its group."""
        return [" ".join(heading).strip() for heading in self.columns]

    @property
    def numeric_mask(self) -> list[bool]:
        """For each column, whether it holds a number."""
        indexes = range(len(self.columns))
        return [any(isinstance(row[index], NumberCell) for row in self.rows) for index in indexes]


def build_table(
    name: str,
    title: str,
    rows: Sequence[Row],
    note: str = "",
    *,
    key_column_count: int = 1,
    is_collapsed: bool = False,
    chart: ChartKind | None = None,
    plotted: Sequence[str | Heading] = (),
) -> list[ReportTable]:
    """Build a table whose columns are the keys of `rows`, in order of first appearance.

    `plotted` names the columns of the chart, and may include absent ones. The other arguments are
    attributes of `ReportTable`.

    Returns:
        A list of that one table, or an empty list if `rows` is empty, so that results concatenate.
    """
    if not rows:
        return []
    columns = list(dict.fromkeys(column for row in rows for column in row))
    table = ReportTable(
        name,
        title,
        columns=[("", column) if isinstance(column, str) else column for column in columns],
        rows=[[row.get(column, "") for column in columns] for row in rows],
        note=note.strip(),
        key_column_count=key_column_count,
        is_collapsed=is_collapsed,
        chart=chart,
        plotted_columns=[columns.index(column) for column in plotted if column in columns],
    )
    return [table]


def create_count_cell(count: int | None) -> NumberCell:
    """Return a cell that prints `count` with thousands separators."""
    return NumberCell(count, "count")
