"""Dynamic batching: requests that arrive while the model is busy share its next call."""

import asyncio
from collections import deque
from typing import Any, NamedTuple

from salf_async.serving.classifier import Classifier

ScoreRows = list[dict[str, Any]]

MAX_PENDING_TEXTS = 20_000
MAX_PENDING_BYTES = 64 << 20
_MAX_BATCH_TEXTS = 512  # a larger request is scored alone


class _PendingRequest(NamedTuple):
    texts: list[str]
    future: asyncio.Future[ScoreRows]


class Batcher:
    """Queues requests, and has `classifier` score one batch at a time in a worker thread.

    If it calls an LLM, each request is scored on its own and at once, so that none waits for
    another's calls.

    Attributes:
        pending_text_count: The number of texts that are queued or being scored.
    """

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._queue: deque[_PendingRequest] = deque()
        self._worker: asyncio.Task[None] | None = None
        self.pending_text_count = 0
        self._pending_bytes = 0

    @property
    def is_full(self) -> bool:
        """Whether new requests should be rejected."""
        return (
            self.pending_text_count >= MAX_PENDING_TEXTS or self._pending_bytes >= MAX_PENDING_BYTES
        )

    async def score_texts(self, texts: list[str], body_bytes: int) -> ScoreRows:
        """Return one row for each of `texts`. `body_bytes` counts towards `MAX_PENDING_BYTES`."""
        self.pending_text_count += len(texts)
        self._pending_bytes += body_bytes
        try:
            if self._classifier.calls_llm:
                return await asyncio.wrap_future(self._classifier.submit_results(texts))
            request = _PendingRequest(texts, asyncio.get_running_loop().create_future())
            self._queue.append(request)
            if self._worker is None or self._worker.done():
                self._worker = asyncio.create_task(self._drain_queue())
            # A client that disconnects must not cancel the future that the worker will set.
            return await asyncio.shield(request.future)
        finally:
            self.pending_text_count -= len(texts)
            self._pending_bytes -= body_bytes

    async def _drain_queue(self) -> None:
        while self._queue:
            batch = [self._queue.popleft()]
            count = len(batch[0].texts)
            while self._queue and (count := count + len(self._queue[0].texts)) <= _MAX_BATCH_TEXTS:
                batch.append(self._queue.popleft())
            await self._process_batch(batch)

    async def _process_batch(self, batch: list[_PendingRequest]) -> None:
        texts = [text for request in batch for text in request.texts]
        try:
            rows = await asyncio.to_thread(self._classifier.results, texts)
        except Exception as error:
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:  # one request's text must not fail the others
                for request in batch:
                    await self._process_batch([request])
            return
        start = 0
        for request in batch:
            request.future.set_result(rows[start : start + len(request.texts)])
            start += len(request.texts)
