"""`salf serve`: score texts over HTTP with a saved detector."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from salf_async.errors import import_object
from salf_async.runtime.progress import print_to_stderr
from salf_async.serving.classifier import Classifier, load_scoring_settings


def serve(
    folder: str | os.PathLike[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    config: str | Path | None = None,
    budget: float | None = None,
    set: Mapping[str, Any] | None = None,
) -> None:
    """Answer `POST /score` and `GET /health` until interrupted.

    Args:
        folder: The directory that `train` or `harden` saved.
        host: The address to listen on. Any but loopback requires `SALF_SERVE_TOKEN`.
        port: The TCP port, or 0 for a free one.
        config: A TOML file of settings, which names the model of a detector that calls an LLM.
        budget: The limit on that detector's spending in US dollars, over all processes and starts.
            The default is 10.
        set: Overrides by dotted setting name, such as `threshold`.

    Raises:
        InputError: The `serve` extra or a required token is missing, the detector cannot be
            loaded, or the address cannot be bound.
    """
    server = import_object("salf_async.serving.server")
    token = server.read_token(host)
    settings = load_scoring_settings(config, budget, set)
    classifier = Classifier(Path(folder).expanduser(), settings, print_to_stderr)
    with closing(classifier):
        server.run_server(classifier, host, port, token, print_to_stderr)
