"""Read request bodies under timeouts and one limit on their total size."""

import asyncio

from starlette.exceptions import HTTPException
from starlette.requests import Request

MAX_BODY_BYTES = 8 << 20
MAX_BUFFERED_BYTES = 64 << 20  # of all incomplete bodies
IDLE_TIMEOUT = 10.0  # seconds between two chunks of a body
TOTAL_TIMEOUT = 60.0  # seconds for a whole body


class UploadReader:
    """Buffers the bodies of concurrent requests.

    Over `MAX_BUFFERED_BYTES` it evicts the uploads that have been idle longest, so that stalled
    clients cannot lock out active ones.
    """

    def __init__(self) -> None:
        self._bodies: dict[asyncio.Timeout, bytearray] = {}  # least recently active first
        self._buffered_bytes = 0

    async def read_body(self, request: Request) -> bytearray:
        """Return the complete body of `request`.

        Raises:
            HTTPException: 400 if the client disconnects, 408 on a timeout, 413 if the body is over
                `MAX_BODY_BYTES`, and 503 if the upload is evicted.
        """
        _check_size(int(request.headers.get("content-length", 0)))
        timeout = asyncio.timeout(IDLE_TIMEOUT)
        self._bodies[timeout] = bytearray()
        try:
            async with timeout:
                return await self._receive_chunks(request, timeout)
        except TimeoutError:
            if timeout not in self._bodies:
                detail = "Too many uploads are in progress. Send this request again shortly."
                headers = {"retry-after": "1", "connection": "close"}
                raise HTTPException(503, detail, headers) from None
            detail = (
                f"The upload stalled for {IDLE_TIMEOUT:g} seconds or took over {TOTAL_TIMEOUT:g}. "
                "Send it again, with fewer texts if the connection is slow."
            )
            raise HTTPException(408, detail, {"connection": "close"}) from None
        finally:
            self._buffered_bytes -= len(self._bodies.pop(timeout, b""))

    async def _receive_chunks(self, request: Request, timeout_scope: asyncio.Timeout) -> bytearray:
        get_time = asyncio.get_running_loop().time
        deadline = get_time() + TOTAL_TIMEOUT
        while True:
            message = await request.receive()
            if timeout_scope not in self._bodies:  # evicted while this chunk was already on its way
                raise TimeoutError
            if message["type"] == "http.disconnect":
                raise HTTPException(400, "The client disconnected before the body was complete.")
            body = self._bodies[timeout_scope] = self._bodies.pop(timeout_scope)
            chunk = message.get("body", b"")
            body += chunk
            self._buffered_bytes += len(chunk)
            _check_size(len(body))
            if not message.get("more_body"):
                return body
            timeout_scope.reschedule(min(deadline, get_time() + IDLE_TIMEOUT))
            while self._buffered_bytes > MAX_BUFFERED_BYTES:
                self._evict_upload(next(iter(self._bodies)))

    def _evict_upload(self, timeout: asyncio.Timeout) -> None:
        body = self._bodies.pop(timeout)
        self._buffered_bytes -= len(body)
        body.clear()
        if not timeout.expired():
            timeout.reschedule(0)


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        detail = f"A body may hold {MAX_BODY_BYTES >> 20} MB. Send fewer texts at once."
        raise HTTPException(413, detail)
