"""The state of one server: its concurrency limit, its rate limits and its health."""

import ipaddress
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import httpx
from aiolimiter import AsyncLimiter

from salf_async.errors import InputError
from salf_async.net.environment import get_proxy_url
from salf_async.net.rate_limiter import AdaptiveRate, RateLimiter
from salf_async.protocols import Cancellation
from salf_async.runtime.priority_semaphore import PrioritySemaphore
from salf_async.runtime.scheduler import RequestPriority

_INITIAL_CONCURRENCY = 16
_BURST_SECONDS = 0.02  # the quota that may be sent at once; some limits are enforced per second

# What a token limit counts for a request: its actual usage, or else the larger or the sum of its
# prompt tokens and its `max_tokens`.
TokenAccounting = Literal["usage", "larger", "sum"]


@dataclass(frozen=True)
class EndpointConfig:
    """The limits and the timeout of one server.

    Attributes:
        max_concurrency: The maximum number of requests in flight.
        timeout: The seconds allowed for a whole attempt.
        rpm: The limit in requests per minute, or None to discover it.
        tpm: The limit in tokens per minute, or None to discover it.
        token_accounting: What `tpm` counts.
        limits_concurrency: Whether a 429 reports a concurrency limit instead of a rate limit.
    """

    max_concurrency: int
    timeout: float
    rpm: float | None = None
    tpm: float | None = None
    token_accounting: TokenAccounting = "usage"
    limits_concurrency: bool = False


class Endpoint:
    """One server, with concurrency and rate limits that adapt to its responses.

    Args:
        name: The name that messages show in place of `url`, which may contain a secret.
        url: The URL to post to.
        config: The limits and the timeout.
        cancellation: The token that interrupts waiting requests.

    Attributes:
        semaphore: Admits requests up to the current concurrency limit.
        has_responded: Whether the server has sent any response that shows it to be working.
        failing_since: The monotonic time of the first of the `consecutive_failures`.
        down_until: The monotonic time until which other replicas are preferred.

    Raises:
        InputError: `url` is invalid.
    """

    def __init__(
        self, name: str, url: str, config: EndpointConfig, cancellation: Cancellation
    ) -> None:
        try:
            self.url = httpx.URL(url)
        except httpx.InvalidURL:
            raise InputError(f"{name} is not a valid URL. Correct it in the settings.") from None
        self.name, self.config = name, config
        self.proxy_url = None if is_local_host(self.url.host) else get_proxy_url(self.url)
        concurrency = min(_INITIAL_CONCURRENCY, config.max_concurrency)
        self.semaphore = PrioritySemaphore(concurrency, cancellation)
        self.rate_limiter = RateLimiter(config.rpm, config.tpm, time.monotonic())
        self.has_responded = False
        self.consecutive_failures = 0
        self.failing_since = self.down_until = 0.0
        self._cancellation = cancellation
        self._concurrency_increment = 3.0  # per success; small after a concurrency limit is hit
        self._rate_limit_queue = PrioritySemaphore(1, cancellation)
        # The bucket holds seconds. A request takes its duration at the stricter of the two rates.
        self._time_bucket = AsyncLimiter(_BURST_SECONDS, _BURST_SECONDS)
        self._tokens_per_byte = 0.3
        self._token_debt = 0.0  # actual minus estimated tokens, not yet charged to a request

    @property
    def load(self) -> int:
        """The number of requests that are in flight or queued."""
        return self.semaphore.acquired_count + self.semaphore.waiter_count

    def estimate_tokens(self, body_size: int, max_tokens: int) -> float:
        """Return what the token limit will count for `body_size` bytes and `max_tokens`."""
        accounting = self.config.token_accounting
        if accounting == "larger":
            return max(max_tokens, body_size * self._tokens_per_byte)
        return body_size * self._tokens_per_byte + (max_tokens if accounting == "sum" else 0)

    async def wait_for_rate_limit(self, estimated_tokens: float, priority: int) -> None:
        """Wait until a request of `estimated_tokens` may be sent, lowest `priority` first."""
        limiter = self.rate_limiter
        is_unlimited = limiter.requests.rate == limiter.tokens.rate == math.inf
        if not is_unlimited or time.monotonic() < limiter.resume_at:
            await self._rate_limit_queue.acquire(priority)
            try:
                await self._acquire_quota(estimated_tokens)
            finally:
                self._rate_limit_queue.release()
        limiter.count_request(1, estimated_tokens)

    async def _acquire_quota(self, estimated_tokens: float) -> None:
        limiter = self.rate_limiter
        await self._wait_for_cooldown()
        repaid_tokens = min(max(self._token_debt, -estimated_tokens / 2), estimated_tokens)
        self._token_debt -= repaid_tokens
        request_seconds = 1 / limiter.requests.rate
        token_seconds = (estimated_tokens + repaid_tokens) / limiter.tokens.rate
        has_traffic = self.has_responded or limiter.resume_at or self.semaphore.acquired_count > 1
        seconds = max(request_seconds, token_seconds) if has_traffic else 0
        if seconds <= _BURST_SECONDS and self._time_bucket.has_capacity(seconds):
            return await self._time_bucket.acquire(seconds)
        with self._cancellation.cancel_scope():
            while seconds > 0:  # in parts, because the bucket rejects more than its capacity
                await self._time_bucket.acquire(min(seconds, _BURST_SECONDS / 2))
                seconds -= _BURST_SECONDS / 2
        stricter_limit = limiter.requests if request_seconds >= token_seconds else limiter.tokens
        stricter_limit.increase_rate(time.monotonic())
        await self._wait_for_cooldown()

    async def _wait_for_cooldown(self) -> None:
        while (remaining_seconds := self.rate_limiter.resume_at - time.monotonic()) > 0:
            await self._cancellation.sleep(remaining_seconds)

    def mark_healthy(self) -> None:
        """Record a response that shows the server to be working, even if it is an error."""
        self.has_responded, self.consecutive_failures = True, 0

    def record_success(
        self, headers: Mapping[str, str], elapsed_seconds: float, *, may_grow: bool = True
    ) -> None:
        """Adapt the limits to a successful response.

        Args:
            headers: The response headers, with lower-case names.
            elapsed_seconds: The latency of the attempt.
            may_grow: Whether the response may raise the concurrency limit.
        """
        self.mark_healthy()
        self.rate_limiter.record_success()
        # A server with an unbounded queue never sends a 429, so only its latency shows overload.
        is_fast = elapsed_seconds < self.config.timeout / 4
        self._adjust_concurrency(self._concurrency_increment * may_grow if is_fast else -1)
        _apply_limit_headers(self.rate_limiter.requests, headers, "requests")
        _apply_limit_headers(self.rate_limiter.tokens, headers, "tokens")

    def record_usage(
        self, body_size: int, estimated_tokens: float, input_tokens: int, output_tokens: int
    ) -> None:
        """Calibrate `estimate_tokens` on a response, and charge its error to later requests."""
        counted_tokens = input_tokens
        if self.config.token_accounting == "usage":
            counted_tokens += output_tokens
            if self.rate_limiter.tokens.rate < math.inf:
                self._token_debt += counted_tokens - estimated_tokens
        self._tokens_per_byte += (counted_tokens / body_size - self._tokens_per_byte) * 0.02

    def record_throttle(
        self,
        sent_at: float,
        retry_delay: float | None,
        estimated_tokens: float,
        is_token_limit: bool,
    ) -> bool:
        """Adapt the limits to a 429 response.

        Args:
            sent_at: The monotonic time at which the request was sent.
            retry_delay: The seconds that the server asked to wait, or None.
            estimated_tokens: The value that was passed to `wait_for_rate_limit`.
            is_token_limit: Whether the exceeded limit is on tokens instead of requests.

        Returns:
            Whether the whole endpoint cools down, so that the request needs no backoff.
        """
        self.mark_healthy()
        limiter, semaphore = self.rate_limiter, self.semaphore
        limiter.count_request(-1, -estimated_tokens)
        if self.config.limits_concurrency:
            self._concurrency_increment = 0.01 if semaphore.capacity > _INITIAL_CONCURRENCY else 0.1
            semaphore.capacity = max(1, min(semaphore.capacity, semaphore.acquired_count) - 1)
            return False
        limit = limiter.tokens if is_token_limit else limiter.requests
        return limiter.record_throttle(limit, sent_at, time.monotonic(), retry_delay)

    def record_failure(self, *, is_connect_error: bool = False, is_timeout: bool = False) -> None:
        """Record a failed attempt, which may mark the server as down or lower its concurrency."""
        now = time.monotonic()
        if not self.consecutive_failures:
            self.failing_since = now
        self.consecutive_failures += 1
        if is_connect_error or self.consecutive_failures >= 8:
            self.down_until = now + min(0.2 + (now - self.failing_since) / 2, 30)
        if is_timeout:
            self._adjust_concurrency(-1)

    def _adjust_concurrency(self, change: float) -> None:
        capacity = self.semaphore.capacity + change
        self.semaphore.capacity = min(max(capacity, 1), self.config.max_concurrency)


def _apply_limit_headers(rate: AdaptiveRate, headers: Mapping[str, str], unit: str) -> None:
    if (limit_header := headers.get(f"x-ratelimit-limit-{unit}")) is None:
        return
    try:
        limit = float(limit_header)
        remaining = float(headers.get(f"x-ratelimit-remaining-{unit}", 0))
    except ValueError:
        return
    if 0 < limit < math.inf:
        rate.apply_advertised_limit(limit, remaining, time.monotonic())


def is_local_host(host: str) -> bool:
    """Return whether `host` is this machine, which no proxy can reach."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    return address.is_loopback or address.is_unspecified


def select_endpoint(
    replicas: Sequence[Endpoint], item_priority: RequestPriority, last_failed: Endpoint | None
) -> Endpoint:
    """Return the replica for an item's next attempt.

    An item stays on one replica, whose prefix cache holds its prompts. It moves to the least loaded
    healthy replica when its own is down or is `last_failed`.
    """
    if len(replicas) == 1:
        return replicas[0]
    now = time.monotonic()
    assigned: Endpoint | None = item_priority.assigned_servers.get(replicas[0])
    if assigned is None or assigned is last_failed or assigned.down_until > now:
        assigned = min(
            replicas,
            key=lambda replica: (replica.down_until > now, replica is last_failed, replica.load),
        )
        item_priority.assigned_servers[replicas[0]] = assigned
    return assigned
