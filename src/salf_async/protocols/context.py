"""The services that are offered to detectors, probes and selectors."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar, overload

from salf_async.items import PromptLanguage
from salf_async.protocols.llm import Request
from salf_async.protocols.results import ResultCurve, ResultTable
from salf_async.settings import Settings

T = TypeVar("T")
R = TypeVar("R")
ProgressCallback = Callable[[int], None]  # called with the number of units just completed


class Cancellation(Protocol):
    """A run's cancellation token. It interrupts waits, and never an in-flight call.

    Attributes:
        reason: The first reason for which the run was cancelled, or None.
        callbacks: Called on every `cancel`.
    """

    reason: BaseException | None
    callbacks: list[Callable[[], None]]

    def cancel(self, reason: BaseException) -> BaseException:
        """Cancel the run, and return its first reason, which may be an earlier one."""

    def raise_if_cancelled(self) -> None:
        """Raise `reason`, if there is one."""

    def cancel_scope(self) -> AbstractContextManager[None]:
        """Return a block whose waits end early, by raising `reason`, on cancellation."""

    async def sleep(self, seconds: float) -> None:
        """Sleep for `seconds`, or raise `reason` as soon as the run is cancelled."""


class EventSink(Protocol):
    """A run's event log."""

    def log_event(self, event: str, **fields: object) -> None:
        """Record `event` with `fields`, which must be JSON values."""


class ScoringContext(Protocol):
    """The services that exist with or without a run. They suffice for a local detector to score."""

    @property
    def settings(self) -> Settings:
        """The settings, which never change."""

    @property
    def seed(self) -> int:
        """The seed from which every random choice must be derived."""

    @property
    def cache_directory(self) -> Path | None:
        """The directory for data that later runs can reuse, or None if nothing may be written."""

    async def map_concurrently(
        self, items: Sequence[T], function: Callable[[T], Awaitable[R]], label: str = ""
    ) -> list[R]:
        """Await `function` on a bounded number of `items` at once, and keep their order.

        With a `label`, progress is shown under it.
        """

    def batches(self, work: Callable[[T], R], batches: Iterable[T]) -> AsyncIterator[R]:
        """Yield `work(batch)` for each of `batches` in order, computed in a thread or a cluster.

        `work` and the batches must pickle: pass a module's function, or a `partial` of one.
        """

    def track_progress(self, label: str, total: int) -> AbstractContextManager[ProgressCallback]:
        """Show progress towards `total` units under `label`, while the block runs.

        The callback is thread-safe, and raises once the run is cancelled.
        """

    def print_message(self, message: str) -> None:
        """Print `message` to stderr."""

    def add_note(self, text: str) -> None:
        """Print `text` once, and add it to the report."""

    def mark_unfingerprinted(self, name: str) -> None:
        """Declare that the method `name` can change while the run's identity stays the same.

        A finished run is then reused only under an explicit run id. Call it from a constructor.
        """

    async def remembered(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        """Return the value of `work`, which is computed once for each `key` in the life of a run.

        The value must be JSON, and is returned after a round trip: a tuple becomes a list.
        """

    def get_memoized(self, key: str) -> Any:
        """Return the value that `set_memoized` stored under `key`, or None."""

    def set_memoized(self, key: str, value: Any) -> None:
        """Store the JSON `value`, unless `key` has one. For paid results that come in batches."""


class Context(ScoringContext, Protocol):
    """The services of a run: a method's only access to LLMs, the run directory and the workers."""

    @property
    def directory(self) -> Path:
        """The run directory. It does not exist yet while a method is being constructed."""

    @property
    def cancellation(self) -> Cancellation:
        """The run's cancellation token."""

    @property
    def events(self) -> EventSink:
        """The run's event log. It does not exist yet while a method is being constructed."""

    def add_table(self, name: str, table: ResultTable) -> None:
        """Add `table` to the report, which orders tables by `name`. The first of a name is kept."""

    def add_curve(self, name: str, curve: ResultCurve) -> None:
        """Add `curve` to the report, which orders curves by `name`. The first of a name is kept."""

    @overload
    async def ask(self, role: str, step: str, request: Request) -> str: ...
    @overload
    async def ask(self, role: str, step: str, request: Request, parse: Callable[[str], T]) -> T:
        """Return an LLM's response to `request`, from the journal if it is there.

        Args:
            role: The model role, such as "judge". The method's `demand` must declare it.
            step: The call's name, as `stage/item/...`. Costs are summed by stage.
            request: The request.
            parse: Converts the response text. If it raises `ValueError`, the model is asked
                again, a bounded number of times.

        Raises:
            ItemFailedError: The model refused, or gave no usable response.
        """

    def prompt(self, name: str, language: PromptLanguage, /, **values: object) -> str:
        """Return the template `prompts/<name>.<language>.txt` with `values` in its fields."""
