"""The `certified` detector: a bounded linear model, plus a base detector's clipped logit.

Sums are in units of edits. One edit changes the linear model's sum by at most 1, and the base
detector's term stays within ±`sway` whatever the edits do to its score.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import orjson
from anyio import to_thread
from pydantic import Field

from salf_async import settings
from salf_async.detectors import targets
from salf_async.detectors.batch_scoring import score_texts
from salf_async.detectors.certified.bounded_linear_model import BoundedLinearModel
from salf_async.detectors.cloning import clone
from salf_async.detectors.sample_weights import compute_sample_weights
from salf_async.detectors.targets import Target
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.logit import to_logit, to_probability
from salf_async.protocols import (
    Context,
    Demand,
    Floats,
    Ints,
    MutableDetector,
    RemoteDetector,
    Scores,
    Trainable,
    WeightBreakdown,
)
from salf_async.tags import DetectorTags, get_detector_tags

_BASE_DIRECTORY = "opinion"  # holds the base detector, if it can be saved
_BASE_THRESHOLD_FILE = "neutral.json"
_BATCH_SIZE = 2500
_MAX_TRAINING_CHARACTERS = 200_000_000
# The base logit at which its term reaches `sway`. The certificate reserves all of `sway` anyway.
_SATURATION_LOGIT = 0.5
_HARDENING_CHARACTER_PENALTY = 3  # hardening selects by attack results, not by the radius
_THRESHOLD_TOLERANCE = 1e-9  # far above the rounding error of a score or a sum


class CertifiedOptions(settings.Options):
    """The settings under `detectors.certified`.

    Attributes:
        sway: The bound on the base detector's term, in edits. 0 omits the base detector.
        caution: The L2 penalty on a Han character's own coefficient. A higher value gives smaller
            radii, but an attack finds fewer characters that have a large weight in any position.
        opinion: The base detector of a saved detector that could not store it. A saved detector
            never names code to run or a service to call.
    """

    sway: float = Field(1, ge=0, le=100)
    caution: float = Field(0.05, gt=0)
    opinion: str | None = Field(None, exclude=True)


@dataclass(frozen=True, slots=True)
class SumAnalysis:
    """The terms behind the predictions for some items. Each array has shape (item_count,).

    Attributes:
        p_fake: The scores.
        radii: The certified radii, at the detector's threshold.
        sums: The linear model's sums, in edits. A positive sum favours fake.
        base_terms: What the base detector adds to `sums`.
        reserves: The part of a sum's distance from the threshold that certifies no edit.
        passage_sums: The largest sum of consecutive weights, which added text cannot lower.
        has_fixed_reserves: Whether `reserves` is the same for every possible text.
    """

    p_fake: Floats
    radii: Ints
    sums: Floats
    base_terms: Floats
    reserves: Floats
    passage_sums: Floats
    has_fixed_reserves: bool


class CertifiedFactory:
    """Constructs the `CertifiedDetector` subclass that declares the query cost of `detector`."""

    Options = CertifiedOptions

    def __new__(
        cls, context: Context, options: CertifiedOptions, detector: str | Target = ""
    ) -> Any:
        if isinstance(detector, str):
            detector = targets.resolve_target(detector or options.opinion or "ngram", context)
        if not options.sway:
            return CertifiedDetector(context, options, None)
        if detector.calls_llm:
            return _LlmCertifiedDetector(context, options, detector)
        detector_class = (
            _RemoteCertifiedDetector
            if isinstance(detector.detector, RemoteDetector)
            else CertifiedDetector
        )
        return detector_class(context, options, detector)


class CertifiedDetector:
    """Gives each prediction a certified radius in token edits.

    Args:
        context: The run context.
        options: The settings.
        base: The base detector, or None. An unfitted one is trained with the linear model.
    """

    threshold = 0.5

    def __init__(self, context: Context, options: CertifiedOptions, base: Target | None) -> None:
        self._context = context
        self.options = options
        self._base = base
        self._is_base_frozen = bool(base and base.is_fitted)  # a fitted base is not trained again
        self._model: BoundedLinearModel
        self._base_threshold = 0.5  # the base detector's threshold at training time

    @property
    def capability_tags(self) -> DetectorTags:
        base_tags = get_detector_tags(self._base and self._base.detector)
        return DetectorTags(expensive_inference=base_tags.expensive_inference)

    async def verify_unchanged(self) -> None:
        if self._base and isinstance(self._base.detector, MutableDetector):
            await self._base.detector.verify_unchanged()

    @property
    def fingerprint(self) -> str:
        return compute_digest(self._base and self._base.identity)

    @property
    def inner_training_hashes(self) -> frozenset[int]:
        return self._base.train_text_keys if self._base and self._is_base_frozen else frozenset()

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        from salf_async.detectors.certified import training  # lazy, to shorten start-up for scoring

        if (character_count := sum(len(item.text) for item in train)) > _MAX_TRAINING_CHARACTERS:
            raise InputError(
                f"certified trains on at most {_MAX_TRAINING_CHARACTERS:,} characters, and this "
                f"training split has {character_count:,}. Train it on a sample."
            )
        context, fitted = self._context, clone(self)
        if self._base and not self._is_base_frozen:
            fitted._base = await targets.fit_target(self._base, train, valid, context)
        if fitted._base:
            fitted._base_threshold = fitted._base.detector.threshold
        with context.track_progress("Training certified", training.STEP_COUNT) as advance:
            fitted._model = await to_thread.run_sync(
                training.train_bounded_model,
                train,
                compute_sample_weights(train),
                self.options.caution,
                context.seed,
                advance,
            )
        return fitted

    async def score(self, items: Sequence[Item]) -> Scores:
        sums = await score_texts(self._context, self._model.compute_sums, items, _BATCH_SIZE)
        p_fake = self._compute_probabilities(sums + await self._compute_base_terms(items))
        radii = self._compute_radii(p_fake, sums, self._compute_reserves(items))
        return Scores(p_fake, holds_to=radii)

    async def analyze_sums(self, items: Sequence[Item]) -> SumAnalysis:
        """Return the scores of `items`, with the terms that they are computed from."""
        context, model = self._context, self._model
        sums = await score_texts(context, model.compute_sums, items, _BATCH_SIZE)
        base_terms = await self._compute_base_terms(items)
        reserves = self._compute_reserves(items)
        p_fake = self._compute_probabilities(sums + base_terms)
        return SumAnalysis(
            p_fake,
            self._compute_radii(p_fake, sums, reserves),
            sums,
            base_terms,
            reserves,
            await score_texts(context, model.compute_passage_sums, items, _BATCH_SIZE),
            has_fixed_reserves=not model.words,
        )

    def _compute_probabilities(self, totals: Floats) -> Floats:
        return to_probability(totals / self._model.temperature)

    def _compute_reserves(self, items: Sequence[Item]) -> Floats:
        texts = [item.text for item in items]
        return self.options.sway + self._model.compute_margin_reserves(texts)

    def _compute_radii(self, p_fake: Floats, sums: Floats, reserves: Floats) -> Ints:
        if not (self._model.is_certifiable and 0 <= self.threshold <= 1):
            return np.zeros(len(sums), np.int64)
        # Convert the threshold to a sum, rounding in the direction that reduces each margin.
        threshold_range = np.clip(
            [self.threshold - _THRESHOLD_TOLERANCE, self.threshold + _THRESHOLD_TOLERANCE], 0, 1
        )
        with np.errstate(divide="ignore"):
            lower_sum, upper_sum = (
                np.log(threshold_range) - np.log1p(-threshold_range)
            ) * self._model.temperature
        margins = np.where(p_fake >= self.threshold, sums - upper_sum, lower_sum - sums)
        return np.asarray((margins - reserves).clip(0, 2**31).astype(np.int64))

    async def _compute_base_terms(self, items: Sequence[Item]) -> Floats:
        """Return the base detector's term for each item, which is 0 where it abstains."""
        if not self._base:
            return np.zeros(len(items))
        detector, logit_bound = self._base.detector, self.options.sway
        p_fake = (await detector.score(items)).p_fake
        base_logits = np.nan_to_num(to_logit(p_fake) - to_logit(self._base_threshold))
        return np.asarray(logit_bound * (base_logits / _SATURATION_LOGIT).clip(-1, 1))

    async def get_weight_breakdown(self, item: Item) -> WeightBreakdown:
        (base_term,) = (await self._compute_base_terms([item])).tolist()
        return WeightBreakdown(
            self._model.compute_feature_weights(item.text), self._model.bias, base_term
        )

    def save(self, folder: Path) -> None:
        self._model.save(folder)
        (folder / _BASE_THRESHOLD_FILE).write_bytes(orjson.dumps(self._base_threshold))
        base = self._base
        # An untrained LLM detector has no state, and its user names it again at load time.
        is_untrained_llm = base and base.calls_llm and not base.train_text_keys
        if base and isinstance(base.detector, Trainable) and not is_untrained_llm:
            targets.save_target(base, folder / _BASE_DIRECTORY)

    def load(self, folder: Path) -> "CertifiedDetector":
        loaded = clone(self)
        if (folder / _BASE_DIRECTORY).is_dir():
            base = targets.resolve_target(folder / _BASE_DIRECTORY, self._context)
            base = replace(base, name=base.kind)
            loaded = cast(CertifiedDetector, CertifiedFactory(self._context, self.options, base))
            loaded._is_base_frozen = self._is_base_frozen
        elif self._base and not self._is_base_frozen:
            raise InputError(
                f"{folder} has a base detector that could not be saved in it. Name that detector "
                "again, with --set detectors.certified.opinion=DETECTOR."
            )
        loaded._model = BoundedLinearModel.load(folder)
        if not loaded._model.is_certifiable:
            self._context.add_note(
                f"The certified detector in {folder} was saved by a release that split words at "
                "combining marks, so one edit can change any of its predictions. Its scores are "
                "unchanged, but holds_to is 0 for every text. Train it again to get a radius."
            )
        loaded._base_threshold = orjson.loads((folder / _BASE_THRESHOLD_FILE).read_bytes())
        return loaded


class _LlmCertifiedDetector(CertifiedDetector):
    def demand(self, items: Sequence[Item]) -> list[Demand]:
        assert self._base
        return self._base.demand(items)


class _RemoteCertifiedDetector(CertifiedDetector):
    def requests(self, text_count: int) -> int:
        assert self._base
        return cast(RemoteDetector, self._base.detector).requests(text_count)


def build_certified_target(base: Target, logit_bound: float, context: Context) -> Target:
    """Return an unfitted certified target over the fitted `base`, with `sway=logit_bound`."""
    options = CertifiedOptions(sway=logit_bound, caution=_HARDENING_CHARACTER_PENALTY)
    detector = cast(CertifiedDetector, CertifiedFactory(context, options, base))
    name = f"certified:{base.name}"
    return Target(name, "certified", options, detector, detector.fingerprint, False)
