"""Compare two single-threaded Dask workers with one, scoring with a transformer.

The model classifies sentiment, since only its speed is measured. Times include worker start-up.
"""

import tempfile
import time

import numpy as np

from salf_async import detect

MODEL = "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SETTINGS = {"detectors.hf": {"fake_label": "NEGATIVE", "max_tokens": 128, "batch_size": 8}}
ARTICLE_COUNT = 300


def time_detection(cluster, limit):
    with tempfile.TemporaryDirectory() as runs_directory:
        options = {"runs_dir": runs_directory, "set": SETTINGS, "split": "all", "quiet": True}
        start_time = time.perf_counter()
        result = detect(MODEL, "isot-sample", limit=limit, cluster=cluster, **options)
        return time.perf_counter() - start_time, result.value.p_fake


def main():
    time_detection(None, 2)  # downloads the model and imports PyTorch
    (one_worker_seconds, one_worker_scores), (two_worker_seconds, two_worker_scores) = (
        time_detection(f"local:{worker_count}", ARTICLE_COUNT) for worker_count in (1, 2)
    )
    print(f"{ARTICLE_COUNT} articles, one worker: {one_worker_seconds:.1f} s")
    speedup = one_worker_seconds / two_worker_seconds
    print(
        f"{ARTICLE_COUNT} articles, two workers: {two_worker_seconds:.1f} s, {speedup:.2f}x as fast"
    )
    max_difference = np.abs(one_worker_scores - two_worker_scores).max()
    print(f"largest difference between their scores: {max_difference:.1g}")


if __name__ == "__main__":
    main()
