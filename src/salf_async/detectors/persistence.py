"""The manifest of a saved detector, and integrity checks on the files in its directory."""

import json
import os
import reprlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError

from salf_async.detectors.file_hints import suggest_detector_spec
from salf_async.errors import InputError
from salf_async.storage.checksums import compute_checksum
from salf_async.storage.migrations import migrate_detector_manifest

ModelT = TypeVar("ModelT", bound=BaseModel)

FORMAT_VERSION = 2
MANIFEST_FILE = "detector.json"
TEXT_KEYS_FILE = "trained_on.safetensors"
CORRUPTION_REMEDY = "Copy the directory again, or train the detector again."
_OUTPUT_REMEDY = "Pass --out a new directory."


class DetectorManifest(BaseModel, defer_build=True, strict=True, allow_inf_nan=False):
    """The content of `detector.json`.

    Attributes:
        format: The version of the directory's layout.
        kind: The detector's name in the registry.
        options: The detector's stored settings.
        files: The checksum of each model file, by relative path.
        extras: The checksum of each additional file, which the user may edit.
        threshold: Overrides the detector's default threshold.
        false_alarms: The false-positive rate that `threshold` was calibrated for.
    """

    format: int = Field(ge=1)
    kind: str
    options: dict[str, Any]
    files: dict[str, str]
    extras: dict[str, str] = {}
    threshold: float | None = Field(None, ge=0, le=1)
    false_alarms: float | None = Field(None, ge=0, lt=1)


def validate_fields(
    model: type[ModelT], values: Mapping[str, Any], directory: Path, prefix: str = ""
) -> ModelT:
    """Return `values`, a table of the manifest in `directory`, as an instance of `model`.

    Raises:
        InputError: If a field is invalid. The message gives its name after `prefix`, and its value.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        field = prefix + ".".join(map(str, problem["loc"]))
        description = f"is {reprlib.repr(problem['input'])} ({problem['msg']})"
        description = "is missing" if problem["type"] == "missing" else description
        raise InputError(
            f"{directory / MANIFEST_FILE} is invalid: {field} {description}. "
            "Correct that field, or copy the directory again."
        ) from None


def read_manifest(directory: Path) -> DetectorManifest:
    """Read the manifest in `directory`, and migrate it to the current format.

    Raises:
        InputError: If the manifest is missing, corrupt, invalid or of a newer format.
    """
    path = directory / MANIFEST_FILE
    if directory.is_file():
        raise InputError(
            f"{directory} is a file, not a detector. {suggest_detector_spec(directory)}"
        )
    if not path.is_file():
        problem = f"has no {MANIFEST_FILE}" if directory.is_dir() else ("is not a directory")
        hint = "Pass a directory that `salf train` or `salf harden` wrote."
        if (directory / "config.json").is_file():
            hint = f"For a Hugging Face model, write hf:{directory}"
        raise InputError(f"{directory} {problem}, so it is not a saved detector. {hint}")
    try:
        stored = json.loads(path.read_bytes())  # it accepts NaN, so validation names the field
        if stored["format"] > FORMAT_VERSION:
            raise InputError(f"A newer salf saved {directory}. Upgrade salf, or train it again.")
        migrate_detector_manifest(stored)
        return validate_fields(DetectorManifest, stored, directory)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{path} is corrupt. {CORRUPTION_REMEDY}") from None


def read_verified_manifest(directory: Path) -> DetectorManifest:
    """Read the manifest in `directory`, and verify the checksum of each model file.

    Raises:
        InputError: If the manifest is unreadable, or a model file is missing or modified.
    """
    manifest = read_manifest(directory)
    for name in {TEXT_KEYS_FILE: "", **manifest.files}:
        path = directory / name
        if not path.is_file() or compute_checksum(path) != manifest.files.get(name):
            raise InputError(
                f"{path} is missing or has changed since it was saved. {CORRUPTION_REMEDY}"
            )
    return manifest


def check_output_directory(directory: Path, inputs: Iterable[object] = ()) -> None:
    """Check that a detector can be saved in `directory` without data loss.

    Args:
        directory: The output directory, which may not exist yet.
        inputs: The command's inputs. Those that are paths must lie outside `directory`.

    Raises:
        InputError: If `directory` is not writable, contains the working directory or an input, or
            contains a file that differs from those saved there.
    """
    ancestor = next(path for path in directory.absolute().parents if path.exists())
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InputError(
            f"Cannot write {directory}: {ancestor} is not a writable directory. {_OUTPUT_REMEDY}"
        )
    if Path.cwd().is_relative_to(directory.resolve()):
        raise InputError(
            f"A detector needs a directory of its own, and {directory} contains the working "
            f"directory. {_OUTPUT_REMEDY}"
        )
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return
    for path in (Path(name).expanduser() for name in inputs if isinstance(name, str | os.PathLike)):
        if os.path.lexists(path) and path.resolve().is_relative_to(directory.resolve()):
            raise InputError(
                f"Writing {directory} would replace the input {path}. {_OUTPUT_REMEDY}"
            )
    try:
        manifest = read_manifest(directory)
    except InputError:
        raise InputError(
            f"{directory} exists and is not a saved detector, so it is not replaced. "
            f"{_OUTPUT_REMEDY}"
        ) from None
    saved_checksums = manifest.files | manifest.extras
    for path in sorted(directory.rglob("*")):
        name = path.relative_to(directory).as_posix()
        if name == MANIFEST_FILE or (path.is_dir() and not path.is_symlink()):
            continue
        if name not in saved_checksums or compute_checksum(path) != saved_checksums[name]:
            lost_content = f"your changes to {name}" if name in saved_checksums else name
            raise InputError(
                f"Replacing {directory} would lose {lost_content}. Move that file. {_OUTPUT_REMEDY}"
            )
