"""The search method for one item: which plans to query next, and which plan is best so far."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.random import Generator

from salf_async.items import Item, Label
from salf_async.probes.aimed.edit_planner import EditPlan, EditPlanner, Perturbation
from salf_async.probes.aimed.query_history import (
    Observation,
    PlanResult,
    QueryHistory,
    get_plan_key,
)
from salf_async.probes.aimed.tokenized_text import TokenizedText
from salf_async.probes.aimed.transformations import Transformation
from salf_async.protocols import Edit, Floats
from salf_async.text.edits import apply_edits

_MINIMIZATION_ROUNDS = 3  # after the first flip, to find one with fewer edits
_FLIP_Z_SCORE, _RANKING_Z_SCORE = 3, 1.5  # standard errors of score noise
_REQUERY_INTERVAL = 3  # for a noisy target, one query in this many repeats a plan
_RANDOM_PLAN_INTERVAL = 4  # one query in this many ignores the surrogate
_SAMPLED_PLANS = 3  # drawn from the posterior where a change of one edit is too uninformative


def list_edits(plan: EditPlan) -> list[Edit]:
    """Return the edits of all perturbations in `plan`, in order."""
    return [edit for perturbation in plan for edit in perturbation.edits]


class ItemSearch:
    """The state of the attack on one correctly predicted item.

    Attributes:
        direction: 1 to raise the score of a real item, and -1 to lower that of a fake item.
        edit_budget: The maximum number of edits. After a flip it is one less than the flip took.
        remaining_queries: What is left of the item's query budget.
        best_plan: The shortest plan that flips the prediction, or else the strongest plan.
        is_flipped: Whether `best_plan` flips the prediction by more than score noise explains.
        first_plan: A plan from an earlier search, which is queried before any other.
        observed_squares: A decayed sum of the squared margin reductions.
        predicted_squares: The surrogate's expectation of that sum. The ratio of the two gives the
            scale of the item's margins.
    """

    def __init__(
        self,
        item: Item,
        text: TokenizedText,
        transformation: Transformation,
        history: QueryHistory,
        edit_budget: int,
        query_budget: int,
    ) -> None:
        self.item, self.text = item, text
        self.direction = -1 if item.label == Label.FAKE else 1
        self.edit_budget = edit_budget
        self.remaining_queries = query_budget
        self.best_plan: EditPlan = ()
        self.first_plan: EditPlan = ()
        self.is_flipped = False
        self.observed_squares = self.predicted_squares = 0.0
        self._transformation = transformation
        self._history = history
        self._validity_by_key: dict[int, bool] = {}
        self._explored_hashes: set[int] = set()
        self._round_count = self._rounds_since_flip = 0

    @property
    def is_finished(self) -> bool:
        """Whether the search needs no further round."""
        is_minimized = self._rounds_since_flip >= _MINIMIZATION_ROUNDS
        return is_minimized or self.remaining_queries < 1 or self.edit_budget < 1

    def propose_plans(self, planner: EditPlanner, count: int, rng: Generator) -> list[EditPlan]:
        """Return at most `count` plans for the next round, and deduct them from the query budget.

        The plans are new, except that the best ones are repeated for a noisy target. If there is
        no plan left, the search finishes.
        """
        count, history = min(count, self.remaining_queries), self._history
        plans: dict[frozenset[int], EditPlan] = {}
        if history.noise_std:
            leaders = islice(history.rank_plans(self.edit_budget, 0), count // _REQUERY_INTERVAL)
            plans = {get_plan_key(result.plan): result.plan for _, result in leaders}
        for plan in self._generate_plans(planner, count, rng):
            if plan and not history.get_query_count(plan):
                plans.setdefault(get_plan_key(plan), plan)
                if len(plans) == count:
                    break
        self.remaining_queries = self.remaining_queries - len(plans) if plans else 0
        self._round_count += 1
        self._rounds_since_flip += self.is_flipped
        return list(plans.values())

    def _generate_plans(
        self, planner: EditPlanner, count: int, rng: Generator
    ) -> Iterator[EditPlan]:
        """Yield plans in order of priority. They may be empty, repeated or already queried."""

        def sample_gains(temperature: float) -> Floats:
            draws = rng.standard_normal(len(planner.gains))
            return np.asarray(gains + temperature * np.sqrt(planner.variances) * draws)

        yield self.first_plan
        gains, is_quantized = self._mask_invalid_gains(planner), self._history.is_quantized
        while not self._is_valid_plan(base := planner.build_greedy_plan(gains, self.edit_budget)):
            gains = self._mask_invalid_gains(planner)
        yield base
        if self.is_flipped:
            yield from _iterate_prefixes(self.best_plan)
            yield from _iterate_prefixes(self.best_plan[::-1])
        elif (
            self.best_plan
            and self._round_count % 2 == 0
            and not is_quantized
            and self._history.get_query_count(base)
        ):
            base = self.best_plan  # observed margins are more reliable than predicted ones
        if not self.is_flipped:  # the target may rely on a token that does not predict the label
            for index in range(count // _RANDOM_PLAN_INTERVAL):
                is_from_pool = (index + self._round_count) % 2 == 0
                yield planner.build_random_plan(
                    is_from_pool, self.edit_budget, self._explored_hashes, rng
                )
        if count >= 2 * self.edit_budget and (self.is_flipped or not is_quantized):
            yield from _iterate_prefixes(base)  # they isolate the effect of each perturbation
        if count < _SAMPLED_PLANS or is_quantized:
            for _ in range(_SAMPLED_PLANS):
                yield planner.build_greedy_plan(sample_gains(0.5), self.edit_budget)
        yield from self._generate_neighbors(base, planner, sample_gains(1))

    def _generate_neighbors(
        self, base: EditPlan, planner: EditPlanner, sampled_gains: Floats
    ) -> Iterator[EditPlan]:
        """Yield the longest prefix of `base` that fits each candidate, followed by the candidate.

        Each query thus explores one candidate and is also an attack with the whole edit budget.
        """
        prefix_costs = np.cumsum([0, *(len(perturbation.edits) for perturbation in base)])
        prefix_gains = np.cumsum([0, *(perturbation.gain for perturbation in base)])
        prefix_keys = [
            {key for perturbation in base[:length] for key in perturbation.conflict_keys}
            for length in range(len(prefix_costs))
        ]
        lengths = prefix_costs.searchsorted(self.edit_budget - planner.costs, "right") - 1
        order = np.argsort(-(sampled_gains + prefix_gains[lengths]), kind="stable")
        used_hashes = set()
        for row in order[(lengths[order] >= 0) & np.isfinite(sampled_gains[order])].tolist():
            equivalence_hash, length = planner.equivalence_hashes.item(row), lengths.item(row)
            if equivalence_hash not in used_hashes and prefix_keys[length].isdisjoint(
                planner.get_conflict_keys(row)
            ):
                plan = (*base[:length], planner.get_perturbation(row))
                if not self._history.get_query_count(plan):
                    used_hashes.add(equivalence_hash)
                    yield plan

    def _mask_invalid_gains(self, planner: EditPlanner) -> Floats:
        """Return the gains, with -inf for candidates that are known to violate a constraint."""
        if invalid_keys := [key for key, is_valid in self._validity_by_key.items() if not is_valid]:
            return np.where(
                np.isin(planner.keys, np.array(invalid_keys, np.uint64)), -np.inf, planner.gains
            )
        return np.asarray(planner.gains)

    def _is_valid_plan(self, plan: EditPlan) -> bool:
        return all(map(self._is_valid_perturbation, plan))

    def _is_valid_perturbation(self, perturbation: Perturbation) -> bool:
        if perturbation.key not in self._validity_by_key:
            self._validity_by_key[perturbation.key] = self._transformation.satisfies_constraints(
                self.text, perturbation.edits
            )
        return self._validity_by_key[perturbation.key]

    def record_margins(
        self, plans: Sequence[EditPlan], margins: Sequence[float]
    ) -> list[Observation]:
        """Record the margin of each of `plans`, and update `best_plan`.

        Returns:
            One observation per plan for the surrogate, or none if the scores are quantised and no
            margin changed.
        """
        history, pairs = self._history, list(zip(plans, margins, strict=True))
        for plan, margin in pairs:
            history.record_margin(plan, margin)
        flips = [
            result
            for upper_bound, result in history.rank_plans(self.edit_budget, _FLIP_Z_SCORE)
            if upper_bound < 0
        ]
        if plan := self._find_valid_plan(sorted(flips, key=lambda result: result.edit_count)):
            self.best_plan, self.is_flipped = plan, True
            self.edit_budget = len(list_edits(plan)) - 1
        elif not self.is_flipped:
            self.best_plan = self._find_valid_plan(
                result for _, result in history.rank_plans(self.edit_budget, _RANKING_Z_SCORE)
            )
        observations = [history.create_observation(plan, margin) for plan, margin in pairs]
        if history.is_quantized and not any(reduction for _, reduction in observations):
            return []
        return observations

    def _find_valid_plan(self, results: Iterable[PlanResult]) -> EditPlan:
        return next(filter(self._is_valid_plan, (result.plan for result in results)), ())

    def apply_plan(self, plan: EditPlan) -> str:
        """Return the item's text after the edits of `plan`.

        For a noisy target, it ends in one space for each earlier query of `plan`, so that no cache
        repeats a score that flipped by chance.
        """
        space_count = self._history.get_query_count(plan) if self._history.noise_std else 0
        return apply_edits(self.item.text, list_edits(plan)) + " " * space_count


def _iterate_prefixes(plan: EditPlan) -> Iterator[EditPlan]:
    """Return the non-empty proper prefixes of `plan`, longest first."""
    return (plan[:length] for length in range(len(plan) - 1, 0, -1))
