"""Evaluate `video`, with its default encoders, on synthetic videos with a caption mismatch."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))
import salf_async
from tests.helpers.filming import write_video_dataset

with tempfile.TemporaryDirectory() as temporary_directory:
    dataset_directory = Path(temporary_directory, "videos")
    write_video_dataset(dataset_directory, {"train": 120, "valid": 24, "test": 120}, seed=1)
    for detector in ("ngram", "video"):
        options = {
            "runs_dir": temporary_directory,
            "set": {"cache_dir": temporary_directory},
            "quiet": True,
        }
        result = salf_async.train(
            detector, dataset_directory, out=Path(temporary_directory, detector), **options
        )
        (evaluation_set,) = result.report["cohorts"].values()
        metrics = evaluation_set["detectors"][detector]["clean"]
        low, high = metrics["intervals"]["macro_f1"]
        print(f"{detector}: macro-F1 {metrics['macro_f1']:.3f} [{low:.3f}, {high:.3f}]")
