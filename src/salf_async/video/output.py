"""The files and the report tables of an augmentation run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from salf_async.data.writer import Row, write_table
from salf_async.errors import ItemFailedError, Status
from salf_async.protocols import ResultTable
from salf_async.runtime.run import RunContext
from salf_async.storage.atomic_files import write_atomically
from salf_async.video.augmentations import AUGMENTATION_CODES, TEXT_AUGMENTATIONS, SyntheticVideo
from salf_async.video.library import is_seed
from salf_async.video.pipeline import AugmentationResult

_StatusCounts = dict[str, dict[str, int]]  # by augmentation, then by status


def write_files(run: RunContext, result: AugmentationResult) -> Path:
    """Write the captions, clips, records and failures of `result` to the run directory.

    Returns:
        The path of the records file.
    """
    provenance = {"synthetic": True, "run": run.id}
    captions = [
        {"video_id": video.item.id, "text": video.item.text}
        for video in result.videos
        if is_seed(video.item)
    ]
    clips = [
        {"clip": str(shot.clip), "video_id": video.item.id, "silent": video.is_silent}
        | ({**shot.annotation, **provenance, "parent_id": video.item.id} if shot.annotation else {})
        for video in result.videos
        for shot in video.shots
    ]
    records = [
        outcome.to_record(run.id)
        for _, _, outcome in result.outcomes
        if isinstance(outcome, SyntheticVideo)
    ]
    failures = [
        {
            "parent_id": seed_id,
            "probe": AUGMENTATION_CODES[augmentation],
            "status": outcome.status,
            "reason": outcome.reason,
            **provenance,
        }
        for seed_id, augmentation, outcome in result.outcomes
        if isinstance(outcome, ItemFailedError)
    ]
    rows_by_name: dict[str, Sequence[Row]] = {
        "captions": captions,
        "clips": clips,
        "records": records,
        "failures": failures,
    }
    for name, rows in rows_by_name.items():
        with write_atomically(run.directory / f"{name}.jsonl") as temporary_path:
            write_table(temporary_path, rows)
    return run.directory / "records.jsonl"


def report_summary(run: RunContext, result: AugmentationResult) -> dict[str, Any]:
    """Add the summary, the tables and any warning for `result` to the report.

    Returns:
        The sizes of the libraries, and the keys `left_out`, `paths` and `records`.
    """
    shots = [shot for video in result.videos for shot in video.shots]
    sizes = {
        "videos": len(result.videos),
        "silent": sum(video.is_silent for video in result.videos),
        "captions": sum(is_seed(video.item) for video in result.videos),
        "clips": len(shots),
        "described": sum(bool(shot.annotation) for shot in shots),
    }
    status_counts = _count_statuses(result)
    succeeded = {name for name, counts in status_counts.items() if counts[Status.DONE]}
    if succeeded.intersection(TEXT_AUGMENTATIONS) and "control" not in succeeded:
        run.add_warning(
            "no-control",
            "Every record with a model's text is fake, so a detector may learn that such wording "
            "means fake. Keep video.control on, with a rewriter whose controls pass the gate.",
        )
    record_count = sum(counts[Status.DONE] for counts in status_counts.values())
    run.results.add_note(
        "answer",
        f"Made {record_count:,} synthetic training records from {sizes['captions']:,} real videos.",
        "answer",
    )
    run.results.add_table("1-libraries", _build_library_table(sizes))
    run.results.add_table("2-paths", _build_status_table(status_counts))
    if reasons := result.exclusion_reasons:
        table = ResultTable("Videos left out", ["Video", "Why"], sorted(reasons.items()))
        run.results.add_table("3-left-out", table)
    return {**sizes, "left_out": reasons, "paths": status_counts, "records": record_count}


def _count_statuses(result: AugmentationResult) -> _StatusCounts:
    """Count the outcomes, under `DONE` and each other status that occurs at all."""
    counts = Counter(
        (augmentation, Status.DONE if isinstance(outcome, SyntheticVideo) else outcome.status)
        for _, augmentation, outcome in result.outcomes
    )
    reported = {Status.DONE, *(status for _, status in counts)}
    return {
        name: {status.value: counts[name, status] for status in Status if status in reported}
        for name in result.augmentations
    }


def _build_library_table(sizes: dict[str, int]) -> ResultTable:
    note = "Training split only. Captions are those of real videos that say something."
    return ResultTable("Libraries", [name.title() for name in sizes], [[*sizes.values()]], note)


def _build_status_table(status_counts: _StatusCounts) -> ResultTable:
    rows: list[list[str | float | None]] = [
        [name, AUGMENTATION_CODES[name], "real" if name == "control" else "fake", *counts.values()]
        for name, counts in status_counts.items()
    ]
    headers = [name.replace("_", " ").capitalize() for name in next(iter(status_counts.values()))]
    note = "failures.jsonl in the run's folder gives the reasons." if len(headers) > 1 else ""
    return ResultTable("Records", ["Path", "Code", "Label", *headers], rows, note)
