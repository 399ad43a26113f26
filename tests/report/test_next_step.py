"""The suggested command runs with the settings of the run that suggests it."""

import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salf_async
from salf_async.cli.common import parse_assignment
from salf_async.cli.select import format_next_steps
from salf_async.report import write_report
from salf_async.report.loading.run_reader import read_run
from salf_async.report.metrics.command_flags import create_flags
from tests.helpers.stored_runs import (
    build_report_from_scores,
    create_probe_plan,
    create_scores,
    store_scores,
)
from tests.helpers.support import write_news_dataset

BROKEN_SCORES = {"d": {"clean": create_scores(90, 5), "p": create_scores(9, 5)}}
ARGUMENTS = {"detector": "http", "data": "news.csv"}


def get_arguments(report):
    return shlex.split(report["next_step"].partition(": salf ")[2])


def test_next_command_keeps_the_config_and_overriding_flags():
    Path("my settings.toml").write_text("[detectors.ngram]\nrespell = true\n")
    result = salf_async.train(
        "ngram",
        write_news_dataset(Path("news.jsonl")),
        out="model",
        config="my settings.toml",
        seed=3,
        runs_dir="other runs",
        quiet=True,
    )
    assert get_arguments(result.report) == [
        *("stress", "model", "news.jsonl", "--config", "my settings.toml"),
        *("--seed", "3", "--set", "runs_dir=other runs"),
    ]


def test_settings_of_a_deleted_config_become_flags():
    stored_settings = {"detectors": {"http": {"url": "http://127.0.0.1/a?b=1&c=2"}}, "limit": 5}
    manifest = {"arguments": ARGUMENTS, "settings": stored_settings, "config": "deleted.toml"}
    assert get_arguments(
        build_report_from_scores(BROKEN_SCORES, [create_probe_plan("p")], manifest=manifest)
    ) == [
        *("harden", "http", "news.csv", "--set", "detectors.http.url=http://127.0.0.1/a?b=1&c=2"),
        *("--out", "hardened"),
    ]


@pytest.mark.parametrize(
    "options",
    [{"api_key": "hunter2hunter2"}, {"auth": {"user": "hunter2"}}, {"url": "x://a:hunter2@b"}],
)
def test_next_command_contains_no_secret(options):
    manifest = {"arguments": ARGUMENTS, "settings": {"detectors": {"mine": options}}}
    next_step = build_report_from_scores(
        BROKEN_SCORES, [create_probe_plan("p")], manifest=manifest
    )["next_step"]
    assert "hunter2" not in next_step and "=VALUE" in next_step


def test_resume_command_uses_the_path_of_a_run_outside_runs_dir():
    directory = store_scores(BROKEN_SCORES, [create_probe_plan("p")], manifest={"state": "stopped"})
    directory = directory.rename(Path("moved run").resolve())
    assert get_arguments(write_report(directory)) == ["resume", str(directory)]


def test_training_command_after_select_keeps_the_settings():
    result = salf_async.select("demo", count=2, selector="random", seed=3, quiet=True)
    assert "--seed 3 --use-all" in format_next_steps(result, "demo", [])


TEXT = st.text("ab1 .=\"'$\n\x7fé", max_size=6) | st.sampled_from(["true", "inf", "nan"])
VALUES = st.recursive(
    TEXT | st.booleans() | st.integers(-9, 9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a.b"), inner, min_size=1),
    max_leaves=3,
)


@settings(max_examples=30)
@given(VALUES)
def test_setting_round_trips_through_the_shell_and_the_parser(value):
    manifest = {"settings": {"probes": {"mine": {"option": value}}}}
    run = read_run(store_scores({"d": {"clean": [0.9, 0.1]}}, manifest=manifest))
    _, assignment = shlex.split(create_flags(run))
    assert parse_assignment(assignment) == ("probes.mine.option", value)
