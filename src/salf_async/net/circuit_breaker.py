"""Distinguish failures of single items from an outage of the service.

An item's failure is confirmed once a request that was sent after it has succeeded. Without such a
request, a health check resends one that succeeded earlier. If that fails too, or there is none, the
run stops.
"""

import time
from collections.abc import Awaitable, Callable

import anyio

from salf_async.errors import Stopped


class CircuitBreaker:
    """Stops the run when a service fails on consecutive items and on its health check.

    Args:
        name: The service's name in error messages.
        check_health: Returns whether a request that succeeded earlier still succeeds.

    Attributes:
        unconfirmed_failures: The monotonic time of each item's failure, while no later request has
            succeeded.
        stop_error: The error that stops the run, once the circuit is open.
    """

    def __init__(self, name: str, check_health: Callable[[], Awaitable[bool]]) -> None:
        self.unconfirmed_failures: dict[str, float] = {}
        self.stop_error: Stopped | None = None
        self._name, self._check_health = name, check_health
        self._consecutive_item_ids: set[str] = set()
        self._last_cause = ""
        self._health_check_lock = anyio.Lock()

    def record_success(self, sent_at: float) -> None:
        """Confirm the failures before `sent_at`, the monotonic send time of a request."""
        if self.unconfirmed_failures and not self.stop_error:
            self._consecutive_item_ids.clear()
            self.unconfirmed_failures = {
                item_id: failed_at
                for item_id, failed_at in self.unconfirmed_failures.items()
                if failed_at > sent_at
            }

    async def record_failure(self, item_id: str, cause: str, failure_threshold: int) -> None:
        """Record that a request for `item_id` failed.

        Args:
            item_id: The item's key.
            cause: The end of the error message, which may include a remedy.
            failure_threshold: The number of consecutive failed items that triggers a health check.

        Raises:
            Stopped: The health check failed.
        """
        self.unconfirmed_failures[item_id], self._last_cause = time.monotonic(), cause
        self._consecutive_item_ids.add(item_id)
        if len(self._consecutive_item_ids) >= failure_threshold:
            await self.confirm_failure(item_id)

    async def confirm_failure(self, item_id: str) -> None:
        """Return once the failure of `item_id` is known not to be an outage.

        Raises:
            Stopped: The health check failed, in this call or an earlier one.
        """
        async with self._health_check_lock:
            if item_id in self.unconfirmed_failures and not self.stop_error:
                checked_at = time.monotonic()
                if await self._check_health():
                    self.record_success(checked_at)
                else:
                    count = len(self.unconfirmed_failures)
                    items = f"{count} consecutive items" if count > 1 else "its last item"
                    self.stop_error = Stopped(
                        f"{self._name} has failed on {items}: {self._last_cause}\n"
                        "The failed requests are retried when the run resumes."
                    )
            if self.stop_error:
                raise self.stop_error
