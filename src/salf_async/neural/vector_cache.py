"""A disk cache of encoder outputs. SQLite makes it safe across crashes and processes."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from salf_async.errors import InputError

_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS vectors (key BLOB UNIQUE, value BLOB)"
_SELECT_USED_BYTES = """SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_DELETE_OLDEST = "DELETE FROM vectors WHERE rowid IN (SELECT rowid FROM vectors ORDER BY 1 LIMIT ?)"


@dataclass(frozen=True)
class VectorCache:
    """A key-value store that evicts its oldest entries. Storage failures raise `InputError`.

    Attributes:
        path: The database file. If None, nothing is stored.
        max_bytes: The size above which entries are evicted.
    """

    path: Path | None
    max_bytes: int = 16 << 30

    @classmethod
    def from_directory(cls, directory: Path | None, file_name: str) -> Self:
        """Return the cache `file_name` in `directory`, or a disabled one if that is None."""
        return cls(directory and directory / file_name)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the stored value of each of `keys` that is in the cache."""
        query = f"SELECT key, value FROM vectors WHERE key IN ({','.join('?' * len(keys))})"
        with self._open_database() as database:
            return dict(database.execute(query, keys))

    def put_many(self, values: Mapping[bytes, bytes]) -> None:
        """Store `values` by key. An existing key keeps its value."""
        with self._open_database() as database:
            database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", values.items())
            while database.execute(_SELECT_USED_BYTES).fetchone()[0] > self.max_bytes:
                if not database.execute(_DELETE_OLDEST, (len(values),)).rowcount:
                    break

    @contextmanager
    def _open_database(self) -> Iterator[sqlite3.Connection]:
        try:
            if self.path:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self.path or ":memory:", timeout=120)
            with closing(database), database:
                database.execute(_CREATE_TABLE)
                yield database
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot use the encoder cache {self.path}: {error}. "
                "It is safe to delete; SALF_CACHE_DIR sets its location."
            ) from None
