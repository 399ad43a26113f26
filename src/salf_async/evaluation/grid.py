"""The evaluation loop: every detector under every trial, in cells that survive a stopped run."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from salf_async.detectors.targets import Target
from salf_async.errors import RetryLaterError
from salf_async.evaluation.evaluation_set import EvaluationSet
from salf_async.evaluation.grid_executors import BatchExecutor, ItemExecutor
from salf_async.evaluation.grid_steps import (
    CleanScores,
    collect_outcomes,
    score_clean_items,
)
from salf_async.evaluation.grid_store import CellStore, ItemSpan
from salf_async.evaluation.trial import IndexedOutcomes, Trial
from salf_async.items import Item
from salf_async.protocols import Scores
from salf_async.runtime.run import RunContext
from salf_async.storage.records import MAIN_EVALUATION_SET, PlanRecord

# Above this, the texts of cheap probes would fill a disk, and they can be regenerated.
MAX_ITEMS_WITH_STORED_TEXTS = 20_000
_BATCH_SIZE_RANGE = (500, 10_000)
_MAX_BATCH_CHARACTERS = 20_000_000


class Grid:
    """The scores of detectors on a list of items, clean and under each trial.

    Grids with the same name share their cells, so a later grid may add detectors or trials.
    """

    def __init__(
        self,
        run: RunContext,
        items: Sequence[Item],
        targets: Sequence[Target],
        trials: Sequence[Trial] = (),
        *,
        name: str = MAIN_EVALUATION_SET,
        is_reported: bool = True,
        scores_clean_items: bool = True,
    ) -> None:
        """Define a grid. Nothing is computed yet.

        Args:
            run: The run that stores the cells.
            items: The clean items.
            targets: The detectors, with distinct names.
            trials: The trials, with distinct names. A control follows the trial that it controls.
            name: The name of the evaluation set, which prefixes every cell key.
            is_reported: Whether the cells go in the results. If not, as for a hardening candidate
                on validation items, they go in the run's memory log.
            scores_clean_items: If False, the detectors score only under the trials.
        """
        self._run, self._items, self._trials = run, items, trials
        self._batches = _split_into_batches(items)
        self._store = CellStore(
            run, name, is_reported=is_reported, stores_cheap_outcomes=_can_store_texts(items)
        )
        self._llm_trials = [trial for trial in trials if trial.calls_llm]
        # An attacked local detector also scores per item, so that a stopped run has its metrics.
        per_item_targets = [
            target
            for target in targets
            if any(target.calls_llm or trial.is_attack_on(target) for trial in self._llm_trials)
        ]
        self._per_item_names = {target.name for target in per_item_targets}
        self._item_executor = ItemExecutor(
            self._store, per_item_targets, self._llm_trials, scores_clean_items=scores_clean_items
        )
        self._batch_executor = BatchExecutor(
            self._store, targets, trials, per_item_targets, scores_clean_items=scores_clean_items
        )
        self._clean_scores: list[CleanScores] = []  # of each batch, once every cell is filled

    async def fill_cells(self, label: str = "Testing") -> None:
        """Compute and store every missing cell, under the progress label `label`.

        Raises:
            RetryLaterError: If an item or a batch must be retried, once the others have run.
        """
        per_item_scores: list[CleanScores] = []
        if self._llm_trials:
            spans = [ItemSpan.from_item(index, item) for index, item in enumerate(self._items)]
            fill_item = self._item_executor.fill_item
            per_item_scores = await self._run.map_concurrently(spans, fill_item, label)
        clean_scores, retry_error = [], None
        with self._run.track_progress(label, len(self._items) * (1 + len(self._trials))) as advance:
            for batch in self._batches:
                scores = per_item_scores[batch.start : batch.start + len(batch.items)]
                try:
                    clean_scores.append(
                        await self._batch_executor.fill_batch(batch, scores, advance)
                    )
                except RetryLaterError as error:
                    retry_error = error
        if retry_error:
            raise retry_error
        self._clean_scores = clean_scores

    async def get_scores(self, target: Target, trial: Trial | None = None) -> Scores:
        """Return the scores of `target`.

        Args:
            target: A detector of the grid.
            trial: A trial that `target` scores, which requires `fill_cells` first. If None, the
                clean scores are returned, and any that are missing are computed.

        Returns:
            A score for each item, or for each of `get_outcomes(trial)`.
        """
        if trial is None and self._clean_scores and target.name in self._clean_scores[0]:
            return Scores.concatenate([scores[target.name] for scores in self._clean_scores])
        spans = self._batches
        if target.name in self._per_item_names and (trial is None or trial.calls_llm):
            spans = [span for batch in spans for span in batch.split_into_items(trial)]
        parts = []
        for span in spans:
            if trial is None:
                parts.append(await score_clean_items(self._store, span, target))
            else:
                scores = self._store.load_scores(span, trial.name, target)
                assert scores, f"{target.name} has not scored '{trial.name}'; call fill_cells first"
                parts.append(scores)
        return Scores.concatenate(parts)

    async def get_outcomes(self, trial: Trial) -> IndexedOutcomes:
        """Return the outcomes of `trial`, indexed within the grid. Call `fill_cells` first."""
        return [
            (batch.start + index, outcome)
            for batch in self._batches
            for index, outcome in await collect_outcomes(self._store, batch, trial)
        ]


class PlanFields(TypedDict, total=False):
    """The optional keys of `PlanRecord` that a caller of `run_evaluation` supplies."""

    hardened: tuple[str, str]
    not_tried: list[str]
    subject: str
    compared: bool


async def run_evaluation(
    run: RunContext,
    eval_set: EvaluationSet,
    targets: Sequence[Target],
    trials: Sequence[Trial] = (),
    label: str = "Testing",
    name: str = MAIN_EVALUATION_SET,
    **plan_fields: Unpack[PlanFields],
) -> Grid:
    """Write the plan of an evaluation set to the results, and fill its grid.

    Args:
        run: The run.
        eval_set: The items to evaluate on.
        targets: The fitted detectors, with distinct names.
        trials: The trials, with distinct names.
        label: The progress label.
        name: The name of the evaluation set in the report.
        **plan_fields: Further keys of the plan.

    Returns:
        The filled grid.
    """
    thresholds = {target.name: target.detector.threshold for target in targets}
    probe_plans = [trial.plan for trial in trials]
    plan: PlanRecord = {**eval_set.build_plan(thresholds, probe_plans, name), **plan_fields}
    store_texts = _can_store_texts(eval_set.items)
    eval_set.write_plan(run, plan, store_texts=store_texts)
    if trials and not store_texts:
        run.results.add_note(
            "texts",
            f"Above {MAX_ITEMS_WITH_STORED_TEXTS:,} items a run keeps the free probes' scores, "
            "not texts.",
        )
    grid = Grid(run, eval_set.items, targets, trials, name=name)
    await grid.fill_cells(label)
    return grid


def _can_store_texts(items: Sequence[Item]) -> bool:
    return len(items) <= MAX_ITEMS_WITH_STORED_TEXTS


def _split_into_batches(items: Sequence[Item]) -> list[ItemSpan]:
    """Return batches that are small enough for memory, and large enough to occupy a cluster."""
    mean_length = sum(len(item.text) for item in items) // max(1, len(items)) + 1
    min_size, max_size = _BATCH_SIZE_RANGE
    size = max(min_size, min(len(items) // 10, max_size, _MAX_BATCH_CHARACTERS // mean_length))
    return [
        ItemSpan.from_batch(start, items[start : start + size])
        for start in range(0, len(items), size)
    ]
