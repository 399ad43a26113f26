"""The table and the curve that show what each escalation rate gains and costs."""

from collections.abc import Sequence

from salf_async.detectors.cascade.routing_selection import (
    RoutingEvaluator,
    RoutingResult,
    select_routing,
)
from salf_async.hashing import compute_items_digest
from salf_async.items import Item
from salf_async.protocols import Context, ResultCurve, ResultTable

_MAX_RATES = [tenths / 10 for tenths in range(11)]
_COST_LABEL = "Dollars per 1,000 items"
_RATE_LABEL = "Escalation rate"


def record_routing(
    context: Context,
    evaluator: RoutingEvaluator,
    results: Sequence[RoutingResult],
    selected: RoutingResult,
    usd_per_item: float,
    train: Sequence[Item],
) -> None:
    """Add the best routing at each escalation rate to the report.

    Args:
        context: The run context.
        evaluator: The evaluator that produced `results`.
        results: The results of all candidate routings.
        selected: The one that the cascade uses.
        usd_per_item: The mean cost of one escalated item.
        train: The training items, which distinguish the candidates of one hardening run.
    """
    name_suffix = title_suffix = ""
    if synthetic_count := sum(bool(item.origin) for item in train):
        name_suffix = f"/{synthetic_count:06}/{compute_items_digest(train)}"
        title_suffix = f", with {synthetic_count:,} synthetic items"
    best_results = dict.fromkeys([*(select_routing(results, r) for r in _MAX_RATES), selected])
    frontier = sorted(best_results, key=lambda result: result.escalation_rate)
    note = (
        "On the validation items that selected the routing, so it is optimistic. The worst case is "
        f"computed from the local stage's bounds for {context.settings.edits} edits or any "
        "padding, and assumes that the LLM gives an attacked text the verdict of the clean text. "
        "salf stress measures it."
    )
    costs = [round(1000 * usd_per_item * result.escalation_rate, 4) for result in frontier]
    columns = [
        *("Radius for real", "Radius for fake", "Passage limit", _RATE_LABEL, _COST_LABEL),
        *("Clean macro-F1", "Worst-case macro-F1", "Selected"),
    ]
    rows: list[list[str | float | None]] = [
        [
            *(result.routing.real_radius, result.routing.fake_radius, result.routing.passage_limit),
            *(result.escalation_rate, cost, result.clean_f1, result.worst_case_f1),
            "yes" if result == selected else "",
        ]
        for result, cost in zip(frontier, costs, strict=True)
    ]
    table = ResultTable(f"The cascade's routing{title_suffix}", columns, rows, note)
    context.add_table(f"cascade-routing{name_suffix}", table)
    if len(frontier) > 1:
        # A model that costs nothing has one price for every routing.
        x_label = _COST_LABEL if any(costs) else _RATE_LABEL
        x_values = costs if any(costs) else [round(r.escalation_rate, 4) for r in frontier]
        points = list(zip(x_values, frontier, strict=True))
        series = {
            "Clean": [(x, r.clean_f1, r.clean_f1, r.clean_f1) for x, r in points],
            "Worst case": [
                (x, r.worst_case_f1, r.worst_case_f1, r.worst_case_f1) for x, r in points
            ],
        }
        title = f"The cascade's macro-F1 by cost{title_suffix}"
        curve = ResultCurve(title, x_label, "Macro-F1", series, note)
        context.add_curve(f"cascade-cost{name_suffix}", curve)
    prefix = f"Trained with {synthetic_count:,} synthetic items, the" if synthetic_count else "The"
    context.add_note(f"{prefix} {_describe_selection(evaluator, selected)}")


def _describe_selection(evaluator: RoutingEvaluator, selected: RoutingResult) -> str:
    stage_scores = (
        f"On validation items the LLM's macro-F1 is {evaluator.llm_f1:.3f}, and the local stage's "
        f"is {evaluator.local_f1:.3f}."
    )
    if selected.routing.can_escalate:
        return f"cascade escalates {selected.escalation_rate:.0%} of clean items. {stage_scores}"
    cause = (
        "no routing within detectors.cascade.escalation_rate improves on the local stage"
        if evaluator.is_llm_informative
        else "the validation items do not show that the LLM is better than chance"
    )
    return f"cascade escalates nothing, because {cause}. {stage_scores}"
