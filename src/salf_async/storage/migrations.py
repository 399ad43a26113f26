"""Migrations: how run directories and saved detectors of earlier releases are read.

A *format* is the layout of the files. A *revision* is the behaviour of the methods, and a legacy
run is one that an earlier revision created.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.storage.records import PlanRecord
from salf_async.storage.run_directory import (
    MANIFEST_FILE,
    RESULTS_FILE,
    REVISION,
    RunIdentity,
    RunManifest,
    get_run_directory,
    hash_identity,
    read_manifest,
)

# The identity keys that mean the same in every revision. The rest belong to the methods.
_STABLE_IDENTITY_KEYS = ("command", "seed", "limit", "split", "models")
# The commands whose results are all in the report.
_REPORT_ONLY_COMMANDS = ("run", "stress", "harden", "compare")
_FIRST_PADDING_REVISION = 3  # no earlier revision has the probes `padding` and `injection`
_PADDING_ATTACK = "padding with real text"
_INJECTION_ATTACK = "prompt injection"


def is_legacy_run(manifest: RunManifest) -> bool:
    """Return whether an earlier revision last started the run of `manifest`."""
    return _get_revision(manifest) < REVISION


def is_completed_legacy_run(manifest: RunManifest) -> bool:
    """Return whether to leave the run unchanged: resuming would pay to replace its results."""
    is_done = manifest["state"] == "done"
    return is_legacy_run(manifest) and is_done and manifest["command"] in _REPORT_ONLY_COMMANDS


def is_id_given(manifest: RunManifest) -> bool:
    """Return whether the user chose the id of the run of `manifest`."""
    if "id_given" in manifest:
        return manifest["id_given"]
    # Earlier releases did not record it, but their default id is a hash of the stored identity.
    return not re.fullmatch(rf"{hash_identity(manifest['identity'])}(-\d+)?", manifest["id"])


def get_comparable_identities(
    manifest: RunManifest, identity: RunIdentity
) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return the identity in `manifest` and `identity`, reduced to what both revisions share."""
    stored = manifest["identity"]
    if is_legacy_run(manifest) and stored["command"] == identity["command"]:
        return _extract_stable_identity(stored), _extract_stable_identity(identity)
    return stored, identity


def archive_legacy_results(directory: Path, manifest: RunManifest) -> None:
    """Rename a legacy run's results to `results.REVISION.jsonl`. Its journal stays in use."""
    if (path := directory / RESULTS_FILE).exists():
        path.replace(path.with_suffix(f".{_get_revision(manifest)}.jsonl"))


def uses_positional_seeds(runs_dir: Path, run_id: str | None) -> bool:
    """Return whether `run_id` names a run that was created in revision 1 or 2.

    Those seed a row without an id by its row number, and the run's requests must stay the same.
    """
    if not run_id:
        return False
    directory = get_run_directory(runs_dir, run_id)
    if not (directory / MANIFEST_FILE).exists():
        return False
    manifest = read_manifest(directory)
    return is_legacy_run(manifest) or "seeds_by_position" in manifest["identity"]


def restore_positional_seeds(items: Iterable[Item]) -> None:
    """Clear each item's content key in place, for a run that `uses_positional_seeds`."""
    for item in items:
        object.__setattr__(item, "content_key", None)


def migrate_plan_record(plan: PlanRecord, manifest: RunManifest) -> None:
    """Add to `plan`, in place, the keys that the format and revision of `manifest` lack."""
    if manifest["format"] == 1 and "hardened" in plan:
        # Format 1 marks an adaptive repeat of the probe NAME only by its name, NAME-SUFFIX.
        probe_names = {probe["name"] for probe in plan["probes"]}
        for probe in plan["probes"]:
            base_name = probe["name"].rpartition("-")[0]
            if probe["against"] == plan["hardened"][1] and base_name in probe_names:
                probe.setdefault("afresh", base_name)
    if plan["probes"] and _get_revision(manifest) < _FIRST_PADDING_REVISION:
        plan["not_tried"] = [*plan.get("not_tried", []), _PADDING_ATTACK]
        if any(name.partition(":")[0] in ("llm", "debate") for name in plan["detectors"]):
            plan["not_tried"].append(_INJECTION_ATTACK)


def get_response_server(record: Mapping[str, Any], model_name: str, default_url: str | None) -> str:
    """Return the server hash of the journalled response `record`.

    Format 1 has none, so its responses count as coming from `model_name` at `default_url`, the
    provider's own address.
    """
    if "server" in record:
        return str(record["server"])
    return compute_digest(model_name, [default_url] if default_url else [], None)[:8]


def migrate_detector_manifest(fields: dict[str, Any]) -> None:
    """Bring the unvalidated `fields` of a `detector.json` to the current format, in place."""
    # Format 1 lists the augmented data among the model's files, which the user may not edit.
    if fields["format"] == 1 and (checksum := fields["files"].pop("augmented.csv", None)):
        fields["extras"] = {"augmented.csv": checksum}


def _get_revision(manifest: RunManifest) -> int:
    return manifest["identity"].get("revision", 1)


def _extract_stable_identity(identity: Mapping[str, Any]) -> dict[str, Any]:
    stable = {key: identity.get(key) for key in _STABLE_IDENTITY_KEYS}
    stable["data"] = {"items": (identity.get("data") or {}).get("items")}
    detector = identity.get("detector") or {}
    if isinstance(detector, list):  # `compare` has several
        return stable | {"detector": {"name": [compared["name"] for compared in detector]}}
    return stable | {"detector": {"name": detector.get("name")}}
