"""The paper's protocol: each fake test item is rewritten, and refines its own debate."""

from collections.abc import Sequence
from typing import Final

from salf_async.detectors.debate.detector import DebateDetector
from salf_async.detectors.judge.lessons import request_lesson
from salf_async.detectors.judge.playbooks import Playbook, PlaybookAudience
from salf_async.detectors.llm_judge import score_items
from salf_async.detectors.targets import Target
from salf_async.evaluation.trial import IndexedOutcomes
from salf_async.experiment.error_feedback import get_lessons
from salf_async.experiment.protocol import (
    HardenedEvaluation,
    RunAttack,
    build_hardened_targets,
    get_debate,
)
from salf_async.experiment.salf_attack import SalfAttack
from salf_async.items import Item
from salf_async.llm import chat, debate_limits
from salf_async.llm.usage_estimates import scale_usage
from salf_async.oracle import Oracle
from salf_async.probes.salf.probe import PaperProbe
from salf_async.probes.salf.trace import RewriteTrace
from salf_async.protocols import Context, Demand, Scores, TargetOracle
from salf_async.runtime.run import RunContext
from salf_async.text.language import identify_item_language


class PaperProtocol:
    """An `ExperimentProtocol` that reproduces the paper, and so reads the test labels.

    Args:
        run: The run context.
        debate: The attacked debate, or None if the target is not hardened.
    """

    report_layout: Final = "paper"

    def __init__(self, run: RunContext, debate: DebateDetector | None) -> None:
        self._run, self._updates_detector = run, debate is not None
        self.attack = SalfAttack(
            run, DetectorUpdateProbe(run, debate) if debate else PaperProbe(run)
        )

    def estimate_hardening_usage(
        self, target: Target, test_items: Sequence[Item], limit: int | None
    ) -> list[Demand]:
        return []  # `DetectorUpdateProbe.demand` includes the lessons and the refined debates

    async def attack_and_harden(
        self, target: Target, test_items: Sequence[Item], run_attack: RunAttack
    ) -> HardenedEvaluation | None:
        result = await run_attack()
        if not self._updates_detector:
            return None
        debate, outcomes = get_debate(target), await result.grid.get_outcomes(result.trial)
        targets = build_hardened_targets(
            target,
            RefinedDebate(self._run, debate, outcomes),
            RefinedDebateControl(self._run, debate, outcomes),
        )
        fake_items = self.attack.probe.select_eligible_items(result.items)
        return HardenedEvaluation(targets, fake_items, scores_clean_items=False)


class DetectorUpdateProbe(PaperProbe):
    """After a missed rewrite, gives the generator's strategy to the "fake" team of `debate`."""

    def __init__(self, context: Context, debate: DebateDetector) -> None:
        super().__init__(context)
        self._debate = debate

    async def update_detector(self, trace: RewriteTrace, target: TargetOracle) -> TargetOracle:
        if trace.is_flagged or trace.rewrite is None:
            return target
        record, item = trace.rounds[-1], trace.item
        messages = [chat.create_system_message(self.context, identify_item_language(item))]
        record["lesson"] = await request_lesson(
            self.context, item, messages, "lesson_strategy", prompt=record["prompt"]
        )
        return Oracle(_apply_lessons(self._debate, get_lessons(trace.rounds)))

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        count = len(items)
        max_tokens = debate_limits.get_speech_max_tokens(self.context.settings)
        lesson_tokens = debate_limits.estimate_output_tokens(max_tokens, items)
        input_tokens = 200 * count + 1.5 * lesson_tokens
        lesson_usage = [Demand("optimizer", count, input_tokens, lesson_tokens, likely=0.4)]
        return [
            *super().demand(items),
            *scale_usage(lesson_usage, self.max_rounds, self.expected_round_fraction),
            # The plain debate on the last text, the refined one, and two attempts for its control.
            *scale_usage(self._debate.demand(items), 4, 0.4),
        ]


class RefinedDebate:
    """A detector that scores each rewrite in `outcomes` by `debate` with that item's lessons."""

    def __init__(self, context: Context, debate: DebateDetector, outcomes: IndexedOutcomes) -> None:
        self._context, self._debate = context, debate
        self._rounds_by_id = {
            outcome.derived.id: outcome.rounds for _, outcome in outcomes if outcome.derived
        }
        self.threshold = debate.threshold

    async def score(self, items: Sequence[Item]) -> Scores:
        """Return P(fake) for each item. An item that is not a known rewrite has no lessons."""
        return await score_items(self._context, items, self._score_item, "Debating")

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Estimate one debate per item."""
        return self._debate.demand(items)

    async def _score_item(self, item: Item) -> float:
        lessons = get_lessons(self._rounds_by_id.get(item.id, ()))
        return await _apply_lessons(self._debate, lessons).score_item(item)


class RefinedDebateControl(RefinedDebate):
    """Like `RefinedDebate`, it gets another debate after a miss, but with placeholder lessons."""

    async def _score_item(self, item: Item) -> float:
        rounds = self._rounds_by_id.get(item.id, ())
        scored_rounds = [record for record in rounds if "p_fake" in record]
        placeholder = chat.fill_prompt(self._context, "no_lesson", identify_item_language(item))
        lessons = [placeholder] * len(get_lessons(scored_rounds[:-1]))
        p_fake = await _apply_lessons(self._debate, lessons).score_item(item)
        if scored_rounds and p_fake < self.threshold:
            return await _apply_lessons(self._debate, [*lessons, placeholder]).score_item(item)
        return p_fake


def _apply_lessons(debate: DebateDetector, lessons: Sequence[str]) -> DebateDetector:
    return debate.with_playbook(Playbook("\n".join(lessons), PlaybookAudience.TEAM))
