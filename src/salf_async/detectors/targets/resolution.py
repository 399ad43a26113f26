"""Resolution of a DETECTOR argument to a `Target`."""

import os
from collections.abc import Sequence
from pathlib import Path

from salf_async.detectors import DETECTORS, persistence
from salf_async.detectors.file_hints import suggest_detector_spec
from salf_async.detectors.targets.serialization import load_target
from salf_async.detectors.targets.target import (
    Target,
    apply_threshold_setting,
    get_base_text_keys,
    mark_unversioned_plug_in,
)
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.protocols import Fingerprinted, MayBePretrained, ScoringContext, Trainable
from salf_async.settings import Options, suggest_name
from salf_async.storage.atomic_files import find_complete_copy
from salf_async.storage.checksums import compute_checksum

DetectorSpec = str | Path | object  # a registry name, a saved detector's path, or a Python object


def resolve_target(spec: DetectorSpec, context: ScoringContext) -> Target:
    """Construct or load the detector that `spec` names.

    Args:
        spec: `NAME`, `NAME:ARGUMENT`, the path of a saved detector, or a Python object.
        context: Supplies the settings. It needs no run directory.

    Returns:
        The target, with the `threshold` setting applied. It may be unfitted.

    Raises:
        InputError: If `spec` names no detector, or its options or saved files are invalid.
    """
    return apply_threshold_setting(_resolve_spec(spec, context), context)


def _resolve_spec(spec: DetectorSpec, context: ScoringContext) -> Target:
    if isinstance(spec, os.PathLike):
        return load_target(Path(spec), context)
    if not isinstance(spec, str):
        name = getattr(spec, "__name__", type(spec).__name__)
        return _build_target(f"python:{name}", "python", [spec], context)
    kind, colon, _ = spec.partition(":")
    if kind not in DETECTORS:
        file, _, object_name = spec.rpartition(":")
        if Path(file).is_file() and not Path(spec).exists():
            hint = suggest_detector_spec(Path(file), object_name)
            raise InputError(f"{file} is a file, not a detector. {hint}")
        if Path(spec).name != spec or find_complete_copy(Path(spec)).exists():
            return load_target(Path(spec), context)
        raise InputError(
            (f"'{spec}' is neither a detector's name nor a saved detector's directory. ")
            + suggest_name(kind, DETECTORS.names)
            + " For your own model, pass python:MODULE:OBJECT." * bool(Path(spec).suffix)
        )
    if not colon and (Path(spec) / persistence.MANIFEST_FILE).is_file():
        context.print_message(
            f"Using the built-in '{spec}'. For the folder of that name, write ./{spec}"
        )
    return _build_target(spec, kind, DETECTORS.parse_arguments(spec), context)


def _build_target(
    name: str, kind: str, arguments: Sequence[object], context: ScoringContext
) -> Target:
    options = DETECTORS.get_options(kind, context.settings)
    detector = DETECTORS.load_class(kind)(context, options, *arguments)
    mark_unversioned_plug_in(kind, detector, options, context)
    is_trainable = isinstance(detector, Trainable)
    is_fitted = (
        detector.is_pretrained if isinstance(detector, MayBePretrained) else not is_trainable
    )
    fingerprint = detector.fingerprint if isinstance(detector, Fingerprinted) else ""
    if encoder_checksums := _checksum_local_encoders(options):
        fingerprint = compute_digest(fingerprint, encoder_checksums)
    return Target(
        name, kind, options, detector, fingerprint, is_fitted, get_base_text_keys(detector)
    )


def _checksum_local_encoders(options: Options) -> list[str]:
    """Return a checksum of each file in the directories that the `*encoder` options name."""
    names = [value for key, value in options if key.endswith("encoder") and value]
    directories = (Path(name).expanduser() for name in names if isinstance(name, str))
    files = (file for directory in directories for file in sorted(directory.glob("*")))
    return [compute_checksum(file) for file in files if file.is_file()]
