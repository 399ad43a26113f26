"""Memoized values that survive a restart of the run."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from salf_async.storage.results import RecordStore
from salf_async.storage.run_directory import REVISION

T = TypeVar("T")


class PersistentMemo:
    """JSON values by key in a record store. The first value under a key is final."""

    def __init__(self, store: RecordStore) -> None:
        self._store = store

    def get_value(self, key: str) -> Any:
        """Return the value under `key`, or None."""
        record = self._store.get_record(key)
        return record and record["value"]

    def set_value(self, key: str, value: Any) -> None:
        """Store `value`, unless `key` has one."""
        self._store.add_record(key, {"value": value})

    async def get_or_compute(self, key: str, compute: Callable[[], Awaitable[T]]) -> T:
        """Return the value of `compute` after a JSON round trip. It runs once for each revision."""
        key = f"{REVISION}/{key}"
        if key not in self._store:
            self.set_value(key, await compute())
        value: T = self.get_value(key)
        return value
