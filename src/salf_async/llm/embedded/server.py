"""Run llama.cpp's server in a child process. This is the default provider."""

import importlib.util
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import orjson

from salf_async.errors import InputError, SalfError, build_missing_extra_error
from salf_async.items import sanitize_for_terminal
from salf_async.llm.embedded import weights

_SERVER_SCRIPT = Path(__file__).with_name("server_process.py")


class EmbeddedServer:
    """Serves the OpenAI API on loopback until `close` is called or this process ends.

    Args:
        model: A GGUF path or a Hugging Face name, as `weights.resolve_model_path` accepts it.
        cache_directory: The directory for downloaded models.
        slot_count: The number of requests that are decoded in parallel.
        context_tokens: The context length of each slot.
        print_message: Receives a message when a download starts.

    Attributes:
        url: The base URL.
        api_key: The random key that requests must carry.

    Raises:
        SalfError: The model cannot be downloaded or loaded, or a dependency is missing.
    """

    def __init__(
        self,
        model: str,
        *,
        cache_directory: Path,
        slot_count: int,
        context_tokens: int,
        print_message: Callable[[str], None],
    ) -> None:
        if importlib.util.find_spec("xllamacpp") is None:
            raise build_missing_extra_error(ModuleNotFoundError(name="xllamacpp"))
        path = weights.resolve_model_path(model, cache_directory, print_message)
        self.api_key = secrets.token_urlsafe(24)
        config = {
            "path": str(path),
            "key": self.api_key,
            "slots": slot_count,
            "context": context_tokens,
        }
        with tempfile.TemporaryFile() as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", _SERVER_SCRIPT],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                # Spin-waiting OpenMP threads starve each other on a busy machine.
                env={"GOMP_SPINCOUNT": "3000", **os.environ},
                # Ctrl-C must not reach it, so that the calls in flight can finish.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
            try:
                address = self._send_config(orjson.dumps(config))
            except BaseException:
                self.close()
                raise
            if not address:
                self.close()
                log.seek(0)
                raise _create_startup_error(model, log.read().decode(errors="replace"))
        self.url = f"{address}/v1"

    def _send_config(self, config: bytes) -> str:
        """Send `config`, and return the child's URL once it serves, or "" if it failed."""
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(config + b"\n")  # not in argv, which other users can read
        self._process.stdin.flush()
        return self._process.stdout.readline().decode().strip()

    def close(self) -> None:
        """Kill the child process."""
        with self._process:  # closes the pipes and waits
            self._process.kill()


def _create_startup_error(model: str, log: str) -> SalfError:
    if "libgomp" in log:
        return SalfError(
            "The embedded model needs the system library libgomp. Install it with "
            "`apt-get install libgomp1` or `dnf install libgomp`, then run again."
        )
    log_excerpt = " / ".join(log.strip().splitlines()[:3]) or "it exited without a message"
    return InputError(
        f"llama.cpp could not start {model}: {sanitize_for_terminal(log_excerpt[:500])}. Check "
        "that the file is complete and fits in memory, or select another model with --set "
        "model.name=NAME."
    )
