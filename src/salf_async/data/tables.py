"""Open a table file of any supported format as batches of raw columns."""

import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from salf_async.charsets import DISPLAY_NAMES, UTF_8, detect_encoding
from salf_async.data import limits
from salf_async.data.column_aliases import find_column, normalize_name
from salf_async.errors import InputError, import_object
from salf_async.settings import DataSettings

T = TypeVar("T")

BATCH_SIZE = 2048
_MAX_CARRIED_KEYS = 1000
# Imported on first use, because pyarrow and calamine are slow to import.
_READERS = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "spreadsheets:read_delimited"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json_files:read_json"),
    ".parquet": "arrow_files:read_parquet",
    ".arrow": "arrow_files:read_arrow",
    ".xlsx": "spreadsheets:read_workbook",
    ".pkl": "pickles:read_pickle",
}


class RowBatch(NamedTuple):
    """Consecutive rows of a table. `get_column` builds a column's raw cells on demand."""

    column_names: Sequence[str]
    get_column: Callable[[str], Sequence[Any]]

    def find_column(self, requested: str) -> str | None:
        """Return the column that `requested` gives by normalised name or 1-based position."""
        return find_column(self.column_names, requested)


@dataclass
class TableFile:
    """A data file, which may be gzipped.

    Attributes:
        path: Its suffix selects the format.
        options: The column, header and encoding flags.
        skipped: Incremented, by reason, for each row that cannot be parsed.
        notes: An ordered set to which assumptions are added.
        takes_flags: Whether the user can set `options`, so that a message may suggest a flag.
    """

    path: Path
    options: DataSettings
    skipped: Counter[str]
    notes: dict[str, None] = field(default_factory=dict)
    takes_flags: bool = True

    def read_batches(self) -> Iterator[RowBatch]:
        """Yield the rows in batches.

        Raises:
            InputError: The format is unknown, or the file is unreadable or exceeds a limit.
        """
        path, suffix = self.path, get_format_suffix(self.path)
        if suffix not in _READERS:
            raise InputError(
                f"Cannot tell the format of {path}. Give it a suffix from: {' '.join(_READERS)}."
            )
        try:
            limits.check_size(path.stat().st_size, limits.MAX_BYTES, "bytes", path)
            yield from import_object(f"salf_async.data.{_READERS[suffix]}")(self)
        except RecursionError:
            raise InputError(f"{path} is nested too deeply. Save it as flat records.") from None
        except (OSError, EOFError, zlib.error) as error:
            raise self.make_read_error(getattr(error, "strerror", None) or error) from None

    def make_read_error(self, cause: object) -> InputError:
        """Return the error for a file that is unreadable because of `cause`."""
        return InputError(f"Cannot read {self.path}: {cause}. Check the file, or save it again.")

    def open_binary(self) -> Any:
        """Return the decompressed content as a seekable binary file."""
        return gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")

    @cached_property
    def encoding(self) -> str:
        """The codec from `--encoding`, or else the detected one."""
        if requested := self.options.encoding:
            return UTF_8 if normalize_name(requested) == "utf8" else requested
        with self.open_binary() as raw:
            # If detection fails, so does decoding as UTF-8, with an error that names --encoding.
            encoding = detect_encoding(raw) or UTF_8
        if encoding != UTF_8:
            name = DISPLAY_NAMES[encoding]
            hint = " (--encoding names another encoding)" * self.takes_flags
            self.notes[f"Text was read as {name}{hint}."] = None
        return encoding

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Open the file as text in `encoding`.

        Raises:
            InputError: The codec is unknown, or decoding fails inside the `with` block.
        """
        with self.open_binary() as raw:
            try:
                file = io.TextIOWrapper(raw, self.encoding)
            except LookupError:
                raise InputError(
                    f"Unknown encoding '{self.encoding}'. Pass --encoding a codec such as utf-8, "
                    "gb18030, cp1252 or utf-16."
                ) from None
            try:
                yield file
            except UnicodeError:
                name = self.options.encoding or DISPLAY_NAMES.get(self.encoding, "UTF-8")
                hint = (
                    ", or name its encoding with --encoding (such as gb18030, cp1252, big5, "
                    "cp1251 or shift_jis)"
                ) * self.takes_flags
                raise InputError(
                    f"{self.path} is not valid {name}. Save it as UTF-8{hint}."
                ) from None

    def read_lines(self, file: IO[str]) -> Iterator[str]:
        """Yield the lines of `file`, enforcing the limits on their decompressed size."""
        max_length, total_length = limits.MAX_ROW_CHARACTERS, 0
        while line := file.readline(max_length + 1):
            total_length += len(line)
            if len(line) > max_length or total_length > limits.MAX_BYTES:
                limits.check_size(len(line), max_length, "characters", f"A row of {self.path}")
                limits.check_size(total_length, limits.MAX_BYTES, "bytes when unpacked", self.path)
            yield line


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_table(path: Path) -> bool:
    """Return whether `path` is a table inside a directory, where `.txt` is usually not one."""
    return get_format_suffix(path) in _READERS and get_format_suffix(path) != ".txt"


def batch_records(records: Iterable[Any], skipped: Counter[str]) -> Iterator[RowBatch]:
    """Yield batches of `records`, which are dicts or strings. Others are counted in `skipped`."""
    keys: dict[str, None] = {}
    for chunk in chunk_rows(records):
        rows = [row for row in chunk if isinstance(row, dict)]
        if not rows and keys.keys() <= {"text"}:
            rows = [{"text": row} for row in chunk if isinstance(row, str)]
        skipped["not a record"] += len(chunk) - len(rows)
        if rows:
            # A key from an earlier batch remains a column, even if all these rows omit it.
            keys = dict.fromkeys(chain(islice(keys, _MAX_CARRIED_KEYS), chain.from_iterable(rows)))
            yield RowBatch(list(keys), partial(_get_values, rows))


def _get_values(rows: list[dict[str, Any]], key: str) -> list[Any]:
    return [row.get(key) for row in rows]


def chunk_rows(rows: Iterable[T]) -> Iterator[list[T]]:
    """Yield `rows` in lists of up to `BATCH_SIZE`."""
    iterator = iter(rows)
    while chunk := list(islice(iterator, BATCH_SIZE)):
        yield chunk
