"""Answer an LLM request from the journal, from an earlier run, or else from the provider."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anyio

from salf_async.errors import ItemFailedError, RetryLaterError, Status
from salf_async.llm.base_client import BaseLlmClient, describe_truncation_risk
from salf_async.llm.call import LlmCall
from salf_async.llm.canary_requests import CanaryMonitor, get_step_type
from salf_async.llm.dependencies import ClientDependencies
from salf_async.llm.failures import FailureMonitor
from salf_async.llm.response_cache import ResponseCache
from salf_async.llm.routes import RoutingTable
from salf_async.llm.sender import RequestSender
from salf_async.protocols import Request
from salf_async.runtime.progress import format_time_left
from salf_async.storage.journal import Journal, ResponseRecord
from salf_async.storage.run_directory import JOURNAL_FILE


class LlmClient(BaseLlmClient):
    """Sends the LLM requests of one run, and journals every response."""

    def __init__(self, routes: RoutingTable, dependencies: ClientDependencies) -> None:
        journal = Journal(dependencies.run_directory / JOURNAL_FILE, dependencies.on_corruption)
        dependencies.register_log(journal.log)
        for name, warning in routes.get_warnings().items():
            dependencies.add_warning(name, warning)
        super().__init__(routes, dependencies.render_prompt)
        self._journal = journal
        self._sender = RequestSender(routes, journal, dependencies)
        self._canaries = CanaryMonitor(routes, self._sender, dependencies)
        self._failures = FailureMonitor(self._canaries, self._sender, routes.settings.skip_failed)
        self._cache = ResponseCache(routes, self._canaries, journal, dependencies)
        # By journal key. The event is created only when a duplicate request waits.
        self._in_flight_requests: dict[bytes, anyio.Event | None] = {}
        self._started_at = time.monotonic()
        self._is_paid = any(route.is_paid for route in routes.by_role.values())

    def format_status(self, expected_call_count: int) -> str:
        """Return the progress line: calls, rate, cost, and the time to `expected_call_count`."""
        call_count, budget = self._sender.state.response_count, self._sender.state.budget
        calls_per_second = call_count / (time.monotonic() - self._started_at)
        text = f"{call_count:,} calls, {calls_per_second:,.1f}/s"
        if self._is_paid:
            text += f", ${budget.committed_usd:,.4f} of ${budget.limit_usd:g}"
        remaining_count = expected_call_count - len(self._journal.log.offsets)
        if call_count >= 5 and remaining_count > 0:
            text += format_time_left(remaining_count / calls_per_second)
        return text

    async def verify_models(self) -> None:
        """Raise `ModelChangedError` if the journalled responses came from a different model."""
        await self._canaries.verify_models()

    async def close(self) -> None:
        """Invalidate unconfirmed failures, and close the connections and the embedded server."""
        self._failures.invalidate_unconfirmed_failures()
        self._cache.close()
        await self._sender.close()

    async def ask(self, role: str, step: str, request: Request, parse: Callable[[str], Any]) -> Any:
        if self._canaries.unverified_routes:
            await self._canaries.verify_models()
        return await super().ask(role, step, request, parse)

    def _get_stored_response(self, key: bytes) -> ResponseRecord | None:
        return self._journal.get_response(key)

    async def _find_reusable_response(
        self, call: LlmCall, parse: Callable[[str], Any]
    ) -> ResponseRecord | None:
        if not self._cache.has_source_runs:
            return None
        return await self._cache.find_response(call, partial(self._is_usable, call, parse))

    async def _create_item_error(
        self, role: str, step: str, status: Status, reason: str, keys: Sequence[bytes]
    ) -> ItemFailedError:
        return await self._failures.confirm_item_failure(role, step, status, reason)

    async def _record_unusable_response(self, call: LlmCall, problem: str) -> None:
        await self._failures.record_failure(call, problem)

    def _record_success(self, call: LlmCall, record: ResponseRecord) -> None:
        step_type = get_step_type(call.role, call.step)
        self._canaries.record_response(step_type, call, record)
        if call.sent_at:
            self._failures.record_success(step_type, call)

    async def _fetch_response(self, call: LlmCall, messages_json: bytes) -> ResponseRecord:
        in_flight = self._in_flight_requests
        while call.key in in_flight:
            completion_event = in_flight[call.key] = in_flight[call.key] or anyio.Event()
            await completion_event.wait()
            if record := self._journal.get_response(call.key):
                return record
        in_flight[call.key] = None
        try:
            if reason := describe_truncation_risk(call, messages_json):
                record = call.create_record(Status.TOO_LONG, reason)
            else:
                record = await self._sender.send_call(call)
            if self._canaries.has_unexpected_model_name(call, record):
                await self._canaries.verify_after_call(call)
        except RetryLaterError as error:
            await self._failures.record_failure(call, Status.ERROR, str(error))
            raise
        finally:
            if awaited_event := in_flight.pop(call.key):
                awaited_event.set()
        if record["outcome"] in (Status.TOO_LONG, Status.ERROR):
            await self._failures.record_failure(call, record["outcome"], record["text"])
        return record
