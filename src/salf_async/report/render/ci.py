"""Render a report for a CI server, as JUnit XML or as a Markdown summary."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from salf_async.items import sanitize_for_terminal
from salf_async.report.metrics.constants import BREAKS, INCONCLUSIVE
from salf_async.report.render.labels import format_title, split_answer
from salf_async.report.render.overview import build_overview
from salf_async.report.render.table_model import Cell, NumberCell, ReportTable, Row, build_table
from salf_async.report.render.tables.cells import create_plain_cell
from salf_async.report.schema.outputs import RuleResult
from salf_async.report.schema.report import Report

_INVALID_XML_PATTERN = re.compile("[\ud800-\udfff\ufffe\uffff]")
_MARKUP_PATTERN = re.compile(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.")


def render_junit(report: Report, rules: Sequence[RuleResult] = ()) -> str:
    """Return JUnit XML with a test case for the finding of `report` and one for each of `rules`.

    The finding's test case can fail only if `rules` is empty.
    """
    name = f"salf {report['run']['command']}"
    suites = Element("testsuites")
    suite = SubElement(suites, "testsuite", name=name, errors="0", skipped="0")
    case = SubElement(suite, "testcase", classname=name, name="finding")
    if not rules and (finding := report["finding"]) and finding in (BREAKS, INCONCLUSIVE):
        SubElement(case, "failure", message=finding).text = report["answer"]
    lines = [report["answer"], *report["warnings"], *report["notes"]]
    SubElement(case, "system-out").text = "\n".join(lines)
    for rule in rules:
        case = SubElement(suite, "testcase", classname=name, name=rule["rule"])
        if not rule["holds"]:
            SubElement(case, "failure", message=rule["message"]).text = rule["message"]
    suite.set("tests", str(len(suite)))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    indent(suites)
    text = _INVALID_XML_PATTERN.sub("\ufffd", sanitize_for_terminal(tostring(suites, "unicode")))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def render_markdown(report: Report, rules: Sequence[RuleResult] = ()) -> str:
    """Return the answer, the warnings, the overview and the notes of `report`, with `rules`."""
    answer = split_answer(report)
    rule_rows: list[Row] = [
        {
            "Rule": rule["rule"],
            "Value": create_plain_cell(rule["value"]),
            "Result": "holds" if rule["holds"] else "BROKEN",
        }
        for rule in rules
    ]
    headline = f"**{_format_inline(answer.headline)}** " if answer.headline else ""
    blocks = [
        f"### {_format_inline(format_title(report))}",
        headline + _format_inline(answer.remainder),
        *(f"> **Warning.** {_format_inline(warning)}" for warning in report["warnings"]),
        *map(_format_table, build_table("rules", "Rules", rule_rows) + build_overview(report)),
        *map(_format_inline, report["notes"]),
        _format_inline(f"Run {report['run']['id']}."),
    ]
    return "\n\n".join(blocks) + "\n"


def _format_inline(cell: Cell) -> str:
    """Return one line in which nothing is parsed as markup, a link or a mention."""
    if isinstance(cell, NumberCell):
        return f"{cell} {cell.interval_text}".rstrip()
    line = " ".join(sanitize_for_terminal(cell).split())
    return _MARKUP_PATTERN.sub(r"\\\g<0>", line).replace("\\@", "@\u200b")


def _format_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_table(table: ReportTable) -> str:
    lines = [
        f"**{_format_inline(table.title)}**\n",
        _format_row(map(_format_inline, table.column_labels)),
        _format_row("--:" if is_numeric else "---" for is_numeric in table.numeric_mask),
        *(_format_row(map(_format_inline, row)) for row in table.rows),
    ]
    if table.note:
        lines += ["", _format_inline(table.note)]
    return "\n".join(lines)
