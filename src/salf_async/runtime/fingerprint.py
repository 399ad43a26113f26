"""A run's identity: how it is built, which directory it selects, and when a run may resume."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import orjson

from salf_async.errors import InputError
from salf_async.settings import Settings
from salf_async.storage import migrations
from salf_async.storage.run_directory import (
    MANIFEST_FILE,
    REVISION,
    RunIdentity,
    RunManifest,
    hash_identity,
    is_completed,
    read_manifest,
)

PromptDigestGetter = Callable[[], Mapping[str, str]]  # the current digests, by template file name

_MAX_LISTED_DIFFERENCES = 12
_MAX_VALUE_LENGTH = 80  # characters


def build_identity(
    command: str,
    command_identity: Mapping[str, Any],
    settings: Settings,
    models: Mapping[str, Any] | None,
    *,
    seeds_by_position: bool,
) -> RunIdentity:
    """Return a run's identity in the form that JSON stores it.

    Args:
        command: The command's name.
        command_identity: The command's own part, from its plan.
        settings: The run's settings, of which those that all commands share are included.
        models: The identity of each role's model, or None if the run calls no LLM.
        seeds_by_position: Whether rows without an id are seeded by their row number.
    """
    fields = {"command": command, "revision": REVISION, **command_identity}
    fields |= settings.model_dump(include={"seed", "limit", "split"})
    fields |= settings.model_dump(include={"false_alarms", "threshold"}, exclude_none=True)
    fields |= {} if models is None else {"models": models}
    fields |= {"seeds_by_position": True} if seeds_by_position else {}
    identity: RunIdentity = orjson.loads(orjson.dumps(fields))
    return identity


def choose_default_id(
    runs_dir: Path,
    identity: RunIdentity,
    get_prompt_digests: PromptDigestGetter,
    *,
    reuse_completed: bool,
) -> tuple[str, str | None]:
    """Choose a run's id: a hash of `identity`, with a number after it if that run is unusable.

    A stored run is unusable if it is outdated, if one of its prompts has been edited, or if it has
    finished and `reuse_completed` is false.

    Returns:
        The id, and the id of the last run in `runs_dir` that was skipped only because it has
        finished, or None.
    """
    base_id, completed_id = hash_identity(identity), None
    numbered_ids = (f"{base_id}-{number}" for number in itertools.count(2))
    for run_id in itertools.chain([base_id], numbered_ids):
        if not (runs_dir / run_id / MANIFEST_FILE).exists():
            break
        manifest = read_manifest(runs_dir / run_id)
        if not manifest.get("outdated") and not _list_prompt_changes(manifest, get_prompt_digests):
            if reuse_completed or not is_completed(manifest):
                break
            completed_id = run_id
    return run_id, completed_id


def check_resumable(
    manifest: RunManifest, identity: RunIdentity, get_prompt_digests: PromptDigestGetter
) -> None:
    """Raise `InputError` if `identity` or a used prompt differs from the one in `manifest`."""
    stored, current = migrations.get_comparable_identities(manifest, identity)
    differences = list(_iter_differences(stored, current, ""))
    if differences := differences + _list_prompt_changes(manifest, get_prompt_digests):
        raise InputError(
            f"Run '{manifest['id']}' was started with other inputs:\n  "
            + "\n  ".join(differences[:_MAX_LISTED_DIFFERENCES])
            + f"\nUndo the change, or pass a new --run-id with --reuse {manifest['id']} "
            "to reuse the responses to identical requests."
        )


def _list_prompt_changes(manifest: RunManifest, get_digests: PromptDigestGetter) -> list[str]:
    stored = manifest.get("prompts", {})
    current = get_digests() if stored else {}
    return list(_iter_differences(stored, {name: current.get(name) for name in stored}, "prompts"))


def _iter_differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in sorted({*old, *new}):
            child_path = f"{path}.{key}" if path else key
            yield from _iter_differences(old.get(key), new.get(key), child_path)
    elif old != new:
        yield f"{path}: was {_format_value(old)}, now {_format_value(new)}"


def _format_value(value: Any) -> str:
    text = "unset" if value is None else orjson.dumps(value).decode()
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 1] + "…"
