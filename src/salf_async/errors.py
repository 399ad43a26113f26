"""The exception hierarchy, with the exit code of each error, and the status of an item."""

import errno
import importlib
from enum import StrEnum
from typing import Any

_EXTRA_BY_PACKAGE = {
    "av": "video",
    "dask": "cluster",
    "distributed": "cluster",
    "gguf": "local",
    "httptools": "serve",
    "huggingface_hub": "local",
    "onnx": "neural",
    "onnxruntime": "neural",
    "simplemma": "papers",
    "starlette": "serve",
    "torch": "neural",
    "transformers": "neural",
    "uvicorn": "serve",
    "vaderSentiment": "papers",
    "xllamacpp": "local",
}


class SalfError(Exception):
    """The base class of user-facing errors. The message names the cause and the remedy."""

    exit_code = 1


class InputError(SalfError):
    """An argument, a setting or an input file is invalid."""

    exit_code = 2


class ModelChangedError(InputError):
    """A run's stored results came from another version of its detector or model.

    A run with the default id restarts in a new directory. A run with an explicit id is refused.
    """


class RuleBroken(SalfError):
    """The run finished, and its metrics violate a rule given to --require."""

    exit_code = 4


class Stopped(SalfError):
    """The run stopped early and lost nothing: the same run id resumes it."""

    exit_code = 3


class RunInterruptedError(Stopped):
    """The run was stopped by SIGINT, SIGTERM or a cancelled task."""

    exit_code = 130


class RetryLaterError(Stopped):
    """A transient failure exhausted its retries. Other items continue, and a resume retries it."""


class Status(StrEnum):
    """The final status of one item under a detector or a probe."""

    DONE = "done"
    GATE_FAILED = "gate_failed"
    BLOCKED = "blocked"
    TOO_LONG = "too_long"
    NO_VERDICT = "no_verdict"
    ERROR = "error"


class ItemFailedError(Exception):
    """One item has failed permanently. Methods catch this and record the item's status.

    Attributes:
        status: The kind of failure.
        reason: A description, which is stored with the item's result.
    """

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(status, reason)
        self.status = status
        self.reason = reason


def import_object(reference: str) -> Any:
    """Import a module, or an object in it, on first use.

    Args:
        reference: `module` or `module:name`.

    Raises:
        InputError: If the import needs an optional extra that is not installed.
    """
    module_name, _, name = reference.partition(":")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise build_missing_extra_error(error) from None
    return getattr(module, name) if name else module


def build_missing_extra_error(error: ModuleNotFoundError) -> InputError:
    """Return an error that names the extra to install, or re-raise `error` if no extra helps."""
    extra = _EXTRA_BY_PACKAGE.get((error.name or "").partition(".")[0])
    if extra is None:
        raise error
    return InputError(
        f"This needs the '{extra}' extra ({error.name} is not installed). "
        f"In the salf checkout, run: pip install -c constraints.txt '.[{extra}]'"
    )


def describe_file_error(error: OSError) -> str:
    """Return a message with the path, the cause and the remedy of the I/O failure `error`."""
    path = error.filename or "a file"
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write {path}: {error.strerror}. Free some disk space."
    return f"Cannot use {path}: {error.strerror or error}. Check the path and the disk."
