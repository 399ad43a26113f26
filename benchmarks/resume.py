"""Kill a run after a million calls, and time its first new request after it resumes."""

import os
import signal
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

from benchmarks.harness import SALF_COMMAND, measure_command
from salf_async.data import load_dataset
from salf_async.data.writer import write_table
from salf_async.settings import load_settings
from tests.helpers.provider import SimulatedProvider

call_count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
posts = islice(cycle(load_dataset("weibo21", load_settings()).items), call_count // 25)
with (
    tempfile.TemporaryDirectory() as temporary_directory,
    SimulatedProvider(record_requests=False) as provider,
):
    data_path = Path(temporary_directory, "posts.jsonl")
    write_table(
        data_path,
        (
            {"text": f"{index} {post.text}", "label": int(post.label)}
            for index, post in enumerate(posts)
        ),
    )
    command = [*SALF_COMMAND, "run", data_path, "--protocol=paper", "--split=all", "--panel=llm"]
    command += ["--budget=10000", "--concurrency=256", *provider.flags]
    process_ids = []

    def kill_at_call_count(_):
        if provider.ledger["calls"] == call_count:
            os.kill(process_ids[0], signal.SIGKILL)

    provider.reply = kill_at_call_count
    initial_usage = measure_command(
        command,
        allowed_exit_codes=[-signal.SIGKILL],
        on_start=process_ids.append,
        SALF_RUNS_DIR=temporary_directory,
    )
    print(f"{call_count:,} calls, then killed: {initial_usage}")
    provider.reply = provider.first_request_at = None
    start_time = time.monotonic()
    resume_usage = measure_command(command, SALF_RUNS_DIR=temporary_directory)
    print(f"first new request after {provider.first_request_at - start_time:.2f} s")
    resumed_call_count = provider.ledger["calls"] - call_count
    print(f"{resumed_call_count:,} more calls and the report: {resume_usage}")
