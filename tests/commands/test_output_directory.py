"""`--out` changes only when a run succeeds, and always holds a complete detector."""

import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import salf_async as api
from salf_async.commands import train as train_command
from salf_async.errors import InputError, RuleBroken, Stopped
from salf_async.storage import atomic_files
from salf_async.storage.checksums import compute_checksums
from salf_async.text.ngrams import NgramVectorizer
from tests.helpers.posts import make_posts, write_csv

OUTPUT_DIRECTORY = Path("models/production")
FAILING_RULE = {"train": "accuracy>1", "harden": "clean.accuracy>1"}


def train(seed=0, command="train", **options):
    options |= {"probes": "typos"} if command == "harden" else {}
    data = write_csv(f"{seed}.csv", make_posts(60, seed=seed))
    return getattr(api, command)("ngram", data, out=OUTPUT_DIRECTORY, quiet=True, **options)


def list_names(directory):
    return [path.name for path in Path(directory).iterdir()]


@pytest.fixture
def old_checksums():
    train()
    return compute_checksums(OUTPUT_DIRECTORY)


@pytest.mark.parametrize("command", FAILING_RULE)
def test_broken_rule_keeps_the_old_detector(command, old_checksums):
    with pytest.raises(RuleBroken, match="not saved") as failure:
        train(1, command, require=FAILING_RULE[command])
    assert compute_checksums(OUTPUT_DIRECTORY) == old_checksums
    assert str(OUTPUT_DIRECTORY) not in failure.value.result.report["next_step"]
    train(1, command)
    assert compute_checksums(OUTPUT_DIRECTORY) != old_checksums
    assert list_names(OUTPUT_DIRECTORY.parent) == [OUTPUT_DIRECTORY.name]


def test_stopped_run_keeps_the_old_detector_and_resumes_with_its_rules(old_checksums, monkeypatch):
    def raise_stopped(*_, **__):
        raise Stopped("The budget is spent.")

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(train_command, "run_evaluation", raise_stopped)
        train(1, require="accuracy>1", run_id="candidate")
    assert compute_checksums(OUTPUT_DIRECTORY) == old_checksums
    with pytest.raises(RuleBroken):
        api.resume("candidate", quiet=True)
    assert compute_checksums(OUTPUT_DIRECTORY) == old_checksums
    api.resume("candidate", require="accuracy>=0", quiet=True)
    assert compute_checksums(OUTPUT_DIRECTORY) != old_checksums


def test_junit_file_may_be_written_inside_a_new_output_directory():
    train(require="accuracy>=0", junit=OUTPUT_DIRECTORY / "junit.xml")
    assert (OUTPUT_DIRECTORY / "junit.xml").is_file() and api.load(
        OUTPUT_DIRECTORY
    ).threshold == 0.5


@pytest.mark.parametrize("command", FAILING_RULE)
def test_second_command_on_one_output_directory_is_refused_before_it_starts(command):
    run_evaluation = train_command.run_evaluation

    async def start_second_command(*arguments, **options):
        patch.undo()
        with pytest.raises(InputError, match="Another command is writing"):
            train(1, command, run_id="second")
        return await run_evaluation(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train_command, "run_evaluation", start_second_command)
        train(run_id="first")
    assert list_names("runs") == ["first"]


def test_dry_run_creates_nothing():
    train(dry_run=True)
    assert not OUTPUT_DIRECTORY.parent.exists()


@pytest.mark.parametrize("umask", [0o022, 0o007])
def test_saved_files_have_the_mode_of_the_umask(umask):
    previous_umask = os.umask(umask)
    try:
        api.train("certified", make_posts(60), out=OUTPUT_DIRECTORY, quiet=True)
    finally:
        os.umask(previous_umask)
    saved_files = [path for path in Path().rglob("*.safetensors") if path.is_file()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in saved_files} == {0o666 & ~umask}


# Copies the parent directory before each file system operation: the states that a kill can leave.
SNAPSHOT_SCRIPT = """
import itertools, json, shutil, sys
from pathlib import Path
from salf_async.storage import atomic_files

if not json.loads(sys.argv[1]):
    atomic_files._exchange_paths = lambda *_: False
counter, copying = itertools.count(), []

def take_snapshot(event, arguments):
    if event in ("os.rename", "os.remove", "os.rmdir") and not copying:
        copying.append(True)
        shutil.copytree("models", f"snapshots/{next(counter):03}")
        copying.clear()

sys.addaudithook(take_snapshot)
with atomic_files.write_atomically(Path("models/production")) as temporary_path:
    shutil.copytree("new", temporary_path)
"""


@pytest.mark.parametrize("can_exchange", [True, False])
def test_kill_at_any_step_leaves_a_complete_detector(can_exchange):
    texts, expected_scores = [item.text for item in make_posts(4, seed=9)], []
    for seed in (1, 0):
        train(seed)
        expected_scores.append(api.load(OUTPUT_DIRECTORY).compute_scores(texts).p_fake.tolist())
        if seed:
            shutil.copytree(OUTPUT_DIRECTORY, "new")
    subprocess.run([sys.executable, "-c", SNAPSHOT_SCRIPT, json.dumps(can_exchange)], check=True)
    models = [snapshot / OUTPUT_DIRECTORY.name for snapshot in sorted(Path("snapshots").iterdir())]
    for model in models:
        assert api.load(model).compute_scores(texts).p_fake.tolist() in expected_scores
    assert all(model.is_dir() for model in models) == can_exchange
    for model in models[:3]:  # the next command cleans up, even if it saves nothing
        with pytest.raises(RuleBroken):
            api.train("ngram", "0.csv", out=model, require="accuracy>1", quiet=True)
        assert list_names(model.parent) == [model.name]
        assert api.load(model).compute_scores(texts).p_fake.tolist() in expected_scores


def test_temporary_directory_of_a_killed_process_with_the_same_id_is_replaced():
    Path(f".part-{os.getpid()}-model").mkdir()
    with atomic_files.write_atomically(Path("model")) as temporary_path:
        temporary_path.mkdir()
    assert list_names(".") == ["model"]


def test_detector_that_is_replaced_while_it_loads_is_not_a_mix_of_both(monkeypatch):
    train()
    load_ngrams = NgramVectorizer.load

    def replace_then_load(directory):
        monkeypatch.setattr(NgramVectorizer, "load", load_ngrams)
        train(1)
        return load_ngrams(directory)

    monkeypatch.setattr(NgramVectorizer, "load", replace_then_load)
    texts = [item.text for item in make_posts(4, seed=9)]
    assert api.load(OUTPUT_DIRECTORY).results(texts) == api.load(OUTPUT_DIRECTORY).results(texts)
