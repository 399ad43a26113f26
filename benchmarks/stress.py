"""Measure `salf stress`: the default audit on Weibo21, and its scaling with the input size.

SALF_DATA_DIR must be set. Each command runs in its own process. Arguments are saved detectors to
audit as well: `python -m benchmarks.stress models/robust`.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import SALF_COMMAND, measure_command, write_posts
from salf_async.data import load_dataset
from salf_async.evaluation.probe_factory import PERTURBATION_PROBES
from salf_async.settings import load_settings


def print_usage(label, *arguments):
    print(f"{label}: {measure_command([*SALF_COMMAND, *arguments])}", flush=True)


def main(directory):
    os.environ["SALF_RUNS_DIR"] = str(directory / "runs")
    print_usage(
        "ngram, all of Weibo21's test split, training included", "stress", "ngram", "weibo21"
    )
    for model_directory in sys.argv[1:]:
        print_usage(
            f"{model_directory}, all of Weibo21's test split", "stress", model_directory, "weibo21"
        )
    measure_command([*SALF_COMMAND, "train", "ngram", "weibo21", "--out", directory / "model"])
    posts = load_dataset("weibo21", load_settings()).get_split("test")
    for label, probes, row_counts in (
        ("aimed", ["aimed"], (500, 5000)),
        ("seeded probes", PERTURBATION_PROBES, (10_000, 100_000)),
    ):
        for row_count in row_counts:
            data_path = write_posts(directory / "posts.csv", posts, row_count)
            flags = "--split", "all", "--limit", row_count, *(f"--probe={name}" for name in probes)
            print_usage(
                f"{label}, {row_count:,} posts", "stress", directory / "model", data_path, *flags
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
