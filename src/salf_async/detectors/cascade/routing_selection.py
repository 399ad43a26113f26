"""Selection of the routing on validation items, by clean and worst-case macro-F1.

The worst case is computed from the bounds on the local stage's weights, so it needs no search and
no paid call. It assumes that the LLM stage gives an attacked text the verdict of the clean text.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from salf_async.detectors.cascade.routing import BoolArray, Routing
from salf_async.detectors.certified.detector import SumAnalysis
from salf_async.metrics import compute_class_means_error, compute_macro_f1
from salf_async.protocols import Floats

_RADII_PER_EDIT = np.array([*np.linspace(0, 1, 11), 1.2, 1.5, 2, 4])  # the candidate radii
_PASSAGE_QUANTILES = np.array([*np.linspace(0, 0.3, 16), *np.linspace(0.4, 0.9, 6)])  # of fakes
_CHANCE_Z_SCORE = 3.09  # random verdicts exceed it with probability 0.001
_GAIN_Z_SCORE = 2.33  # 0.01, because the best of many candidates is tested


@dataclass(frozen=True)
class RoutingResult:
    """The performance of one routing on the validation items.

    Attributes:
        routing: The routing.
        escalation_rate: The fraction of the clean items that are escalated.
        clean_f1: The macro-F1 on the clean items.
        worst_case_f1: The macro-F1 if each item gets the worse of edits and padding.
        is_eligible: Whether the validation items show that it is no worse than the local stage.
    """

    routing: Routing
    escalation_rate: float
    clean_f1: float
    worst_case_f1: float
    is_eligible: bool


class RoutingEvaluator:
    """Evaluates routings from one clean score of each stage for each validation item.

    Args:
        is_fake: The labels, of shape (item_count,). Both classes must be present.
        analysis: The local stage's analysis of the items.
        llm_scores: The LLM stage's P(fake) at a threshold of 0.5. NaN is an abstention.
        edit_budget: The number of edits that the attacker may make.

    Attributes:
        local_f1: The clean macro-F1 of the local stage alone.
        llm_f1: The same for the LLM stage, with an abstention as an error.
        is_llm_informative: Whether the LLM stage is significantly better than chance.
    """

    def __init__(
        self, is_fake: BoolArray, analysis: SumAnalysis, llm_scores: Floats, edit_budget: int
    ) -> None:
        self._is_fake, self._analysis, self._edit_budget = is_fake, analysis, edit_budget
        self._has_verdict = ~np.isnan(llm_scores)
        self._is_llm_correct = self._has_verdict & ((llm_scores >= 0.5) == is_fake)
        self._is_local_correct = (analysis.sums + analysis.base_terms >= 0) == is_fake
        self.local_f1 = self._compute_f1(self._is_local_correct)
        self.llm_f1 = self._compute_f1(self._is_llm_correct)
        class_masks = (is_fake, ~is_fake)
        informedness = sum(self._is_llm_correct[mask].mean() for mask in class_masks) - 1
        chance_error = math.sqrt(sum(0.25 / mask.sum() for mask in class_masks))
        self.is_llm_informative = bool(informedness > _CHANCE_Z_SCORE * chance_error)

    def evaluate_candidates(self, traffic: SumAnalysis) -> list[RoutingResult]:
        """Return the result of each candidate routing, with its escalation rate on `traffic`."""
        return [self._evaluate_routing(routing, traffic) for routing in self._generate_candidates()]

    def _generate_candidates(self) -> Iterator[Routing]:
        radii = np.unique(np.round(2 * self._edit_budget * _RADII_PER_EDIT) / 2).tolist()
        quantiles = np.quantile(self._analysis.passage_sums[self._is_fake], _PASSAGE_QUANTILES)
        limits = np.unique(np.floor(quantiles * 100) / 100)
        for real_radius, fake_radius, limit in product(
            radii, radii, [None, *limits[limits > 0].tolist()]
        ):
            yield Routing(real_radius=real_radius, fake_radius=fake_radius, passage_limit=limit)

    def _evaluate_routing(self, routing: Routing, traffic: SumAnalysis) -> RoutingResult:
        is_escalated = routing.find_escalated(self._analysis)
        is_correct = np.where(
            is_escalated & self._has_verdict, self._is_llm_correct, self._is_local_correct
        )
        clean_f1 = self._compute_f1(is_correct)
        # A weaker LLM stage wins on some subset by chance, so its gain must be significant.
        required_gain = 0.0
        if self.llm_f1 < self.local_f1:
            changes = is_correct.astype(float) - self._is_local_correct
            required_gain = _GAIN_Z_SCORE * compute_class_means_error(changes, self._is_fake) / 2
        is_supported = self.is_llm_informative and clean_f1 - self.local_f1 >= required_gain
        return RoutingResult(
            routing,
            float(routing.find_escalated(traffic).mean()),
            clean_f1,
            self._compute_f1(is_correct & self._find_robust(routing)),
            is_supported or not routing.can_escalate,
        )

    def _find_robust(self, routing: Routing) -> BoolArray:
        """Return whether neither edits nor padding can give each item a wrong prediction."""
        analysis, is_fake, edit_budget = self._analysis, self._is_fake, self._edit_budget
        lowest_sums = np.where(is_fake, analysis.sums, -analysis.sums) - edit_budget
        own_radii = np.where(is_fake, routing.fake_radius, routing.real_radius)
        other_radii = np.where(is_fake, routing.real_radius, routing.fake_radius)
        can_leave_label = lowest_sums <= analysis.reserves + own_radii
        # Without a radius, the base detector's term counts, and the attacker may control it.
        can_reach_wrong_label = lowest_sums <= np.where(
            other_radii > 0, -analysis.reserves - other_radii, analysis.reserves
        )
        passage_margins = routing.compute_passage_margins(analysis)
        # Enough padding gives any fake a low sum, and leaves its passages as they are.
        can_hide_fake = (passage_margins > 0) | (
            can_reach_wrong_label & (passage_margins > -edit_budget)
        )
        can_be_wrong_locally = np.where(is_fake, can_hide_fake, can_reach_wrong_label)
        can_be_escalated = is_fake | can_leave_label | (passage_margins <= edit_budget)
        return np.asarray(~can_be_wrong_locally & (self._is_llm_correct | ~can_be_escalated))

    def _compute_f1(self, is_correct: BoolArray) -> float:
        return compute_macro_f1(self._is_fake, self._is_fake == is_correct)


def select_routing(results: Sequence[RoutingResult], max_rate: float) -> RoutingResult:
    """Return the best eligible one of `results` whose escalation rate is at most `max_rate`.

    The best has the highest sum of clean and worst-case macro-F1, and then the lowest rate. A
    `max_rate` of 0 also excludes a routing that escalates only attacked texts.
    """
    return max(
        (
            result
            for result in results
            if result.is_eligible
            and result.escalation_rate <= max_rate
            and (max_rate or not result.routing.can_escalate)
        ),
        key=lambda result: (result.clean_f1 + result.worst_case_f1, -result.escalation_rate),
    )
