"""The settings of `http`, its request template, and JSON paths into its responses."""

import re
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import orjson
from pydantic import Field, field_validator

from salf_async.detectors.output_adapter import OutputOptions
from salf_async.errors import InputError
from salf_async.secret_references import (
    USE_VARIABLE_HINT,
    VARIABLE_PATTERN,
    reject_secrets,
    validate_url,
)

_TEXT_PLACEHOLDER = re.compile(r"\$text\b", re.ASCII)
_TEXTS_PLACEHOLDER = "$texts"
_PLACEHOLDER = re.compile(f"{VARIABLE_PATTERN.pattern}|{_TEXT_PLACEHOLDER.pattern}", re.ASCII)
_HEADER_NAME = re.compile(r"[\w-]+", re.ASCII)
_PUBLIC_HEADER = re.compile(r"accept.*|content-type|user-agent|.*version", re.IGNORECASE)


class HttpOptions(OutputOptions):
    """The settings under `detectors.http`."""

    url: str | None = None
    request: dict[str, Any] | list[Any] = Field({"text": "$text"})
    score_path: str | None = None
    # These do not affect scores, so they may change when a run is resumed.
    headers: dict[str, str] = Field({}, exclude=True)
    batch_size: int | None = Field(None, ge=1, le=100_000, exclude=True)
    rpm: float = Field(300, gt=0, exclude=True)
    timeout: float = Field(30, gt=0, exclude=True)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        validate_url(url)
        return url

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header name may contain only letters, digits and hyphens")
            if not VARIABLE_PATTERN.search(value) and not _PUBLIC_HEADER.fullmatch(name):
                raise ValueError(f"{name} {USE_VARIABLE_HINT}")
        return headers

    @field_validator("request", mode="before")
    @classmethod
    def _validate_request(cls, request: Any) -> Any:
        try:
            request = orjson.loads(request if isinstance(request, str) else orjson.dumps(request))
        except (ValueError, TypeError):
            raise ValueError('must be a table, or JSON such as {"text": "$text"}') from None
        if not _has_text_placeholder(request) and not is_batched(request):
            raise ValueError('must contain "$text" (one text) or "$texts" (a list of them)')
        reject_secrets(request)
        return request


def _get_children(node: Any) -> Sequence[Any]:
    return list(node.values()) if isinstance(node, dict) else node if isinstance(node, list) else ()


def _has_text_placeholder(node: Any) -> bool:
    is_match = isinstance(node, str) and _TEXT_PLACEHOLDER.search(node)
    return bool(is_match) or any(map(_has_text_placeholder, _get_children(node)))


def is_batched(node: Any) -> bool:
    """Return whether the request template `node` contains the `$texts` placeholder."""
    return (
        node == _TEXTS_PLACEHOLDER
        or _is_repeated_entry(node)
        or any(map(is_batched, _get_children(node)))
    )


def _is_repeated_entry(node: Any) -> bool:
    """Return whether `node` is a list, such as `["$texts"]`, whose entry repeats for each text."""
    if not isinstance(node, list) or len(node) != 1:
        return False
    return node[0] == _TEXTS_PLACEHOLDER or (
        isinstance(node[0], dict) and _TEXTS_PLACEHOLDER in node[0].values()
    )


def render_request(
    node: Any, texts: str | Sequence[str], get_variable: Callable[[str], str]
) -> Any:
    """Substitute the placeholders of a request template.

    Texts are inserted as values, so nothing in them is interpreted as a placeholder.

    Args:
        node: The template, or a JSON value inside it.
        texts: The texts to send. `$text` takes the first.
        get_variable: Returns the value of an environment variable by name.

    Returns:
        The JSON value to send.
    """
    if node == _TEXTS_PLACEHOLDER:
        return texts
    if isinstance(node, str):
        text = texts if isinstance(texts, str) else texts[0]
        return _PLACEHOLDER.sub(lambda match: get_variable(match[1]) if match[1] else text, node)
    if _is_repeated_entry(node):
        return [render_request(node[0], text, get_variable) for text in texts]
    if isinstance(node, list):
        return [render_request(child, texts, get_variable) for child in node]
    if isinstance(node, dict):
        return {key: render_request(child, texts, get_variable) for key, child in node.items()}
    return node


def get_value_at_path(response: Any, path: str) -> Any:
    """Return the value at `path` in `response`. In `results.*.score`, `*` maps over a list.

    Raises:
        InputError: If `response` lacks a segment of `path`.
    """
    return _follow_path(response, re.findall(r"[^.\[\]]+", path.removeprefix("$")))


def _follow_path(node: Any, segments: list[str]) -> Any:
    if not segments or node is None:
        return node
    segment, *remaining_segments = segments
    if isinstance(node, dict) and segment in node:
        return _follow_path(node[segment], remaining_segments)
    if isinstance(node, list) and segment == "*":
        return [_follow_path(entry, remaining_segments) for entry in node]
    if isinstance(node, list) and segment.isdecimal() and int(segment) < len(node):
        return _follow_path(node[int(segment)], remaining_segments)
    actual = f"a list of {len(node)}" if isinstance(node, list) else "a single value"
    if isinstance(node, dict):
        actual = f"the keys {reprlib.repr(list(node))}"
    raise InputError(
        f"The endpoint's response has no '{segment}'; at that position it has {actual}. Correct "
        "detectors.http.score_path."
    )
