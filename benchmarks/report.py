"""Time the report of a typical stress test, of a million scores, and of 500 MB of results."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from salf_async.items import Item, Label
from salf_async.storage.results import ResultStore
from salf_async.storage.run_directory import FORMAT_VERSION, RESULTS_FILE, write_manifest

# Each case runs in its own process, which prints its duration and its peak memory.
MEASUREMENT_SCRIPT = """
import pathlib, sys, time
start_time = time.perf_counter()
from salf_async import report
report.write_report(pathlib.Path(sys.argv[1]))
peak_kb = pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(f"{time.perf_counter() - start_time:.2f} s, {int(peak_kb) // 1024} MB")
"""


def write_synthetic_run(
    run_directory: Path, item_count: int, probe_count: int, batch_size: int, text: str
) -> None:
    rng = np.random.default_rng(0)
    items = [
        Item(f"row-{index}", "", Label(index % 2), domain=f"d{index % 9}")
        for index in range(item_count)
    ]
    manifest = {"format": FORMAT_VERSION, "command": "stress", "identity": {}, "created": ""}
    write_manifest(run_directory, manifest | {"state": "done"})
    results, probe_names = (
        ResultStore(run_directory / RESULTS_FILE),
        [f"probe-{index}" for index in range(probe_count)],
    )
    probe_plans = [{"name": name, "against": None, "gated": False} for name in probe_names]
    plan = {
        "kind": "plan",
        "cohort": "test",
        "data": "drawn",
        "split": "test",
        "probes": probe_plans,
    }
    results.add_plan(plan | {"detectors": {"drawn": 0.5}}, items, store_texts=False)
    for name in ("clean", *probe_names):
        rewrite_fields = {"probe": name, "status": "done", "text": text, "queries": 0}
        for start in range(0, item_count, batch_size):
            ids = [item.id for item in items[start : start + batch_size]]
            scores = {"detector": "drawn", "probe": name, "ids": ids, "abstained": []}
            scores["p_fake"] = rng.random(len(ids))
            rewrites = [rewrite_fields | {"id": item_id} for item_id in ids if name != "clean"]
            results.add_batch(f"{name}/{start}", "test", rewrites, [scores])
    results.log.close()


CASES = {
    "2,000 items, 7 probes, 9 domains": (2_000, 7, 500, "word " * 60),
    "100,000 scores": (100_000, 0, 20_000, ""),
    "1,000,000 scores": (1_000_000, 0, 20_000, ""),
    "10,000 items, 500 MB of results": (10_000, 1, 1, "word " * 10_000),
}
for title, case in CASES.items():
    with tempfile.TemporaryDirectory() as temporary_directory:
        write_synthetic_run(Path(temporary_directory), *case)
        print(f"report, {title}: ", end="", flush=True)
        subprocess.run([sys.executable, "-c", MEASUREMENT_SCRIPT, temporary_directory], check=True)
