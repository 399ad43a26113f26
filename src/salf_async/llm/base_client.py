"""Request an LLM response until it is usable. A subclass stores and sends the calls."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import orjson
from xxhash import xxh3_128

from salf_async.errors import ItemFailedError, Status
from salf_async.items import PromptLanguage
from salf_async.llm import chat
from salf_async.llm.call import LlmCall
from salf_async.llm.failures import EMPTY, MALFORMED, TRUNCATED
from salf_async.llm.request_builder import get_request_size
from salf_async.llm.routes import RoutingTable
from salf_async.protocols import Request
from salf_async.storage.journal import ResponseRecord, current_cost_meter
from salf_async.text.language import identify_language

MAX_GENERATIONS = 3  # the billed responses to one request, if each is unusable
_MIN_BYTES_PER_TOKEN = 2.5  # true of nearly all texts
_FAILURE_STATUSES = {
    status.value: status for status in (Status.BLOCKED, Status.TOO_LONG, Status.ERROR)
}
# Cache keys omit a step name's row number, which changes when a row is inserted above it.
# It may follow a file's name (`train-17`), and precede a probe's name (`17~salf`).
_ROW_NUMBER = re.compile(r"\A([^/]*/(?:[^/~]*-)?)\d+(?=[/~#]|\Z)")
_REASONING_TEST_REQUEST = Request([chat.create_user_message("Reply with the word OK.")], 512)


class _UnusableResponseError(Exception):
    """A billed response cannot be used. The message is `TRUNCATED`, `EMPTY` or `MALFORMED`."""


class BaseLlmClient(ABC):
    """The part of an LLM client that is the same inside and outside a run.

    Attributes:
        max_concurrent_items: The number of items to process at once to saturate the servers.
    """

    def __init__(
        self, routes: RoutingTable, render_prompt: Callable[[str, PromptLanguage], str]
    ) -> None:
        self._routes, self._render_prompt = routes.by_role, render_prompt
        self.max_concurrent_items = _get_max_concurrent_items(routes)

    async def ask(self, role: str, step: str, request: Request, parse: Callable[[str], Any]) -> Any:
        """Return the parsed response to `request`.

        An unusable response is requested again, up to `MAX_GENERATIONS` in all: with `max_tokens`
        doubled if it was truncated, and with a format reminder if it was malformed.

        Args:
            role: The model role, which must be in the run's usage estimates.
            step: The step name, `stage/item/...`. It is part of the journal key.
            request: The request.
            parse: Converts the response text, and raises `ValueError` if it is malformed.

        Raises:
            ItemFailedError: The request was blocked or too long, or no response was usable.
            RetryLaterError: Every attempt failed with a transient error.
            Stopped: The budget is exhausted, or the provider fails on every request.
            ModelChangedError: The journalled responses came from a different model.
        """
        route, messages_json = self._routes[role], orjson.dumps(request.messages)
        max_tokens = request.max_tokens + (route.model.thinking_tokens or 0)
        key_hasher = xxh3_128(messages_json)
        cache_key_hasher = key_hasher.copy()
        key_hasher.update(route.serialized_identity)
        cache_key, current_request, keys = "", request, []
        for generation in range(MAX_GENERATIONS):
            key_hasher.update(orjson.dumps((step, max_tokens, request.schema, generation)))
            keys.append(key := key_hasher.hexdigest()[:24].encode())
            record, call = self._get_stored_response(key), None
            if record is None:
                if not cache_key:
                    stable_step = _ROW_NUMBER.sub(r"\1", step)
                    cache_fields = route.model_fingerprint, stable_step, request.schema
                    cache_key_hasher.update(orjson.dumps(cache_fields))
                    cache_key = cache_key_hasher.hexdigest()[:16]
                call = LlmCall(key, cache_key, role, step, route, current_request, max_tokens)
                if not generation:
                    record = await self._find_reusable_response(call, parse)
                record = record or await self._fetch_response(call, messages_json)
            if (usd_by_key := current_cost_meter.get()) is not None:
                usd_by_key[key] = record.get("was", record["paid"])
            if status := _FAILURE_STATUSES.get(record["outcome"]):
                raise await self._create_item_error(role, step, status, record["text"], keys)
            try:
                value = await self._parse_record(role, record, request, parse)
            except _UnusableResponseError as error:
                problem = str(error)
            else:
                if call:
                    self._record_success(call, record)
                return value
            if call:
                await self._record_unusable_response(call, problem)
            if problem == TRUNCATED:
                max_tokens *= 2
            elif problem == MALFORMED:
                current_request = self._add_format_reminder(request)
        reason = f"the {role}'s reply {problem}, {MAX_GENERATIONS} times over"
        raise await self._create_item_error(role, step, Status.NO_VERDICT, reason, keys)

    @abstractmethod
    def _get_stored_response(self, key: bytes) -> ResponseRecord | None:
        """Return the response under the journal key `key`, or None."""

    @abstractmethod
    async def _fetch_response(self, call: LlmCall, messages_json: bytes) -> ResponseRecord:
        """Send `call`, or wait for the response to an identical call in flight."""

    @abstractmethod
    async def _create_item_error(
        self, role: str, step: str, status: Status, reason: str, keys: Sequence[bytes]
    ) -> ItemFailedError:
        """Return the error for a request that failed after the responses under `keys`."""

    async def _find_reusable_response(
        self, call: LlmCall, parse: Callable[[str], Any]
    ) -> ResponseRecord | None:
        """Return a response to `call` that is stored under another key, or None."""
        return None

    def _record_success(self, call: LlmCall, record: ResponseRecord) -> None:  # noqa: B027
        """Handle a usable response that was not stored yet."""

    async def _record_unusable_response(self, call: LlmCall, problem: str) -> None:  # noqa: B027
        """Handle a new response that is `TRUNCATED`, `EMPTY` or `MALFORMED`."""

    async def _parse_record(
        self, role: str, record: ResponseRecord, request: Request, parse: Callable[[str], Any]
    ) -> Any:
        text = record["text"]
        if record["outcome"] == "cut" and (
            not (text and request.may_be_cut) or await self._is_untagged_reasoning(role, record)
        ):
            raise _UnusableResponseError(TRUNCATED)
        if not text:
            raise _UnusableResponseError(EMPTY)
        try:
            return parse(text)
        except ValueError:
            raise _UnusableResponseError(MALFORMED) from None

    async def _is_usable(
        self, call: LlmCall, parse: Callable[[str], Any], record: ResponseRecord
    ) -> bool:
        try:
            await self._parse_record(call.role, record, call.request, parse)
        except _UnusableResponseError:
            return False
        return True

    async def _is_untagged_reasoning(self, role: str, truncated_record: ResponseRecord) -> bool:
        # Some chat templates open `<think>` in the prompt, so a response that is truncated while
        # reasoning has no tag. One journalled test request shows whether this model does that.
        route = self._routes[role]
        if "thought" in truncated_record or route.provider.is_hosted or route.is_toy_model:
            return False
        key, request = route.model_fingerprint[:24].encode(), _REASONING_TEST_REQUEST
        call = LlmCall(key, "", role, "recheck/thinking", route, request, request.max_tokens)
        record = self._get_stored_response(key) or await self._fetch_response(call, b"")
        return "thought" in record or record["outcome"] == "cut"

    def _add_format_reminder(self, request: Request) -> Request:
        """Return `request` with the format reminder appended to its last message."""
        # An identical prompt would usually get the same malformed response.
        *earlier_messages, last_message = request.messages
        if not isinstance(content := last_message["content"], str):
            return request
        language = chat.get_template_language(identify_language(content))
        content += "\n" + self._render_prompt("unreadable", language)
        return replace(request, messages=[*earlier_messages, last_message | {"content": content}])


def _get_max_concurrent_items(routes: RoutingTable) -> int:
    # An item has one or two calls in flight, so one item for each call saturates the servers.
    deployments = {route.deployment_key: route for route in routes.by_role.values()}.values()
    item_count = routes.settings.concurrency or sum(
        route.provider.concurrency * route.replica_count for route in deployments
    )
    if all(route.is_embedded for route in deployments):
        return max(1, item_count // 2)  # more would evict prompts from the server's prefix cache
    return item_count


def describe_truncation_risk(call: LlmCall, messages_json: bytes) -> str:
    """Return the failure reason if the server could silently truncate the prompt, or else ""."""
    if default_context_tokens := call.route.provider.silent_truncation_tokens:
        limit = call.route.model.context or default_context_tokens
        byte_count = get_request_size(messages_json, call.request.messages)
        if byte_count / _MIN_BYTES_PER_TOKEN + call.max_tokens > limit:
            return f"may not fit in {limit} tokens, and the server would cut it without a word"
    return ""
