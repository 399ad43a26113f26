"""`salf stress`: a detector's metrics on the same items, clean and under each probe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions, ensure_list
from salf_async.data import DataSource
from salf_async.detectors.targets import DetectorSpec, resolve_target
from salf_async.evaluation.audit import StressOptions as StressOptions  # looked up here by name
from salf_async.evaluation.audit import plan_audit
from salf_async.evaluation.probe_factory import ProbeSpec
from salf_async.report.schema.detectors import DetectorMetrics
from salf_async.report.schema.report import Report
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.storage.records import MAIN_EVALUATION_SET


def _build_result(_: None, report: Report) -> tuple[DetectorMetrics, dict[str, Any]]:
    (metrics,) = report["cohorts"][MAIN_EVALUATION_SET]["detectors"].values()
    return metrics, {**metrics, **report}


@define_command(_build_result)
async def stress(
    run: RunContext,
    detector: DetectorSpec,
    data: DataSource,
    *,
    probes: ProbeSpec | Sequence[ProbeSpec] = (),
    rewrites: str | Path | Sequence[str | Path] = (),
    **options: Unpack[RunOptions],
) -> RunPlan[None]:
    """Score a detector on clean items, under each probe, and on imported rewrites.

    With neither `probes` nor `rewrites`, it applies `aimed`, `padding` and the perturbations.
    A metered detector gets no perturbations, and one that calls an LLM gets `injection`.

    Args:
        detector: A detector's name, a saved detector's directory, or a Python object.
        data: The labelled dataset. An unfitted detector is trained on its training split.
        probes: Probe names, or functions that rewrite one text.
        rewrites: Paths of rewrite files, or ids of runs, whose rewrites are scored.
        **options: The options that all commands share.

    Returns:
        A result whose `value` has the metrics under `clean` and `probes`.
    """
    target = resolve_target(detector, run)
    return plan_audit(run, [target], data, ensure_list(probes), ensure_list(rewrites))
