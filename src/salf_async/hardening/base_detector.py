"""The base detector, which hardening trains from scratch, and the check that it loses no data."""

from pathlib import Path

from salf_async.data import Dataset, hash_text, load_dataset
from salf_async.detectors.targets import DetectorSpec, Target, resolve_target
from salf_async.errors import InputError
from salf_async.hardening.options import HardenOptions
from salf_async.hardening.synthetic_items import AUGMENTED_FILE
from salf_async.protocols import Trainable
from salf_async.runtime.run import RunContext
from salf_async.settings import DataSettings
from salf_async.tags import get_detector_tags

_MAX_MISSING_FRACTION = 0.05  # of the texts that a detector was trained on


def resolve_base_target(run: RunContext, original: Target, options: HardenOptions) -> Target:
    """Return an unfitted `original` if it is trainable, or else the detector `options.fallback`.

    A `fallback` that is set explicitly also replaces an LLM judge that scores without training.

    Raises:
        InputError: If the fallback is needed, and cannot be built or trained.
    """
    fallback = options.fallback
    is_untrained_judge = (
        has_llm_judge(original) and original.is_fitted and not original.train_text_keys
    )
    prefers_fallback = is_untrained_judge and "fallback" in options.model_fields_set
    if isinstance(original.detector, Trainable) and not prefers_fallback:
        return original.reset_for_training(run)
    try:
        base = resolve_target(fallback, run)
    except InputError as error:
        raise InputError(
            f"{fallback} would be trained in place of {original.name} "
            f"(--set harden.fallback=ngram needs no extra). {error}"
        ) from None
    if not isinstance(base.detector, Trainable):
        raise InputError(
            f"harden.fallback is '{fallback}', which cannot be trained. "
            "Set it to a trainable detector, such as ngram."
        )
    return base.reset_for_training(run)


def has_llm_judge(target: Target) -> bool:
    """Return whether the detector of `target` declares the tag `llm_judge`."""
    return get_detector_tags(target.detector).llm_judge


def is_expensive(target: Target) -> bool:
    """Return whether `target` calls an LLM or runs a large network for each text."""
    return target.calls_llm or get_detector_tags(target.detector).expensive_inference


def check_training_coverage(
    run: RunContext, original: Target, spec: DetectorSpec, dataset: Dataset
) -> None:
    """Check that `dataset` holds the texts that `original`, resolved from `spec`, was trained on.

    Retraining forgets the other texts, and no metric would show it. A few only get a note.

    Raises:
        InputError: If more than 5% of the training texts are missing.
    """
    if not original.is_fitted:
        return
    if not (train_hashes := original.train_text_keys - _load_synthetic_hashes(run, spec)):
        return
    missing_count = len(train_hashes - {hash_text(item.text) for item in dataset.items})
    message = (
        f"{original.name} learned from {missing_count:,} texts that are not in {dataset.name}, and "
        "hardening trains it afresh, so it forgets them."
    )
    if missing_count > _MAX_MISSING_FRACTION * len(train_hashes):
        raise InputError(
            f"{message} Pass the data that it was trained on, or pass '{original.kind}' as the "
            "detector to train a new one."
        )
    if missing_count:
        run.add_note(message)


def _load_synthetic_hashes(run: RunContext, spec: DetectorSpec) -> set[int]:
    """Return the text hashes of the items that an earlier hardening added to a saved detector."""
    if not isinstance(spec, str | Path) or not (path := Path(spec) / AUGMENTED_FILE).is_file():
        return set()
    items = load_dataset(path, run.settings.model_copy(update={"data": DataSettings()})).items
    return {hash_text(item.text) for item in items if item.origin}
