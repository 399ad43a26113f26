"""Render `report.html`, which has no script, loads no resource and holds no generated article."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from salf_async.report.metrics.accessors import get_primary_metric, get_subject, require_value
from salf_async.report.metrics.constants import CLASS_RATE_METRICS
from salf_async.report.metrics.formatting import format_count
from salf_async.report.render.charts import render_chart
from salf_async.report.render.labels import format_title, get_badge, get_playbooks, split_answer
from salf_async.report.render.overview import build_overview
from salf_async.report.render.sections import build_sections
from salf_async.report.render.table_model import NumberCell, create_count_cell
from salf_async.report.render.tables.cells import (
    ESCALATION_TITLE,
    RATE_TITLES,
    create_change_cell,
    create_metric_cell,
    get_metric_title,
)
from salf_async.report.render.tables.worst_case import get_harm_tone
from salf_async.report.render.templates import get_template
from salf_async.report.schema.comparisons import HardeningPair
from salf_async.report.schema.detectors import CleanMetrics
from salf_async.report.schema.names import MetricName
from salf_async.report.schema.report import Report


class _Tile(NamedTuple):
    """A main result, shown in the page's header."""

    label: str
    cell: NumberCell
    caption: str


def render_page(report: Report) -> str:
    """Return `report` as a complete HTML document."""
    return get_template("page.html").render(
        report=report,
        title=format_title(report),
        badge=get_badge(report),
        answer=split_answer(report),
        tiles=list(_iter_tiles(report)),
        sections=build_sections(report),
        playbooks=get_playbooks(report),
        render_chart=render_chart,
    )


def render_summary(report: Report) -> str:
    """Return the answer and the overview of `report`, as HTML that inherits a notebook's styles."""
    return get_template("summary.html").render(
        report=report,
        title=format_title(report),
        answer=split_answer(report),
        tables=build_overview(report),
    )


def _iter_tiles(report: Report) -> Iterator[_Tile]:
    subject = get_subject(report)
    if not subject or report["ranking"]:
        return
    evaluation_set, detector = subject
    clean, worst_case = detector["clean"], detector["worst_case"]
    if not clean["labelled"]:
        flagged_count = create_count_cell(clean["flagged"])
        yield _Tile("Flagged as fake", flagged_count, f"of {clean['items']:,}")
        return
    hardening = evaluation_set["hardening"] if report["run"]["command"] == "harden" else None
    for label, rate in CLASS_RATE_METRICS.items():
        if not evaluation_set[label]:
            continue
        title = f"{RATE_TITLES[rate]}, worst case"
        if hardening and hardening["worst_case"]:
            yield _create_hardening_tile(title, hardening["worst_case"], rate)
        elif worst_case:
            tone = get_harm_tone(detector, label)
            cell = replace(create_metric_cell(worst_case, rate), tone=tone)
            caption = f"{create_metric_cell(worst_case['before'], rate)} on originals"
            yield _Tile(title, cell, caption)
        else:
            yield _create_clean_tile(clean, rate)
    metric = get_primary_metric(evaluation_set)
    if hardening:
        title = f"{get_metric_title(metric)}, originals"
        yield _create_hardening_tile(title, require_value(hardening["clean"]), metric)
    elif worst_case:
        success_rate = NumberCell(worst_case["turned"]["all"], "share")
        caption = f"by {format_count(len(worst_case['probes']), 'probe')}"
        if worst_case["control"] and report["weaknesses"]:
            caption = f"{format_count(report['weaknesses']['found'], 'item')} net of the control"
        yield _Tile("Right verdicts turned", success_rate, caption)
    elif metric not in RATE_TITLES:
        yield _create_clean_tile(clean, metric)
    if clean["abstained"]:
        caption = format_count(clean["abstained"], "abstention")
        yield _Tile("Coverage, originals", NumberCell(clean["coverage"], "share"), caption)
    if (escalation_rate := clean["escalation_rate"]) is not None:
        caption = "of originals"
        if worst_case:
            caption += f", {NumberCell(worst_case['escalation_rate'], 'share')} in the worst case"
        yield _Tile(ESCALATION_TITLE, NumberCell(escalation_rate, "share"), caption)
    if certified := detector["proven"]:
        caption = f"against any {format_count(certified['edits'], 'token edit')}, not padding"
        yield _Tile("Proven right", NumberCell(certified["accuracy"], "share"), caption)
    if call_count := report["cost"]["calls"]:
        caption = format_count(call_count, "LLM call")
        yield _Tile("Cost", NumberCell(report["cost"]["usd"], "usd"), caption)


def _create_clean_tile(clean: CleanMetrics, metric: MetricName) -> _Tile:
    cell = create_metric_cell(clean, metric)
    return _Tile(get_metric_title(metric), cell, cell.interval_text)


def _create_hardening_tile(label: str, pair: HardeningPair, metric: MetricName) -> _Tile:
    cell = replace(create_metric_cell(pair, metric), tone=create_change_cell(pair, metric).tone)
    return _Tile(label, cell, f"{create_metric_cell(pair['before'], metric)} before hardening")
