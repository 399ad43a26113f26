"""Time `robust` from an empty cache on 5% of Weibo21, or with --full on all of it."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from salf_async import train
from salf_async.data import load_dataset, sample_items
from salf_async.detectors.robust.kernel import KernelRidge
from salf_async.detectors.sample_weights import find_rewrite_pairs
from salf_async.neural.encoder import DEFAULT_ENCODERS, Encoder
from salf_async.settings import load_settings


def main(directory, sample_divisor):
    dataset = load_dataset("weibo21", load_settings())
    items = sample_items(dataset.items, len(dataset.items) // sample_divisor, 0)
    assert Encoder(DEFAULT_ENCODERS["zh"]).hidden_size  # the download is not timed
    options = {"out": directory / "model", "set": {"cache_dir": directory / "cache"}, "quiet": True}
    for cache_state in ("empty", "full"):
        start_time = time.perf_counter()
        train("robust", items, runs_dir=directory / cache_state, **options)
        seconds = time.perf_counter() - start_time
        label = f"train and score robust, {len(items):,} posts, cache {cache_state}"
        print(f"{label}: {seconds:.1f} s")

    features = np.random.default_rng(0).standard_normal(
        (len(dataset.get_split("train")), 6144), np.float32
    )
    start_time = time.perf_counter()
    KernelRidge.fit(
        features,
        np.sign(features[:, 0]),
        np.arange(len(features)),
        find_rewrite_pairs([]),
        lambda _: None,
    )
    seconds = time.perf_counter() - start_time
    print(f"solve the kernel for {len(features):,} posts: {seconds:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), 1 if "--full" in sys.argv else 20)
