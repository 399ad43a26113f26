"""Time cascade features, domain discovery and selection: python benchmarks/domains.py"""

import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import salf_async as salf
from salf_async.data import load_dataset
from salf_async.detectors.crossdomain.cascades import compute_cascade_features
from salf_async.settings import load_settings
from salf_async.text.domains import compute_domain_memberships


@contextmanager
def print_elapsed_time(label):
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    yield
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    print(f"{label}: {wall_seconds:.2f} s ({cpu_seconds:.2f} s of CPU)")


with print_elapsed_time("Read ced"):
    ced_items = load_dataset("ced", load_settings()).items
repost_count = sum(len(item.cascade.parent) - 1 for item in ced_items)
with print_elapsed_time(f"Cascade features of ced, {repost_count:,} reposts (target: 5 s)"):
    compute_cascade_features(ced_items, 0)

weibo = load_dataset("weibo21", load_settings())
with print_elapsed_time(
    f"Domain discovery on all {len(weibo.items):,} posts of Weibo21 (target: 30 s)"
):
    compute_domain_memberships(weibo.items, 0, use_words=True, use_users=True)

with tempfile.TemporaryDirectory() as directory:
    options = {"runs_dir": directory, "quiet": True}
    with print_elapsed_time("Select 137 posts of Weibo21 by uncertainty, with 548 labels"):
        labelled_items = weibo.get_split("train")[:548]
        salf.select(
            "weibo21", 137, labelled=labelled_items, out=Path(directory, "next.csv"), **options
        )
    with print_elapsed_time("Train and test crossdomain on Weibo21"):
        salf.train("crossdomain", "weibo21", out=Path(directory, "model"), **options)
