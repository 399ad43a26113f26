"""Evaluation of candidates on validation items, with the adaptive attacks rerun on each."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from salf_async.data import Dataset, exclude_duplicates, hash_text, sample_items
from salf_async.detectors.targets import Target
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set, imported_examples
from salf_async.evaluation.grid import Grid
from salf_async.evaluation.imported_examples import ImportedExamples
from salf_async.evaluation.probe_factory import ProbeMethod
from salf_async.evaluation.trial import Trial
from salf_async.hardening.attack_suite import AttackSuite
from salf_async.hardening.base_detector import has_llm_judge
from salf_async.hardening.candidates import BoolArray, PredictionResults, ValidationResult
from salf_async.items import Item, Label
from salf_async.protocols import Scores
from salf_async.runtime.run import RunContext

# The rewrites of one validation item in this many are for tuning.
_ITEMS_PER_TUNING_ITEM, _ITEMS_PER_JUDGE_TUNING_ITEM = 3, 2


def select_validation_items(
    run: RunContext, dataset: Dataset, original: Target, max_count: int
) -> list[Item]:
    """Sample at most `max_count` validation items that no training text duplicates.

    Raises:
        InputError: If the sample lacks a class.
    """
    train, valid = evaluation_set.get_training_splits(dataset)
    items = exclude_duplicates(valid, train, near_duplicates_too=True)
    items = [item for item in items if hash_text(item.text) not in original.train_text_keys]
    items = sample_items(items, max_count, run.seed)
    if {item.label for item in items} != set(Label):
        raise InputError(
            f"Model selection uses validation items, and {dataset.name} needs a fake and "
            "a real one that the detector was not trained on. Add rows, or mark some as valid."
        )
    return items


class CandidateValidator:
    """Evaluates candidates of `base` on the validation `items` and the `imports` that rewrite them.

    Attributes:
        items: The clean validation items.
        tuning_probes: The probes whose rewrites of the tuning items are given to training.
    """

    def __init__(
        self,
        run: RunContext,
        base: Target,
        items: Sequence[Item],
        attacks: AttackSuite,
        imports: Sequence[ImportedExamples],
    ) -> None:
        self._run, self._attacks, self._imports = run, attacks, imports
        self.items, self._is_judge = items, has_llm_judge(base)
        # A judge keeps a playbook only if it helps on the validation items that training is given,
        # so those must include the kind of rewrite that the playbook was learned from.
        probes = attacks.probes
        self.tuning_probes = probes.training if self._is_judge else probes.target_independent

    def split_items(self, limit: int | None) -> tuple[list[Item], list[Item]]:
        """Return the items whose rewrites are for model selection, and those for tuning.

        They are disjoint and stratified: a candidate that was tuned on the rewrites which select
        it would be overrated. `limit` applies if a training probe calls an LLM.
        """
        probes = self._attacks.probes
        needs_tuning_items = bool(self._imports or self.tuning_probes)
        max_count = self._attacks.audit_size if probes.adaptive else len(self.items)
        if limit and any(method.calls_llm for method in probes.training):
            max_count, needs_tuning_items = min(max_count, limit), self._is_judge
        divisor = _ITEMS_PER_JUDGE_TUNING_ITEM if self._is_judge else _ITEMS_PER_TUNING_ITEM
        selection_items, tuning_items = [], []
        for label in Label:
            class_items = [item for item in self.items if item.label == label]
            class_items = sample_items(class_items, len(class_items), self._run.seed)
            selection_count = max(1, round(max_count * len(class_items) / len(self.items)))
            tuning_count = 0
            if needs_tuning_items:
                tuning_count = min(len(class_items) // divisor, selection_count // (divisor - 1))
            tuning_items += class_items[:tuning_count]
            selection_items += class_items[tuning_count:][:selection_count]
        return selection_items, tuning_items

    async def generate_tuning_rewrites(self, target: Target) -> list[Item]:
        """Return rewrites of the tuning items, for a detector that tunes on validation data."""
        _, items = self.split_items(self._run.settings.limit)
        trials = await self._get_static_trials(self._attacks.probes.target_independent, target)
        for method in self.tuning_probes:
            if not method.is_target_independent:
                trials += await self._attacks.get_training_trials(method, target)
        grid = Grid(self._run, items, [], trials, name="guides", is_reported=False)
        await grid.fill_cells("Rewriting validation items")
        outcomes = [outcome for trial in trials for _, outcome in await grid.get_outcomes(trial)]
        return [outcome.derived for outcome in outcomes if outcome.derived]

    async def evaluate_clean(self, target: Target) -> ValidationResult:
        """Evaluate `target` on all clean validation items, and under no probe."""
        target = _rename_to_fingerprint(target)
        grid = Grid(self._run, self.items, [target], name="validation", is_reported=False)
        scores = await grid.get_scores(target)
        is_correct, certified_accuracy = _get_correct_mask(self.items, scores, target), None
        if scores.holds_to is not None:
            is_certified = scores.holds_to >= self._run.settings.edits
            certified_accuracy = float(np.mean(is_correct & is_certified))
        clean = PredictionResults(_get_fake_mask(self.items), is_correct)
        return ValidationResult(clean, None, {}, certified_accuracy)

    async def evaluate_with_probes(self, target: Target) -> ValidationResult:
        """Evaluate `target` on clean items, and under the training and the monitored probes."""
        target, probes = _rename_to_fingerprint(target), self._attacks.probes
        items, _ = self.split_items(self._run.settings.limit)
        # A candidate was trained on the attack on its predecessor, so it is attacked again.
        adaptive_trials = [
            trial
            for method in probes.adaptive
            for trial in await self._attacks.get_attack_trials(method, target)
        ]
        static_trials = await self._get_static_trials(
            [*probes.target_independent, *probes.monitored], target
        )
        monitored_names = {method.name for method in probes.monitored}
        is_fake, is_always_correct = _get_fake_mask(items), np.ones(len(items), bool)
        monitored, has_outcomes = {}, False
        for grid_name, trials in (
            ("judges", static_trials),
            (f"judges of {target.name}", adaptive_trials),
        ):
            grid = Grid(self._run, items, [target], trials, name=grid_name, is_reported=False)
            await grid.fill_cells("Validating")
            is_clean_correct = _get_correct_mask(items, await grid.get_scores(target), target)
            is_always_correct &= is_clean_correct
            for trial in trials:
                outcomes = await grid.get_outcomes(trial)
                parent_indexes = np.array([index for index, _ in outcomes], int)
                parents = [items[index] for index in parent_indexes]
                scores = await grid.get_scores(target, trial)
                # An item without an outcome keeps its clean result, so both classes always count.
                is_correct = is_clean_correct.copy()
                is_correct[parent_indexes] = True
                is_correct[parent_indexes[~_get_correct_mask(parents, scores, target)]] = False
                if trial.name in monitored_names:
                    monitored[trial.name] = PredictionResults(is_fake, is_correct)
                else:
                    is_always_correct &= is_correct
                    has_outcomes |= bool(outcomes)
        worst_case = PredictionResults(is_fake, is_always_correct) if has_outcomes else None
        clean_result = await self.evaluate_clean(target)
        return replace(clean_result, worst_case=worst_case, monitored=monitored)

    async def _get_static_trials(
        self, methods: Sequence[ProbeMethod], target: Target
    ) -> list[Trial]:
        """Return the trials of the target-independent `methods` and of the imported rewrites."""
        trials = [
            trial for method in methods for trial in await self._attacks.get_trials(method, target)
        ]
        return imported_examples.merge_trials(trials, self._imports)


def _rename_to_fingerprint(target: Target) -> Target:
    # Candidates share a name, and a grid keys its cells by name.
    return replace(target, name=target.fingerprint)


def _get_fake_mask(items: Sequence[Item]) -> BoolArray:
    return np.array([item.label == Label.FAKE for item in items], bool)


def _get_correct_mask(items: Sequence[Item], scores: Scores, target: Target) -> BoolArray:
    is_flagged = scores.p_fake >= target.detector.threshold
    return np.asarray((is_flagged == _get_fake_mask(items)) & ~np.isnan(scores.p_fake))
