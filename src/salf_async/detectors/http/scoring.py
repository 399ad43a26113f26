"""Cached scoring at an endpoint. A text is sent once, however often its run is resumed."""

import math
import time
from collections.abc import Sequence
from datetime import timedelta

import anyio
import numpy as np

from salf_async.detectors.canaries import ScoreCanaries
from salf_async.detectors.http.request import EndpointScores, ScoringClient
from salf_async.detectors.http.template import HttpOptions, is_batched
from salf_async.errors import InputError, RetryLaterError, Status, Stopped
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.net.circuit_breaker import CircuitBreaker
from salf_async.net.errors import ErrorAction, RequestFailure
from salf_async.protocols import Context, Floats, Scores

_DEFAULT_BATCH_SIZE = 16
_MAX_CONSECUTIVE_FAILURES = 8  # more indicate a fault of the endpoint, not of the texts
_DRIFT_CHECK_INTERVAL = 60.0  # seconds; a new model may be deployed during a long run
_STATUS_BY_REJECTION = {ErrorAction.REJECTED: Status.ERROR, ErrorAction.TOO_LONG: Status.TOO_LONG}


class EndpointScorer:
    """Batches requests, caches their scores, isolates failing texts and detects model drift.

    Attributes:
        fingerprint: A digest of the options that determine the scores.
    """

    def __init__(self, context: Context, options: HttpOptions, client: ScoringClient) -> None:
        is_batched_request = is_batched(options.request)
        if not is_batched_request and (options.batch_size or 1) > 1:
            raise InputError('To send batches, write "$texts" in detectors.http.request.')
        # Format 1 has no `real_label`. Omitting it when unset keeps that format's cache keys valid.
        excluded_fields = {"real_label"} if options.real_label is None else set()
        self.fingerprint = compute_digest(
            options.model_dump(exclude={"threshold", *excluded_fields})
        )
        self._context, self._client, self._rpm = context, client, options.rpm
        self._batch_size = options.batch_size or (_DEFAULT_BATCH_SIZE if is_batched_request else 1)
        self._canaries = ScoreCanaries(
            context, self.fingerprint, set_size=4, set_count=4 if is_batched_request else 8
        )
        self._circuit_breaker = CircuitBreaker(self._client.name, self._is_endpoint_healthy)
        self._pending_failures: dict[
            str, tuple[Status, str]
        ] = {}  # committed once the endpoint is known to be healthy
        self._last_rejection = ""  # the latest failure, if it was a rejection
        self._noted_statuses: set[Status] = set()
        self._last_scored_text: str | None = None  # a text that it has scored in this process
        self._verification_lock, self._is_verified = anyio.Lock(), False
        self._last_check_time = time.monotonic()
        self._has_announced_duration = False

    def count_requests(self, text_count: int) -> int:
        """Return the number of requests needed to score `text_count` texts."""
        return math.ceil(text_count / self._batch_size)

    async def verify_unchanged(self) -> None:
        """Raise `ModelChangedError` if the endpoint no longer returns the stored canary scores."""
        async with self._verification_lock:
            if not self._is_verified:
                await self._check_drift()
                self._is_verified = self._last_scored_text is not None

    async def _check_drift(self) -> None:
        self._last_check_time = time.monotonic()
        await self._canaries.verify_scores(
            f"The model at {self._client.name}", self._fetch_live_scores
        )

    async def _fetch_live_scores(self, texts: list[str]) -> Floats:
        outputs: EndpointScores = []
        for batch in self._split_into_batches(texts):
            result = await self._request_scores(batch, self._context.settings.attempts)
            if isinstance(result, RequestFailure):
                raise Stopped(
                    f"{self._client.name} cannot be checked against the saved scores: "
                    f"{result.description}\nResume when it is available."
                )
            outputs += result
        return _to_score_array(outputs)

    async def score(self, items: Sequence[Item]) -> Scores:
        """Score `items`, requesting only the texts that have no cached score.

        Raises:
            InputError: If the endpoint rejects every request, or its responses are malformed.
            ModelChangedError: If the model behind the endpoint has changed.
            RetryLaterError: If a request failed with a transient error.
            Stopped: If the endpoint is unavailable.
        """
        score_by_text = {
            text: self._get_cached_score(text)
            for text in dict.fromkeys(item.text for item in items)
        }
        if not self._is_verified:  # a format 1 run has cached scores but no canaries
            cached_scores = {
                text: score for text, score in score_by_text.items() if isinstance(score, float)
            }
            self._canaries.record_scores(
                list(cached_scores), np.array(list(cached_scores.values()))
            )
            await self.verify_unchanged()
        uncached_texts = [text for text, value in score_by_text.items() if value is None]
        self._announce_duration(self.count_requests(len(uncached_texts)))
        with self._context.track_progress("Asking the endpoint", len(uncached_texts)) as advance:

            async def score_and_advance(texts: list[str]) -> None:
                await self._score_batch(texts, self._context.settings.attempts)
                advance(len(texts))

            await self._context.map_concurrently(
                self._split_into_batches(uncached_texts), score_and_advance
            )
        if uncached_texts and time.monotonic() - self._last_check_time >= _DRIFT_CHECK_INTERVAL:
            await self._check_drift()
        for text in uncached_texts:
            if text in self._pending_failures:
                await self._circuit_breaker.confirm_failure(text)
                self._commit_failure(text)
            score_by_text[text] = self._get_cached_score(text)
        item_scores = [score_by_text[item.text] for item in items]
        abstained = {
            index: Status(value)
            for index, value in enumerate(item_scores)
            if isinstance(value, str)
        }
        return Scores(_to_score_array(item_scores), abstained)

    def _split_into_batches(self, texts: list[str]) -> list[list[str]]:
        return [
            texts[start : start + self._batch_size]
            for start in range(0, len(texts), self._batch_size)
        ]

    def _build_cache_key(self, text: str) -> str:
        return f"http/{compute_digest(self.fingerprint, text)}"

    def _get_cached_score(self, text: str) -> float | str | None:
        """Read the retry key after a cached error: format 1 stored transient errors as final."""
        value: float | str | None = self._context.get_memoized(key := self._build_cache_key(text))
        return (
            self._context.get_memoized(f"{key}/again") if value in (None, Status.ERROR) else value
        )

    def _cache_score(self, text: str, output: float | Status) -> None:
        key = self._build_cache_key(text)
        use_retry_key = output == Status.ERROR or self._context.get_memoized(key) == Status.ERROR
        self._context.set_memoized(f"{key}/again" if use_retry_key else key, output)

    def _announce_duration(self, request_count: int) -> None:
        if request_count > self._rpm and not self._has_announced_duration:
            self._has_announced_duration = True
            self._context.print_message(
                f"{request_count:,} requests at {self._rpm:g} a minute take "
                f"{timedelta(seconds=math.ceil(60 * request_count / self._rpm))}. "
                "If the endpoint can take more, raise detectors.http.rpm."
            )

    async def _request_scores(
        self, texts: list[str], max_attempts: int
    ) -> EndpointScores | RequestFailure:
        sent_at, result = time.monotonic(), await self._client.request_scores(texts, max_attempts)
        if not isinstance(result, RequestFailure):
            scored_texts = (
                candidate
                for candidate, score in zip(texts, result, strict=True)
                if not isinstance(score, Status)
            )
            if (text := next(scored_texts, None)) is not None:
                self._last_scored_text = text
                self._circuit_breaker.record_success(sent_at)
        return result

    async def _score_batch(self, texts: list[str], max_attempts: int) -> None:
        """Cache each text's score or record its failure, bisecting a batch that fails."""
        result = await self._request_scores(texts, max_attempts)
        if not isinstance(result, RequestFailure):
            self._is_verified = True  # later scores come from the live endpoint
            self._canaries.record_scores(texts, _to_score_array(result))
            for text, output in zip(texts, result, strict=True):
                if not isinstance(output, Status):
                    self._cache_score(text, output)
            for text, output in zip(texts, result, strict=True):
                if isinstance(output, Status):
                    await self._record_failure(text, output, "a reply with no verdict")
            return
        status, reason = _STATUS_BY_REJECTION.get(result.rule.action), result.description
        if status is None and not self._context.settings.skip_failed:
            await self._circuit_breaker.record_failure(texts[0], reason, _MAX_CONSECUTIVE_FAILURES)
            raise RetryLaterError(f"{self._client.name}: {reason}")
        if len(texts) == 1:
            await self._record_failure(
                texts[0], status or Status.ERROR, reason, is_rejected=status is not None
            )
            return
        for half in (texts[: len(texts) // 2], texts[len(texts) // 2 :]):
            # One failing text must not make the rest of its batch abstain.
            await self._score_batch(half, max_attempts if status else min(max_attempts, 2))

    async def _record_failure(
        self, text: str, status: Status, reason: str, *, is_rejected: bool = False
    ) -> None:
        self._pending_failures[text] = status, reason
        self._last_rejection = reason if is_rejected else ""
        # Abstentions can be frequent, and those of a whole batch arrive together.
        failure_limit = _MAX_CONSECUTIVE_FAILURES * (
            4 * self._batch_size if status is Status.NO_VERDICT else 1
        )
        await self._circuit_breaker.record_failure(text, reason, failure_limit)

    def _commit_failure(self, text: str) -> None:
        if failure := self._pending_failures.pop(text, None):
            status, reason = failure
            self._cache_score(text, status)
            if status is not Status.NO_VERDICT and status not in self._noted_statuses:
                self._noted_statuses.add(status)
                self._context.add_note(
                    f"{self._client.name} gave no score for some texts: {reason}"
                )

    async def _is_endpoint_healthy(self) -> bool:
        if self._last_scored_text is None:
            if reason := self._last_rejection:
                raise InputError(
                    f"{self._client.name} answered {reason}\n"
                    "It has accepted no request. Check detectors.http.request."
                )
            return False
        result = await self._request_scores([self._last_scored_text], max_attempts=2)
        return not isinstance(result, RequestFailure) and not isinstance(result[0], Status)


def _to_score_array(outputs: Sequence[float | str | None]) -> Floats:
    return np.array([np.nan if isinstance(value, str) else value for value in outputs], float)
