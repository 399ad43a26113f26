"""Saving a fitted `Target` to a directory, and loading it."""

import errno
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from salf_async.detectors import DETECTORS, persistence
from salf_async.detectors.targets.capabilities import LlmTrainable
from salf_async.detectors.targets.target import Target, mark_unversioned_plug_in
from salf_async.errors import InputError, SalfError
from salf_async.hashing import compute_digest
from salf_async.protocols import (
    Context,
    Fingerprinted,
    RestorableDetectorClass,
    ScoringContext,
    Trainable,
    WrapperDetector,
)
from salf_async.storage.atomic_files import find_complete_copy, write_atomically, write_json
from salf_async.storage.checksums import compute_checksum, compute_checksums


def save_target(target: Target, directory: Path, extras: Sequence[Path] = ()) -> None:
    """Save a fitted `target` in `directory`, replacing any detector that is saved there.

    Args:
        target: A fitted, trainable target.
        directory: The output directory.
        extras: Files to copy beside the model, which the user may edit.

    Raises:
        InputError: If `directory` is not writable, or replacing it would delete a user's file.
    """
    persistence.check_output_directory(directory)
    write_target(target, directory.resolve(), extras)


def write_target(target: Target, directory: Path, extras: Sequence[Path] = ()) -> None:
    """Write `target` and `extras` to `directory` atomically, without checking what it replaces."""
    assert isinstance(target.detector, Trainable)
    with write_atomically(directory) as staging:
        staging.mkdir()
        keys_by_split = {"train": target.train_text_keys, "valid": target.valid_text_keys}
        key_arrays = {
            name: np.sort(np.fromiter(keys, np.uint64)) for name, keys in keys_by_split.items()
        }
        try:
            target.detector.save(staging)
            save_file(key_arrays, staging / persistence.TEXT_KEYS_FILE)
        except SafetensorError as error:  # safetensors reports a full disk this way
            raise OSError(errno.EIO, str(error), str(directory)) from None
        fields = {
            "format": persistence.FORMAT_VERSION,
            "kind": target.kind,
            "options": target.identity["options"],
            "files": compute_checksums(staging),
            "extras": {extra.name: compute_checksum(extra) for extra in extras},
            "threshold": float(target.detector.threshold),
            "false_alarms": target.false_positive_rate,
        }
        manifest = persistence.validate_fields(persistence.DetectorManifest, fields, directory)
        for extra in extras:
            shutil.copyfile(extra, staging / extra.name)
        write_json(staging / persistence.MANIFEST_FILE, manifest.model_dump())


def load_target(directory: Path, context: ScoringContext) -> Target:
    """Load the detector saved in `directory`, retrying if another process replaces it meanwhile.

    Raises:
        InputError: If `directory` holds no saved detector, or its files are invalid.
    """
    while True:
        source = find_complete_copy(directory)
        manifest = persistence.read_manifest(source)
        outcome: Target | InputError
        try:
            outcome = replace(_load_files(source, context), name=directory.resolve().name)
        except InputError as error:
            outcome = error
        if source.is_dir() and persistence.read_manifest(source).files == manifest.files:
            if isinstance(outcome, InputError):
                raise outcome
            return outcome


def _load_files(directory: Path, context: ScoringContext) -> Target:
    manifest = persistence.read_verified_manifest(directory)
    detector_class = DETECTORS.load_class(manifest.kind)
    # Options that are never stored, such as the batch size, come from the current settings.
    current_options = DETECTORS.get_options(manifest.kind, context.settings)
    transient_options = {
        name: getattr(current_options, name)
        for name, field in detector_class.Options.model_fields.items()
        if field.exclude
    }
    options = persistence.validate_fields(
        detector_class.Options, manifest.options | transient_options, directory, "options."
    )
    try:
        if isinstance(detector_class, RestorableDetectorClass):
            unloaded = detector_class.create_unloaded(cast(Context, context), options)
        else:
            unloaded = detector_class(context, options)
        detector, text_keys = (
            unloaded.load(directory),
            load_file(directory / persistence.TEXT_KEYS_FILE),
        )
    except (SalfError, ModuleNotFoundError, MemoryError):
        raise
    except Exception as error:  # each model's library has its own exception types
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{directory / persistence.MANIFEST_FILE} has a kind or an option that does not match "
            f"the model's files ({type(error).__name__}: {cause}). {persistence.CORRUPTION_REMEDY}"
        ) from error
    mark_unversioned_plug_in(manifest.kind, detector, options, context)
    # The files do not cover a plug-in's code, or a base detector or evidence named at load time.
    has_external_part = manifest.kind not in DETECTORS.built_in or isinstance(
        unloaded, WrapperDetector | LlmTrainable
    )
    external_part = (
        [unloaded.fingerprint] if has_external_part and isinstance(unloaded, Fingerprinted) else []
    )
    target = Target(
        name=directory.name,
        kind=manifest.kind,
        options=options,
        detector=detector,
        fingerprint=compute_digest(manifest.files, *external_part),
        is_fitted=True,
        train_text_keys=frozenset(text_keys["train"].tolist()),
        valid_text_keys=frozenset(text_keys["valid"].tolist()),
    )
    requested, stored = current_options.model_dump(exclude_unset=True), options.model_dump()
    threshold = requested.pop("threshold", None)
    if ignored_settings := [
        f"detectors.{manifest.kind}.{name}" for name in requested if requested[name] != stored[name]
    ]:
        context.add_note(
            f"{directory} keeps the settings it was saved with, not {', '.join(ignored_settings)}."
        )
    if threshold is not None:
        return target.with_threshold(threshold)
    if manifest.threshold is not None:
        return target.with_threshold(manifest.threshold, manifest.false_alarms)
    return target
