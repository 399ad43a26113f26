"""The search method for many items: rounds of batched queries, with one shared surrogate."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
from anyio import to_thread
from numpy.typing import NDArray

from salf_async.items import Item, Label
from salf_async.probes.aimed.candidates import CandidateGenerator
from salf_async.probes.aimed.edit_planner import EditPlan, EditPlanner
from salf_async.probes.aimed.features import EditKind
from salf_async.probes.aimed.insertion_candidates import InsertionPool, InsertionShortlist
from salf_async.probes.aimed.item_search import ItemSearch, list_edits
from salf_async.probes.aimed.margin_scaler import MarginScaler
from salf_async.probes.aimed.query_history import Observation, QueryHistory
from salf_async.probes.aimed.surrogate import Surrogate
from salf_async.probes.aimed.tokenized_text import TokenizedText
from salf_async.probes.aimed.transformations import Transformation
from salf_async.probes.local_stage import find_local_answers
from salf_async.probes.noise_control import measure_score_noise
from salf_async.protocols import Floats, Outcome, ProgressCallback, TargetOracle
from salf_async.text.language import identify_item_language

_MAX_BATCH_QUERIES, _MAX_BATCH_ITEMS = 512, 128  # the surrogate is updated after each batch
_MIN_ROUNDS = 8  # an item's queries per round double, up to its query budget divided by this
_MAX_NOISE_ITEMS = 24  # items that are queried twice to measure score noise
_SCALE_DECAY = 0.7  # per round, of the sums that estimate an item's margin scale
_SCALE_PRIOR_WEIGHT = 20  # shrinks that estimate towards the batch's scale
_POOL_KINDS = frozenset({EditKind.ADDED, EditKind.SEPARATOR, EditKind.SWAPPED})


class BatchSearch:
    """Attacks items together. Nothing depends on timing, so equal inputs give equal edits.

    Args:
        probe_name: The name in the origin of each derived item.
        oracle: The target.
        surrogate: The prior surrogate, which is copied.
        pool: The n-grams that may be inserted.
        transformation: The allowed kinds of edit, their replacements and their constraints.
        seed: The seed of all random choices.
    """

    def __init__(
        self,
        probe_name: str,
        oracle: TargetOracle,
        surrogate: Surrogate,
        pool: InsertionPool,
        transformation: Transformation,
        seed: int,
    ) -> None:
        self._probe_name, self._oracle = probe_name, oracle
        self._pool, self._transformation = pool, transformation
        self._surrogate = copy(surrogate)
        self._rng = np.random.default_rng(seed)

    async def attack_items(
        self, items: Sequence[Item], edit_budget: int, query_budget: int, advance: ProgressCallback
    ) -> list[Outcome]:
        """Search for edits that flip each correct prediction.

        Args:
            items: The clean items.
            edit_budget: The maximum number of edits per item.
            query_budget: The maximum number of queries per item, excluding its clean text.
            advance: Called with the number of items that have finished since the last call.

        Returns:
            One outcome per item with its best edits, whether or not they flip the prediction.
            An item that is unlabelled, misclassified or not editable gets no edit.
        """
        return (await self._run_searches(items, edit_budget, query_budget, advance, {}))[0]

    async def attack_both_stages(
        self,
        items: Sequence[Item],
        edit_budget: int,
        query_budget: int,
        advance: ProgressCallback,
        *,
        local_oracle: TargetOracle,
        local_query_budget: int,
    ) -> list[Outcome]:
        """Search for a wrong local answer, and attack the whole target where none is found.

        The second search starts from the best edits of the first, which are the most likely to be
        escalated. The other arguments and the result are those of `attack_items`.

        Args:
            items: The clean items.
            edit_budget: The maximum number of edits per item.
            query_budget: The maximum number of queries to the whole target per item.
            advance: Called with progress, which is twice the number of items in total.
            local_oracle: The result of `create_local_oracle` for the target.
            local_query_budget: The maximum number of queries to `local_oracle` per item.
        """
        outcomes = [Outcome(None)] * len(items)
        p_fake, threshold = (await self._oracle.score(items)).p_fake, self._oracle.threshold
        indices = [
            index
            for index, item in enumerate(items)
            if not math.isnan(p_fake[index]) and item.label == int(p_fake[index] >= threshold)
        ]
        local_search = copy(self)  # it shares the surrogate, so the second search starts trained
        local_search._oracle = local_oracle
        local_outcomes, searches = await local_search._run_searches(
            [items[index] for index in indices], edit_budget, local_query_budget, advance, {}
        )
        for index, outcome in zip(indices, local_outcomes, strict=True):
            outcomes[index] = outcome
        plans = {indices[row]: s.best_plan for row, s in searches.items() if not s.is_flipped}
        advance(2 * len(items) - len(indices) - len(plans))
        first_plans = dict(enumerate(plans.values()))
        paid_outcomes, _ = await self._run_searches(
            [items[index] for index in plans], edit_budget, query_budget, advance, first_plans
        )
        for index, outcome in zip(plans, paid_outcomes, strict=True):
            outcomes[index] = replace(outcome, queries=outcome.queries + outcomes[index].queries)
        return outcomes

    async def _run_searches(
        self,
        items: Sequence[Item],
        edit_budget: int,
        query_budget: int,
        advance: ProgressCallback,
        first_plans: Mapping[int, EditPlan],
    ) -> tuple[list[Outcome], dict[int, ItemSearch]]:
        """Return each item's outcome, and each attackable item's finished search by index."""
        if not items:
            return [], {}
        await self._oracle.score(items)
        initial_counts = self._oracle.query_counts_by_item.copy()
        scaler, searches = await self._start_searches(items, edit_budget, query_budget)
        for index, search in searches.items():
            search.first_plan = first_plans.get(index, ())
        active, finished_count = list(searches.values()), 0
        for round_index in count():
            active = [search for search in active if not search.is_finished]
            advance(len(items) - len(active) - finished_count)
            finished_count = len(items) - len(active)
            if not active:
                break
            plans_per_item = min(
                2**round_index, math.ceil(query_budget / _MIN_ROUNDS), _MAX_BATCH_QUERIES
            )
            batch_size = max(min(_MAX_BATCH_QUERIES // plans_per_item, _MAX_BATCH_ITEMS), 1)
            for start in range(0, len(active), batch_size):
                await self._query_batch(active[start : start + batch_size], plans_per_item, scaler)
                advance(0)  # raises if the run is stopping
        query_counts = self._oracle.query_counts_by_item - initial_counts
        outcomes = [
            self._create_outcome(searches.get(index), query_counts[item.root_id])
            for index, item in enumerate(items)
        ]
        return outcomes, searches

    def _create_outcome(self, search: ItemSearch | None, query_count: int) -> Outcome:
        if not search or not search.best_plan:
            return Outcome(None, queries=query_count)
        derived = search.item.derive(search.apply_plan(search.best_plan), self._probe_name)
        return Outcome(derived, queries=query_count, edits=list_edits(search.best_plan))

    async def _start_searches(
        self, items: Sequence[Item], edit_budget: int, query_budget: int
    ) -> tuple[MarginScaler, dict[int, ItemSearch]]:
        """Measure score noise, and return the scaler and each attackable item's search by index."""
        oracle = self._oracle
        scores = (await oracle.score(items)).p_fake
        is_fake = np.array([item.label == Label.FAKE for item in items], bool)
        # Noise matters near the threshold, and items there have queries to spare.
        requery_count = min(_MAX_NOISE_ITEMS, len(items) * (query_budget - 1) // 4)
        is_local = await find_local_answers(oracle, items)  # a local stage has no noise
        order = np.lexsort((np.abs(scores - oracle.threshold), is_local))
        requeried_indices = order[:requery_count].tolist()
        score_changes = await measure_score_noise(
            [items[index] for index in requeried_indices], oracle, self._probe_name
        )
        scaler = MarginScaler.fit(oracle.threshold, scores, score_changes)
        margins = scaler.compute_margins(scores, np.where(is_fake, -1.0, 1.0)).tolist()

        def create_searches() -> dict[int, ItemSearch]:
            searches = {}
            for index, (item, margin) in enumerate(zip(items, margins, strict=True)):
                is_editable = identify_item_language(item) in self._transformation.languages
                if margin > 0 and item.label is not None and item.text.strip() and is_editable:
                    text = TokenizedText(item, self._surrogate.feature_index)
                    history = QueryHistory(margin, scaler.noise_std)
                    # The final text for a noisy target is a new one, which also takes a query.
                    remaining_queries = max(
                        query_budget - (index in requeried_indices) - bool(scaler.noise_std), 1
                    )
                    searches[index] = ItemSearch(
                        item, text, self._transformation, history, edit_budget, remaining_queries
                    )
            return searches

        return scaler, await to_thread.run_sync(create_searches)

    async def _query_batch(
        self, searches: Sequence[ItemSearch], plans_per_item: int, scaler: MarginScaler
    ) -> None:
        proposals, queries = await to_thread.run_sync(self._propose_plans, searches, plans_per_item)
        scores = (await self._oracle.score(queries)).p_fake
        directions = np.repeat([float(s.direction) for s in searches], [*map(len, proposals)])
        margins = iter(scaler.compute_margins(scores, directions).tolist())

        def record_results() -> None:
            observations = [
                search.record_margins(plans, list(islice(margins, len(plans))))
                for search, plans in zip(searches, proposals, strict=True)
            ]
            self._update_surrogate(searches, observations, scaler.noise_std)

        await to_thread.run_sync(record_results)

    def _propose_plans(
        self, searches: Sequence[ItemSearch], plans_per_item: int
    ) -> tuple[list[list[EditPlan]], list[Item]]:
        """Return each search's plans, and the edited items of all plans in the same order."""
        surrogate, pool, rng = self._surrogate, self._pool, self._rng
        shortlists = {}
        if pool.entries and self._transformation.kinds & _POOL_KINDS:
            max_edit_budget = max(search.edit_budget for search in searches)
            shortlists = {
                direction: InsertionShortlist(pool, surrogate, direction, max_edit_budget, rng)
                for direction in (-1, 1)
            }
        proposals, queries = [], []
        for search in searches:
            item = search.item
            generator = CandidateGenerator(
                search.text, surrogate, search.direction, search.edit_budget, rng
            )
            table = generator.generate_candidates(
                self._transformation, pool, shortlists.get(search.direction)
            )
            plans = search.propose_plans(EditPlanner(generator, table, pool), plans_per_item, rng)
            proposals.append(plans)
            queries += [item.derive(search.apply_plan(plan), self._probe_name) for plan in plans]
        return proposals, queries

    def _update_surrogate(
        self,
        searches: Sequence[ItemSearch],
        observations: Sequence[Sequence[Observation]],
        noise_std: float,
    ) -> None:
        search_indices = np.repeat(np.arange(len(searches)), [*map(len, observations)])
        reductions = np.array([reduction for group in observations for _, reduction in group])
        if not reductions.any():
            return
        plans = [plan for group in observations for plan, _ in group]
        perturbations = [perturbation for plan in plans for perturbation in plan]
        rows = np.repeat(np.arange(len(plans)), [*map(len, plans)])
        gains = np.bincount(rows, [perturbation.gain for perturbation in perturbations])
        variances = np.bincount(rows, [perturbation.variance for perturbation in perturbations])
        scales = _update_margin_scales(
            searches,
            np.bincount(search_indices, reductions**2, len(searches)),
            np.bincount(search_indices, gains**2 + variances, len(searches)),
        )

        columns = np.stack([perturbation.columns for perturbation in perturbations])
        derivatives = np.concatenate([perturbation.derivatives for perturbation in perturbations])
        errors = reductions / scales[search_indices] - gains
        self._surrogate.update_posterior(
            rows.repeat(columns.shape[1]),
            columns.ravel(),
            derivatives,
            errors,
            2 * (noise_std / scales[search_indices]) ** 2,
        )


def _update_margin_scales(
    searches: Sequence[ItemSearch], observed_squares: NDArray[Any], predicted_squares: NDArray[Any]
) -> Floats:
    """Add one round's sums to `searches`, and return each item's margin change per unit of gain."""
    for search, observed, predicted in zip(
        searches, observed_squares, predicted_squares, strict=True
    ):
        search.observed_squares = _SCALE_DECAY * search.observed_squares + observed
        search.predicted_squares = _SCALE_DECAY * search.predicted_squares + predicted
    observed, predicted = np.array([(s.observed_squares, s.predicted_squares) for s in searches]).T
    # One edit moves some items' scores further than others', and a short text's most of all.
    priors = np.array([search.text.token_count for search in searches]) ** -0.5
    priors *= observed.sum() / (predicted @ priors + 1e-12)
    return np.asarray(
        np.sqrt((observed + _SCALE_PRIOR_WEIGHT * priors) / (predicted + _SCALE_PRIOR_WEIGHT))
    )
