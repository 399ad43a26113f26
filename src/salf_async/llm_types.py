"""The JSON shapes of a run's LLM cost estimate and of its models' identity."""

from typing import Any, NotRequired, TypedDict


class CostEstimate(TypedDict):
    """The LLM usage of a run, estimated before any request is sent.

    The upper bound assumes that every round runs and that no prompt prefix is cached.

    Attributes:
        calls: The upper bound on the number of calls.
        input_tokens: The input tokens of those calls.
        output_tokens: The output tokens of those calls.
        usd: The cost of those calls.
        likely_calls: The expected number of calls.
        likely_usd: The expected cost, at most `usd`.
        seconds: The duration of the expected calls.
    """

    calls: int
    input_tokens: int
    output_tokens: int
    usd: float
    likely_calls: int
    likely_usd: float
    seconds: float


class DryRunEstimate(CostEstimate):
    """The output of `--dry-run`.

    Attributes:
        queries: The upper bound on detector queries, for a command that runs probes.
    """

    queries: NotRequired[int]


class ModelIdentity(TypedDict, total=False):
    """The fields of `settings.Model` that a run's results depend on. Unset fields are absent."""

    provider: str
    name: str
    temperature: float
    structured: str
    thinking_tokens: int
    body: dict[str, Any]
    context: int
