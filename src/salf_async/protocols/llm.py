"""LLM requests, and the usage estimates that methods declare before a run starts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from salf_async.items import Item

Message = dict[str, Any]  # {"role": ..., "content": ...}, as in the OpenAI chat API


@dataclass(frozen=True, slots=True)
class Request:
    """One chat request. It must not depend on the clock or on the order in which calls finish.

    Attributes:
        messages: The chat messages.
        max_tokens: The output token limit.
        schema: The JSON Schema of the reply. The prompt must also contain the word "JSON".
        may_be_cut: Whether a reply that is truncated at `max_tokens` is still usable.
        shared: The number of leading messages that other requests also send, for prefix caches.
    """

    messages: Sequence[Message]
    max_tokens: int
    schema: Mapping[str, Any] | None = None
    may_be_cut: bool = False
    shared: int = 0


@dataclass(frozen=True, slots=True)
class Demand:
    """A usage estimate: the LLM calls that a method expects to make in one role.

    Attributes:
        role: The model role that receives the calls, such as "judge".
        calls: The maximum number of calls.
        input_tokens: The input tokens of all the calls.
        output_tokens: The output tokens of all the calls.
        waits: The number of sequential calls for one item, which bounds the latency.
        likely: The fraction of the calls that a run is expected to make, from 0 to 1.
        cached_tokens: The part of `input_tokens` that repeats the prefix of an earlier call.
    """

    role: str
    calls: float
    input_tokens: float
    output_tokens: float
    waits: float = 1
    likely: float = 1
    cached_tokens: float = 0


DemandForLimit = Callable[[int], Sequence[Demand]]  # from a --limit to the usage estimates under it


@runtime_checkable
class LlmCaller(Protocol):
    """A detector or probe that calls an LLM, and declares its usage before the run starts."""

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Return the usage estimates for scoring, probing or training on `items` once."""


def estimate_token_count(text: str) -> float:
    """Estimate the tokens in `text` as one for four UTF-8 bytes, which also holds for Chinese."""
    return len(text.encode()) / 4
