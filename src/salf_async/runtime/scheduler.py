"""Concurrency that never cancels an in-flight call, because that call is already paid for."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

import anyio

from salf_async.errors import ItemFailedError, RetryLaterError
from salf_async.protocols import Cancellation

T = TypeVar("T")
R = TypeVar("R")

_priority_counter = itertools.count()


@dataclass(slots=True)
class RequestPriority:
    """The scheduling state that the requests of one item share.

    Attributes:
        value: The priority in every queue. Lower goes first, and earlier items have lower values.
        is_tail: Whether the item is one of the last of its phase.
        is_last_attempt: Whether the item has been deferred once, and cannot be deferred again.
        assigned_servers: The item's server in each group of replicas.
    """

    value: int = field(default_factory=_priority_counter.__next__)
    is_tail: bool = False
    is_last_attempt: bool = False
    assigned_servers: dict[object, Any] = field(default_factory=dict)

    def get_next_value(self) -> int:
        """Return the priority of the item's next request.

        Among tail items, the one that has made the fewest requests goes first, so that they finish
        together. In item order they would leave most connections idle for a whole item's duration.
        """
        self.value += self.is_tail
        return self.value


current_priority: ContextVar[RequestPriority | None] = ContextVar("current_priority", default=None)


class _ItemDeferredError(RetryLaterError):
    """Unwinds an item that `map_concurrently` restarts after the others."""


def defer_current_item() -> None:
    """Abort the current item and restart it after the others. Does nothing on that restart."""
    if (priority := current_priority.get()) and not priority.is_last_attempt:
        raise _ItemDeferredError


def get_item_id(step: str) -> str:
    """Return the item id in `step`, which has the form `stage/item/...`."""
    return step.partition("/")[2].partition("/")[0]


class CancellationToken:
    """The implementation of `protocols.Cancellation`, which documents its members."""

    def __init__(self) -> None:
        self.reason: BaseException | None = None
        self.callbacks: list[Callable[[], None]] = []
        self._scopes: set[anyio.CancelScope] = set()

    def cancel(self, reason: BaseException) -> BaseException:
        self.reason = self.reason or reason
        for scope in self._scopes:
            scope.cancel()
        for callback in self.callbacks:
            callback()
        return self.reason

    def raise_if_cancelled(self) -> None:
        if self.reason:
            raise self.reason.with_traceback(None)

    @contextmanager
    def cancel_scope(self) -> Iterator[None]:
        self.raise_if_cancelled()
        with anyio.CancelScope() as scope:
            self._scopes.add(scope)
            try:
                yield
            finally:
                self._scopes.discard(scope)
        if scope.cancelled_caught:
            self.raise_if_cancelled()

    async def sleep(self, seconds: float) -> None:
        with self.cancel_scope():
            await anyio.sleep(seconds)


async def gather_all(*awaitables: Awaitable[Any]) -> list[Any]:
    """Return the results of `awaitables`, run concurrently. An error is raised after all end."""
    # A bare task costs a third of a task group, and this runs for every stage of every debate.
    results = await asyncio.gather(*awaitables, return_exceptions=True)
    if errors := [result for result in results if isinstance(result, BaseException)]:
        # An item has failed permanently only if none of its calls can still be retried.
        raise min(
            errors,
            key=lambda error: (
                isinstance(error, ItemFailedError),
                isinstance(error, RetryLaterError),
            ),
        )
    return results


async def map_concurrently(
    items: Sequence[T],
    function: Callable[[T], Awaitable[R]],
    concurrency: int,
    cancellation: Cancellation,
    *,
    balance_tail: bool = False,
) -> list[R]:
    """Await `function` on each of `items`, and return the results in the same order.

    Args:
        items: The inputs, which are started in order.
        function: If it raises `RetryLaterError`, the other items continue. Any other exception
            cancels `cancellation`.
        concurrency: The number of items in progress.
        cancellation: Once it is cancelled, no further item starts.
        balance_tail: Whether to start the last items all at once, for work whose requests are
            limited by a semaphore of their own.

    Raises:
        RetryLaterError: Some items must be retried. It is raised after the others have finished.
    """
    results: list[Any] = [None] * len(items)
    deferred: list[tuple[int, T]] = []
    retry_errors: list[RetryLaterError] = []
    is_nested = current_priority.get() is not None

    has_tail = balance_tail and not is_nested
    tail_start = len(items) - min(3 * concurrency, len(items) // 2) * has_tail
    get_tail_priority = cache(_priority_counter.__next__)

    async def run_worker(queue: Iterator[tuple[int, T]], is_last_attempt: bool) -> None:
        for index, item in queue:
            if cancellation.reason:
                return
            if index == tail_start and not is_last_attempt:
                for _ in range(len(items) - index - 1):
                    group.start_soon(run_worker, queue, is_last_attempt)
            if not is_nested:
                is_tail = index >= tail_start
                priority = get_tail_priority() if is_tail else next(_priority_counter)
                current_priority.set(RequestPriority(priority, is_tail, is_last_attempt))
            try:
                results[index] = await function(item)
            except RetryLaterError as error:
                if isinstance(error, _ItemDeferredError) and not is_nested:
                    deferred.append((index, item))
                else:
                    retry_errors.append(error)
            except Exception as error:
                cancellation.cancel(error)

    if is_nested and len(items) == 1:
        return [await function(items[0])]
    for queue, is_last_attempt in ((iter(enumerate(items)), False), (iter(deferred), True)):
        async with anyio.create_task_group() as group:
            for _ in range(min(concurrency, len(deferred if is_last_attempt else items))):
                group.start_soon(run_worker, queue, is_last_attempt)
    cancellation.raise_if_cancelled()
    if retry_errors and is_nested:
        raise retry_errors[0]
    if retry_errors:
        raise RetryLaterError(
            f"{len(retry_errors)} of {len(items)} items are still to retry ({retry_errors[0]}). "
            "Resume to try them again, or add --skip-failed to count them as errors."
        )
    return results
