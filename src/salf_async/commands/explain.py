"""`salf explain`: attribute one prediction to its words, or find the fragile predictions."""

from collections.abc import Sequence
from pathlib import Path

from salf_async.commands.launch import define_command
from salf_async.commands.options import ensure_list
from salf_async.data import Dataset, DataSource, sample_items
from salf_async.detectors.targets import DetectorSpec, Target, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set, fragility, imported_examples, item_explanation
from salf_async.evaluation.explanation_schema import FragilityOutput, ItemExplanation
from salf_async.items import Item
from salf_async.llm.usage_estimates import scale_usage
from salf_async.protocols import Demand, SupportsExplanation
from salf_async.report.render.explanation import write_explanation_page
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.storage.records import CLEAN


@define_command(lambda output, _: (output, output))
async def explain(
    run: RunContext,
    /,
    detector: DetectorSpec,
    data: DataSource,
    item: str | int | None = None,
    *,
    queries: int | None = None,
    words: int | None = None,
    rewrites: str | Path | Sequence[str | Path] = (),
    **options: object,  # `RunOptions`, except that `queries` is an argument here
) -> RunPlan[ItemExplanation | FragilityOutput]:
    """Explain the prediction on one item, or find the predictions that depend on a few words.

    Args:
        detector: A built-in name, a saved detector's directory, or a Python object.
        data: The dataset.
        item: The id of the item to explain. Without it, the whole split is searched.
        queries: With `item`, the most texts that occlusion may score. At least 3.
        words: Without `item`, the maximum length of a removed span, in words.
        rewrites: Without `item`, files or runs of attacked texts to search too.
        **options: See `RunOptions`.

    Returns:
        With `item`, a result whose `value` is an `ItemExplanation`, and whose run directory holds
        `explanation.html`. Without it, `value` is a `FragilityOutput`.

    Raises:
        InputError: If an argument is out of range or does not apply, or `item` does not exist.
    """
    rewrite_sources = ensure_list(rewrites)
    if item is None and queries is not None:
        raise InputError("--queries applies only to the explanation of one item. Add --item ID.")
    if item is not None and (words is not None or rewrite_sources):
        raise InputError("--words and --rewrites apply only to a whole file. Omit --item.")
    if queries is not None and queries < 3:
        raise InputError(f"--queries must be at least 3, but is {queries}.")
    if words is not None and words < 1:
        raise InputError(f"--words must be at least 1, but is {words}.")

    target = resolve_target(detector, run)
    dataset = evaluation_set.read_dataset(run, data)
    if item is not None:
        return _plan_item_explanation(run, target, dataset, _find_item(dataset, str(item)), queries)
    span_length = words or fragility.DEFAULT_SPAN_LENGTH
    return _plan_fragility_search(run, target, dataset, span_length, rewrite_sources)


def _find_item(dataset: Dataset, item_id: str) -> Item:
    for item in dataset.items:
        if item.id == item_id:
            return item
    examples = ", ".join(item.id for item in (dataset.get_split("test") or dataset.items)[:3])
    raise InputError(
        f"{dataset.name} has no item '{item_id}'. Its ids look like {examples}; "
        "`salf detect DETECTOR DATA --out FILE` lists them with their scores."
    )


def _plan_item_explanation(
    run: RunContext, target: Target, dataset: Dataset, item: Item, queries: int | None
) -> RunPlan[ItemExplanation]:
    query_usage = target.demand([item])
    query_budget = queries or (
        item_explanation.DEFAULT_LLM_QUERY_BUDGET
        if query_usage
        else item_explanation.DEFAULT_QUERY_BUDGET
    )
    query_count = item_explanation.count_occlusion_queries(item, query_budget)

    async def execute_plan() -> ItemExplanation:
        fitted = await evaluation_set.prepare_target(run, target, dataset)
        explanation = await run.remembered(
            "explanation", lambda: item_explanation.explain_item(fitted, item, query_budget)
        )
        if not fitted.filter_unseen([item]):
            warning = f"{fitted.name} learned from this item, so it may just remember it."
            run.add_warning("learned", warning)
        item_explanation.record_explanation(run, explanation, query_count)
        write_explanation_page(explanation, run.directory)
        return explanation

    identity = {
        "data": dataset.identity,
        "detector": target.identity,
        "item": item.id,
        "queries": None if isinstance(target.detector, SupportsExplanation) else query_count,
    }
    training_usage = evaluation_set.estimate_training_usage(target, dataset, run)
    return RunPlan(identity, execute_plan, training_usage + scale_usage(query_usage, query_count))


def _select_items(run: RunContext, target: Target, dataset: Dataset) -> list[Item]:
    split = run.settings.split
    candidates = dataset.get_split(split)
    if "split" not in run.settings.model_fields_set:
        # As in `detect`, unlabelled rows are included whichever split they are in.
        unlabelled = [item for item in dataset.items if item.label is None]
        candidates = evaluation_set.filter_labelled(candidates) + unlabelled
    unseen = evaluation_set.filter_unseen(run, candidates, dataset, target)
    if not (items := sample_items(unseen, run.settings.limit, run.seed)):
        raise InputError(
            f"The split '{split}' of {dataset.name} has no item that {target.name} was not "
            "trained on. Use another --split or other data, or explain one item with --item."
        )
    return items


def _plan_fragility_search(
    run: RunContext,
    target: Target,
    dataset: Dataset,
    span_length: int,
    rewrite_sources: Sequence[str | Path],
) -> RunPlan[FragilityOutput]:
    items = _select_items(run, target, dataset)
    rewrite_sets, notes = imported_examples.select_evaluable(
        imported_examples.load_examples(run, rewrite_sources, dataset), items
    )
    names = [trial.name for trial in imported_examples.merge_trials([], rewrite_sets)]

    def group_texts(originals: Sequence[Item]) -> dict[str, Sequence[Item]]:
        return {CLEAN: originals} | {
            name: rewrite_set.restrict_to(originals).derived_items
            for name, rewrite_set in zip(names, rewrite_sets, strict=True)
        }

    def estimate_at_limit(limit: int) -> list[Demand]:
        groups = group_texts(sample_items(items, limit, run.seed))
        texts = [item for group in groups.values() for item in group]
        training_usage = evaluation_set.estimate_training_usage(target, dataset, run)
        return training_usage + fragility.estimate_usage(target, texts)

    async def execute_plan() -> FragilityOutput:
        for note in notes:
            run.add_note(note)
        fitted = await evaluation_set.prepare_target(run, target, dataset)
        output = await fragility.measure_fragility(run, fitted, group_texts(items), span_length)
        data_source = dataset.name
        if evaluation_set.filter_labelled(items):
            data_source += f", split '{run.settings.split}'"
        fragility.record_fragility(run, output, fitted.name, data_source)
        return output

    identity = {
        "data": dataset.identity,
        "planned": len(items),
        "detector": target.identity,
        "words": span_length,
        "rewrites": [rewrite_set.identity for rewrite_set in rewrite_sets],
    }
    return RunPlan(identity, execute_plan, estimate_at_limit(len(items)), estimate_at_limit)
