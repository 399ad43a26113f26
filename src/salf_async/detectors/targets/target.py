"""`Target`, and the steps that constructing, fitting and loading one have in common."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from salf_async.data import hash_text
from salf_async.detectors import DETECTORS
from salf_async.detectors.cloning import clone
from salf_async.detectors.targets.capabilities import LlmTrainable
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.protocols import (
    Context,
    Demand,
    Detector,
    Fingerprinted,
    LlmCaller,
    MutableDetector,
    RemoteDetector,
    ScoringContext,
    Trainable,
    WrapperDetector,
)
from salf_async.settings import Options


@dataclass(frozen=True)
class Target:
    """A detector with the metadata that a run needs about it.

    Attributes:
        name: The name shown in reports.
        kind: The detector's name in the registry.
        options: The settings that the detector was constructed with.
        detector: The detector itself.
        fingerprint: A digest of what determines the scores besides `options`, such as weights, code
            or a playbook.
        is_fitted: Whether the detector can score without training.
        train_text_keys: The `hash_text` value of each training text.
        valid_text_keys: The `hash_text` value of each validation text that guided training.
        false_positive_rate: The rate that the threshold was calibrated for, if any.
    """

    name: str
    kind: str
    options: Options
    detector: Detector
    fingerprint: str
    is_fitted: bool
    train_text_keys: frozenset[int] = frozenset()
    valid_text_keys: frozenset[int] = frozenset()
    false_positive_rate: float | None = None

    @property
    def identity(self) -> dict[str, Any]:
        """The JSON-serialisable values that determine the scores. Run ids hash them."""
        options = self.options.model_dump(mode="json")
        identity = {"name": self.name, "options": options, "fingerprint": self.fingerprint}
        return identity | {"threshold": self.detector.threshold}

    def with_threshold(
        self, threshold: float, false_positive_rate: float | None = None
    ) -> "Target":
        """Return a copy that uses `threshold`, calibrated for `false_positive_rate` if given."""
        detector = clone(self.detector, threshold=threshold)
        return replace(self, detector=detector, false_positive_rate=false_positive_rate)

    @cached_property
    def calls_llm(self) -> bool:
        """Whether scoring may call an LLM."""
        return isinstance(self.detector, LlmCaller)

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Return the estimated LLM usage of scoring `items` once."""
        return self.detector.demand(items) if isinstance(self.detector, LlmCaller) else []

    def estimate_training_usage(self, train: Sequence[Item], valid: Sequence[Item]) -> list[Demand]:
        """Return the estimated LLM usage of one `fit` on `train` and `valid`."""
        if isinstance(self.detector, LlmTrainable):
            return self.detector.estimate_training_usage(train, valid)
        return self.demand([*train, *valid])

    def reset_for_training(self, context: Context) -> "Target":
        """Return a copy that is marked as unfitted, so that it is trained from scratch.

        A detector that calls an LLM is reset or constructed again, because its usage estimate may
        depend on whether it is fitted.
        """
        detector = self.detector
        if isinstance(detector, LlmTrainable):
            detector = detector.reset_training()
            own_fingerprint = detector.fingerprint if isinstance(detector, Fingerprinted) else ""
            fingerprint = compute_digest(self.fingerprint, own_fingerprint)
            return replace(self, detector=detector, fingerprint=fingerprint, is_fitted=False)
        if isinstance(detector, LlmCaller) and isinstance(detector, Trainable):
            return replace(
                self,
                detector=DETECTORS.load_class(self.kind)(context, self.options),
                is_fitted=False,
            )
        return replace(self, is_fitted=False)

    def filter_unseen(self, items: Sequence[Item]) -> list[Item]:
        """Return the `items` whose text was in neither the training nor the validation set."""
        seen_keys = self.train_text_keys | self.valid_text_keys
        return [item for item in items if not seen_keys or hash_text(item.text) not in seen_keys]


def apply_threshold_setting(target: Target, context: ScoringContext) -> Target:
    """Return `target` with the `threshold` setting applied, if that is set.

    Raises:
        InputError: If both `threshold` and `false_alarms` are set.
    """
    threshold = context.settings.threshold
    if threshold is not None and context.settings.false_alarms is not None:
        raise InputError(
            f"--false-alarms sets the threshold, so it conflicts with threshold={threshold}. "
            "Remove one of the two settings."
        )
    return target if threshold is None else target.with_threshold(threshold)


def get_base_text_keys(detector: Detector) -> frozenset[int]:
    """Return the `hash_text` values of the training texts of a wrapper's base detector."""
    return detector.inner_training_hashes if isinstance(detector, WrapperDetector) else frozenset()


def mark_unversioned_plug_in(
    kind: str, detector: object, options: Options, context: ScoringContext
) -> None:
    """Mark a plug-in as unfingerprinted if it has no `version` and can change undetected."""
    if kind in DETECTORS.built_in or getattr(options, "version", None):
        return
    if isinstance(detector, RemoteDetector | MutableDetector) or not isinstance(
        detector, Fingerprinted
    ):
        context.mark_unfingerprinted(f"the plug-in detector '{kind}'")
