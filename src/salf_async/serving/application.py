"""The routes of `salf serve`, as an ASGI application."""

import hmac
from typing import Any

import orjson
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from salf_async.data.json_parser import parse_json
from salf_async.errors import SalfError
from salf_async.serving.batching import Batcher
from salf_async.serving.classifier import Classifier
from salf_async.serving.uploads import UploadReader

MAX_REQUEST_TEXTS = 10_000


class Application:
    """Serves `POST /score` and `GET /health`, requiring the bearer `token` to score if it is set.

    Attributes:
        asgi: The ASGI callable.
    """

    def __init__(self, classifier: Classifier, token: str | None) -> None:
        self._classifier = classifier
        self._token = token.encode() if token else None
        self._batcher = Batcher(classifier)
        self._uploads = UploadReader()
        routes = [
            Route("/score", self._handle_score, methods=["POST"]),
            Route("/health", self._handle_health),
        ]
        self.asgi = Starlette(routes=routes, exception_handlers={HTTPException: _handle_http_error})

    @property
    def pending_text_count(self) -> int:
        """The number of texts that are queued or being scored."""
        return self._batcher.pending_text_count

    async def _handle_health(self, request: Request) -> Response:
        """Unauthenticated, for load balancers, so it reveals nothing about the detector."""
        return _make_json_response({"status": "ok", "waiting": self.pending_text_count})

    async def _handle_score(self, request: Request) -> Response:
        self._check_token(request)
        body = await self._uploads.read_body(request)
        if self._batcher.is_full:  # checked before parsing, so that rejections cost little CPU
            detail = "The scoring queue is full. Retry this request shortly."
            raise HTTPException(503, detail, {"retry-after": "1"})
        try:
            results = await self._batcher.score_texts(_parse_texts(body), len(body))
            return _make_json_response({"results": results})
        except SalfError as error:
            raise HTTPException(500, str(error)) from None

    def _check_token(self, request: Request) -> None:
        if self._token is None:
            return
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            credentials.encode("latin-1"), self._token
        ):
            detail = "Send the server's token in the header 'Authorization: Bearer TOKEN'."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})


def _is_text(value: Any) -> bool:
    """Return whether `value` is a string, a list of tokens or paragraphs, null or NaN."""
    return value is None or isinstance(value, str | list) or value != value


def _parse_texts(body: bytearray) -> list[Any]:
    try:
        texts = parse_json(body.decode("utf-8-sig"))["texts"]
    except (ValueError, LookupError, TypeError):
        texts = None
    if not isinstance(texts, list) or not all(map(_is_text, texts)):
        raise HTTPException(400, 'The body must be UTF-8 JSON such as {"texts": ["One post."]}.')
    if len(texts) > MAX_REQUEST_TEXTS:
        raise HTTPException(
            413, f"texts has {len(texts):,} entries. Send at most {MAX_REQUEST_TEXTS:,}."
        )
    return texts


def _make_json_response(value: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(orjson.dumps(value), status, headers, "application/json")


async def _handle_http_error(request: Request, error: Any) -> Response:
    return _make_json_response({"error": error.detail}, error.status_code, error.headers)
