"""The algorithm of `detect`: choose the rows to score, score them, and restore their order."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from salf_async.data import Dataset, sample_items
from salf_async.detectors.targets import Target
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set
from salf_async.evaluation.detection_result import DetectionResult
from salf_async.evaluation.evaluation_set import EvaluationSet
from salf_async.evaluation.grid import Grid, run_evaluation
from salf_async.items import Item
from salf_async.protocols import Scores
from salf_async.runtime.run import RunContext


@dataclass(frozen=True)
class DetectionRows:
    """The rows of `dataset` that `detect` scores.

    Attributes:
        dataset: The whole dataset.
        evaluated: The rows for the report: unlabelled ones, and those the detector has not seen.
        trained_on: The labelled rows that the detector learned from, which no metric counts.
    """

    dataset: Dataset
    evaluated: EvaluationSet
    trained_on: list[Item]

    @property
    def items(self) -> list[Item]:
        """Every item to score, with the evaluated ones first."""
        return self.evaluated.items + self.trained_on


def select_rows(run: RunContext, dataset: Dataset, target: Target) -> DetectionRows:
    """Choose the labelled rows of the evaluated split, and the unlabelled rows, up to `--limit`.

    Raises:
        InputError: There is no such row.
    """
    split, limit = run.settings.split, run.settings.limit
    labelled = evaluation_set.filter_labelled(dataset.get_split(split))
    # Unlabelled rows are what a user wants scored, so only an explicit --split restricts them.
    pool = dataset.get_split(split) if "split" in run.settings.model_fields_set else dataset.items
    unlabelled = [item for item in pool if item.label is None]
    if not labelled and not unlabelled and not dataset.empty_items:
        raise InputError(f"{dataset.name} has no items in the split '{split}'. Pass --split all.")
    unseen = evaluation_set.filter_unseen(run, labelled, dataset, target)
    trained_on = []
    if len(unseen) < len(labelled):
        unseen_ids = {item.id for item in unseen}
        trained_on = [item for item in labelled if item.id not in unseen_ids]
    items = sample_items(unseen + unlabelled, limit, run.seed)
    training_items = evaluation_set.get_training_items(run, dataset, target) if labelled else []
    evaluated = EvaluationSet(
        items, dataset.name, split if labelled else "all", len(trained_on), training_items
    )
    remaining_limit = limit and limit - len(items)
    return DetectionRows(dataset, evaluated, sample_items(trained_on, remaining_limit, run.seed))


async def score_rows(
    run: RunContext, rows: DetectionRows, target: Target, scores_path: Path
) -> DetectionResult:
    """Train `target` if it is unfitted, score `rows`, and record the evaluated ones for the report.

    Returns:
        The scores in the dataset's order, with `scores_path` as their file. It is not written.
    """
    dataset, evaluated = rows.dataset, rows.evaluated
    _add_coverage_notes(run, rows, target)
    target = await evaluation_set.prepare_target(run, target, dataset)
    label = f"Scoring with {target.name}"
    grids = [Grid(run, rows.trained_on, [target], name="learned", is_reported=False)]
    if evaluated.items:
        grids.insert(0, await run_evaluation(run, evaluated, [target], label=label))
    await grids[-1].fill_cells(label)

    # An empty text keeps its row, as an abstention, so that the scores align with the input.
    is_sample = dataset.index is None and run.settings.limit
    empty_items = [] if is_sample else dataset.get_empty_items(run.settings.split)
    empty_count = len(empty_items)
    abstentions = Scores.create_abstentions(empty_count)
    scores = Scores.concatenate([*[await grid.get_scores(target) for grid in grids], abstentions])

    items = rows.items + empty_items
    order = np.array(dataset.argsort_items(items), np.intp)
    return DetectionResult(
        items=[items[index] for index in order],
        scores=scores.select_items(order),
        trained_on=(order >= len(evaluated.items)) & (order < len(items) - empty_count),
        threshold=target.detector.threshold,
        file=scores_path,
        index=dataset.index,
    )


def _add_coverage_notes(run: RunContext, rows: DetectionRows, target: Target) -> None:
    total_count = len(rows.dataset.items)
    if unscored_count := total_count - len(rows.items):
        text = f"{unscored_count:,} of {total_count:,} rows were not scored."
        if target.is_fitted and not run.settings.limit:
            text += " Pass --split all to score every row."
        run.results.add_note("rest", text)
    if rows.trained_on and not rows.evaluated.items:
        text = (
            "The detector learned from all these rows, so figures would flatter it. "
            "Use another split or other data."
        )
        run.results.add_note("answer", text, "answer")
