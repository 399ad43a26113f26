"""List the runs in a runs directory without reading their results, for `salf runs`."""

from pathlib import Path
from typing import TYPE_CHECKING

import orjson

from salf_async.errors import InputError
from salf_async.storage import journal
from salf_async.storage.run_directory import JOURNAL_FILE, MANIFEST_FILE, RunManifest, read_manifest

if TYPE_CHECKING:  # `salf runs` starts faster without building the schema's classes
    from salf_async.report.schema.outputs import RunListing

_MAX_NAME_LENGTH = 40
_MAX_NAME_COUNT = 8


def list_runs(runs_dir: Path) -> list["RunListing"]:
    """Return every run in `runs_dir`, oldest first."""
    runs = [_describe_run(path.parent) for path in runs_dir.glob(f"*/{MANIFEST_FILE}")]
    return sorted(runs, key=lambda run: (run["created"], run["id"]))


def get_run_argument(directory: Path) -> str:
    """Return what names the run in `directory` to a command with no flags: its id, or its path."""
    directory = directory.resolve()
    return directory.name if directory.parent == Path("runs").resolve() else str(directory)


def _describe_run(directory: Path) -> "RunListing":
    try:
        manifest = read_manifest(directory)
    except (InputError, OSError):
        return {
            "id": directory.name,
            "command": "",
            "subject": "",
            "created": "",
            "usd": None,
            "state": "unreadable",
        }
    return {
        "id": directory.name,
        "command": manifest["command"],
        "subject": _format_subject(manifest),
        "created": manifest["created"],
        "usd": _read_spent_usd(directory, is_done=manifest["state"] == "done"),
        "state": manifest["state"],
    }


def _format_subject(manifest: RunManifest) -> str:
    """Return the names of the run's detectors and data. Texts passed from Python are counted."""
    names: list[str] = []
    for key in ("detector", "detectors", "data"):
        argument = manifest["arguments"].get(key)
        if key == "data" and isinstance(argument, list) and manifest["command"] != "train":
            names.append(f"({len(argument):,} text{'s' * (len(argument) != 1)})")
        else:
            values = argument if isinstance(argument, list) else [argument]
            names += [Path(value).name for value in values if isinstance(value, str)]
    return " ".join(
        name if len(name) <= _MAX_NAME_LENGTH else f"{name[:_MAX_NAME_LENGTH]}…"
        for name in names[:_MAX_NAME_COUNT]
    )


def _read_spent_usd(directory: Path, *, is_done: bool) -> float:
    # Only a finished run's cost.json is certain to be as recent as its journal.
    try:
        cost = orjson.loads((directory / "cost.json").read_bytes()) if is_done else None
    except (OSError, ValueError):
        cost = None
    return float((cost or journal.summarize_cost(directory / JOURNAL_FILE))["usd"])
