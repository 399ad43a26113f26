"""The interfaces of probes, searches and selectors."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, runtime_checkable

from salf_async import settings
from salf_async.errors import Status
from salf_async.items import Item
from salf_async.protocols.context import Context
from salf_async.protocols.detectors import Detector
from salf_async.protocols.llm import Demand
from salf_async.protocols.results import ResultTable
from salf_async.protocols.scores import Scores
from salf_async.tags import ProbeTags

T = TypeVar("T")


class Edit(NamedTuple):
    """One token inserted, deleted or replaced.

    Attributes:
        kind: The transformation, such as "typo", "homophone", "added" or "dropped".
        start: The character offset in the original text at which `old` begins.
        end: The offset at which `old` ends, exclusive.
        old: The removed text.
        new: The inserted text.
    """

    kind: str
    start: int
    end: int
    old: str
    new: str


@dataclass(frozen=True, slots=True)
class Outcome:
    """The result of applying a probe to one item.

    Attributes:
        derived: The synthetic item, or None if the item keeps its text.
        status: Whether the probe finished, or why it failed.
        reason: The explanation of a failure.
        queries: The number of texts that the target scored for this item.
        edits: The edits in the order made, from a probe that counts them.
        rounds: A record of each round, from an iterative probe, for `salf show`.
    """

    derived: Item | None
    status: Status = Status.DONE
    reason: str = ""
    queries: int = 0
    edits: Sequence[Edit] = ()
    rounds: Sequence[Mapping[str, Any]] = ()


class TargetOracle(Protocol):
    """A probe's only access to its target: batched, cached, counted and within a query budget.

    Attributes:
        detector: The target.
        threshold: The target's decision threshold.
        query_budget: The maximum `query_count`, or None for no limit. A probe may set it.
        query_count: The number of texts that the target has scored.
        query_counts_by_item: `query_count`, by the `root_id` of the scored items.
    """

    detector: Detector
    threshold: float
    query_budget: int | None
    query_count: int
    query_counts_by_item: Counter[str]

    async def score(self, items: Sequence[Item]) -> Scores:
        """Score `items`, with one call to the target for the texts that it has not scored yet.

        Raises:
            QueryBudgetExceededError: If the new texts would exceed `query_budget`.
        """

    def cache_scores(self, items: Sequence[Item], scores: Scores) -> None:
        """Add the known `scores` of `items` to the cache, without counting queries."""

    def count_queries(self, items: Sequence[Item]) -> None:
        """Count one query for each of `items`, which a probe sent through a capability."""

    def get_capability(self, capability: Callable[..., T], /) -> T | None:
        """Return the target as the protocol `capability`, or None if it does not implement it."""


class AttackMethod:
    """The base class of probes and searches, which are constructed as `Class(context, options)`.

    Attributes:
        Options: The class of its settings.
        capability_tags: Its declared properties. A probe may instead set `blind = True`, which
            declares `target_independent`.
        fingerprint: A value that changes whenever a dependency other than its options does.
        edit_budget: The maximum number of edits to one item, if it counts edits.
    """

    Options: ClassVar[type[settings.Options]] = settings.Options
    capability_tags = ProbeTags()
    fingerprint = ""
    edit_budget: int | None = None

    def __init__(self, context: Context, options: Any) -> None:
        self.context = context
        self.options = options

    def validate_target(self, target: Detector, train: Sequence[Item]) -> list[Demand]:
        """Check that this method can attack `target`, before the run starts.

        Args:
            target: The detector to attack.
            train: The training items that a search would use.

        Returns:
            The usage estimates of the search.

        Raises:
            InputError: If `target` lacks a capability that this method needs.
        """
        return []

    def count_max_queries(self, target: Detector, items: Sequence[Item]) -> int:
        """Return the most texts that `target` scores for `items`, excluding the final scoring."""
        return 0


class Probe(AttackMethod):
    """A method that rewrites items in order to test a detector."""

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        """Rewrite `items`. The result depends on the items and the seed, and never on timing.

        Args:
            items: The items to rewrite.
            target: The only access to the detector under attack.

        Returns:
            One outcome for each item, in their order.
        """
        raise NotImplementedError

    def get_training_variant(self) -> "Probe":
        """Return the probe whose rewrites are trained on. It must treat both classes alike."""
        return self


@runtime_checkable
class SupportsControl(Protocol):
    """A probe that queries until a prediction flips, which score noise alone would also achieve."""

    async def run_control(self, item: Item, outcome: Outcome, target: TargetOracle) -> Outcome:
        """Re-query `target` on the unchanged `item`, with as many attempts as `outcome` had."""


@dataclass(frozen=True, slots=True)
class SearchResult:
    """The output of a search: the probes to apply, by name, and tables for the report."""

    probes: Mapping[str, Probe]
    tables: Sequence[ResultTable] = ()


class Search(AttackMethod):
    """A method that first analyses its target on training data, and then yields probes."""

    async def find_probes(self, train: Sequence[Item], target: TargetOracle) -> SearchResult:
        """Query `target` on the training items `train`, and return the probes to apply."""
        raise NotImplementedError


class Selector(Protocol):
    """A method that chooses which items to label next."""

    async def select(self, pool: Sequence[Item], k: int, labelled: Sequence[Item]) -> list[int]:
        """Choose items to label.

        Args:
            pool: The candidates. Their labels are never read.
            k: The number of items to choose.
            labelled: The items that are labelled already.

        Returns:
            Indexes into `pool`, best first.
        """
