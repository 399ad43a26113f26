"""`salf study`: DISCO's studies of label noise and of reduced dimensions, over several seeds."""

from collections.abc import Mapping
from typing import Annotated, Unpack

from pydantic import BeforeValidator, Field

from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions
from salf_async.data import DataSource
from salf_async.detectors.targets import DetectorSpec, Target, check_trainable, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set
from salf_async.evaluation.training_study import StudyName, StudySplits, record_studies, run_studies
from salf_async.llm.usage_estimates import scale_usage
from salf_async.metrics import MetricValues
from salf_async.protocols import SupportsEmbedding
from salf_async.report.schema.outputs import StudyOutput, StudyPoint, StudyResults
from salf_async.report.schema.report import Report
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.settings import Options


def _parse_list(value: object) -> object:
    if isinstance(value, str):
        return [element for element in value.split(",") if element.strip()]
    return value if isinstance(value, list | tuple) else [value]


class StudyOptions(Options):
    """The `[study]` settings. A list may also be one value, or a comma-separated string."""

    seeds: int = Field(3, ge=1, le=100)
    noise: Annotated[
        list[Annotated[float, Field(ge=0, le=0.5)]],
        BeforeValidator(_parse_list),
        Field(max_length=50),
    ] = Field([0, 0.05, 0.1, 0.2, 0.3])  # shares of the training labels that are flipped
    dimensions: Annotated[
        list[Annotated[int, Field(ge=1)]], BeforeValidator(_parse_list), Field(max_length=50)
    ] = Field([2, 5, 10, 25, 50, 100, 200])


def _build_result(results: StudyResults, report: Report) -> tuple[StudyResults, StudyOutput]:
    return results, {**results, "curves": report["curves"]}


@define_command(_build_result)
async def study(
    run: RunContext, detector: DetectorSpec, data: DataSource, **options: Unpack[RunOptions]
) -> RunPlan[StudyResults]:
    """Retrain a detector with noisy labels and with fewer dimensions, as `[study]` specifies.

    Args:
        detector: A trainable detector. Only one that embeds items has dimensions to reduce.
        data: The labelled dataset.
        **options: See `RunOptions`.

    Returns:
        A result whose `value` has `noise` and `dimensions`: each seed's metrics at each `level`.

    Raises:
        InputError: If `detector` is not trainable, a split lacks a class, or no level applies.
    """
    study_options = run.settings.get_options("study", StudyOptions)
    target = resolve_target(detector, run).reset_for_training(run)
    dataset = evaluation_set.read_dataset(run, data)
    train, valid = evaluation_set.get_training_splits(dataset)
    check_trainable(target, train)
    test_set = evaluation_set.select_items(run, dataset, target)
    test = test_set.items
    if len({item.label for item in test}) < 2:
        raise InputError(
            f"A study needs both fake and real test items, but the {len(test):,} selected items "
            "have one label. Raise --limit."
        )
    levels = _get_levels(target, study_options)

    async def execute_plan() -> StudyResults:
        if study_options.dimensions and not levels["dimensions"]:
            run.results.add_note("vectors", f"{target.name} has no vector for an item to reduce.")
        splits = StudySplits(train, valid, test)
        results = await run_studies(run, detector, splits, levels, study_options.seeds)
        data_source = f"{len(test):,} items of {test_set.dataset_name}, split '{test_set.split}'"
        record_studies(run, results, target.name, data_source)
        return StudyResults(
            noise=_list_points(results["noise"]), dimensions=_list_points(results["dimensions"])
        )

    identity = {
        "data": dataset.identity,
        "detector": target.identity,
        "study": study_options.model_dump(),
    }
    fit_count = study_options.seeds * (len(levels["noise"]) + bool(levels["dimensions"]))
    fit_usage = target.estimate_training_usage(train, valid) + target.demand(test)
    usage = scale_usage(fit_usage, fit_count)
    return RunPlan(identity, execute_plan, usage)


def _get_levels(target: Target, options: StudyOptions) -> dict[StudyName, list[float]]:
    dimensions = options.dimensions if isinstance(target.detector, SupportsEmbedding) else []
    if not options.noise and not dimensions:
        raise InputError(
            f"No study applies to {target.name}. Set study.noise, or set study.dimensions for a "
            "detector that embeds items, such as disco."
        )
    return {"noise": sorted(set(options.noise)), "dimensions": sorted(set(dimensions))}


def _list_points(metrics_by_level: Mapping[float, list[MetricValues]]) -> list[StudyPoint]:
    return [StudyPoint(level=level, seeds=metrics) for level, metrics in metrics_by_level.items()]
