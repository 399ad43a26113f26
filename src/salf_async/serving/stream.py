"""`salf detect MODEL -`: a line of JSON for each line that arrives, with no run."""

import codecs
import io
import json
import re
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import orjson

from salf_async.data.cell_parsing import format_cell, join_text_fields
from salf_async.data.column_aliases import format_values
from salf_async.data.json_parser import parse_json
from salf_async.data.text_columns import TextColumns, select_text_columns
from salf_async.errors import InputError
from salf_async.serving.classifier import Classifier

MAX_LINE_BYTES = 8 << 20
_MAX_PENDING_LINES = 256  # of a detector that calls an LLM

# A line that matches is JSON source, valid or not. A post may begin with a brace, so the
# alternatives are: an object, an array, a line of brackets, and a member of an indented object.
_JSON_SOURCE = re.compile(
    r"""\{\s*(?:\\?["']|\w+\s*:\s*["'\d])|\[\s*(?:\{|"[^"]*"\s*(?:,|\]$))|[\[\]{}][\[\]{},\s]*$"""
    r"""|"[^"]*"\s*:\s*(?:".*"|[-+.\deE]+|true|false|null|NaN|[\[{].*),?$"""
)


class _ParsedLine(NamedTuple):
    id: Any
    text: str = ""  # an empty text abstains
    error: str = ""


def score_stream(
    classifier: Classifier,
    source: io.BufferedIOBase,
    sink: BinaryIO,
    text_keys: Sequence[str] | None = None,
    log: Callable[[str], None] = warnings.warn,
) -> None:
    """Write one JSON result to `sink` for each line of `source`.

    Args:
        classifier: Scores the texts.
        source: UTF-8 lines, each a plain text, a JSON string or a JSON object.
        sink: Is flushed after each batch of lines.
        text_keys: The keys that hold an object's text. By default, those that a file would use.
        log: Receives each distinct note once.

    Raises:
        InputError: After every line is answered, if a line was unreadable or none had a text key.
    """
    parser = _LineParser(text_keys, log)
    batches = ([parser.parse_line(line) for line in lines] for lines in _read_batches(source))
    if classifier.calls_llm:
        _score_lines_concurrently(classifier, (row for rows in batches for row in rows), sink)
    else:
        for rows in batches:
            _write_results(sink, rows, classifier.results([row.text for row in rows]))
    parser.raise_for_errors()


def _score_lines_concurrently(
    classifier: Classifier, rows: Iterator[_ParsedLine], sink: BinaryIO
) -> None:
    """Start each line as it arrives, and write its result as soon as all earlier ones are done."""

    def write_result(row: _ParsedLine, result: Future[list[dict[str, Any]]]) -> None:
        _write_results(sink, [row], result.result())

    writer, pending_writes = ThreadPoolExecutor(1), deque[Future[None]]()
    try:
        for row in rows:
            while pending_writes and (
                pending_writes[0].done() or len(pending_writes) >= _MAX_PENDING_LINES
            ):
                pending_writes.popleft().result()
            result = classifier.submit_results([row.text])
            pending_writes.append(writer.submit(write_result, row, result))
        for write in pending_writes:
            write.result()
    finally:
        writer.shutdown(wait=False, cancel_futures=True)
        classifier.close()  # after an error or Ctrl-C, the queued calls are not sent


def _write_results(
    sink: BinaryIO, rows: Sequence[_ParsedLine], results: Sequence[dict[str, Any]]
) -> None:
    sink.writelines(map(_serialize_result, rows, results))
    sink.flush()


def _read_batches(source: io.BufferedIOBase) -> Iterator[list[bytes]]:
    """Yield the complete lines that have arrived, truncating any over `MAX_LINE_BYTES`."""
    partial_line = bytearray()
    while chunk := source.read1(1 << 20):
        *lines, tail = chunk.split(b"\n")
        if lines:
            lines[0] = bytes(partial_line) + lines[0]
            partial_line.clear()
            yield lines
        if len(partial_line) <= MAX_LINE_BYTES:
            partial_line += tail
    if partial_line:
        yield [bytes(partial_line)]


def _serialize_result(row: _ParsedLine, result: dict[str, Any]) -> bytes:
    output = {"id": row.id} | result
    if row.error:
        output["error"] = row.error
    try:
        return orjson.dumps(output, option=orjson.OPT_APPEND_NEWLINE)
    except TypeError:  # the id holds a lone surrogate or an integer over 64 bits
        return json.dumps(output, separators=(",", ":")).encode() + b"\n"


class _LineParser:
    def __init__(self, text_keys: Sequence[str] | None, log: Callable[[str], None]) -> None:
        self._text_keys = text_keys
        self._log_once = lru_cache(maxsize=None)(log)
        self._select_columns = lru_cache(maxsize=256)(self._find_columns)
        self._line_count = self._unreadable_count = self._keyless_count = self._text_count = 0
        self._first_error = ""

    def parse_line(self, line: bytes) -> _ParsedLine:
        self._line_count += 1
        if len(line) > MAX_LINE_BYTES:
            return self._reject_line(f"is over {MAX_LINE_BYTES >> 20} MB")
        try:
            text = line.removeprefix(codecs.BOM_UTF8).decode().strip()
        except UnicodeDecodeError:
            return self._reject_line("is not UTF-8")
        if text.startswith(("{", "[", '"', "}", "]")) or text == "null":
            try:
                value = parse_json(text)
            except ValueError:
                value = NotImplemented
            if isinstance(value, dict):
                return self._parse_record(value)
            if value is None or isinstance(value, str):
                text = value or ""
            elif isinstance(value, list) or _JSON_SOURCE.match(text):
                return self._reject_line("looks like JSON, but is not one valid object or string")
        self._text_count += bool(text)
        return _ParsedLine(self._line_count, text)

    def raise_for_errors(self) -> None:
        if self._unreadable_count:
            raise InputError(
                f"{self._unreadable_count:,} of {self._line_count:,} lines could not be read, and "
                f"have no score. {self._first_error} Send one UTF-8 text or JSON object a line."
            )
        if self._keyless_count and not self._text_count:
            raise InputError("No line has a key that holds text. Name the key with --text-column.")

    def _reject_line(self, reason: str) -> _ParsedLine:
        error = f"Line {self._line_count:,} {reason}."
        self._unreadable_count += 1
        self._first_error = self._first_error or error
        return _ParsedLine(self._line_count, error=error)

    def _parse_record(self, record: dict[str, Any]) -> _ParsedLine:
        item_id = record.get("id", self._line_count)
        if not (keys := self._select_columns(tuple(record)).columns):
            self._keyless_count += 1
            expected = f" under {format_values(self._text_keys)}" if self._text_keys else ""
            error = (
                f"Line {self._line_count:,} has no text{expected} (--text-column names its key)."
            )
            if self._keyless_count == 1:
                self._log_once(f"{error} Such lines have no score.")
            return _ParsedLine(item_id, error=error)
        self._text_count += 1
        return _ParsedLine(item_id, join_text_fields([format_cell(record[key]) for key in keys]))

    def _find_columns(self, keys: tuple[str, ...]) -> TextColumns:
        selection = select_text_columns(keys, self._text_keys)
        for note in selection.notes:
            self._log_once(note)
        return selection
