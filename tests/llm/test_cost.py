import json
import re
from pathlib import Path

import pytest

import salf_async
from tests.helpers.provider import SimulatedProvider, classify_task, format_verdict
from tests.helpers.salf_runs import reply_with_marked_rewrite
from tests.helpers.support import write_news_dataset


def run_salf(provider, **options):
    settings = provider.settings | options.pop("set", {})
    data = write_news_dataset(Path("news.jsonl"), 12)
    return salf_async.run(data, set=settings, panel="llm", quiet=True, **options)


def test_cost_report_equals_provider_ledger(salf):
    with SimulatedProvider() as provider:
        result = run_salf(provider)
    cost = json.loads(salf("cost", result.id, "--json").stdout)
    keys = ("calls", "input_tokens", "cached_input_tokens", "output_tokens", "usd")
    assert [cost[key] for key in keys] == pytest.approx(list(provider.ledger.values()))
    assert (cost["unsettled_calls"], cost["unsettled_usd"]) == (0, 0)
    for group in ("by_role", "by_stage", "by_model"):
        assert sum(row["usd"] for row in cost[group].values()) == pytest.approx(cost["usd"])


@pytest.mark.parametrize("concurrency", [1, 256])
def test_billed_cost_never_exceeds_budget(concurrency):
    with SimulatedProvider(latency=lambda rng: rng.uniform(0, 0.003)) as provider:
        for budget in (0.0001, 0.02, 0.02, 0.05):
            with pytest.raises(salf_async.Stopped, match="higher --budget") as raised:
                run_salf(provider, budget=budget, concurrency=concurrency)
            assert raised.value.exit_code == 3
            assert budget - 0.005 < provider.ledger["usd"] <= budget
            assert raised.value.partial.report["partial"]


def test_concurrency_limit_applies_over_all_endpoints():
    with SimulatedProvider(latency=lambda _: 0.005) as provider:
        run_salf(provider, limit=4, concurrency=3, set={"roles.judge.name": "gpt-6-luna"})
    assert provider.max_in_flight == 3


def test_dry_run_has_no_side_effects_and_approximates_actual_cost():
    # The estimate is an upper bound, which a run approaches if every rewrite is new and is missed.
    def miss_every_rewrite(body):
        is_verdict = classify_task(body) == "verdict"
        return format_verdict(False) if is_verdict else reply_with_marked_rewrite(body)

    with SimulatedProvider(miss_every_rewrite) as provider:
        estimate = run_salf(provider, dry_run=True, protocol="paper").estimate
        assert not provider.requests and not Path("runs").exists()
        run_salf(provider, protocol="paper")
    assert estimate["seconds"] > 0
    assert 0.8 < estimate["calls"] / provider.ledger["calls"] < 1.5
    assert 0.8 < estimate["usd"] / provider.ledger["usd"] < 2


def test_run_above_default_budget_suggests_budget_and_largest_limit():
    high_prices = {"model.price.input": 40, "model.price.output": 120}
    with SimulatedProvider() as provider:
        with pytest.raises(salf_async.InputError, match=r"Pass --budget \d+") as raised:
            run_salf(provider, set=high_prices)
        limit = int(re.search(r"--limit (\d+)", str(raised.value))[1])
        within_budget, over_budget = (
            run_salf(provider, set=high_prices, limit=item_limit, dry_run=True)
            for item_limit in (limit, limit + 1)
        )
    assert within_budget.estimate["likely_usd"] <= 10 / 1.3 < over_budget.estimate["likely_usd"]
    assert not provider.requests and not Path("runs").exists()


def test_unknown_price_is_rejected_unless_model_is_self_hosted():
    with SimulatedProvider() as provider:
        model = {"provider": "openai", "name": "novel", "base_url": provider.url}
        with pytest.raises(salf_async.InputError, match="price of novel is not known"):
            salf_async.detect("llm", "demo", set={"model": model})
        assert not provider.requests
        result = salf_async.detect("llm", "demo", set={"model": model | {"provider": "vllm"}})
    cost = result.report["cost"]
    assert (cost["usd"], cost["output_tokens"]) == (0, provider.ledger["output"])


def test_api_key_alone_does_not_select_paid_model(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-to-be-used")
    assert salf_async.run(dry_run=True, quiet=True).estimate["usd"] == 0
