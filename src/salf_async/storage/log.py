"""An append-only JSON Lines file whose lines carry a checksum and a key.

Every line starts `{"sum":"<8 hex>","key":"<24 hex>",`, so it is checked and indexed without being
parsed. Only offsets are kept in memory.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson
from xxhash import xxh3_64_intdigest

from salf_async.errors import Stopped

KEY_SLICE = slice(25, 49)
BODY_OFFSET = 51  # the offset of a line's first field after the key
_CHECKSUM_END = 18
_CHECKSUM_FORMAT = b'{"sum":"%08x",'
CorruptionHandler = Callable[[Path, int], None]  # receives the path and the 1-based line number


def _format_checksum(payload: bytes) -> bytes:
    return _CHECKSUM_FORMAT % (xxh3_64_intdigest(payload) & 0xFFFFFFFF)


def scan_lines(
    path: Path, on_corruption: CorruptionHandler | None = None, start: int = 0
) -> Iterator[tuple[int, bytes]]:
    """Yield the byte offset and the content of each valid line of `path`, if the file exists.

    Args:
        path: The log.
        on_corruption: Called for each line with a wrong checksum, except an incomplete last line.
        start: The byte offset of the first line to read.
    """
    if not path.exists():
        return
    with path.open("rb", buffering=1 << 20) as file:
        offset = file.seek(start)
        for line_number, line in enumerate(file, 1):
            if line.startswith(_format_checksum(line[_CHECKSUM_END:])):
                yield offset, line
            elif on_corruption and line.endswith(b"\n"):
                on_corruption(path, line_number)
            offset += len(line)


def iter_records(path: Path, on_corruption: CorruptionHandler | None = None) -> Iterator[Any]:
    """Yield each valid line of `path`, parsed. It is safe while another process appends."""
    return (orjson.loads(line) for _, line in scan_lines(path, on_corruption))


def read_record_at(path: Path, offset: int) -> Any:
    """Return the parsed line at the byte `offset` of `path`, without checking its checksum."""
    with path.open("rb") as file:
        file.seek(offset)
        return orjson.loads(file.readline())


def _find_last_line_end(path: Path) -> int:
    with path.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(0, end - 65536))
            if (newline_index := file.read(end - start).rfind(b"\n")) >= 0:
                return start + newline_index + 1
            end = start
    return 0


class AppendOnlyLog:
    """The single writer of the log at `path`. Opening it removes an incomplete last line.

    Attributes:
        offsets: The byte offset of each key that `get` can find. The owner scans the existing
            lines and fills it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.offsets: dict[bytes, int] = {}
        self._writer = path.open("ab", buffering=0)
        self._size = self._synced_size = _find_last_line_end(path)
        self._writer.truncate(self._size)
        self._reader = path.open("rb")

    def append_record(self, key: bytes, fields: Mapping[str, Any]) -> int:
        """Write one line, which survives a crash of this process, and return its byte offset.

        Args:
            key: 24 hexadecimal digits.
            fields: At least one JSON field.

        Raises:
            Stopped: The line could not be written. The file is unchanged.
        """
        options = orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
        payload = b'"key":"%b",%b' % (key, orjson.dumps(fields, option=options)[1:])
        line = _format_checksum(payload) + payload
        try:
            bytes_written = self._writer.write(line)
            while bytes_written < len(line):
                bytes_written += self._writer.write(line[bytes_written:])
        except OSError as error:
            self._writer.truncate(self._size)
            raise self._build_write_error(error) from None
        self._size += bytes_written
        return self._size - bytes_written

    def put_record(self, key: bytes, fields: Mapping[str, Any]) -> None:
        """Append a line, and make it the one that `get(key)` returns."""
        self.offsets[key] = self.append_record(key, fields)

    def get_record(self, key: bytes) -> Any:
        """Return the parsed line that is indexed under `key`, or None."""
        if (offset := self.offsets.get(key)) is None:
            return None
        self._reader.seek(offset)
        return orjson.loads(self._reader.readline())

    def sync_to_disk(self) -> None:
        """Flush the lines so far to the disk, so that they survive a power failure too."""
        if (size := self._size) != self._synced_size:
            try:
                os.fsync(self._writer.fileno())
            except OSError as error:
                raise self._build_write_error(error) from None
            self._synced_size = size

    def close(self) -> None:
        """Sync and close the file."""
        with self._writer, self._reader:
            self.sync_to_disk()

    def _build_write_error(self, error: OSError) -> Stopped:
        return Stopped(f"Cannot write {self.path}: {error.strerror}. Free some disk space.")
