"""Parse a chat completion response. Its body can report an error even when its status is 200."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

import orjson

from salf_async.errors import Status
from salf_async.llm.providers import COMMON_ERROR_RULES, Provider
from salf_async.llm.refusals import is_refusal
from salf_async.net.errors import ErrorAction, ErrorRule, RequestFailure, classify_error
from salf_async.net.transport import MAX_RETRY_DELAY, HttpResponse
from salf_async.storage.journal import TokenCounts

_REASONING_BLOCK = re.compile(r"\A.*?</think>|\A\s*<think>.*", re.DOTALL)
_TRANSIENT_FINISH_REASONS = ("insufficient_system_resource", "aborted", "abort", "error")
# Gemini appends its own reason, as in `content_filter: PROHIBITED_CONTENT`.
_BLOCKED_FINISH = re.compile("content_filter|refusal|safety|recitation|prohibited_content", re.I)
_RETRY_DELAY = re.compile(r"retryDelay\W+(\d+(?:\.\d+)?)s")  # in the `details` of Gemini's 429
_PROMPT_PROCESSED_ACTIONS = (ErrorAction.BLOCKED, ErrorAction.TOO_LONG)


@dataclass(slots=True)
class Completion:
    """A billed response.

    Attributes:
        outcome: "ok", "cut" (truncated), "empty" or "blocked", as in the journal.
        text: The content without reasoning, or the reason for a block.
        usage: The `usage` field, as the provider sent it.
        tokens: The token counts, or None if `usage` is missing or invalid.
        is_flex: Whether the flex service tier served it.
        model_name: The `model` field.
        has_reasoning: Whether it contained reasoning.
        reported_usd: The cost, if a router or proxy reports one.
    """

    outcome: str
    text: str
    usage: Any
    tokens: TokenCounts | None
    is_flex: bool
    model_name: str
    has_reasoning: bool
    reported_usd: float | None


def parse_response(
    provider: Provider, response: HttpResponse, has_retry_after: bool = False
) -> Completion | RequestFailure:
    """Return the completion in `response`, or its classified failure. No body raises an error.

    Args:
        provider: The provider whose error rules apply.
        response: The response, of any status.
        has_retry_after: Whether it has a retry delay header. Rules match that as `[retry-after]`.
    """
    status, headers, content = response
    body = _parse_json(content)
    if status != 200:
        return _parse_error(provider, status, body or content, has_retry_after)
    try:
        choice = (body.get("choices") or [{}])[0]
        if error := body.get("error") or choice.get("error"):
            code = error.get("code") if isinstance(error, dict) else None
            error_status = int(str(code)) if re.fullmatch(r"[45]\d\d", str(code)) else 500
            failure = _parse_error(provider, error_status, {"error": error}, has_retry_after)
            failure.maybe_billed = bool(choice)  # the error occurred during generation
            return failure
        return _parse_completion(body, choice, headers.get("x-litellm-response-cost"))
    except (AttributeError, KeyError, TypeError, ValueError):
        return _create_billed_failure("200 with no chat completion in it")


def _create_billed_failure(description: str) -> RequestFailure:
    return RequestFailure(ErrorRule(ErrorAction.RETRY), description, maybe_billed=True)


def _parse_completion(
    body: Any, choice: Any, proxy_cost: str | None
) -> Completion | RequestFailure:
    finish_reason = choice.get("finish_reason")
    if finish_reason in _TRANSIENT_FINISH_REASONS:
        return _create_billed_failure(f"generation ended by {finish_reason}")
    message = choice.get("message") or {} if finish_reason else choice["message"]
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(block["text"] for block in text if block.get("type") == "text")
    has_reasoning = bool(message.get("reasoning_content") or message.get("reasoning"))
    if "think>" in text:
        text, has_reasoning = _REASONING_BLOCK.sub("", text), True
    text = text.strip()
    if _BLOCKED_FINISH.match(str(finish_reason)) or message.get("refusal"):
        outcome, text = Status.BLOCKED.value, str(message.get("refusal") or finish_reason)
    elif is_refusal(text):
        outcome = Status.BLOCKED.value
    else:
        outcome = "cut" if finish_reason == "length" else "ok" if text else "empty"
    usage = body.get("usage")
    reported_cost = usage.get("cost", proxy_cost) if isinstance(usage, dict) else proxy_cost
    return Completion(
        outcome=outcome,
        text=text,
        usage=usage,
        tokens=_parse_token_counts(usage),
        is_flex=body.get("service_tier") == "flex",
        model_name=str(body.get("model") or ""),
        has_reasoning=has_reasoning,
        reported_usd=_parse_usd(reported_cost),
    )


def _parse_usd(value: Any) -> float | None:
    try:
        return None if value is None or not 0 <= float(value) < math.inf else float(value)
    except (TypeError, ValueError):
        return None


def _parse_token_counts(usage: Any) -> TokenCounts | None:
    try:
        details = usage.get("prompt_tokens_details") or {}
        cached_tokens = usage.get("prompt_cache_hit_tokens") or details.get("cached_tokens") or 0
        cache_write_tokens = (
            details.get("cache_write_tokens") or details.get("cache_creation_input_tokens") or 0
        )
        input_tokens, total_tokens = usage["prompt_tokens"], usage.get("total_tokens") or 0
        # Gemini bills reasoning as output, but counts it only in the total.
        output_tokens = max(usage["completion_tokens"], total_tokens - input_tokens)
        return TokenCounts(
            int(input_tokens), int(cached_tokens), int(cache_write_tokens), int(output_tokens)
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return None


def _parse_error(
    provider: Provider, status: int, body: Any, has_retry_after: bool
) -> RequestFailure:
    body = body[0] if isinstance(body, list) and body else body  # Gemini wraps errors in a list
    error = body.get("error", body) if isinstance(body, dict) else body
    details = ""
    if isinstance(error, dict):
        fields = [error.get(name) for name in ("code", "type", "param", "message", "detail")]
        if isinstance(metadata := error.get("metadata"), dict):
            # OpenRouter's `raw` is an upstream error, and an upstream quota is not the user's.
            fields += [metadata.get("error_type"), status == 400 and metadata.get("raw")]
        texts = dict.fromkeys(str(field) for field in fields if field)
        message = " ".join(text for text in texts if text not in (str(status), "None"))
        details = str(error.get("details") or "")
    else:
        message = error.decode(errors="replace") if isinstance(error, bytes) else str(error)
    message = " ".join(message.split())
    full_text = f"{message} {details} [retry-after]" if has_retry_after else f"{message} {details}"
    rule = classify_error((*provider.error_rules, *COMMON_ERROR_RULES), status, full_text)
    was_processed = status == 408 or (status == 400 and rule.action in _PROMPT_PROCESSED_ACTIONS)
    match = _RETRY_DELAY.search(full_text)
    return RequestFailure(
        rule,
        f"{status} {message}",
        maybe_billed=provider.bills_errors and was_processed,
        retry_delay=min(float(match[1]), MAX_RETRY_DELAY) if match else None,
    )


def _parse_json(content: bytes) -> Any:
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        pass
    try:
        # Truncation inside an emoji leaves a lone surrogate, which orjson and encoders reject.
        text = json.dumps(json.loads(content.decode(errors="replace")), ensure_ascii=False)
        return orjson.loads(text.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
