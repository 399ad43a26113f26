"""Crashes, signals and faults lose nothing, and change no result."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import salf_async
from salf_async.storage.journal import summarize_cost
from salf_async.storage.log import iter_records
from tests.helpers.provider import API_KEY, SimulatedProvider, create_error_response, get_prompt
from tests.helpers.support import read_export, write_news_dataset

CANARY_REQUEST_COUNT = 6  # journalled requests that are sent again to a new address
SALF_SETTINGS = {"salf.panel": "llm", "salf.confidence": 0.01}  # so that a playbook is kept


@pytest.fixture
def data_path():
    return write_news_dataset(Path("news.jsonl"), 6)


def run_salf(data_path, provider, **options):
    settings = provider.settings | SALF_SETTINGS | options.pop("set", {})
    return salf_async.run(data_path, set=settings, quiet=True, **options)


@pytest.fixture
def reference_result(data_path):
    with SimulatedProvider() as provider:
        return run_salf(data_path, provider, run_id="unbroken")


def start_process(data_path, provider, *flags, **options):
    settings = [f"--set={key}={value}" for key, value in SALF_SETTINGS.items()]
    command = [sys.executable, "-m", "salf_async", "run", data_path, "--run-id=x", *provider.flags]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    return subprocess.Popen([*command, *settings, *flags], **pipes, **options)


def collect_test_towns(provider):
    words = (word for body in provider.requests for word in get_prompt(body).split())
    return {word for word in words if "testford" in word}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("concurrency", [1, 256])
def test_run_killed_twenty_times_gives_the_same_export(data_path, reference_result, concurrency):
    rng, call_count = random.Random(concurrency), reference_result.report["cost"]["calls"]
    with SimulatedProvider() as provider:
        for _ in range(20):
            kill_after_count = len(provider.requests) + rng.randint(1, call_count // 25)
            process = start_process(data_path, provider, f"--concurrency={concurrency}")
            provider.reply = lambda _, kill_after_count=kill_after_count, process=process: (
                process.kill() if len(provider.requests) >= kill_after_count else None
            )
            process.communicate()
            assert process.returncode == -signal.SIGKILL
        provider.reply = None
        result = run_salf(data_path, provider, run_id="x")
        assert read_export(result.folder) == read_export(reference_result.folder)

        cost, request_count = result.report["cost"], len(provider.requests)
        assert cost["calls"] == call_count
        assert call_count < request_count <= call_count + cost["unsettled_calls"]
        assert cost["usd"] <= provider.ledger["usd"] <= cost["usd"] + cost["unsettled_usd"]
        answered_keys = set()
        for line in iter_records(result.folder / "calls.jsonl"):
            assert line["key"] not in answered_keys  # nothing is sent once its reply is journalled
            answered_keys |= {line["key"]} if "paid" in line else set()

        run_salf(data_path, provider, run_id="x")
        assert len(provider.requests) == request_count


def test_provider_faults_do_not_change_the_export(data_path, reference_result):
    with SimulatedProvider(fault_rate=0.2) as provider:
        result = run_salf(
            data_path, provider, run_id="faulty", set={"model.timeout": 0.5, "attempts": 20}
        )
    assert read_export(result.folder) == read_export(reference_result.folder)
    cost = result.report["cost"]
    assert cost["unsettled_calls"] > 0
    assert cost["usd"] <= provider.ledger["usd"] + 1e-9 <= cost["usd"] + cost["unsettled_usd"]


def test_replicas_partition_items_and_survive_a_lost_server(data_path, reference_result):
    with SimulatedProvider() as first, SimulatedProvider() as second:
        replicas = {"model.base_url": [first.url, second.url]}
        run_salf(data_path, first, run_id="whole", set=replicas | {"salf.learn": 0})
        towns = [collect_test_towns(provider) for provider in (first, second)]
        assert towns[0] and towns[1] and not towns[0] & towns[1]

        last_request_count = len(second.requests) + 50
        second.reply = lambda _: (
            second.abort_server() if len(second.requests) == last_request_count else None
        )
        result = run_salf(data_path, first, run_id="rest", set=replicas)
    assert len(second.requests) == last_request_count
    assert read_export(result.folder) == read_export(reference_result.folder)


def test_corrupt_journal_line_is_reported_and_only_its_call_is_repeated(
    data_path, reference_result, salf
):
    journal_path, expected = (
        reference_result.folder / "calls.jsonl",
        read_export(reference_result.folder),
    )
    lines = journal_path.read_bytes().splitlines(keepends=True)
    line_index = next(
        index for index, line in enumerate(lines) if b'"debate/test-3/verdict"' in line
    )
    lines[line_index] = lines[line_index].replace(b"As argued", b"As arguEd")
    journal_path.write_bytes(b"".join(lines) + b'{"sum":"torn')
    (reference_result.folder / "results.jsonl").unlink()
    with SimulatedProvider() as provider:
        resumed = salf("run", "--run-id", "unbroken", f"--set=model.base_url={provider.url}")
    assert f"calls.jsonl, line {line_index + 1}, is damaged" in resumed.stderr
    assert len(provider.requests) == 1 + CANARY_REQUEST_COUNT
    assert read_export(reference_result.folder) == expected


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_lets_in_flight_calls_finish(data_path, signal_number):
    with SimulatedProvider(latency=lambda _: 0.3) as provider:
        process = start_process(data_path, provider)
        wait_until(lambda: provider.in_flight_count)
        process.send_signal(signal_number)
        assert "salf run --run-id x" in process.communicate()[1]
    assert process.returncode == 130
    cost = summarize_cost(Path("runs/x/calls.jsonl"))
    assert (cost["calls"], cost["unsettled_calls"]) == (provider.ledger["calls"], 0)
    assert json.loads(Path("runs/x/report.json").read_text())["partial"]


def test_second_process_is_refused_and_second_signal_exits_immediately(data_path):
    with SimulatedProvider(reply=lambda _: "stall") as provider:
        process = start_process(data_path, provider)
        wait_until(lambda: provider.requests)
        with pytest.raises(salf_async.InputError, match="Another process is working on run 'x'"):
            run_salf(data_path, provider, run_id="x")
        process.send_signal(signal.SIGINT)
        wait_until(lambda: "Finishing" in process.stderr.readline())
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode == 130


def test_full_disk_stops_the_run_resumably(data_path, reference_result):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    with SimulatedProvider() as provider:
        process = start_process(data_path, provider, preexec_fn=limit_file_size)
        message = process.communicate()[1]
        assert process.returncode == 3
        assert message.count("Free some disk space") == 1 and "Traceback" not in message
        result = run_salf(data_path, provider, run_id="x")
    assert read_export(result.folder) == read_export(reference_result.folder)
    cost = result.report["cost"]
    assert provider.ledger["usd"] <= cost["usd"] + cost["unsettled_usd"] + 1e-9


def test_invalid_api_key_is_reported_once_and_never_written(data_path, salf, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with SimulatedProvider(
        reply=lambda _: create_error_response(401, f"Incorrect API key provided: {API_KEY}")
    ) as provider:
        rejected = salf("run", data_path, "--run-id=x", *provider.flags, code=3)
        assert rejected.stderr.count("Incorrect API key") == 1
        assert "OPENAI_API_KEY" in rejected.stderr
        assert f"Bearer {API_KEY}" in provider.last_request_head
        provider.reply = None
        resumed = salf("run", "--run-id=x")
    files = [path.read_bytes() for path in Path("runs").rglob("*") if path.is_file()]
    printed = rejected.stdout + rejected.stderr + resumed.stdout + resumed.stderr
    assert API_KEY not in printed and not any(API_KEY.encode() in content for content in files)


def test_unreachable_endpoint_stops_the_run_at_no_cost(data_path):
    with SimulatedProvider() as provider:
        pass
    with pytest.raises(salf_async.Stopped, match=f"Every call to {provider.url} fails"):
        run_salf(data_path, provider, run_id="x")
    assert summarize_cost(Path("runs/x/calls.jsonl"))["unsettled_calls"] == 0


def test_changed_setting_is_refused_and_reuse_copies_responses(data_path, reference_result):
    with SimulatedProvider() as provider:
        with pytest.raises(salf_async.InputError, match=r"salf\.rounds: was 2, now 1"):
            run_salf(data_path, provider, run_id="unbroken", rounds=1)
        run_salf(
            data_path, provider, run_id="unbroken", concurrency=3, budget=7, set={"model.rpm": 99}
        )
        reused = run_salf(data_path, provider, run_id="copy", reuse="unbroken")
    assert len(provider.requests) == 2 * CANARY_REQUEST_COUNT
    assert reused.report["cost"]["usd"] == reused.report["cost"]["by_stage"]["recheck"]["usd"]
    assert read_export(reused.folder) == read_export(reference_result.folder)


def test_failing_item_blocks_learning_until_it_is_skipped(data_path):
    def fail_one_item(body):
        return create_error_response(500, "Oops") if "trainfordx " in get_prompt(body) else None

    with SimulatedProvider(reply=fail_one_item) as provider:
        with pytest.raises(salf_async.Stopped, match="1 of 6 items are still to retry") as stopped:
            run_salf(data_path, provider, set={"attempts": 2})
        assert (
            stopped.value.partial.report["cohorts"]["test"]["detectors"]["debate"]["clean"]["items"]
            == 6
        )
        assert "distil" not in stopped.value.partial.report["cost"]["by_stage"]
        result = run_salf(data_path, provider, set={"attempts": 2}, skip_failed=True)
    assert "distil" in result.report["cost"]["by_stage"]


async def test_run_starts_inside_a_running_event_loop(data_path):
    with SimulatedProvider() as provider:
        assert (
            run_salf(data_path, provider, limit=2).report["cost"]["calls"]
            == provider.ledger["calls"]
        )
