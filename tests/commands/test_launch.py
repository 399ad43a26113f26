"""What every command shares: its identity, resuming, signals, the log and the awaitable form."""

import asyncio
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import salf_async as api
from salf_async.errors import InputError
from tests.helpers.posts import make_posts, write_csv
from tests.helpers.provider import SimulatedProvider

ITEMS = make_posts(20)


def test_only_used_prompts_affect_the_run_id():
    def get_run_id(prompt=None, **options):
        settings = provider.settings
        if prompt:
            Path(prompt).mkdir(exist_ok=True)
            Path(prompt, f"{prompt}.en.txt").write_text("Other words.")
            settings |= {"prompts": prompt}
        return api.detect("llm", ITEMS, set=settings, quiet=True, **options).id

    with SimulatedProvider() as provider:
        first_id, request_count = get_run_id(), len(provider.requests)
        assert get_run_id("video_describe") == first_id and len(provider.requests) == request_count
        assert get_run_id("single") != first_id and len(provider.requests) > request_count
        assert get_run_id() == first_id
        with pytest.raises(InputError, match=r"prompts\.single"):
            get_run_id("single", run_id=first_id)


def test_run_resumes_from_another_working_directory(monkeypatch, tmp_path):
    write_csv(Path("posts.csv"), make_posts())
    api.detect("ngram", "posts.csv", out="scores.csv", run_id="mine", quiet=True)
    Path("scores.csv").unlink()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert api.resume("../runs/mine", quiet=True).figures["items"] > 0
    assert (tmp_path / "scores.csv").exists() and Path.cwd().name == "elsewhere"


def test_verbose_logs_the_run_item_and_step_of_each_call(capsys):
    with SimulatedProvider() as provider:
        api.detect("llm", ITEMS, set=provider.settings, run_id="mine", verbose=True, limit=1)
    events = [json.loads(line) for line in Path("runs/mine/events.jsonl").read_text().splitlines()]
    (reply,) = [event for event in events if event["event"] == "reply"]
    assert reply["run"] == "mine" and reply["item"] in {item.id for item in ITEMS}
    assert f"step='{reply['step']}'" in capsys.readouterr().err


def test_sigint_is_not_swallowed_by_an_import():
    Path("uninterruptible.py").write_text(
        "import time\n"
        "print('importing', flush=True)\n"
        "try:\n    time.sleep(60)\nexcept BaseException:\n    pass\n"
        "score = lambda texts: [0.5] * len(texts)\n"
    )
    command = [sys.executable, "-m", "salf_async", "detect", "python:uninterruptible:score", "demo"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1] == b"Interrupted.\n" and process.returncode == 130


async def test_commands_can_be_awaited_concurrently():
    results = await asyncio.gather(
        *(api.aio.detect("ngram", make_posts(seed=seed), quiet=True) for seed in range(2))
    )
    assert all(result.figures["accuracy"] > 0.9 for result in results)
    assert "<table" in results[0]._repr_html_()


SCORING_STARTED = threading.Event()


async def score_slowly(texts):
    SCORING_STARTED.set()
    await asyncio.sleep(0.05)
    return [0.5] * len(texts)


async def test_cancelled_task_stops_the_run_resumably():
    options = {"set": {"detectors.python.batch_size": 1}, "run_id": "mine", "concurrency": 1}
    task = asyncio.create_task(
        api.aio.detect(score_slowly, make_posts(2000), split="all", **options)
    )
    await asyncio.to_thread(SCORING_STARTED.wait, 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert json.loads(Path("runs/mine/run.json").read_text())["state"] == "stopped"


def test_video_command_is_not_shadowed_by_its_package():
    from salf_async.video import text_video_alignment

    assert text_video_alignment and callable(api.video)


def test_stopped_run_stores_its_config_and_suggests_a_command_that_finds_it():
    Path("other.toml").write_text('runs_dir = "other runs"')
    data = write_csv("posts.csv", ITEMS)
    with SimulatedProvider() as provider:
        with pytest.raises(api.Stopped, match="salf resume 'other runs/mine'"):
            options = {"set": provider.settings, "config": "other.toml", "run_id": "mine"}
            api.detect("llm", data, budget=0, **options)
        api.resume("other runs/mine", budget=1, quiet=True)
    assert json.loads(Path("other runs/mine/run.json").read_text())["config"] == "other.toml"
