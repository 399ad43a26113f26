"""Measure the overhead of many large earlier runs on a small run that reuses their responses.

python -m benchmarks.reuse [RUNS] [CALLS IN EACH]
"""

import random
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import SALF_COMMAND, measure_command
from salf_async.storage.journal import Journal
from salf_async.storage.log import iter_records
from tests.helpers.provider import SimulatedProvider

run_count, calls_per_run = map(int, sys.argv[1:] or (10, 100_000))
with (
    tempfile.TemporaryDirectory() as directory,
    SimulatedProvider(record_requests=False) as provider,
):

    def measure_detection(label, limit):
        initial_call_count = provider.ledger["calls"]
        command = [
            *SALF_COMMAND,
            "detect",
            "debate",
            "weibo21",
            f"--limit={limit}",
            *provider.flags,
        ]
        usage = measure_command(
            command, SALF_RUNS_DIR=f"{directory}/runs", SALF_CACHE_DIR=f"{directory}/cache"
        )
        print(f"{label}: {usage}; {provider.ledger['calls'] - initial_call_count:,} calls sent")

    measure_detection("100 debates, no earlier run", 100)
    (first_run_directory,) = Path(directory, "runs").glob("detect-*")
    response = next(
        record for record in iter_records(first_run_directory / "calls.jsonl") if "paid" in record
    )
    del response["sum"], response["key"]
    rng = random.Random(0)
    for index in range(run_count):
        run_directory = first_run_directory.with_name(f"large-{index}")
        run_directory.mkdir()
        shutil.copy(first_run_directory / "run.json", run_directory)
        journal = Journal(run_directory / "calls.jsonl", print)
        for _ in range(calls_per_run):
            key = rng.randbytes(12).hex()
            journal.record_reservation(key.encode(), 0.001)
            journal.record_response(key.encode(), response | {"like": key[:16]})
        journal.log.close()
    measure_detection(
        f"101 debates, beside {run_count} runs of {calls_per_run:,} calls not yet indexed", 101
    )
    measure_detection("102 debates, beside the same runs", 102)
