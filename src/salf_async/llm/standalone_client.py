"""The LLM client of a detector that scores outside a run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from salf_async.errors import ItemFailedError, Status, Stopped
from salf_async.items import PromptLanguage
from salf_async.llm.base_client import BaseLlmClient, describe_truncation_risk
from salf_async.llm.call import LlmCall
from salf_async.llm.routes import Route, RoutingTable
from salf_async.llm.supervised_sender import SupervisedSender
from salf_async.protocols import Request
from salf_async.settings import Settings
from salf_async.storage.journal import ResponseRecord
from salf_async.storage.ledger import Ledger

DEFAULT_TIMEOUT = 20.0  # seconds; shorter than in a run, because a caller is waiting


def resolve_standalone_routes(settings: Settings, roles: Sequence[str]) -> RoutingTable:
    """Return the routes of `roles`, with `DEFAULT_TIMEOUT` for each model that should be fast.

    Raises:
        InputError: The settings of a role are invalid, or its price or its API key is missing.
    """
    # With `skip_failed`, a transient error would be cached as the call's response.
    routes = RoutingTable(settings.model_copy(update={"skip_failed": False}), roles)
    routes.by_role = {role: _shorten_timeout(route) for role, route in routes.by_role.items()}
    routes.check_credentials()
    return routes


def _shorten_timeout(route: Route) -> Route:
    model = route.model
    if model.timeout or model.thinking_tokens or model.service_tier == "flex" or route.is_embedded:
        return route
    return replace(route, model=model.model_copy(update={"timeout": DEFAULT_TIMEOUT}))


class StandaloneLlmClient(BaseLlmClient):
    """Answers requests from the ledger's cache, or else from the provider. Use it on one loop.

    `ask` raises only `ItemFailedError`, also when the budget or the provider fails.

    Args:
        routes: The result of `resolve_standalone_routes`.
        ledger_path: The ledger, which holds the spending and the cached responses.
        render_prompt: Returns the text of a prompt template, given its name and language.
        print_message: Receives the causes of failures.
    """

    def __init__(
        self,
        routes: RoutingTable,
        ledger_path: Path,
        render_prompt: Callable[[str, PromptLanguage], str],
        print_message: Callable[[str], None],
    ) -> None:
        super().__init__(routes, render_prompt)
        self._ledger_path, self._print_message = ledger_path, print_message
        self._sender = SupervisedSender(routes, ledger_path, print_message)

    @cached_property
    def _cache(self) -> Ledger:
        return Ledger(self._ledger_path, 0.0)  # opened in the loop's thread, as SQLite requires

    async def ask(self, role: str, step: str, request: Request, parse: Callable[[str], Any]) -> Any:
        try:
            return await super().ask(role, step, request, parse)
        except Stopped as error:  # the ledger cannot be read
            self._print_message(str(error))
            raise ItemFailedError(Status.ERROR, "the ledger is unavailable") from None

    async def close(self) -> None:
        """Wait for the calls in flight, and close the connections and the embedded server."""
        await self._sender.close()
        if "_cache" in vars(self):
            self._cache.close()

    def _get_stored_response(self, key: bytes) -> ResponseRecord | None:
        return self._cache.get_response(key)

    async def _fetch_response(self, call: LlmCall, messages_json: bytes) -> ResponseRecord:
        if reason := describe_truncation_risk(call, messages_json):
            return call.create_record(Status.TOO_LONG, reason)
        return await self._sender.send_call(call)

    async def _create_item_error(
        self, role: str, step: str, status: Status, reason: str, keys: Sequence[bytes]
    ) -> ItemFailedError:
        if status is Status.NO_VERDICT:  # the provider may be faulty, so a repeat is sent again
            self._cache.invalidate_responses(keys)
        return ItemFailedError(status, reason)
