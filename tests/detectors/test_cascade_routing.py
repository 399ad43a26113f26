"""The cascade's routing: what it guarantees, and how it is selected."""

import numpy as np
import pytest

from salf_async.detectors.cascade.routing import Routing
from salf_async.detectors.cascade.routing_selection import RoutingEvaluator, select_routing
from salf_async.detectors.certified.detector import SumAnalysis

EDIT_BUDGET = 2


def create_analysis(sums, passage_sums=None, *, has_fixed_reserves=True):
    sums = np.array(sums, float)
    return SumAnalysis(
        p_fake=1 / (1 + np.exp(-sums)),
        radii=(np.abs(sums) - 1).clip(0).astype(int),
        sums=sums,
        base_terms=np.zeros(len(sums)),
        reserves=np.ones(len(sums)),
        passage_sums=sums.clip(0) + 1 if passage_sums is None else np.array(passage_sums, float),
        has_fixed_reserves=has_fixed_reserves,
    )


def select_for_judge(accuracy, max_rate=0.5, seed=0):
    """Return the result for a local stage that is right on 84%, and the evaluator."""
    rng, is_fake = np.random.default_rng(seed), np.arange(300) % 2 == 1
    analysis = create_analysis(rng.normal(np.where(is_fake, 4, -4), 4))
    llm_scores = (is_fake == (rng.random(len(is_fake)) < accuracy)).astype(float)
    evaluator = RoutingEvaluator(is_fake, analysis, llm_scores, EDIT_BUDGET)
    return select_routing(evaluator.evaluate_candidates(analysis), max_rate), evaluator


def test_small_radius_and_suspicious_real_text_are_escalated():
    analysis = create_analysis([-9, -9, -2.5, 3.5, 4.5], passage_sums=[1, 2, 1, 9, 9])
    routing = Routing(real_radius=2.0, fake_radius=3.0, passage_limit=2.0)
    assert routing.find_escalated(analysis).tolist() == [False, True, True, True, False]


def test_default_routing_escalates_nothing_and_keeps_the_local_radii():
    analysis = create_analysis([-9, 0, 0.1, 5])
    assert not Routing().find_escalated(analysis).any()
    assert Routing().compute_certified_radii(analysis).tolist() == [8, 0, 0, 4]


@pytest.mark.parametrize(
    ("has_fixed_reserves", "expected"), [(True, [5, 1, 0, 2]), (False, [0] * 4)]
)
def test_radius_counts_only_edits_that_cannot_force_an_escalation(has_fixed_reserves, expected):
    analysis = create_analysis(
        [-9, -9, 2, 6.5], passage_sums=[0, 6.5, 2, 7], has_fixed_reserves=has_fixed_reserves
    )
    routing = Routing(real_radius=2.0, fake_radius=3.0, passage_limit=8.0)
    assert routing.compute_certified_radii(analysis).tolist() == expected


@pytest.mark.parametrize("max_rate", [0.2, 0.5])
def test_strong_judge_improves_both_metrics_within_the_rate(max_rate):
    selected, evaluator = select_for_judge(0.98, max_rate)
    assert max_rate / 2 < selected.escalation_rate <= max_rate
    assert selected.clean_f1 > evaluator.local_f1 + 0.03
    assert selected.worst_case_f1 > 0.6


@pytest.mark.parametrize(("accuracy", "max_rate"), [(0.5, 1), (0.98, 0)])
def test_random_judge_or_zero_rate_escalates_nothing(accuracy, max_rate):
    assert not select_for_judge(accuracy, max_rate)[0].routing.can_escalate


def test_weak_judge_gets_fewer_items_and_costs_no_accuracy():
    selected, evaluator = select_for_judge(0.68)
    assert selected.escalation_rate < 0.3
    assert selected.clean_f1 >= evaluator.local_f1
