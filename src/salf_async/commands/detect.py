"""`salf detect`: a score for each row, and metrics where there are labels."""

from pathlib import Path
from typing import Any, Unpack

from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions
from salf_async.data import DataSource
from salf_async.data.writer import infer_format, write_table
from salf_async.detectors.targets import DetectorSpec, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set
from salf_async.evaluation.detection import score_rows, select_rows
from salf_async.evaluation.detection_result import REVIEW_COLUMNS, DetectionResult
from salf_async.metrics import compute_metrics
from salf_async.protocols import SupportsWeightBreakdown
from salf_async.report.schema.report import Report
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.storage.atomic_files import write_atomically
from salf_async.storage.overwrite_guard import check_replaceable, replace_if_unmodified

_DEFAULT_SCORES_FILE = "scores.csv"  # in the run directory


def get_clean_metrics(report: Report) -> dict[str, Any]:
    """Return the clean metrics of the only detector in `report`, which are None without items."""
    metrics: dict[str, Any] = {**compute_metrics([], [])}
    for set_results in report["cohorts"].values():
        (detector,) = set_results["detectors"].values()
        metrics = {**detector["clean"], "threshold": detector["threshold"]}
        metrics |= {"split": set_results["split"], "left_out": set_results["left_out"]}
    return metrics | {"notes": report["notes"], "run": report["run"]["id"]}


def _build_result(result: DetectionResult, report: Report) -> tuple[Any, dict[str, Any]]:
    # The count covers every row of the scores file, also those that no metric includes.
    counts: dict[str, float] = {"abstained": len(result.abstained)}
    if (escalation_rate := result.escalation_rate) is not None:
        counts["escalation_rate"] = escalation_rate
    return result, get_clean_metrics(report) | counts | {"out": str(result.file)}


@define_command(_build_result)
async def detect(
    run: RunContext,
    detector: DetectorSpec,
    data: DataSource,
    *,
    out: str | Path | None = None,
    review: str | Path | None = None,
    **options: Unpack[RunOptions],
) -> RunPlan[DetectionResult]:
    """Score the evaluated split and every unlabelled row, and write the scores to a file.

    Args:
        detector: A detector's name, a saved detector's directory, or a Python object.
        data: A dataset's name, a path, or rows.
        out: The scores file. The default is `scores.csv` in the run directory.
        review: A file for the rows whose certified radius is below the setting `edits`.
        **options: The options that every command takes.

    Returns:
        A result whose `value` has the `items`, their `p_fake`, `rows()` and `to_frame()`.
    """
    for path in filter(None, (out, review)):
        infer_format(Path(path))
        check_replaceable(Path(path), run.cache_directory)
    if out and review and Path(out).resolve() == Path(review).resolve():
        raise InputError(f"--out and --review name the same file, {out}. Change one of them.")
    target = resolve_target(detector, run)
    if review and not isinstance(target.detector, SupportsWeightBreakdown):
        raise InputError(
            f"--review needs certified radii, which {target.name} does not give. "
            "Use the detector certified."
        )
    dataset = evaluation_set.read_dataset(run, data)
    rows = select_rows(run, dataset, target)
    usage_estimates = evaluation_set.estimate_training_usage(target, dataset, run)
    usage_estimates += target.demand(rows.items)

    async def score_and_write() -> DetectionResult:
        scores_path = run.directory / _DEFAULT_SCORES_FILE if out is None else Path(out)
        result = await score_rows(run, rows, target, scores_path)
        _write_scores(run, result, is_user_path=out is not None)
        if review:
            _write_review_rows(run, result, Path(review))
        return result

    identity = {"data": dataset.identity, "detector": target.identity, "scored": len(rows.items)}
    return RunPlan(identity, score_and_write, usage_estimates)


def _write_scores(run: RunContext, result: DetectionResult, *, is_user_path: bool) -> None:
    if is_user_path:
        writer = replace_if_unmodified(result.file, run.cache_directory)
    else:
        writer = write_atomically(result.file)
    with writer as temporary_path:
        write_table(temporary_path, result.rows(), result.columns)


def _write_review_rows(run: RunContext, result: DetectionResult, path: Path) -> None:
    edits = run.settings.edits
    review_rows = result.get_review_rows(edits)
    with replace_if_unmodified(path, run.cache_directory) as temporary_path:
        write_table(temporary_path, review_rows, REVIEW_COLUMNS)
    run.print_message(f"{len(review_rows):,} verdicts are not proven against {edits} edits.")
