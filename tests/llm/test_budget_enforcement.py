"""Cases in which the billed cost could exceed the budget or go unrecorded."""

from pathlib import Path

import pytest

import salf_async
from salf_async.protocols import Demand, Request
from tests.helpers.judging import create_numbered_items, get_item_number, run_llm_detector
from tests.helpers.provider import (
    API_KEY,
    DEFAULT_PRICE,
    SimulatedProvider,
    create_completion,
    create_error_response,
    format_verdict,
)
from tests.helpers.support import call_in_run


def respond_with_usage(usage, headers=None):
    reply = create_completion(format_verdict(True))
    return lambda _: (200, reply | {"usage": reply["usage"] | usage}, headers or {})


def test_reasoning_tokens_reported_only_in_total_are_charged():
    with SimulatedProvider(respond_with_usage({"total_tokens": 160})) as provider:
        cost = run_llm_detector(provider, create_numbered_items(2)).report["cost"]
    assert cost["output_tokens"] == 2 * 150
    assert cost["usd"] == pytest.approx(
        2 * (10 * DEFAULT_PRICE["input"] + 150 * DEFAULT_PRICE["output"]) / 1e6
    )


@pytest.mark.parametrize("usage", [{"total_tokens": 13_000}, {"completion_tokens": 13_000}])
def test_provider_that_ignores_max_tokens_gets_one_call(usage):
    with (
        SimulatedProvider(respond_with_usage(usage), latency=lambda _: 0.02) as provider,
        pytest.raises(salf_async.Stopped, match="with max_tokens=200") as raised,
    ):
        run_llm_detector(provider, create_numbered_items(40), budget=0.05)
    assert len(provider.requests) == 1
    assert 0.02 < raised.value.partial.report["cost"]["usd"] < 0.05


@pytest.mark.parametrize(
    "body",
    [{"n": 8}, {"best_of": 4}, {"max_tokens": 9000}, {"service_tier": "priority"}, {"model": "x"}],
)
def test_body_field_that_could_exceed_reservation_is_rejected(body):
    with (
        SimulatedProvider() as provider,
        pytest.raises(salf_async.InputError, match=f"'{next(iter(body))}'"),
    ):
        run_llm_detector(provider, create_numbered_items(2), {"model.body": body})
    assert not provider.requests


def detect_without_price(provider, **model):
    model = {"name": "behind-a-proxy", "base_url": provider.url, **model}
    return salf_async.detect(
        "llm", create_numbered_items(40), split="all", set={"model": model}, quiet=True
    )


def test_loopback_server_with_api_key_requires_price(monkeypatch):
    monkeypatch.setenv("PROXY_KEY", API_KEY)
    with SimulatedProvider() as provider, pytest.raises(salf_async.InputError, match="price"):
        detect_without_price(provider, api_key_env="PROXY_KEY")
    assert not provider.requests


@pytest.mark.parametrize(
    "reply",
    [
        respond_with_usage({"cost": 0.01}),
        respond_with_usage({}, {"x-litellm-response-cost": "0.01"}),
    ],
)
def test_reported_cost_is_charged_and_stops_run_on_server_assumed_free(reply):
    with (
        SimulatedProvider(reply) as provider,
        pytest.raises(salf_async.Stopped, match="true price") as raised,
    ):
        detect_without_price(provider)
    assert len(provider.requests) == 1
    assert raised.value.partial.report["cost"]["usd"] == 0.01


@pytest.mark.parametrize(
    ("name", "price"),
    [("gpt-6-luna", 1e-7), ("gpt-6.1-terra", 0.005), ("gpt-6-luna", 0), ("unlisted", 2e-6)],
)
def test_price_in_wrong_unit_is_rejected(name, price):
    model = {"provider": "openai", "name": name, "price": {"input": price, "output": price}}
    with pytest.raises(salf_async.InputError, match="per million tokens"):
        salf_async.detect("llm", create_numbered_items(2), set={"model": model}, dry_run=True)


@pytest.mark.parametrize(("name", "expected_count"), [("azure", 3), ("openai", 0)])
def test_errors_that_azure_bills_count_against_budget(name, expected_count):
    error_responses = {
        1: create_error_response(400, "Filtered", "content_filter"),
        2: create_error_response(400, "Too long", "context_length_exceeded"),
        3: create_error_response(408, "Timed out"),
    }
    with SimulatedProvider(
        lambda body: error_responses.pop(get_item_number(body), None)
    ) as provider:
        cost = run_llm_detector(
            provider, create_numbered_items(6), {"model.provider": name}
        ).report["cost"]
    assert cost["unsettled_calls"] == expected_count
    assert (cost["unsettled_usd"] > 0) == bool(expected_count)


def test_image_is_reserved_by_tokens_instead_of_bytes():
    image = {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64," + "A" * 400_000}}
    request = Request([{"role": "user", "content": [image]}], 50)
    with SimulatedProvider(lambda _: (200, create_completion("A ferry."), {})) as provider:
        for name in ("openai", "ollama"):
            settings = provider.settings | {"model.provider": name}
            text = call_in_run(
                lambda run: run.ask("vision", "describe/1", request),
                [Demand("vision", 1, 1, 1)],
                set=settings,
                budget=0.01,
            )
            assert text == "A ferry."


@pytest.mark.parametrize(
    "model",
    [
        {"body": {"api_key": "hunter-two"}},
        {"body": {"extra_headers": {"X-Team": API_KEY}}},
        {"body": {"credentials": [{"id": "hunter-two"}]}},
        {"base_url": f"http://127.0.0.1/{API_KEY}/v1"},
    ],
)
def test_secret_in_model_settings_is_rejected_before_anything_is_stored(model):
    with pytest.raises(salf_async.InputError, match=r"\$\{VARIABLE\}") as raised:
        salf_async.detect("ngram", "demo", set={"model": model})
    assert API_KEY not in str(raised.value) and "hunter" not in str(raised.value)
    assert not Path("runs").exists()


def test_variable_in_body_and_url_is_expanded_and_never_stored(monkeypatch):
    monkeypatch.setenv("TEAM", secret := 'team"secret')
    with SimulatedProvider(
        lambda body: create_error_response(401, f"Not for {body['user']}")
    ) as provider:
        body = {"user": "${TEAM}", "stop_token": "<end of turn>", "prompt_cache_key": "news-test"}
        settings = {"model.body": body, "model.base_url": provider.url + "/${TEAM}"}
        with pytest.raises(salf_async.Stopped, match="Not for") as raised:
            run_llm_detector(provider, create_numbered_items(2), settings)
        provider.reply = None
        run_llm_detector(provider, create_numbered_items(2), settings)
    assert provider.requests[-1]["user"] == secret
    assert provider.last_request_head.startswith("POST /v1/team%22secret/chat")
    stored_bytes = b"".join(
        path.read_bytes() for path in Path("runs").rglob("*.*") if path.is_file()
    )
    assert b"secret" not in stored_bytes + str(raised.value).encode()
