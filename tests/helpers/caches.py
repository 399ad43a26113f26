"""The prefix caches of OpenAI and DeepSeek, as their guides describe them. Nothing expires.

`look_up_prefix(body)` returns the input, cached and cache-write token counts, and a function that
stores the request's prefixes. The provider calls that function when it responds, so concurrent
requests share no prefix.
"""

import orjson
import xxhash

_MESSAGE_OVERHEAD_TOKENS = 4


def get_content_blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class OpenAiCache:
    """From GPT-5.6: a prefix of 1,024 tokens or more matches at a breakpoint, and only there."""

    price = {"input": 0.10, "cached_input": 0.01, "cache_write": 0.125, "output": 0.50}  # noqa: RUF012

    def __init__(self):
        self.stored_keys = set()

    def look_up_prefix(self, body):
        # A schema is put before the first message, so it is part of every prefix.
        schema = body.get("response_format", {}).get("json_schema")
        schema_json = orjson.dumps(schema) if schema else b""
        hasher, input_tokens, breakpoints = xxhash.xxh3_64(schema_json), len(schema_json) // 4, []
        for message in body["messages"]:
            input_tokens += _MESSAGE_OVERHEAD_TOKENS
            for block in get_content_blocks(message):
                text = block.get("text", "").encode()
                hasher.update(message["role"].encode() + text)
                input_tokens += len(text) // 4
                if "prompt_cache_breakpoint" in block:
                    breakpoints.append((input_tokens, hasher.intdigest()))
        if body.get("prompt_cache_options", {}).get("mode") != "explicit":
            breakpoints.append((input_tokens, hasher.intdigest()))
        breakpoints = [(tokens, key) for tokens, key in breakpoints if tokens >= 1024]
        cached_tokens = max(
            (tokens for tokens, key in breakpoints[-80:] if key in self.stored_keys), default=0
        )
        cache_write_tokens = breakpoints[-1][0] - cached_tokens if breakpoints else 0
        return (
            input_tokens,
            cached_tokens,
            cache_write_tokens,
            lambda: self.stored_keys.update(key for _, key in breakpoints[-4:]),
        )


class DeepSeekCache:
    """A prefix is stored once it ends a request or two requests have shared it. Writes are free.

    The guide's third rule, which stores prefixes of long texts at an unspecified interval,
    is omitted. The prices are those of peak hours.
    """

    price = {"input": 0.30, "cached_input": 0.006, "output": 1.20}  # noqa: RUF012
    _BLOCK_TOKENS = 64

    def __init__(self):
        self.seen_keys, self.stored_keys = set(), set()

    def look_up_prefix(self, body):
        text = b"".join(
            message["role"].ljust(4 * _MESSAGE_OVERHEAD_TOKENS).encode()
            + block.get("text", "").encode()
            for message in body["messages"]
            for block in get_content_blocks(message)
        )
        hasher, keys, block_bytes = xxhash.xxh3_64(), [], 4 * self._BLOCK_TOKENS
        for end in range(block_bytes, len(text) + 1, block_bytes):
            hasher.update(text[end - block_bytes : end])
            keys.append(hasher.intdigest())
        block_count = max(
            (count for count, key in enumerate(keys, 1) if key in self.stored_keys), default=0
        )

        def store_prefixes():
            self.stored_keys.update([key for key in keys if key in self.seen_keys][-1:], keys[-1:])
            self.seen_keys.update(keys)

        return len(text) // 4, block_count * self._BLOCK_TOKENS, 0, store_prefixes


PREFIX_CACHES = {"openai": OpenAiCache, "deepseek": DeepSeekCache}
