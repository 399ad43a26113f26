"""Read CSV, TSV and xlsx files, which may have title rows, blank rows and any delimiter."""

import csv
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from salf_async.data import limits
from salf_async.data.column_aliases import (
    DOMAIN_COLUMNS,
    ID_COLUMNS,
    LABEL_COLUMNS,
    LABEL_WORDS,
    SPLIT_COLUMNS,
    SPLIT_VALUES,
    get_text_column_names,
    normalize_name,
)
from salf_async.data.tables import RowBatch, TableFile, chunk_rows, get_format_suffix
from salf_async.data.workbook_limits import check_workbook
from salf_async.data.writer import unescape_cell
from salf_async.errors import InputError
from salf_async.settings import DataSettings

_HEADER_SEARCH_ROWS = 30  # rows above the header are a title
# "fake" and "real" are sometimes column names, but far more often values.
_HEADER_ALIASES = {
    *LABEL_COLUMNS,
    *ID_COLUMNS,
    *SPLIT_COLUMNS,
    *DOMAIN_COLUMNS,
} - LABEL_WORDS.keys()


class _Header(NamedTuple):
    alias_count: int  # recognised column names; 0 if none is a text column
    width: int  # non-blank cells
    row_index: int


def read_delimited(table: TableFile) -> Iterator[RowBatch]:
    """Yield the batches of a delimited file. Raises `InputError` on a misplaced quotation mark."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_ROW_CHARACTERS))
    with table.open_text() as file:
        first_lines = list(islice(filter(str.strip, table.read_lines(file)), _HEADER_SEARCH_ROWS))

    if table.options.no_header and _is_one_text_per_line(table):
        with table.open_text() as file:
            yield from _batch_rows(table, ([line] for line in table.read_lines(file)))
        return

    def score_delimiter(delimiter: str) -> tuple[int, int, int]:
        rows = [next(csv.reader([line[:100_000]], delimiter=delimiter)) for line in first_lines]
        if table.options.no_header:
            width, row_count = _find_most_common_width(rows)
            return row_count * (width > 1), width, width
        alias_count, width, header_index = _find_header(rows, table.options)
        return alias_count, width, len(rows[header_index]) if rows else 0

    candidates = "\t,;|" if get_format_suffix(table.path) == ".tsv" else ",\t;|"
    delimiter = max(candidates, key=score_delimiter)
    # Tab-separated files are often written with no quoting at all.
    is_unquoted = delimiter == "\t" and not _has_valid_quoting(table)
    with table.open_text() as file:
        quoting = csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL
        rows = csv.reader(
            table.read_lines(file),
            delimiter=delimiter,
            quoting=quoting,  # type: ignore[arg-type]
            skipinitialspace=score_delimiter(delimiter)[2] > 1,  # a single column keeps its ", "
            strict=True,
        )
        try:
            yield from _batch_rows(table, rows, delimiter)
        except csv.Error as error:
            raise InputError(
                f"{table.path}, at or before line {rows.line_num:,}: a quotation mark is "
                f"misplaced ({error}). Quote the whole cell and double the marks inside it."
            ) from None


def _is_one_text_per_line(table: TableFile) -> bool:
    has_column_flag = table.options.text_column or table.options.label_column
    return get_format_suffix(table.path) == ".txt" and not has_column_flag


def _has_valid_quoting(table: TableFile) -> bool:
    """Return whether a TSV file parses with quoting, and no quoted cell contains whole rows."""
    with table.open_text() as file:
        rows, line = csv.reader(table.read_lines(file), delimiter="\t", strict=True), 0
        try:
            for row in rows:
                # Two stray quotation marks may balance by chance and enclose the rows between.
                newline_count, line = rows.line_num - line - 1, rows.line_num
                if newline_count and "".join(row).count("\t") == newline_count * (len(row) - 1) > 0:
                    return False
        except csv.Error:
            return False
    return True


def read_workbook(table: TableFile) -> Iterator[RowBatch]:
    """Yield the batches of the sheets of an xlsx file that have the data's columns.

    A sheet that is named for a split or a label assigns it to its rows.

    Raises:
        InputError: The workbook is corrupt or exceeds a limit.
    """
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with table.open_binary() as raw:
            check_workbook(raw, table.path)
            raw.seek(0)
            workbook = CalamineWorkbook.from_filelike(raw)
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in workbook.sheet_names
        }
        sheets = {name: sheet for name, sheet in sheets.items() if sheet.height}
        alias_counts = {
            name: table.options.no_header or _count_header_aliases(sheet.iter_rows(), table.options)
            for name, sheet in sheets.items()
        }
        for name, sheet in sheets.items():
            is_partition = len(sheets) > 1 and normalize_name(name) in {*SPLIT_VALUES, *LABEL_WORDS}
            alias_count = alias_counts[name]
            if alias_count == max(alias_counts.values()) or (is_partition and alias_count):
                for batch in _batch_rows(table, sheet.iter_rows()):
                    yield _add_sheet_name_column(batch, name) if is_partition else batch
            else:
                table.skipped[f"on the sheet {name!r}, whose columns differ"] += sheet.height
    except (CalamineError, zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise table.make_read_error(f"it is not an xlsx workbook ({error})") from None
    except BaseException as error:
        # A Rust panic derives from BaseException, and its class cannot be imported.
        if not isinstance(error, OverflowError) and type(error).__name__ != "PanicException":
            raise
        raise table.make_read_error(f"a cell's value is out of range ({error})") from None


def _count_header_aliases(rows: Iterable[Sequence[Any]], options: DataSettings) -> int:
    return _find_header(_take_first_rows(_skip_blank_rows(rows)), options).alias_count


def _add_sheet_name_column(batch: RowBatch, sheet_name: str) -> RowBatch:
    columns = set(map(normalize_name, batch.column_names))
    if normalize_name(sheet_name) in SPLIT_VALUES and columns.isdisjoint(SPLIT_COLUMNS):
        new_column = "split"
    elif normalize_name(sheet_name) in LABEL_WORDS and columns.isdisjoint(LABEL_COLUMNS):
        new_column = "label"
    else:
        return batch
    cells = [sheet_name] * len(batch.get_column(batch.column_names[0]))
    return RowBatch(
        [*batch.column_names, new_column],
        lambda name: cells if name == new_column else batch.get_column(name),
    )


def _take_first_rows(rows: Iterator[Sequence[Any]]) -> list[Sequence[Any]]:
    return list(islice(rows, _HEADER_SEARCH_ROWS))


def _find_header(rows: Sequence[Sequence[Any]], options: DataSettings) -> _Header:
    """Return the likeliest header, or else the first row of several cells, for an error to list."""
    text_names = get_text_column_names(options.text_column)
    label_name = normalize_name(options.label_column or "label")
    aliases = _HEADER_ALIASES | text_names | (set() if label_name.isdecimal() else {label_name})
    is_requested = any(not name.isdecimal() for name in options.text_column or ())
    best, max_width = _Header(0, 0, 0), 0
    for index, row in enumerate(rows):
        cells = [cell for cell in (str(cell).strip() for cell in row) if cell]
        matches = {normalize_name(cell) for cell in cells if len(cell) <= 80} & aliases
        # A single "news" below rows of the same width is a value, not a column name.
        is_plausible = len(matches) > 1 or len(cells) > max_width or max_width == 1 or is_requested
        if matches & text_names and is_plausible:
            if len(matches) > best.alias_count or best.width == 1 < len(cells):
                best = _Header(len(matches), len(cells), index)
        elif not best.alias_count and best.width < min(len(cells), 2):
            best = _Header(0, len(cells), index)
        max_width = max(max_width, len(cells))
    return best


def _find_most_common_width(rows: Sequence[Sequence[Any]]) -> tuple[int, int]:
    """Return the most common number of cells, and the number of `rows` that have it."""
    widths = Counter(map(len, rows))
    return max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))


def _skip_blank_rows(rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    for row in rows:
        for cell in row:
            if not isinstance(cell, str) or cell.strip():
                yield row
                break


def _batch_rows(
    table: TableFile, rows: Iterable[Sequence[Any]], delimiter: str = ""
) -> Iterator[RowBatch]:
    """Yield batches of `rows`, without title rows, blank rows and repeats of the header."""
    remaining_rows = _skip_blank_rows(rows)
    first_rows = _take_first_rows(remaining_rows)
    if not first_rows:
        return
    header: Sequence[Any] | None = None
    if table.options.no_header:
        header_index, width = -1, _find_most_common_width(first_rows)[0]
    else:
        header_index = _find_header(first_rows, table.options).row_index
        header, width = first_rows[header_index], len(first_rows[header_index])
    if header_index > 0:
        note = f"Rows above the header of {table.path.name}, passed over: {header_index}."
        table.notes[note] = None
    for chunk in chunk_rows(chain(first_rows[header_index + 1 :], remaining_rows)):
        data_rows = []
        for row in chunk:
            if len(row) == width:
                pass
            elif width == 1:
                row = [delimiter.join(row)]
            elif len(row) == 1 or any(cell.strip() for cell in row[width:]):
                table.skipped["cells do not match the header"] += 1
                continue
            else:
                row = [*row[:width], *[""] * (width - len(row))]
            if row != header:
                data_rows.append(row)
        yield _create_batch(_make_unique_names(header or [""] * width), data_rows)


def _make_unique_names(header: Sequence[Any]) -> list[str]:
    """Name a blank or repeated column by its 1-based position."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = str(cell).strip() or str(position)
        names[f"{name} ({position})" if name in names else name] = None
    return list(names)


def _create_batch(header: list[str], rows: list[Sequence[Any]]) -> RowBatch:
    is_exported = "synthetic" in header  # only files that `salf` wrote have escaped cells

    def get_column(name: str) -> list[Any]:
        index = header.index(name)
        if is_exported:
            return [unescape_cell(row[index]) for row in rows]
        return [row[index] for row in rows]

    return RowBatch(header, get_column)
