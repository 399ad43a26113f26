"""Print a run's cost and a dry run's estimate."""

from datetime import timedelta

from salf_async.llm_types import DryRunEstimate
from salf_async.report.metrics.formatting import format_count
from salf_async.report.render.console import print_paragraph, print_table
from salf_async.report.render.table_model import NumberCell
from salf_async.report.render.tables.usage import build_cost_table
from salf_async.storage.journal import CostSummary


def print_cost(cost: CostSummary) -> None:
    """Print `cost` by role, stage and model."""
    if tables := build_cost_table(cost):
        print_table(*tables)
    else:
        print_paragraph("This run called no LLM, so it cost nothing.")


def print_estimate(estimate: DryRunEstimate) -> None:
    """Print the likely cost and the upper bound that `estimate` gives."""
    if query_count := estimate.get("queries"):
        print_paragraph(f"The detector would score at most {format_count(query_count, 'text')}.")
    if not estimate["calls"]:
        print_paragraph("This run calls no LLM, so it costs nothing. Nothing was done.")
        return
    likely_cost = NumberCell(estimate["likely_usd"], "usd")
    max_cost = NumberCell(estimate["usd"], "usd")
    likely_calls = format_count(estimate["likely_calls"], "call")
    print_paragraph(f"Likely:  {likely_cost} for {likely_calls}", "bold")
    print_paragraph(
        f"Ceiling: {max_cost} for {format_count(estimate['calls'], 'call')} in "
        f"{timedelta(seconds=round(estimate['seconds']))} "
        f"({estimate['input_tokens']:,} tokens in, {estimate['output_tokens']:,} out)"
    )
    print_paragraph("The likely figure allows for early stops and caching. Nothing was sent.")
