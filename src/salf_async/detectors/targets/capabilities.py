"""The capability of a detector whose training has its own LLM usage."""

from collections.abc import Sequence
from typing import Protocol, Self, runtime_checkable

from salf_async.items import Item
from salf_async.protocols import Demand, Detector


@runtime_checkable
class LlmTrainable(Detector, Protocol):
    """A trainable detector whose training calls an LLM differently than its scoring does."""

    def reset_training(self) -> Self:
        """Return an untrained copy, whose `demand` estimates scoring after `fit`."""

    def estimate_training_usage(self, train: Sequence[Item], valid: Sequence[Item]) -> list[Demand]:
        """Return an upper bound on the calls of `fit(train, valid)`."""
