import pytest

from salf_async.llm.chat import create_object_schema, create_user_message
from salf_async.protocols import Demand, Request
from salf_async.storage.journal import measure_costs, summarize_cost
from tests.helpers.provider import SimulatedProvider
from tests.helpers.support import call_in_run

ARTICLE, TURN = (
    create_user_message("A long article. " * 400),
    create_user_message("Two speeches. " * 100),
)


def measure_cost(provider, requests, **settings):
    async def send_requests(run):
        for index, request in enumerate(requests):
            await run.ask("judge", f"stage/{index}", request)
        return run.directory

    directory = call_in_run(
        send_requests, [Demand("judge", 1, 1, 1)], set=provider.settings | settings
    )
    return summarize_cost(directory / "calls.jsonl")


def test_shared_prefix_is_written_once_and_read_by_request_with_schema():
    requests = [
        Request([ARTICLE, create_user_message("Open.")], 20, shared=1),
        Request([ARTICLE, TURN, create_user_message("Close.")], 20, shared=2),
        Request(
            [ARTICLE, TURN, create_user_message("JSON.")],
            20,
            create_object_schema(a={"type": "string"}),
            shared=2,
        ),
    ]
    with SimulatedProvider(caching="openai") as provider:
        cost = measure_cost(provider, requests)
    assert provider.cache_write_tokens == 1604 + 354
    assert cost["cached_input_tokens"] == 1604 + provider.cache_write_tokens
    assert cost["usd"] == pytest.approx(provider.ledger["usd"])
    uncached_usd = (cost["input_tokens"] * 0.1 + cost["output_tokens"] * 0.5) / 1e6
    assert cost["cache_saved_usd"] == pytest.approx(uncached_usd - cost["usd"])


def test_request_without_shared_prefix_writes_nothing_to_cache():
    with SimulatedProvider(caching="openai") as provider:
        measure_cost(provider, [Request([ARTICLE, create_user_message("Judge.")], 20)])
    assert provider.cache_write_tokens == 0


def test_model_without_cache_write_surcharge_gets_no_breakpoints():
    with SimulatedProvider() as provider:
        measure_cost(provider, [Request([ARTICLE, create_user_message("Open.")], 20, shared=1)])
    assert "prompt_cache" not in str(provider.requests)


def test_cost_meter_reports_original_price_of_replayed_and_reused_responses():
    async def send_requests(run):
        with measure_costs() as prices:
            await run.ask("judge", "stage/1", Request([ARTICLE], 20))
        return sum(prices.values())

    with SimulatedProvider() as provider:
        options = {"usage_estimates": [Demand("judge", 1, 1, 1)], "set": provider.settings}
        prices = [call_in_run(send_requests, **options, limit=limit) for limit in (1, 1, 2)]
    assert provider.ledger["calls"] == 1
    assert prices == pytest.approx([provider.ledger["usd"]] * 3)
