"""A run's access to its LLM client, which `commands/` builds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from structlog.contextvars import bound_contextvars

from salf_async.protocols import Request
from salf_async.runtime.events import EventLog
from salf_async.runtime.scheduler import get_item_id


class LlmClientProtocol(Protocol):
    """The part of `llm.client.LlmClient` that a run uses."""

    @property
    def max_concurrent_items(self) -> int:
        """The number of items in progress that saturates the client."""

    async def ask(self, role: str, step: str, request: Request, parse: Callable[[str], Any]) -> Any:
        """Return the parsed response to `request`, as `Context.ask` does."""

    def format_status(self, expected_call_count: int) -> str:
        """Return one line with the calls so far, their cost and the time left."""

    async def verify_models(self) -> None:
        """Raise `ModelChangedError` if the replayed responses came from another model."""

    async def close(self) -> None:
        """Close the connections."""


@dataclass(frozen=True)
class LlmGateway:
    """Passes requests to `client`, and logs each response if `events` is verbose."""

    client: LlmClientProtocol
    events: EventLog
    expected_call_count: int

    async def ask(self, role: str, step: str, request: Request, parse: Callable[[str], Any]) -> Any:
        """Return the parsed response to `request`, as `Context.ask` does."""
        if not self.events.verbose:
            return await self.client.ask(role, step, request, parse)
        with bound_contextvars(item=get_item_id(step), step=step):
            response = await self.client.ask(role, step, request, parse)
            self.events.log_event("reply", role=role)
            return response

    def format_status(self) -> str:
        """Return the footer of the progress display."""
        return self.client.format_status(self.expected_call_count)
