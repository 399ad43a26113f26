"""`salf run`: SALF against the debate or another detector, with a baseline attack."""

from pathlib import Path
from typing import Unpack

from salf_async.commands.launch import launch_command, resume
from salf_async.commands.options import RunOptions, build_settings
from salf_async.commands.output_directory import OutputDirectory
from salf_async.commands.result import Result
from salf_async.data import DataSource
from salf_async.detectors.targets import DetectorSpec, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation.evaluation_set import read_dataset
from salf_async.experiment.names import DEBATE_NAME
from salf_async.experiment.salf_experiment import SalfExperiment
from salf_async.report.render.export import write_export
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.storage.overwrite_guard import check_replaceable
from salf_async.storage.run_directory import MANIFEST_FILE, read_manifest


def run(
    data: DataSource | None = None,
    *,
    target: DetectorSpec | None = None,
    out: str | Path | None = None,
    output_file: str | Path | None = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Run SALF on a dataset.

    Args:
        data: The labelled data. If both it and `target` are None and the run `run_id` exists,
            that run is resumed. Otherwise None means the demo data.
        target: The detector to attack instead of the debate.
        out: A directory in which to save the calibrated debate, with the playbook if validation
            keeps one. The report then compares the debate with the one-call judge. It excludes
            `target` and the protocol "paper".
        output_file: A file to which the results are also written, in the JSON layout of SALF's
            original code.
        options: The options that all commands share.

    Returns:
        The run's report, or for a dry run its estimate.

    Raises:
        InputError: The data, a detector or a setting is invalid.
        Stopped: The run stopped before its end, and can be resumed.
    """
    settings, run_id = build_settings(options), options.get("run_id")
    if output_file:
        check_replaceable(Path(output_file), settings.cache_directory)
    if (
        data is None
        and target is None
        and run_id
        and (settings.runs_dir / run_id / MANIFEST_FILE).exists()
    ):
        _check_stored_output(settings.runs_dir / run_id, out)
        del options["run_id"]
        result = resume(run_id, **options)
    else:
        arguments = {
            "data": "demo" if data is None else data,
            "target": target,
            "out": out,
            "output_file": output_file,
        }
        result = launch_command("run", _plan_experiment, arguments, options)
    if output_file and not result.estimate:
        write_export(result.folder, "upstream", Path(output_file), settings.cache_directory)
    return result


def _check_stored_output(run_directory: Path, out: str | Path | None) -> None:
    """Raise `InputError` if `out` is given, and the run was not started with it."""
    if out and Path(out) != Path(read_manifest(run_directory)["arguments"].get("out") or ""):
        raise InputError(
            f"Run {run_directory.name} was not started with --out {out}, and resuming keeps its "
            f"arguments. Repeat its command with --out and --reuse {run_directory.name}, and "
            "without --run-id."
        )


async def _plan_experiment(
    run: RunContext,
    data: DataSource,
    target: DetectorSpec | None,
    out: str | Path | None,
    output_file: object,
) -> RunPlan[None]:
    # `output_file` is a stored argument only so that a resumed run also writes it.
    save = OutputDirectory(run, out, [data]).save_on_success if out else None
    dataset = read_dataset(run, data)
    attacked_target = resolve_target(DEBATE_NAME if target is None else target, run)
    experiment = SalfExperiment(run, dataset, attacked_target, save)
    return RunPlan(
        experiment.identity,
        experiment.run_stages,
        usage_estimates=experiment.estimate_usage(run.settings.limit),
        estimate_at_limit=experiment.estimate_usage,
        counts={} if attacked_target.calls_llm else {"queries": experiment.estimate_queries()},
    )
