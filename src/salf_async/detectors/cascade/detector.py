"""The `cascade` detector, which routes each item to a certified model or to the `llm` detector."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self, cast

import numpy as np
from anyio import to_thread
from pydantic import BaseModel, Field

from salf_async import settings
from salf_async.data import sample_items
from salf_async.detectors import targets
from salf_async.detectors.cascade.routing import Routing
from salf_async.detectors.cascade.routing_report import record_routing
from salf_async.detectors.cascade.routing_selection import RoutingEvaluator, select_routing
from salf_async.detectors.certified.detector import CertifiedDetector, SumAnalysis
from salf_async.detectors.cloning import clone
from salf_async.detectors.llm import SinglePromptDetector
from salf_async.detectors.llm_judge import THRESHOLD
from salf_async.detectors.targets import Target
from salf_async.detectors.targets.serialization import load_target
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.items import Item, Label
from salf_async.llm.usage_estimates import scale_usage
from salf_async.protocols import CascadeStage, Context, Demand, Floats, Scores, Trainable
from salf_async.storage.journal import measure_costs
from salf_async.tags import DetectorTags

_LOCAL_DIRECTORY, _LLM_DIRECTORY, _ROUTING_FILE = "local", "llm", "routing.json"
_MAX_TRAFFIC_ITEMS = 5000  # the validation items on which an escalation rate is measured


class CascadeOptions(settings.Options):
    """The settings under `detectors.cascade`. The stages use those of `certified` and `llm`.

    Attributes:
        escalation_rate: The largest fraction of clean validation items that is sent to the LLM.
    """

    escalation_rate: float = Field(0.5, ge=0, le=1)


class _SavedRouting(BaseModel, strict=True):
    routing: Routing
    escalation_rate: float = Field(ge=0, le=1)  # of the clean validation items


class CascadeDetector:
    """Answers locally where the prediction is certified, and asks an LLM elsewhere."""

    Options = CascadeOptions
    threshold = THRESHOLD
    capability_tags = DetectorTags(llm_judge=True)

    def __init__(self, context: Context, options: CascadeOptions) -> None:
        self._context, self.options = context, options
        self._judge = SinglePromptDetector(context).reset_training()
        self._local_stage: Target | None = None
        self._routing: Routing | None = None  # None until `fit` or `load`
        self._escalation_rate = options.escalation_rate

    @classmethod
    def create_unloaded(cls, context: Context, options: CascadeOptions) -> Self:
        """Return an instance whose fingerprint omits the settings that only training reads."""
        unloaded = cls(context, options)
        return clone(
            unloaded, _judge=clone(unloaded._judge, is_pretrained=True), _routing=Routing()
        )

    def reset_training(self) -> Self:
        """Return an untrained copy."""
        return type(self)(self._context, self.options)

    @property
    def fingerprint(self) -> str:
        """The digest of the LLM stage's inputs and, before training, of what training reads."""
        if self._routing is not None:
            return self._judge.fingerprint
        local_identity, edit_budget = (
            self._create_local_stage().identity,
            self._context.settings.edits,
        )
        return compute_digest(self._judge.fingerprint, local_identity, edit_budget)

    @property
    def _calls_llm(self) -> bool:
        if self._routing is None:
            return self.options.escalation_rate > 0
        return self._routing.can_escalate

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Estimate the LLM stage's calls: at most for every item, and likely for a fraction."""
        usage = self._judge.demand(items) if self._calls_llm else []
        return scale_usage(usage, 1, self._escalation_rate)

    def estimate_training_usage(self, train: Sequence[Item], valid: Sequence[Item]) -> list[Demand]:
        """Return an upper bound on the calls of `fit`.

        Raises:
            InputError: If `fit` would refuse `valid`.
        """
        if not self.options.escalation_rate:
            return []
        # The routing uses the LLM stage's own validation sample, whose scores the journal holds.
        self._select_routing_items(valid)
        return self._judge.estimate_training_usage(train, valid)

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        """Train both stages, and select the routing on the non-synthetic items of `valid`.

        Raises:
            InputError: If `valid` lacks a class, and `escalation_rate` is not 0.
        """
        context, max_rate = self._context, self.options.escalation_rate
        items = self._select_routing_items(valid) if max_rate else []
        # Not `fit_target`, which would apply `false_alarms` to the stage instead of the cascade.
        stage = self._create_local_stage()
        stage = replace(stage, detector=await cast(Trainable, stage.detector).fit(train, valid))
        fitted = clone(self, _local_stage=stage, _routing=Routing(), _escalation_rate=0.0)
        if not max_rate:
            return fitted
        fitted._judge = await self._judge.fit(train, valid)
        with measure_costs() as costs:
            llm_scores = await fitted._judge.score(items)
        evaluator = RoutingEvaluator(
            np.array([item.label == Label.FAKE for item in items]),
            await fitted._analyze_locally(items),
            llm_scores.p_fake,
            context.settings.edits,
        )
        traffic = await fitted._analyze_locally(self._sample_originals(valid, _MAX_TRAFFIC_ITEMS))
        results = await to_thread.run_sync(evaluator.evaluate_candidates, traffic)
        selected = select_routing(results, max_rate)
        usd_per_item = math.fsum(costs.values()) / len(items)
        record_routing(context, evaluator, results, selected, usd_per_item, train)
        return clone(fitted, _routing=selected.routing, _escalation_rate=selected.escalation_rate)

    def _create_local_stage(self) -> Target:
        return targets.resolve_target("certified:ngram", self._context).with_threshold(THRESHOLD)

    def _sample_originals(self, items: Sequence[Item], count: int) -> list[Item]:
        originals = [item for item in items if not item.origin]
        return sample_items(originals, count, self._context.seed) if count else []

    def _select_routing_items(self, valid: Sequence[Item]) -> list[Item]:
        items = self._sample_originals(valid, self._judge.options.validate_on)
        if {item.label for item in items} != set(Label):
            raise InputError(
                "cascade selects its routing on validation items, and needs a fake and a real one "
                f"among them, but has {len(items):,} items. Mark some rows as valid, omit "
                "--use-all, or raise detectors.llm.validate_on."
            )
        return items

    async def _analyze_locally(self, items: Sequence[Item]) -> SumAnalysis:
        assert self._local_stage, "call fit or load first"
        stage = self._local_stage.with_threshold(self.threshold)  # it decides the radii
        return await cast(CertifiedDetector, stage.detector).analyze_sums(items)

    async def compute_local_margins(self, items: Sequence[Item]) -> Floats:
        """Return the margins that `SupportsLocalStage` describes, in edits."""
        assert self._routing, "call fit or load first"
        return self._routing.compute_margins(await self._analyze_locally(items))

    async def score(self, items: Sequence[Item]) -> Scores:
        """Score `items`. An escalated item keeps its local score if the LLM stage abstains."""
        assert self._routing, "call fit or load first"
        analysis = await self._analyze_locally(items)
        stages: dict[int, CascadeStage] = dict.fromkeys(range(len(items)), "local")
        scores = Scores(analysis.p_fake, holds_to=self._routing.compute_certified_radii(analysis))
        indexes = np.flatnonzero(self._routing.find_escalated(analysis)).tolist()
        if indexes:
            llm_scores = await self._judge.score([items[index] for index in indexes])
            rows = np.flatnonzero(~np.isnan(llm_scores.p_fake)).tolist()
            answered = [indexes[row] for row in rows]
            scores = scores.replace_items(answered, llm_scores.select_items(rows))
            stages.update(dict.fromkeys(indexes, "fallback"))
            stages.update(dict.fromkeys(answered, "llm"))
        return replace(scores, stages=stages)

    def save(self, folder: Path) -> None:
        """Write the routing and the stages. An LLM stage that gets no item is omitted."""
        assert self._local_stage and self._routing, "call fit or load first"
        saved = _SavedRouting(routing=self._routing, escalation_rate=self._escalation_rate)
        (folder / _ROUTING_FILE).write_text(saved.model_dump_json(), encoding="utf-8")
        targets.save_target(self._local_stage, folder / _LOCAL_DIRECTORY)
        if self._calls_llm:
            (folder / _LLM_DIRECTORY).mkdir()
            self._judge.save(folder / _LLM_DIRECTORY)

    def load(self, folder: Path) -> Self:
        """Return a cascade with the routing and the stages that `save` wrote into `folder`.

        Raises:
            InputError: If the settings give another model than the LLM stage was trained on.
        """
        saved = _SavedRouting.model_validate_json((folder / _ROUTING_FILE).read_bytes())
        loaded = clone(self, _routing=saved.routing, _escalation_rate=saved.escalation_rate)
        loaded._local_stage = load_target(folder / _LOCAL_DIRECTORY, self._context)
        if loaded._calls_llm:
            loaded._judge = self._judge.load(folder / _LLM_DIRECTORY)
        return loaded
