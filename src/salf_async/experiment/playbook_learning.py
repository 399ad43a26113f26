"""Learning a playbook: collect lessons, distil them, and accept the result only if it helps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from salf_async.data import exclude_duplicates, sample_items
from salf_async.detectors.judge.lessons import (
    distil_lessons,
    estimate_distillation_usage,
    get_playbook_max_tokens,
)
from salf_async.detectors.judge.playbooks import (
    ACCEPTED_PLAYBOOK_FILE,
    REJECTED_PLAYBOOK_FILE,
    Playbook,
    PlaybookAudience,
    write_playbook,
)
from salf_async.detectors.targets import Target
from salf_async.evaluation.evaluation_set import EvaluationSet
from salf_async.evaluation.grid import Grid
from salf_async.evaluation.trial import IndexedOutcomes
from salf_async.experiment import sample_size
from salf_async.experiment.error_feedback import (
    LessonCollectionProbe,
    get_lessons,
)
from salf_async.experiment.protocol import (
    HardenedTargets,
    apply_playbook,
    build_hardened_targets,
    get_debate,
)
from salf_async.experiment.salf_attack import SalfAttack
from salf_async.items import Item
from salf_async.llm import chat, debate_limits
from salf_async.llm.usage_estimates import scale_usage
from salf_async.metrics import GroupBootstrap, compute_macro_f1
from salf_async.probes.salf.probe import IterativeRewriteProbe, SingleRoundProbe
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext
from salf_async.settings import Settings
from salf_async.text.language import identify_main_language

# Giving the playbook to the debaters is a second hypothesis, and costs nine times as much to test.
# So it must first pass a screening on a few items, and then a stricter significance level.
_SCREENING_SIZE = 40
_SCREENING_CONFIDENCE = 0.75
_SIGNIFICANCE_DIVISOR = 4
# A pilot run learns and validates on this fraction of its test size, but at least this many items.
_PILOT_FRACTION = 0.25
_MIN_PILOT_SIZE = 20
EXPECTED_ACCEPTANCE_RATE = 0.25


class _ValidationResult(NamedTuple):
    explanation: str
    is_accepted: bool = False


class LearningPool:
    """The candidate training and validation items, without near-duplicates of `test_items`."""

    def __init__(
        self,
        run: RunContext,
        dataset_name: str,
        train: Sequence[Item],
        valid: Sequence[Item],
        test_items: Sequence[Item],
    ) -> None:
        def select_candidates(items: Sequence[Item], size: int) -> Sequence[Item]:
            if not size:
                return []
            candidates = sample_items(items, 2 * size, run.seed)
            return exclude_duplicates(candidates, test_items, near_duplicates_too=True)

        self._run, self._dataset_name = run, dataset_name
        self._train = select_candidates(train, run.settings.salf.learn)
        self._valid = select_candidates(valid, run.settings.salf.validate_on)

    def sample_sets(self, limit: int | None) -> tuple[EvaluationSet, EvaluationSet]:
        """Return the training set and the validation set.

        Args:
            limit: The value of `--limit`. It, or else the size that `salf.precision` needs, bounds
                both sizes, and reduces them further unless they are set explicitly.
        """
        precision = self._run.settings.salf.precision
        pilot_size = limit or (sample_size.estimate_required_size(precision) if precision else None)
        return (
            self._sample_set(self._train, "train", "learn", pilot_size),
            self._sample_set(self._valid, "valid", "validate_on", pilot_size),
        )

    def _sample_set(
        self, items: Sequence[Item], split: str, size_setting: str, pilot_size: int | None
    ) -> EvaluationSet:
        salf_settings = self._run.settings.salf
        size: int = getattr(salf_settings, size_setting)
        if pilot_size:
            fraction = 1 if size_setting in salf_settings.model_fields_set else _PILOT_FRACTION
            size = min(size, pilot_size, max(_MIN_PILOT_SIZE, round(fraction * pilot_size)))
        sample = sample_items(items, size, self._run.seed)
        return EvaluationSet(sample, self._dataset_name, split, 0)


@dataclass(frozen=True)
class PlaybookLearner:
    """Learns and validates a playbook for the debate.

    Attributes:
        run: The run context.
        target: The plain debate.
        train: The items from which lessons are collected.
        valid: The items that decide whether the playbook is accepted.
    """

    run: RunContext
    target: Target
    train: EvaluationSet
    valid: EvaluationSet

    async def learn_playbook(self) -> HardenedTargets | None:
        """Learn a playbook, write its file, and add the decision and its reason to the report.

        Returns:
            The debate with the playbook and its control, or None if no playbook was accepted.
        """
        playbook, reason = await self._select_playbook()
        decision = (
            f"The playbook was kept, for {playbook.audience}"
            if playbook
            else "No playbook was kept"
        )
        self.run.results.add_note("playbook-decision", f"{decision}: {reason}.")
        if not playbook:
            return None
        placeholder = chat.fill_prompt(self.run, "no_lesson", self._language)
        debate = get_debate(self.target)
        return build_hardened_targets(
            self.target,
            debate.with_playbook(playbook),
            debate.with_playbook(playbook._replace(text=placeholder)),
        )

    def estimate_usage(
        self, test_items: Sequence[Item], attack: SalfAttack, adaptive_attack: SalfAttack | None
    ) -> list[Demand]:
        """Estimate learning, validation, and the test of the hardened debate and its control.

        Args:
            test_items: The items of that test.
            attack: The attack on the plain debate, whose rewrites are scored again.
            adaptive_attack: The attack on the hardened debate, if any.
        """
        run, train, valid = self.run, self.train.items, self.valid.items
        if not train or not valid:
            return []
        hardened = apply_playbook(self.target, create_longest_playbook(run.settings, train))
        screened_fraction = min(1, _SCREENING_SIZE / len(valid))
        usage = [
            *SalfAttack(run, LessonCollectionProbe(run)).estimate_usage(self.target, train),
            estimate_distillation_usage(run.settings, train),
            *SalfAttack(run, SingleRoundProbe(run)).estimate_usage(self.target, valid),
            *_scale_expectation(
                scale_usage(hardened.demand(valid), 4),
                judge=0.5 + screened_fraction / 2,
                debater=screened_fraction / 2 + 0.1 * (1 - screened_fraction),
            ),
            *_scale_expectation(
                scale_usage(attack.estimate_scoring_usage(hardened, test_items), 2),
                judge=EXPECTED_ACCEPTANCE_RATE,
                debater=0.01,
            ),
        ]
        if adaptive_attack:
            adaptive_usage = adaptive_attack.estimate_usage(hardened, test_items)
            usage += scale_usage(adaptive_usage, 1, EXPECTED_ACCEPTANCE_RATE)
        return usage

    @property
    def _language(self) -> str:
        return identify_main_language(self.train.items)

    async def _select_playbook(self) -> tuple[Playbook | None, str]:
        """Return the accepted playbook, if any, and the reason for the decision."""
        run = self.run
        if not self.train.items or not self.valid.items:
            return None, "there are no training or no validation items to learn one from"
        outcomes = await self._run_probe(
            self.train, LessonCollectionProbe(run), "learn", "Learning"
        )
        lessons = [lesson for _, outcome in outcomes for lesson in get_lessons(outcome.rounds)]
        if not lessons:
            return None, "the debate made no mistake to learn from on the training items"
        if not (text := await distil_lessons(run, lessons, self._language)):
            return None, "the optimiser's model refused or failed to distil the lessons"
        playbook, (explanation, is_accepted) = await self._select_audience(text)
        file_name = ACCEPTED_PLAYBOOK_FILE if is_accepted else REJECTED_PLAYBOOK_FILE
        write_playbook(run.directory / file_name, playbook, run.id)
        run.results.add_note("playbook" if is_accepted else "playbook-rejected", text, "playbook")
        return playbook if is_accepted else None, explanation

    async def _run_probe(
        self,
        eval_set: EvaluationSet,
        probe: IterativeRewriteProbe,
        set_name: str,
        progress_label: str,
    ) -> IndexedOutcomes:
        (trial,) = await SalfAttack(self.run, probe).build_trials(self.target, eval_set.items)
        eval_set.write_plan(self.run, eval_set.build_plan({}, [trial.plan], set_name))
        grid = Grid(self.run, eval_set.items, [], [trial], name=set_name)
        await grid.fill_cells(progress_label)
        return await grid.get_outcomes(trial)

    async def _select_audience(self, text: str) -> tuple[Playbook, _ValidationResult]:
        """Validate `text` for the judge, on existing transcripts, and only then for both."""
        confidence = self.run.settings.salf.confidence
        # Every item is rewritten once, whatever its verdict. The plain debate's scores are then not
        # selected for being wrong, and a playbook that flags every rewrite fails on real items.
        outcomes = await self._run_probe(
            self.valid, SingleRoundProbe(self.run), "validate", "Validating"
        )
        for_judge = Playbook(text, PlaybookAudience.JUDGE)
        judge_result = await self._validate_playbook(for_judge, outcomes, confidence)
        if judge_result.is_accepted:
            return for_judge, judge_result
        for_both = Playbook(text, PlaybookAudience.BOTH)
        screening_result = await self._validate_playbook(
            for_both, outcomes[:_SCREENING_SIZE], _SCREENING_CONFIDENCE
        )
        if not screening_result.is_accepted:
            return for_judge, judge_result
        adjusted_confidence = 1 - (1 - confidence) / _SIGNIFICANCE_DIVISOR
        return for_both, await self._validate_playbook(for_both, outcomes, adjusted_confidence)

    async def _validate_playbook(
        self, playbook: Playbook, outcomes: IndexedOutcomes, confidence: float
    ) -> _ValidationResult:
        """Test by paired bootstrap whether `playbook` raises macro-F1 on originals and rewrites."""
        items, plain_scores = [], []
        for index, outcome in outcomes:
            versions = (self.valid.items[index], outcome.derived)
            for item, record in zip(versions, outcome.rounds, strict=False):
                if item and "p_fake" in record:
                    items.append(item)
                    plain_scores.append(record["p_fake"])
        target = apply_playbook(self.target, playbook)
        grid = Grid(
            self.run, items, [target], name=f"validate/{playbook.audience}", is_reported=False
        )
        before, after = np.array(plain_scores), (await grid.get_scores(target)).p_fake
        labels = np.array([item.label for item in items], int)
        after = np.where(np.isnan(after), 1 - labels, after)  # an abstention is an error
        if len(set(labels)) < 2:
            return _ValidationResult("validation needs verdicts on both fake and real items")
        root_ids = np.array([item.root_id for item in items])
        threshold = self.target.detector.threshold
        predictions = [before >= threshold, after >= threshold]
        groups = np.unique(root_ids, return_inverse=True)[1]
        bootstrap = GroupBootstrap(labels, predictions, (-1, 1), groups, self.run.seed)
        improved_fraction = float(np.mean(bootstrap.resample_metric("macro_f1") > 0))
        f1_before = compute_macro_f1(labels, before, threshold)
        f1_after = compute_macro_f1(labels, after, threshold)
        return _ValidationResult(
            f"on {len(set(root_ids))} validation items and their rewrites it takes macro-F1 from "
            f"{f1_before:.3f} to {f1_after:.3f}, a rise in {improved_fraction:.0%} of paired "
            f"bootstrap samples ({100 * confidence:g}% needed)",
            improved_fraction >= confidence,
        )


def create_longest_playbook(settings: Settings, train: Sequence[Item]) -> Playbook:
    """Return a placeholder for usage estimates, as long as a playbook learned on `train` can be."""
    max_tokens = get_playbook_max_tokens(settings)
    return Playbook("." * int(4 * debate_limits.estimate_output_tokens(max_tokens, train[:1])))


def _scale_expectation(usage: Sequence[Demand], **factor_by_role: float) -> list[Demand]:
    """Multiply the expected fraction of each demand by the factor of its role."""
    return [replace(demand, likely=demand.likely * factor_by_role[demand.role]) for demand in usage]
