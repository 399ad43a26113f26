"""Read JSON Lines, a JSON array, or a JSON object that wraps the rows."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from salf_async.data import limits
from salf_async.data.column_aliases import SPLIT_VALUES, get_text_column_names, normalize_name
from salf_async.data.json_parser import DECODER, parse_json
from salf_async.data.tables import RowBatch, TableFile, batch_records, get_format_suffix
from salf_async.errors import InputError
from salf_async.settings import DataSettings

_CHUNK_CHARACTERS = 1 << 18
_NON_SPACE = re.compile(r"[^ \t\r\n]")
_MAX_PARTIAL_TOKEN = 16  # characters; an error this near a chunk's end may be its truncation


def read_json(table: TableFile) -> Iterator[RowBatch]:
    """Yield the batches of a JSON file. Raises `InputError` if an array or object is invalid."""
    # JSON Lines files are often named `.json`, so the content determines the layout.
    with table.open_text() as file:
        prefix = file.read(1 << 16).lstrip()
        file.seek(0)
        if prefix.startswith("["):
            records = _ArrayReader(table, file).read_elements()
        elif get_format_suffix(table.path) != ".json" or _is_json_lines(file):
            records = _read_json_lines(table, file)
        else:
            records = _read_document(table, file) if prefix else iter(())
        yield from batch_records(records, table.skipped)


def _is_json_lines(file: IO[str]) -> bool:
    lines = filter(str.strip, iter(lambda: file.readline(limits.MAX_ROW_CHARACTERS), ""))
    first, second = next(lines, ""), next(lines, "")
    file.seek(0)
    return first.rstrip().endswith("}") and second.lstrip().startswith("{")


def _read_json_lines(table: TableFile, file: IO[str]) -> Iterator[Any]:
    for line in table.read_lines(file):
        try:
            yield parse_json(line)
        except ValueError:
            if line.strip():
                table.skipped["not valid JSON"] += 1


class _ArrayReader:
    """Parses a top-level array one element at a time."""

    def __init__(self, table: TableFile, file: IO[str]) -> None:
        self._table, self._file = table, file
        self._buffer = ""
        self._index = self._discarded_lines = self._total_characters = 0

    def read_elements(self) -> Iterator[Any]:
        self._read_delimiter("[")
        if self._peek_character() == "]":
            self._index += 1
        else:
            yield self._read_value()
            while self._read_delimiter(",]") == ",":
                yield self._read_value()
        if self._peek_character():
            raise self._make_error("there is more after its end", self._index)

    def _extend_buffer(self) -> bool:
        """Append at least as much as is pending, and return False at the end of the file."""
        pending = len(self._buffer) - self._index
        path = self._table.path
        limits.check_size(pending, limits.MAX_ROW_CHARACTERS, "characters", f"A row of {path}")
        if chunk := self._file.read(max(_CHUNK_CHARACTERS, pending)):
            self._total_characters += len(chunk)
            limits.check_size(self._total_characters, limits.MAX_BYTES, "bytes when unpacked", path)
            self._discarded_lines += self._buffer.count("\n", 0, self._index)
            self._buffer, self._index = self._buffer[self._index :] + chunk, 0
        return bool(chunk)

    def _peek_character(self) -> str:
        """Skip white space, and return the next character, or "" at the end of the file."""
        while not (match := _NON_SPACE.search(self._buffer, self._index)):
            self._index = len(self._buffer)
            if not self._extend_buffer():
                return ""
        self._index = match.start()
        return match[0]

    def _read_delimiter(self, expected: str) -> str:
        if not (character := self._peek_character()) or character not in expected:
            raise self._make_error(f"Expecting {' or '.join(map(repr, expected))}", self._index)
        self._index += 1
        return character

    def _read_value(self) -> Any:
        self._peek_character()
        while True:
            safe_end = len(self._buffer) - _MAX_PARTIAL_TOKEN
            try:
                value, end = DECODER.raw_decode(self._buffer, self._index)
            except json.JSONDecodeError as error:
                may_be_truncated = error.pos > safe_end or error.msg.startswith("Unterminated")
                if not (may_be_truncated and self._extend_buffer()):
                    raise self._make_error(error.msg, error.pos) from None
            else:
                if end <= safe_end or not self._extend_buffer():  # a number may continue
                    self._index = end
                    return value

    def _make_error(self, cause: str, index: int) -> InputError:
        line = self._discarded_lines + self._buffer.count("\n", 0, index) + 1
        return self._table.make_read_error(f"line {line:,} is not valid JSON ({cause})")


def _read_document(table: TableFile, file: IO[str]) -> Iterator[Any]:
    text = file.read(limits.MAX_DOCUMENT_CHARACTERS + 1)
    unit = "characters in JSON that must be parsed whole, as JSON Lines need not"
    limits.check_size(len(text), limits.MAX_DOCUMENT_CHARACTERS, unit, table.path)
    try:
        document = DECODER.decode(text)
    except ValueError as error:
        line, cause = getattr(error, "lineno", 1), getattr(error, "msg", error)
        cause = "there is more after its end" if cause == "Extra data" else cause
        raise table.make_read_error(f"line {line:,} is not valid JSON ({cause})") from None
    if isinstance(document, dict):
        return iter(_unwrap_records(document, table.options))
    return iter(document if isinstance(document, list) else [document])


def _unwrap_records(document: dict[str, Any], options: DataSettings) -> Iterable[Any]:
    """Return the records of an object of columns, records by id or record lists, or one record."""
    text_names = get_text_column_names(options.text_column)
    if isinstance(header := document.get("columns"), list) and isinstance(
        rows := document.get("data"), list
    ):
        header = list(map(str, header))
        return (
            dict(zip(header, row, strict=False)) if isinstance(row, list) else row for row in rows
        )
    values = list(document.values())
    texts = [value for key, value in document.items() if normalize_name(key) in text_names]
    record_lists = {
        key: value
        for key, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    }
    if record_lists and not any(isinstance(text, str) for text in texts):
        return (
            row | {"split": key}
            if normalize_name(key) in SPLIT_VALUES and isinstance(row, dict)
            else row
            for key, records in record_lists.items()
            for row in records
        )
    if all(isinstance(value, dict) for value in values):
        if not texts:
            return ({"id": key} | row for key, row in document.items())
        return ({name: cells.get(row) for name, cells in document.items()} for row in texts[0])
    if texts and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        return (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True))
    return [document]
