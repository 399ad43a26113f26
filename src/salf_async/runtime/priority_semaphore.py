"""A semaphore with a variable capacity and a priority queue."""

import asyncio
import itertools
from heapq import heappop, heappush

from salf_async.protocols import Cancellation


class PrioritySemaphore:
    """Grants permits by priority, and in order of arrival within one priority.

    Attributes:
        capacity: The number of permits, rounded down. A change takes effect at the next call.
        acquired_count: The number of permits that are held.
    """

    def __init__(self, capacity: float, cancellation: Cancellation) -> None:
        self.capacity = capacity
        self.acquired_count = 0
        self._cancellation = cancellation
        self._queue: list[tuple[int, int, asyncio.Future[None]]] = []
        self._arrival_counter = itertools.count()
        cancellation.callbacks.append(self._wake_all)

    @property
    def waiter_count(self) -> int:
        """The number of tasks that are waiting for a permit."""
        return len(self._queue)

    async def acquire(self, priority: int) -> None:
        """Wait for a permit. A lower `priority` goes first. Raises once the run is cancelled."""
        self._cancellation.raise_if_cancelled()
        if self.acquired_count + 1 <= self.capacity and not self._queue:
            self.acquired_count += 1
            return
        waiter = asyncio.get_running_loop().create_future()
        heappush(self._queue, (priority, next(self._arrival_counter), waiter))
        await waiter
        self._cancellation.raise_if_cancelled()

    def release(self) -> None:
        """Return a permit, and wake as many waiters as the capacity allows."""
        self.acquired_count -= 1
        while self._queue and self.acquired_count + 1 <= self.capacity:
            self._wake_next()

    def _wake_next(self) -> None:
        waiter = heappop(self._queue)[2]
        if not waiter.done():
            self.acquired_count += 1
            waiter.set_result(None)

    def _wake_all(self) -> None:
        while self._queue:
            self._wake_next()
