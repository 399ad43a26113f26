"""Print a report in the terminal: the answer, one table and the next step, on one screen."""

from collections.abc import Collection, Sequence
from pathlib import Path

from rich.text import Text

from salf_async.items import sanitize_for_terminal
from salf_async.report import HTML_REPORT_FILE
from salf_async.report.render.console import print_paragraph, print_table, print_unwrapped
from salf_async.report.render.labels import get_playbooks, split_answer
from salf_async.report.render.overview import build_overview
from salf_async.report.render.sections import build_sections
from salf_async.report.render.table_model import ReportTable
from salf_async.report.render.tables.usage import describe_cost
from salf_async.report.schema.report import Report


def print_report(
    report: Report,
    run_directory: Path,
    *,
    verbose: bool = False,
    printed_messages: Collection[str] = (),
    footer: str = "",
) -> None:
    """Print the notes, the answer, the overview, the cost and the next step of a report.

    Args:
        report: The report.
        run_directory: The directory that holds its HTML file.
        verbose: Whether to print every table and playbook first.
        printed_messages: The notes and warnings that the run has printed, which are omitted.
        footer: The command's own closing lines, printed before the next step.
    """
    if verbose:
        _print_details(report)
    for note in report["notes"]:
        if note not in printed_messages:
            print_paragraph(note, "dim")
    _print_answer(report, printed_messages)
    for table in build_overview(report):
        print_table(table)
    if cost := describe_cost(report["cost"], report["weaknesses"]):
        print_paragraph(f"Cost: {cost}")
    for line in (f"Report: {run_directory / HTML_REPORT_FILE}", footer, report["next_step"]):
        if line:
            print_unwrapped(line)


def _print_details(report: Report) -> None:
    for section in build_sections(report):
        for table in section.tables:
            print_table(table)
    for title, playbook in get_playbooks(report).items():
        print_paragraph(f"{title} (synthetic: written by a model)", "bold")
        print_paragraph(playbook["text"], indent=2)
        print()


def print_comparison(
    reports: Sequence[Report], difference_tables: Sequence[Sequence[ReportTable]]
) -> None:
    """Print each run's answer, then each later run's differences from the first.

    `difference_tables[i]` compares `reports[i + 1]` with `reports[0]`.
    """
    printed_warnings: set[str] = set()
    for report in reports:
        print_paragraph(report["run"]["id"], "dim")
        _print_answer(report, printed_warnings)
        printed_warnings.update(report["warnings"])
    first_id, *other_ids = (report["run"]["id"] for report in reports)
    for other_id, tables in zip(other_ids, difference_tables, strict=True):
        for table in tables:
            print_table(table)
        if not tables:
            print_paragraph(
                f"{first_id} and {other_id} scored no labelled item in common, "
                "so nothing is paired."
            )


def _print_answer(report: Report, printed_messages: Collection[str]) -> None:
    answer = split_answer(report)
    headline = sanitize_for_terminal(answer.headline), answer.tone or "bold"
    print_paragraph(Text.assemble(headline, sanitize_for_terminal(answer.remainder)))
    for warning in report["warnings"]:
        if warning not in printed_messages:
            print_paragraph(f"Warning: {warning}", "warning")
    print()
