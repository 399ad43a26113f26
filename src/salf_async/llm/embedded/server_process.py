"""The embedded server's process. It reads a JSON line of configuration and prints its URL."""

import json
import os
import sys
import threading
from typing import Any


def main() -> None:
    """Serve until the parent process closes standard input."""
    config = json.loads(sys.stdin.buffer.readline())
    parent_pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever llama.cpp prints goes to the log
    try:
        import xllamacpp

        # After the import: on Windows, loading a native library blocks during a read of stdin.
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        server = xllamacpp.Server(_configure_params(xllamacpp.CommonParams(), config))
    except Exception as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    print(server.listening_address, file=parent_pipe, flush=True)
    threading.Event().wait()


def _exit_with_parent() -> None:
    """Exit when stdin closes, which happens on any exit of the parent, even SIGKILL."""
    sys.stdin.buffer.read()
    os._exit(0)


def _configure_params(params: Any, config: dict[str, Any]) -> Any:
    params.model.path = config["path"]
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [config["key"]]
    params.ui = params.endpoint_slots = params.warmup = False
    params.verbosity = 1  # errors
    params.n_gpu_layers = -1  # as many as fit, if this build has a GPU backend
    params.n_parallel = config["slots"]
    params.n_ctx = config["slots"] * config["context"]
    params.ctx_shift = False  # a prompt that does not fit is rejected, never truncated
    params.cache_ram_mib = 2048
    if config["slots"] == 1:
        # Search the RAM cache for every prompt, even one that is similar to the previous one.
        params.slot_prompt_similarity = 0
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # Decoding is memory-bound, and every layer waits for its slowest thread.
    params.cpuparams.n_threads = max(1, min(core_count // 2, 8))
    params.cpuparams_batch.n_threads = min(core_count, 16)
    return params


if __name__ == "__main__":
    main()
