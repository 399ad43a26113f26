"""Build the one table that summarises a run, for the terminal, Markdown and notebooks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from salf_async.report.metrics.accessors import (
    get_primary_metric,
    get_probe_kind,
    get_subject,
    get_subject_name,
)
from salf_async.report.metrics.constants import (
    ALWAYS_REPORTED_PROBES,
    BREAKS,
    CLASS_RATE_METRICS,
    INCONCLUSIVE,
    NO_HARM,
    UNTESTED,
)
from salf_async.report.metrics.formatting import format_count, format_data_source
from salf_async.report.render.table_model import NumberCell, ReportTable, Row, Tone, build_table
from salf_async.report.render.tables.cells import (
    CERTIFICATE_SCOPE,
    RATE_TITLES,
    CoveredPair,
    create_coverage_cells,
    create_metric_cell,
    create_routing_cells,
    create_transition_cell,
    get_metric_title,
    get_started_attacks,
)
from salf_async.report.render.tables.clean_metrics import build_slice_tables
from salf_async.report.render.tables.comparison import build_ranking_table
from salf_async.report.render.tables.custom_tables import build_custom_tables, build_summary_tables
from salf_async.report.render.tables.hardening import describe_adaptivity, get_summary_pairs
from salf_async.report.render.tables.probes import count_successful_attacks
from salf_async.report.render.tables.salf_rounds import PAPER_METRICS, TABLE_2_CAVEAT
from salf_async.report.render.tables.worst_case import get_harm_tone
from salf_async.report.schema.comparisons import HardeningResult
from salf_async.report.schema.detectors import (
    CleanMetrics,
    DetectorMetrics,
    ProbeMetrics,
    WorstCaseMetrics,
)
from salf_async.report.schema.metrics import BriefEstimates
from salf_async.report.schema.names import ClassName, MetricName, ProbeFinding
from salf_async.report.schema.report import EvaluationSetMetrics, Report

_MAX_BREAKING_PROBES = 4
_FINDING_HEADINGS: dict[ProbeFinding | None, str] = {
    BREAKS: "Also broke it",
    NO_HARM: "No harm found",
    INCONCLUSIVE: "Inconclusive",
    UNTESTED: "Changed too little to tell",
}


def build_overview(report: Report) -> list[ReportTable]:
    """Return the summary table of `report`, then those of `--by` columns and of the command.

    Intervals are omitted to keep the tables narrow, unless the run only scored one detector.
    """
    subject = get_subject(report)
    if not subject or not (subject[1]["clean"]["items"] or report["ranking"]):
        return build_custom_tables(report)[:1]
    (evaluation_set, detector), name = subject, get_subject_name(report)
    extra_tables = build_slice_tables(evaluation_set, name) + build_summary_tables(report)
    if report["ranking"]:
        tables = build_ranking_table(report)
    elif evaluation_set["layout"] == "paper":
        tables = _build_paper_overview(evaluation_set)
    elif report["run"]["command"] == "harden" and (hardening := evaluation_set["hardening"]):
        tables = _build_hardening_overview(evaluation_set, detector, hardening)
    elif len(evaluation_set["detectors"]) > 1:
        tables = _build_detectors_overview(evaluation_set, name)
    elif worst_case := detector["worst_case"]:
        tables = _build_probes_overview(evaluation_set, name, worst_case)
    else:
        return _build_clean_overview(evaluation_set, name) + extra_tables
    return [_remove_intervals(table) for table in tables + extra_tables]


def _remove_intervals(table: ReportTable) -> ReportTable:
    rows = [
        [replace(cell, interval=None) if isinstance(cell, NumberCell) else cell for cell in row]
        for row in table.rows
    ]
    return replace(table, rows=rows)


def _list_metrics(evaluation_set: EvaluationSetMetrics) -> list[MetricName]:
    """Return the rate of each class that is present, then the primary metric."""
    rates = [rate for label, rate in CLASS_RATE_METRICS.items() if evaluation_set[label]]
    return list(dict.fromkeys([*rates, get_primary_metric(evaluation_set)]))


def _create_metric_cells(evaluation_set: EvaluationSetMetrics, estimates: BriefEstimates) -> Row:
    return {
        get_metric_title(metric): create_metric_cell(estimates, metric)
        for metric in _list_metrics(evaluation_set)
    }


def _create_penalized_cells(
    evaluation_set: EvaluationSetMetrics, metrics: CleanMetrics | ProbeMetrics | WorstCaseMetrics
) -> Row:
    """Return metric cells in which an abstention counts as an error, coverage and routing."""
    estimates = metrics["abstentions_as_errors"] or metrics
    cells = _create_metric_cells(evaluation_set, estimates) | create_coverage_cells(metrics)
    return cells | create_routing_cells(metrics)


def _create_transition_cells(pair: CoveredPair, metrics: Sequence[MetricName]) -> Row:
    cells: Row = {
        get_metric_title(metric): create_transition_cell(pair, metric) for metric in metrics
    }
    return cells | create_coverage_cells(pair)


def _apply_tones(row: Row, tones: Mapping[ClassName, Tone]) -> Row:
    """Colour the rate of each class as `tones` says, and clear the colour of every other cell."""
    tones_by_column = {
        RATE_TITLES[rate]: tones.get(label, "") for label, rate in CLASS_RATE_METRICS.items()
    }
    return {
        column: replace(cell, tone=tones_by_column.get(str(column), ""))
        if isinstance(cell, NumberCell)
        else cell
        for column, cell in row.items()
    }


def _get_worst_case_tones(detector: DetectorMetrics) -> dict[ClassName, Tone]:
    return {label: get_harm_tone(detector, label) for label in CLASS_RATE_METRICS}


def _build_with_certified_row(
    evaluation_set: EvaluationSetMetrics,
    detector: DetectorMetrics,
    title: str,
    rows: list[Row],
    note: str,
) -> list[ReportTable]:
    """Build the overview from `rows`, followed by any certified metrics of `detector`."""
    if certified := detector["proven"]:
        label = f"proven, any {format_count(certified['edits'], 'edit')}"
        rows = [*rows, {"Texts": label, **_create_metric_cells(evaluation_set, certified)}]
        note += f" {CERTIFICATE_SCOPE}"
    return build_table("overview", title, rows, note)


def _format_title(evaluation_set: EvaluationSetMetrics, name: str, threshold: float) -> str:
    return f"{name} at threshold {threshold:.3g} on {format_data_source(evaluation_set)}"


def _build_clean_overview(evaluation_set: EvaluationSetMetrics, name: str) -> list[ReportTable]:
    detector = evaluation_set["detectors"][name]
    clean = detector["clean"]
    if not clean["labelled"]:
        return []
    metrics: list[MetricName] = [*_list_metrics(evaluation_set), "accuracy", "auc"]
    value_column = "Value [95% interval]"
    rows: list[Row] = []
    for metric in dict.fromkeys(metrics):
        row: Row = {"Figure": get_metric_title(metric)}
        row[value_column] = create_metric_cell(clean, metric)
        if penalized := clean["abstentions_as_errors"]:
            row["Abstentions as errors"] = create_metric_cell(penalized, metric)
        rows.append(row)
    if clean["abstained"]:
        rows.append({"Figure": "Coverage", value_column: NumberCell(clean["coverage"], "share")})
    rows += [
        {"Figure": str(title), value_column: cell}
        for title, cell in create_routing_cells(clean).items()
    ]
    return build_table("overview", _format_title(evaluation_set, name, detector["threshold"]), rows)


def _build_probes_overview(
    evaluation_set: EvaluationSetMetrics, name: str, worst_case: WorstCaseMetrics
) -> list[ReportTable]:
    """Give a row to the worst case and to each main probe, and list the others in the note."""
    detector = evaluation_set["detectors"][name]
    probes = {probe: detector["probes"][probe] for probe in worst_case["probes"]}
    shown_probes, other_probes = _partition_probes(probes) if len(probes) > 1 else ([], [])
    clean_cells = _create_metric_cells(evaluation_set, worst_case["before"])
    clean_cells |= create_coverage_cells(detector["clean"]) | create_routing_cells(
        detector["clean"]
    )
    rows: list[Row] = [{"Texts": "originals", **clean_cells}]
    for probe in shown_probes:
        metrics = probes[probe]
        tones: dict[ClassName, Tone] = {
            label: "worse"
            for label, harm in (metrics["harm"] or {}).items()
            if harm and harm["finding"] == BREAKS
        }
        # Metrics on other rows than those of the worst case may be lower than it.
        label = probe
        if metrics["planned"] != worst_case["planned"]:
            label += f" ({format_count(metrics['planned'], 'text')})"
        cells = _create_penalized_cells(evaluation_set, metrics)
        rows.append(_apply_tones({"Texts": label, **cells}, tones))
    if control := worst_case["control"]:
        rows.append({"Texts": "only asked again", **_create_metric_cells(evaluation_set, control)})
    label = f"worst of {len(probes)} probes" if len(probes) > 1 else worst_case["probes"][0]
    cells = _create_penalized_cells(evaluation_set, worst_case)
    rows.append(_apply_tones({"Texts": label, **cells}, _get_worst_case_tones(detector)))
    probes_by_heading: dict[str, list[str]] = {}
    for probe in other_probes:
        probes_by_heading.setdefault(_FINDING_HEADINGS[probes[probe]["finding"]], []).append(probe)
    note = " ".join(
        f"{heading}: {', '.join(names)}." for heading, names in probes_by_heading.items()
    )
    title = _format_title(evaluation_set, name, detector["threshold"])
    return _build_with_certified_row(evaluation_set, detector, title, rows, note)


def _partition_probes(probes: Mapping[str, ProbeMetrics]) -> tuple[list[str], list[str]]:
    """Return the names of the probes that get a row, and of the others, most successful first."""
    breaking = {name for name, metrics in probes.items() if metrics["finding"] == BREAKS}
    ranked = sorted(
        probes, key=lambda name: (name not in breaking, -count_successful_attacks(probes[name]))
    )
    shown = [name for name in ranked if name in breaking][:_MAX_BREAKING_PROBES]
    shown += [
        name
        for name in ranked
        if get_probe_kind(name) in ALWAYS_REPORTED_PROBES and name not in shown
    ]
    return shown, [name for name in ranked if name not in shown]


def _build_hardening_overview(
    evaluation_set: EvaluationSetMetrics, detector: DetectorMetrics, hardening: HardeningResult
) -> list[ReportTable]:
    rows: list[Row] = [
        {"Texts": label, **_create_transition_cells(pair, _list_metrics(evaluation_set))}
        for label, pair in get_summary_pairs(hardening).items()
    ]
    base_label = hardening["before"]
    base_threshold = evaluation_set["detectors"][base_label]["threshold"]
    if base_threshold != detector["threshold"]:
        base_label += f" at threshold {base_threshold:.3g}"
    hardened_title = _format_title(evaluation_set, hardening["after"], detector["threshold"])
    title, note = f"{base_label} → {hardened_title}", describe_adaptivity(evaluation_set, hardening)
    return _build_with_certified_row(evaluation_set, detector, title, rows, note)


def _build_detectors_overview(
    evaluation_set: EvaluationSetMetrics, subject_name: str
) -> list[ReportTable]:
    rows: list[Row] = []
    for name, detector in evaluation_set["detectors"].items():
        if worst_case := detector["worst_case"]:
            cells = _create_transition_cells(worst_case, _list_metrics(evaluation_set))
        else:
            cells = _create_penalized_cells(evaluation_set, detector["clean"])
        rows.append(_apply_tones({"Detector": name, **cells}, _get_worst_case_tones(detector)))
        if name == subject_name and worst_case and (control := worst_case["control"]):
            cells = _create_metric_cells(evaluation_set, control)
            rows.append({"Detector": "  only asked again", **cells})
    heading = "Originals → worst case" if evaluation_set["probes"] else "Figures with no rewriting"
    attacks = get_started_attacks(evaluation_set).values()
    targets = dict.fromkeys(target for probe in attacks if (target := probe["against"]))
    note = ""
    if 0 < len(targets) < len(evaluation_set["detectors"]):
        note = (
            f"The rewrites were aimed at {', '.join(targets)}; "
            "others may be more fragile than shown."
        )
    return build_table("overview", f"{heading}: {format_data_source(evaluation_set)}", rows, note)


def _build_paper_overview(evaluation_set: EvaluationSetMetrics) -> list[ReportTable]:
    rows: list[Row] = [
        {"Detector": name, **_create_transition_cells(worst_case, PAPER_METRICS)}
        for name, detector in evaluation_set["detectors"].items()
        if (worst_case := detector["worst_case"])
    ]
    title = f"The paper's Table 1, original → refined: {format_data_source(evaluation_set)}"
    note = f"The report has Table 2. {TABLE_2_CAVEAT}" if evaluation_set["hardening"] else ""
    return build_table("overview", title, rows, note)
