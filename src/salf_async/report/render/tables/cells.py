"""The cells, rows and labels that several tables share."""

from collections.abc import Iterator
from typing import Literal

from salf_async.report.metrics.accessors import get_interval, get_metric, has_started
from salf_async.report.metrics.constants import CLASS_RATE_METRICS, METRIC_LABELS
from salf_async.report.metrics.formatting import format_data_source
from salf_async.report.render.strings import capitalize_first
from salf_async.report.render.table_model import (
    Cell,
    Heading,
    NumberCell,
    NumberStyle,
    Row,
    Tone,
    create_count_cell,
)
from salf_async.report.schema.detectors import (
    DetectorMetrics,
    ProbeMetrics,
    ProbeSummary,
    RoutingMetrics,
)
from salf_async.report.schema.metrics import (
    BasicEstimates,
    BasicPairEstimates,
    BriefEstimates,
    BriefPairEstimates,
    Coverage,
    FullPair,
)
from salf_async.report.schema.names import ClassName, MetricName
from salf_async.report.schema.report import EvaluationSetMetrics

ClassOrAll = Literal[ClassName, "all"]
SideNames = tuple[str, str]  # the column names of a pair's baseline and of its result

BEFORE_AFTER: SideNames = ("before", "after")
CLASS_TITLES: dict[ClassOrAll, str] = {"fake": "Fakes", "real": "Real news", "all": "All items"}
RATE_TITLES: dict[MetricName, str] = {
    "recall_fake": "Fakes caught",
    "false_alarm_rate": "Real news flagged",
}
ESCALATION_TITLE = "Escalated"
CERTIFICATE_SCOPE = "A proof covers token edits only, so padding or a paraphrase can get under it."


class CoveredPair(FullPair, Coverage):
    """The keys that the pairs of a probe, of a worst case and of a hardening have in common."""


def get_metric_title(metric: MetricName) -> str:
    """Return the column heading of `metric`."""
    return RATE_TITLES.get(metric) or capitalize_first(METRIC_LABELS[metric])


def create_plain_cell(value: str | float | None) -> Cell:
    """Return a cell for a `value` whose unit is unknown."""
    return value if isinstance(value, str) else NumberCell(value, "plain")


def create_metric_cell(estimates: BasicEstimates, metric: MetricName) -> NumberCell:
    """Return the value of `metric` in `estimates`, with its interval. Rates are percentages."""
    style: NumberStyle = "share" if metric in RATE_TITLES or metric.endswith("_1pct") else "score"
    return NumberCell(get_metric(estimates, metric), style, get_interval(estimates, metric))


def create_change_cell(pair: BasicPairEstimates, metric: MetricName) -> NumberCell:
    """Return the change in `metric` within `pair`, coloured if its interval excludes zero."""
    interval = get_interval(pair["change"], metric)
    tone: Tone = ""
    if interval and not interval[0] <= 0 <= interval[1]:
        tone = "better" if (interval[0] > 0) != (metric == "false_alarm_rate") else "worse"
    style: NumberStyle = "points" if metric in RATE_TITLES else "change"
    return NumberCell(get_metric(pair["change"], metric), style, interval, tone)


def create_transition_cell(pair: BasicPairEstimates, metric: MetricName) -> NumberCell:
    """Return both values of `metric` in `pair` as one cell, "before → after"."""
    after, tone = create_metric_cell(pair, metric), create_change_cell(pair, metric).tone
    baseline = get_metric(pair["before"], metric)
    return NumberCell(after.value, after.style, tone=tone, baseline=baseline)


def create_accuracy_cell(estimates: BriefEstimates, label: ClassOrAll) -> NumberCell:
    """Return the share of correct predictions in the class `label`, or in all items."""
    metric = "accuracy" if label == "all" else CLASS_RATE_METRICS[label]
    cell = create_metric_cell(estimates, metric)
    if label != "real" or cell.value is None:
        return NumberCell(cell.value, "share", cell.interval)
    interval = cell.interval and [1 - bound for bound in reversed(cell.interval)]
    return NumberCell(1 - cell.value, "share", interval)


def create_coverage_cells(metrics: Coverage) -> Row:
    """Return a cell with the coverage of `metrics`, or no cell if every row has a prediction."""
    coverage = metrics["coverage"]
    return {} if coverage in (None, 1) else {"Coverage": NumberCell(coverage, "share")}


def create_routing_cells(routing: RoutingMetrics) -> Row:
    """Return a cell with the escalation rate of `routing`, or no cell if it is no cascade's."""
    rate = routing["escalation_rate"]
    return {} if rate is None else {ESCALATION_TITLE: NumberCell(rate, "share")}


def create_size_cells(pair: CoveredPair) -> Row:
    """Return the number of labelled rows of `pair`, and its coverage."""
    coverage = NumberCell(pair["coverage"], "share")
    return {"n": create_count_cell(pair["labelled"]), "Coverage": coverage}


def get_pair_columns(metric: MetricName, sides: SideNames = BEFORE_AFTER) -> list[Heading]:
    """Return the headings of the cells that `create_pair_cells` returns."""
    return [(get_metric_title(metric), name) for name in (*sides, "change")]


def create_pair_cells(
    pair: BasicPairEstimates, metric: MetricName, sides: SideNames = BEFORE_AFTER
) -> Row:
    """Return the value of `metric` on each side of `pair`, and the change."""
    cells = (
        create_metric_cell(pair["before"], metric),
        create_metric_cell(pair, metric),
        create_change_cell(pair, metric),
    )
    return dict(zip(get_pair_columns(metric, sides), cells, strict=True))


def create_rate_cells(pair: BriefPairEstimates, sides: SideNames = BEFORE_AFTER) -> Row:
    """Return the recall and the false-positive rate on each side of `pair`."""
    return {
        (title, side): create_metric_cell(estimates, rate)
        for rate, title in RATE_TITLES.items()
        for side, estimates in ((sides[0], pair["before"]), (sides[1], pair))
    }


def get_started_attacks(evaluation_set: EvaluationSetMetrics) -> dict[str, ProbeSummary]:
    """Return, by name, the probes of `evaluation_set` that have started and are not controls."""
    return {
        name: probe
        for name, probe in evaluation_set["probes"].items()
        if not probe["control_of"] and has_started(probe["outcomes"])
    }


def iter_detectors(evaluation_set: EvaluationSetMetrics) -> Iterator[tuple[Row, DetectorMetrics]]:
    """Yield each detector's key cells and metrics. A single detector has no key cell."""
    detectors = evaluation_set["detectors"]
    for name, detector in detectors.items():
        yield {"Detector": name} if len(detectors) > 1 else {}, detector


def iter_probe_metrics(evaluation_set: EvaluationSetMetrics) -> Iterator[tuple[Row, ProbeMetrics]]:
    """Yield the key cells and the metrics of each started attack on each detector."""
    for probe in get_started_attacks(evaluation_set):
        for key_cells, detector in iter_detectors(evaluation_set):
            if probe in detector["probes"]:
                yield {"Probe": probe, **key_cells}, detector["probes"][probe]


def count_key_columns(evaluation_set: EvaluationSetMetrics) -> int:
    """Return the key column count of a table that names the detector only if there are several."""
    return 1 + (len(evaluation_set["detectors"]) > 1)


def format_scope(evaluation_set: EvaluationSetMetrics) -> str:
    """Return the subtitle of such a table: the data, after the detector if there is only one."""
    names, source = list(evaluation_set["detectors"]), format_data_source(evaluation_set)
    return f"{names[0]} on {source}" if len(names) == 1 else source
