"""`events.jsonl`: a diagnostic log, which salf never reads. `--verbose` also prints it."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import orjson
import structlog

from salf_async.items import sanitize_for_terminal


class EventLog:
    """Appends to `path`. A line has the run id, and any fields bound in `structlog.contextvars`.

    Attributes:
        verbose: Whether events are printed, and successful calls are to be logged too.
    """

    def __init__(self, path: Path, *, verbose: bool = False) -> None:
        self.verbose = verbose
        self._file = path.open("ab", buffering=0)
        processors: list[structlog.typing.Processor] = [
            structlog.contextvars.merge_contextvars,
            structlog.processors.TimeStamper(fmt="iso"),
            *([_print_event] if verbose else []),
            structlog.processors.JSONRenderer(orjson.dumps),
        ]
        self._logger = structlog.BoundLogger(
            structlog.BytesLogger(self._file), processors, {"run": path.parent.name}
        )

    def log_event(self, event: str, **fields: object) -> None:
        """Record `event` with `fields`, which must be JSON values."""
        with suppress(OSError):  # the journal reports a full disk
            self._logger.info(event, **fields)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


_LINE_RENDERER = structlog.processors.KeyValueRenderer(
    key_order=["timestamp", "event", "run", "item", "step"], drop_missing=True
)


def _print_event(logger: Any, method: str, event: structlog.typing.EventDict) -> Any:
    print(
        sanitize_for_terminal(_LINE_RENDERER(logger, method, dict(event))),
        file=sys.stderr,
        flush=True,
    )
    return event
