"""Run the HTTP server: uvicorn, with limits on headers and on stalled clients at shutdown."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from salf_async.errors import InputError
from salf_async.serving.application import Application
from salf_async.serving.classifier import Classifier
from salf_async.settings import read_secret

TOKEN_VARIABLE = "SALF_SERVE_TOKEN"
HEADER_TIMEOUT = 30.0  # seconds from connecting, or from a response, to the next request's headers
MAX_HEADER_BYTES = 64 << 10
SHUTDOWN_GRACE_PERIOD = 2.0  # seconds that clients get once no text is queued or being scored
_POLLS_PER_GRACE_PERIOD = 20
_MIN_TOKEN_LENGTH = 16
_BACKLOG = 4096


def read_token(host: str) -> str | None:
    """Return the bearer token in `SALF_SERVE_TOKEN`, if any.

    Raises:
        InputError: `host` is not loopback, and the token is missing or too short.
    """
    token = read_secret(TOKEN_VARIABLE)
    try:
        is_loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback and len(token or "") < _MIN_TOKEN_LENGTH:
        raise InputError(
            f"--host '{host}' is not a loopback address, so clients must send a token. Set "
            f"{TOKEN_VARIABLE} to a secret of at least {_MIN_TOKEN_LENGTH} characters, in the "
            "environment or in .env."
        )
    return token


def run_server(
    classifier: Classifier, host: str, port: int, token: str | None, log: Callable[[str], None]
) -> None:
    """Serve `classifier` until SIGINT or SIGTERM.

    Args:
        classifier: Scores the texts.
        host: The address to listen on.
        port: The TCP port, or 0 for a free one.
        token: The result of `read_token(host)`.
        log: Receives a message with the URL once the socket is listening.

    Raises:
        InputError: The address cannot be bound.
    """
    if not classifier.calls_llm:  # a warm-up call would be billed
        classifier.results(["A first text, so that no request waits for the model to warm up."])
    with _create_listener(host, port) as listener:
        url_host = f"[{host}]" if ":" in host else host
        log(f"Serving {classifier.name} at http://{url_host}:{listener.getsockname()[1]}/score")
        classifier.print_llm_status()
        ScoringServer(Application(classifier, token), _BACKLOG).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on {host}, port {port}: {error}. Pass another --host or --port."
        ) from None


class _BoundedProtocol(HttpToolsProtocol):
    """Closes a connection whose headers are too large or too slow."""

    _header_timer: asyncio.TimerHandle | None = None
    _header_bytes: int | None = None  # None unless headers are incomplete

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._header_bytes is not None:
            if self._header_bytes > MAX_HEADER_BYTES:
                self.transport.abort()
            # Counted after the check, since `data` may also hold the previous request's body.
            self._header_bytes += len(data)

    def on_message_begin(self) -> None:
        self._header_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._restart_timer()

    def _cancel_timer(self) -> None:
        if self._header_timer is not None:
            self._header_timer.cancel()

    def _restart_timer(self) -> None:
        self._cancel_timer()
        self._header_timer = self.loop.call_later(HEADER_TIMEOUT, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            self.transport.abort()


class ScoringServer(uvicorn.Server):
    """Serves `application`, with a listen queue of `backlog` connections."""

    def __init__(self, application: Application, backlog: int) -> None:
        config = uvicorn.Config(
            application.asgi,
            http=_BoundedProtocol,
            backlog=backlog,
            log_level="warning",
            server_header=False,
            proxy_headers=False,
        )
        super().__init__(config)
        self._application = application

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Finish the requests that have arrived, and disconnect the clients that remain."""
        # `timeout_graceful_shutdown` would also cancel requests that a slow model is scoring.
        task = asyncio.create_task(self._abort_stalled_connections())
        try:
            await super().shutdown(sockets)
        finally:
            task.cancel()

    async def _abort_stalled_connections(self) -> None:
        idle_polls = 0
        while idle_polls < _POLLS_PER_GRACE_PERIOD:
            await asyncio.sleep(SHUTDOWN_GRACE_PERIOD / _POLLS_PER_GRACE_PERIOD)
            idle_polls = 0 if self._application.pending_text_count else idle_polls + 1
        for connection in list(self.server_state.connections):
            connection.transport.abort()
