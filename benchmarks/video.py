"""Measure shot detection, frame encoding, and the scaling of `salf video` with the video count."""

import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import SALF_COMMAND, measure_command
from salf_async.video import decoding, shots
from salf_async.video.clips import FrameEncoder
from tests.helpers.filming import write_video
from tests.helpers.support import call_in_run

VIDEO_COUNT, VIDEO_SECONDS, FRAME_RATE = 3, 12, 30


def generate_panning_frames(seed):
    """Return the frames of three-second pans over random scenes, at 720 by 1280 pixels."""
    rng = np.random.default_rng(seed)
    frames = []
    for _ in range(VIDEO_SECONDS // 3):
        scene = rng.integers(256, size=(32, 24, 3), dtype=np.uint8).repeat(40, 0).repeat(40, 1)
        frames += [scene[:, 2 * index : 2 * index + 720] for index in range(3 * FRAME_RATE)]
    return frames


async def time_stages(run, paths):
    def print_speed(stage, start_time):
        speed = VIDEO_COUNT * VIDEO_SECONDS / (time.perf_counter() - start_time)
        print(f"video, 720p H.264, {stage}: {speed:,.0f} seconds of video a second")

    encoder = await FrameEncoder.load("facebook/dinov2-small")
    start_time = time.perf_counter()
    for video in (decoding.decode_video(path, 224) for path in paths):
        assert (
            len(shots.detect_shot_starts(video.thumbnails, video.frame_rate)) == VIDEO_SECONDS // 3
        )
    print_speed("decoding and shots", start_time)
    for stage in ("all features", "from the cache"):
        start_time = time.perf_counter()
        await encoder.extract_features(run, paths)
        print_speed(stage, start_time)


with tempfile.TemporaryDirectory() as directory:
    paths = [f"{directory}/{index}.mp4" for index in range(VIDEO_COUNT)]
    for index, path in enumerate(paths):
        write_video(
            path, generate_panning_frames(index), tone=440, codec="libx264", rate=FRAME_RATE
        )
    call_in_run(
        lambda run: time_stages(run, paths), runs_dir=directory, set={"cache_dir": directory}
    )

for video_count in (12, 120):
    with tempfile.TemporaryDirectory() as directory:
        for index in range(video_count):
            class_directory = Path(directory, "videos", ("real", "fake")[index % 2])
            small_frames = [
                frame[::8, ::8] for frame in generate_panning_frames(index)[:: FRAME_RATE // 5]
            ]
            write_video(str(class_directory / f"{index}.mp4"), small_frames, tone=440, rate=5)
            (class_directory / f"{index}.txt").write_text(f"Scene {index} of the harbour at Orvale")
        command = [
            *SALF_COMMAND,
            "video",
            f"{directory}/videos",
            "--path=substitution",
            "--path=editing",
        ]
        usage = measure_command(command, SALF_RUNS_DIR=directory, SALF_CACHE_DIR=directory)
        print(f"salf video, {video_count} small videos: {usage}")
