"""From a command's plan to its outcome: choose the run, open it, and execute the plan."""

from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar, cast

from salf_async.errors import InputError
from salf_async.llm.dependencies import ClientDependencies
from salf_async.llm.model_plan import LlmPlan
from salf_async.llm_types import CostEstimate, DryRunEstimate
from salf_async.runtime import fingerprint
from salf_async.runtime.driver import run_until_complete
from salf_async.runtime.llm_gateway import LlmGateway
from salf_async.runtime.manifest import ManifestWriter
from salf_async.runtime.memo import PersistentMemo
from salf_async.runtime.plan import CommandInvocation, RunPlan
from salf_async.runtime.run import ActiveRun, RunContext
from salf_async.runtime.run_files import RunFiles
from salf_async.runtime.workers import WorkerPool
from salf_async.settings import Settings
from salf_async.storage import migrations, run_directory
from salf_async.storage.atomic_files import write_atomically
from salf_async.storage.run_directory import RunIdentity, RunManifest

T = TypeVar("T")
Planner = Callable[[RunContext], Awaitable[RunPlan[T]]]
IdentityValidator = Callable[[RunContext, RunIdentity], None]


@dataclass(frozen=True)
class RunOutcome(Generic[T]):
    """How a command ended without an error.

    Attributes:
        directory: The run directory. A dry run does not create it.
        value: The value of `RunPlan.execute`, or None if it was not called.
        estimate: The estimate of a dry run, and otherwise None.
    """

    directory: Path
    value: T | None = None
    estimate: DryRunEstimate | None = None


def execute_command(
    invocation: CommandInvocation, settings: Settings, planner: Planner[T]
) -> T | None:
    """Execute the plan of `planner` in a new context, and return its value. Writes no report."""
    with ExitStack() as exit_stack:
        run = RunContext.from_invocation(invocation, settings, exit_stack)
        return plan_and_execute(run, planner).value


def plan_and_execute(
    run: RunContext, planner: Planner[T], validate_identity: IdentityValidator | None = None
) -> RunOutcome[T]:
    """Call `planner` in a new event loop, open or resume the run, and execute the plan.

    A dry run, and a run that an earlier revision completed, are not executed.

    Args:
        run: A context that is not yet active.
        planner: Reads the data, builds the methods and returns the plan.
        validate_identity: May raise `InputError` to refuse the run before anything is written.
    """

    async def execute_planner() -> RunOutcome[T]:
        plan = await planner(run)
        if early_outcome := _start_run(run, plan, validate_identity):
            return early_outcome
        return RunOutcome(run.directory, await plan.execute())

    return run_until_complete(run, execute_planner)


def _start_run(
    run: RunContext, plan: RunPlan[T], validate_identity: IdentityValidator | None
) -> RunOutcome[T] | None:
    """Activate `run` and return None, or return the outcome if there is nothing to execute."""
    invocation, settings = run.invocation, run.settings
    llm_plan = LlmPlan(settings, plan.usage_estimates)
    identity = fingerprint.build_identity(
        invocation.command,
        plan.identity,
        settings,
        llm_plan.identity if plan.usage_estimates else None,
        seeds_by_position=run.seeds_by_position,
    )
    if validate_identity:
        validate_identity(run, identity)
    if settings.prompts:
        run.prompts.compute_digests()  # reports an invalid replacement before any work
    run_id = invocation.run_id or _choose_default_id(run, identity)
    directory = run_directory.get_run_directory(settings.runs_dir, run_id)
    if invocation.dry_run:
        estimate = cast(DryRunEstimate, {**llm_plan.estimate, **plan.counts})
        return RunOutcome(directory, estimate=estimate)

    reuse_directory = _find_reuse_directory(settings.runs_dir, invocation.reuse)
    if not (directory / run_directory.MANIFEST_FILE).exists():
        llm_plan.check_can_start(plan.estimate_at_limit)
    workers = WorkerPool(settings.cluster, run.cancellation, run.exit_stack)
    run.exit_stack.enter_context(run_directory.lock_run_directory(directory))
    previous = _read_resumable_manifest(run, directory, identity)
    if previous and migrations.is_completed_legacy_run(previous):
        run.print_message(f"An earlier release finished run {run_id}, so this is its report.")
        return RunOutcome(directory)
    if previous and migrations.is_legacy_run(previous):
        migrations.archive_legacy_results(directory, previous)
        run.add_note(_describe_upgrade(llm_plan.estimate))

    manifest = ManifestWriter(directory, invocation, settings, identity, previous)
    files = RunFiles(manifest, run.exit_stack, run.print_message, verbose=invocation.verbose)
    active_run = ActiveRun(files, PersistentMemo(files.memory), workers)
    # It is set before the client is built, so that a failure to build the client is recorded.
    run.set_active_run(active_run)
    run.notes.attach_store(files.results)
    if previous and previous["state"] == "done":
        run.print_message(f"Run {run_id} has finished already, so its saved results are used.")
    else:
        run.print_message(f"{'Resuming' if previous else 'Starting'} run {run_id}")
    if plan.usage_estimates:
        _store_prompts(run)
        llm = _create_llm_gateway(run, files, llm_plan, reuse_directory)
        run.set_active_run(replace(active_run, llm=llm))
        run.progress.format_footer = llm.format_status
    return None


def _choose_default_id(run: RunContext, identity: RunIdentity) -> str:
    method_names = " or ".join(dict.fromkeys(run.unfingerprinted_names))
    run_id, completed_id = fingerprint.choose_default_id(
        run.settings.runs_dir,
        identity,
        run.prompts.compute_digests,
        reuse_completed=not method_names,
    )
    if completed_id:
        run.print_message(
            f"Run {completed_id} has the same inputs, but its results are not reused: salf "
            f"cannot tell whether {method_names} has changed. To reuse them, pass "
            f"--run-id {completed_id}."
        )
    return run_id


def _find_reuse_directory(runs_dir: Path, id_or_path: str | None) -> Path | None:
    if not id_or_path:
        return None
    if (directory := runs_dir / id_or_path).is_dir():  # its manifest may be lost
        return directory
    return run_directory.find_run_directory(runs_dir, id_or_path)


def _read_resumable_manifest(
    run: RunContext, directory: Path, identity: RunIdentity
) -> RunManifest | None:
    """Return the manifest in `directory`, or None if the directory is empty."""
    if (directory / run_directory.MANIFEST_FILE).exists():
        manifest = run_directory.read_manifest(directory)
        fingerprint.check_resumable(manifest, identity, run.prompts.compute_digests)
        return manifest
    if any(not path.name.startswith(".") for path in directory.iterdir()):
        raise InputError(
            f"{directory} is not empty and has no {run_directory.MANIFEST_FILE}. "
            "Pass another --run-id."
        )
    return None


def _describe_upgrade(estimate: CostEstimate) -> str:
    text = (
        "An earlier release began this run, and the method has changed since, so its results "
        "are worked out again. No request that it has paid for is sent again."
    )
    if call_count := estimate["calls"]:
        likely_usd, max_usd = estimate["likely_usd"], estimate["usd"]
        text += f" If none of them serves, it takes about ${likely_usd:,.4f} more, and at most "
        text += f"${max_usd:,.4f} for {call_count:,} calls."
    return text


def _store_prompts(run: RunContext) -> None:
    if not (path := run.directory / run_directory.PROMPTS_DIRECTORY).exists():
        with write_atomically(path) as temporary_path:
            run.prompts.copy_to(temporary_path)


def _create_llm_gateway(
    run: RunContext, files: RunFiles, llm_plan: LlmPlan, reuse_directory: Path | None
) -> LlmGateway:
    dependencies = ClientDependencies(
        run_directory=files.directory,
        cancellation=run.cancellation,
        event_log=files.events,
        print_message=run.print_message,
        add_note=run.add_note,
        add_warning=run.add_warning,
        register_log=files.register_log,
        on_corruption=files.report_corrupt_line,
        render_prompt=run.prompt,
        reuse_directory=reuse_directory,
        is_id_given=files.manifest.is_id_given,
    )
    client = llm_plan.create_client(dependencies)
    return LlmGateway(client, files.events, llm_plan.estimate["likely_calls"])
