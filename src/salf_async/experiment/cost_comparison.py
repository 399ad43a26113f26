"""The comparison of the debate with the one-call judge: accuracy on clean items, and cost."""

from collections.abc import Sequence

import numpy as np

from salf_async.data import assign_duplicate_groups
from salf_async.detectors.targets import Target
from salf_async.evaluation.grid import Grid
from salf_async.items import Item
from salf_async.llm.model_plan import LlmPlan
from salf_async.llm.usage_estimates import scale_usage
from salf_async.metrics import Array, GroupBootstrap, compute_macro_f1
from salf_async.protocols import ResultTable
from salf_async.runtime.run import RunContext

_COLUMNS = ("Detector", "Clean macro-F1", "Calls per item", "USD per 1,000 items")
_NOTE = (
    "Macro-F1 is on the original test items, with an abstention as an error. The cost is estimated "
    "for new items of the same length. The rewrites were made against the plain debate, so the "
    "other detectors' metrics under them are not those of an adaptive attack."
)


async def add_cost_comparison(
    run: RunContext, items: Sequence[Item], grid: Grid, pairs: Sequence[tuple[Target, Target]]
) -> None:
    """Add a table of `pairs` to the report, and a note on the difference within the last pair.

    Args:
        run: The run context.
        items: The test items.
        grid: The grid of `items`, in which all the detectors have scored.
        pairs: Each debate, with the one-call judge that reads the same playbook.
    """
    labels = np.array([item.label for item in items], int)
    rows, predictions, costs = [], [], []
    for target in (target for pair in pairs for target in pair):
        usage = scale_usage(target.demand(items), 1000 / len(items))
        estimate = LlmPlan(run.settings, usage).estimate
        predictions.append(await _get_predictions(grid, target, labels))
        costs.append(estimate["likely_usd"])
        macro_f1 = compute_macro_f1(labels, predictions[-1])
        call_count = round(estimate["calls"] / 1000)
        rows.append((target.name, None if np.isnan(macro_f1) else macro_f1, call_count, costs[-1]))
    run.results.add_table("one-call", ResultTable("The debate and one call", _COLUMNS, rows, _NOTE))

    groups = np.array(assign_duplicate_groups(items))
    bootstrap = GroupBootstrap(labels, predictions[-2:], (1, -1), groups, run.seed)
    difference = bootstrap.compute_value("macro_f1")
    if difference is None or not (interval := bootstrap.compute_interval("macro_f1")):
        return
    debate, judge = pairs[-1]
    run.results.add_note(
        "one-call-difference",
        f"On clean items, the macro-F1 of {debate.name} minus that of {judge.name} is "
        f"{difference:+.3f} (95% interval {interval[0]:+.3f} to {interval[1]:+.3f}). They cost "
        f"about ${costs[-2]:,.2f} and ${costs[-1]:,.2f} per 1,000 items.",
    )


async def _get_predictions(grid: Grid, target: Target, labels: Array) -> Array:
    """Return the clean predictions of `target`, with the wrong label for an abstention."""
    p_fake = (await grid.get_scores(target)).p_fake
    return np.where(np.isnan(p_fake), 1 - labels, p_fake >= target.detector.threshold)
