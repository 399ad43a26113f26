"""The run context: the `Context` of a command and its methods, composed of the run's parts."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from salf_async.items import PromptLanguage
from salf_async.protocols import ProgressCallback, Request, ResultCurve, ResultTable
from salf_async.runtime import scheduler
from salf_async.runtime.events import EventLog
from salf_async.runtime.llm_gateway import LlmGateway
from salf_async.runtime.memo import PersistentMemo
from salf_async.runtime.notes import NoteBuffer
from salf_async.runtime.plan import CommandInvocation
from salf_async.runtime.progress import ProgressDisplay
from salf_async.runtime.prompts import PromptTemplates
from salf_async.runtime.run_files import RunFiles
from salf_async.runtime.workers import WorkerPool
from salf_async.settings import Settings
from salf_async.storage import migrations
from salf_async.storage.records import CurveRecord
from salf_async.storage.results import RecordStore, ResultStore

if TYPE_CHECKING:
    from salf_async.data import Dataset

T = TypeVar("T")
R = TypeVar("R")

_DEFAULT_CONCURRENCY = 4  # items in progress, in a run without an LLM client


@dataclass(frozen=True)
class ActiveRun:
    """The parts of a run that exist only while its directory is open.

    Attributes:
        files: The directory, the manifest and the logs.
        memo: The memoized values, in `files.memory`.
        workers: Executes batches of CPU work.
        llm: The LLM client, if the plan has usage estimates.
    """

    files: RunFiles
    memo: PersistentMemo
    workers: WorkerPool
    llm: LlmGateway | None = None


@dataclass
class _ActiveRunSlot:
    """Shared by derived contexts. Methods are built with a context before the run is active."""

    value: ActiveRun | None = None


@dataclass(frozen=True, eq=False, repr=False)
class RunContext:
    """One start of a run. It implements `Context`, which documents the members that it shares.

    A command first plans: it reads data and builds methods. The members that need the run
    directory (`id`, `directory`, `results`, `memory`, `events`, `ask`, `batches`, `add_warning` and
    memoization) work only inside `RunPlan.execute`.

    Attributes:
        invocation: The inputs of this start, other than `settings`.
        exit_stack: Closed when the command ends.
        progress: The progress display, which also prints messages.
        notes: The notes for the report.
        prompts: The prompt templates.
        seeds_by_position: Whether a row without an id is seeded by its row number, as it was in
            the revision that created this run.
        datasets: The datasets that the command has read.
        imported_probe_names: The names under which imported rewrites may be reported.
        unfingerprinted_names: The methods that called `mark_unfingerprinted`.
        pending_outputs: The writer of each output directory, which is called once the run has
            finished and its rules hold.
    """

    settings: Settings
    invocation: CommandInvocation
    exit_stack: ExitStack
    progress: ProgressDisplay
    notes: NoteBuffer
    prompts: PromptTemplates
    seeds_by_position: bool
    cancellation: scheduler.CancellationToken = field(default_factory=scheduler.CancellationToken)
    datasets: list["Dataset"] = field(default_factory=list)
    imported_probe_names: list[str] = field(default_factory=list)
    unfingerprinted_names: list[str] = field(default_factory=list)
    pending_outputs: dict[Path, Callable[[], None]] = field(default_factory=dict)
    _slot: _ActiveRunSlot = field(default_factory=_ActiveRunSlot)

    @classmethod
    def from_invocation(
        cls, invocation: CommandInvocation, settings: Settings, exit_stack: ExitStack
    ) -> Self:
        """Return the context for `invocation`. Nothing is written until the run is activated."""
        progress = ProgressDisplay(quiet=invocation.quiet)
        return cls(
            settings,
            invocation,
            exit_stack,
            progress,
            NoteBuffer(progress.print_message),
            PromptTemplates(settings.prompts, invocation.stored_prompts_directory),
            migrations.uses_positional_seeds(settings.runs_dir, invocation.run_id),
        )

    def with_settings(self, settings: Settings) -> Self:
        """Return a context of the same run with other `settings`.

        The identity, the manifest and the LLM client keep the settings of the original context.
        """
        return replace(self, settings=settings)

    def set_active_run(self, active_run: ActiveRun) -> None:
        """Make `active_run` available to this context, and to all that are derived from it."""
        self._slot.value = active_run

    @property
    def active_run(self) -> ActiveRun | None:
        """The open run, or None while the command is planning."""
        return self._slot.value

    @property
    def _active(self) -> ActiveRun:
        assert self._slot.value, "the run directory is open only inside RunPlan.execute"
        return self._slot.value

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def cache_directory(self) -> Path:
        return self.settings.cache_directory

    @property
    def id(self) -> str:
        """The run's id."""
        return self.directory.name

    @property
    def directory(self) -> Path:
        return self._active.files.directory

    @property
    def results(self) -> ResultStore:
        """The records that the report reads."""
        return self._active.files.results

    @property
    def memory(self) -> RecordStore:
        """The records that only a resumed run reads."""
        return self._active.files.memory

    @property
    def events(self) -> EventLog:
        return self._active.files.events

    def print_message(self, message: str) -> None:
        self.progress.print_message(message)

    def add_note(self, text: str) -> None:
        self.notes.add_note(text)

    def add_warning(self, name: str, text: str) -> None:
        """Print `text`, and store it for the report as the warning `name`."""
        self.print_message(text)
        self.results.add_note(name, text, "warning")

    def add_table(self, name: str, table: ResultTable) -> None:
        self.results.add_table(name, table)

    def add_curve(self, name: str, curve: ResultCurve) -> None:
        self.results.add_curve(cast(CurveRecord, {"kind": "curve", "name": name, **asdict(curve)}))

    def mark_unfingerprinted(self, name: str) -> None:
        self.unfingerprinted_names.append(name)

    async def ask(
        self, role: str, step: str, request: Request, parse: Callable[[str], Any] = str
    ) -> Any:
        llm = self._active.llm
        assert llm, "a method that calls `ask` must declare its usage in `demand`"
        return await llm.ask(role, step, request, parse)

    def prompt(self, name: str, language: PromptLanguage, /, **values: object) -> str:
        file_name = f"{name}.{language}.txt"
        text = self.prompts.render_template(file_name, values)
        if (active := self._slot.value) and not active.files.manifest.has_prompt(file_name):
            active.files.manifest.record_prompt(file_name, self.prompts.compute_digest(file_name))
        return text

    async def map_concurrently(
        self, items: Sequence[T], function: Callable[[T], Awaitable[R]], label: str = ""
    ) -> list[R]:
        concurrency = self.settings.concurrency or _DEFAULT_CONCURRENCY
        if llm := self.active_run and self.active_run.llm:
            concurrency = llm.client.max_concurrent_items
        if not label or scheduler.current_priority.get() is not None:
            return await scheduler.map_concurrently(items, function, concurrency, self.cancellation)
        # Items that wait for an LLM finish in bursts, so the footer estimates the time from calls.
        task = self.progress.track_task(label, len(items), lambda: None, shows_time_left=not llm)
        with task as advance:

            async def call_and_advance(item: T) -> R:
                result = await function(item)
                advance(1)
                return result

            return await scheduler.map_concurrently(
                items, call_and_advance, concurrency, self.cancellation, balance_tail=bool(llm)
            )

    def batches(self, work: Callable[[T], R], batches: Iterable[T]) -> AsyncIterator[R]:
        return self._active.workers.map_batches(work, batches)

    def track_progress(self, label: str, total: int) -> AbstractContextManager[ProgressCallback]:
        return self.progress.track_task(label, total, self.cancellation.raise_if_cancelled)

    async def remembered(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        return await self._active.memo.get_or_compute(key, work)

    def get_memoized(self, key: str) -> Any:
        return self._active.memo.get_value(key)

    def set_memoized(self, key: str, value: Any) -> None:
        self._active.memo.set_value(key, value)
