"""`salf train`: fit a detector on one or more datasets, evaluate it, and save it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from salf_async.commands.detect import get_clean_metrics
from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions, list_sources
from salf_async.commands.output_directory import OutputDirectory
from salf_async.data import Dataset, DataSource, sample_items
from salf_async.detectors import targets
from salf_async.evaluation import evaluation_set
from salf_async.evaluation.grid import run_evaluation
from salf_async.evaluation.training_data import merge_datasets, reassign_splits
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext

_SMALL_DATASET_SIZE = 2000  # labelled rows, below which --use-all is suggested


@define_command(lambda out, report: (out, get_clean_metrics(report) | {"out": str(out)}))
async def train(
    run: RunContext,
    detector: targets.DetectorSpec,
    data: DataSource | Sequence[DataSource],
    *,
    out: str | Path,
    hold_out: str | None = None,
    use_all: bool = False,
    **options: Unpack[RunOptions],
) -> RunPlan[Path]:
    """Train a detector, evaluate it on the held-out items, and save it.

    Args:
        detector: A trainable detector's name, a saved detector's directory, or a Python object.
        data: A dataset, or a list of them.
        out: The output directory. It is written only once the run has finished and every rule in
            `require` holds.
        hold_out: A domain to exclude from training, and to evaluate on.
        use_all: Whether to train on the validation and test splits too.
        **options: The options that every command takes.

    Returns:
        A result whose `value` is the output directory, which any command takes as a detector.
    """
    output = OutputDirectory(run, out, list_sources(data))
    target = targets.resolve_target(detector, run).reset_for_training(run)
    datasets = evaluation_set.read_datasets(run, list_sources(data))
    dataset = reassign_splits(merge_datasets(datasets), hold_out, use_all=use_all)
    train_items, _ = evaluation_set.get_training_splits(dataset)
    targets.check_trainable(target, train_items)
    labelled = evaluation_set.filter_labelled(dataset.get_split(run.settings.split))
    unseen = evaluation_set.filter_unseen(run, labelled, dataset, target)
    split_name = f"held-out domain {hold_out}" if hold_out else run.settings.split
    test_items = sample_items(unseen, run.settings.limit, run.seed)
    test_set = evaluation_set.EvaluationSet(
        test_items, dataset.name, split_name, len(labelled) - len(unseen), train_items
    )
    usage_estimates = evaluation_set.estimate_training_usage(target, dataset, run)
    usage_estimates += target.demand(test_items)

    async def train_and_evaluate() -> Path:
        if not use_all:
            _suggest_use_all(run, datasets)
        if not test_items:
            text = (
                f"{target.name} learned from {len(train_items):,} items. No others were left to "
                "test it on: score other data with `salf detect`."
            )
            run.results.add_note("answer", text, "answer")
        trained = await evaluation_set.prepare_target(run, target, dataset)
        output.save_on_success(trained)
        if test_items:
            await run_evaluation(run, test_set, [trained], label=f"Scoring with {trained.name}")
        return output.path

    identity = {"data": dataset.identity, "detector": target.identity, "domain": hold_out}
    return RunPlan(identity, train_and_evaluate, usage_estimates)


def _suggest_use_all(run: RunContext, datasets: Sequence[Dataset]) -> None:
    notes = {}
    for dataset in datasets:
        labelled = evaluation_set.filter_labelled(dataset.items)
        if dataset.generated_splits and len(labelled) < _SMALL_DATASET_SIZE:
            held_out_count = sum(item.split in dataset.generated_splits for item in labelled)
            notes[f"aside/{dataset.name}"] = (
                f"{dataset.name}: {held_out_count:,} of {len(labelled):,} labelled rows were set "
                "aside for validation and testing. To learn from every one, add --use-all."
            )
    for name, text in notes.items():
        run.results.add_note(name, text)
