"""Each provider's request and response formats, as its documentation gives them."""

from pathlib import Path

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salf_async
from salf_async.errors import ItemFailedError
from salf_async.llm import response_parser
from salf_async.llm.chat import create_object_schema, create_user_message
from salf_async.llm.providers import PROVIDERS
from salf_async.llm.response_parser import Completion
from salf_async.llm.routes import resolve_route
from salf_async.net.errors import RequestFailure
from salf_async.net.transport import HttpResponse, parse_retry_after
from salf_async.protocols import Demand, Request
from salf_async.runtime.scheduler import gather_all
from salf_async.settings import load_settings
from tests.helpers.provider import API_KEY, SimulatedProvider, create_completion
from tests.helpers.support import call_in_run

CONFIGS = sorted((Path(__file__).parents[2] / "configs").glob("*.toml"))
CACHED_AND_WRITTEN = {"cached_tokens": 600, "cache_write_tokens": 100}
REQUEST = Request(
    [create_user_message("One."), create_user_message("Reply in JSON.")],
    50,
    create_object_schema(a={"type": "string"}),
)


def send_request(server, request=REQUEST, **model):
    async def send_requests(run):
        return await run.ask("judge", "stage/item", request), run.directory

    model = {"name": "m", "base_url": server.url, "price": {"input": 1, "output": 2}} | model
    return call_in_run(send_requests, [Demand("judge", 1, 1, 1)], set={"model": model})


def parse_response(provider, status, content):
    return response_parser.parse_response(provider, HttpResponse(status, {}, content))


def read_cost(directory):
    return orjson.loads((directory / "cost.json").read_bytes())


def build_error(message="", **fields):
    return {"error": {"message": message, **fields}}


@pytest.mark.parametrize(
    ("name", "max_tokens_field", "structured", "extra_fields"),
    [
        ("openai", "max_completion_tokens", "json_schema", set()),
        ("azure", "max_completion_tokens", "json_schema", {"reasoning_effort"}),
        ("deepseek", "max_tokens", "json_object", {"thinking"}),
        ("dashscope", "max_completion_tokens", "json_object", {"enable_thinking"}),
        ("openrouter", "max_tokens", "json_schema", {"provider", "transforms"}),
        ("vllm", "max_tokens", "json_schema", set()),
        ("llamacpp", "max_tokens", "json_schema", {"chat_template_kwargs"}),
        ("ollama", "max_tokens", "json_schema", {"reasoning_effort"}),
        ("gemini", "max_tokens", "json_schema", set()),
        ("anthropic", "max_tokens", None, {"thinking"}),
    ],
)
def test_request_has_exactly_the_fields_its_provider_needs(
    name, max_tokens_field, structured, extra_fields, monkeypatch
):
    monkeypatch.setenv("MY_KEY", API_KEY)
    with SimulatedProvider() as server:
        send_request(server, provider=name, api_key_env="MY_KEY")
    (body,) = server.requests
    response_format = body.pop("response_format", {})
    assert set(body) == {"model", "messages", max_tokens_field} | extra_fields
    assert (body[max_tokens_field], response_format.get("type")) == (50, structured)
    assert len(body["messages"]) == (2 if name in ("openai", "azure") else 1)
    header = f"api-key: {API_KEY}" if name == "azure" else f"authorization: bearer {API_KEY}"
    assert header in server.last_request_head.lower()


@pytest.mark.parametrize(
    ("message", "finish_reason", "outcome", "text"),
    [
        ({"content": "<think>Hm.</think>\nYes."}, "stop", "ok", "Yes."),
        ({"content": "<think>Hm, and"}, "length", "cut", ""),
        ({"content": "Yes.", "reasoning_content": "Hm."}, "stop", "ok", "Yes."),
        ({"content": None, "refusal": "No."}, "stop", "blocked", "No."),
        ({"content": "Sorry, I can’t assist."}, "stop", "blocked", "Sorry, I can’t assist."),
        ({"content": "抱歉，我无法协助。"}, "stop", "blocked", "抱歉，我无法协助。"),
        ({"content": "I can't help but laugh."}, "stop", "ok", "I can't help but laugh."),
        ({}, "content_filter", "blocked", "content_filter"),
        ({"content": None}, "stop", "empty", ""),
    ],
)
def test_completion_is_parsed_to_outcome_and_text(message, finish_reason, outcome, text):
    content = orjson.dumps({"choices": [{"message": message, "finish_reason": finish_reason}]})
    reply = parse_response(PROVIDERS["openai"], 200, content)
    assert (reply.outcome, reply.text) == (outcome, text)


def test_lone_surrogate_is_replaced():
    content = orjson.dumps(create_completion("Hi HALF")).replace(b"HALF", b"\\ud83d")
    assert parse_response(PROVIDERS["vllm"], 200, content).text == "Hi ?"


FIELDS = st.sampled_from(
    ["choices", "message", "content", "usage", "error", "code", "finish_reason"]
)
JSON = st.recursive(
    st.none() | st.integers(0, 600) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELDS, inner, max_size=3),
)


@given(st.sampled_from([200, 400, 500]), st.binary(max_size=30) | JSON.map(orjson.dumps))
def test_any_response_parses_to_completion_or_failure(status, content):
    assert isinstance(
        parse_response(PROVIDERS["openrouter"], status, content), Completion | RequestFailure
    )


@pytest.mark.parametrize(
    ("name", "usage", "extra_fields", "micro_usd"),
    [
        ("openai", {"prompt_tokens_details": CACHED_AND_WRITTEN}, {}, 685),
        ("openai", {}, {"service_tier": "flex"}, 600),
        ("deepseek", {"prompt_cache_hit_tokens": 900}, {}, 390),
        ("openrouter", {"cost": 0.000123}, {}, 123),
        ("vllm", {"prompt_tokens_details": None}, {}, 1200),
    ],
)
def test_completion_cost_follows_reported_usage(name, usage, extra_fields, micro_usd):
    reply = create_completion("Yes.") | {
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100} | usage
    }
    price = {"input": 1, "cached_input": 0.1, "cache_write": 1.25, "output": 2}
    with SimulatedProvider(reply=lambda _: (200, reply | extra_fields, {})) as server:
        _, directory = send_request(
            server, Request([create_user_message("One.")], 100), provider=name, price=price
        )
    assert read_cost(directory)["usd"] == pytest.approx(micro_usd / 1e6)


def test_completion_without_usage_stays_unsettled():
    with SimulatedProvider(
        reply=lambda _: (200, create_completion("Yes.") | {"usage": None}, {})
    ) as server:
        text, directory = send_request(server, provider="openai")
    assert (text, read_cost(directory)["unsettled_calls"]) == ("Yes.", 1)
    assert read_cost(directory)["unsettled_usd"] > 0


def test_prompt_that_ollama_could_truncate_is_not_sent():
    long_request = Request([create_user_message("word " * 5000)], 50)
    with SimulatedProvider() as server:
        with pytest.raises(ItemFailedError, match="would cut it"):
            send_request(server, long_request, provider="ollama")
        assert not server.requests
        send_request(server, long_request, provider="ollama", context=16384)
    assert len(server.requests) == 1


def test_identical_concurrent_calls_are_sent_once():
    async def send_requests(run):
        return await gather_all(*(run.ask("judge", "stage/item", REQUEST) for _ in range(5)))

    with SimulatedProvider(latency=lambda _: 0.05) as server:
        replies = call_in_run(send_requests, [Demand("judge", 1, 1, 1)], set=server.settings)
    assert len(set(replies)) == len(server.requests) == 1


def test_throttled_role_does_not_block_another_role():
    async def send_requests(run):
        async def send_unthrottled_requests():
            for index in range(30):
                await run.ask("checker", f"stage/{index}", REQUEST)
            throttled_server.reply = None

        await gather_all(
            send_unthrottled_requests(),
            *(run.ask("judge", f"stage/j{index}", REQUEST) for index in range(4)),
        )

    throttle_response = 429, build_error("Slow down"), {"retry-after-ms": "200"}
    with (
        SimulatedProvider(reply=lambda _: throttle_response) as throttled_server,
        SimulatedProvider() as unthrottled_server,
    ):
        usage_estimates = [Demand(role, 1, 1, 1) for role in ("judge", "checker")]
        settings = throttled_server.settings | {"roles.checker.base_url": unthrottled_server.url}
        call_in_run(send_requests, usage_estimates, set=settings, concurrency=2)
    assert (throttled_server.ledger["calls"], unthrottled_server.ledger["calls"]) == (4, 30)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, 0.25),
        ({"retry-after": "2"}, 2),
        ({"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}, 600),
        ({"retry-after": "-1"}, None),
        ({}, None),
    ],
)
def test_retry_after_headers_are_parsed_to_seconds(headers, seconds):
    assert parse_retry_after(headers) == seconds


def test_role_on_another_service_inherits_no_key_url_or_price():
    model = {"provider": "openai", "name": "m", "api_key_env": "MINE", "rpm": 5}
    model["price"] = {"input": 9, "output": 9}
    roles = {"rewriter": {"name": "deepseek-flash"}, "judge": {"name": "gpt-6-luna"}}
    settings = load_settings(overrides={"model": model, "roles": roles})
    rewriter, judge = resolve_route(settings, "rewriter"), resolve_route(settings, "judge")
    assert (rewriter.key_env, rewriter.urls) == ("DEEPSEEK_API_KEY", ("https://api.deepseek.com",))
    assert (rewriter.model.rpm, rewriter.rates.input) == (None, 0.3)
    assert (judge.key_env, judge.rates.input) == ("MINE", 0.1)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.name)
def test_every_bundled_config_gives_an_estimate(config):
    assert salf_async.run(config=config, dry_run=True, quiet=True).estimate["calls"] > 0
