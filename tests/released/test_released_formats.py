"""Run directories and saved detectors of every released format open whole.

`record.py` wrote the archives: format 1 at commit ccdf135, and format 2 at e1fbd4c.
"""

import json
import shutil
from pathlib import Path

import pytest

import salf_async
from salf_async.errors import InputError
from tests.helpers.provider import SimulatedProvider

RUNS = {1: ["finished", "interrupted", "paper", "restyling", "stressed", "hardened"]}
RUNS[2] = [*RUNS[1], "interrupted-without-ids", "compared"]
INTERRUPTED_RUNS = {1: ["interrupted", "restyling"]}
INTERRUPTED_RUNS[2] = [*INTERRUPTED_RUNS[1], "interrupted-without-ids"]
MODELS = {
    1: ["ngram", "respelling", "pipeline", "folding", "disco", "lstm", "crossdomain", "hardened"]
}
MODELS[2] = [*MODELS[1], "calibrated", "certified", "bounded-weights", "bounded-pipeline"]
METRICS = ["items", "flagged", "macro_f1", "accuracy", "recall_fake", "false_alarm_rate", "auc"]

for_each_format = pytest.mark.parametrize("format_version", RUNS)


def parametrize_by_format(parameter, names_by_format):
    cases = [(version, name) for version, names in names_by_format.items() for name in names]
    return pytest.mark.parametrize(("format_version", parameter), cases)


@pytest.fixture(autouse=True)
def expected(isolated, format_version):
    archive_path = Path(__file__).with_name(f"format-{format_version}.tar.xz")
    shutil.unpack_archive(archive_path, filter="data")
    return json.loads(Path("expected.json").read_text())


def is_subset(old, new):
    """Return whether `new` contains every value of `old`. Later releases may add keys."""
    if isinstance(old, dict):
        return all(key in new and is_subset(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_subset, old, new))
    return old == new


def extract_metrics(report):
    return {
        (set_name, detector_name, probe): [metrics[key] for key in METRICS]
        for set_name, evaluation_set in report["cohorts"].items()
        for detector_name, detector in evaluation_set["detectors"].items()
        for probe, metrics in {"clean": detector["clean"], **detector["probes"]}.items()
    }


@parametrize_by_format("run_id", RUNS)
def test_released_run_keeps_its_texts_scores_and_costs(run_id, expected, salf):
    released = expected["runs"][run_id]
    report = json.loads(salf("report", run_id, "--json").stdout)
    assert extract_metrics(report) == extract_metrics(released["report"])
    assert is_subset(released["cost"], report["cost"])
    exports = released["export"], salf("export", run_id).stdout
    assert is_subset(*([json.loads(line) for line in text.split("\n") if line] for text in exports))


@parametrize_by_format("model", MODELS)
def test_released_detector_keeps_its_scores(model, expected):
    detection = salf_async.detect(f"models/{model}", "texts.jsonl", quiet=True).value
    assert detection.p_fake == pytest.approx(expected["scores"][model], abs=1e-5)


@parametrize_by_format("run_id", INTERRUPTED_RUNS)
def test_interrupted_run_resumes_without_repeating_a_journalled_call(run_id, expected, salf):
    released = expected["runs"][run_id]
    with SimulatedProvider() as provider:
        process = salf("resume", run_id, *provider.flags, "--budget", 5, "--json")
    report = json.loads(process.stdout)
    assert not report["partial"]
    assert "the method has changed" in process.stderr and "at most $" in process.stderr
    assert released["requests"]
    assert report["cost"]["calls"] == released["cost"]["calls"] + len(provider.requests)
    # The provider's port has changed, so canary requests check that it serves the same model.
    canary_count = report["cost"]["by_stage"].get("recheck", {"calls": 0})["calls"]
    repeated = [body for body in provider.requests if body["messages"] in released["requests"]]
    assert len(repeated) == canary_count <= 6


@for_each_format
def test_resuming_a_finished_run_sends_no_request(expected):
    with SimulatedProvider() as provider:
        result = salf_async.resume("finished", set=provider.settings, quiet=True)
    assert not provider.requests
    assert extract_metrics(result.report) == extract_metrics(expected["runs"]["finished"]["report"])


@for_each_format
def test_repeating_the_command_of_a_finished_run_keeps_its_results(expected):
    result = salf_async.stress("ngram", "news.jsonl", run_id="stressed", quiet=True)
    assert extract_metrics(result.report) == extract_metrics(expected["runs"]["stressed"]["report"])
    with pytest.raises(InputError, match=r"detector\.name"):
        salf_async.stress("certified", "news.jsonl", run_id="stressed", quiet=True)


@pytest.mark.parametrize("format_version", [2])
def test_repeating_a_finished_comparison_keeps_its_results(expected):
    result = salf_async.compare(["ngram", "certified"], "news.jsonl", run_id="compared", quiet=True)
    assert extract_metrics(result.report) == extract_metrics(expected["runs"]["compared"]["report"])


@for_each_format
def test_released_run_refuses_another_seed():
    with pytest.raises(InputError, match="seed"):
        salf_async.resume("interrupted", seed=1, quiet=True)
