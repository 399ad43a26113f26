"""The test stage: attack one detector on the test items, then evaluate its hardened form."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from salf_async.data import assign_duplicate_groups
from salf_async.detectors.targets import Target
from salf_async.errors import Status
from salf_async.evaluation.evaluation_set import EvaluationSet
from salf_async.evaluation.grid import Grid
from salf_async.evaluation.trial import Trial
from salf_async.experiment import sample_size
from salf_async.experiment.protocol import AttackResult, ExperimentProtocol, HardenedTargets
from salf_async.items import Item
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext


@dataclass
class AttackEvaluation:
    """Evaluates one protocol on the test set.

    Attributes:
        run: The run context.
        protocol: Decides the attack and the hardening.
        test_set: The planned items. With `salf.precision`, they must be in the seeded order.
        target: The attacked detector.
        panel: The other detectors that score the originals and the rewrites.
        untested_attacks: The attacks that the report lists as not tried on `target`.
    """

    run: RunContext
    protocol: ExperimentProtocol
    test_set: EvaluationSet
    target: Target
    panel: Sequence[Target]
    untested_attacks: list[str]
    _item_count: int = field(default=0, init=False)  # the items in the stored plan so far
    _trials: Sequence[Trial] = field(default=(), init=False)
    _hardened: HardenedTargets | None = field(default=None, init=False)

    def estimate_usage(self, limit: int | None) -> list[Demand]:
        """Estimate the LLM calls of `run_trials`, with `limit` as the value of `--limit`."""
        items, precision = self.test_set.items, self.run.settings.salf.precision
        max_usage = self._estimate_usage_for(items, limit)
        if not precision:
            return max_usage
        expected_items = items[: sample_size.estimate_required_size(precision)]
        expected_usage = self._estimate_usage_for(expected_items, limit)
        return [
            replace(
                maximum,
                likely=expected.likely * expected.calls / maximum.calls if maximum.calls else 0,
            )
            for maximum, expected in zip(max_usage, expected_usage, strict=True)
        ]

    def estimate_queries(self) -> int:
        """Return the maximum number of texts that the target scores."""
        return self.protocol.attack.estimate_queries(self.target, self.test_set.items)

    async def run_trials(self, baseline_trials: Sequence[Trial]) -> Target | None:
        """Run the protocol, with `baseline_trials` on the same items, and store the results.

        Returns:
            The hardened detector, or None if there is none.
        """
        items = self.test_set.items
        salf_trials = await self.protocol.attack.build_trials(self.target, items)
        self._trials = [*salf_trials, *baseline_trials]
        evaluation = await self.protocol.attack_and_harden(self.target, items, self._run_attack)
        if not evaluation:
            return None
        self._trials = [*self._trials, *evaluation.adaptive_trials]
        self._hardened = evaluation.targets
        self._write_plan(self._item_count)
        grid = Grid(
            self.run,
            evaluation.items,
            evaluation.targets,
            self._trials,
            scores_clean_items=evaluation.scores_clean_items,
        )
        await grid.fill_cells("Hardened debate")
        return evaluation.targets.hardened

    async def score_targets(self, targets: Sequence[Target]) -> AttackResult:
        """After `run_trials`, add `targets` to the panel, and have them score the same texts."""
        self.panel = [*self.panel, *targets]
        self._write_plan(self._item_count)
        items = self.test_set.items[: self._item_count]
        grid = Grid(self.run, items, targets, self._trials)
        await grid.fill_cells("Saved debate")
        return AttackResult(items, grid, self._trials[0])

    def _estimate_usage_for(self, items: Sequence[Item], limit: int | None) -> list[Demand]:
        attack = self.protocol.attack
        usage = attack.estimate_usage(self.target, items)
        for scorer in self.panel:
            usage += attack.estimate_scoring_usage(scorer, items)
        return usage + self.protocol.estimate_hardening_usage(self.target, items, limit)

    async def _run_attack(self) -> AttackResult:
        trials = self._trials
        if precision := self.run.settings.salf.precision:
            await self._sample_until_precise(precision)
        else:
            self._write_plan(len(self.test_set.items))
        items = self.test_set.items[: self._item_count]
        grid = Grid(self.run, items, [self.target, *self.panel], trials)
        await grid.fill_cells()
        return AttackResult(items, grid, trials[0])

    async def _sample_until_precise(self, precision: float) -> None:
        """Add items until the margin of error is at most `precision`, deferring the free cells."""
        run, all_items, trials = self.run, self.test_set.items, self._trials
        targets = [self.target, *(scorer for scorer in self.panel if scorer.calls_llm)]
        llm_trials = [trial for trial in trials if trial.calls_llm]
        size = sample_size.get_initial_size(precision)
        while True:
            self._write_plan(min(size, len(all_items)))
            grid = Grid(run, all_items[: self._item_count], targets, llm_trials)
            await grid.fill_cells()
            margin = await self._compute_margin_of_error(grid, trials[0])
            if margin <= precision or self._item_count == len(all_items):
                break
            size = sample_size.get_next_size(size, margin, precision)
        summary = f"within ±{precision:g} after {self._item_count:,} of {len(all_items):,} items"
        if margin <= precision:
            run.add_note(f"The headline is {summary}.")
        else:
            run.add_warning("precision", f"The headline is still not {summary}.")

    async def _compute_margin_of_error(self, grid: Grid, trial: Trial) -> float:
        items = self.test_set.items[: self._item_count]
        p_fake = (await grid.get_scores(self.target, trial)).p_fake
        is_completed = [
            outcome.status in (Status.DONE, Status.GATE_FAILED)
            for _, outcome in await grid.get_outcomes(trial)
        ]
        is_scored = np.array(is_completed) & ~np.isnan(p_fake)
        labels = np.array([item.label for item in items], int)[is_scored]
        predictions = p_fake[is_scored] >= self.target.detector.threshold
        groups = np.array(assign_duplicate_groups(items))[is_scored]
        return sample_size.compute_margin_of_error(labels, predictions, groups, self.run.seed)

    def _write_plan(self, item_count: int) -> None:
        """Store the plan, and extend the stored items to `item_count`."""
        trials, hardened = self._trials, self._hardened
        scorers = [self.target, *(hardened or ()), *self.panel]
        thresholds = {scorer.name: scorer.detector.threshold for scorer in scorers}
        plan = self.test_set.build_plan(thresholds, [trial.plan for trial in trials])
        plan["not_tried"] = self.untested_attacks
        if hardened:
            plan["hardened"] = (self.target.name, hardened.hardened.name)
            plan["hardened_control"] = hardened.control.name
        if layout := self.protocol.report_layout:
            plan["layout"] = layout
        self.test_set.write_plan(self.run, plan, start=self._item_count, stop=item_count)
        self._item_count = item_count
