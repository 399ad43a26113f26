"""An httpx transport on reqwest's connection pool.

httpx's own pool costs milliseconds of CPU per request at hundreds of connections.
"""

import sys
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import anyio
import httpx
from pyreqwest.client import Client, ClientBuilder
from pyreqwest.compatibility.httpx import HttpxTransport
from pyreqwest.exceptions import PyreqwestError
from pyreqwest.http import HeaderMap
from pyreqwest.proxy import ProxyBuilder

from salf_async.errors import InputError
from salf_async.net.environment import create_ssl_context, find_ca_files
from salf_async.net.errors import ConnectError, ReadError, ReadTimeoutError

_CONNECT_TIMEOUT = 10.0  # seconds
_USER_AGENT = "salf"
MAX_RETRY_DELAY = 600.0  # seconds


class HttpResponse(NamedTuple):
    """A complete response. The names in `headers` are in lower case."""

    status_code: int
    headers: Mapping[str, str]
    content: bytes


class _BufferedTransport(HttpxTransport):
    """Reads each response whole, which for small bodies takes half the CPU of streaming.

    Headers are passed as plain mappings, since `httpx.Headers` costs a tenth of a request's CPU.
    """

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._client = client

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        assert isinstance(request.stream, httpx.ByteStream)
        headers = request.extensions["headers"]
        builder = self._client.request(request.method, str(request.url)).headers(headers)
        # A total timeout, because a read timeout never fires while keep-alive blank lines arrive.
        builder = builder.timeout(timedelta(seconds=request.extensions["total_timeout"]))
        response = await builder.body_bytes(b"".join(request.stream)).build().send()
        body = httpx.ByteStream(bytes(await response.bytes()))
        extensions = {"headers": _decode_headers(response.headers)}
        return httpx.Response(response.status, stream=body, extensions=extensions)


def _decode_headers(headers: HeaderMap) -> dict[str, str]:
    """Return the headers with ASCII values; pyreqwest raises `ValueError` for any other value."""
    with suppress(ValueError):
        return dict(headers.items())
    decoded = {}
    for name in headers:
        with suppress(ValueError):
            decoded[name] = headers[name]
    return decoded


class ConnectionPool:
    """The connection pool of one URL.

    reqwest verifies certificates with rustls, which rejects some that the user trusts and OpenSSL
    accepts: above all the self-signed CA:TRUE certificate that `openssl req -x509` creates. Such a
    server is verified by OpenSSL, against the configured CA files alone, on httpx's own pool.
    """

    def __init__(self, url: httpx.URL, proxy_url: str | None) -> None:
        """Create a pool for `url` that connects through `proxy_url`, or directly if it is None.

        Raises:
            InputError: `proxy_url` or a CA variable is invalid.
        """
        self._url, self._proxy_url = url, proxy_url
        uses_tls = url.scheme == "https" or (proxy_url or "").startswith("https:")
        self._ca_files = find_ca_files() if uses_tls else []
        self._openssl_transport: httpx.AsyncHTTPTransport | None = None
        self._requires_openssl = False
        # A redirect could carry a key, or an article, to a host that the user never named.
        builder = ClientBuilder().follow_redirects(False).user_agent(_USER_AGENT).no_proxy()
        builder = builder.connect_timeout(timedelta(seconds=_CONNECT_TIMEOUT))
        try:
            builder = builder.proxy(ProxyBuilder.all(proxy_url)) if proxy_url else builder
        except ValueError:  # the message omits the URL, which may contain a password
            raise InputError(
                f"The proxy URL in {url.scheme.upper()}_PROXY or ALL_PROXY is invalid. "
                "Write it as http://HOST:PORT."
            ) from None
        try:
            for file in self._ca_files:
                builder = builder.add_root_certificate_pem(file.read_bytes())
            self._transport = _BufferedTransport(builder.build())
        except (OSError, ValueError) as error:
            raise InputError(
                f"Cannot set up HTTPS: {_get_cause_messages(error)[-1]}. Check SSL_CERT_FILE, "
                "SSL_CERT_DIR and REQUESTS_CA_BUNDLE."
            ) from None

    async def send_post(
        self, headers: Mapping[str, str], body: bytes, timeout_seconds: float
    ) -> HttpResponse:
        """Post `body` with `headers`, and return the response whatever its status.

        Raises:
            ConnectError: The request was not sent.
            ReadError: No complete response arrived, or none within `timeout_seconds`.
        """
        if self._requires_openssl:
            return await self._post_with_openssl(headers, body, timeout_seconds)
        extensions, stream = (
            {"total_timeout": timeout_seconds, "headers": headers},
            httpx.ByteStream(body),
        )
        request = httpx.Request("POST", self._url, stream=stream, extensions=extensions)
        try:
            response = await self._transport.handle_async_request(request)
        except (PyreqwestError, UnicodeError) as error:
            causes = _get_cause_messages(error)
            # pyreqwest's connect exception also covers a reset after sending, so read the causes.
            if not any("(Connect)" in cause for cause in causes):
                if isinstance(error, TimeoutError):
                    raise ReadTimeoutError(timeout_seconds) from None
                raise ReadError(causes[-1]) from None
            # OpenSSL checks no revocation here, so it must not overrule a verifier that does.
            if self._ca_files and "peer certificate" in causes[-1] and "Revoked" not in causes[-1]:
                return await self._post_with_openssl(headers, body, timeout_seconds)
            raise ConnectError(causes[-1]) from None
        assert isinstance(response.stream, httpx.ByteStream)
        return HttpResponse(
            response.status_code, response.extensions["headers"], b"".join(response.stream)
        )

    async def _post_with_openssl(
        self, headers: Mapping[str, str], body: bytes, timeout_seconds: float
    ) -> HttpResponse:
        transport = self._openssl_transport or self._create_openssl_transport()
        self._openssl_transport = transport
        request = httpx.Request(
            "POST",
            self._url,
            headers={"user-agent": _USER_AGENT, **headers},
            content=body,
            extensions={"timeout": {"connect": _CONNECT_TIMEOUT}},
        )
        try:
            with anyio.fail_after(timeout_seconds):
                response = await transport.handle_async_request(request)
                content = await response.aread()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise ConnectError(str(error) or type(error).__name__) from None
        except TimeoutError:
            raise ReadTimeoutError(timeout_seconds) from None
        except (httpx.RequestError, OSError) as error:
            raise ReadError(str(error) or type(error).__name__) from None
        self._requires_openssl = True
        return HttpResponse(response.status_code, dict(response.headers), content)

    def _create_openssl_transport(self) -> httpx.AsyncHTTPTransport:
        try:
            context = create_ssl_context(self._ca_files)
            return httpx.AsyncHTTPTransport(context, proxy=self._proxy_url, limits=httpx.Limits())
        except (OSError, ValueError, ImportError) as error:  # a SOCKS proxy needs `socksio`
            raise ConnectError(f"cannot verify its certificate with OpenSSL: {error}") from None

    async def close(self) -> None:
        """Close all connections."""
        await self._transport.aclose()
        if self._openssl_transport:
            await self._openssl_transport.aclose()


def raise_open_file_limit(connection_count: int) -> None:
    """Raise the soft limit on open files, 256 on macOS, to allow `connection_count` sockets."""
    if sys.platform != "win32":
        import resource

        soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        required_limit = connection_count + 256
        if hard_limit != resource.RLIM_INFINITY:
            required_limit = min(required_limit, hard_limit)
        if 0 <= soft_limit < required_limit:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (required_limit, hard_limit))


def _get_cause_messages(error: Exception) -> list[str]:
    causes = getattr(error, "details", {}).get("causes") or ()
    return [cause["message"] for cause in causes] or [str(error)]


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the retry delay in `headers`, in seconds up to `MAX_RETRY_DELAY`, or None."""
    try:
        if milliseconds := headers.get("retry-after-ms"):
            seconds = float(milliseconds) / 1000
        elif (value := headers.get("retry-after", "")).replace(".", "").isdecimal():
            seconds = float(value)
        else:
            seconds = (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError):
        return None
    return min(seconds, MAX_RETRY_DELAY) if seconds >= 0 else None
