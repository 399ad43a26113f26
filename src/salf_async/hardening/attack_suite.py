"""The attacks of one hardening run, and the synthetic training items that they generate."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from salf_async.data import sample_items
from salf_async.detectors.targets import Target
from salf_async.errors import Status
from salf_async.evaluation import probe_factory
from salf_async.evaluation.grid import Grid
from salf_async.evaluation.probe_factory import ProbeMethod
from salf_async.evaluation.trial import Trial
from salf_async.hardening.base_detector import is_expensive
from salf_async.hardening.options import HardenOptions
from salf_async.hardening.probe_selection import HardeningProbes
from salf_async.items import Item, Origin
from salf_async.protocols import Outcome, Probe, ResultTable
from salf_async.runtime.run import RunContext
from salf_async.tags import get_detector_tags

_MAX_DRAW_COUNT = 8
_FAST_TRAINING_CHARACTERS = 12_000_000  # a detector tagged `fast_training` fits them in seconds
_DEFAULT_AUDIT_SIZE, _EXPENSIVE_AUDIT_SIZE = 500, 200
_TRAINING_ITEMS_PER_AUDIT_ITEM = 2  # in each round


class AttackSuite:
    """Builds the trials of a hardening run, and attacks its training items.

    Attributes:
        parents: The training items that probes may rewrite or search.
        probes: The probes, by role.
        has_edit_budget: Whether an adaptive probe counts edits.
        audit_size: The maximum number of validation items in an adaptive attack on a candidate.
        failure_counts: By trial name, the number of failed rewrites of training items.
    """

    def __init__(
        self,
        run: RunContext,
        options: HardenOptions,
        base: Target,
        parents: Sequence[Item],
        probes: HardeningProbes,
    ) -> None:
        self._run, self._options, self._base = run, options, base
        self.parents, self.probes = parents, probes
        self.has_edit_budget = any(method.probe.edit_budget for method in probes.adaptive)
        default_audit_size = _EXPENSIVE_AUDIT_SIZE if is_expensive(base) else _DEFAULT_AUDIT_SIZE
        self.audit_size = options.audit_items or default_audit_size
        self.failure_counts: Counter[str] = Counter()
        self._trial_cache: dict[tuple[object, ...], tuple[list[Trial], Sequence[ResultTable]]] = {}

    async def get_trials(
        self, method: ProbeMethod, target: Target, table_label: str = ""
    ) -> list[Trial]:
        """Return the trials of `method` on `target`.

        A search runs once for training, validation and the test. If `table_label` is given, its
        tables are added to the results, with that label in their titles.
        """
        key: tuple[object, ...] = (method.name,)
        if not method.is_target_independent:
            # A trial's plan records its query budget, which the test may have lowered.
            key += (target.fingerprint, target.kind, method.query_budget)
        if key not in self._trial_cache:
            self._trial_cache[key] = await method.build_trials(target, self.parents)
        trials, tables = self._trial_cache[key]
        if table_label:
            name = f"{method.name}/{table_label}"
            probe_factory.record_tables(self._run, name, tables, f", {table_label}")
        # The same detector has one name as a candidate, and another in the report.
        target_name = None if method.is_target_independent else target.name
        return [_rename_target(trial, target_name) for trial in trials]

    async def get_attack_trials(self, method: ProbeMethod, target: Target) -> list[Trial]:
        """Return the trials of `method` on `target`, without the diagnostic ones."""
        return [trial for trial in await self.get_trials(method, target) if not trial.is_diagnostic]

    def sample_parents(
        self, method: ProbeMethod, limit: int | None, round_number: int = 1
    ) -> list[Item]:
        """Return the items that `method` rewrites in a round. `limit` applies to an LLM probe."""
        sample_size = self._options.train_items
        if method.calls_llm and limit:
            sample_size = min(sample_size, limit)
        elif self.has_edit_budget or (method.calls_llm and not method.is_target_independent):
            sample_size = min(sample_size, self.audit_size * _TRAINING_ITEMS_PER_AUDIT_ITEM)
        return sample_items(self.parents, sample_size, self._run.seed + round_number - 1)

    async def generate_items(
        self, target: Target, round_number: int
    ) -> tuple[list[Item], list[Item]]:
        """Attack `target` on training items.

        Args:
            target: The fitted detector.
            round_number: The round, from 1. Later rounds use only the adaptive probes.

        Returns:
            The items with small edits, and the rewritten items. They are separate because a
            rewrite has a style, which could leak its label.
        """
        edited_items: list[Item] = []
        rewritten_items: list[Item] = []
        for method in self.probes.training if round_number == 1 else self.probes.adaptive:
            parents = self.sample_parents(method, self._run.settings.limit, round_number)
            if len(parents) == self._options.train_items < len(self.parents):
                self._run.add_note(
                    f"Probes rewrite {len(parents):,} of the {len(self.parents):,} training items "
                    "(harden.train_items). Every original is trained on."
                )
            for trial in await self.get_training_trials(method, target):
                outcomes = await self._apply_trial(trial, parents, round_number, target)
                self.failure_counts[trial.name] += sum(
                    outcome.status != Status.DONE for outcome in outcomes
                )
                items = [outcome.derived for outcome in outcomes if outcome.derived]
                if round_number > 1:
                    items = [replace(item, id=f"{item.id}~round-{round_number}") for item in items]
                if trial.is_cheap and method.is_target_independent:
                    edited_items += await self._add_draws(trial, parents, items)
                elif method.is_target_independent or method.calls_llm:
                    rewritten_items += items
                else:
                    edited_items += items
        return edited_items, rewritten_items

    async def get_training_trials(self, method: ProbeMethod, target: Target) -> list[Trial]:
        """Return the trials of the variant of `method` that generates items to train on."""
        if not isinstance(method.probe, Probe):
            return await self.get_attack_trials(method, target)
        training_method = replace(method, probe=method.probe.get_training_variant())
        trials, _ = await training_method.build_trials(target, [])
        return [trial for trial in trials if not trial.is_diagnostic]

    async def _apply_trial(
        self, trial: Trial, parents: Sequence[Item], round_number: int, target: Target
    ) -> list[Outcome]:
        if trial.is_cheap:
            return [outcome for _, outcome in await trial.rewrite(parents)]
        name = f"round {round_number} against {target.fingerprint}"
        grid = Grid(self._run, parents, [], [trial], name=name, is_reported=False)
        await grid.fill_cells(f"Round {round_number}: applying {trial.name} to training items")
        return [outcome for _, outcome in await grid.get_outcomes(trial)]

    async def _add_draws(
        self, trial: Trial, parents: Sequence[Item], first_draw: list[Item]
    ) -> list[Item]:
        """Return the distinct items of `first_draw` and further draws. The id seeds each draw."""
        reseeded_parents = [
            replace(item, id=f"{item.id}#{draw}", origin=Origin((item.root_id,), trial.name))
            for draw in range(2, self._get_draw_count() + 1)
            for item in parents
        ]
        outcomes = await trial.rewrite(reseeded_parents)
        distinct_items: dict[tuple[str, str], Item] = {}
        for item in (*first_draw, *(outcome.derived for _, outcome in outcomes if outcome.derived)):
            distinct_items.setdefault((item.root_id, item.text), item)
        return list(distinct_items.values())

    def _get_draw_count(self) -> int:
        if self._options.draws:
            return self._options.draws
        # More draws teach more, but are cheap only for a detector that trains fast. They would
        # also outnumber the items of an edit attack.
        if self.has_edit_budget or not get_detector_tags(self._base.detector).fast_training:
            return 1
        character_count = sum(len(item.text) for item in self.parents) * len(self.probes.training)
        return max(1, min(_MAX_DRAW_COUNT, _FAST_TRAINING_CHARACTERS // max(1, character_count)))


def _rename_target(trial: Trial, target_name: str | None) -> Trial:
    """Return `trial` with `target_name` wherever its plan names the attacked detector."""
    plan = trial.plan | {"against": target_name}
    if target_name and "detectors" in plan:
        plan["detectors"] = [target_name]
    return replace(trial, plan=plan)
