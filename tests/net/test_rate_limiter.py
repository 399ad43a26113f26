"""The rate limiter against simulated server limits, on a simulated clock."""

import asyncio
import math
import random
from collections import deque
from types import SimpleNamespace

import pytest

from salf_async.net import endpoint as endpoint_module
from salf_async.runtime.scheduler import CancellationToken
from tests.helpers.provider import TokenBucket

LIMITS_PER_MINUTE = {"requests": 2400, "tokens": 4_800_000}


class SimulatedTimeLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__()
        self.now = 1000.0
        self._selector.select = self._advance_clock

    def time(self):
        return self.now

    def _advance_clock(self, seconds):
        self.now += seconds + 1e-6
        return []


class BucketLimit(TokenBucket):
    def consume_quota(self, amount, now):
        self.level -= amount

    def get_remaining(self):
        return self.level


class SlidingWindowLimit:
    def __init__(self, per_minute, seconds):
        self.per_minute, self.seconds = per_minute, seconds
        self.capacity, self.recent_requests, self.used_quota = per_minute * seconds / 60, deque(), 0

    def get_wait_seconds(self, amount, now):
        while self.recent_requests and self.recent_requests[0][0] <= now - self.seconds:
            self.used_quota -= self.recent_requests.popleft()[1]
        return (
            0
            if self.used_quota + amount <= self.capacity
            else self.recent_requests[0][0] + self.seconds - now
        )

    def consume_quota(self, amount, now):
        self.recent_requests.append((now, amount))
        self.used_quota += amount

    def get_remaining(self):
        return self.capacity - self.used_quota


def simulate_traffic(monkeypatch, limit, unit, disclosure, seconds, noise=0.0):
    """Return the fraction of `limit` that is used, and the fraction of requests rejected.

    `disclosure` is how the client learns the limit, and `noise` the probability of a spurious 429.
    """
    loop, rng = SimulatedTimeLoop(), random.Random(1)
    monkeypatch.setattr(endpoint_module, "time", SimpleNamespace(monotonic=loop.time))
    configured_limits = [
        limit.per_minute if disclosure == "configured" and unit == limit_unit else None
        for limit_unit in LIMITS_PER_MINUTE
    ]
    totals = {"used": 0, "sent": 0, "rejected": 0}

    async def send_request(endpoint, priority):
        body_size, output_tokens = rng.randint(1000, 6000), rng.randint(50, 250)
        tokens = endpoint.estimate_tokens(body_size, 300)
        await endpoint.wait_for_rate_limit(tokens, priority)
        sent_at = loop.time()
        await asyncio.sleep(rng.uniform(0.002, 0.008))
        if loop.time() > 1000 + seconds:
            return
        amount = 1 if unit == "requests" else body_size // 4 + output_tokens
        totals["sent"] += 1
        if wait_seconds := limit.get_wait_seconds(amount, loop.time()) or (
            rng.random() < noise and 0.5
        ):
            totals["rejected"] += 1
            retry_delay = {"whole seconds": math.ceil(wait_seconds), "nothing": None}.get(
                disclosure, wait_seconds
            )
            endpoint.record_throttle(sent_at, retry_delay, tokens, unit == "tokens")
            return
        limit.consume_quota(amount, loop.time())
        totals["used"] += amount
        headers = {"limit": limit.per_minute, "remaining": int(limit.get_remaining())}
        headers = {f"x-ratelimit-{name}-{unit}": str(value) for name, value in headers.items()}
        await asyncio.sleep(rng.uniform(0.1, 0.3))
        endpoint.record_success(headers if disclosure == "headers" else {}, 0.2)
        endpoint.record_usage(body_size, tokens, body_size // 4, output_tokens)

    async def main():
        endpoint = endpoint_module.Endpoint(
            "it",
            "http://127.0.0.1/v1",
            endpoint_module.EndpointConfig(64, 600, *configured_limits),
            CancellationToken(),
        )

        async def run_worker(priority):
            while loop.time() < 1000 + seconds:
                await endpoint.semaphore.acquire(priority)
                await send_request(endpoint, priority)
                endpoint.semaphore.release()

        await asyncio.gather(*map(run_worker, range(64)))

    loop.run_until_complete(main())
    loop.close()
    return totals["used"] / (limit.per_minute * seconds / 60), totals["rejected"] / totals["sent"]


LIMIT_FACTORIES = {
    "bucket of 1 s": lambda per_minute: BucketLimit(per_minute, 1),
    "bucket of 60 s": lambda per_minute: BucketLimit(per_minute, 60),
    "window of 1 s": lambda per_minute: SlidingWindowLimit(per_minute, 1),
    "window of 10 s": lambda per_minute: SlidingWindowLimit(per_minute, 10),
}


@pytest.mark.parametrize("limit_type", LIMIT_FACTORIES)
@pytest.mark.parametrize(("unit", "per_minute"), LIMITS_PER_MINUTE.items())
@pytest.mark.parametrize("disclosure", ["configured", "headers", "whole seconds"])
def test_rate_limit_is_nearly_saturated_and_rarely_exceeded(
    monkeypatch, limit_type, unit, per_minute, disclosure
):
    utilization, rejection_rate = simulate_traffic(
        monkeypatch, LIMIT_FACTORIES[limit_type](per_minute), unit, disclosure, 60
    )
    min_utilization, max_rejection_rate = (
        (0.95, 0.01) if disclosure == "configured" else (0.85, 0.03)
    )
    assert utilization >= min_utilization
    assert rejection_rate < max_rejection_rate


def test_rate_independent_429s_do_not_collapse_throughput(monkeypatch):
    max_throughput = 64 / 0.2 * 60  # the requests per minute at a concurrency of 64
    utilization, _ = simulate_traffic(
        monkeypatch, BucketLimit(max_throughput, 60), "requests", "wait", 40, noise=0.1
    )
    assert utilization > 0.6
