"""The last stage of `salf run --out`: calibrate the debate, and compare it with one call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from salf_async.detectors.judge.playbooks import Playbook, PlaybookAudience
from salf_async.detectors.targets import Target, check_trainable, fit_target
from salf_async.errors import InputError
from salf_async.experiment.attack_evaluation import AttackEvaluation
from salf_async.experiment.cost_comparison import add_cost_comparison
from salf_async.experiment.names import DEBATE_NAME, HARDENED_JUDGE_NAME, SAVED_DEBATE_NAME
from salf_async.experiment.playbook_learning import (
    EXPECTED_ACCEPTANCE_RATE,
    LearningPool,
    create_longest_playbook,
)
from salf_async.experiment.protocol import apply_playbook, get_debate
from salf_async.items import Item, Label
from salf_async.llm.usage_estimates import scale_usage
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext
from salf_async.settings import Settings

SaveDetector = Callable[[Target], None]


def check_can_save(settings: Settings, target: Target, *, is_walkthrough: bool) -> None:
    """Raise `InputError` unless a run against `target` yields a detector for `--out`."""
    if target.name != DEBATE_NAME:
        raise InputError(
            f"--out saves the refined debate, and a run with --target {target.name} refines no "
            "detector. Leave out one of the two, or use `salf harden DETECTOR DATA --probe salf "
            "--out DIR`."
        )
    if settings.salf.protocol == "paper":
        raise InputError(
            "--out saves one refined debate, but the protocol 'paper' refines a separate one for "
            "each test item, from that item's label. Leave out --out, or pass --protocol heldout."
        )
    if is_walkthrough:
        raise InputError(
            "With the embedded model, `salf run` is a walk-through that refines no detector for "
            "--out. Pass --config with another model, or --limit N for a full run."
        )


@dataclass(frozen=True)
class DetectorRefinement:
    """Builds the detector that a run saves, and evaluates it beside the one-call judge.

    Attributes:
        run: The run context.
        pool: Supplies the validation items, which are those that validate the playbook.
        train: The training items. No prompt shows them, but later commands do not test on them.
        save: Receives the fitted detector.
    """

    run: RunContext
    pool: LearningPool
    train: Sequence[Item]
    save: SaveDetector

    def check_data(self, debate: Target) -> None:
        """Raise `InputError` unless the training and the validation items have both labels."""
        _, valid = self.pool.sample_sets(self.run.settings.limit)
        if {item.label for item in valid.items} != set(Label):
            raise InputError(
                "--out calibrates the debate on validation items, and the run has no fake or no "
                "real one. Use data with a validation split, --split test, a --limit of 2 or "
                "more, and salf.validate_on above 1."
            )
        check_trainable(debate, self.train)

    def estimate_usage(
        self, evaluation: AttackEvaluation, judge: Target, limit: int | None
    ) -> list[Demand]:
        """Estimate the calls that `refine_detector` adds to the run's, at the `--limit` `limit`."""
        train, valid = self.pool.sample_sets(limit)
        if not (train.items and self.run.settings.salf.detector_update):
            return evaluation.target.demand(valid.items)
        # Calibration and the saved debate only repeat calls that the run has made.
        playbook = create_longest_playbook(self.run.settings, train.items)
        usage = evaluation.protocol.attack.estimate_scoring_usage(
            apply_playbook(judge, playbook), evaluation.test_set.items
        )
        return scale_usage(usage, 1, EXPECTED_ACCEPTANCE_RATE)

    async def refine_detector(
        self, evaluation: AttackEvaluation, judge: Target, hardened: Target | None
    ) -> None:
        """Calibrate the debate, pass it to `save`, and add it and the comparison to the report.

        Args:
            evaluation: The completed evaluation of the plain debate.
            judge: The one-call judge, which is in the evaluation's panel.
            hardened: The debate with the accepted playbook, or None if none was accepted.
        """
        debate = evaluation.target
        playbook = get_debate(hardened or debate).playbook
        saved = await self._calibrate_debate(debate, playbook)
        self.save(saved)
        pairs = [(debate, judge)]
        if hardened:
            judge_playbook = playbook._replace(audience=PlaybookAudience.JUDGE)
            hardened_judge = apply_playbook(judge, judge_playbook)
            pairs.append((hardened, replace(hardened_judge, name=HARDENED_JUDGE_NAME)))
        added_targets = [*(judge for _, judge in pairs[1:]), replace(saved, name=SAVED_DEBATE_NAME)]
        result = await evaluation.score_targets(added_targets)
        await add_cost_comparison(self.run, result.items, result.grid, pairs)

    async def _calibrate_debate(self, debate: Target, playbook: Playbook) -> Target:
        _, valid = self.pool.sample_sets(self.run.settings.limit)
        # Examples or new lessons would change the prompts, so every debate would be held again.
        detector = get_debate(debate).with_training_options(
            examples=0, lessons=0, validate_on=len(valid.items)
        )
        base = apply_playbook(replace(debate, detector=detector), playbook)
        return await fit_target(
            base.reset_for_training(self.run), self.train, valid.items, self.run
        )
