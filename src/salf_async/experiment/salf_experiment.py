"""A SALF run: its detectors, items and protocol, its estimates, and the order of its stages."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from salf_async.data import Dataset, exclude_duplicates, sample_items
from salf_async.detectors.targets import Target, check_trainable, prepare_target, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set, probe_factory
from salf_async.experiment import walkthrough
from salf_async.experiment.attack_evaluation import AttackEvaluation
from salf_async.experiment.baseline_attack import BaselineAttack
from salf_async.experiment.heldout_protocol import HeldOutProtocol
from salf_async.experiment.names import DEBATE_NAME, JUDGE_NAME
from salf_async.experiment.paper_protocol import PaperProtocol
from salf_async.experiment.playbook_learning import LearningPool
from salf_async.experiment.protocol import ExperimentProtocol, get_debate
from salf_async.experiment.refinement import DetectorRefinement, SaveDetector, check_can_save
from salf_async.items import Item
from salf_async.probes.salf.trace import SALF_PROBE_NAME
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext
from salf_async.settings import Options


class SalfExperiment:
    """SALF against one detector, with a panel of other detectors and a baseline attack.

    Construction makes no LLM call and trains nothing, so it also serves a dry run.

    Args:
        run: The run context.
        dataset: The data, with its splits.
        target: The detector to attack, which may be unfitted.
        save: If given, the debate is calibrated, with any accepted playbook, and passed to it.

    Raises:
        InputError: The dataset has no items to test on, or none to train a requested detector;
            or `save` is given, and the run refines no single detector.
    """

    def __init__(
        self, run: RunContext, dataset: Dataset, target: Target, save: SaveDetector | None = None
    ) -> None:
        self._is_walkthrough = walkthrough.is_required(run.settings, target.name)
        if save:
            check_can_save(run.settings, target, is_walkthrough=self._is_walkthrough)
        if self._is_walkthrough:
            run = run.with_settings(walkthrough.reduce_settings(run.settings))
        self._run, self._dataset, self._target = run, dataset, target
        held_out_items = dataset.get_split("test") + dataset.get_split(run.settings.split)
        self._train, self._valid = (
            exclude_duplicates(items, held_out_items)
            for items in evaluation_set.get_training_splits(dataset)
        )
        if not target.is_fitted:
            check_trainable(target, self._train)
        self._panel = _resolve_panel(run, target, self._train)
        if save and all(scorer.name != JUDGE_NAME for scorer in self._panel):
            self._panel.append(resolve_target(JUDGE_NAME, run))
        targets = [target, *self._panel]
        fitted_targets = (candidate for candidate in targets if candidate.is_fitted)
        test_set = evaluation_set.select_items(run, dataset, *fitted_targets)
        self._baseline = BaselineAttack(run, test_set, targets, self._train)
        if self._is_walkthrough:
            short_items = walkthrough.select_short_items(test_set.items, run.seed)
            test_set = replace(test_set, items=short_items)
        self._test_set = test_set
        self._is_hardened = target.name == DEBATE_NAME and run.settings.salf.detector_update
        self._pool, self._refinement = None, None
        if save or (self._is_hardened and run.settings.salf.protocol == "heldout"):
            self._pool = LearningPool(run, dataset.name, self._train, self._valid, held_out_items)
        if save and self._pool:
            self._refinement = DetectorRefinement(run, self._pool, self._train, save)
            self._refinement.check_data(target)
        self._salf_method = probe_factory.ProbeMethod(
            SALF_PROBE_NAME, Options(), self._build_protocol(target).attack.probe
        )

    @property
    def identity(self) -> dict[str, Any]:
        """The experiment's part of the run identity."""
        return {
            "data": self._dataset.identity,
            "salf": self._run.settings.salf.model_dump(exclude={"panel"}),
            "target": self._target.identity,
            "probe": self._salf_method.probe.fingerprint,
            "panel": {scorer.name: scorer.identity for scorer in self._panel},
            "audit": self._baseline.identity,
        } | ({"saves_detector": True} if self._refinement else {})

    def estimate_usage(self, limit: int | None) -> list[Demand]:
        """Estimate the LLM calls of `run_stages`, with `limit` as the value of `--limit`."""
        evaluation = self._build_evaluation(self._target, self._panel, limit)
        usage = evaluation.estimate_usage(limit)
        if self._refinement:
            usage += self._refinement.estimate_usage(evaluation, _get_judge(self._panel), limit)
        for target in (self._target, *self._panel):
            usage += evaluation_set.estimate_training_usage(target, self._dataset, self._run)
        return usage

    def estimate_queries(self) -> int:
        """Return the maximum number of texts that the target scores under all attacks."""
        evaluation = self._build_evaluation(self._target, self._panel, self._run.settings.limit)
        return evaluation.estimate_queries() + self._baseline.estimate_queries(self._target)

    async def run_stages(self) -> None:
        """Train the detectors, run the baseline attack, then run the protocol."""
        run = self._run
        if self._is_walkthrough:
            run.add_warning("toy-size", walkthrough.WARNING)
        target, *panel = [
            await prepare_target(unprepared, self._train, self._valid, run)
            for unprepared in (self._target, *self._panel)
        ]
        baseline_trials = []
        if self._is_walkthrough:
            # The audit is the report's subject. SALF was tried only if it includes the target.
            other_methods = [self._salf_method] if self._baseline.get_methods(target) else []
            await self._baseline.run_audit([target, *panel], other_methods, is_subject=True)
        else:
            await self._baseline.run_audit(panel, [self._salf_method], is_subject=False)
            # In SALF's evaluation set, the baseline attack counts towards the target's worst case.
            baseline_trials = await self._baseline.build_trials(target)
        evaluation = self._build_evaluation(target, panel, run.settings.limit)
        hardened = await evaluation.run_trials(baseline_trials)
        if self._refinement:
            await self._refinement.refine_detector(evaluation, _get_judge(panel), hardened)
        if self._is_walkthrough:
            run.add_note(walkthrough.format_show_hint(run.id, self._test_set.items[0].id))

    def _build_protocol(self, target: Target) -> ExperimentProtocol:
        run, salf_settings = self._run, self._run.settings.salf
        if salf_settings.protocol == "paper":
            return PaperProtocol(run, get_debate(target) if self._is_hardened else None)
        pool = self._pool if self._is_hardened else None
        # A walk-through must show a rewrite whatever the verdict is.
        rewrites_all_items = self._is_walkthrough and salf_settings.rounds == 1
        return HeldOutProtocol(run, pool, rewrites_all_items=rewrites_all_items)

    def _build_evaluation(
        self, target: Target, panel: Sequence[Target], limit: int | None
    ) -> AttackEvaluation:
        run, items = self._run, self._test_set.items
        # Sampling also shuffles, which `salf.precision` needs: every prefix must be a fair sample.
        size = limit or (len(items) if run.settings.salf.precision else None)
        test_set = replace(self._test_set, items=sample_items(items, size, run.seed))
        tested_methods = [self._salf_method, *self._baseline.get_methods(target)]
        untested_attacks = probe_factory.list_untested_attacks(tested_methods, [target])
        # Built for this `target`, because preparing a target may change its threshold.
        protocol = self._build_protocol(target)
        return AttackEvaluation(run, protocol, test_set, target, panel, untested_attacks)


def _get_judge(panel: Sequence[Target]) -> Target:
    return next(scorer for scorer in panel if scorer.name == JUDGE_NAME)


def _resolve_panel(run: RunContext, target: Target, train: Sequence[Item]) -> list[Target]:
    """Resolve `salf.panel`, whose default applies only if `target` is the debate."""
    salf_settings = run.settings.salf
    is_explicit = "panel" in salf_settings.model_fields_set
    if not is_explicit and target.name != DEBATE_NAME:
        return []
    panel = []
    for name in dict.fromkeys(salf_settings.panel):
        if name in ("none", "") or (scorer := resolve_target(name, run)).name == target.name:
            continue
        try:
            if not scorer.is_fitted:
                check_trainable(scorer, train)
            panel.append(scorer)
        except InputError:
            if is_explicit:
                raise
            run.print_message(
                f"{name} is left out: there are no other items of both labels to train it on."
            )
    return panel
