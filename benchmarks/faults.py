"""Check whether transient faults or a server failure change a held-out run's export on Weibo21."""

import tempfile
from pathlib import Path

from benchmarks.harness import SALF_COMMAND, measure_command, sample_uniform_latency
from salf_async.storage.journal import summarize_cost
from tests.helpers.provider import SimulatedProvider
from tests.helpers.support import read_export


def run_and_export(label, provider, *flags):
    """Run until completion, with at most 10 attempts, and return the export."""
    with tempfile.TemporaryDirectory() as runs_directory:
        command = [
            *SALF_COMMAND,
            "run",
            "weibo21",
            "--run-id=r",
            "--budget=1000",
            *provider.flags,
            *flags,
        ]
        attempts = [
            measure_command(command, allowed_exit_codes=(0, 3), SALF_RUNS_DIR=runs_directory)
        ]
        while attempts[-1].exit_code and len(attempts) < 10:
            attempts.append(
                measure_command(command, allowed_exit_codes=(0, 3), SALF_RUNS_DIR=runs_directory)
            )
        cost = summarize_cost(Path(runs_directory, "r/calls.jsonl"))
        seconds = sum(usage.wall_seconds for usage in attempts)
        print(
            f"{label}: {cost['calls']:,} calls, {cost['unsettled_calls']:,} unsettled, "
            f"{len(attempts)} starts, {seconds:.0f} s"
        )
        return read_export(Path(runs_directory, "r"))


with SimulatedProvider(record_requests=False) as provider:
    run_and_export("the whole test split, no latency", provider)
    expected_export = run_and_export("100 items a split, no latency", provider, "--limit=100")
with SimulatedProvider(
    latency=sample_uniform_latency, fault_rate=0.2, record_requests=False
) as provider:
    faulty_export = run_and_export("20% faulty", provider, "--limit=100", "--set=model.timeout=1")
    print("the same export:", faulty_export == expected_export)
with (
    SimulatedProvider(latency=sample_uniform_latency, record_requests=False) as first_server,
    SimulatedProvider(latency=sample_uniform_latency, record_requests=False) as second_server,
):

    def abort_after_2000_calls(_):
        if second_server.ledger["calls"] == 2000:
            second_server.abort_server()

    second_server.reply = abort_after_2000_calls
    failover_export = run_and_export(
        "one of two servers killed",
        first_server,
        "--limit=100",
        f"--set=model.base_url={first_server.url},{second_server.url}",
    )
    print("the same export:", failover_export == expected_export)
