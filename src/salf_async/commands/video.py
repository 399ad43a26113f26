"""`salf video`: AgentAug's libraries and synthetic records, from the training split only."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, cast

from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions, ensure_list
from salf_async.data import DataSource
from salf_async.detectors import DETECTORS
from salf_async.evaluation import evaluation_set
from salf_async.report.schema.outputs import VideoOutput
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.settings import Options
from salf_async.storage.overwrite_guard import check_replaceable, replace_if_unmodified
from salf_async.video import output
from salf_async.video.augmentations import resolve_augmentations
from salf_async.video.clips import FrameEncoder
from salf_async.video.pipeline import AugmentationPipeline, select_training_videos


class VideoOptions(Options):
    control: bool = True  # whether an augmentation that generates text also enables the control


@define_command(lambda summary, _: (summary, summary))
async def video(
    run: RunContext,
    data: DataSource,
    *,
    paths: str | Sequence[str] = (),
    out: str | Path | None = None,
    **options: Unpack[RunOptions],
) -> RunPlan[VideoOutput]:
    """Generate AgentAug's synthetic training records from labelled videos.

    Args:
        data: A directory of labelled, captioned videos.
        paths: The augmentations: substitution, editing, distortion or fabrication. Empty for all.
        out: A file to which the records are also copied.
        options: The options that all commands share.

    Returns:
        A result whose `value` holds the counts, and under "out" the records file, which `harden`
        accepts as `rewrites`.

    Raises:
        InputError: `paths` has an unknown name, or `data` has no usable real training video.
    """
    add_control = run.settings.get_options("video", VideoOptions).control
    augmentations = resolve_augmentations(ensure_list(paths), add_control=add_control)
    if out is not None:
        check_replaceable(Path(out), run.settings.cache_directory)
    dataset = evaluation_set.read_dataset(run, data)
    train, _ = evaluation_set.get_training_splits(dataset)
    items = select_training_videos(run, dataset.name, train)
    detector_options = DETECTORS.get_options("video", run.settings).model_dump()
    encoder = await FrameEncoder.load(detector_options["frame_encoder"])
    pipeline = AugmentationPipeline(run, dataset, items, augmentations, encoder)

    async def generate_records() -> VideoOutput:
        result = await pipeline.generate_videos()
        records_path = output.write_files(run, result)
        if out is not None:
            with replace_if_unmodified(Path(out), run.settings.cache_directory) as temporary_path:
                shutil.copyfile(records_path, temporary_path)
        summary = output.report_summary(run, result)
        return cast(VideoOutput, summary | {"out": str(out or records_path), "run": run.id})

    return RunPlan(
        {"data": dataset.identity, "paths": augmentations, "frame_encoder": encoder.weights},
        generate_records,
        usage_estimates=pipeline.estimate_usage(run.settings.limit),
        estimate_at_limit=pipeline.estimate_usage,
    )
