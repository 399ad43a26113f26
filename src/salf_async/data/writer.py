"""Write CSV, TSV and JSON Lines that read back unchanged, with formula injection escaped."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import orjson

from salf_async.errors import InputError
from salf_async.items import Cascade, Item

Row = Mapping[str, Any]
FORMATS = ("csv", "tsv", "jsonl")
ITEM_COLUMNS = ("id", "text", "label", "split", "domain", "synthetic", "parent_id", "probe", "run")

# Apostrophes before a formula get one more, so that removing one always restores the cell.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])")


def item_to_row(item: Item, run: str | None = None) -> dict[str, Any]:
    """Return the `ITEM_COLUMNS` of `item`. `run` is the id of the run that derived it."""
    label = None if item.label is None else item.label.name.lower()
    origin = (item.root_id, item.origin.probe, run) if item.origin else (None, None, None)
    values = (item.id, item.text, label, item.split, item.domain, bool(item.origin), *origin)
    return dict(zip(ITEM_COLUMNS, values, strict=True))


def infer_format(path: Path) -> str:
    """Return the member of `FORMATS` for the suffix of `path`, or raise `InputError`.

    Call this before any long computation, to fail early.
    """
    file_format = path.suffix.lower().removeprefix(".")
    if file_format not in FORMATS:
        raise InputError(f"Cannot write {path}: its suffix must be .csv, .tsv or .jsonl.")
    return file_format


def write_table(path: Path, rows: Iterable[Row], columns: Sequence[str] | None = None) -> None:
    """Write `rows` to `path` in the format of its suffix, not atomically. See `write_rows`."""
    file_format = infer_format(path)
    # Without a byte-order mark, Excel decodes UTF-8 with the local code page.
    encoding = "utf-8" if file_format == "jsonl" else "utf-8-sig"
    with path.open("w", encoding=encoding, newline="") as file:
        write_rows(file, file_format, rows, columns)


def write_rows(
    file: IO[str], file_format: str, rows: Iterable[Row], columns: Sequence[str] | None = None
) -> None:
    """Stream `rows` to an open `file`.

    Args:
        file: A text file opened with `newline=""`.
        file_format: A member of `FORMATS`.
        rows: Mappings from column name to cell.
        columns: The CSV or TSV header. By default, the keys of the first row.
    """
    if file_format == "jsonl":
        file.writelines(map(_format_json_line, rows))
        return
    iterator = iter(rows)
    first_row = next(iterator, None)
    header = list(columns or first_row or ())
    writer = csv.writer(file, "excel-tab" if file_format == "tsv" else "excel")
    writer.writerow(map(escape_cell, header))
    if first_row is not None:
        rows = chain([first_row], iterator)
        writer.writerows([escape_cell(row.get(name)) for name in header] for row in rows)


def _format_json_line(row: Row) -> str:
    # orjson caches a UTF-8 buffer in each string that it serialises, so pass a temporary copy.
    text = row.get("text")
    row = {**row, "text": text.encode().decode()} if isinstance(text, str) else row
    options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    return orjson.dumps(row, option=options).decode()


def escape_cell(cell: Any) -> Any:
    """Prefix a formula-like string with an apostrophe, and format a container or bool as JSON."""
    if isinstance(cell, str):
        return f"'{cell}" if _FORMULA.match(cell) else cell
    as_json = isinstance(cell, bool | dict | list | tuple | Cascade)
    return orjson.dumps(cell, option=orjson.OPT_SERIALIZE_NUMPY).decode() if as_json else cell


def unescape_cell(cell: Any) -> Any:
    """Remove the apostrophe that `escape_cell` added to `cell`, if any."""
    is_escaped = isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell)
    return cell[1:] if is_escaped else cell
