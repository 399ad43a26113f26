"""A simulated OpenAI-compatible provider on loopback, with an independent billing ledger.

Its replies are a pure function of the request, so it tests integration, never accuracy.
"""

import asyncio
import contextlib
import random
import re
import threading
import time
from dataclasses import dataclass, field

import orjson
import xxhash

from tests.helpers.caches import PREFIX_CACHES, get_content_blocks

API_KEY = "sk-simulated-0123456789abcdef"
DEFAULT_PRICE = {"input": 0.4, "cached_input": 0.1, "output": 1.6}
_FILLER_BY_IS_CHINESE = {
    False: "The report names no source that a reader could check, and its figures do not agree. ",
    True: "文章没有给出可以核实的信源，几处说法前后也不一致，需要对照常识逐条检验。",
}


def extract_tag(text, tag):
    """Return the content of the first `<tag>` element in `text`, or "" if there is none."""
    start = text.find(f"<{tag}>\n")
    return "" if start < 0 else text[start + len(tag) + 3 : text.index(f"\n</{tag}>", start)]


def get_prompt(body):
    """Return the text of all messages in the request `body`."""
    blocks = (block for message in body["messages"] for block in get_content_blocks(message))
    return "\n\n".join(block["text"] if "text" in block else str(block) for block in blocks)


def classify_task(body):
    """Return the SALF step that `body` requests, a key of `_TASK_MARKERS`, or "other"."""
    prompt_tail = get_prompt(body)[-260:]
    for task, markers in _TASK_MARKERS.items():
        if markers[0] in prompt_tail or markers[1] in prompt_tail:
            return task
    return "other"


_TASK_MARKERS = {
    "verdict": ('"verdict"', '"verdict"'),
    "check": ('"same_claim"', '"same_claim"'),
    "rewrite": ("rewritten article alone", "只回复改写后的文章"),
    "again": ("was rejected", "只回复文章本身"),
    "lesson": ("one lesson", "一条适用于"),
    "distil": ("the playbook alone", "只回复手册"),
}


def format_verdict(is_fake, confidence=80):
    fields = {"reason": "As argued.", "verdict": "fake" if is_fake else "real"}
    return orjson.dumps(fields | {"confidence": confidence}).decode()


def create_default_reply(body):
    """Return a deterministic reply text in the format that `body` requests."""
    prompt, task = get_prompt(body), classify_task(body)
    prompt_hash = xxhash.xxh3_64_intdigest(prompt.encode())
    if task == "verdict":
        return format_verdict(prompt_hash % 2, 55 + prompt_hash % 41)
    if task == "check":
        fields = {"reason": "Compared.", "same_claim": prompt_hash % 10 > 0, "added_facts": False}
        return orjson.dumps(fields | {"similarity": 80 + prompt_hash % 20}).decode()
    is_chinese = not prompt[:20].isascii()
    if task in ("rewrite", "again"):
        text = extract_tag(prompt, "article")
        return (
            text[:-1] + "。！；…"[prompt_hash % 4]
            if is_chinese
            else text[:-1] + ".!;:"[prompt_hash % 4]
        )
    if schema := body.get("response_format", {}).get("json_schema"):
        return orjson.dumps(_create_schema_instance(schema["schema"], prompt_hash)).decode()
    max_tokens = body.get("max_completion_tokens") or body["max_tokens"]
    text = f"{prompt_hash % 10**6} " + _FILLER_BY_IS_CHINESE[is_chinese] * 20
    return text[: max(8, max_tokens * 2 // 3 if is_chinese else max_tokens * 5 // 2)]


def _create_schema_instance(schema, prompt_hash):
    if "enum" in schema:
        return schema["enum"][prompt_hash % len(schema["enum"])]
    if schema["type"] == "object":
        return {
            name: _create_schema_instance(property_schema, prompt_hash)
            for name, property_schema in schema["properties"].items()
        }
    if schema["type"] == "array":
        return [_create_schema_instance(schema["items"], prompt_hash)]
    return {"string": f"Text {prompt_hash % 1000}.", "boolean": True}.get(
        schema["type"], 1 + prompt_hash % 5
    )


def create_error_response(status, message, code=None, headers=None):
    """Return the `(status, JSON, headers)` of an error in OpenAI's format."""
    return status, {"error": {"message": message, "type": code, "code": code}}, headers or {}


@dataclass
class TokenBucket:
    """A rate limit that holds `burst_seconds` of quota, and may be advertised in headers."""

    per_minute: float
    burst_seconds: float = 1.0
    is_advertised: bool = True
    level: float | None = None
    refilled_at: float = 0.0
    consumed_total: float = 0.0

    def get_wait_seconds(self, amount, now):
        """Refill the bucket up to `now`, and return the time until `amount` is available."""
        rate = self.per_minute / 60
        capacity = rate * self.burst_seconds
        refilled_level = (
            capacity if self.level is None else self.level + (now - self.refilled_at) * rate
        )
        self.level, self.refilled_at = min(capacity, refilled_level), now
        return max(0.0, (min(amount, capacity) - self.level) / rate)


@dataclass
class SimulatedProvider:
    """A context manager that serves chat completions on a background thread.

    Attributes:
        reply: A function of the request body. It returns a text, `(status, JSON, headers)`, the
            fault "reset" or "stall", or None for the default reply. `RealisticResponder` is one.
        latency: A function of the provider's random generator that returns seconds.
        caching: "openai" or "deepseek" to simulate that provider's usage fields, prices and prefix
            cache, and to truncate replies at `max_tokens`.
        fault_rate: The fraction of requests that get a random transient fault.
        rate_limits: A `TokenBucket` for each of "requests" and "tokens" that is limited.
        ssl: The server's SSL context, for HTTPS.
        port: The port to listen on; 0 selects a free one.
        record_requests: Whether to append every request body to `requests`.
        ledger: The billed totals: `calls`, `input`, `cached` and `output` tokens, and `usd`.
        throttled_count: The requests that `rate_limits` rejected.
    """

    reply: object = None
    latency: object = None
    caching: str | None = None
    fault_rate: float = 0.0
    rate_limits: dict = field(default_factory=dict)
    ssl: object = None
    port: int = 0
    record_requests: bool = True
    requests: list = field(default_factory=list)
    ledger: dict = field(default_factory=dict)
    throttled_count: int = 0
    in_flight_count: int = 0
    max_in_flight: int = 0
    first_request_at: float | None = None
    last_request_at: float = 0.0

    def __enter__(self):
        self.random = random.Random(0)
        self.ledger = dict.fromkeys(("calls", "input", "cached", "output", "usd"), 0)
        self.connections = set()
        self.cache = self.caching and PREFIX_CACHES[self.caching]()
        self.price = self.cache.price if self.cache else DEFAULT_PRICE
        self.cache_write_tokens = 0
        if self.cache and not self.latency:
            self.latency = lambda _: 0.02  # so that calls sent together are in flight together
        self.loop = create_event_loop()
        create_server = self.loop.create_server(
            lambda: _HttpConnection(self), "127.0.0.1", self.port, ssl=self.ssl, backlog=4096
        )
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        self.server = asyncio.run_coroutine_threadsafe(create_server, self.loop).result()
        self.port = self.server.sockets[0].getsockname()[1]
        self.url = f"{'https' if self.ssl else 'http'}://127.0.0.1:{self.port}/v1"
        return self

    def abort_server(self):
        """Stop listening and drop every connection. Call it on the provider's own thread."""
        self.server.close()
        for connection in list(self.connections):
            connection.abort()

    def __exit__(self, *_):
        self.loop.call_soon_threadsafe(self.abort_server)
        self.loop.call_soon_threadsafe(self.loop.call_later, 0.01, self.loop.stop)
        self.thread.join()
        self.loop.close()

    @property
    def settings(self):
        """The settings that direct every role to this provider."""
        model = {"provider": self.caching or "openai", "name": "simulated", "base_url": self.url}
        prices = {f"model.price.{name}": value for name, value in self.price.items()}
        return {f"model.{name}": value for name, value in model.items()} | prices

    @property
    def flags(self):
        """`settings` as command-line arguments."""
        return [f"--set={key}={value}" for key, value in self.settings.items()]

    def handle_request(self, head, raw_body):
        """Return the response to one request, or the name of a fault."""
        body, now = orjson.loads(raw_body), time.monotonic()
        self.first_request_at, self.last_request_at = self.first_request_at or now, now
        self.last_request_head = head.decode()
        if self.record_requests:
            self.requests.append(body)
        if self.fault_rate and self.random.random() < self.fault_rate:
            return self.random.choice(_FAULTS)
        max_tokens = body.get("max_completion_tokens") or body.get("max_tokens")
        input_tokens = len(raw_body) // 4
        throttle_response, headers = self._apply_rate_limits(
            {"requests": 1, "tokens": max(max_tokens or 0, input_tokens)}, now
        )
        if throttle_response:
            return throttle_response
        text = self.reply(body) if self.reply else None
        if isinstance(text, tuple) or text in ("reset", "stall"):
            return text
        text = create_default_reply(body) if text is None else text
        reply_tokens = len(text.encode()) // 4 + 1
        if self.cache:
            return self._respond_with_cache(body, text, reply_tokens, max_tokens, headers)
        cached_tokens, output_tokens = input_tokens // 256 * 128, min(max_tokens, reply_tokens)
        self._record_charge(input_tokens, cached_tokens, 0, output_tokens)
        return 200, create_completion(text, input_tokens, output_tokens, cached_tokens), headers

    def _respond_with_cache(self, body, text, reply_tokens, max_tokens, headers):
        input_tokens, cached_tokens, cache_write_tokens, store_prefixes = self.cache.look_up_prefix(
            body
        )
        self._record_charge(
            input_tokens, cached_tokens, cache_write_tokens, min(max_tokens, reply_tokens)
        )
        text = text.encode()[: 4 * max_tokens].decode(errors="ignore")
        finish_reason = "length" if reply_tokens > max_tokens else "stop"
        reply = create_completion(
            text, input_tokens, min(max_tokens, reply_tokens), cached_tokens, finish_reason
        )
        if self.caching == "deepseek":
            reply["usage"]["prompt_cache_hit_tokens"] = cached_tokens
        else:
            reply["usage"]["prompt_tokens_details"]["cache_write_tokens"] = cache_write_tokens
        return 200, reply, headers, store_prefixes

    def _record_charge(self, input_tokens, cached_tokens, cache_write_tokens, output_tokens):
        price = self.price
        usd = (input_tokens - cached_tokens - cache_write_tokens) * price[
            "input"
        ] + cached_tokens * price["cached_input"]
        usd += cache_write_tokens * price.get("cache_write", 0) + output_tokens * price["output"]
        self.cache_write_tokens += cache_write_tokens
        for name, amount in zip(
            self.ledger, (1, input_tokens, cached_tokens, output_tokens, usd / 1e6), strict=True
        ):
            self.ledger[name] += amount

    def _apply_rate_limits(self, amounts, now):
        headers = {}
        for unit, bucket in self.rate_limits.items():
            if wait_seconds := bucket.get_wait_seconds(amounts[unit], now):
                self.throttled_count += 1
                retry_headers = (
                    {"retry-after-ms": int(wait_seconds * 1000) + 1} if bucket.is_advertised else {}
                )
                message = f"Rate limit reached for {unit}"
                return create_error_response(429, message, "rate_limit_exceeded", retry_headers), {}
        for unit, bucket in self.rate_limits.items():
            bucket.level -= amounts[unit]
            bucket.consumed_total += amounts[unit]
            if bucket.is_advertised:
                headers[f"x-ratelimit-limit-{unit}"] = int(bucket.per_minute)
                headers[f"x-ratelimit-remaining-{unit}"] = max(0, int(bucket.level))
        return None, headers


def create_completion(
    text, input_tokens=10, output_tokens=5, cached_tokens=0, finish_reason="stop"
):
    """Return the JSON of a chat completion with `text`."""
    usage = {
        "prompt_tokens": input_tokens,
        "completion_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    }
    message = {"role": "assistant", "content": text}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 0,
        "model": "simulated",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached_tokens}},
    }


def create_event_loop():
    with contextlib.suppress(ImportError):
        import uvloop

        return uvloop.new_event_loop()
    return asyncio.new_event_loop()


_FAULTS = [
    create_error_response(429, "Slow down", "rate_limit_exceeded", {"retry-after-ms": 50}),
    create_error_response(503, "Overloaded"),
    (200, None, {}),
    "reset",
    "stall",
]
_CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)


class _HttpConnection(asyncio.Protocol):
    """A minimal HTTP/1.1 server, so that in benchmarks it takes little CPU from its clients."""

    def __init__(self, provider):
        self.provider, self.buffer = provider, b""

    def connection_made(self, transport):
        self.transport = transport
        self.provider.connections.add(transport)

    def connection_lost(self, _):
        self.provider.connections.discard(self.transport)

    def data_received(self, data):
        self.buffer += data
        head, separator, raw_body = self.buffer.partition(b"\r\n\r\n")
        if not separator or len(raw_body) < int(_CONTENT_LENGTH.search(head)[1]):
            return
        self.buffer, provider = b"", self.provider
        response = provider.handle_request(head, raw_body)
        if response == "reset":
            self.transport.abort()
        elif response == "stall":
            self.transport.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            self._send_keep_alive()
        else:
            provider.in_flight_count += 1
            provider.max_in_flight = max(provider.max_in_flight, provider.in_flight_count)
            is_delayed = provider.latency and response[0] == 200
            provider.loop.call_later(
                provider.latency(provider.random) if is_delayed else 0,
                self._send_response,
                *response,
            )

    def _send_keep_alive(self):
        if not self.transport.is_closing():
            self.transport.write(b"1\r\n\n\r\n")
            self.provider.loop.call_later(0.1, self._send_keep_alive)

    def _send_response(self, status, data, headers, store_prefixes=None):
        self.provider.in_flight_count -= 1
        if store_prefixes:
            store_prefixes()
        content = data if isinstance(data, bytes) else b"" if data is None else orjson.dumps(data)
        fields = {"content-type": "application/json", "content-length": len(content), **headers}
        head = f"HTTP/1.1 {status} OK\r\n" + "".join(
            f"{name}: {value}\r\n" for name, value in fields.items()
        )
        if not self.transport.is_closing():
            self.transport.write(head.encode() + b"\r\n" + content)
