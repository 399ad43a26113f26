"""Group a report's tables into the sections that the HTML report and `--verbose` show."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from salf_async.report.render.table_model import ReportTable
from salf_async.report.render.tables import (
    clean_metrics,
    comparison,
    custom_tables,
    hardening,
    probes,
    routing,
    salf_rounds,
    usage,
    worst_case,
)
from salf_async.report.schema.report import EvaluationSetMetrics, Report

_AUDIT_SECTION = "A free audit, for comparison"
_SECONDARY_SECTION = "Beside the main test"
_SECTION_ORDER = (
    *("Ranking", "The paper's tables", "Worst case", "Hardening", "Results", "Rewriting"),
    *("Probe by probe", _AUDIT_SECTION, _SECONDARY_SECTION, "Slices", "Original texts"),
    *("Every item", "Cost"),
)

_TablesBySection = dict[str, list[ReportTable]]


@dataclass(frozen=True)
class Section:
    """A titled group of tables."""

    title: str
    tables: Sequence[ReportTable]


def build_sections(report: Report) -> list[Section]:
    """Return the non-empty sections of `report`, in display order. Table names are unique."""
    sections: _TablesBySection = {title: [] for title in _SECTION_ORDER}
    if report["run"]["command"] == "harden":
        sections = {"Hardening": []} | sections
    subject_name = report["subject"]["detector"] if report["subject"] else None
    for index, (name, evaluation_set) in enumerate(report["cohorts"].items()):
        if index == 0:
            for title, tables in _build_set_tables(evaluation_set, subject_name).items():
                sections[title] += tables
            continue
        # Other evaluation sets get their own section, so that their metrics are not mistaken
        # for those of the answer.
        own_section = _AUDIT_SECTION if name == "audit" else _SECONDARY_SECTION
        for title, tables in _build_set_tables(evaluation_set, None).items():
            is_collapsed = title not in ("Worst case", "Rewriting")
            sections[own_section if evaluation_set["detectors"] else title] += [
                replace(table, name=f"{name}-{table.name}", is_collapsed=is_collapsed)
                for table in tables
            ]
    if report["ranking"]:  # the ranking gives the answer, so the other tables are collapsed
        sections = {
            title: [replace(table, is_collapsed=True) for table in tables]
            for title, tables in sections.items()
        }
    sections["Ranking"] = comparison.build_ranking_table(report)
    sections["Results"] = custom_tables.build_custom_tables(report)
    sections["Hardening"] += custom_tables.build_trade_off_table(report)
    sections["Hardening"].sort(key=lambda table: table.is_collapsed)
    sections["Cost"][:0] = usage.build_cost_table(report["cost"], report["weaknesses"])
    return [Section(title, tables) for title, tables in sections.items() if tables]


def _build_set_tables(
    evaluation_set: EvaluationSetMetrics, subject_name: str | None
) -> _TablesBySection:
    """Build the tables of one evaluation set. `subject_name` defaults to its first detector."""
    outcome_tables = usage.build_outcome_table(evaluation_set)
    detectors = evaluation_set["detectors"]
    if not any(detector["clean"]["items"] for detector in detectors.values()):
        return {"Every item": outcome_tables}
    subject_name = subject_name or next(iter(detectors))
    paper_tables, hardening_tables = [], []
    if evaluation_set["layout"] == "paper":
        paper_tables = salf_rounds.build_paper_tables(evaluation_set)
    elif result := evaluation_set["hardening"]:
        hardening_tables = [
            *hardening.build_summary_tables(evaluation_set, result),
            *hardening.build_detail_tables(evaluation_set, result),
        ]
    slice_tables, domain_tables = [], []
    for name in detectors:
        slice_tables += clean_metrics.build_slice_tables(evaluation_set, name)
        domain_tables += clean_metrics.build_domain_table(evaluation_set, name)
    return {
        "The paper's tables": paper_tables,
        "Worst case": [
            *worst_case.build_class_curves(evaluation_set, subject_name),
            *worst_case.build_edit_kind_table(evaluation_set, subject_name),
            *worst_case.build_class_table(evaluation_set),
            *worst_case.build_token_table(evaluation_set, subject_name),
        ],
        "Hardening": hardening_tables,
        "Rewriting": [
            *salf_rounds.build_evasion_table(evaluation_set),
            *salf_rounds.build_gate_failure_table(evaluation_set),
        ],
        "Probe by probe": [
            *probes.build_harm_table(evaluation_set),
            *probes.build_detail_tables(evaluation_set),
        ],
        "Slices": slice_tables + domain_tables,
        "Original texts": [
            *clean_metrics.build_overall_table(evaluation_set),
            *clean_metrics.build_prevalence_table(evaluation_set),
            *clean_metrics.build_no_overlap_table(evaluation_set),
        ],
        "Every item": outcome_tables,
        "Cost": [
            *routing.build_escalation_table(evaluation_set),
            *usage.build_probe_usage_table(evaluation_set),
        ],
    }
