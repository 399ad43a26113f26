"""The context of a detector that scores outside any run."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Protocol, TypeVar

from anyio import CapacityLimiter, to_thread

from salf_async.items import PromptLanguage
from salf_async.protocols import ProgressCallback, Request
from salf_async.runtime import scheduler
from salf_async.runtime.prompts import PromptTemplates
from salf_async.settings import Settings

T = TypeVar("T")
R = TypeVar("R")


class StandaloneLlm(Protocol):
    """The part of `llm.standalone_client.StandaloneLlmClient` that a context uses."""

    max_concurrent_items: int

    async def ask(self, role: str, step: str, request: Request, parse: Callable[[str], Any]) -> Any:
        """Return the parsed response to `request`, or raise `ItemFailedError`."""


class StandaloneContext:
    """A `ScoringContext` that memoizes nothing, with the `ask` and `prompt` of a `Context`.

    Attributes:
        llm: The LLM client, which is set before a detector that needs it scores. Without one, all
            work is done in the calling thread.
    """

    cache_directory: Path | None = None

    def __init__(self, settings: Settings, print_message: Callable[[str], None]) -> None:
        self.settings = settings
        self.seed = settings.seed
        self._print_message = print_message
        self._prompts = PromptTemplates(settings.prompts)
        self._batch_limiter = CapacityLimiter(1)  # a local model need not be thread-safe
        self.llm: StandaloneLlm | None = None

    async def ask(
        self, role: str, step: str, request: Request, parse: Callable[[str], Any] = str
    ) -> Any:
        """As `Context.ask`, but a failure of the budget or the provider is an `ItemFailedError`."""
        assert self.llm, "a method that calls `ask` must declare its usage in `demand`"
        return await self.llm.ask(role, step, request, parse)

    def prompt(self, name: str, language: PromptLanguage, /, **values: object) -> str:
        return self._prompts.render_template(f"{name}.{language}.txt", values)

    async def map_concurrently(
        self, items: Sequence[T], function: Callable[[T], Awaitable[R]], label: str = ""
    ) -> list[R]:
        if not self.llm:
            return [await function(item) for item in items]
        # Each call has its own token, so that an error fails only the request that caused it.
        concurrency, cancellation = self.llm.max_concurrent_items, scheduler.CancellationToken()
        return await scheduler.map_concurrently(items, function, concurrency, cancellation)

    async def batches(self, work: Callable[[T], R], batches: Iterable[T]) -> AsyncIterator[R]:
        for batch in batches:
            if self.llm:  # the event loop must keep serving the calls in flight
                yield await to_thread.run_sync(work, batch, limiter=self._batch_limiter)
            else:
                yield work(batch)

    def track_progress(self, label: str, total: int) -> AbstractContextManager[ProgressCallback]:
        return nullcontext(lambda _: None)

    def print_message(self, message: str) -> None:
        self._print_message(message)

    def add_note(self, text: str) -> None:
        self._print_message(text)

    def mark_unfingerprinted(self, name: str) -> None:
        pass

    async def remembered(self, key: str, work: Callable[[], Awaitable[T]]) -> T:
        return await work()

    def get_memoized(self, key: str) -> Any:
        return None

    def set_memoized(self, key: str, value: Any) -> None:
        pass
