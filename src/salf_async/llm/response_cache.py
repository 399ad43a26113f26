"""Reuse the usable responses in earlier runs' journals, so that no request is billed twice."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from salf_async.errors import InputError
from salf_async.llm.call import LlmCall
from salf_async.llm.canary_requests import CANARY_COUNT, CanaryMonitor, create_canary
from salf_async.llm.dependencies import ClientDependencies
from salf_async.llm.routes import RoutingTable
from salf_async.storage.journal import Journal, ResponseRecord
from salf_async.storage.migrations import get_response_server
from salf_async.storage.run_directory import JOURNAL_FILE, read_manifest

if TYPE_CHECKING:
    from salf_async.storage.response_index import ResponseIndex

_Source = tuple[Path, str]  # a run directory and a model fingerprint


class ResponseCache:
    """Looks calls up in the run that `--reuse` names, and in earlier runs with the same seed.

    Attributes:
        has_source_runs: Whether there is any run to look in.
    """

    def __init__(
        self,
        routes: RoutingTable,
        canaries: CanaryMonitor,
        journal: Journal,
        dependencies: ClientDependencies,
    ) -> None:
        self._settings, self._dependencies = routes.settings, dependencies
        self._canaries, self._journal = canaries, journal
        self._models = {(route.model.provider, route.name) for route in routes.by_role.values()}
        self._has_outdated_run = False  # one of the models has changed under its name before
        reuse_directory = dependencies.reuse_directory
        self._directories = [reuse_directory] if reuse_directory else []
        if not dependencies.is_id_given:  # also when the run is resumed by its default id
            self._directories += [path for path in self._scan_runs() if path != reuse_directory]
        self.has_source_runs = bool(self._directories)
        self._index: ResponseIndex | None = None
        self._verification_counts: Counter[_Source] = Counter()
        self._mismatched_sources: set[_Source] = set()  # a different model had the same name
        self._verification_lock = anyio.Lock()

    def _scan_runs(self) -> Iterator[Path]:
        """Yield the other runs with the same seed and a shared model, in sorted order."""
        for journal_path in sorted(self._settings.runs_dir.glob(f"*/{JOURNAL_FILE}")):
            directory = journal_path.parent
            try:
                manifest = read_manifest(directory)
            except (InputError, OSError):
                continue
            identity = manifest["identity"]
            models = identity.get("models", {}).values()
            if any((model.get("provider"), model.get("name")) in self._models for model in models):
                if manifest.get("outdated"):
                    self._has_outdated_run = True
                elif (
                    identity.get("seed") == self._settings.seed
                    and directory != self._dependencies.run_directory
                ):
                    yield directory

    def close(self) -> None:
        """Close the response index, if a lookup opened it."""
        if self._index:
            self._index.close()

    async def find_response(
        self, call: LlmCall, is_usable: Callable[[ResponseRecord], Awaitable[bool]]
    ) -> ResponseRecord | None:
        """Return an earlier run's response to `call` that passes `is_usable`, or None.

        The response is copied to this run's journal at no cost.
        """
        if self._index is None:
            from salf_async.storage.response_index import ResponseIndex

            print_message = self._dependencies.print_message
            self._index = ResponseIndex(self._settings, self._directories, print_message)
        for directory, is_same_key, cached in self._index.find_responses(call.cache_key, call.key):
            if (
                (is_same_key or _matches_max_tokens(call, cached))
                and cached["outcome"] in ("ok", "cut")
                and await is_usable(cached)
                and await self._is_same_model(directory, call, cached)
            ):
                record = cached | {"paid": 0.0, "like": call.cache_key, "step": call.step}
                record |= {"reused": directory.name, "was": cached.get("was", cached["paid"])}
                self._journal.record_response(call.key, record)
                self._dependencies.add_note(
                    "Replies that earlier runs paid for are used again. To ask afresh, pass a new "
                    "--seed or a --run-id of your own."
                )
                return record
        return None

    async def _is_same_model(self, directory: Path, call: LlmCall, cached: ResponseRecord) -> bool:
        """Compare a run's first responses with the live model's, unless the server is trusted."""
        route, source = call.route, (directory, call.route.model_fingerprint)
        server_id = get_response_server(cached, route.name, route.provider.base_url)
        if server_id == route.server_id and not (route.is_self_hosted or self._has_outdated_run):
            return True
        if self._needs_verification(source):
            async with self._verification_lock:
                if self._needs_verification(source):
                    if await self._canaries.has_model_changed([create_canary(call, cached)]):
                        self._mismatched_sources.add(source)
                    self._verification_counts[source] += 1
        return source not in self._mismatched_sources

    def _needs_verification(self, source: _Source) -> bool:
        count = self._verification_counts[source]
        return count < CANARY_COUNT and source not in self._mismatched_sources


def _matches_max_tokens(call: LlmCall, cached: ResponseRecord) -> bool:
    """Return whether `cached`, generated under another limit, is valid for `call.max_tokens`."""
    output_tokens = cached.get("tokens", (0, 0, 0, 0))[3]
    if cached["outcome"] == "cut":
        return output_tokens == call.max_tokens
    return output_tokens <= call.max_tokens or not call.request.may_be_cut
