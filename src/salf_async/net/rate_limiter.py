"""Estimate an endpoint's rate limits from its settings, its headers and its 429 responses.

Nothing here sleeps or reads a clock. A *throttle event* is a 429 for a request that was sent after
the last rate decrease; requests that were already in flight then carry no new information.
"""

import math
from collections import deque
from typing import NamedTuple

RATE_LIMIT_MARGIN = 0.98  # the fraction of a known limit to use, since arrival times have jitter
_STABLE_REQUEST_COUNT = 150  # this many between throttle events show a rate close to the limit
_MIN_SAMPLE_SIZE = 10  # the accepted requests needed to estimate a limit
_MIN_INCREASE_GAIN = 1 / 64


class AdaptiveRate:
    """The send rate for one limit, on requests or on tokens.

    Args:
        limit_per_minute: The configured limit, or None if it is unknown.

    Attributes:
        rate: The current rate in units per second; infinite while no limit is known.
        accepted_units: The total that the server has accepted.
        peak_rate: The highest rate since the limit was last saturated.
    """

    def __init__(self, limit_per_minute: float | None) -> None:
        self._max_rate = limit_per_minute / 60 * RATE_LIMIT_MARGIN if limit_per_minute else math.inf
        self.rate = self._max_rate
        self.accepted_units = 0.0
        self.peak_rate = 0.0
        self._advertised_rate = math.inf
        self._increase_gain = 0.0  # scales each rate increase; 0 until the first throttle event
        self._rate_at_gain_change = self._adjusted_at = 0.0

    def apply_advertised_limit(self, limit: float, remaining: float, now: float) -> None:
        """Follow the rate limit headers, until a throttle event shows that they are unreliable.

        Args:
            limit: The advertised limit, taken to be per minute.
            remaining: The advertised unused part of `limit`.
            now: The monotonic time.
        """
        if self._advertised_rate == math.inf:
            self._advertised_rate = limit / 60 * RATE_LIMIT_MARGIN
            self.rate = min(self.rate, self._advertised_rate)
            self._adjusted_at = now
        if self._increase_gain or self._max_rate < math.inf or now - self._adjusted_at < 0.2:
            return
        # The server may count tokens differently or over another period, which `remaining` shows.
        self._adjusted_at = now
        if remaining > 0.9 * limit:
            self.rate = min(self.rate * 1.15, self._advertised_rate * 100)
        elif remaining < 0.8 * limit:
            self.rate = max(self.rate * 0.7, self._advertised_rate)

    def decrease_rate(
        self, observed_rate: float, accepted_count: int, *, is_saturated: bool
    ) -> None:
        """Lower the rate after a throttle event.

        Args:
            observed_rate: The units per second that the server recently accepted.
            accepted_count: The requests accepted since the previous throttle event.
            is_saturated: Whether most recent responses were 429s.
        """
        known_rate = min(self._max_rate, self._advertised_rate)
        self.peak_rate = max(self.peak_rate, self.rate) if self.rate < math.inf else 0.0
        if self.rate > known_rate * 1.05:
            self.rate = self.peak_rate = known_rate
            self._increase_gain = _MIN_INCREASE_GAIN
        elif self.rate == math.inf:
            self.rate, self._increase_gain = observed_rate, 1.0
        elif accepted_count >= _STABLE_REQUEST_COUNT:
            self.rate *= 0.985 if known_rate < math.inf else 0.94
            self._increase_gain = max(self._increase_gain / 8, _MIN_INCREASE_GAIN)
        else:
            self.rate = min(self.rate * (0.9 if accepted_count else 1), observed_rate * 1.2)
            self._increase_gain = max(self._increase_gain / 2, 1 / 8)
        self._rate_at_gain_change = self.rate
        self.peak_rate = self.rate if is_saturated else self.peak_rate

    def increase_rate(self, now: float) -> None:
        """Probe for a higher limit, because this rate delayed a request at the time `now`."""
        if self._increase_gain:
            step = min(0.12 * (now - self._adjusted_at), 0.006)
            self.rate = min(self.rate * (1 + self._increase_gain * step), self._max_rate)
            self._adjusted_at = now
            if self.rate > self._rate_at_gain_change * 1.08:
                self._increase_gain = min(self._increase_gain * 3, 1.0)
                self._rate_at_gain_change = self.rate

    def reset_rate(self) -> None:
        """Return to the configured or advertised rate."""
        self.rate = min(self._max_rate, self._advertised_rate)
        self._increase_gain = self.peak_rate = 0.0


class _ThrottleEvent(NamedTuple):
    ended_at: float
    accepted_requests: float  # totals at that time
    accepted_tokens: float


class RateLimiter:
    """One endpoint's request and token rates, and the cool-down that all its requests share.

    Args:
        rpm: The configured limit in requests per minute, or None.
        tpm: The configured limit in tokens per minute, or None.
        now: The monotonic time.

    Attributes:
        resume_at: The monotonic time at which the cool-down ends; 0 before the first one.
    """

    def __init__(self, rpm: float | None, tpm: float | None, now: float) -> None:
        self.requests, self.tokens = AdaptiveRate(rpm), AdaptiveRate(tpm)
        self.resume_at = 0.0
        self._events = deque([_ThrottleEvent(now, 0.0, 0.0)], maxlen=200)
        self._decreased_at = -math.inf
        self._was_saturated = False
        self._default_delay = 0.0  # for a 429 without a retry delay
        # Moving averages of the fraction of 429s, over about 7 and about 50 responses.
        self._short_throttle_average = self._long_throttle_average = 0.0
        self._ignores_throttles = False

    def count_request(self, request_count: int, token_count: float) -> None:
        """Count a request as accepted when it is sent. Negative counts undo that after a 429."""
        self.requests.accepted_units += request_count
        self.tokens.accepted_units += token_count

    def record_success(self) -> None:
        """Record a successful response."""
        self._short_throttle_average *= 0.85
        self._long_throttle_average *= 0.98

    def record_throttle(
        self, limit: AdaptiveRate, sent_at: float, now: float, retry_delay: float | None
    ) -> bool:
        """Record a 429 response.

        Args:
            limit: The limit that was exceeded, `self.requests` or `self.tokens`.
            sent_at: The monotonic time at which the request was sent.
            now: The monotonic time.
            retry_delay: The seconds that the server asked to wait, or None.

        Returns:
            Whether the whole endpoint cools down, so that the request needs no backoff.
        """
        self._short_throttle_average = self._short_throttle_average * 0.85 + 0.15
        self._long_throttle_average = self._long_throttle_average * 0.98 + 0.02
        self._ignores_throttles = self._ignores_throttles and self._long_throttle_average < 0.4
        if self._ignores_throttles:
            return False
        # An isolated 429 only lowers the rate. A series of them means that the quota is exhausted.
        is_saturated = self._short_throttle_average > 0.5
        if sent_at <= self._decreased_at and (self._was_saturated or not is_saturated):
            if is_saturated:
                self.resume_at = max(self.resume_at, now + (retry_delay or 0))
            return is_saturated
        self._decreased_at, self._was_saturated = now, is_saturated
        request_total = self.requests.accepted_units
        accepted_count = max(0, round(request_total - self._events[-1].accepted_requests))
        if is_saturated:
            doubled_delay = min(max(self._default_delay * 2, 0.25), 8)
            self._default_delay = 0.25 if accepted_count else doubled_delay
            self.resume_at = now + (self._default_delay if retry_delay is None else retry_delay)
        # The quota was empty at each event, so the throughput between two events is the limit.
        start = self._find_sample_start(request_total)
        start_units = start.accepted_tokens if limit is self.tokens else start.accepted_requests
        units, ended_at = limit.accepted_units - start_units, max(now, self.resume_at)
        if units > 0:
            observed_rate = units / max(ended_at - start.ended_at, 1e-3)
            limit.decrease_rate(observed_rate, accepted_count, is_saturated=is_saturated)
        self._events.append(_ThrottleEvent(ended_at, request_total, self.tokens.accepted_units))
        if limit.rate < 0.4 * limit.peak_rate:
            # An overloaded provider rejects a fraction of requests at any rate, so further
            # decreases would converge to zero.
            self._ignores_throttles = True
            limit.reset_rate()
        return is_saturated

    def _find_sample_start(self, request_total: float) -> _ThrottleEvent:
        """Return the latest event with enough accepted requests after it, or else the oldest."""
        for event in reversed(self._events):
            if request_total - event.accepted_requests >= _MIN_SAMPLE_SIZE:
                return event
        return self._events[0]
