"""Serialize a request in a provider's variant of the OpenAI chat API."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import orjson

from salf_async.llm.routes import Route
from salf_async.net.errors import ErrorAction, RequestFailure
from salf_async.net.secrets import SecretStore
from salf_async.protocols import Message, Request, estimate_token_count

MAX_IMAGE_TOKENS = 4096  # the assumed upper bound for one video frame
_CACHE_OPTIONS_FIELD = "prompt_cache_options"


class RequestBuilder:
    """Builds the request bodies for `route`, expanding variables in `model.body` with `secrets`."""

    def __init__(self, route: Route, secrets: SecretStore) -> None:
        model, provider = route.model, route.provider
        fields: dict[str, Any] = {"model": route.name, **provider.body}
        if model.provider == "openrouter" and route.is_paid:
            # OpenRouter's upstream prices differ, and none may exceed what the budget assumes.
            max_price = {"prompt": route.rates.input, "completion": route.rates.output}
            fields["provider"] = {**fields["provider"], "max_price": max_price}
        # Unset parameters are omitted, because some models reject even their default values.
        fields |= model.model_dump(include={"temperature", "service_tier"}, exclude_none=True)
        fields |= secrets.expand_variables(model.body or {})
        optional_fields = {} if model.thinking_tokens else dict(provider.disable_thinking_fields)
        if route.sets_breakpoints:
            optional_fields[_CACHE_OPTIONS_FIELD] = {"mode": "explicit"}
        self._optional_field_names = optional_fields.keys() - fields.keys()
        self._fields = optional_fields | fields
        self._max_tokens_field = provider.max_tokens_field
        self._is_embedded = route.is_embedded
        self._merges_messages = not provider.caches_by_message
        self._output_format = model.structured or provider.structured
        self._may_omit_schema = not model.structured
        self._min_cached_tokens = provider.min_cached_tokens or 0

    def build_body(self, request: Request, max_tokens: int, seed: int) -> tuple[bytes, int]:
        """Return the JSON body for `request`, and its size as `get_request_size` counts it.

        Args:
            request: The request.
            max_tokens: The output limit to send.
            seed: The sampling seed, which only the embedded server receives.
        """
        messages, output_format = request.messages, self._output_format
        if self._merges_messages:
            messages = _merge_consecutive_messages(messages)
        elif (
            request.shared
            and _CACHE_OPTIONS_FIELD in self._optional_field_names
            and _CACHE_OPTIONS_FIELD in self._fields
        ):
            min_tokens = self._min_cached_tokens
            messages, shared_tokens = _add_cache_breakpoints(messages, request.shared, min_tokens)
            if shared_tokens >= min_tokens and self._may_omit_schema:
                output_format = "json_object"  # a schema precedes the prefix, causing a cache miss
        fields = {**self._fields, "messages": messages, self._max_tokens_field: max_tokens}
        if self._is_embedded:
            fields["seed"] = seed
        if (schema := request.schema) and output_format == "json_schema":
            schema = _add_schema_bounds(schema, max_tokens) if self._is_embedded else schema
            json_schema = {"name": "reply", "strict": True, "schema": schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        elif schema and output_format == "json_object":
            fields["response_format"] = {"type": "json_object"}
        body = orjson.dumps(fields)
        return body, get_request_size(body, request.messages)

    def drop_rejected_fields(self, failure: RequestFailure, body: bytes) -> bool:
        """Stop sending the optional fields of `body` that `failure` names.

        Optional fields are those that the user did not set. Whether a model accepts them is known
        only by trying: a deployment's name does not show whether it reasons, or how it caches.

        Returns:
            Whether any field was rejected, so that the request should be rebuilt and retried.
        """
        if failure.rule.action not in (ErrorAction.STOP, ErrorAction.REJECTED):
            return False
        description = failure.description.replace("prompt_cache_breakpoint", _CACHE_OPTIONS_FIELD)
        rejected_names = [
            name
            for name in self._optional_field_names
            if name in description and f'"{name}":'.encode() in body
        ]
        for name in rejected_names:
            self._fields.pop(name, None)
        return bool(rejected_names)


def get_request_size(body: bytes, messages: Sequence[Message]) -> int:
    """Return the length of `body`, counting each image in `messages` as `MAX_IMAGE_TOKENS`."""
    if b'"image_url"' not in body:
        return len(body)
    contents = [message["content"] for message in messages]
    blocks = [block for content in contents if not isinstance(content, str) for block in content]
    urls = [block["image_url"]["url"] for block in blocks if "image_url" in block]
    return len(body) - sum(map(len, urls)) + MAX_IMAGE_TOKENS * len(urls)


def _add_cache_breakpoints(
    messages: Sequence[Message], shared_count: int, min_cached_tokens: int
) -> tuple[list[Message], float]:
    """Return `messages` with breakpoints in the shared prefix, and that prefix's token count."""
    # A cached prefix matches only at a breakpoint of this request, so every message gets one.
    marked_messages, token_count = list(messages), 0.0
    for index, message in enumerate(messages[:shared_count]):
        if isinstance(text := message["content"], str):
            token_count += estimate_token_count(text)
            # The count is approximate, and a breakpoint on too short a prefix is free.
            if token_count >= min_cached_tokens / 2 and message["role"] != "assistant":
                marker = {"prompt_cache_breakpoint": {"mode": "explicit"}}
                content = [{"type": "text", "text": text, **marker}]
                marked_messages[index] = message | {"content": content}
    return marked_messages, token_count


def _merge_consecutive_messages(messages: Sequence[Message]) -> list[Message]:
    # The chat templates of open models may reject two consecutive user messages.
    merged_messages = []
    for role, group in groupby(messages, itemgetter("role")):
        contents = [message["content"] for message in group]
        if all(isinstance(content, str) for content in contents):
            contents = ["\n\n".join(contents)]
        merged_messages += [{"role": role, "content": content} for content in contents]
    return merged_messages


def _add_schema_bounds(schema: Mapping[str, Any], max_tokens: int) -> dict[str, Any]:
    # Without `maxLength`, small models extend a string until `max_tokens` truncates the JSON.
    bounds = {"string": {"maxLength": max_tokens // 3}, "integer": {"minimum": 0, "maximum": 100}}
    properties = {
        name: field if "enum" in field else bounds.get(str(field.get("type")), {}) | field
        for name, field in schema.get("properties", {}).items()
    }
    return {**schema, "properties": properties}
