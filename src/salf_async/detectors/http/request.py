"""One request to a scoring endpoint, and the parsing of its response."""

import math
from collections.abc import Sequence

import orjson

from salf_async.detectors.http.template import (
    HttpOptions,
    get_value_at_path,
    is_batched,
    render_request,
)
from salf_async.detectors.output_adapter import OutputAdapter
from salf_async.errors import InputError, Status
from salf_async.net.endpoint import Endpoint, EndpointConfig
from salf_async.net.errors import ErrorAction, ErrorRule, RequestFailure, classify_error
from salf_async.net.retrying_client import PostRequest, RetryingClient
from salf_async.net.secrets import SecretStore
from salf_async.net.transport import HttpResponse
from salf_async.protocols import Context

EndpointScores = list[float | Status]  # for each text, P(fake) or the reason for abstaining

_DEFAULT_CONCURRENCY = 4
_AUTHENTICATION_HINT = "Check the key that detectors.http sends."
_ERROR_RULES = (
    ErrorRule(ErrorAction.STOP, 401, remedy=_AUTHENTICATION_HINT),
    ErrorRule(ErrorAction.STOP, 403, remedy=_AUTHENTICATION_HINT),
)
_TEXT_REJECTION_STATUSES = (400, 422)


class ScoringClient:
    """Sends texts to an endpoint, and converts its responses to scores.

    Args:
        context: The run context.
        options: The request template, headers, limits and output conversion.
        url: The endpoint's URL, which may reference environment variables.
        score_path: The path of the scores in a response.

    Attributes:
        name: The URL without its query string, for messages.
    """

    def __init__(self, context: Context, options: HttpOptions, url: str, score_path: str) -> None:
        self.name = url.partition("?")[0]
        self._context, self._options, self._score_path = context, options, score_path
        self._adapter = OutputAdapter("http", options)
        self._is_batched = is_batched(options.request)
        self._secrets = SecretStore()
        self._url = self._secrets.expand_url(url)
        self._secrets.expand_variables(
            options.request
        )  # report an unset variable before the run starts
        self._headers = {
            k.lower(): v for k, v in self._secrets.expand_variables(options.headers).items()
        }
        for name, value in self._headers.items():
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"The header '{name}' must be one line of ASCII text.")
        self._http_client: RetryingClient | None = None

    async def request_scores(
        self, texts: Sequence[str], max_attempts: int
    ) -> EndpointScores | RequestFailure:
        """Return the scores of `texts` from one request, or its failure after `max_attempts`."""
        self._http_client = self._http_client or self._create_http_client()
        body = orjson.dumps(render_request(self._options.request, texts, self._secrets.get_value))
        return await self._http_client.send_request(
            _ScoreRequest(self, body, len(texts)), max_attempts
        )

    def _create_http_client(self) -> RetryingClient:
        context, options = self._context, self._options
        endpoint_config = EndpointConfig(
            context.settings.concurrency or _DEFAULT_CONCURRENCY, options.timeout, options.rpm
        )
        replicas = [Endpoint(self.name, self._url, endpoint_config, context.cancellation)]
        return RetryingClient(
            replicas,
            self._headers,
            self._secrets,
            context.cancellation,
            context.events,
            tolerates_error_responses=True,
        )

    def classify_error_response(self, status: int, text: str) -> RequestFailure:
        """Classify a non-2xx response by its `status` and body `text`.

        Raises:
            InputError: If the response indicates that the URL is wrong.
        """
        rule = classify_error(_ERROR_RULES, status, text)
        is_wrong_url = (
            rule.action is ErrorAction.REJECTED and status not in _TEXT_REJECTION_STATUSES
        )
        if is_wrong_url or status == 501 or status < 400:
            raise InputError(
                f"{self.name} answered {status} {self._summarize_body(text)}\n"
                "Set detectors.http.url to a URL that accepts a JSON POST with no redirect."
            )
        return RequestFailure(rule, f"{status} {text}")

    def parse_scores(self, text: str, text_count: int) -> EndpointScores:
        """Return the `text_count` scores in the response body `text`.

        Raises:
            InputError: If the body is not JSON, or has no valid scores at `score_path`.
        """
        try:
            value = get_value_at_path(orjson.loads(text), self._score_path)
            outputs = value if self._is_batched else [value]
            if not isinstance(outputs, list) or len(outputs) != text_count:
                raise InputError(
                    f"detectors.http.score_path must lead to a list of {text_count} scores, one "
                    "for each text sent. Write * for the list's entries, as in results.*.score"
                )
            scores = [math.nan if v is None else self._adapter.convert_output(v) for v in outputs]
        except orjson.JSONDecodeError:
            excerpt = self._summarize_body(text)[:80]
            raise InputError(
                f"{self.name} answered '{excerpt}', not JSON. Check the URL."
            ) from None
        except InputError:
            if self._secrets.redact_text(text) == text:
                raise
            raise InputError(
                f"The response of {self.name} has no score at detectors.http.score_path."
            ) from None
        return [Status.NO_VERDICT if math.isnan(score) else score for score in scores]

    def _summarize_body(self, text: str) -> str:
        return " ".join(self._secrets.redact_text(text).split())[:200]


class _ScoreRequest(PostRequest[EndpointScores]):
    step = "http"

    def __init__(self, client: ScoringClient, body: bytes, text_count: int) -> None:
        self._client, self.body, self._text_count = client, body, text_count

    def parse_response(
        self, response: HttpResponse, seconds: float, told_to_wait: bool
    ) -> EndpointScores | RequestFailure:
        text = response.content.decode("utf-8-sig", "replace")
        if 200 <= response.status_code < 300:
            return self._client.parse_scores(text, self._text_count)
        return self._client.classify_error_response(response.status_code, text)
