"""Optional capabilities of a probe that change how its trials are built and estimated."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from salf_async.items import Item
from salf_async.protocols import Detector, Probe


@runtime_checkable
class RequiresCorpus(Protocol):
    """A probe that adds the text of real items to its inputs."""

    def set_corpus(self, train: Sequence[Item], evaluated: Sequence[Item], /) -> bool:
        """Take the real texts from `train`, or else from `evaluated`. Return whether any exist."""


@runtime_checkable
class HasQueryBudget(Protocol):
    """A probe with a query budget of its own, whose queries may be longer than the items."""

    def get_query_budget(self, target: Detector, /) -> int:
        """Return the maximum number of texts that `target` scores in the search for one item."""

    def list_worst_case_queries(self, target: Detector, items: Sequence[Item], /) -> list[Item]:
        """Return the longest texts that `target` can be sent for `items`, for a cost estimate."""


@runtime_checkable
class SupportsRequery(Protocol):
    """A probe with a variant for a noisy target, and a re-query control to compare it with."""

    def with_requery(self) -> Probe:
        """Return the variant whose final text is one that no cache has scored."""

    def build_control(self, name: str, /) -> Probe:
        """Return the re-query control of this probe, which the user named `name`."""


@runtime_checkable
class ControlProbe(Protocol):
    """A probe that changes no word, and measures how many predictions noise alone flips."""

    name: str
    controlled_probe_name: str
