"""List prices by provider, model, date, time of day and prompt length."""

import socket
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest

import salf_async
from salf_async.llm import price_lists
from salf_async.llm.routes import resolve_route
from salf_async.settings import load_settings
from tests.helpers.judging import create_numbered_items
from tests.helpers.provider import SimulatedProvider, create_completion, format_verdict

MONDAY = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
HOUR = 3600


def get_route(**model):
    return resolve_route(load_settings(overrides={"model": model}), "judge")


def detect_with_list_price(server, item_count=1, budget=None, **model):
    settings = {"model": {"base_url": server.url, **model}}
    items = create_numbered_items(item_count)
    return salf_async.detect("llm", items, split="all", set=settings, budget=budget, quiet=True)


@pytest.mark.parametrize(
    ("provider", "name", "base_url", "library_id"),
    [
        ("gemini", "gemini-3.8-flash", None, "google"),
        ("gemini", "models/gemini-3.5-flash-lite", None, "google"),
        ("anthropic", "claude-haiku-4-5-20251001", None, "anthropic"),
        ("openrouter", "deepseek/deepseek-v4.1-flash", None, "openrouter"),
        ("azure", "gpt-6-luna", "https://resource.openai.azure.com/openai/v1", "azure"),
        ("compatible", "openai/gpt-oss-120b", "https://api.groq.com/openai/v1", "groq"),
        ("openai", "openai/gpt-oss-120b", "https://api.groq.com/openai/v1", "groq"),
        ("compatible", "gpt-6-luna", "http://127.0.0.1:4000", "openai"),
    ],
)
def test_price_is_that_of_the_serving_provider(provider, name, base_url, library_id):
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=100)
    expected = genai_prices.calc_price(usage, name.removeprefix("models/"), provider_id=library_id)
    rates = get_route(provider=provider, name=name, base_url=base_url).rates
    assert (1000 * rates.input + 100 * rates.output) / 1e6 == pytest.approx(
        float(expected.total_price)
    )


@pytest.mark.parametrize(
    "model",
    [
        {"provider": "dashscope", "name": "deepseek-v4-pro"},
        {"base_url": "https://dashscope-us.aliyuncs.com/v1", "name": "deepseek-v4-pro"},
        {"base_url": "http://127.0.0.1:4000", "name": "dashscope/deepseek-v4-pro"},
    ],
)
def test_deepseek_at_dashscope_has_dashscopes_price(model):
    rates = get_route(**model).rates
    assert (rates.input, rates.output) == (2.4, 4.8)


@pytest.mark.parametrize(
    ("provider", "name", "base_url"),
    [
        ("compatible", "deepseek-v4-pro", "https://reseller.invalid/v1"),
        ("openai", "gpt-6-luna", "https://reseller.invalid/v1"),
        ("azure", "deepseek-flash", "https://resource.openai.azure.com/openai/v1"),
        ("dashscope", "gpt-6-luna", None),
        ("openrouter", "deepseek/deepseek-flash", None),
        ("openai", "text-embedding-3-small", None),
    ],
)
def test_model_without_a_price_at_its_provider_is_rejected(provider, name, base_url):
    with pytest.raises(salf_async.InputError, match="is not known"):
        get_route(provider=provider, name=name, base_url=base_url)


def test_price_follows_the_date():
    schedule = get_route(name="gemini-3.8-flash").price_schedule
    new_year = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    assert [schedule.get_rates(new_year + offset).output for offset in (-1, 0)] == [3.75, 7.5]
    assert schedule.get_max_rates(new_year - 1).output == 7.5


def test_deepseek_is_charged_at_peak_price_only_in_weekday_peak_hours():
    schedule = get_route(name="deepseek-flash").price_schedule
    timestamps = {hour: MONDAY + hour * HOUR for hour in range(-48, 24)}
    peak_hours = [
        hour
        for hour, timestamp in timestamps.items()
        if schedule.get_rates(timestamp).output == 1.2
    ]
    assert peak_hours == [1, 2, 3, 6, 7, 8, 9]
    assert {schedule.get_max_rates(timestamp).output for timestamp in timestamps.values()} == {1.2}


def test_long_prompt_is_reserved_and_charged_at_its_tier():
    model = {"provider": "anthropic", "name": "claude-haiku-5-5"}
    schedule = get_route(**model).price_schedule
    assert [
        schedule.get_max_rates(MONDAY, token_count).output for token_count in (100_000, 100_001)
    ] == [0.5, 2.5]
    response = (
        200,
        create_completion(format_verdict(True), input_tokens=200_000, output_tokens=100),
        {},
    )
    with SimulatedProvider(lambda _: response) as provider:
        cost = detect_with_list_price(provider, **model).report["cost"]
    assert cost["usd"] == pytest.approx((200_000 * 0.5 + 100 * 2.5) / 1e6)


@pytest.mark.parametrize(("tier", "expected"), [("flex", 1.75e-6), ("default", 3.5e-6)])
def test_reply_is_charged_at_the_service_tier_that_it_names(tier, expected):
    with SimulatedProvider(
        lambda _: (200, create_completion(format_verdict(True)) | {"service_tier": tier}, {})
    ) as server:
        result = detect_with_list_price(
            server, provider="openai", name="gpt-6-luna", service_tier="flex"
        )
    assert result.report["cost"]["usd"] == pytest.approx(expected)


def test_run_resumes_after_a_price_change_without_repeating_a_call(monkeypatch):
    model = {"provider": "dashscope", "name": "deepseek-v4-pro"}
    with SimulatedProvider() as provider:
        with pytest.raises(salf_async.Stopped, match="budget") as raised:
            detect_with_list_price(provider, 12, budget=0.006, **model)
        assert provider.requests
        new_rates = price_lists.TokenRates(5, 5, 5, 9)
        monkeypatch.setitem(price_lists.DASHSCOPE_RATES, "deepseek-v4-pro", new_rates)
        result = detect_with_list_price(provider, 12, budget=20, **model)
    assert result.id == raised.value.partial.id
    assert result.report["cost"]["by_stage"]["llm"]["calls"] == 12


def test_price_lookup_opens_no_socket_and_ignores_downloaded_data(monkeypatch):
    snapshot = genai_prices.data_snapshot.DataSnapshot([], from_auto_update=True)
    monkeypatch.setattr(genai_prices.data_snapshot, "_custom_snapshot", snapshot)
    monkeypatch.setattr(socket, "socket", None)
    assert get_route(name="gpt-6.1-terra").rates.output > 0


def test_local_models_do_not_import_the_price_library():
    code = """
import sys
from salf_async.llm.routes import resolve_route
from salf_async.settings import load_settings
server = {"name": "m", "base_url": "http://127.0.0.1:9"}
for model in ({}, server, server | {"provider": "openai", "price": {"input": 1, "output": 1}}):
    resolve_route(load_settings(overrides={"model": model}), "judge")
print("genai_prices" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
