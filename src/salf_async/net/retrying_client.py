"""Send a POST: select a replica, wait for its limits, and retry transient errors."""

import math
import random
import time
from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from salf_async.errors import Stopped
from salf_async.net.endpoint import Endpoint, select_endpoint
from salf_async.net.errors import (
    ConnectError,
    ErrorAction,
    ErrorRule,
    RequestFailure,
    TransportError,
)
from salf_async.net.secrets import SecretStore
from salf_async.net.transport import ConnectionPool, HttpResponse, parse_retry_after
from salf_async.protocols import Cancellation, EventSink
from salf_async.runtime import scheduler
from salf_async.runtime.scheduler import RequestPriority

ResultT = TypeVar("ResultT")
INITIAL_BACKOFF = 0.15  # seconds
OUTAGE_TIMEOUT = 30.0  # the seconds for which every replica may fail before the run stops
_MAX_BACKOFF = 20.0  # seconds
_MAX_DESCRIPTION_LENGTH = 400
# A 429 counts as this fraction of an attempt: it is not billed, and the request is not at fault.
_THROTTLE_ATTEMPT_WEIGHT = 0.2
_NON_RETRYABLE_ACTIONS = (ErrorAction.BLOCKED, ErrorAction.TOO_LONG, ErrorAction.REJECTED)


class PostRequest(Generic[ResultT]):
    """One request. A subclass parses its response, and may account for each attempt.

    Attributes:
        body: The JSON body.
        step: The step name, `stage/item/...`, for the event log.
        body_size: The bytes of the prompt that a token limit counts.
        max_tokens: The output limit that a token limit counts.
        token_usage: The input and output tokens, which `parse_response` sets if they are reported.
        is_response_empty: Set by `parse_response` if a success must not raise the concurrency.
        retry_seconds: How long after its first error, other than a 429, the request is retried.
            If it is finite, a timeout is not retried.
    """

    body: bytes
    step: str
    body_size = 0
    max_tokens = 0
    token_usage: tuple[int, int] | None = None
    is_response_empty = False
    retry_seconds = math.inf

    async def begin_attempt(self, priority: int) -> None:
        """Acquire what an attempt needs, lowest `priority` first. It is sent on return."""

    def parse_response(
        self, response: HttpResponse, elapsed_seconds: float, has_retry_after: bool
    ) -> ResultT | RequestFailure:
        """Return the result in `response`, or the failure that it reports.

        Args:
            response: The response, of any status.
            elapsed_seconds: The latency of the attempt.
            has_retry_after: Whether it is an error response with a valid retry delay header.
        """
        raise NotImplementedError

    def end_attempt(self, result: ResultT | RequestFailure | None) -> None:
        """Release what `begin_attempt` acquired. `result` is None after an exception."""


class RetryingClient:
    """Posts requests to interchangeable replicas of one service.

    Args:
        replicas: The servers.
        headers: The headers of every request.
        secrets: The values to redact from error descriptions.
        cancellation: The run's token, which a fatal error cancels.
        event_log: The log that receives each failed attempt.
        tolerates_error_responses: Whether only connection errors count as an outage. If so,
            retryable error responses are returned to the caller however long they persist.
    """

    def __init__(
        self,
        replicas: Sequence[Endpoint],
        headers: Mapping[str, str],
        secrets: SecretStore,
        cancellation: Cancellation,
        event_log: EventSink,
        *,
        tolerates_error_responses: bool,
    ) -> None:
        self._replicas, self._secrets = replicas, secrets
        self._tolerates_error_responses = tolerates_error_responses
        self._headers = {"content-type": "application/json", **headers}
        self._cancellation, self._event_log = cancellation, event_log
        self._pools = {
            replica: ConnectionPool(replica.url, replica.proxy_url) for replica in replicas
        }

    @property
    def in_flight_count(self) -> int:
        """The number of requests that the replicas' semaphores have admitted."""
        return sum(replica.semaphore.acquired_count for replica in self._replicas)

    async def close(self) -> None:
        """Close all connections."""
        for pool in self._pools.values():
            await pool.close()

    async def send_request(
        self, request: PostRequest[ResultT], max_attempts: int
    ) -> ResultT | RequestFailure:
        """Send `request`, and retry transient errors.

        Args:
            request: The request.
            max_attempts: The attempt limit. A connection error does not count towards it, and a
                429 counts as a fraction of an attempt.

        Returns:
            The parsed result, or the failure of the last attempt.

        Raises:
            Stopped: The error is fatal, every replica is down, or the run was cancelled.
        """
        item_priority = scheduler.current_priority.get() or RequestPriority()
        priority, attempt_count, last_failed = item_priority.get_next_value(), 0.0, None
        retry_deadline = math.inf
        while True:
            endpoint = select_endpoint(self._replicas, item_priority, last_failed)
            await endpoint.semaphore.acquire(priority)
            try:
                if select_endpoint(self._replicas, item_priority, None) is not endpoint:
                    continue  # the replica went down while this request was queued
                result = await self._run_attempt(request, endpoint, priority)
            except Stopped as error:
                raise self._cancellation.cancel(error) from None
            finally:
                endpoint.semaphore.release()
            if not isinstance(result, RequestFailure):
                return result
            action, step = result.rule.action, request.step
            item_id = scheduler.get_item_id(step)
            self._event_log.log_event(
                "fault", item=item_id, step=step, url=endpoint.name, reason=result.description
            )
            self._raise_if_fatal(endpoint, result)
            if not result.is_connect_error:
                attempt_count += _THROTTLE_ATTEMPT_WEIGHT if action is ErrorAction.THROTTLE else 1
            if attempt_count >= max_attempts or action in _NON_RETRYABLE_ACTIONS:
                return result
            last_failed, delay = None, _get_retry_delay(result, attempt_count)
            if action is not ErrorAction.THROTTLE:
                last_failed, now = endpoint, time.monotonic()
                retry_deadline = min(retry_deadline, now + request.retry_seconds)
                if now + delay > retry_deadline or (
                    result.is_timeout and retry_deadline < math.inf
                ):
                    return result
            await self._cancellation.sleep(delay)

    async def _run_attempt(
        self, request: PostRequest[ResultT], endpoint: Endpoint, priority: int
    ) -> ResultT | RequestFailure:
        estimated_tokens = endpoint.estimate_tokens(request.body_size, request.max_tokens)
        await endpoint.wait_for_rate_limit(estimated_tokens, priority)
        await request.begin_attempt(priority)
        result = None
        try:
            result = await self._send_and_parse(request, endpoint, estimated_tokens)
            return result
        finally:
            request.end_attempt(result)

    async def _send_and_parse(
        self, request: PostRequest[ResultT], endpoint: Endpoint, estimated_tokens: float
    ) -> ResultT | RequestFailure:
        sent_at, timeout = time.monotonic(), endpoint.config.timeout
        try:
            response = await self._pools[endpoint].send_post(self._headers, request.body, timeout)
        except TransportError as error:
            is_timeout = time.monotonic() - sent_at >= timeout * 0.99
            return self._handle_transport_error(error, endpoint, is_timeout)
        elapsed_seconds, headers = time.monotonic() - sent_at, response.headers
        retry_after = parse_retry_after(headers) if response.status_code != 200 else None
        result = request.parse_response(response, elapsed_seconds, retry_after is not None)
        if isinstance(result, RequestFailure):
            if retry_after is not None:
                result.retry_delay = retry_after
            self._handle_error_response(result, endpoint, sent_at, estimated_tokens)
        else:
            endpoint.record_success(
                headers, elapsed_seconds, may_grow=not request.is_response_empty
            )
            if request.token_usage:
                endpoint.record_usage(request.body_size, estimated_tokens, *request.token_usage)
        return result

    def _handle_transport_error(
        self, error: TransportError, endpoint: Endpoint, is_timeout: bool
    ) -> RequestFailure:
        is_connect_error = isinstance(error, ConnectError)
        endpoint.record_failure(is_connect_error=is_connect_error, is_timeout=is_timeout)
        description = f"Cannot reach it: {error}" if is_connect_error else str(error)
        return RequestFailure(
            ErrorRule(ErrorAction.RETRY),
            self._secrets.redact_text(description),
            maybe_billed=not is_connect_error,
            is_connect_error=is_connect_error,
            is_timeout=is_timeout,
        )

    def _handle_error_response(
        self, failure: RequestFailure, endpoint: Endpoint, sent_at: float, estimated_tokens: float
    ) -> None:
        """Redact and shorten the description of `failure`, and record it in `endpoint`."""
        words = self._secrets.redact_text(failure.description).split()
        description = failure.description = " ".join(words)[:_MAX_DESCRIPTION_LENGTH]
        if failure.rule.action is ErrorAction.THROTTLE:
            is_token_limit = estimated_tokens > 0 and any(
                word in description.lower() for word in ("token", "tpm", "quota")
            )
            delay = failure.retry_delay
            if endpoint.record_throttle(sent_at, delay, estimated_tokens, is_token_limit):
                failure.retry_delay = 0.0
        elif failure.rule.action in _NON_RETRYABLE_ACTIONS:
            endpoint.mark_healthy()
        else:
            endpoint.record_failure()

    def _raise_if_fatal(self, endpoint: Endpoint, failure: RequestFailure) -> None:
        if failure.rule.action is ErrorAction.STOP:
            message = f"{endpoint.name} answered {failure.description}\n{failure.rule.remedy}"
            raise self._cancellation.cancel(Stopped(message))
        if self._tolerates_error_responses and not failure.is_connect_error:
            return
        min_failures, now = 2 if failure.is_connect_error else 24, time.monotonic()
        has_responded = any(replica.has_responded for replica in self._replicas)
        timeout = OUTAGE_TIMEOUT if has_responded else OUTAGE_TIMEOUT / 10
        if all(
            replica.consecutive_failures >= min_failures and now - replica.failing_since > timeout
            for replica in self._replicas
        ):
            names = ", ".join(replica.name for replica in self._replicas)
            remedy = "Check the URL, the server, the proxy variables and SSL_CERT_FILE."
            raise self._cancellation.cancel(
                Stopped(f"Every call to {names} fails. {failure.description}\n{remedy}")
            )


def _get_retry_delay(failure: RequestFailure, attempt_count: float) -> float:
    """Return the failure's own delay in seconds, or else an exponential backoff with jitter."""
    if failure.retry_delay is not None:
        return failure.retry_delay
    return min(INITIAL_BACKOFF * 2.0**attempt_count, _MAX_BACKOFF) * random.uniform(0.5, 1)
