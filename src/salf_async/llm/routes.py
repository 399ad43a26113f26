"""Resolve the settings of each role to a model, its servers and its price."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import orjson

from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.llm import prices
from salf_async.llm.price_selection import get_vendor, select_price
from salf_async.llm.providers import (
    MAX_OUTPUT_TOKENS,
    MODEL_VENDORS,
    PROVIDERS,
    REASONING_DEFAULTS,
    Provider,
    are_private,
    detect_provider,
)
from salf_async.llm_types import ModelIdentity
from salf_async.net.secrets import SecretStore
from salf_async.settings import ModelSettings, Settings, read_secret, suggest_name

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_BUDGET_USD = 10.0
_IDENTITY_FIELDS = {"provider", "name", "temperature", "structured", "thinking_tokens", "body"}
_REASONING_EFFORT_PROVIDERS = ("openai", "azure", "gemini")
# Fields of `body` that would override the request itself.
_RESERVED_BODY_FIELDS = ("model", "messages", "stream")
# Fields of `body` that could make a call cost more than its reservation.
_UNBOUNDED_COST_FIELDS = (
    *("n", "best_of", "max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"),
    *("service_tier", "models", "tools", "plugins", "web_search_options", "enable_search"),
)


@dataclass(frozen=True, eq=False)
class Route:
    """The resolved model of one role.

    Attributes:
        model: The model's settings, with `provider` and `name` set.
        provider: The provider's API conventions.
        urls: The base URLs of the replicas; empty for the embedded server.
        key_env: The environment variable that holds the API key, if any.
        price_schedule: The token rates.
    """

    model: ModelSettings
    provider: Provider
    urls: tuple[str, ...]
    key_env: str | None
    price_schedule: prices.PriceSchedule

    @cached_property
    def rates(self) -> prices.TokenRates:
        """The peak rates for a short prompt."""
        return self.price_schedule.get_max_rates(time.time())

    @cached_property
    def worst_case_tokens(self) -> int:
        """The length of a response that ignores `max_tokens`, or 0 if that limit is reliable."""
        prefix = self.provider.bounded_model_prefix
        is_vendor_host = all(detect_provider(url) == self.model.provider for url in self.urls)
        if is_vendor_host and prefix is not None and self.name.startswith(prefix):
            return 0
        return self.model.max_output_tokens or next(
            count for name, count in MAX_OUTPUT_TOKENS.items() if re.search(name, self.name, re.I)
        )

    @property
    def name(self) -> str:
        """The model's name."""
        return self.model.name or ""

    @property
    def replica_count(self) -> int:
        """The number of servers."""
        return max(1, len(self.urls))

    @property
    def is_embedded(self) -> bool:
        """Whether the model runs in the embedded server."""
        return self.model.provider == "embedded"

    @property
    def is_toy_model(self) -> bool:
        """Whether the model is too small to judge news."""
        return self.is_embedded and self.name.startswith("HuggingFaceTB/SmolLM2-")

    @property
    def is_paid(self) -> bool:
        """Whether any token rate is above zero."""
        return self.rates != prices.FREE_RATES

    @property
    def is_assumed_free(self) -> bool:
        """Whether the model counts as free only because of a private URL, possibly a proxy's."""
        return self.provider.is_paid and not self.is_paid and not self.model.price

    @property
    def is_self_hosted(self) -> bool:
        """Whether the user runs the server, and so could replace its model."""
        is_private = not self.provider.is_hosted and are_private(self.urls)
        return (not self.provider.is_paid or is_private) and not self.is_embedded

    @property
    def sets_breakpoints(self) -> bool:
        """Whether requests mark their cacheable prefixes."""
        # From GPT-5.6, cache writes cost extra, and only marked prefixes match.
        return self.provider.caches_by_message and self.rates.cache_write > self.rates.input

    @property
    def timeout(self) -> float:
        """The seconds allowed for one attempt."""
        is_flex = self.model.service_tier == "flex"
        return self.model.timeout or (900 if is_flex else self.provider.timeout)

    @property
    def identity(self) -> dict[str, Any]:
        """The settings that a response depends on. The others may change between starts."""
        return self.model.model_dump(include=_IDENTITY_FIELDS, exclude_none=True)

    @cached_property
    def serialized_identity(self) -> bytes:
        """`identity` as canonical JSON, which is hashed into every journal key."""
        return orjson.dumps(self.identity, option=orjson.OPT_SORT_KEYS)

    @cached_property
    def model_fingerprint(self) -> str:
        """A hash that is equal for routes whose untruncated responses are interchangeable."""
        has_reasoning = bool(self.model.thinking_tokens and self.provider.disable_thinking_fields)
        return compute_digest(self.identity | {"thinking_tokens": has_reasoning})

    @cached_property
    def server_id(self) -> str:
        """An 8-character hash of the model's name and URLs, or of its file's size and mtime."""
        file = Path(self.name).expanduser()
        stat = file.stat() if self.is_embedded and file.is_file() else None
        file_version = stat and (stat.st_size, stat.st_mtime)
        return compute_digest(self.name, sorted(self.urls), file_version)[:8]

    @cached_property
    def deployment_key(self) -> tuple[object, ...]:
        """A key that is equal for roles that share concurrency and rate limits."""
        return self.urls, self.name, self.key_env

    def get_api_key(self) -> str | None:
        """Return the API key, or None if the server needs none.

        Raises:
            InputError: A required key is missing, or is not printable ASCII.
        """
        key = read_secret(self.key_env) if self.key_env else None
        if key and not (key.isascii() and key.isprintable()):
            raise InputError(
                f"{self.key_env} contains non-ASCII or control characters. Copy the API key again."
            )
        if self.key_env and not key and (self.model.api_key_env or not are_private(self.urls)):
            raise InputError(
                f"{self.name} needs an API key. Set {self.key_env} in the environment or in .env."
            )
        return key


class RoutingTable:
    """The routes of the `roles` that a run uses.

    Attributes:
        settings: The run's settings.
        by_role: The routes, sorted by role.
    """

    def __init__(self, settings: Settings, roles: Iterable[str]) -> None:
        self.settings = settings
        self.by_role = {role: resolve_route(settings, role) for role in sorted(roles)}

    @property
    def budget_usd(self) -> float:
        """The `budget` setting, or its default."""
        return DEFAULT_BUDGET_USD if self.settings.budget is None else self.settings.budget

    @property
    def identity(self) -> dict[str, ModelIdentity]:
        """The model settings that the run's results depend on, by role."""
        # No response depends on `context`, but it determines which items are too long.
        identities = {
            role: route.identity | route.model.model_dump(include={"context"}, exclude_none=True)
            for role, route in self.by_role.items()
        }
        return cast(dict[str, ModelIdentity], identities)

    def get_rate_limits(self, route: Route) -> tuple[float | None, float | None]:
        """Return the lowest `rpm` and `tpm` that any role sets for the deployment of `route`."""
        models = [
            other.model
            for other in self.by_role.values()
            if other.deployment_key == route.deployment_key
        ]
        rpm = min((model.rpm for model in models if model.rpm), default=None)
        tpm = min((model.tpm for model in models if model.tpm), default=None)
        return rpm, tpm

    def check_credentials(self) -> None:
        """Raise `InputError` if an API key or a referenced variable is missing."""
        for route in self.by_role.values():
            route.get_api_key()
            SecretStore().expand_variables([*route.urls, route.model.body])

    def get_warnings(self) -> dict[str, str]:
        """Return the report's warnings about the models, by warning name."""
        toy_names = sorted({route.name for route in self.by_role.values() if route.is_toy_model})
        text = (
            f"{' and '.join(toy_names)} is too small to judge news: its figures show only that the "
            "pipeline runs. To use a real model, pass a config file such as --config "
            "configs/deepseek.toml, or --set model.provider=openai --set model.name=gpt-6-luna."
        )
        return {"toy-model": text} if toy_names else {}


def resolve_route(settings: Settings, role: str) -> Route:
    """Return the route of `role`. The role of the table `[models.NAME]` is `model:NAME`.

    Raises:
        InputError: The provider or price is unknown, the model's name or URL is missing, or `body`
            sets a forbidden field.
    """
    model = _merge_model_settings(settings, role)
    provider_name = model.provider or ""
    table = f"roles.{role}" if role in settings.roles else "model"
    if provider_name not in PROVIDERS:
        raise InputError(
            f"{table}.provider is '{provider_name}', which is unknown. "
            f"{suggest_name(provider_name, PROVIDERS)}"
        )
    provider = PROVIDERS[provider_name]
    if reserved_field := next(
        (key for key in _RESERVED_BODY_FIELDS if (model.body or {}).get(key)), None
    ):
        raise InputError(
            f"{table}.body may not set '{reserved_field}', which salf sets. Remove it."
        )
    if provider_name == "embedded":
        model = model.model_copy(update={"name": model.name or DEFAULT_MODEL})
        return Route(model, provider, (), None, prices.PriceSchedule(prices.FREE_RATES))
    if not model.name:
        raise InputError(f"The provider '{provider_name}' needs a model: set {table}.name.")
    if (
        provider_name in _REASONING_EFFORT_PROVIDERS
        and model.name in REASONING_DEFAULTS
        and model.thinking_tokens is None
    ):
        effort, thinking_tokens = REASONING_DEFAULTS[model.name]
        body = {"reasoning_effort": effort, **(model.body or {})}
        model = model.model_copy(update={"body": body, "thinking_tokens": thinking_tokens})
    default_url = (provider_name == "openai" and get_openai_base_url()) or provider.base_url
    urls = tuple(
        url.rstrip("/") for url in model.base_url or ([default_url] if default_url else [])
    )
    if not urls:
        raise InputError(f"The provider '{provider_name}' needs a URL: set {table}.base_url.")
    key_env = model.api_key_env or provider.key_env
    route = Route(model, provider, urls, key_env, select_price(model, urls, table))
    if provider.is_paid or route.is_paid:
        _reject_unbounded_cost_fields(model.body or {}, table)
    return route


def get_openai_base_url() -> str | None:
    """Return the validated value of `OPENAI_API_BASE` or `OPENAI_BASE_URL`, or None."""
    url = read_secret("OPENAI_API_BASE") or read_secret("OPENAI_BASE_URL")
    try:
        return url and (ModelSettings(base_url=[url]).base_url or "")[0]
    except ValueError:
        raise InputError("OPENAI_API_BASE must be an http(s) URL with no login or query.") from None


def _merge_model_settings(settings: Settings, role: str) -> ModelSettings:
    """Return the settings of `role`, with the fields that it inherits from `[model]`."""
    defaults = _infer_provider(settings.model)
    if role.startswith("model:"):
        name = role.removeprefix("model:")
        overrides = settings.models.get(name) or ModelSettings(name=name)
    else:
        overrides = next(
            (model for key, model in settings.roles.items() if key == role), ModelSettings()
        )
    vendor = get_vendor(overrides.name or "")
    # The embedded server and a vendor's own API serve no other vendor's models.
    is_single_vendor = defaults.provider == "embedded" or (
        vendor and defaults.provider in MODEL_VENDORS.values()
    )
    if not defaults.base_url and (overrides.base_url or (overrides.name and is_single_vendor)):
        overrides = _infer_provider(overrides)
    # A role on another service must not inherit this service's settings, above all its API key.
    excluded_fields: set[str] = set()
    if overrides.provider and overrides.provider != defaults.provider:
        excluded_fields |= ModelSettings.model_fields.keys()
    elif overrides.base_url and overrides.base_url != defaults.base_url:
        excluded_fields |= {"api_key_env", "rpm", "tpm"}
    if overrides.name and overrides.name != defaults.name:
        excluded_fields |= {"price", "max_output_tokens"}
    inherited = defaults.model_dump(exclude=excluded_fields, exclude_none=True)
    return ModelSettings(**inherited | overrides.model_dump(exclude_none=True))


def _infer_provider(model: ModelSettings) -> ModelSettings:
    """Return `model` with a missing provider inferred from its URL or its name."""
    name = model.name or ""
    inferred_fields: dict[str, Any] = {"provider": "embedded"}
    if model.provider:
        return model
    if model.base_url:
        inferred_fields = {"provider": detect_provider(model.base_url[0])}
    elif name and not name.endswith(".gguf") and (url := get_openai_base_url()):
        key_env = model.api_key_env or ("OPENAI_API_KEY" if read_secret("OPENAI_API_KEY") else None)
        inferred_fields = {
            "provider": detect_provider(url),
            "base_url": [url],
            "api_key_env": key_env,
        }
    elif name and "/" not in name and not name.endswith(".gguf"):
        inferred_fields = {"provider": get_vendor(name) or "openai"}
    return model.model_copy(update=inferred_fields)


def _reject_unbounded_cost_fields(body: dict[str, Any], table: str) -> None:
    for key in _UNBOUNDED_COST_FIELDS:
        if body.get(key) not in (None, 0, [], "default", "flex") and (key, body[key]) != ("n", 1):
            raise InputError(
                f"With '{key}' in {table}.body, a call could cost more than its reservation, so "
                "the budget cannot be enforced. Remove it. For longer output, set "
                f"{table}.thinking_tokens."
            )
