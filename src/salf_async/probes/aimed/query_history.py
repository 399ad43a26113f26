"""The margins that the target has returned for the plans on one item."""

from collections.abc import Iterator
from dataclasses import dataclass

from salf_async.probes.aimed.edit_planner import EditPlan

Observation = tuple[EditPlan, float]  # perturbations, and the margin reduction that they caused


def get_plan_key(plan: EditPlan) -> frozenset[int]:
    """Return an identifier of `plan` that ignores the order of its perturbations."""
    return frozenset([perturbation.key for perturbation in plan])


@dataclass(slots=True)
class PlanResult:
    """The aggregate of all queries for one plan."""

    plan: EditPlan
    edit_count: int
    query_count: int = 0
    mean_margin: float = 0.0


class QueryHistory:
    """The result of each queried plan, starting with `clean_margin` for the empty plan.

    Attributes:
        noise_std: The standard deviation of a margin between repeated queries.
    """

    def __init__(self, clean_margin: float, noise_std: float) -> None:
        self.noise_std = noise_std
        self._results = {get_plan_key(()): PlanResult((), 0, 1, clean_margin)}

    def get_query_count(self, plan: EditPlan) -> int:
        """Return how many margins were recorded for `plan`."""
        result = self._results.get(get_plan_key(plan))
        return result.query_count if result else 0

    @property
    def is_quantized(self) -> bool:
        """Whether most plans share a margin, as they do with rounded scores or hard labels."""
        margins = {result.mean_margin for result in self._results.values()}
        return len(margins) <= len(self._results) / 2

    def record_margin(self, plan: EditPlan, margin: float) -> None:
        """Add the `margin` of one query to the running mean of `plan`."""
        edit_count = sum(len(perturbation.edits) for perturbation in plan)
        result = self._results.setdefault(get_plan_key(plan), PlanResult(plan, edit_count))
        result.query_count += 1
        result.mean_margin += (margin - result.mean_margin) / result.query_count

    def rank_plans(self, edit_budget: int, z_score: float) -> Iterator[tuple[float, PlanResult]]:
        """Rank the non-empty plans of at most `edit_budget` edits, strongest first.

        Returns:
            Pairs of an upper bound, which is the mean margin plus `z_score` standard errors, and
            the plan's result.
        """
        bounded_results = [
            (result.mean_margin + z_score * self.noise_std / result.query_count**0.5, result)
            for result in self._results.values()
            if 0 < result.edit_count <= edit_budget
        ]
        return iter(sorted(bounded_results, key=lambda pair: pair[0]))

    def create_observation(self, plan: EditPlan, margin: float) -> Observation:
        """Return what `plan` adds to its longest queried prefix, and the margin reduction."""
        length = len(plan) - 1
        while not (prefix_result := self._results.get(get_plan_key(plan[:length]))):
            length -= 1
        return plan[length:], prefix_result.mean_margin - margin
