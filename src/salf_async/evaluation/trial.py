"""A trial: a probe bound to its target, or a set of imported rewrites."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from salf_async.detectors.targets import Target
from salf_async.items import Item
from salf_async.oracle import Oracle
from salf_async.protocols import Outcome
from salf_async.storage.records import ProbePlan

IndexedOutcomes = list[tuple[int, Outcome]]  # each outcome with the index of its parent item


class RewriteFunction(Protocol):
    """The function that produces a trial's outcomes."""

    def __call__(
        self, items: Sequence[Item], oracle: Oracle | None = None
    ) -> Awaitable[IndexedOutcomes]:
        """Rewrite `items`. If `oracle` is None, a probe that needs an oracle creates its own."""


@dataclass(frozen=True)
class Trial:
    """One test condition, which becomes one row of the report.

    Attributes:
        plan: The stored description: its name, its target, and the items and detectors it covers.
        rewrite: Produces the outcomes. For a control, it is that of the controlled trial.
        is_cheap: Its outcomes are regenerated faster than they would be stored.
        calls_llm: `rewrite` calls an LLM, so the grid runs it per item.
        is_diagnostic: It is only a point of comparison, so hardening does not train on it.
        is_imported: Its outcomes come from a file or another run, and may hold more than a text.
        control: For a control, maps each outcome of the trial `plan["control_of"]` to its own.
    """

    plan: ProbePlan
    rewrite: RewriteFunction
    is_cheap: bool = False
    calls_llm: bool = False
    is_diagnostic: bool = False
    is_imported: bool = False
    control: Callable[[Item, Outcome, Oracle], Awaitable[Outcome]] | None = None

    @property
    def name(self) -> str:
        return self.plan["name"]

    @cached_property
    def _item_ids(self) -> frozenset[str] | None:
        return frozenset(self.plan["ids"]) if "ids" in self.plan else None

    def applies_to(self, item: Item) -> bool:
        """Return whether this trial rewrites `item`."""
        return self._item_ids is None or item.id in self._item_ids

    def is_scored_by(self, target: Target) -> bool:
        """Return whether `target` scores this trial's outcomes."""
        return target.name in self.plan.get("detectors", [target.name])

    def is_attack_on(self, target: Target) -> bool:
        """Return whether this trial's outcomes were searched or evolved against `target`."""
        return target.name == self.plan["against"]
