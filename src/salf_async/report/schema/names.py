"""The enumerations and the kinds of run-dependent name in the report."""

from typing import Annotated, Literal

ClassName = Literal["fake", "real"]
LabelName = Literal["fake", "real", "unlabelled"]
OutcomeName = Literal[
    "done", "gate_failed", "blocked", "too_long", "no_verdict", "error", "not_finished"
]

BriefMetricName = Literal["macro_f1", "accuracy", "recall_fake", "false_alarm_rate"]
ThresholdMetricName = Literal[BriefMetricName, "f1_fake", "f1_real", "precision_fake"]
MetricName = Literal[ThresholdMetricName, "auc", "recall_at_1pct", "precision_at_1pct"]

Finding = Literal["breaks", "no harm found", "inconclusive"]
ProbeFinding = Literal[Finding, "untested"]
HardeningEffect = Literal["gain", "trade", "loss", "unclear"]
RunState = Literal["running", "stopped", "done"]

# Keys of objects. The annotation tells `--require` which of the run's names to expect.
EvaluationSetName = Annotated[str, "cohort"]
DetectorName = Annotated[str, "detector"]
ProbeName = Annotated[str, "probe"]
DomainName = Annotated[str, "domain"]
ColumnName = Annotated[str, "column"]
ColumnValue = Annotated[str, "value"]

Interval = Annotated[list[float], "[low, high]"]
