"""Groups of metrics.

The objects above include these groups of keys. A *basic* group has macro-F1 and accuracy, a *brief*
one adds recall and the false-positive rate, and a *full* one has every metric. A *pair* holds the
metrics after a change, with those `before` it on the same items.
"""

from typing import Generic, TypeVar

from typing_extensions import ReadOnly, TypedDict

from salf_async.report.schema.names import (
    ColumnName,
    ColumnValue,
    DomainName,
    Interval,
    LabelName,
    OutcomeName,
)

Metrics = TypeVar("Metrics")
Estimates = TypeVar("Estimates")
DomainMetrics = TypeVar("DomainMetrics")
ValueMetrics = TypeVar("ValueMetrics")


class RowCounts(TypedDict):
    """The rows on which metrics were computed."""

    items: int
    """The number of rows."""
    labelled: int
    """The number of those rows that have a label."""
    flagged: int
    """The number of those rows that were predicted fake."""


class _BasicValues(TypedDict):
    macro_f1: float | None
    """The mean of the F1 scores of the two classes."""
    accuracy: float | None
    """The share of correct predictions."""


class _BriefValues(_BasicValues):
    recall_fake: float | None
    """The recall: the share of fake items that were predicted fake."""
    false_alarm_rate: float | None
    """The false-positive rate: the share of real items that were predicted fake."""


class _BasicIntervals(TypedDict):
    macro_f1: Interval | None
    accuracy: Interval | None


class _BriefIntervals(_BasicIntervals):
    recall_fake: Interval | None
    false_alarm_rate: Interval | None


class _ThresholdIntervals(_BriefIntervals):
    f1_fake: Interval | None
    f1_real: Interval | None
    precision_fake: Interval | None


class BasicEstimates(_BasicValues):
    """Macro-F1 and accuracy."""

    intervals: ReadOnly[_BasicIntervals]
    """The 95% confidence interval of each metric."""


class BriefEstimates(_BriefValues):
    """The four main metrics."""

    intervals: ReadOnly[_BriefIntervals]
    """The 95% confidence interval of each metric."""


class ThresholdEstimates(_BriefValues):
    """Every metric that depends on the detector's threshold."""

    f1_fake: float | None
    """The F1 score of the fake class."""
    f1_real: float | None
    """The F1 score of the real class."""
    precision_fake: float | None
    """The share of the items predicted fake that are fake."""
    intervals: ReadOnly[_ThresholdIntervals]
    """The 95% confidence interval of each metric."""


class FullEstimates(ThresholdEstimates):
    """Every metric. The three below have no interval."""

    auc: float | None
    """The area under the ROC curve."""
    recall_at_1pct: float | None
    """The recall at the lowest threshold with a false-positive rate of at most 1%."""
    precision_at_1pct: float | None
    """The precision at that threshold."""


class BasicMetrics(RowCounts, BasicEstimates):
    """The basic metrics of one set of scores."""


class BriefMetrics(RowCounts, BriefEstimates):
    """The brief metrics of one set of scores."""


class FullMetrics(RowCounts, FullEstimates):
    """Every metric of one set of scores."""


class Change(TypedDict, Generic[Metrics, Estimates]):
    """The baseline of a pair, and the difference from it."""

    before: ReadOnly[Metrics]
    """The metrics before the change, on the same items."""
    change: ReadOnly[Estimates]
    """After minus before, with its `intervals`."""


class BasicPairEstimates(BasicEstimates, Change[BasicMetrics, BasicEstimates]):
    """A basic pair without its row counts."""


class BriefPairEstimates(BriefEstimates, Change[BriefMetrics, BriefEstimates]):
    """A brief pair without its row counts."""


class FullPairEstimates(FullEstimates, Change[FullMetrics, ThresholdEstimates]):
    """A full pair without its row counts."""


class BasicPair(RowCounts, BasicPairEstimates):
    """The basic metrics of two sets of scores."""


class BriefPair(RowCounts, BriefPairEstimates):
    """The brief metrics of two sets of scores."""


class FullPair(RowCounts, FullPairEstimates):
    """Every metric of two sets of scores."""


class NetPair(BriefPair):
    """A pair whose `before` is the control.

    If the control covers only a sample, `change` is the probe's change minus the control's change
    on that sample.
    """

    control: str
    """The name of the control."""


class Coverage(TypedDict):
    """How much of the planned work has a result."""

    coverage: float | None
    """The share of the rows that have a prediction."""


class _PlannedRows(TypedDict):
    planned: int
    """The number of planned rows."""
    outcomes: dict[LabelName, dict[OutcomeName, int]]
    """The number of planned rows, by true label and outcome."""


class OutcomeCounts(_PlannedRows, Coverage):
    """The outcome of every planned row."""


class Abstentions(TypedDict, Generic[Estimates]):
    """The rows on which the detector gave no score. The metrics beside these keys omit them."""

    abstained: int
    """The number of abstentions."""
    abstentions_as_errors: ReadOnly[Estimates | None]
    """The same metrics with each abstention counted as an error, or null if there is no
    abstention. [A rule](../guides/ci.md) is checked against these."""


class AbstentionCoverage(Coverage, Abstentions[Estimates]):
    """The abstentions of a subset of the rows, with its coverage."""


class AnsweredBasicMetrics(BasicMetrics, AbstentionCoverage[BasicEstimates]):
    """The basic metrics without abstentions."""


class AnsweredBriefMetrics(BriefMetrics, AbstentionCoverage[BriefEstimates]):
    """The brief metrics without abstentions."""


class AnsweredFullMetrics(FullMetrics, AbstentionCoverage[FullEstimates]):
    """Every metric without abstentions."""


class AnsweredBasicPair(BasicPair, AbstentionCoverage[BasicPairEstimates]):
    """A basic pair without abstentions."""


class AnsweredBriefPair(BriefPair, AbstentionCoverage[BriefPairEstimates]):
    """A brief pair without abstentions."""


class AnsweredFullPair(FullPair, AbstentionCoverage[FullPairEstimates]):
    """A full pair without abstentions."""


class Slices(TypedDict, Generic[DomainMetrics, ValueMetrics]):
    """Metrics on subsets of the items."""

    domains: dict[DomainName, DomainMetrics]
    """The metrics of each domain, largest first, if there are several."""
    by: dict[ColumnName, dict[ColumnValue, ValueMetrics]]
    """The metrics of each value of each `--by` column. Beyond the 100 most frequent values the
    rest share `(all others)`, and empty cells are `(none)`."""


class _PrevalenceIntervals(TypedDict):
    precision: Interval | None
    review_load: Interval | None


class PrevalenceMetrics(TypedDict):
    """The expected metrics on a stream with the `--prevalence` that was given."""

    prevalence: float
    """The assumed share of fake items."""
    precision: float | None
    """The share of the flagged items that would be fake."""
    review_load: float | None
    """The share of all items that would be flagged."""
    intervals: _PrevalenceIntervals
    """The 95% confidence interval of each metric."""


class AnsweredPrevalenceMetrics(PrevalenceMetrics):
    """The metrics at a prevalence, without abstentions."""

    abstentions_as_errors: PrevalenceMetrics | None
    """The same with each abstention counted as an error, or null if there is no abstention."""
