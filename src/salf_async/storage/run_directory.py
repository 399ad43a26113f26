"""The run directory: its file names, its manifest, and the lock that gives it one writer."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NotRequired, Required, TypedDict, cast

import filelock
import orjson

from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.storage.atomic_files import write_json

FORMAT_VERSION = 2  # of the files in a run directory
# Increment this when a change makes the same inputs give other models or scores.
REVISION = 3

MANIFEST_FILE = "run.json"
JOURNAL_FILE = "calls.jsonl"
RESULTS_FILE = "results.jsonl"
MEMORY_FILE = "memory.jsonl"
EVENTS_FILE = "events.jsonl"
PROMPTS_DIRECTORY = "prompts"

_RUN_ID_PATTERN = re.compile(r"\w[\w.-]{0,99}")


class DataIdentity(TypedDict):
    """The identity of a dataset."""

    items: int  # the item count
    digest: str  # of everything that a method can read from the items


class DetectorIdentity(TypedDict):
    """The identity of a detector."""

    name: str  # as reports show it
    options: dict[str, Any]  # its settings table
    fingerprint: str  # of whatever else decides its scores: weights, code or a playbook
    threshold: float


class RunIdentity(TypedDict, total=False):
    """Everything that a run's results depend on. Its hash is the default run id."""

    # The launcher sets these.
    command: Required[str]
    revision: int  # `REVISION`; absent in revision 1
    seed: int
    limit: int | None
    split: str
    false_alarms: float  # the target false-positive rate, if it is set
    threshold: float  # the decision threshold, if it is set
    models: dict[str, Any]  # by role, if the run calls an LLM
    seeds_by_position: bool  # set if the run was created in revision 1 or 2
    # Several commands set these.
    data: DataIdentity
    detector: DetectorIdentity | list[DetectorIdentity] | None  # a list in `compare`
    planned: int  # the size of the evaluation set
    probes: dict[str, Any]  # the identity of each probe, by name
    rewrites: Any  # the identities of the imported rewrites
    # Each of the rest belongs to one command.
    domain: str | None  # train: the held-out domain
    scored: int  # detect: the number of scored items
    student: DetectorIdentity  # harden: the detector that is retrained
    other_probes: dict[str, Any]  # harden: the probes that are only tested
    test_rewrites: list[Any]  # harden: the imported rewrites that are only tested
    harden: dict[str, Any]  # harden: its settings table
    salf: dict[str, Any]  # run: its settings table
    target: DetectorIdentity  # run: the attacked detector
    probe: str  # run: the fingerprint of the SALF probe
    panel: dict[str, DetectorIdentity]  # run: the other detectors, by name
    audit: dict[str, Any]  # run: the baseline attack
    item: str  # explain: the item's id
    queries: int | None  # explain: the query count, unless the attribution is exact
    words: int  # explain: the length of an occluded span
    pool: str  # select: the digest of the candidate items
    labelled: str  # select: the digest of the labelled items
    count: int  # select: the number of items to select
    selector: dict[str, Any]  # select: the selector's name and settings
    study: dict[str, Any]  # study: its settings table
    paths: list[str]  # video: the augmentations
    frame_encoder: str  # video: the fingerprint of the encoder's weights


class RunManifest(TypedDict):
    """The content of `run.json`. Earlier releases did not write the optional keys."""

    format: int  # `FORMAT_VERSION`
    id: str
    command: str
    arguments: dict[str, Any]  # the command's arguments, for `resume`
    settings: dict[str, Any]  # those that the user set; `identity` resolves the defaults
    identity: RunIdentity
    created: str  # ISO 8601, in UTC
    state: Literal["running", "stopped", "done"]  # a killed run stays "running"
    stopped_because: str  # the error message, or ""
    directory: NotRequired[str]  # the working directory, which relative paths refer to
    location: NotRequired[str]  # the absolute path of the run directory at the last start
    prompts: NotRequired[dict[str, str]]  # the digest of each template that the run has used
    config: NotRequired[str]  # the path of the config file, as it was given
    id_given: NotRequired[bool]  # whether the user chose the id when the run was created
    completed: NotRequired[bool]  # whether any start has finished
    require: NotRequired[list[str]]  # the rules of the last start, which `resume` checks again
    outdated: NotRequired[bool]  # whether its detector or model has changed since


def hash_identity(identity: RunIdentity) -> str:
    """Return the default id of a run with this `identity`, such as "stress-0123456789"."""
    return f"{identity['command']}-{compute_digest(identity)[:10]}"


def is_completed(manifest: RunManifest) -> bool:
    """Return whether the run of `manifest` has finished in any of its starts."""
    return manifest["state"] == "done" or manifest.get("completed", False)


def get_run_directory(runs_dir: Path, run_id: str) -> Path:
    """Return the path of the run `run_id`. Raises `InputError` if the id is invalid."""
    if not _RUN_ID_PATTERN.fullmatch(run_id):
        raise InputError(
            f"The run id {run_id!r} must be 1 to 100 letters, digits, '.', '_' or '-'."
        )
    return runs_dir / run_id


def find_run_directory(runs_dir: Path, id_or_path: str) -> Path:
    """Return the directory of an existing run. Raises `InputError` if there is none."""
    for directory in (runs_dir / id_or_path, Path(id_or_path)):
        if (directory / MANIFEST_FILE).is_file():
            return directory
    raise InputError(f"There is no run '{id_or_path}' under {runs_dir}. `salf runs` lists them.")


def read_manifest(directory: Path) -> RunManifest:
    """Return the manifest in `directory`. Raises `InputError` if it is corrupt or too new."""
    path = directory / MANIFEST_FILE
    try:
        manifest = orjson.loads(path.read_bytes())
        is_newer = manifest["format"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is corrupt: it is not a valid manifest. Restore it, or start a new run with "
            f"--reuse {directory.name} to reuse its paid responses."
        ) from None
    if is_newer:
        raise InputError(
            f"{directory} was written by a newer salf, in format {manifest['format']}; this one "
            f"reads formats up to {FORMAT_VERSION}. Upgrade salf to open it."
        )
    return cast(RunManifest, manifest)


def write_manifest(directory: Path, manifest: RunManifest) -> None:
    """Replace the manifest in `directory` atomically."""
    write_json(directory / MANIFEST_FILE, manifest)


def get_original_working_directory(directory: Path, manifest: RunManifest) -> Path | None:
    """Return the working directory in which the run was started.

    Returns None if that is the current one or no longer exists, or if the run has been moved.
    """
    original = Path(manifest.get("directory", "."))
    is_unmoved = manifest.get("location") == str(directory.resolve())
    return original if is_unmoved and original.is_dir() and not original.samefile(".") else None


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The operating system releases the lock if the process dies.

    Raises:
        InputError: Another process holds the lock.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(directory / ".lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another process is working on run '{directory.name}'. "
            "Wait for it or stop it, or pass another --run-id."
        ) from None
    try:
        yield
    finally:
        lock.release()
