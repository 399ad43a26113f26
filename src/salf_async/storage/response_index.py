"""An SQLite index of the responses in other runs' journals. It holds hashes, and is only a cache.

A journal is read once, and after that only as far as it has grown, so a run starts as quickly
beside many large runs as beside none.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from salf_async.hashing import compute_digest
from salf_async.settings import Settings
from salf_async.storage.journal import ResponseRecord, extract_cache_key
from salf_async.storage.log import read_record_at, scan_lines
from salf_async.storage.run_directory import JOURNAL_FILE

_SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (id INTEGER PRIMARY KEY AUTOINCREMENT, path, born, read);
CREATE TABLE IF NOT EXISTS replies (hash, run, offset, PRIMARY KEY (hash, run, offset))
    WITHOUT ROWID;
"""
_LARGE_JOURNAL_BYTES = 100_000_000  # takes seconds to read


def _truncate_digest(digest: str | bytes) -> int:
    return int(digest[:15], 16)


class ResponseIndex:
    """Finds journalled responses by key. It works in memory if the cache cannot be used.

    Args:
        settings: Supplies the cache directory and the runs directory, which has one index.
        run_directories: The runs to search. Their new responses are indexed now.
        print_message: Announces the indexing of a large journal.
    """

    def __init__(
        self,
        settings: Settings,
        run_directories: Sequence[Path],
        print_message: Callable[[str], None],
    ) -> None:
        self._print_message = print_message
        self._journal_paths: dict[int, Path] = {}  # by row id in the table `runs`
        runs_digest = compute_digest(str(settings.runs_dir.resolve()))
        path = settings.cache_directory / "replies" / f"{runs_digest}.sqlite"
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open_database(path, run_directories)
        except (OSError, sqlite3.Error) as error:
            if not isinstance(error, OSError | sqlite3.OperationalError):  # the file is corrupt
                path.unlink(missing_ok=True)
            self._open_database(":memory:", run_directories)

    def _open_database(self, path: Path | str, run_directories: Sequence[Path]) -> None:
        self._database = sqlite3.connect(path, timeout=60)
        self._database.execute("PRAGMA journal_mode = WAL")  # another run may add to it meanwhile
        self._database.executescript(_SCHEMA)
        with self._database:
            self._database.execute("BEGIN IMMEDIATE")
            indexed_journals = {}
            for row_id, path_text, fingerprint, indexed_size in self._database.execute(
                "SELECT * FROM runs"
            ).fetchall():
                if _fingerprint_journal(Path(path_text), indexed_size) == fingerprint:
                    indexed_journals[path_text] = row_id, indexed_size
                else:
                    self._database.execute("DELETE FROM replies WHERE run = ?", [row_id])
                    self._database.execute("DELETE FROM runs WHERE id = ?", [row_id])
            self._journal_paths.clear()
            for directory in run_directories:
                journal_path = (directory / JOURNAL_FILE).resolve()
                if journal_path.is_file():
                    row_id = self._index_journal(
                        journal_path, *indexed_journals.get(str(journal_path), (None, 0))
                    )
                    self._journal_paths[row_id] = journal_path

    def _index_journal(self, journal_path: Path, row_id: int | None, indexed_size: int) -> int:
        unread_size = journal_path.stat().st_size - indexed_size
        if row_id is not None and not unread_size:
            return row_id
        if unread_size > _LARGE_JOURNAL_BYTES:
            self._print_message(f"Indexing the replies of run {journal_path.parent.name}, once.")
        if row_id is None:
            row_id = self._database.execute(
                "INSERT INTO runs (path) VALUES (?)", [str(journal_path)]
            ).lastrowid
        rows = []
        for offset, line in scan_lines(journal_path, start=indexed_size):
            indexed_size = offset + len(line)
            if digest := extract_cache_key(line):
                rows.append((_truncate_digest(digest), offset))
        rows.sort()
        self._database.executemany(f"INSERT OR IGNORE INTO replies VALUES (?, {row_id}, ?)", rows)
        parameters = _fingerprint_journal(journal_path, indexed_size), indexed_size, row_id
        self._database.execute("UPDATE runs SET born = ?, read = ? WHERE id = ?", parameters)
        return row_id or 0

    def find_responses(
        self, cache_key: str, key: bytes
    ) -> Iterator[tuple[Path, bool, ResponseRecord]]:
        """Yield the responses that have the journal key `key`, and then those with `cache_key`.

        Each is a tuple of its run's directory, whether it has `key`, and the response.
        """
        query = "SELECT run, offset FROM replies WHERE hash IN (?, ?) ORDER BY run, offset"
        cache_key_matches = []
        for row_id, offset in self._database.execute(
            query, (_truncate_digest(cache_key), _truncate_digest(key))
        ).fetchall():
            if row_id in self._journal_paths and (response := self._read_response(row_id, offset)):
                directory = self._journal_paths[row_id].parent
                if response.pop("key") == key.decode():
                    yield directory, True, response
                elif response.get("like") == cache_key:
                    cache_key_matches.append((directory, False, response))
        yield from cache_key_matches

    def _read_response(self, row_id: int, offset: int) -> Any:
        with suppress(OSError, ValueError):  # that run may have been deleted just now
            response = read_record_at(self._journal_paths[row_id], offset)
            del response["sum"]
            return response if "paid" in response else None
        return None

    def close(self) -> None:
        """Close the database."""
        self._database.close()


def _fingerprint_journal(journal_path: Path, indexed_size: int) -> str:
    """Hash the bytes before `indexed_size`, to detect a deleted or replaced journal."""
    try:
        with journal_path.open("rb") as file:
            file.seek(max(0, indexed_size - 4096))
            return compute_digest(file.read(min(indexed_size, 4096)).hex())
    except OSError:
        return ""
