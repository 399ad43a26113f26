"""Time DISCO, a large word2vec file, and the phrase search against `lstm`, on the ISOT sample.

SALF_DATA_DIR must be set.
"""

import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import SALF_COMMAND, measure_command
from salf_async.detectors.disco.word_vectors import read_word2vec
from salf_async.detectors.targets import resolve_target
from salf_async.evaluation import evaluation_set
from salf_async.settings import load_settings
from salf_async.text import tokens
from tests.helpers.support import call_in_run

ISOT_DIRECTORY = load_settings().data_dir / "isot-sample"


async def measure_disco(run):
    dataset = evaluation_set.read_dataset(run, ISOT_DIRECTORY)
    detector = (
        await evaluation_set.prepare_target(run, resolve_target("disco", run), dataset)
    ).detector
    tokens.lemmatize_word.cache_clear()
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    await detector.embed(dataset.items)
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    item_count = len(dataset.items)
    print(
        f"disco embeds, tokenising included: {item_count / wall_seconds:,.0f} articles a second "
        f"({item_count / cpu_seconds:,.0f} a second of CPU)"
    )
    durations = []
    for item in [item for item in dataset.items if len(item.text.split()) >= 500][:50]:
        article = replace(item, text=" ".join(item.text.split()[:500]))
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        await detector.explain(article)
        durations.append((time.perf_counter() - wall_start, time.process_time() - cpu_start))
    wall_ms, cpu_ms = (1000 * statistics.median(column) for column in zip(*durations, strict=True))
    print(f"disco explains 500 words: {wall_ms:.1f} ms ({cpu_ms:.1f} ms of CPU), the median")


def measure_word2vec_loading(path, word_count=300_000):
    vector = np.random.default_rng(0).normal(size=300).astype("<f4").tobytes()
    with path.open("wb") as file:
        file.write(b"%d 300\n" % word_count)
        file.writelines(b"w%d %s\n" % (index, vector) for index in range(word_count))
    wall_start = time.perf_counter()
    read_word2vec(path, {f"w{index}" for index in range(0, word_count, 10)})
    print(f"reading {word_count:,} binary word vectors: {time.perf_counter() - wall_start:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        call_in_run(measure_disco, runs_dir=directory)
        measure_word2vec_loading(Path(directory) / "vectors.bin")
        model_directory = Path(directory) / "lstm"
        for label, command in {
            "train lstm": ["train", "lstm", ISOT_DIRECTORY, "--out", model_directory],
            "stress lstm --probe phrases": [
                "stress",
                model_directory,
                ISOT_DIRECTORY,
                "--probe",
                "phrases",
            ],
        }.items():
            print(f"{label}: {measure_command([*SALF_COMMAND, *command], SALF_RUNS_DIR=directory)}")
