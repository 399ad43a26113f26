"""The two executors of a grid: per item for LLM probes, and per batch for everything else.

Both follow one sequence: score the clean items, and then for each trial generate its outcomes and
score them. A cell that is already stored is skipped, which is how a run resumes.
"""

from collections.abc import Sequence

from salf_async.detectors.targets import Target
from salf_async.errors import RetryLaterError
from salf_async.evaluation.grid_steps import (
    CleanScores,
    build_oracle,
    collect_outcomes,
    generate_outcomes,
    score_clean_items,
    score_outcomes,
)
from salf_async.evaluation.grid_store import CellStore, ItemSpan
from salf_async.evaluation.trial import IndexedOutcomes, Trial
from salf_async.protocols import ProgressCallback, Scores
from salf_async.runtime.scheduler import gather_all


class ItemExecutor:
    """Runs the LLM trials on one item at a time, so that no call waits for a slower item's."""

    def __init__(
        self,
        store: CellStore,
        targets: Sequence[Target],
        trials: Sequence[Trial],
        *,
        scores_clean_items: bool,
    ) -> None:
        """Prepare to run the LLM `trials`, and to score them with `targets` concurrently."""
        self._store, self._targets, self._trials = store, targets, trials
        self._clean_targets = targets if scores_clean_items else []

    async def fill_item(self, span: ItemSpan) -> CleanScores:
        """Fill the cells of the one item in `span`, and return its clean scores."""
        store, clean_scores = self._store, await self._score_clean_item(span)
        earlier_outcomes: dict[str, IndexedOutcomes] = {}
        for trial in self._trials:
            if not trial.applies_to(span.items[0]):
                continue
            targets = store.list_unscored_targets(span, trial, self._targets)
            if not (targets or store.is_missing_outcomes(span, trial)):
                continue
            oracle = build_oracle(span, trial, self._targets, clean_scores)
            outcomes = await generate_outcomes(store, span, trial, oracle, earlier_outcomes)
            earlier_outcomes[trial.name] = outcomes
            await gather_all(
                *(
                    score_outcomes(store, span, trial, target, outcomes, oracle, clean_scores)
                    for target in targets
                )
            )
        return clean_scores

    async def _score_clean_item(self, span: ItemSpan) -> CleanScores:
        if not self._clean_targets:
            return {}
        # The first detector runs alone, so that the others hit the provider's prefix cache.
        first_target, *other_targets = self._clean_targets
        scores = [await score_clean_items(self._store, span, first_target)]
        scores += await gather_all(
            *(score_clean_items(self._store, span, target) for target in other_targets)
        )
        return dict(zip((target.name for target in self._clean_targets), scores, strict=True))


class BatchExecutor:
    """Fills what `ItemExecutor` has left, in batches, which suit vectorized code and clusters."""

    def __init__(
        self,
        store: CellStore,
        targets: Sequence[Target],
        trials: Sequence[Trial],
        per_item_targets: Sequence[Target],
        *,
        scores_clean_items: bool,
    ) -> None:
        """Prepare to run `trials`. `per_item_targets` have scored the clean and the LLM cells."""
        self._store, self._targets, self._trials = store, targets, trials
        self._clean_targets = targets if scores_clean_items else []
        self._per_item_names = {target.name for target in per_item_targets}
        self._per_batch_targets = [
            target for target in targets if target.name not in self._per_item_names
        ]
        self._controlled_names = {trial.plan["control_of"] for trial in trials if trial.control}

    async def fill_batch(
        self, batch: ItemSpan, per_item_scores: Sequence[CleanScores], advance: ProgressCallback
    ) -> CleanScores:
        """Fill the cells of `batch`.

        Args:
            batch: The items.
            per_item_scores: What `ItemExecutor` returned for each of them, if it ran.
            advance: Called with the batch size after the clean scores, and after each trial.

        Returns:
            The clean scores of `batch`.

        Raises:
            RetryLaterError: If a cell must be retried. If it is a trial's, the other trials have
                run. If it holds clean scores, no trial has, because the probes need those.
        """
        clean_scores = {
            target.name: Scores.concatenate([scores[target.name] for scores in per_item_scores])
            if target.name in self._per_item_names
            else await score_clean_items(self._store, batch, target)
            for target in self._clean_targets
        }
        advance(len(batch.items))
        earlier_outcomes: dict[str, IndexedOutcomes] = {}
        retry_error = None
        for trial in self._trials:
            try:
                if trial.calls_llm:
                    await self._score_llm_trial(batch, trial, clean_scores)
                else:
                    await self._run_trial(batch, trial, clean_scores, earlier_outcomes)
            except RetryLaterError as error:
                retry_error = error
            advance(len(batch.items))
        if retry_error:
            raise retry_error
        return clean_scores

    async def _run_trial(
        self,
        batch: ItemSpan,
        trial: Trial,
        clean_scores: CleanScores,
        earlier_outcomes: dict[str, IndexedOutcomes],
    ) -> None:
        store = self._store
        targets = store.list_unscored_targets(batch, trial, self._targets)
        if not (targets or store.is_missing_outcomes(batch, trial)):
            return
        oracle = build_oracle(batch, trial, self._targets, clean_scores)
        outcomes = await generate_outcomes(store, batch, trial, oracle, earlier_outcomes)
        if trial.name in self._controlled_names:  # the texts of any other trial are released
            earlier_outcomes[trial.name] = outcomes
        for target in targets:
            await score_outcomes(store, batch, trial, target, outcomes, oracle, clean_scores)

    async def _score_llm_trial(
        self, batch: ItemSpan, trial: Trial, clean_scores: CleanScores
    ) -> None:
        store = self._store
        if not (targets := store.list_unscored_targets(batch, trial, self._per_batch_targets)):
            return
        # Outcomes hold whole debates, so they are read a batch at a time, not kept for every item.
        outcomes = await collect_outcomes(store, batch, trial)
        for target in targets:
            await score_outcomes(store, batch, trial, target, outcomes, None, clean_scores)
