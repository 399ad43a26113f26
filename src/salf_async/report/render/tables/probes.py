"""Tables of each probe's effect on each detector."""

from collections.abc import Iterable

from salf_async.report.metrics.accessors import get_primary_metric, require_value
from salf_async.report.metrics.constants import BREAKS
from salf_async.report.render.strings import capitalize_first
from salf_async.report.render.table_model import (
    ChartKind,
    NumberCell,
    ReportTable,
    Row,
    Tone,
    build_table,
    create_count_cell,
)
from salf_async.report.render.tables.cells import (
    CLASS_TITLES,
    count_key_columns,
    create_coverage_cells,
    create_metric_cell,
    create_pair_cells,
    create_rate_cells,
    create_size_cells,
    format_scope,
    get_pair_columns,
    get_started_attacks,
    iter_probe_metrics,
)
from salf_async.report.schema.detectors import ProbeMetrics
from salf_async.report.schema.names import LabelName, MetricName
from salf_async.report.schema.report import EvaluationSetMetrics

_LABELS: tuple[LabelName, ...] = ("fake", "real", "unlabelled")
_LOW_FPR_METRICS: dict[str, MetricName] = {
    "Precision": "precision_at_1pct",
    "Recall": "recall_at_1pct",
    "AUC": "auc",
}


def describe_targets(evaluation_set: EvaluationSetMetrics, probes: Iterable[str]) -> str:
    """Return a note on which detector each of `probes` attacked, and what follows for others."""
    attacks = get_started_attacks(evaluation_set)
    probes_by_target: dict[str, list[str]] = {}
    for probe in probes:
        if probe in attacks and (target := attacks[probe]["against"]):
            probes_by_target.setdefault(target, []).append(probe)
    if not probes_by_target:
        return "No detector is on record as the target of these rewrites."
    targets = "; ".join(
        f"{', '.join(names)} against {target}" for target, names in probes_by_target.items()
    )
    note = f"Evolved or searched: {targets}."
    if len(evaluation_set["detectors"]) > 1:
        note += " For any other detector this is a lower bound on its fragility."
    return note


def describe_pass_rates(evaluation_set: EvaluationSetMetrics) -> str:
    """Return a note with each attack's pass rate at the meaning gate, or "" if none has a gate."""
    pass_rates = [
        f"{name} {probe['gate_pass_rate']:.1%}"
        for name, probe in get_started_attacks(evaluation_set).items()
        if probe["gate_pass_rate"] is not None
    ]
    return f"Passed the meaning gate: {', '.join(pass_rates)}." if pass_rates else ""


def count_successful_attacks(metrics: ProbeMetrics) -> int:
    """Return the number of correct predictions that flipped under the probe of `metrics`."""
    return metrics["flips"]["fake"]["to_real"] + metrics["flips"]["real"]["to_fake"]


def build_harm_table(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the table of the evidence for the finding. Unsuccessful probes are in its note."""
    entries = sorted(
        iter_probe_metrics(evaluation_set), key=lambda entry: -count_successful_attacks(entry[1])
    )
    rows: list[Row] = []
    unsuccessful = []
    for key_cells, metrics in entries:
        if count_successful_attacks(metrics):
            rows.append(key_cells | _create_harm_cells(metrics))
        else:
            unsuccessful.append(" on ".join(map(str, key_cells.values())))
    note = (
        "Turned is the share of right verdicts made wrong or into abstentions. The net loss is the "
        "share of the class lost, less the verdicts put right and what a control lost. "
    )
    if unsuccessful:
        note += f"Turned no verdict: {', '.join(unsuccessful)}. "
    return build_table(
        "harm",
        f"Right verdicts that each probe turned: {format_scope(evaluation_set)}",
        rows,
        note + describe_targets(evaluation_set, get_started_attacks(evaluation_set)),
        key_column_count=count_key_columns(evaluation_set),
        chart="bars",
        plotted=[(CLASS_TITLES["fake"], "turned"), (CLASS_TITLES["real"], "turned")],
    )


def _create_harm_cells(metrics: ProbeMetrics) -> Row:
    cells: Row = {}
    for label, harm in require_value(metrics["harm"]).items():
        if harm:
            group = CLASS_TITLES[label]
            tone: Tone = "worse" if harm["finding"] == BREAKS else ""
            cells[group, "turned"] = NumberCell(harm["turned_share"], "share", tone=tone)
            cells[group, "net loss"] = NumberCell(harm["loss"], "points", harm["interval"], tone)
    return cells | {"Finding": require_value(metrics["finding"])}


def build_detail_tables(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    """Build the collapsed tables of the remaining metrics under each probe."""
    entries, metric = list(iter_probe_metrics(evaluation_set)), get_primary_metric(evaluation_set)

    def build_detail_table(
        name: str, title: str, rows: list[Row], note: str = "", chart: ChartKind | None = None
    ) -> list[ReportTable]:
        return build_table(
            name,
            f"{title}: {format_scope(evaluation_set)}",
            rows,
            note,
            key_column_count=count_key_columns(evaluation_set),
            is_collapsed=True,
            chart=chart,
            plotted=get_pair_columns(metric),
        )

    flip_rows = [keys | _create_flip_cells(evaluation_set, pair) for keys, pair in entries]
    flip_tables = build_detail_table("flips", "Verdicts that flipped, by true label", flip_rows)
    if not evaluation_set["fake"] and not evaluation_set["real"]:
        return flip_tables
    metric_rows, rate_rows, control_rows, gate_rows, low_fpr_rows = [], [], [], [], []
    for keys, pair in entries:
        metric_rows.append(keys | create_size_cells(pair) | create_pair_cells(pair, metric))
        rate_rows.append(keys | create_rate_cells(pair) | create_coverage_cells(pair))
        low_fpr_rows.append(keys | _create_low_fpr_cells(pair))
        if pair["net"]:
            control_rows.append(keys | create_rate_cells(pair["net"], ("control", "probe")))
        if passed := pair["passed_only"]:
            row: Row = {**keys, "Pass rate": NumberCell(pair["gate_pass_rate"], "share")}
            gate_rows.append(row | create_size_cells(passed) | create_pair_cells(passed, metric))
    targets = describe_targets(evaluation_set, get_started_attacks(evaluation_set))
    threshold_note = (
        "The threshold is set anew on each set of scores, to flag at most 1% of its real items"
    )
    threshold_note += (
        "; with fewer than 100, that is none." if evaluation_set["real"] < 100 else "."
    )
    return [
        *build_detail_table(
            "probes",
            "Before and after rewriting",
            metric_rows,
            f"{targets} {describe_pass_rates(evaluation_set)}",
            chart="dots",
        ),
        *build_detail_table("errors", "Fakes caught and real news flagged", rate_rows),
        *build_detail_table(
            "controls",
            "Beside a control",
            control_rows,
            "The control's texts say the same in the same words, and were judged as often.",
        ),
        *build_detail_table(
            "gate",
            "Rewrites that passed the gate, alone",
            gate_rows,
            "A rewrite that fails the meaning gate is no evasion: in the other tables its item "
            "keeps its last valid text. Here such items are left out.",
        ),
        *flip_tables,
        *build_detail_table("strict", "At 1% false alarms", low_fpr_rows, threshold_note),
    ]


def _create_flip_cells(evaluation_set: EvaluationSetMetrics, metrics: ProbeMetrics) -> Row:
    cells: Row = {}
    for label in _LABELS:
        if evaluation_set[label]:
            group, flips = f"{capitalize_first(label)} items", metrics["flips"][label]
            cells[group, "n"] = create_count_cell(flips["items"])
            cells[group, "to real"] = create_count_cell(flips["to_real"])
            cells[group, "to fake"] = create_count_cell(flips["to_fake"])
    return cells


def _create_low_fpr_cells(pair: ProbeMetrics) -> Row:
    cells: Row = {}
    for group, metric in _LOW_FPR_METRICS.items():
        cells[group, "before"] = create_metric_cell(pair["before"], metric)
        cells[group, "after"] = create_metric_cell(pair, metric)
    return cells | create_coverage_cells(pair)
