"""Print text and tables with rich. Text from users and models is never parsed as markup."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text
from rich.theme import Theme

from salf_async.items import sanitize_for_terminal
from salf_async.report.render.table_model import Cell, NumberCell, ReportTable

_THEME = Theme({"worse": "bold red", "better": "bold green", "warning": "bold yellow"})
_MAX_PARAGRAPH_WIDTH = 100
_COMPACT_TEXT_WIDTH = 26
_COMPACT_HEADING_WIDTH = 12


def create_console() -> Console:
    """Create a console. It is not cached, because stdout and the terminal's width can change."""
    return Console(theme=_THEME, markup=False, emoji=False, highlight=False)


def print_paragraph(text: str | Text = "", style: str = "", indent: int = 0) -> None:
    """Print `text` wrapped and indented by `indent` columns. `style` applies only to a `str`."""
    console = create_console()
    if isinstance(text, str):
        text = Text(sanitize_for_terminal(text), style)
    for line in text.wrap(console, min(console.width, _MAX_PARAGRAPH_WIDTH) - indent):
        line.rstrip()
        console.print(Padding.indent(line, indent) if indent else line)


def truncate_text(text: str, width: int) -> str:
    """Return the start of `text` as one line of at most `width` terminal columns."""
    line = Text(" ".join(text.split()))
    line.truncate(width, overflow="ellipsis")
    return line.plain


def print_unwrapped(text: str) -> None:
    """Print `text` without wrapping, so that a path or a command in it can be copied."""
    print(sanitize_for_terminal(text))


def print_to_stderr(messages: Iterable[str]) -> None:
    """Print each of `messages` to stderr, which keeps stdout for results."""
    for message in messages:
        print(sanitize_for_terminal(message), file=sys.stderr)


def print_table(table: ReportTable) -> None:
    """Print `table` with its title and note, in several parts if the terminal is too narrow."""
    console = create_console()
    print_paragraph(table.title, "bold")
    for rich_table in _split_to_fit(table, console):
        console.print(rich_table)
    if table.note:
        print_paragraph(table.note, "dim")
    print()


def _split_to_fit(table: ReportTable, console: Console) -> Iterator[Table]:
    """Compact a wide table and split it by columns, because rich would truncate its numbers."""

    def is_narrow_enough(rich_table: Table) -> bool:
        unbounded = console.options.update_width(10_000)
        return console.measure(rich_table, options=unbounded).maximum <= console.width

    def build_compact_table(value_columns: list[int]) -> Table:
        columns = [*all_columns[: table.key_column_count], *value_columns]
        return _build_rich_table(table, columns, is_compact=True)

    all_columns = range(len(table.columns))
    if is_narrow_enough(full_table := _build_rich_table(table, all_columns, is_compact=False)):
        yield full_table
        return
    pending_columns: list[int] = []
    for column in all_columns[table.key_column_count :]:
        if pending_columns and not is_narrow_enough(
            build_compact_table([*pending_columns, column])
        ):
            yield build_compact_table(pending_columns)
            pending_columns = []
        pending_columns.append(column)
    yield build_compact_table(pending_columns)


def _build_rich_table(table: ReportTable, columns: Sequence[int], is_compact: bool) -> Table:
    rich_table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    numeric_mask = table.numeric_mask
    for column in columns:
        heading = Text(sanitize_for_terminal("\n".join(filter(None, table.columns[column]))))
        if numeric_mask[column]:
            if is_compact:
                heading = Text("\n").join(heading.wrap(create_console(), _COMPACT_HEADING_WIDTH))
            rich_table.add_column(heading, justify="right", no_wrap=True)
        else:
            max_width = _COMPACT_TEXT_WIDTH if is_compact else None
            rich_table.add_column(heading, overflow="fold", max_width=max_width)
    for row in table.rows:
        rich_table.add_row(*(_format_cell(row[column], is_compact) for column in columns))
    return rich_table


def _format_cell(cell: Cell, is_compact: bool) -> Text:
    if not isinstance(cell, NumberCell):
        return Text(sanitize_for_terminal(cell))
    interval = f"\n{cell.compact_interval_text}" if is_compact else f" {cell.interval_text}"
    return Text.assemble((str(cell), cell.tone), (interval.rstrip(), "dim"))
