"""Storage of a grid's cells: their keys, their records, and lookup.

A cell holds one trial's outcomes, or one detector's scores under one trial, for a span of items.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from salf_async.detectors.targets import Target
from salf_async.evaluation.trial import IndexedOutcomes, Trial
from salf_async.items import Item
from salf_async.protocols import Scores
from salf_async.runtime.run import RunContext
from salf_async.storage import records


@dataclass(frozen=True, slots=True)
class ItemSpan:
    """The consecutive items that one cell covers.

    Attributes:
        start: The index of the first item in the grid.
        items: The items.
        key: The span's part of a cell key. A single item and a batch of one have different keys.
    """

    start: int
    items: Sequence[Item]
    key: str

    @classmethod
    def from_item(cls, index: int, item: Item) -> "ItemSpan":
        """Return the span of the per-item cells of `item`, which is at `index` in the grid."""
        return cls(index, [item], f"item {item.id}")

    @classmethod
    def from_batch(cls, start: int, items: Sequence[Item]) -> "ItemSpan":
        """Return the span of the per-batch cells of `items`, which begin at `start` in the grid."""
        return cls(start, items, f"{start}+{len(items)}")

    def split_into_items(self, trial: Trial | None = None) -> list["ItemSpan"]:
        """Return a span for each item that `trial` applies to, or for each item if it is None."""
        return [
            ItemSpan.from_item(index, item)
            for index, item in enumerate(self.items, self.start)
            if trial is None or trial.applies_to(item)
        ]


class CellStore:
    """The cells of all grids that have one name. The first record under a key is final."""

    def __init__(
        self, run: RunContext, grid_name: str, *, is_reported: bool, stores_cheap_outcomes: bool
    ) -> None:
        """Open the cells of `grid_name`.

        Args:
            run: The run that owns the logs.
            grid_name: The prefix of every cell key.
            is_reported: Whether cells go in the run's results, or else in its memory log.
            stores_cheap_outcomes: Whether to store the outcomes of trials with `is_cheap`.
        """
        self._log = run.results if is_reported else run.memory
        self._run_id, self._grid_name = run.id, grid_name
        self._stores_cheap_outcomes = stores_cheap_outcomes

    def list_unscored_targets(
        self, span: ItemSpan, trial: Trial, targets: Iterable[Target]
    ) -> list[Target]:
        """Return those of `targets` that score `trial` and have no stored scores for `span`."""
        return [
            target
            for target in targets
            if trial.is_scored_by(target)
            and self._build_key(span, trial.name, target.name) not in self._log
        ]

    def is_missing_outcomes(self, span: ItemSpan, trial: Trial) -> bool:
        """Return whether the outcomes of `trial` for `span` are still to be stored."""
        return self._is_stored(trial) and self._build_key(span, trial.name) not in self._log

    def load_scores(self, span: ItemSpan, trial_name: str, target: Target) -> Scores | None:
        """Return the stored scores of `target` under `trial_name` (or `CLEAN`), or None."""
        record = self._log.get_record(self._build_key(span, trial_name, target.name))
        return records.restore_scores(record["scores"][0]) if record else None

    def save_scores(self, span: ItemSpan, record: records.ScoresRecord) -> None:
        """Store `record` as the cell of its detector and its probe for `span`."""
        key = self._build_key(span, record["probe"], record["detector"])
        batch = records.build_batch_record(self._run_id, self._grid_name, scores=[record])
        self._log.add_record(key, batch)

    def load_outcomes(self, span: ItemSpan, trial_name: str) -> IndexedOutcomes | None:
        """Return the stored outcomes of `trial_name`, indexed within `span`, or None."""
        if not (record := self._log.get_record(self._build_key(span, trial_name))):
            return None
        index_by_id = {item.id: index for index, item in enumerate(span.items)}
        rows = ((index_by_id[row["id"]], row) for row in record["rewrites"])
        return [(index, records.restore_outcome(span.items[index], row)) for index, row in rows]

    def save_outcomes(self, span: ItemSpan, trial: Trial, outcomes: IndexedOutcomes) -> None:
        """Store the `outcomes` of `trial` for `span`, unless they are to be regenerated."""
        if not self._is_stored(trial):
            return
        rows = [
            records.build_rewrite_record(span.items[index], trial.name, outcome)
            for index, outcome in outcomes
        ]
        batch = records.build_batch_record(self._run_id, self._grid_name, rewrites=rows)
        self._log.add_record(self._build_key(span, trial.name), batch)

    def _is_stored(self, trial: Trial) -> bool:
        return self._stores_cheap_outcomes or not trial.is_cheap

    def _build_key(self, span: ItemSpan, trial_name: str, target_name: str | None = None) -> str:
        # A cell of outcomes has no detector, and its stored key ends in "/None".
        return f"{self._grid_name}/{span.key}/{trial_name}/{target_name}"
