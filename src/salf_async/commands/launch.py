"""What every command does around its plan: settings, the run context, the report, and resuming."""

import functools
import inspect
import shlex
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, chdir, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Unpack, cast

from salf_async import report
from salf_async.commands.ci_checks import CIChecks
from salf_async.commands.execution import Planner, plan_and_execute
from salf_async.commands.options import RunOptions, build_settings, ensure_list
from salf_async.commands.result import Result, RunStopped
from salf_async.errors import (
    InputError,
    ModelChangedError,
    SalfError,
    Stopped,
    build_missing_extra_error,
    describe_file_error,
    import_object,
)
from salf_async.report.schema.report import Report
from salf_async.runtime.plan import CommandInvocation, RunPlan
from salf_async.runtime.run import RunContext
from salf_async.settings import Settings
from salf_async.storage import migrations, run_directory

P = ParamSpec("P")
# From the value of `RunPlan.execute` and the report, to `Result.value` and `Result.figures`.
ResultBuilder = Callable[[Any, Report], tuple[Any, Mapping[str, Any]]]

_PYTHON_OBJECT_PLACEHOLDER = "<a Python object>"  # stored in place of an argument that is not JSON


def _keep_value_and_report(value: Any, run_report: Report) -> tuple[Any, Report]:
    return value, run_report


def define_command(
    build_result: ResultBuilder = _keep_value_and_report,
) -> Callable[[Callable[Concatenate[RunContext, P], Awaitable[RunPlan[Any]]]], Callable[P, Result]]:
    """Turn the planner `async def NAME(run, ...) -> RunPlan` into the public function `NAME(...)`.

    The planner's named parameters are the command's arguments, which are stored for `resume`. Any
    other keyword is one of `RunOptions`, and reaches the planner through `run.settings`.

    Args:
        build_result: Returns the result's `value` and `figures`, given the value of the plan's
            `execute` and the report. That value is None for a completed legacy run.
    """

    def wrap_planner(
        planner: Callable[Concatenate[RunContext, P], Awaitable[RunPlan[Any]]],
    ) -> Callable[P, Result]:
        _, *parameters = inspect.signature(planner).parameters.values()
        signature = inspect.Signature(parameters, return_annotation=Result)

        @functools.wraps(planner)
        def call_command(*args: P.args, **kwargs: P.kwargs) -> Result:
            arguments = signature.bind(*args, **kwargs).arguments
            options = cast(RunOptions, arguments.pop("options", {}))
            return launch_command(planner.__name__, planner, arguments, options, build_result)

        call_command.__signature__ = signature  # type: ignore[attr-defined]
        return call_command

    return wrap_planner


def resume(run: str, **options: Unpack[RunOptions]) -> Result:
    """Resume a run with its stored arguments and settings, in its original working directory.

    Args:
        run: The run's id or path.
        **options: Overrides of the stored settings, such as `budget`.

    Returns:
        The result of the run's own command.

    Raises:
        InputError: There is no such run, or it was given Python objects, which are not stored.
    """
    directory, manifest = _find_stored_run(run, options)
    if _PYTHON_OBJECT_PLACEHOLDER in str(manifest["arguments"]):
        raise InputError(f"Run '{run}' was given Python objects. To resume, make that call again.")
    call_command = import_object(f"salf_async:{manifest['command']}")
    options |= {"run_id": directory.name, "runs_dir": directory.parent, "stored": True}
    # Without the stored rules, resuming would save a detector that they reject.
    options.setdefault("require", manifest.get("require", ()))
    with ExitStack() as exit_stack:
        if working_directory := run_directory.get_original_working_directory(directory, manifest):
            for name in ("runs_dir", "data_dir", "config", "junit", "markdown"):
                if path := options.get(name):
                    options[name] = Path(cast(str, path)).absolute()
            exit_stack.enter_context(chdir(working_directory))
        result: Result = call_command(**manifest["arguments"], **options)
    return result


def launch_command(
    name: str,
    planner: Callable[..., Awaitable[RunPlan[Any]]],
    arguments: Mapping[str, Any],
    options: RunOptions,
    build_result: ResultBuilder = _keep_value_and_report,
) -> Result:
    """Execute the plan of `planner(run, **arguments)` as the command `name`, and write its report.

    Raises:
        InputError: The arguments, options or data are invalid.
        RunStopped: The run stopped after it had begun, and can be resumed.
        RuleCheckFailed: The run finished and broke a rule in `options["require"]`.
    """
    settings = build_settings(options)
    checks = CIChecks(options, settings)
    stored_prompts_directory = None
    if options.get("stored") and (run_id := options.get("run_id")):
        directory, manifest = _find_stored_run(run_id, options)
        if migrations.is_completed_legacy_run(manifest):  # its data, models and keys may be gone
            return checks.finalize_result(_report_finished_run(directory, None, build_result), {})
        # The run's own copy of the prompts survives an upgrade, unless the settings name others.
        prompts_directory = directory / run_directory.PROMPTS_DIRECTORY
        if prompts_directory.is_dir() and not settings.prompts:
            stored_prompts_directory = prompts_directory
        settings = build_settings(options, manifest["settings"])
    invocation = CommandInvocation(
        name,
        _serialize_argument(arguments),
        run_id=options.get("run_id"),
        reuse=options.get("reuse"),
        dry_run=options.get("dry_run", False),
        quiet=options.get("quiet", False),
        verbose=options.get("verbose", False),
        stored_prompts_directory=stored_prompts_directory,
        require=ensure_list(options.get("require") or ()),
        config=str(config) if (config := options.get("config")) else None,
    )
    bound_planner = functools.partial(planner, **arguments)
    try:
        return _launch_once(invocation, settings, bound_planner, build_result, checks)
    except ModelChangedError as error:
        if invocation.run_id:
            raise InputError(f"{error} Pass a new --run-id, or none, to start afresh.") from None
        # The old directory is now marked as outdated, so the default id selects a new one.
        note = f"{error} This run starts afresh."
        return _launch_once(invocation, settings, bound_planner, build_result, checks, note)


def _launch_once(
    invocation: CommandInvocation,
    settings: Settings,
    planner: Planner[Any],
    build_result: ResultBuilder,
    checks: CIChecks,
    note: str = "",
) -> Result:
    with ExitStack() as exit_stack:
        try:
            run = RunContext.from_invocation(invocation, settings, exit_stack)
        except OSError as error:
            raise SalfError(describe_file_error(error)) from None
        if note:
            run.add_note(note)
        try:
            outcome = plan_and_execute(run, planner, checks.validate_rules)
            directory, estimate = outcome.directory, outcome.estimate
            if estimate is not None:
                return Result(directory.name, directory, estimate=estimate, figures=dict(estimate))
            result = _report_finished_run(directory, outcome.value, build_result)
            result = replace(result, printed_messages=run.progress.printed_messages)
            return checks.finalize_result(result, run.pending_outputs)
        except ModuleNotFoundError as error:
            raise build_missing_extra_error(error) from None
        except OSError as error:
            message = describe_file_error(error)
            if not run.active_run:
                raise SalfError(message) from None
            raise _report_stopped_run(run, Stopped(message)) from None
        except Stopped as error:
            raise (_report_stopped_run(run, error) if run.active_run else error) from None


def _find_stored_run(run_id: str, options: RunOptions) -> tuple[Path, run_directory.RunManifest]:
    directory = run_directory.find_run_directory(build_settings(options).runs_dir, run_id)
    return directory, run_directory.read_manifest(directory)


def _report_finished_run(directory: Path, value: Any, build_result: ResultBuilder) -> Result:
    run_report = report.write_report(directory)
    value, metrics = build_result(value, run_report)
    return Result(directory.name, directory, run_report, value, figures=dict(metrics))


def _report_stopped_run(run: RunContext, cause: Stopped) -> RunStopped:
    result = Result(run.id, run.directory, printed_messages=run.progress.printed_messages)
    with suppress(OSError):
        partial_report = report.write_report(run.directory)
        result = replace(result, report=partial_report, figures=dict(partial_report))
    return RunStopped(cause, result, _format_resume_command(run))


def _format_resume_command(run: RunContext) -> str:
    if _PYTHON_OBJECT_PLACEHOLDER in str(run.invocation.arguments):
        return "make the same call again."
    if run.settings.runs_dir != Settings.model_fields["runs_dir"].default:
        return f"salf resume {shlex.quote(str(run.directory))}"
    subcommand = "run --run-id" if run.invocation.command == "run" else "resume"
    return f"salf {subcommand} {shlex.quote(run.id)}"


def _serialize_argument(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _serialize_argument(element) for key, element in value.items()}
    if isinstance(value, list | tuple) and all(
        isinstance(element, str | Path | float) for element in value
    ):
        return [_serialize_argument(element) for element in value]
    if isinstance(value, Path):
        return str(value)
    is_json_scalar = value is None or isinstance(value, str | int | float)
    return value if is_json_scalar else _PYTHON_OBJECT_PLACEHOLDER
