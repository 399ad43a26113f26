"""Detectors that call an LLM, outside a run, against the simulated provider."""

import asyncio
import csv
import io
import json
import pickle
from contextlib import closing
from pathlib import Path

import httpx
import pytest

import salf_async as api
from salf_async.errors import InputError
from salf_async.llm import supervised_sender
from salf_async.serving.application import Application
from salf_async.serving.classifier import Classifier, load_scoring_settings
from salf_async.serving.stream import score_stream
from tests.helpers.posts import make_posts
from tests.helpers.provider import API_KEY, SimulatedProvider, create_error_response, get_prompt

TEXTS = [f"The ferry to island {number} resumes on Monday." for number in range(40)]


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setattr(supervised_sender, "RETRY_SECONDS", 0.0)
    with SimulatedProvider() as simulated_provider:
        yield simulated_provider


@pytest.fixture
def create_classifier(provider):
    classifiers = []

    def create_instance(spec="llm", budget=None, overrides=()):
        settings = load_scoring_settings(None, budget, provider.settings | dict(overrides))
        classifiers.append(Classifier(spec, settings))
        return classifiers[-1]

    yield create_instance
    for classifier in classifiers:
        classifier.close()


def get_verdicts(classifier, texts):
    return [row["verdict"] for row in classifier.results(texts)]


@pytest.mark.parametrize("spec", ["llm", "debate"])
def test_repeated_text_is_billed_once_at_any_index_and_after_a_restart(
    provider, create_classifier, spec
):
    first, second = TEXTS[:2]
    rows = create_classifier(spec).results([first, "", second, first])
    call_count = provider.ledger["calls"]
    assert call_count == 2 * {"llm": 1, "debate": 9}[spec]
    assert (rows[0], rows[0]["reason"], rows[1]["verdict"]) == (rows[3], "As argued.", None)
    assert create_classifier(spec, budget=0).results([second, first]) == [rows[2], rows[0]]
    assert provider.ledger["calls"] == call_count


def test_budget_is_shared_and_survives_a_restart_until_it_is_raised(provider, create_classifier):
    classifiers = [create_classifier(budget=0.003), create_classifier(budget=0.003)]
    futures = [classifiers[index % 2].submit_results([text]) for index, text in enumerate(TEXTS)]
    verdicts = [future.result()[0]["verdict"] for future in futures]
    assert any(verdicts)
    restarted = create_classifier(budget=0.003)
    assert None in get_verdicts(restarted, TEXTS)
    assert restarted.spent_usd == pytest.approx(provider.ledger["usd"])
    assert provider.ledger["usd"] <= 0.003
    assert all(get_verdicts(create_classifier(budget=10), TEXTS))


@pytest.mark.parametrize(
    "fault",
    [
        create_error_response(500, "Internal error"),
        create_error_response(401, f"Incorrect API key: {API_KEY}"),
        create_error_response(429, "Slow down", headers={"retry-after": "60"}),
        "reset",
        "stall",
        "No JSON.",
    ],
)
def test_detector_abstains_in_an_outage_and_recovers_after_it(
    provider, create_classifier, monkeypatch, capsys, fault
):
    monkeypatch.setattr(supervised_sender, "INITIAL_COOLDOWN", 1e-9)
    classifier = create_classifier(budget=1, overrides={"model.timeout": 0.5})
    provider.reply = lambda _: fault
    assert [get_verdicts(classifier, TEXTS[:4]) for _ in range(2)] == [[None] * 4] * 2
    provider.reply = None
    assert any(all(get_verdicts(classifier, TEXTS[:4])) for _ in range(5))
    assert API_KEY not in capsys.readouterr().err


def test_no_call_is_sent_during_the_cooldown(provider, create_classifier, monkeypatch, capsys):
    monkeypatch.setattr(supervised_sender, "INITIAL_COOLDOWN", 3600.0)
    classifier = create_classifier()
    cached_rows = classifier.results(TEXTS[:1])
    provider.reply = lambda _: create_error_response(503, "Unavailable")
    assert [get_verdicts(classifier, [text]) for text in TEXTS[1:10]] == [[None]] * 9
    assert len(provider.requests) == 1 + 3
    assert classifier.results(TEXTS[:1]) == cached_rows
    assert capsys.readouterr().err.count("LLM calls are suspended") == 1


def test_unreachable_provider_costs_nothing(create_classifier):
    with SimulatedProvider() as stopped_provider:
        overrides = stopped_provider.settings
    classifier = create_classifier(overrides=overrides)
    assert get_verdicts(classifier, TEXTS) == [None] * len(TEXTS)
    assert classifier.spent_usd == pytest.approx(0)


async def test_stalled_call_does_not_block_another_request(provider, create_classifier):
    provider.reply = lambda body: "stall" if "Stalled" in get_prompt(body) else None
    transport = httpx.ASGITransport(Application(create_classifier(), None).asgi)
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        stalled = asyncio.create_task(client.post("/score", json={"texts": ["Stalled post."]}))
        response = await client.post("/score", json={"texts": TEXTS[:1]})
        assert response.json()["results"][0]["reason"] == "As argued."
        assert not stalled.done()
        provider.loop.call_soon_threadsafe(provider.abort_server)
        assert (await stalled).json()["results"][0]["verdict"] is None


def test_stream_scores_lines_concurrently_and_writes_them_in_order(provider, create_classifier):
    provider.latency = lambda generator: generator.uniform(0.02, 0.1)
    classifier, sink = create_classifier(), io.BytesIO()
    score_stream(classifier, io.BytesIO("\n".join(TEXTS).encode()), sink)
    expected = [{"id": index} | row for index, row in enumerate(classifier.results(TEXTS), 1)]
    assert list(map(json.loads, sink.getvalue().splitlines())) == expected
    assert provider.max_in_flight > 1


def test_ledger_holds_neither_the_text_nor_the_key(create_classifier):
    create_classifier().results(TEXTS[:3])
    content = b"".join(path.read_bytes() for path in Path().rglob("*") if path.is_file())
    assert b"As argued." in content
    assert b"ferry" not in content
    assert API_KEY.encode() not in content


def test_missing_key_is_reported_at_load(create_classifier):
    with pytest.raises(InputError, match="MISSING_API_KEY"):
        create_classifier(overrides={"model.api_key_env": "MISSING_API_KEY"})


async def test_saved_detector_loads_with_a_config_in_a_running_event_loop(provider, capsys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in provider.settings.items()]
    Path("model.toml").write_text("\n".join(lines))
    api.train("llm", make_posts()[:40], out="model", config="model.toml", quiet=True)
    with closing(api.load("model", config="model.toml", budget=2)) as classifier:
        assert "$0.0000 of $2 is spent. New ledger" in capsys.readouterr().err
        rows = classifier.results(TEXTS[:2])
        assert classifier.spent_usd > 0
    with closing(pickle.loads(pickle.dumps(classifier))) as copy:
        assert copy.results(TEXTS[:2]) == rows


def test_reason_is_escaped_as_text_in_the_scores_file(provider):
    provider.reply = lambda _: '{"reason": "=1+1", "verdict": "fake", "confidence": 90}'
    result = api.detect("llm", TEXTS[:2], set=provider.settings, quiet=True)
    with result.value.file.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["reason"] for row in rows] == ["'=1+1"] * 2
    assert "stage" not in rows[0]
    assert result.figures.get("escalation_rate") is None
