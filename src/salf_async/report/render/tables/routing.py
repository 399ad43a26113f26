"""The table of how often a cascade escalates to its LLM stage."""

from salf_async.report.render.table_model import NumberCell, ReportTable, Row, build_table
from salf_async.report.render.tables.cells import (
    ESCALATION_TITLE,
    count_key_columns,
    create_routing_cells,
    format_scope,
    iter_detectors,
)
from salf_async.report.schema.detectors import RoutingMetrics
from salf_async.report.schema.report import EvaluationSetMetrics


def build_escalation_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of each cascade's escalation rate, if a probe has attacked a cascade."""
    entries: list[tuple[Row, RoutingMetrics]] = []
    for key_cells, detector in iter_detectors(evaluation_set):
        if (worst_case := detector["worst_case"]) and worst_case["escalation_rate"] is not None:
            routings: dict[str, RoutingMetrics] = {"originals": detector["clean"]}
            routings |= {probe: detector["probes"][probe] for probe in worst_case["probes"]}
            routings["worst case"] = worst_case
            entries += [({**key_cells, "Texts": name}, rates) for name, rates in routings.items()]
    rows = [key_cells | create_routing_cells(routing) for key_cells, routing in entries]
    if any(routing["fallback_rate"] for _, routing in entries):
        for row, (_, routing) in zip(rows, entries, strict=True):
            row["Fallbacks"] = NumberCell(routing["fallback_rate"], "share")
    note = (
        "Each escalated text costs an LLM call. In the worst case an item counts if its original "
        "or any rewrite of it is escalated. The probes search for wrong predictions, so an attack "
        "that aims only to raise the cost can escalate more."
    )
    return build_table(
        "escalation",
        f"Escalation rate: {format_scope(evaluation_set)}",
        rows,
        note,
        key_column_count=count_key_columns(evaluation_set),
        chart="bars",
        plotted=[ESCALATION_TITLE],
    )
