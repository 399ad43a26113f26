"""The budget holds when an endpoint starts to ignore the output limit."""

import shutil
from pathlib import Path

import pytest

import salf_async
from salf_async.llm.routes import resolve_route
from salf_async.settings import load_settings
from tests.helpers.judging import create_numbered_items, run_llm_detector
from tests.helpers.provider import (
    DEFAULT_PRICE,
    SimulatedProvider,
    create_completion,
    format_verdict,
)

OUTPUT_TOKENS = 128_000
OVERRUN_USD = OUTPUT_TOKENS * DEFAULT_PRICE["output"] / 1e6
OVERRUN_RESPONSE = 200, create_completion(format_verdict(True), output_tokens=OUTPUT_TOKENS), {}


def ignore_limit_after(provider, request_count, response=OVERRUN_RESPONSE):
    """Bill `OUTPUT_TOKENS` for every request after the first `request_count`."""

    def respond_to_request(_):
        if len(provider.requests) <= request_count:
            return None
        provider.ledger["usd"] += OVERRUN_USD
        return response

    provider.reply = respond_to_request


def resume_until_stopped(provider, budget, start_count=4):
    for _ in range(start_count):
        with pytest.raises(salf_async.Stopped) as raised:
            run_llm_detector(provider, create_numbered_items(100), budget=budget)
    return raised.value


@pytest.mark.parametrize(("budget", "request_count"), [(2, 0), (2, 30), (0.5, 10)])
def test_bill_stays_within_budget_across_resumes(budget, request_count):
    with SimulatedProvider(latency=lambda _: 0.01) as provider:
        ignore_limit_after(provider, request_count)
        resume_until_stopped(provider, budget)
    assert OVERRUN_USD < provider.ledger["usd"] <= budget


@pytest.mark.parametrize(
    "response",
    ["reset", (200, None, {}), (200, create_completion("So " * 99_999) | {"usage": None}, {})],
)
def test_bill_stays_within_budget_when_overruns_report_no_usage(response):
    with SimulatedProvider() as provider:
        ignore_limit_after(provider, 10, response)
        resume_until_stopped(provider, 1)
    assert OVERRUN_USD < provider.ledger["usd"] <= 1


def test_last_call_is_not_sent_if_its_worst_case_exceeds_the_remaining_budget():
    with SimulatedProvider() as provider:
        error = resume_until_stopped(provider, 0.212, start_count=1)
    assert "--budget, above 0.21" in str(error)
    assert 0 < provider.ledger["usd"] < 0.212 - OVERRUN_USD


def test_budget_below_one_worst_case_sends_serially_and_nothing_after_an_overrun():
    with SimulatedProvider(latency=lambda _: 0.005) as provider:
        assert not run_llm_detector(
            provider, create_numbered_items(10), budget=0.05
        ).value.abstained
        overrun = 200, create_completion(format_verdict(True), output_tokens=2000), {}
        ignore_limit_after(provider, 15, overrun)
        resume_until_stopped(provider, 0.05)
    assert (provider.max_in_flight, len(provider.requests)) == (1, 16)


@pytest.mark.parametrize(
    ("budget", "settings", "expected"),
    [(2, {}, 7), (1000, {}, 12), (2, {"model.max_output_tokens": 4096}, 12)],
)
def test_calls_wait_for_worst_case_reservations(budget, settings, expected):
    with SimulatedProvider(latency=lambda _: 0.1) as provider:
        result = run_llm_detector(
            provider, create_numbered_items(24), settings, budget=budget, concurrency=12
        )
    assert (result.value.abstained, provider.max_in_flight) == ({}, expected)


def test_transient_faults_do_not_exhaust_the_budget():
    with SimulatedProvider() as provider:
        provider.reply = lambda _: None if len(provider.requests) % 4 else "reset"
        cost = run_llm_detector(provider, create_numbered_items(60), budget=2).report["cost"]
    assert cost["unsettled_calls"] > 15 and cost["unsettled_usd"] < 1


def test_timed_out_attempt_is_charged_for_what_it_could_have_generated():
    responses = [None, "stall"]
    with SimulatedProvider(lambda _: responses.pop()) as provider:
        result = run_llm_detector(provider, create_numbered_items(1), {"model.timeout": 0.8})
    cost = result.report["cost"]
    assert 800 * DEFAULT_PRICE["output"] / 1e6 < cost["unsettled_usd"] < OVERRUN_USD


@pytest.mark.parametrize("ignores_limit", [True, False])
def test_calls_in_flight_at_a_crash_count_in_full_until_a_reply_keeps_the_limit(ignores_limit):
    with SimulatedProvider(latency=lambda _: 0.1) as provider:

        def copy_run_directory(_):
            if len(provider.requests) == 7:
                shutil.copytree("runs", "crashed")

        provider.reply = copy_run_directory
        run_llm_detector(provider, create_numbered_items(7), budget=2)
        shutil.rmtree("runs")
        Path("crashed").rename("runs")
        provider.ledger["usd"] = 7 * OVERRUN_USD
        if ignores_limit:
            ignore_limit_after(provider, 0)
            for _ in range(3):
                with pytest.raises(salf_async.Stopped):
                    run_llm_detector(provider, create_numbered_items(7), budget=2)
            assert provider.ledger["usd"] <= 2
        else:
            result = run_llm_detector(provider, create_numbered_items(7), budget=2)
            assert result.report["cost"]["unsettled_usd"] < 0.01


@pytest.mark.parametrize(
    ("provider", "name", "base_url", "expected"),
    [
        ("openai", "gpt-6-luna", None, 0),
        ("anthropic", "claude-haiku-5-5", None, 0),
        ("deepseek", "deepseek-flash", "https://api.deepseek.com/v1", 0),
        ("dashscope", "qwen3.8-flash", "https://dashscope-us.aliyuncs.com/v1", 0),
        ("dashscope", "deepseek-v4-pro", None, 393_216),
        ("gemini", "gemini-3.8-flash", None, 65_536),
        ("openrouter", "openai/gpt-6-luna", None, 131_072),
        ("openai", "gpt-6-luna", "https://api.openai.com/v1,https://gateway.invalid/v1", 131_072),
        ("compatible", "gpt-6-luna", "https://api.openai.com/v1", 131_072),
    ],
)
def test_only_a_vendors_documented_limit_is_trusted(provider, name, base_url, expected):
    model = {"provider": provider, "name": name, "price": {"input": 1, "output": 1}}
    settings = load_settings(overrides={"model": model | {"base_url": base_url}})
    assert resolve_route(settings, "judge").worst_case_tokens == expected


def test_time_estimate_allows_for_the_concurrency_that_the_budget_permits():
    with SimulatedProvider() as provider:
        low_budget_seconds, high_budget_seconds = (
            run_llm_detector(
                provider, create_numbered_items(100), budget=budget, dry_run=True
            ).estimate["seconds"]
            for budget in (1, 1000)
        )
    assert low_budget_seconds > 10 * high_budget_seconds
