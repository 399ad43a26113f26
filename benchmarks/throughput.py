"""Compare a whole `salf run` process with other clients that send the same requests.

python -m benchmarks.throughput [--only salf] [--concurrency 1024] [--scheme http]
"""

import argparse
import ssl
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import orjson
import trustme

import salf_async
from benchmarks.harness import SALF_COMMAND, measure_command, sample_uniform_latency
from salf_async.llm.sender import RequestSender
from salf_async.runtime.scheduler import current_priority
from tests.helpers.provider import API_KEY, SimulatedProvider

CLIENTS = ["salf", "lm-deluge", "lm-deluge-wal", "openai-sdk"]
RUN_SETTINGS = {"salf.protocol": "paper", "salf.rounds": 1, "salf.panel": "llm", "budget": 1000}


def record_workload(directory):
    """Write a run's requests to a file in `directory` for `peers/replay.py`; return its path.

    Each line holds one item's waves. A wave is a list of requests that were in flight together.
    """
    waves_by_item, in_flight_counts, original_send = (
        defaultdict(list),
        defaultdict(int),
        RequestSender.send_call,
    )

    priorities = {}  # holds references, so that no two items get the same `id()`

    async def send_and_record(self, call):
        item_key = id(priorities.setdefault(id(current_priority.get()), current_priority.get()))
        if not in_flight_counts[item_key]:
            waves_by_item[item_key].append([])
        wave = waves_by_item[item_key][-1]
        in_flight_counts[item_key] += 1
        try:
            return await original_send(self, call)
        finally:
            wave.append(orjson.Fragment(call.body))
            in_flight_counts[item_key] -= 1

    with (
        SimulatedProvider(record_requests=False) as provider,
        patch.object(RequestSender, "send_call", send_and_record),
    ):
        salf_async.run(
            "weibo21", set=provider.settings | RUN_SETTINGS, runs_dir=directory, quiet=True
        )
    path = directory / "workload.jsonl"
    path.write_bytes(b"".join(orjson.dumps(waves) + b"\n" for waves in waves_by_item.values()))
    return path


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--only", nargs="+", default=CLIENTS)
    parser.add_argument("--concurrency", nargs="+", type=int, default=[256, 1024])
    parser.add_argument("--scheme", nargs="+", default=["http", "https"])
    parser.add_argument("--peers", default=Path(sys.prefix, "peers/bin/python"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        workload_path = record_workload(directory) if arguments.only != ["salf"] else None
        authority, ssl_context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(ssl_context)
        authority.cert_pem.write_to_path(directory / "ca.pem")
        for scheme in arguments.scheme:
            server_ssl_context = ssl_context if scheme == "https" else None
            with SimulatedProvider(
                latency=sample_uniform_latency, ssl=server_ssl_context, record_requests=False
            ) as provider:
                for concurrency in arguments.concurrency:
                    for client in arguments.only:
                        client_directory = Path(tempfile.mkdtemp(dir=directory))
                        command = [*SALF_COMMAND, "run", "weibo21", f"--concurrency={concurrency}"]
                        command += [
                            *provider.flags,
                            *(f"--set={key}={value}" for key, value in RUN_SETTINGS.items()),
                        ]
                        if client != "salf":
                            script = Path(__file__).parent / "peers/replay.py"
                            command = [arguments.peers, script, client, provider.url]
                            command += [concurrency, workload_path, client_directory]
                        initial_call_count = provider.ledger["calls"]
                        usage = measure_command(
                            command,
                            OPENAI_API_KEY=API_KEY,
                            SSL_CERT_FILE=directory / "ca.pem",
                            SALF_RUNS_DIR=client_directory,
                        )
                        call_count = provider.ledger["calls"] - initial_call_count
                        print(
                            f"{scheme:5} {concurrency:5} in flight  {client:14} "
                            f"{call_count:,} calls  "
                            f"{1000 * usage.cpu_seconds / call_count:.3f} ms CPU a call  "
                            f"{call_count / usage.wall_seconds:,.0f} calls/s  "
                            f"{usage.peak_megabytes:.0f} MB",
                            flush=True,
                        )


if __name__ == "__main__":
    main()
