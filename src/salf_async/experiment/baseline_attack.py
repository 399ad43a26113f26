"""The baseline attack of a SALF run: `aimed` and `padding` against its unmetered detectors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from salf_async.data import sample_items
from salf_async.detectors.targets import Target
from salf_async.evaluation import audit, probe_factory
from salf_async.evaluation.evaluation_set import EvaluationSet
from salf_async.evaluation.grid import PlanFields, run_evaluation
from salf_async.evaluation.probe_factory import ProbeMethod
from salf_async.evaluation.trial import Trial
from salf_async.experiment.names import AUDIT_SET_NAME
from salf_async.items import Item
from salf_async.probes.query_budget import is_metered
from salf_async.runtime.run import RunContext


class BaselineAttack:
    """The attacks that need no LLM, as a point of comparison for SALF.

    Args:
        run: The run context.
        test_set: The items to attack, of which at most `--limit` or `stress.items` are sampled.
        targets: The run's detectors. Only those whose queries are free are attacked.
        train: The training items, which supply the padding.
    """

    def __init__(
        self,
        run: RunContext,
        test_set: EvaluationSet,
        targets: Sequence[Target],
        train: Sequence[Item],
    ) -> None:
        self._run, self._train = run, train
        self._target_names = [target.name for target in targets if not is_metered(target.detector)]
        probe_names = probe_factory.SEARCH_PROBES if self._target_names else []
        methods = probe_factory.build_methods(run, probe_names)
        self._methods = probe_factory.supply_padding(run, methods, train, test_set.items)
        settings = run.settings
        max_items = settings.limit or settings.get_options("stress", audit.StressOptions).items
        if 0 < max_items < len(test_set.items):
            test_set = replace(test_set, items=sample_items(test_set.items, max_items, run.seed))
        self._test_set = test_set

    @property
    def identity(self) -> dict[str, Any]:
        """The baseline attack's part of the run identity. It is empty if nothing is attacked."""
        if not self._target_names:
            return {}
        budgets = self._run.settings.model_dump(include={"edits", "queries"})
        item_count = len(self._test_set.items)
        return probe_factory.get_identity(self._methods) | budgets | {"items": item_count}

    def get_methods(self, target: Target) -> list[ProbeMethod]:
        """Return the probes that attack `target`, which are none if its queries are metered."""
        return self._methods if target.name in self._target_names else []

    def estimate_queries(self, target: Target) -> int:
        """Return the maximum number of texts that `target` scores."""
        items = self._test_set.items
        return sum(
            method.probe.count_max_queries(target.detector, items) + len(items)
            for method in self.get_methods(target)
        )

    async def build_trials(self, target: Target) -> list[Trial]:
        """Return the trials against `target` for SALF's grid, where only `target` scores them."""
        trials = await self._build_method_trials(self.get_methods(target), [target])
        return [replace(trial, plan=trial.plan | {"detectors": [target.name]}) for trial in trials]

    async def run_audit(
        self, targets: Sequence[Target], other_methods: Sequence[ProbeMethod], *, is_subject: bool
    ) -> None:
        """Attack the unmetered `targets` in a separate evaluation set, and store the results.

        Args:
            targets: Detectors that are ready to score.
            other_methods: Probes that another evaluation set applies to them, and that the report
                must therefore not list as untested.
            is_subject: Whether the first attacked detector is the subject of the report.
        """
        targets = [target for target in targets if target.name in self._target_names]
        if not targets:
            return
        trials = await self._build_method_trials(self._methods, targets)
        plan_fields: PlanFields = {
            "not_tried": probe_factory.list_untested_attacks([*self._methods, *other_methods])
        }
        if is_subject:
            plan_fields["subject"] = targets[0].name
        await run_evaluation(
            self._run, self._test_set, targets, trials, "Auditing", AUDIT_SET_NAME, **plan_fields
        )

    async def _build_method_trials(
        self, methods: Sequence[ProbeMethod], targets: Sequence[Target]
    ) -> list[Trial]:
        items, trials = self._test_set.items, []
        for method in methods:
            trials += await audit.build_trials(self._run, method, targets, self._train, items)
        return trials
