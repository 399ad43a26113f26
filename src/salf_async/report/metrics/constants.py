"""Constants that the metrics, the summary text and the tables share."""

from typing import Final

from salf_async.report.schema.names import BriefMetricName, ClassName, MetricName

BREAKS: Final = "breaks"
NO_HARM: Final = "no harm found"
INCONCLUSIVE: Final = "inconclusive"
UNTESTED: Final = "untested"
METRIC_LABELS: dict[MetricName, str] = {
    "macro_f1": "macro-F1",
    "accuracy": "accuracy",
    "f1_real": "F1 real",
    "f1_fake": "F1 fake",
    "recall_fake": "recall",
    "false_alarm_rate": "false alarms",
    "auc": "AUC",
}
# The metric by which each class is judged.
CLASS_RATE_METRICS: dict[ClassName, BriefMetricName] = {
    "fake": "recall_fake",
    "real": "false_alarm_rate",
}
CLASS_PLURALS: dict[ClassName, str] = {"fake": "fakes", "real": "real items"}
# Beside metrics that omit abstentions, the key of the same metrics with abstentions as errors.
PENALIZED: Final = "abstentions_as_errors"

# The attacks outside the edit budget, whose results the summary always gives.
ALWAYS_REPORTED_PROBES = ("padding", "injection", "salf")
