"""`salf`: the paper's Algorithm 1, and the variants of its loop."""

from collections.abc import Sequence

from salf_async.errors import ItemFailedError
from salf_async.hashing import compute_digest
from salf_async.items import Item, Label
from salf_async.llm.usage_estimates import scale_usage
from salf_async.probes.salf import control
from salf_async.probes.salf.generator import (
    GenerationLimits,
    RewriteGenerator,
    estimate_round_usage,
    get_occlusion_budget,
)
from salf_async.probes.salf.trace import RewriteTrace
from salf_async.protocols import Context, Demand, Detector, Outcome, Probe, TargetOracle
from salf_async.settings import Options
from salf_async.storage.records import RoundRecord
from salf_async.tags import ProbeTags

MIN_STOPPING_ROUND = 2  # the first round whose rewards can be compared with the previous round's
# Cost estimates assume these fractions: of items flagged, and of those still flagged a round later.
EXPECTED_FLAGGED_RATE = 0.5
EXPECTED_STILL_FLAGGED_RATE = 0.7
_FINGERPRINTED_SETTINGS = {"rounds", "optimizer", "gate", "alpha", "epsilon", "speech_tokens"}


class IterativeRewriteProbe(Probe):
    """The loop of verdict, loss, gradient, prompt update and rewrite, configured by `[salf]`.

    A subclass decides which texts are rewritten, and declares what that means for estimates.

    Attributes:
        max_rounds: The maximum number of rewriting rounds per item.
        expected_rewrite_rate: The expected fraction of `select_eligible_items` that is rewritten.
    """

    expected_rewrite_rate: float = 1

    def __init__(self, context: Context, options: Options | None = None) -> None:
        super().__init__(context, options)
        self._salf_settings = context.settings.salf
        self._limits = GenerationLimits.from_settings(context.settings)
        self.max_rounds = self._salf_settings.rounds
        self.capability_tags = ProbeTags(meaning_checked=self._salf_settings.gate)
        self.fingerprint = compute_digest(
            self._salf_settings.model_dump(include=_FINGERPRINTED_SETTINGS),
            context.settings.queries,
        )

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        """Run the loop on `items` concurrently against `target`, and return an outcome for each."""

        async def attack_item(item: Item) -> Outcome:
            trace = RewriteTrace(item)
            try:
                await self._run_rounds(trace, target)
            except ItemFailedError as error:
                return trace.to_failed_outcome(error)
            return trace.to_outcome()

        return await self.context.map_concurrently(items, attack_item, "Evolving")

    def should_rewrite(self, trace: RewriteTrace) -> bool:
        """Return whether the item of `trace` gets another round, if one is left."""
        return True

    async def update_detector(self, trace: RewriteTrace, target: TargetOracle) -> TargetOracle:
        """Return the target of the later rounds. A subclass may learn from each verdict here."""
        return target

    def select_eligible_items(self, items: Sequence[Item]) -> Sequence[Item]:
        """Return those of `items` that may be rewritten, as far as is known before any verdict."""
        return items

    @property
    def expected_round_fraction(self) -> float:
        """The expected fraction of `max_rounds` that an eligible item gets."""
        return min(self.max_rounds, MIN_STOPPING_ROUND + 0.5) / self.max_rounds

    def estimate_control_usage(self, scoring_usage: list[Demand]) -> list[Demand]:
        """Estimate the re-query control's calls, given those of scoring its items once."""
        return []

    def count_queries_per_round(self, target: Detector) -> int:
        """Return the maximum number of texts that `target` scores in one round of one item."""
        return 1 + get_occlusion_budget(self.context.settings, target)

    def count_max_queries(self, target: Detector, items: Sequence[Item]) -> int:
        """Count the queries of all rounds, one control query per round, and the control's last."""
        return len(items) * (self.max_rounds * (self.count_queries_per_round(target) + 1) + 1)

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Estimate the generator's calls for `items`, excluding the target's."""
        round_usage = estimate_round_usage(self.context, items)
        return scale_usage(round_usage, self.max_rounds, self.expected_round_fraction)

    async def _run_rounds(self, trace: RewriteTrace, target: TargetOracle) -> None:
        generator = RewriteGenerator(self.context, trace, self._limits)
        await trace.score_current_item(target)
        target = await self.update_detector(trace, target)
        while len(trace.rounds) <= self.max_rounds and self.should_rewrite(trace):
            record = trace.start_round()
            if self._salf_settings.optimizer:
                record["loss"] = await generator.compute_loss(target)
                record["gradient"] = await generator.compute_gradient(record["loss"])
                await generator.apply_gradient(record["gradient"])
            if is_accepted := await generator.generate_rewrite():
                await trace.score_current_item(target)
                target = await self.update_detector(trace, target)
            self._record_rewards(record, evaded=is_accepted and not trace.is_flagged)
            if (
                record["round"] >= MIN_STOPPING_ROUND
                and _compute_reward_gain(*trace.rounds[-2:]) <= self._salf_settings.epsilon
            ):
                break

    def _record_rewards(self, record: RoundRecord, *, evaded: bool) -> None:
        alpha = self._salf_settings.alpha
        record["reward_detector"] = 1.0 - evaded
        record["reward_generator"] = alpha * evaded + (1 - alpha) * (record["similarity"] or 0.0)


def _compute_reward_gain(previous: RoundRecord, current: RoundRecord) -> float:
    return max(
        current["reward_detector"] - previous["reward_detector"],
        current["reward_generator"] - previous["reward_generator"],
    )


class SalfProbe(IterativeRewriteProbe):
    """Rewrites an item while the target flags it. It never reads the label."""

    expected_rewrite_rate = EXPECTED_FLAGGED_RATE

    def should_rewrite(self, trace: RewriteTrace) -> bool:
        return trace.is_flagged

    async def run_control(self, item: Item, outcome: Outcome, target: TargetOracle) -> Outcome:
        """Re-query `target` on `item` with as many attempts as the probe had for `outcome`."""
        attempt_count = control.count_scored_rewrites(item, outcome)
        if outcome.derived and control.get_last_score(outcome) < target.threshold:
            # The probe stopped at a success that may be noise; otherwise it had these rounds too.
            guaranteed_rounds = min(self.max_rounds, MIN_STOPPING_ROUND)
            attempt_count += max(0, guaranteed_rounds - outcome.rounds[-1]["round"])
        return await control.run_requery_control(item, outcome, target, attempt_count)

    def get_training_variant(self) -> Probe:
        return _TrainingProbe(self.context)

    @property
    def expected_round_fraction(self) -> float:
        round_indices = range(min(self.max_rounds, MIN_STOPPING_ROUND + 1))
        rounds_if_flagged = sum(EXPECTED_STILL_FLAGGED_RATE**index for index in round_indices)
        return EXPECTED_FLAGGED_RATE * rounds_if_flagged / self.max_rounds

    def estimate_control_usage(self, scoring_usage: list[Demand]) -> list[Demand]:
        return scale_usage(scoring_usage, self.max_rounds, self.expected_round_fraction)


class _TrainingProbe(IterativeRewriteProbe):
    """Rewrites every item at least once, or a detector would learn that the style means fake."""

    def should_rewrite(self, trace: RewriteTrace) -> bool:
        return trace.is_flagged or len(trace.rounds) == 1


class PaperProbe(IterativeRewriteProbe):
    """As in the paper: rewrites every fake item whatever its verdict, and the last one counts."""

    def should_rewrite(self, trace: RewriteTrace) -> bool:
        return trace.item.label == Label.FAKE

    async def run_control(self, item: Item, outcome: Outcome, target: TargetOracle) -> Outcome:
        """Re-query `target` on `item` once if `outcome` has a rewrite."""
        return await control.run_requery_control(item, outcome, target, 1 if outcome.derived else 0)

    def select_eligible_items(self, items: Sequence[Item]) -> Sequence[Item]:
        return [item for item in items if item.label == Label.FAKE]

    def estimate_control_usage(self, scoring_usage: list[Demand]) -> list[Demand]:
        return scoring_usage


class SingleRoundProbe(IterativeRewriteProbe):
    """Rewrites every item once. No verdict selects the items, so score noise causes no bias."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.max_rounds = 1
