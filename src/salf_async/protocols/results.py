"""The tables and charts that a method adds to the report."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ResultTable:
    """A table for the report. It holds metrics and short phrases, and never an article."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    note: str = ""


@dataclass(frozen=True, slots=True)
class ResultCurve:
    """A line chart for the report. Each series has points of (x, y, low, high)."""

    title: str
    x_label: str
    y_label: str
    series: dict[str, list[tuple[float, float, float, float]]]
    note: str = ""
