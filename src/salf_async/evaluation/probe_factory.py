"""Construction of probes from the names after `--probe`, and of trials from probes."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

from salf_async.detectors.targets import Target
from salf_async.errors import InputError
from salf_async.evaluation.probe_capabilities import (
    ControlProbe,
    HasQueryBudget,
    RequiresCorpus,
    SupportsRequery,
)
from salf_async.evaluation.trial import IndexedOutcomes, Trial
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.llm.usage_estimates import scale_usage
from salf_async.oracle import Oracle
from salf_async.probes import PROBES
from salf_async.probes.function import FunctionProbe
from salf_async.probes.injection.probe import INJECTION
from salf_async.probes.noise_control import (
    NOISE_SAMPLE_SIZE,
    RequeryControl,
    is_noisy,
    measure_score_noise,
)
from salf_async.probes.padding.search import PADDING
from salf_async.probes.query_budget import MIN_THOROUGH_QUERY_BUDGET, get_query_budget, is_metered
from salf_async.protocols import (
    Demand,
    LlmCaller,
    Probe,
    ResultTable,
    Search,
    SupportsControl,
)
from salf_async.runtime.run import RunContext
from salf_async.settings import Options
from salf_async.storage.records import CLEAN, ProbePlan
from salf_async.tags import get_probe_tags

PERTURBATION_PROBES = (
    *("typos", "lookalikes", "truncate"),
    *("add-dateline", "remove-dateline", "add-boilerplate", "remove-boilerplate"),
)
SEARCH_PROBES = ("aimed", PADDING)
DEFAULT_PROBES = (*SEARCH_PROBES, *PERTURBATION_PROBES)

_INJECTION_ATTACK = "prompt injection"  # applies only to a detector that calls an LLM
# The keys are stored in the plan, under `not_tried`.
_PROBES_BY_ATTACK_TYPE = {
    "edits aimed at the detector": {"aimed"},
    "padding with real text": {PADDING},
    _INJECTION_ATTACK: {INJECTION},
    "synonyms": {"aimed-synonyms", "papernot"},
    "rewriting by an LLM": {"salf", "restyle"},
}

ProbeSpec = str | Callable[[str], str | None]  # a name, or a function that rewrites one text


@dataclass(frozen=True)
class ProbeMethod:
    """A probe or a search, with the name and the options that the user gave it.

    Attributes:
        name: The name in reports, including any `:ARGUMENT`.
        options: Its settings.
        probe: The constructed probe or search.
        query_budget: The budget that `with_query_budget` has set, if any.
    """

    name: str
    options: Options
    probe: Probe | Search
    query_budget: int | None = None

    @property
    def is_target_independent(self) -> bool:
        """Whether it never queries its target, so that one rewrite serves every detector."""
        return get_probe_tags(self.probe).target_independent

    @property
    def calls_llm(self) -> bool:
        """Whether the probe itself calls an LLM."""
        return isinstance(self.probe, LlmCaller)

    def with_query_budget(self, run: RunContext, query_budget: int) -> "ProbeMethod":
        """Return a copy whose probe sees `query_budget` as the setting `queries` of `run`."""
        # Copied and not rebuilt: the constructor hashes the setting into the probe's fingerprint.
        probe = copy(self.probe)
        probe.context = run.with_settings(run.settings.model_copy(update={"queries": query_budget}))
        return replace(self, probe=probe, query_budget=query_budget)

    def estimate_usage(self, items: Sequence[Item]) -> list[Demand]:
        """Return the LLM calls that the probe itself makes to rewrite `items`."""
        return self.probe.demand(items) if isinstance(self.probe, LlmCaller) else []

    def estimate_target_usage(self, target: Target, items: Sequence[Item]) -> list[Demand]:
        """Return the most LLM calls that `target` makes for this method's queries and outcomes."""
        if not target.calls_llm:
            return []
        if isinstance(self.probe, HasQueryBudget):
            return target.demand(self.probe.list_worst_case_queries(target.detector, items))
        query_count = self.probe.count_max_queries(target.detector, items)
        return scale_usage(target.demand(items), 1 + query_count / max(1, len(items)))

    def check_target(self, target: Target, train: Sequence[Item]) -> list[Demand]:
        """Return the LLM calls of a search on `train`.

        Raises:
            InputError: If the probe cannot attack `target`.
        """
        return self.probe.validate_target(target.detector, train)

    async def build_trials(
        self, target: Target, train: Sequence[Item], eval_items: Sequence[Item] = ()
    ) -> tuple[list[Trial], Sequence[ResultTable]]:
        """Bind this method to `target`, running its search if it is one.

        Args:
            target: The fitted detector to attack.
            train: The items that a search may use.
            eval_items: The items on which score noise is measured. If empty, `train` is used.

        Returns:
            The trials, with any control last, and the tables that a search produced.
        """
        probe, noise_items = self.probe, eval_items or train
        if isinstance(probe, SupportsRequery) and await self._is_noisy(target, noise_items):
            return [
                self._build_trial(self.name, probe.with_requery(), target),
                self._build_trial(f"{self.name}-control", probe.build_control(self.name), target),
            ], ()
        if isinstance(probe, Probe):
            trial = self._build_trial(self.name, probe, target)
            return [trial, *_build_control_trials(trial, probe)], ()
        result = await probe.find_probes(train, Oracle(target.detector))
        trials = [self._build_trial(name, result.probes[name], target) for name in result.probes]
        if probe.edit_budget and await self._is_noisy(target, noise_items):
            control = RequeryControl(probe, self.name)
            trials.append(self._build_trial(control.name, control, target))
        return trials, result.tables

    async def _is_noisy(self, target: Target, items: Sequence[Item]) -> bool:
        async def detect_noise() -> bool:
            oracle = Oracle(target.detector)
            return is_noisy(await measure_score_noise(items[:NOISE_SAMPLE_SIZE], oracle, self.name))

        key = f"noisy/{compute_digest(target.identity)}"
        return await self.probe.context.remembered(key, detect_noise)

    def _build_trial(self, name: str, probe: Probe, target: Target) -> Trial:
        async def rewrite_items(
            items: Sequence[Item], oracle: Oracle | None = None
        ) -> IndexedOutcomes:
            return list(enumerate(await probe.apply(items, oracle or Oracle(target.detector))))

        tags = get_probe_tags(probe)
        target_name = None if self.is_target_independent else target.name
        plan = ProbePlan(name=name, against=target_name, gated=tags.meaning_checked)
        if probe.edit_budget:
            plan["edits"] = probe.edit_budget
            plan["queries"] = get_query_budget(target.detector, probe.context.settings)
            if plan["queries"] < MIN_THOROUGH_QUERY_BUDGET:
                plan["light"] = True
        if isinstance(probe, HasQueryBudget):
            plan["queries"] = probe.get_query_budget(target.detector)
        if isinstance(probe, ControlProbe):
            plan["control_of"] = probe.controlled_probe_name
        return Trial(
            plan,
            rewrite_items,
            is_cheap=tags.cheap_to_recompute,
            calls_llm=isinstance(probe, LlmCaller),
            is_diagnostic=tags.diagnostic,
        )


def _build_control_trials(trial: Trial, probe: Probe) -> list[Trial]:
    """Return the control of `trial`, if `probe` has one. Only the attacked target scores it."""
    target_name = trial.plan["against"]
    if not (isinstance(probe, SupportsControl) and target_name):
        return []
    plan = ProbePlan(
        name=f"{trial.name}-control",
        against=target_name,
        gated=False,
        control_of=trial.name,
        detectors=[target_name],
    )
    return [
        replace(trial, plan=plan, is_cheap=False, is_diagnostic=True, control=probe.run_control)
    ]


def build_methods(run: RunContext, specs: Iterable[ProbeSpec]) -> list[ProbeMethod]:
    """Construct each distinct `NAME`, `NAME:ARGUMENT` or function in `specs`, in order.

    Raises:
        InputError: If a name, an argument or an option is invalid.
    """
    methods: dict[str, ProbeMethod] = {}
    for spec in dict.fromkeys(specs):
        # A function or a plug-in may call a service, whose changes no identity records.
        if isinstance(spec, str):
            registry_name = spec.partition(":")[0]
            name, options = spec, PROBES.get_options(registry_name, run.settings)
            probe = PROBES.load_class(registry_name)(run, options, *PROBES.parse_arguments(spec))
            is_fingerprinted = registry_name in PROBES.built_in or bool(probe.fingerprint)
        else:
            probe = FunctionProbe(run, spec, reserved_names=[CLEAN, *PROBES.built_in, *methods])
            name, options, is_fingerprinted = probe.name, Options(), False
        if not is_fingerprinted:
            run.mark_unfingerprinted(f"the probe '{name}'")
        methods[name] = ProbeMethod(name, options, probe)
    return list(methods.values())


def get_default_probes(target: Target, *, always_perturb: bool = False) -> Sequence[str]:
    """Return the default probes for `target`.

    Args:
        target: The detector. It gets `injection` if it calls an LLM.
        always_perturb: Whether a metered detector gets the perturbations too.
    """
    has_perturbations = always_perturb or not is_metered(target.detector)
    return (
        *SEARCH_PROBES,
        *([INJECTION] if target.calls_llm else []),
        *(PERTURBATION_PROBES if has_perturbations else []),
    )


def supply_padding(
    run: RunContext,
    methods: Sequence[ProbeMethod],
    train: Sequence[Item],
    eval_items: Sequence[Item],
) -> list[ProbeMethod]:
    """Give the probe `padding` its corpus of real texts.

    Args:
        run: The run, which gets a note if there is no real text.
        methods: The methods to run, with or without `padding`.
        train: The training items.
        eval_items: The items under test.

    Returns:
        `methods`, without `padding` if there is no real text.

    Raises:
        InputError: If there is no real text, and `padding` is the only method.
    """
    runnable_methods = [
        method
        for method in methods
        if not isinstance(method.probe, RequiresCorpus)
        or method.probe.set_corpus(train, eval_items)
    ]
    if len(runnable_methods) < len(methods):
        message = (
            "The probe padding cannot run: the data has no item labelled real to pad with. "
            "Add real items to the training split."
        )
        if not runnable_methods:
            raise InputError(message)
        run.add_note(message)
    return runnable_methods


def list_untested_attacks(
    methods: Iterable[ProbeMethod], targets: Iterable[Target] = ()
) -> list[str]:
    """Return the attack types that none of `methods` tests.

    Args:
        methods: The methods that are run.
        targets: The detectors under test. Prompt injection is listed only if one calls an LLM.
    """
    names = {method.name.partition(":")[0] for method in methods}
    has_llm_target = any(target.calls_llm for target in targets)
    return [
        attack
        for attack, probes in _PROBES_BY_ATTACK_TYPE.items()
        if names.isdisjoint(probes) and (has_llm_target or attack != _INJECTION_ATTACK)
    ]


def get_identity(methods: Iterable[ProbeMethod]) -> dict[str, Any]:
    """Return the options and the fingerprint of each of `methods`, for the run's identity."""
    return {
        method.name: method.options.model_dump(mode="json")
        | {"fingerprint": method.probe.fingerprint}
        for method in methods
    }


def record_tables(
    run: RunContext, name: str, tables: Sequence[ResultTable], title_suffix: str = ""
) -> None:
    """Add `tables` to the results as `name/0`, `name/1`..., appending `title_suffix` to titles."""
    for index, table in enumerate(tables):
        run.results.add_table(f"{name}/{index}", replace(table, title=table.title + title_suffix))
