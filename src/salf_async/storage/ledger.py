"""`ledger.sqlite`: the spending and the response cache of a detector that scores outside a run.

It has the journal's interface, but its size is bounded and several processes can share it. Each
attempt is charged before it is sent, in the transaction that checks the limit, so neither a kill
nor a second process can exceed the budget. It stores responses and hashes, and never a request.

Unlike a journal, it carries no lost attempt's excess over to later connections unless an overrun is
recorded. Otherwise an outage could hold the whole budget, and no call could ever release it.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import orjson

from salf_async.errors import Stopped
from salf_async.storage.journal import ResponseRecord

MAX_CACHED_RESPONSES = 100_000  # the oldest are evicted
_LOCK_TIMEOUT = 10.0  # seconds
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA secure_delete = ON;
CREATE TABLE IF NOT EXISTS totals (id INTEGER PRIMARY KEY, committed_usd, overrun_usd);
CREATE TABLE IF NOT EXISTS responses (id INTEGER PRIMARY KEY, key UNIQUE, record);
INSERT OR IGNORE INTO totals VALUES (0, 0.0, 0.0);
"""


class Ledger:
    """A connection to the ledger at `path`. It implements `CallJournal`, which documents it.

    Args:
        path: The database, which is created if it is missing.
        limit_usd: The limit on the spending of all connections, past and present.

    Raises:
        Stopped: The database cannot be read or written. Every method may raise it.
    """

    def __init__(self, path: Path, limit_usd: float) -> None:
        self._path, self._limit_usd = path, limit_usd
        self._reserved_usd_by_key: dict[bytes, float] = {}
        self.excess_usd_by_server: dict[str, float] = {}
        with self._translate_errors():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(path, _LOCK_TIMEOUT)
            try:
                self._database.executescript(_SCHEMA)
            except sqlite3.Error:
                self.close()
                raise
            self.committed_usd, self.overrun_usd = self._read_totals()
        self._known_usd = self.committed_usd

    def close(self) -> None:
        """Close the connection."""
        self._database.close()

    def poll_external_usd(self) -> float:
        """Return the net amount that other connections have committed since the last poll."""
        with self._translate_errors():
            previous_usd, self._known_usd = self._known_usd, self._read_totals()[0]
        return self._known_usd - previous_usd

    def get_response(self, key: bytes) -> ResponseRecord | None:
        with self._translate_errors():
            query = "SELECT record FROM responses WHERE key = ?"
            row = self._database.execute(query, [key]).fetchone()
        return orjson.loads(row[0]) if row else None

    def record_reservation(
        self, key: bytes, usd: float, excess_usd: float = 0.0, server: str = ""
    ) -> None:
        with self._open_transaction():
            committed_usd, _ = self._read_totals()
            if usd and committed_usd + usd > self._limit_usd:
                raise Stopped(
                    f"The budget of ${self._limit_usd:g} is reached: ${committed_usd:.4f} is "
                    "spent or unsettled. Resume with a higher --budget."
                )
            self._add_reservation(key, usd, excess_usd)

    def replace_reservation(
        self, key: bytes, old_usd: float, usd: float, excess_usd: float, server: str
    ) -> None:
        with self._open_transaction():
            self._remove_reservation(key)
            self._add_reservation(key, usd, excess_usd)

    def record_overrun(self, usd: float) -> None:
        with self._open_transaction() as database:
            database.execute("UPDATE totals SET overrun_usd = MAX(overrun_usd, ?)", [usd])

    def record_release(self, key: bytes, usd: float) -> None:
        with self._open_transaction():
            self._remove_reservation(key)

    def record_response(
        self, key: bytes, response: ResponseRecord, *, keep_reservation: bool = False
    ) -> None:
        with self._open_transaction() as database:
            self._add_charge(response["paid"])
            if keep_reservation:
                self.forget_reservation(key)
            else:
                self._remove_reservation(key)
            query = "INSERT OR REPLACE INTO responses (key, record) VALUES (?, ?)"
            row_id = database.execute(query, [key, orjson.dumps(response)]).lastrowid or 0
            database.execute("DELETE FROM responses WHERE id <= ?", [row_id - MAX_CACHED_RESPONSES])

    def invalidate_responses(self, keys: Iterable[bytes]) -> None:
        with self._open_transaction() as database:
            database.executemany("DELETE FROM responses WHERE key = ?", [[key] for key in keys])

    def forget_reservation(self, key: bytes) -> None:
        """Stop tracking the reservation under `key`, if it is unsettled. It stays charged."""
        self._reserved_usd_by_key.pop(key, None)

    def _read_totals(self) -> tuple[float, float]:
        query = "SELECT committed_usd, overrun_usd FROM totals"
        committed_usd, overrun_usd = self._database.execute(query).fetchone()
        return committed_usd, overrun_usd

    def _add_charge(self, usd: float) -> None:
        self._database.execute("UPDATE totals SET committed_usd = committed_usd + ?", [usd])
        self._known_usd += usd

    def _add_reservation(self, key: bytes, usd: float, excess_usd: float) -> None:
        _, overrun_usd = self._read_totals()
        self._reserved_usd_by_key[key] = usd + excess_usd if overrun_usd else usd
        self._add_charge(self._reserved_usd_by_key[key])

    def _remove_reservation(self, key: bytes) -> None:
        self._add_charge(-self._reserved_usd_by_key.pop(key, 0.0))

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._translate_errors(), self._database:
            self._database.execute("BEGIN IMMEDIATE")
            yield self._database

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise Stopped(
                f"Cannot use the ledger {self._path}: {error}. Check the disk and the setting "
                "cache_dir. If the file is corrupt, delete it, which resets the spending to $0."
            ) from None
