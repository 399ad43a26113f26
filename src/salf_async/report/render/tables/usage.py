"""Tables that account for a run's items, queries and cost."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from salf_async.report.metrics.formatting import format_count, format_data_source
from salf_async.report.render.strings import capitalize_first
from salf_async.report.render.table_model import (
    NumberCell,
    ReportTable,
    Row,
    build_table,
    create_count_cell,
)
from salf_async.report.schema.names import LabelName, OutcomeName
from salf_async.storage.journal import CostRow, CostSummary

if TYPE_CHECKING:  # `salf runs` and `salf cost` start faster without the schema
    from salf_async.report.schema.report import EvaluationSetMetrics, WeaknessCount

_Outcomes = dict[LabelName, dict[OutcomeName, int]]


def build_probe_usage_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of each probe's item count, query count and cost."""
    rows = []
    for name, probe in evaluation_set["probes"].items():
        row: Row = {
            "Probe": name,
            "Aimed at": probe["against"] or "none on record",
            "Planned": create_count_cell(probe["planned"]),
            "Changed": create_count_cell(probe["changed"]),
            "Queries": create_count_cell(probe["queries"]),
        }
        if cost := probe["cost"]:
            row["LLM calls"] = create_count_cell(cost["calls"])
            row["Cost"] = NumberCell(cost["usd"], "usd")
        rows.append(row)
    note = "Queries are texts that a probe had the detector score while it searched."
    title = f"What each probe took: {format_data_source(evaluation_set)}"
    return build_table("effort", title, rows, note, is_collapsed=True)


def _iter_stage_outcomes(evaluation_set: EvaluationSetMetrics) -> Iterator[tuple[str, _Outcomes]]:
    """Yield the outcomes of the originals and of each probe, merging detectors that agree."""
    detectors = evaluation_set["detectors"]
    stages = {
        "originals": {name: detector["clean"]["outcomes"] for name, detector in detectors.items()}
    }
    for probe, summary in evaluation_set["probes"].items():
        stages[probe] = {
            name: detector["probes"][probe]["outcomes"]
            for name, detector in detectors.items()
            if probe in detector["probes"]
        } or {"": summary["outcomes"]}
    for stage, outcomes_by_detector in stages.items():
        groups: dict[str, list[str]] = {}
        for name, outcomes in outcomes_by_detector.items():
            groups.setdefault(str(outcomes), []).append(name)
        for names in groups.values():
            label = stage if len(groups) == 1 else f"{stage} ({', '.join(names)})"
            yield label, outcomes_by_detector[names[0]]


def build_outcome_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of the outcome of every planned item, by probe and label."""
    stages = list(_iter_stage_outcomes(evaluation_set))
    if len(stages) > 2 and all(outcomes == stages[0][1] for _, outcomes in stages):
        stages = [("originals, and each probe", stages[0][1])]
    entries = [
        (stage, label, counts)
        for stage, outcomes in stages
        for label, counts in outcomes.items()
        if any(counts.values())
    ]
    occurring = {outcome for _, _, counts in entries for outcome, count in counts.items() if count}
    rows = []
    for stage, label, counts in entries:
        row: Row = {"Texts": stage, "Label": label}
        row["Planned"] = create_count_cell(sum(counts.values()))
        for outcome, count in counts.items():
            if outcome in occurring or outcome == "done":
                row[capitalize_first(outcome.replace("_", " "))] = create_count_cell(count)
        rows.append(row)
    is_complete = occurring <= {"done"}
    note = "Every planned item was finished." if is_complete else ""
    if not is_complete and evaluation_set["detectors"]:
        note = (
            "A worst case, a ranking and a rule count an abstention as an error. Other metrics "
            "cover the done and gate-failed items, both before and after."
        )
    title = f"What became of every item: {format_data_source(evaluation_set)}"
    return build_table("outcomes", title, rows, note, key_column_count=2, is_collapsed=is_complete)


def _format_usd(amount: float) -> str:
    return str(NumberCell(amount, "usd"))


def describe_cost(cost: CostSummary, weaknesses: WeaknessCount | None = None) -> str:
    """Return sentences on `cost`, and on the cost of each of `weaknesses`. "" if no LLM ran."""
    if not (cost["calls"] or cost["unsettled_calls"] or cost["reused_calls"]):
        return ""
    total = f"{_format_usd(cost['usd'])} for {format_count(cost['calls'], 'call')}"
    if weaknesses and weaknesses["usd_each"] and weaknesses["found"] > 1:
        unit_cost = _format_usd(weaknesses["usd_each"])
        total += f", or {unit_cost} for each of {weaknesses['found']:,} verdicts turned"
    sentences = [f"{total}."]
    if saving := cost["cache_saved_usd"]:
        sentences.append(f"Caching {'saved' if saving > 0 else 'cost'} {_format_usd(abs(saving))}.")
    if reused_count := cost["reused_calls"]:
        worth = f", worth {_format_usd(cost['reused_usd'])}," if cost["reused_usd"] else ""
        reused = format_count(reused_count, "more call")
        sentences.append(f"{reused}{worth} came free from earlier runs.")
    if truncated_count := cost["cut_calls"]:
        sentences.append(f"The output cap cut {format_count(truncated_count, 'call')} short.")
    if unsettled_count := cost["unsettled_calls"]:
        sentences.append(
            f"{format_count(unsettled_count, 'call')} gave no usage (a time-out, a reset or a "
            f"crash), and may have cost up to {_format_usd(cost['unsettled_usd'])} more."
        )
    return " ".join(sentences)


def build_cost_table(
    cost: CostSummary, weaknesses: WeaknessCount | None = None
) -> list[ReportTable]:
    """Build the table of LLM calls by role, stage and model, with `describe_cost` as its note."""
    if not (note := describe_cost(cost, weaknesses)):
        return []
    groupings: dict[str, dict[str, CostRow]] = {
        "role": cost["by_role"],
        "stage": cost["by_stage"],
        "model": cost["by_model"],
        "total": {"": cost},
    }
    rows: list[Row] = [
        {
            "By": grouping,
            "Name": name.rpartition("/")[2],
            "Calls": create_count_cell(usage["calls"]),
            ("Tokens", "input"): create_count_cell(usage["input_tokens"]),
            ("Tokens", "cached"): create_count_cell(usage["cached_input_tokens"]),
            ("Tokens", "output"): create_count_cell(usage["output_tokens"]),
            "Cost": NumberCell(usage["usd"], "usd"),
        }
        for grouping, usage_by_name in groupings.items()
        for name, usage in usage_by_name.items()
    ]
    return build_table("cost", "LLM calls over every start", rows, note, key_column_count=2)
