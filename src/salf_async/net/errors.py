"""Transport exceptions, and the classification of error responses.

The exceptions form one tree. `RetryingClient` converts them to a `RequestFailure`:

    TransportError
        ConnectError
        ReadError
            ReadTimeoutError
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto


class TransportError(Exception):
    """A request got no complete HTTP response."""


class ConnectError(TransportError):
    """No connection was established, so the request was not sent."""


class ReadError(TransportError):
    """The request may have been sent, and therefore billed."""


class ReadTimeoutError(ReadError):
    """The complete response did not arrive within `timeout` seconds."""

    def __init__(self, timeout: float) -> None:
        super().__init__(f"no reply within {timeout:g} s")


class ErrorAction(Enum):
    """How the client handles a failed attempt."""

    RETRY = auto()  # a transient error
    THROTTLE = auto()  # a rate limit: lower the endpoint's rate, then retry
    STOP = auto()  # every request would fail, so the run stops
    BLOCKED = auto()  # a content filter rejected this request
    TOO_LONG = auto()  # this request exceeds the context or size limit
    REJECTED = auto()  # this request was rejected for an unknown reason


@dataclass(frozen=True)
class ErrorRule:
    """Maps matching error responses to an action.

    Attributes:
        action: The action for a match.
        status: The HTTP status to match, or 0 for any.
        pattern: A case-insensitive regular expression for the error's code, type or message.
        remedy: The advice that ends the error message of `ErrorAction.STOP`.
    """

    action: ErrorAction
    status: int = 0
    pattern: str = ""
    remedy: str = ""

    def matches_error(self, status: int, description: str) -> bool:
        """Return whether the rule applies to an error with `status` and `description`."""
        return self.status in (0, status) and bool(re.search(self.pattern, description, re.I))


@dataclass(slots=True)
class RequestFailure:
    """The result of a failed attempt.

    Attributes:
        rule: The rule that classified the error.
        description: The status and the server's message, or the transport error. It is stored in
            the journal and in exports.
        maybe_billed: Whether the provider may have billed the attempt.
        retry_delay: The seconds before a retry: the server's value, or 0 if the endpoint's
            cool-down covers it. None selects exponential backoff.
        is_connect_error: Whether the request was never sent.
        is_timeout: Whether the attempt reached its timeout.
    """

    rule: ErrorRule
    description: str
    maybe_billed: bool = False
    retry_delay: float | None = None
    is_connect_error: bool = False
    is_timeout: bool = False


QUOTA_REMEDY = "Add credit to the account, or wait for its quota to reset."
_QUOTA_PATTERN = (
    r"quota (\w+ )?(exceeded|exhausted|reached)|(exceeded|out of)[\w ]{0,20} (quota|credit)"
    r"|credit balance|usage limits?\b"
)
_DEFAULT_RULES = (
    ErrorRule(ErrorAction.STOP, 400, _QUOTA_PATTERN, QUOTA_REMEDY),
    ErrorRule(ErrorAction.STOP, 402, remedy=QUOTA_REMEDY),
    ErrorRule(ErrorAction.STOP, 407, remedy="Check the credentials in HTTPS_PROXY."),
    ErrorRule(ErrorAction.TOO_LONG, 413),
    ErrorRule(ErrorAction.THROTTLE, 429),
    *(ErrorRule(ErrorAction.RETRY, status) for status in (408, 409, 425)),
)


def classify_error(rules: Iterable[ErrorRule], status: int, description: str) -> ErrorRule:
    """Return the first of `rules` that matches the error, or else the default for `status`."""
    for rule in (*rules, *_DEFAULT_RULES):
        if rule.matches_error(status, description):
            return rule
    if 300 <= status < 400:
        remedy = "Redirects are not followed. Put the final URL in the settings."
        return ErrorRule(ErrorAction.STOP, remedy=remedy)
    return ErrorRule(ErrorAction.REJECTED if 400 <= status < 500 else ErrorAction.RETRY)
