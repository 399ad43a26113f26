"""The audit behind `stress` and `compare`: detectors on the same items, clean and under probes."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pydantic import Field

from salf_async.data import Dataset, DataSource, exclude_duplicates, sample_items
from salf_async.detectors.targets import Target
from salf_async.evaluation import evaluation_set, imported_examples, probe_factory
from salf_async.evaluation.evaluation_set import EvaluationSet
from salf_async.evaluation.grid import PlanFields, run_evaluation
from salf_async.evaluation.imported_examples import ImportedExamples
from salf_async.evaluation.probe_factory import ProbeMethod, ProbeSpec
from salf_async.evaluation.trial import Trial
from salf_async.items import Item
from salf_async.protocols import Demand, Search
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.settings import Options

TargetMethods = tuple[Target, Sequence[ProbeMethod]]  # a detector, and the methods that test it


class StressOptions(Options):
    items: int = Field(2000, ge=0)  # the sample size if there is no --limit; 0 for all items


def plan_audit(
    run: RunContext,
    targets: Sequence[Target],
    data: DataSource,
    probes: Sequence[ProbeSpec],
    rewrites: Sequence[str | Path],
    *,
    is_comparison: bool = False,
) -> RunPlan[None]:
    """Read and check the inputs of an audit, and return the plan that runs it.

    Args:
        run: The run.
        targets: The detectors, with distinct names. Unfitted ones are trained on `data`.
        data: The labelled dataset.
        probes: The probes. If there are neither probes nor rewrites, the defaults are used.
        rewrites: Paths of rewrite files, and ids of runs, whose rewrites are scored too.
        is_comparison: Whether the report ranks the detectors.

    Returns:
        The plan, whose execution writes the main evaluation set to the results.

    Raises:
        InputError: If an input is invalid, or a probe cannot attack a detector.
    """
    # An explicit --queries asks `compare` to attack every detector alike.
    always_perturb = bool(is_comparison and run.settings.queries)
    default_probes = {
        target.name: probe_factory.get_default_probes(target, always_perturb=always_perturb)
        for target in targets
    }
    uses_defaults = not (probes or rewrites)
    methods = probe_factory.build_methods(
        run, chain(*default_probes.values()) if uses_defaults else probes
    )
    dataset = evaluation_set.read_dataset(run, data)
    eval_set, sample_notes = select_audit_items(run, dataset, *targets, is_comparison=is_comparison)
    items = eval_set.items
    imports, import_notes = imported_examples.select_evaluable(
        imported_examples.load_examples(run, rewrites, dataset), items
    )
    train = _select_search_items(dataset, methods, items)
    methods = probe_factory.supply_padding(run, methods, train, items)

    def is_applied(method: ProbeMethod, target: Target) -> bool:
        return not uses_defaults or method.name in default_probes[target.name]

    assignments = [
        (target, [method for method in methods if is_applied(method, target)]) for target in targets
    ]
    setup_usage = []
    for target in targets:
        setup_usage += evaluation_set.estimate_training_usage(target, dataset, run)
    for target, target_methods in assignments:
        for method in target_methods:
            setup_usage += method.check_target(target, train)

    def estimate_at_limit(limit: int) -> list[Demand]:
        sample = sample_items(items, limit, run.seed)
        return setup_usage + estimate_evaluation_usage(sample, assignments, imports)

    async def execute_audit() -> None:
        for note in sample_notes + import_notes:
            run.add_note(note)
        fitted = [await evaluation_set.prepare_target(run, target, dataset) for target in targets]
        trials = []
        for method in methods:
            method_targets = [target for target in fitted if is_applied(method, target)]
            for trial in await build_trials(run, method, method_targets, train, items):
                if len(method_targets) < len(fitted):  # a metered detector skips perturbations
                    trial.plan.setdefault("detectors", [target.name for target in method_targets])
                trials.append(trial)
        trials = imported_examples.merge_trials(trials, imports)
        plan_fields = PlanFields(not_tried=probe_factory.list_untested_attacks(methods, targets))
        if is_comparison:
            plan_fields["compared"] = True
        await run_evaluation(run, eval_set, fitted, trials, **plan_fields)

    target_identities = [target.identity for target in targets]
    identity = {
        "data": dataset.identity,
        "planned": len(items),
        "detector": target_identities[0] if len(targets) == 1 else target_identities,
        "probes": probe_factory.get_identity(methods),
        "rewrites": [examples.identity for examples in imports],
    }
    return RunPlan(
        identity,
        execute_audit,
        usage_estimates=setup_usage + estimate_evaluation_usage(items, assignments, imports),
        estimate_at_limit=estimate_at_limit,
        counts={"queries": count_max_queries(items, assignments, imports)},
    )


def _select_search_items(
    dataset: Dataset, methods: Sequence[ProbeMethod], eval_items: Sequence[Item]
) -> list[Item]:
    """Return the training items that duplicate none of `eval_items`, if a method may use them."""
    if not any(
        isinstance(method.probe, Search) or not method.is_target_independent for method in methods
    ):
        return []
    train, _ = evaluation_set.get_training_splits(dataset)
    return exclude_duplicates(train, eval_items)


async def build_trials(
    run: RunContext,
    method: ProbeMethod,
    targets: Sequence[Target],
    train: Sequence[Item],
    items: Sequence[Item],
) -> list[Trial]:
    """Build the trials of `method`, and record the tables of its searches.

    Args:
        run: The run.
        method: The probe or search.
        targets: The fitted detectors.
        train: The items that a search may use.
        items: The items under test.

    Returns:
        Trials that all `targets` share if `method` is target-independent. Otherwise each target
        has its own, with the target's name appended if there are several.
    """
    if method.is_target_independent or len(targets) == 1:
        trials, tables = await method.build_trials(targets[0], train, items)
        probe_factory.record_tables(run, method.name, tables)
        return trials
    trials = []
    for target in targets:
        target_trials, tables = await method.build_trials(target, train, items)
        probe_factory.record_tables(run, f"{method.name}/{target.name}", tables, f": {target.name}")
        trials += [_restrict_to_target(trial, target) for trial in target_trials]
    return trials


def _restrict_to_target(trial: Trial, target: Target) -> Trial:
    plan = trial.plan.copy()
    plan["name"], plan["detectors"] = f"{trial.name} ({target.name})", [target.name]
    if "control_of" in plan:
        plan["control_of"] += f" ({target.name})"
    return replace(trial, plan=plan)


def select_audit_items(
    run: RunContext, dataset: Dataset, *targets: Target, is_comparison: bool = False
) -> tuple[EvaluationSet, list[str]]:
    """Return the evaluation set of `targets`, and a note if `stress.items` made it a sample."""
    default_limit = run.settings.get_options("stress", StressOptions).items or None
    select = evaluation_set.select_compared_items if is_comparison else evaluation_set.select_items
    eval_set = select(run, dataset, *targets, default_limit=default_limit)
    labelled_items = evaluation_set.filter_labelled(dataset.get_split(eval_set.split))
    available_count = len(labelled_items) - eval_set.excluded_count
    if run.settings.limit or len(eval_set.items) == available_count:
        return eval_set, []
    return eval_set, [
        f"The figures are on a sample of {len(eval_set.items):,} of the {available_count:,} items. "
        f"Pass --limit {available_count} for all of them."
    ]


def count_max_queries(
    items: Sequence[Item], assignments: Sequence[TargetMethods], imports: Sequence[ImportedExamples]
) -> int:
    """Return the most texts that the detectors in `assignments` score in an audit of `items`."""
    query_count = len(assignments) * (len(items) + len(_collect_imported_items(imports, items)))
    for target, methods in assignments:
        for method in methods:
            query_count += len(items) + method.probe.count_max_queries(target.detector, items)
    return query_count


def estimate_evaluation_usage(
    items: Sequence[Item], assignments: Sequence[TargetMethods], imports: Sequence[ImportedExamples]
) -> list[Demand]:
    """Return the most LLM calls of an audit of `items`. An unchanged text is not scored again."""
    imported_items = _collect_imported_items(imports, items)
    shared_methods = {
        method.name: method
        for _, methods in assignments
        for method in methods
        if method.is_target_independent
    }
    estimates = []
    for method in shared_methods.values():
        estimates += method.estimate_usage(items)
    for target, methods in assignments:
        estimates += target.demand(items)
        estimates += target.demand(imported_items) if imported_items else []
        for method in methods:
            estimates += [] if method.is_target_independent else method.estimate_usage(items)
            estimates += method.estimate_target_usage(target, items)
    return estimates


def _collect_imported_items(
    imports: Sequence[ImportedExamples], items: Sequence[Item]
) -> list[Item]:
    return imported_examples.collect_derived_items(imported_examples.restrict_all(imports, items))
