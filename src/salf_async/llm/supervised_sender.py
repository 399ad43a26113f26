"""Send LLM calls for as long as a process lives: fail fast in an outage, and recover after it.

A `RequestSender` stops permanently on a fatal error, as its run does. Here it is one session. An
outage ends the session, calls then fail at once for a cooldown, and one trial call in a new session
tests the provider.
"""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from functools import lru_cache
from pathlib import Path
from typing import Any

from salf_async.errors import (
    ItemFailedError,
    RetryLaterError,
    SalfError,
    Status,
    Stopped,
    describe_file_error,
)
from salf_async.llm.call import LlmCall
from salf_async.llm.dependencies import SenderDependencies
from salf_async.llm.routes import RoutingTable
from salf_async.llm.sender import RequestSender
from salf_async.runtime.scheduler import CancellationToken
from salf_async.storage.journal import ResponseRecord
from salf_async.storage.ledger import Ledger

RETRY_SECONDS = 1.5  # how long a call is retried after its first error
TRIAL_WAIT_SECONDS = 2.0  # how long calls wait for the outcome of a trial call
INITIAL_COOLDOWN = 1.0  # seconds; it doubles after each failed trial call
_MAX_COOLDOWN = 16.0
_FAILURE_THRESHOLD = 3  # the consecutive failed calls that count as an outage

_SendTask = asyncio.Task[ResponseRecord | None]


class _NullEventSink:
    def log_event(self, event: str, **fields: object) -> None:
        pass


class _Session:
    """A sender and its ledger connection, from one outage to the next."""

    def __init__(
        self, routes: RoutingTable, ledger_path: Path, print_message: Callable[[str], None]
    ) -> None:
        self.cancellation = CancellationToken()
        self.ledger = Ledger(ledger_path, routes.budget_usd)
        dependencies = SenderDependencies(
            cancellation=self.cancellation, event_log=_NullEventSink(), print_message=print_message
        )
        self.sender = RequestSender(routes, self.ledger, dependencies)
        self.tasks: set[asyncio.Task[Any]] = set()

    async def send_call(self, call: LlmCall) -> ResponseRecord | SalfError:
        try:
            self.cancellation.raise_if_cancelled()
            self.sender.state.budget.committed_usd += self.ledger.poll_external_usd()
            return await self.sender.send_call(call)
        except SalfError as error:
            return error
        except OSError as error:  # from starting the embedded server
            return SalfError(describe_file_error(error))
        finally:
            self.ledger.forget_reservation(call.key)

    async def close(self) -> None:
        """Let the calls in flight finish, since they are paid for, and close the connections."""
        await asyncio.gather(*self.tasks, return_exceptions=True)
        await self.sender.close()
        self.ledger.close()


class SupervisedSender:
    """Sends calls within the budget of a ledger. Use it on one event loop.

    Args:
        routes: The models. A call fails `Route.timeout` seconds after its first attempt is sent.
        ledger_path: The ledger that is charged.
        print_message: Receives the cause of a failure, and the end of an outage.
    """

    def __init__(
        self, routes: RoutingTable, ledger_path: Path, print_message: Callable[[str], None]
    ) -> None:
        self._routes, self._ledger_path, self._print_message = routes, ledger_path, print_message
        self._print_once = lru_cache(maxsize=64)(print_message)
        self._session: _Session | None = None
        self._tasks_by_key: dict[bytes, _SendTask] = {}
        self._closing_tasks: set[asyncio.Task[Any]] = set()
        self._failure_count = 0  # consecutive
        self._responded_at = 0.0
        self._cooldown = 0.0  # 0 except in an outage
        self._next_trial_at = self._trial_wait_deadline = 0.0
        self._trial_task: _SendTask | None = None

    async def send_call(self, call: LlmCall) -> ResponseRecord:
        """Return the response to `call`, which identical calls in progress share.

        Raises:
            ItemFailedError: The budget is exhausted, or the provider failed or is in an outage.
        """
        task = await self._test_provider(call) if self._cooldown else None
        if not self._cooldown:
            task = task or self._start_call(call)
            if record := await asyncio.shield(task):
                return record
        raise ItemFailedError(Status.ERROR, "the LLM is unavailable")

    async def close(self) -> None:
        """Fail the queued calls, wait for those in flight, and close the connections."""
        self._cooldown = self._next_trial_at = math.inf
        self._end_session(Stopped("The detector is closed."))
        await asyncio.gather(*self._closing_tasks, *self._tasks_by_key.values())

    async def _test_provider(self, call: LlmCall) -> _SendTask | None:
        """Start a trial call if one is due, and wait briefly. Return it if it is for `call`."""
        now = time.monotonic()
        if now >= self._next_trial_at:
            self._next_trial_at, self._trial_wait_deadline = math.inf, now + TRIAL_WAIT_SECONDS
            self._tasks_by_key.pop(call.key, None)  # it would belong to an earlier session
            self._trial_task = self._start_call(call)
        own_task = self._tasks_by_key.get(call.key)
        if self._trial_task and now < self._trial_wait_deadline:
            await asyncio.wait([self._trial_task], timeout=self._trial_wait_deadline - now)
        return own_task

    def _start_call(self, call: LlmCall) -> _SendTask:
        def remove_task(task: _SendTask) -> None:
            if self._tasks_by_key.get(call.key) is task:
                del self._tasks_by_key[call.key]

        if call.key not in self._tasks_by_key:
            task = self._tasks_by_key[call.key] = asyncio.create_task(self._run_call(call))
            task.add_done_callback(remove_task)
        return self._tasks_by_key[call.key]

    async def _run_call(self, call: LlmCall) -> ResponseRecord | None:
        """Send `call`, update the outage state, and return the response or None."""
        if self._cooldown and asyncio.current_task() is not self._trial_task:
            return None
        try:
            session = self._session or _Session(self._routes, self._ledger_path, self._print_once)
        except Stopped as error:
            self._begin_outage(error)
            return None
        self._session, call.retry_seconds = session, RETRY_SECONDS
        result = await _wait_for_response(call, _start_task(session.send_call(call), session.tasks))
        if session is self._session:
            self._record_result(session, call, result)
        return None if isinstance(result, SalfError) else result

    def _record_result(
        self, session: _Session, call: LlmCall, result: ResponseRecord | SalfError
    ) -> None:
        if not isinstance(result, SalfError):
            if self._cooldown:
                self._print_message("LLM calls succeed again.")
            self._failure_count, self._cooldown, self._responded_at = 0, 0.0, time.monotonic()
            return
        self._failure_count += 1
        now, threshold = time.monotonic(), _FAILURE_THRESHOLD + session.sender.in_flight_count
        is_silent = now - max(self._responded_at, call.first_sent_at) >= call.route.timeout
        is_transient = isinstance(result, RetryLaterError) and not self._cooldown
        cause = str(result).removeprefix(f"{call.step}: ")
        if is_transient and not is_silent and self._failure_count < threshold:
            self._print_once(f"An LLM call failed: {cause}")
        else:
            self._begin_outage(Stopped(cause))

    def _begin_outage(self, error: Stopped) -> None:
        if not self._cooldown:
            cause = str(error).replace("Resume with", "Restart with")
            self._print_message(
                f"LLM calls are suspended, so a cascade answers locally and any other detector "
                f"abstains. {cause}"
            )
        self._cooldown = min(2 * self._cooldown or INITIAL_COOLDOWN, _MAX_COOLDOWN)
        self._next_trial_at = time.monotonic() + self._cooldown
        self._end_session(error)

    def _end_session(self, reason: Stopped) -> None:
        if session := self._session:
            self._session = None
            session.cancellation.cancel(reason)
            _start_task(session.close(), self._closing_tasks)


def _start_task(
    coroutine: Coroutine[Any, Any, Any], tasks: set[asyncio.Task[Any]]
) -> asyncio.Task[Any]:
    """Run `coroutine` as a task, which is a member of `tasks` until it ends."""
    tasks.add(task := asyncio.create_task(coroutine))
    task.add_done_callback(tasks.discard)
    return task


async def _wait_for_response(
    call: LlmCall, task: asyncio.Task[ResponseRecord | SalfError]
) -> ResponseRecord | SalfError:
    """Return the result of `task`, or a timeout error. Time in a queue is not counted."""
    timeout = remaining_seconds = call.route.timeout
    while remaining_seconds > 0:
        done, _ = await asyncio.wait([task], timeout=remaining_seconds)
        if call.first_sent_at:
            remaining_seconds = call.first_sent_at + timeout - time.monotonic()
        if done:
            return task.result()
    return RetryLaterError(
        f"{call.route.name} did not respond in {timeout:g} seconds. For a slow model, raise "
        "model.timeout."
    )
