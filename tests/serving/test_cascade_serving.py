"""A saved cascade in `load`, `serve` and `detect`, against the simulated provider."""

from contextlib import closing

import httpx
import pytest

import salf_async as api
from salf_async.errors import Stopped
from salf_async.llm import supervised_sender
from tests.detectors.test_cascade_detector import ITEMS, TEST, get_options, reply_with_label
from tests.helpers.provider import SimulatedProvider, create_error_response
from tests.helpers.serving import start_server

TEXTS = [item.text for item in TEST]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cascade")
    with SimulatedProvider(reply_with_label) as provider:
        options = get_options(provider, {"cache_dir": directory / "cache"})
        runs_dir, out = directory / "runs", directory / "model"
        return api.train("cascade", ITEMS, out=out, runs_dir=runs_dir, **options).value


@pytest.fixture
def provider():
    with SimulatedProvider(reply_with_label) as simulated_provider:
        yield simulated_provider


def get_stages(rows):
    return [row["stage"] for row in rows]


def test_cascade_falls_back_in_an_outage_and_recovers(model_directory, provider, monkeypatch):
    monkeypatch.setattr(supervised_sender, "RETRY_SECONDS", 0.0)
    monkeypatch.setattr(supervised_sender, "INITIAL_COOLDOWN", 1e-9)
    with closing(api.load(model_directory, set=provider.settings)) as classifier:
        provider.reply = lambda _: create_error_response(500, "Internal error")
        outage_rows = classifier.results(TEXTS)
        provider.reply = reply_with_label
        rows = classifier.results(TEXTS)
    assert all(row["verdict"] and row["reason"] is None for row in outage_rows)
    assert set(get_stages(rows)) == {"local", "llm"}
    assert get_stages(outage_rows) == [row["stage"].replace("llm", "fallback") for row in rows]
    assert all(bool(row["reason"]) == (row["stage"] == "llm") for row in rows)


def test_server_without_budget_answers_locally(model_directory, provider):
    with start_server(model_directory, *provider.flags, "--budget=0") as url:
        rows = httpx.post(f"{url}/score", json={"texts": TEXTS}, timeout=60).json()["results"]
    assert set(get_stages(rows)) == {"local", "fallback"}
    assert not provider.requests


def test_detect_stops_at_the_budget_and_resumes_with_stages(model_directory, provider):
    options = {"set": provider.settings, "run_id": "scores", "quiet": True}
    with pytest.raises(Stopped, match="budget"):
        api.detect(model_directory, TEXTS, budget=0.001, **options)
    result = api.detect(model_directory, TEXTS, budget=10, **options)
    stages = get_stages(result.value.rows())
    assert set(stages) == {"local", "llm"}
    assert result.figures["escalation_rate"] == stages.count("llm") / len(TEXTS)
    assert len(provider.requests) == stages.count("llm")
    assert list(result.value.to_frame())[-2:] == ["stage", "reason"]
