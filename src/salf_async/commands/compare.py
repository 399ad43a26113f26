"""`salf compare`: several detectors on the same items, each under its own adaptive attack."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions, ensure_list
from salf_async.data import DataSource
from salf_async.detectors.targets import DetectorSpec, Target, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation.audit import plan_audit
from salf_async.evaluation.probe_factory import ProbeSpec
from salf_async.report.schema.report import Report
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext


def _build_result(_: None, report: Report) -> tuple[object, dict[str, Any]]:
    return report["ranking"], {**report}


@define_command(_build_result)
async def compare(
    run: RunContext,
    detectors: Sequence[DetectorSpec],
    data: DataSource,
    *,
    probes: ProbeSpec | Sequence[ProbeSpec] = (),
    rewrites: str | Path | Sequence[str | Path] = (),
    **options: Unpack[RunOptions],
) -> RunPlan[None]:
    """Rank detectors by their worst case on the same items.

    Args:
        detectors: Detectors' names, saved detectors' directories, or Python objects.
        data: The labelled dataset. An unfitted detector is trained on its training split.
        probes: Probe names, or functions that rewrite one text.
        rewrites: Paths of rewrite files, or ids of runs, whose rewrites are scored.
        **options: The options that all commands share.

    Returns:
        A result whose `value` is the ranking, best first.
    """
    if not (specs := ensure_list(detectors)):
        raise InputError("There is nothing to compare: detectors is empty. Pass a list of them.")
    targets: dict[str, Target] = {}
    for number, spec in enumerate(specs, 1):
        target = resolve_target(spec, run)
        # Two directories, or two functions, may have the same name.
        name = f"{target.name} #{number}" if target.name in targets else target.name
        targets[name] = replace(target, name=name)
    probes, rewrites = ensure_list(probes), ensure_list(rewrites)
    return plan_audit(run, [*targets.values()], data, probes, rewrites, is_comparison=True)
