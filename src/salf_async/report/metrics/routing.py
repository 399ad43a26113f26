"""Measure how often a cascade escalates to its LLM stage."""

from collections.abc import Sequence

import numpy as np

from salf_async.metrics import Array
from salf_async.report.loading.evaluation_results import STAGE_CODES
from salf_async.report.metrics.detector_results import DetectorResults
from salf_async.report.schema.detectors import RoutingMetrics
from salf_async.storage.records import CLEAN

_NO_STAGE = -1


def measure_routing(detector: DetectorResults, probe_name: str) -> RoutingMetrics:
    """Return the routing of the rows that `detector` scored under `probe_name`, or `CLEAN`."""
    rows = detector.results.get_stage_rows(detector.name, probe_name)
    return _compute_rates(rows.value[detector.included_mask[rows.item_index]])


def measure_worst_case_routing(
    detector: DetectorResults, probe_names: Sequence[str]
) -> RoutingMetrics:
    """Return the routing in which each item has its highest stage, clean or under `probe_names`."""
    stage_codes = np.full(detector.results.item_count, float(_NO_STAGE))
    for probe_name in (CLEAN, *probe_names):
        rows = detector.results.get_stage_rows(detector.name, probe_name)
        np.maximum.at(stage_codes, rows.item_index, rows.value)
    return _compute_rates(stage_codes[detector.included_mask & (stage_codes != _NO_STAGE)])


def _compute_rates(stage_codes: Array) -> RoutingMetrics:
    if not len(stage_codes):
        return {"escalation_rate": None, "fallback_rate": None}
    return {
        "escalation_rate": float(np.mean(stage_codes != STAGE_CODES["local"])),
        "fallback_rate": float(np.mean(stage_codes == STAGE_CODES["fallback"])),
    }
