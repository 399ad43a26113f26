"""Each provider's API conventions, checked against its documentation on 2027-01-08."""

import ipaddress
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from salf_async.net.endpoint import TokenAccounting
from salf_async.net.errors import QUOTA_REMEDY, ErrorAction, ErrorRule


@dataclass(frozen=True)
class Provider:
    """One provider's defaults and API conventions.

    Attributes:
        base_url: The default base URL.
        key_env: The default environment variable for the API key.
        host_pattern: A regular expression for its host names, if it has several.
        key_header: The header that carries the API key.
        is_paid: Whether its models need a price.
        is_hosted: Whether it is a managed service, which never returns reasoning as plain text.
        bills_errors: Whether it bills a filtered, overlong or timed-out request.
        max_tokens_field: The request field for the output limit.
        bounded_model_prefix: The name prefix of its own models whose output limit is documented
            to cover reasoning tokens, or None if there are none.
        structured: The strictest `response_format` that it supports.
        body: The fields to add to every request.
        disable_thinking_fields: The fields that disable reasoning, unless `thinking_tokens` is set.
        token_accounting: What its limit on tokens per minute counts.
        min_cached_tokens: The shortest prefix that it caches, or None if it caches nothing.
        caches_by_message: Whether its prefix cache matches only at the end of a message.
        limits_concurrency: Whether a 429 reports a concurrency limit instead of a rate limit.
        concurrency: The default maximum of calls in flight for each server.
        timeout: The default seconds for one attempt.
        silent_truncation_tokens: The default context length, if it silently truncates prompts.
        error_rules: The rules to try before `COMMON_ERROR_RULES`.
    """

    base_url: str | None = None
    key_env: str | None = None
    host_pattern: str | None = None
    key_header: str = "authorization"
    is_paid: bool = True
    is_hosted: bool = True
    bills_errors: bool = False
    max_tokens_field: str = "max_tokens"
    bounded_model_prefix: str | None = None
    structured: Literal["json_schema", "json_object", "none"] = "json_schema"
    body: Mapping[str, Any] = field(default_factory=dict)
    disable_thinking_fields: Mapping[str, Any] = field(default_factory=dict)
    token_accounting: TokenAccounting = "usage"
    min_cached_tokens: int | None = 1024
    caches_by_message: bool = False
    limits_concurrency: bool = False
    concurrency: int = 256
    timeout: float = 180
    silent_truncation_tokens: int | None = None
    error_rules: tuple[ErrorRule, ...] = ()


_API_KEY_REMEDY = "Check the API key in $key_env, and that it has access to $model."
_SETTINGS_REMEDY = (
    "Check the model name $model, and the settings base_url, structured, temperature and body."
)
_CONTEXT_OVERFLOW_PATTERN = (
    "context_length_exceeded|exceed_context_size|maximum context length|maximum model length"
    "|range of input length|request too large|string_above_max_length|prompt is too long"
    "|max_(completion_)?tokens.{0,20}too large|range of max_tokens"
    "|exceeds the maximum number of tokens|contextwindowexceeded|string_too_long"
)
_CONTENT_FILTER_PATTERN = (
    "content_filter|content_?policy|invalid_prompt|content exists risk|data_?inspection_?failed"
    "|blocked by content filtering policy|prohibited_content|violated guardrail policy"
)
# Quotas that no retry overcomes. They apply to every provider, since gateways forward errors.
_EXHAUSTED_QUOTA_PATTERN = "|".join(
    (
        r"spend_limit_exceeded|usage_limit_exceeded|credit_balance_exhausted",  # OpenAI
        r"enforced_spend_limit_reached|reached your [\w ]*API usage limits",  # Anthropic
        r"quotaId\W+\w*PerDay|spending cap|prepayment credits are depleted",  # Gemini
        r"arrearage|BillOverdue|CommodityNotPurchased|free allocated quota",  # DashScope
        r"budget.?(limit.?|has been )?exceeded|crossed budget",  # LiteLLM and OpenRouter
    )
)
_BAD_PARAMETER_PATTERN = (
    "unsupported|unrecognized|unknown (param|field|variant|model)|unknown_param|not support"
    "|model_not_found|model not exist|not a valid model|response_format|invalid_value"
    "|supported api model|invalid model name|no healthy deployments for this model"
)

COMMON_ERROR_RULES = (
    ErrorRule(ErrorAction.STOP, pattern=_EXHAUSTED_QUOTA_PATTERN, remedy=QUOTA_REMEDY),
    ErrorRule(ErrorAction.THROTTLE, 429, "DashscopeException"),  # DashScope through LiteLLM
    ErrorRule(ErrorAction.STOP, 401, remedy=_API_KEY_REMEDY),
    ErrorRule(ErrorAction.BLOCKED, pattern=_CONTENT_FILTER_PATTERN),
    ErrorRule(ErrorAction.TOO_LONG, pattern=_CONTEXT_OVERFLOW_PATTERN),
    ErrorRule(ErrorAction.STOP, pattern="insufficient_quota", remedy=QUOTA_REMEDY),
    ErrorRule(ErrorAction.STOP, 403, remedy=_API_KEY_REMEDY),
    ErrorRule(ErrorAction.STOP, 404, remedy=_SETTINGS_REMEDY),
    ErrorRule(ErrorAction.STOP, 405, remedy=_SETTINGS_REMEDY),
    ErrorRule(
        ErrorAction.STOP,
        400,
        "api.key.(not.valid|invalid)|valid api key|expired_key",
        _API_KEY_REMEDY,
    ),
    ErrorRule(ErrorAction.STOP, 400, _BAD_PARAMETER_PATTERN, _SETTINGS_REMEDY),
    ErrorRule(ErrorAction.STOP, 422, remedy=_SETTINGS_REMEDY),
)
_LLAMA_CPP_DISABLE_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}

PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        max_tokens_field="max_completion_tokens",
        bounded_model_prefix="",
        token_accounting="larger",
        caches_by_message=True,
        # The flex tier returns 429 when it has no capacity, which a lower rate does not fix.
        error_rules=(ErrorRule(ErrorAction.RETRY, 429, "resource.unavailable"),),
    ),
    "azure": Provider(
        key_env="AZURE_OPENAI_API_KEY",
        host_pattern=r".+\.openai\.azure\.com",
        key_header="api-key",
        max_tokens_field="max_completion_tokens",
        bills_errors=True,
        disable_thinking_fields={"reasoning_effort": "none"},
        token_accounting="sum",
        caches_by_message=True,
    ),
    "deepseek": Provider(
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        bounded_model_prefix="",
        structured="json_object",
        body={"thinking": {"type": "disabled"}},
        min_cached_tokens=0,
        limits_concurrency=True,
        timeout=660,  # it may queue a request for ten minutes, and bills an abandoned one
    ),
    "dashscope": Provider(
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        "DASHSCOPE_API_KEY",
        host_pattern=r"(.+\.)?(dashscope(-\w+)?|maas)\.aliyuncs\.com",
        bounded_model_prefix="qwen3.8",
        max_tokens_field="max_completion_tokens",
        structured="json_object",
        body={"enable_thinking": False},
        error_rules=(
            ErrorRule(ErrorAction.STOP, pattern=_EXHAUSTED_QUOTA_PATTERN, remedy=QUOTA_REMEDY),
            ErrorRule(ErrorAction.THROTTLE, 429),  # its `insufficient_quota` is a token throttle
        ),
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        # Otherwise it may silently drop parameters and the middle of a long prompt.
        body={"provider": {"require_parameters": True}, "transforms": []},
        error_rules=(
            ErrorRule(ErrorAction.THROTTLE, 402, r"\[retry-after\]"),
            ErrorRule(ErrorAction.BLOCKED, 403, "moderation|flagged"),
            ErrorRule(
                ErrorAction.STOP,
                404,
                "max.price",
                "Set model.price to the most that a host may charge.",
            ),
        ),
    ),
    "anthropic": Provider(
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        bounded_model_prefix="",
        structured="none",  # its compatible endpoint ignores `response_format`
        min_cached_tokens=None,
        disable_thinking_fields={"thinking": {"type": "disabled"}},
    ),
    "gemini": Provider("https://generativelanguage.googleapis.com/v1beta/openai", "GEMINI_API_KEY"),
    "vllm": Provider("http://127.0.0.1:8000/v1", is_paid=False, is_hosted=False, timeout=600),
    "llamacpp": Provider(
        "http://127.0.0.1:8080/v1",
        is_paid=False,
        is_hosted=False,
        disable_thinking_fields=_LLAMA_CPP_DISABLE_THINKING,
        concurrency=8,
        timeout=600,
    ),
    "ollama": Provider(
        "http://127.0.0.1:11434/v1",
        is_paid=False,
        is_hosted=False,
        disable_thinking_fields={"reasoning_effort": "none"},
        concurrency=4,
        timeout=600,
        silent_truncation_tokens=4096,
    ),
    "embedded": Provider(
        is_paid=False,
        is_hosted=False,
        disable_thinking_fields=_LLAMA_CPP_DISABLE_THINKING,
        concurrency=2,
        timeout=1800,
    ),
    "compatible": Provider(is_hosted=False, concurrency=64),
}

# The provider of a model that is named without one. A run's id depends on the provider, so this
# table must not follow the price library's data.
MODEL_VENDORS = {
    **dict.fromkeys(("gpt-6-luna", "gpt-6.1-terra", "gpt-4o-mini"), "openai"),
    **dict.fromkeys(("deepseek-flash", "deepseek-v4-pro"), "deepseek"),
    **dict.fromkeys(("claude-haiku-5-5", "claude-haiku-4-5"), "anthropic"),
    **dict.fromkeys(("gemini-3.5-flash-lite", "gemini-3.8-flash"), "gemini"),
    "qwen3.8-flash": "dashscope",
}

# The longest output that a model can generate, by a pattern in its name. The first match applies.
MAX_OUTPUT_TOKENS = {"deepseek": 393_216, r"gemini-[23]": 65_536, "": 131_072}

# The `reasoning_effort` and `thinking_tokens` of models that reason by default, which counts
# against `max_tokens`. They apply on OpenAI, Azure and Gemini, unless `thinking_tokens` is set.
REASONING_DEFAULTS: dict[str, tuple[str, int]] = {
    "gpt-6-luna": ("none", 0),
    "gpt-6.1-terra": ("low", 2000),
    "gemini-3.5-flash-lite": ("minimal", 500),
    "gemini-3.8-flash": ("low", 2000),
}


def detect_provider(url: str) -> str:
    """Return the name of the provider at `url`, or "compatible" if the host is unknown."""
    url_parts = urlsplit(url)
    if url_parts.port == 11434:
        return "ollama"  # it must be recognized, because it truncates long prompts
    for name, provider in PROVIDERS.items():
        hosts = provider.host_pattern or re.escape(urlsplit(provider.base_url or "").hostname or "")
        if provider.is_paid and hosts and re.fullmatch(hosts, url_parts.hostname or ""):
            return name
    return "compatible"


def are_private(urls: Iterable[str]) -> bool:
    """Return whether all of `urls` are on this machine or a private network."""
    hosts = [(urlsplit(url).hostname or "").replace("localhost", "127.0.0.1") for url in urls]
    try:
        return all(ipaddress.ip_address(host).is_private for host in hosts)
    except ValueError:
        return False
