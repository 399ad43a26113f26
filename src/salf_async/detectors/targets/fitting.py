"""Training a `Target`, and calibrating its threshold."""

from collections.abc import Sequence
from dataclasses import replace

from salf_async.data import hash_text
from salf_async.detectors import persistence
from salf_async.detectors.targets.serialization import write_target
from salf_async.detectors.targets.target import Target, apply_threshold_setting, get_base_text_keys
from salf_async.detectors.thresholds import compute_threshold
from salf_async.errors import InputError
from salf_async.hashing import compute_digest, compute_items_digest
from salf_async.items import Item, Label
from salf_async.protocols import Context, MutableDetector, Trainable
from salf_async.storage.run_directory import REVISION


def check_trainable(target: Target, train: Sequence[Item]) -> None:
    """Raise `InputError` unless `target` is trainable and `train` contains both labels."""
    if not isinstance(target.detector, Trainable):
        raise InputError(f"{target.name} cannot be trained. Train ngram or robust instead.")
    missing_labels = [label.name.lower() for label in Label if all(i.label != label for i in train)]
    if missing_labels:
        raise InputError(
            f"{target.name} must be trained, but the training split has no items labelled "
            f"{' or '.join(missing_labels)}. Train it on data with both labels "
            "(salf train DETECTOR DATA --out DIR), then pass DIR as the detector."
        )


async def fit_target(
    target: Target, train: Sequence[Item], valid: Sequence[Item], context: Context
) -> Target:
    """Train `target` from scratch, unless this run has saved a model from the same inputs.

    Args:
        target: A trainable target. It is not modified.
        train: The labelled training items.
        valid: The validation items, which guide training and calibrate the threshold.
        context: The run context. The model is saved under `models/` in its directory.

    Returns:
        The fitted target, loaded from the saved files.

    Raises:
        InputError: If `target` cannot be trained on `train`, or its threshold cannot be calibrated
            on `valid`.
    """
    check_trainable(target, train)
    detector = target.detector
    assert isinstance(detector, Trainable)
    model_key = compute_digest(
        REVISION,
        target.identity,
        context.seed,
        compute_items_digest(train),
        compute_items_digest(valid),
    )
    directory = context.directory / "models" / model_key
    train_keys, valid_keys = (
        frozenset(hash_text(item.text) for item in items) for items in (train, valid)
    )
    train_keys |= get_base_text_keys(detector)
    target = replace(
        target,
        fingerprint=model_key,
        is_fitted=True,
        train_text_keys=train_keys,
        valid_text_keys=valid_keys,
    )
    try:
        persistence.read_verified_manifest(directory)
    except InputError:  # the model is absent or corrupt
        write_target(replace(target, detector=await detector.fit(train, valid)), directory)
    # Scoring always starts from the saved files, so a resumed run gives the same metrics.
    target = apply_threshold_setting(replace(target, detector=detector.load(directory)), context)
    # A threshold calibrated on the previous model's scores is invalid for the new model.
    rate = context.settings.false_alarms
    return await _calibrate_threshold(
        target, target.false_positive_rate if rate is None else rate, valid, context
    )


async def prepare_target(
    target: Target, train: Sequence[Item], valid: Sequence[Item], context: Context
) -> Target:
    """Return `target` ready to score: verified as unchanged, fitted and calibrated.

    The arguments are those of `fit_target`, but a fitted target is not trained again.

    Raises:
        InputError: If training or threshold calibration is impossible.
        ModelChangedError: If the detector no longer gives the scores that this run has stored.
    """
    if isinstance(target.detector, MutableDetector):
        await target.detector.verify_unchanged()
    if not target.is_fitted:
        return await fit_target(target, train, valid, context)
    return await _calibrate_threshold(target, context.settings.false_alarms, valid, context)


async def _calibrate_threshold(
    target: Target, rate: float | None, valid: Sequence[Item], context: Context
) -> Target:
    if rate is None or not (valid or context.settings.false_alarms is not None):
        return target
    real_items = [item for item in valid if item.label == Label.REAL and not item.origin]
    real_items = [item for item in real_items if hash_text(item.text) not in target.train_text_keys]
    if not real_items:
        raise InputError(
            f"--false-alarms needs real validation items that {target.name} was not trained on, "
            "and the data has none. Mark some rows as valid, or omit --use-all."
        )
    if rate * (len(real_items) + 1) < 1:
        context.add_note(
            f"{len(real_items):,} real validation items are too few to aim at {rate:.2%} false "
            "alarms. The threshold flags none of them, so expect about "
            f"{1 / (len(real_items) + 1):.1%}."
        )

    if context.settings.split in ("valid", "all"):
        context.add_note(
            "Validation items set the threshold, so false alarms on them look too low."
        )

    async def score_and_compute_threshold() -> float:
        return compute_threshold(
            rate, (await target.detector.score(real_items)).p_fake, target.name
        )

    key = f"threshold/{compute_digest(target.identity, rate, compute_items_digest(real_items))}"
    return target.with_threshold(await context.remembered(key, score_and_compute_threshold), rate)
