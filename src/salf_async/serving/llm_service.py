"""The LLM access of a loaded detector: its ledger, its client and their event loop."""

import os
import re
import weakref
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

from salf_async.errors import InputError, Stopped
from salf_async.hashing import compute_digest
from salf_async.llm.standalone_client import StandaloneLlmClient, resolve_standalone_routes
from salf_async.runtime.event_loop import BackgroundLoop
from salf_async.runtime.progress import print_to_stderr
from salf_async.runtime.standalone import StandaloneContext
from salf_async.storage.ledger import Ledger

T = TypeVar("T")


class LlmService:
    """Runs a detector's coroutines on a long-lived event loop, on which `context.ask` works.

    Args:
        context: The detector's context.
        roles: The model roles that scoring needs.
        detector_key: The saved detector's absolute path, or the detector's name. Each has a ledger.

    Attributes:
        ledger_path: The file that holds the spending and the cached responses.

    Raises:
        InputError: The model settings are invalid, a key is missing, or the ledger is unusable.
    """

    def __init__(self, context: StandaloneContext, roles: Sequence[str], detector_key: str) -> None:
        self._context = context
        self._routes = resolve_standalone_routes(context.settings, roles)
        name = re.sub(r"[^\w.-]", "_", Path(detector_key).name)[:40]
        directory_name = f"{name}-{compute_digest(detector_key)[:8]}"
        directory = context.settings.cache_directory.absolute() / "serving" / directory_name
        self.ledger_path = directory / "ledger.sqlite"
        self._lock = Lock()
        self._loop: BackgroundLoop | None = None
        self._process_id = 0
        self._is_new_ledger = not self.ledger_path.exists()
        self.read_spent_usd()  # creates the ledger, or reports an unusable one before any scoring

    def print_status(self) -> None:
        """Print the spending, the budget, the ledger's path and any warning about the models."""
        print_to_stderr(
            f"LLM budget: ${self.read_spent_usd():.4f} of ${self._routes.budget_usd:g} is spent. "
            f"{'New ledger' if self._is_new_ledger else 'Ledger'}: {self.ledger_path}"
        )
        for warning in self._routes.get_warnings().values():
            print_to_stderr(warning)

    def read_spent_usd(self) -> float:
        """Return what all processes have spent or may have been billed, in US dollars."""
        try:
            with closing(Ledger(self.ledger_path, 0.0)) as ledger:
                return max(0.0, ledger.committed_usd)
        except Stopped as error:
            raise InputError(str(error)) from None

    def submit_task(self, function: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Start `function` on the event loop, from any thread."""
        with self._lock:
            if self._process_id not in (0, os.getpid()):
                raise InputError(
                    "This process was forked after the detector had scored, so it cannot use the "
                    "LLM connections. Fork before scoring, or use the start method 'spawn'."
                )
            if self._loop is None:
                context = self._context
                context.llm = client = StandaloneLlmClient(
                    self._routes, self.ledger_path, context.prompt, print_to_stderr
                )
                self._loop, self._process_id = BackgroundLoop(client.close), os.getpid()
                weakref.finalize(self, self._loop.close)
            return self._loop.submit_task(function())

    def close(self) -> None:
        """Wait for the calls in flight, and stop the event loop. `submit_task` starts another."""
        with self._lock:
            if self._loop:
                self._loop.close()
            self._loop = None
