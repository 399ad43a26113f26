"""Error responses in the forms that each provider's documentation or source gives."""

import orjson
import pytest

import salf_async
from salf_async.llm import response_parser
from salf_async.llm.providers import PROVIDERS
from salf_async.llm.routes import resolve_route
from salf_async.net.endpoint import Endpoint
from salf_async.net.errors import QUOTA_REMEDY, ErrorAction
from salf_async.net.transport import HttpResponse
from salf_async.settings import load_settings
from tests.helpers.judging import create_numbered_items, get_item_number, run_llm_detector
from tests.helpers.provider import SimulatedProvider, create_completion


def build_error(message="", **fields):
    return {"error": {"message": message, **fields}}


def build_gemini_quota_error(quota_id, retry_delay="45.5s"):
    details = [
        {"@type": "google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]},
        {"@type": "google.rpc.RetryInfo", "retryDelay": retry_delay},
    ]
    message = "You exceeded your current quota, please check your plan and billing details."
    return [build_error(message, code=429, status="RESOURCE_EXHAUSTED", details=details)]


def build_litellm_error(status, message, error_type="None"):
    return "compatible", status, build_error(message, type=error_type, code=str(status))


def read_response(provider_name, status, body, **options):
    content = body if isinstance(body, bytes) else orjson.dumps(body)
    return response_parser.parse_response(
        PROVIDERS[provider_name], HttpResponse(status, {}, content), **options
    )


GEMINI_DAILY_QUOTA = build_gemini_quota_error("GenerateRequestsPerDayPerProjectPerModel")
GEMINI_BLOCK = {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}
ANTHROPIC_SPEND_LIMIT = build_error(details={"error_code": "enforced_spend_limit_reached"})
ANTHROPIC_BLOCK = build_error("Output blocked by content filtering policy")
EXHAUSTED_QUOTAS = [
    ("openai", 429, build_error("Check your plan", type="insufficient_quota")),
    ("openai", 429, build_error(code="insufficient_quota")),
    ("openai", 429, build_error(code="project_spend_limit_exceeded")),
    ("openai", 429, build_error(code="organization_usage_limit_exceeded")),
    ("openai", 429, build_error(code="credit_balance_exhausted")),
    ("deepseek", 402, build_error("Insufficient Balance")),
    ("dashscope", 400, build_error("Access denied", code="Arrearage")),
    ("dashscope", 429, build_error(code="PrepaidBillOverdue")),
    ("dashscope", 429, build_error(code="CommodityNotPurchased")),
    ("dashscope", 429, build_error("Free allocated quota exceeded.", code="insufficient_quota")),
    ("openrouter", 402, build_error("Insufficient credits", code=402)),
    ("openrouter", 403, build_error("Budget limit exceeded", code=403)),
    ("anthropic", 429, ANTHROPIC_SPEND_LIMIT),
    ("anthropic", 429, build_error("You have reached your API usage limits: see the console.")),
    ("anthropic", 400, build_error("You have reached your specified API usage limits.")),
    ("anthropic", 400, build_error("Your credit balance is too low")),
    ("gemini", 429, GEMINI_DAILY_QUOTA),
    ("gemini", 429, [build_error("Your project has exceeded its monthly spending cap.")]),
    ("gemini", 429, [build_error("Your prepayment credits are depleted.")]),
    ("compatible", 400, build_error("Monthly quota exceeded")),
    *(build_litellm_error(status, "Over", "budget_exceeded") for status in (400, 422, 429)),
    build_litellm_error(429, "No deployments available - crossed budget"),
    build_litellm_error(429, f"litellm.RateLimitError: {orjson.dumps(GEMINI_DAILY_QUOTA)}"),
]
RESPONSES_BY_ACTION = {
    ErrorAction.RETRY: [
        *(("openai", status, build_error()) for status in (408, 409, 500, 503)),
        ("openai", 429, build_error("Resource unavailable", code="resource_unavailable")),
        ("deepseek", 200, b"\n\n\n"),
        ("deepseek", 200, create_completion("", finish_reason="insufficient_system_resource")),
        ("deepseek", 200, create_completion("", finish_reason="aborted")),
        ("openrouter", 200, {"choices": [build_error("Provider down", code=502)]}),
        ("llamacpp", 503, build_error("Loading model", code=503, type="unavailable_error")),
        ("anthropic", 529, build_error("Overloaded", type="overloaded_error")),
        ("compatible", 502, b"<html>Bad Gateway</html>"),
        ("compatible", 200, b"<html>Sign in</html>"),
    ],
    ErrorAction.THROTTLE: [
        ("openai", 429, build_error("Rate limit reached", code="rate_limit_exceeded")),
        ("dashscope", 429, build_error("Allocated quota exceeded", code="insufficient_quota")),
        ("openrouter", 200, build_error("Rate limited upstream", code=429)),
        ("openrouter", 429, build_error(code=429, metadata={"raw": "insufficient_quota"})),
        ("anthropic", 429, build_error("Over your rate limit", type="rate_limit_error")),
        ("gemini", 429, build_gemini_quota_error("GenerateRequestsPerMinutePerProjectPerModel")),
        ("compatible", 200, build_error("litellm.RateLimitError", code="429")),
        build_litellm_error(429, "No deployments available for selected model, Try again in 5"),
        build_litellm_error(429, "DashscopeException - Over the limit", "insufficient_quota"),
    ],
    ErrorAction.STOP: [
        ("openai", 401, build_error("Incorrect API key provided")),
        ("openai", 400, build_error("Unsupported parameter: 'n'", param="n")),
        ("openai", 404, build_error("No such model", code="model_not_found")),
        ("azure", 404, build_error("No such deployment", code="DeploymentNotFound")),
        ("deepseek", 400, build_error("Model Not Exist", type="invalid_request_error")),
        ("dashscope", 403, build_error("Access denied")),
        ("ollama", 404, build_error('model "m" not found, try pulling it first')),
        ("gemini", 400, [build_error("API key not valid. Please pass a valid API key.")]),
        ("compatible", 301, b""),
        ("compatible", 403, b"<html>Denied by your company's content filtering</html>"),
        build_litellm_error(400, "/chat/completions: Invalid model name passed in model=m."),
        build_litellm_error(400, "There are no healthy deployments for this model"),
        build_litellm_error(400, "litellm.UnsupportedParamsError: drop them"),
        build_litellm_error(400, "Authentication Error", "expired_key"),
    ],
    ErrorAction.BLOCKED: [
        ("azure", 400, build_error("Filtered", code="content_filter", status=400)),
        ("deepseek", 400, build_error("Content Exists Risk", type="invalid_request_error")),
        ("dashscope", 400, build_error("Inappropriate", code="data_inspection_failed")),
        ("openrouter", 403, build_error("m requires moderation: flagged", code=403)),
        ("openrouter", 400, build_error(code=400, metadata={"raw": "Content Exists Risk"})),
        ("anthropic", 400, ANTHROPIC_BLOCK),
        build_litellm_error(400, "litellm.ContentPolicyViolationError: rejected"),
        build_litellm_error(400, {"error": "Violated guardrail policy"}),
    ],
    ErrorAction.TOO_LONG: [
        ("openai", 429, build_error("Request too large for m on tokens per min")),
        ("openai", 400, build_error("Too long", code="context_length_exceeded")),
        ("openai", 400, build_error("max_tokens is too large: 90000", code="invalid_value")),
        ("openrouter", 400, build_error(metadata={"error_type": "context_length_exceeded"})),
        ("vllm", 400, {"message": "This model's maximum context length is 8", "code": 400}),
        ("llamacpp", 400, build_error(code=400, type="exceed_context_size_error")),
        ("anthropic", 400, build_error("prompt is too long: 210000 tokens")),
        ("compatible", 413, b""),
        build_litellm_error(400, "litellm.ContextWindowExceededError: litellm.BadRequestError"),
    ],
    ErrorAction.REJECTED: [("openai", 400, build_error("Something about this one request"))],
}


@pytest.mark.parametrize(
    ("action", "response"),
    [(action, response) for action, group in RESPONSES_BY_ACTION.items() for response in group],
)
def test_error_response_is_classified(action, response):
    assert read_response(*response).rule.action is action


@pytest.mark.parametrize("response", EXHAUSTED_QUOTAS)
def test_exhausted_quota_is_fatal_with_billing_remedy(response):
    rule = read_response(*response).rule
    assert (rule.action, rule.remedy) == (ErrorAction.STOP, QUOTA_REMEDY)


def test_openrouter_402_with_retry_after_is_a_throttle():
    failure = read_response("openrouter", 402, build_error(code=402), has_retry_after=True)
    assert failure.rule.action is ErrorAction.THROTTLE


@pytest.mark.parametrize(
    ("name", "body"), [("gemini", GEMINI_DAILY_QUOTA), ("anthropic", ANTHROPIC_SPEND_LIMIT)]
)
def test_exhausted_quota_stops_the_run_without_a_retry(name, body):
    with SimulatedProvider(lambda _: (429, body, {"retry-after-ms": 1})) as provider:
        with pytest.raises(salf_async.Stopped, match="Add credit"):
            run_llm_detector(
                provider, create_numbered_items(1), {"model.provider": name, "attempts": 1}
            )
        assert len(provider.requests) == 1
        provider.reply = None
        assert not run_llm_detector(
            provider, create_numbered_items(1), {"model.provider": name}
        ).value.abstained


@pytest.mark.parametrize(
    ("name", "response"),
    [("gemini", (200, GEMINI_BLOCK, {})), ("anthropic", (400, ANTHROPIC_BLOCK, {}))],
)
def test_content_block_affects_only_its_item_without_a_retry(name, response):
    with SimulatedProvider(
        lambda body: response if get_item_number(body) == 1 else None
    ) as provider:
        result = run_llm_detector(provider, create_numbered_items(3), {"model.provider": name})
    assert (result.value.abstained, len(provider.requests)) == ({1: "blocked"}, 3)


def test_gemini_retry_delay_reaches_the_rate_limiter(monkeypatch):
    delays, responses = [], [None, (429, build_gemini_quota_error("PerMinute", "0.01s"), {})]
    monkeypatch.setattr(
        Endpoint, "record_throttle", lambda _, __, delay, *___: delays.append(delay)
    )
    with SimulatedProvider(lambda _: responses.pop()) as provider:
        run_llm_detector(provider, create_numbered_items(1), {"model.provider": "gemini"})
    assert delays == [0.01]


def test_truncated_choice_without_a_message_is_a_paid_reply():
    body = create_completion("") | {"choices": [{"finish_reason": "length"}]}
    assert read_response("gemini", 200, body).outcome == "cut"


def test_content_as_a_list_of_blocks_gives_its_text():
    blocks = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}]
    assert read_response("compatible", 200, create_completion(blocks)).text == "Yes."


@pytest.mark.parametrize(
    ("host", "expected"),
    [
        ("dashscope.aliyuncs.com", "dashscope"),
        ("dashscope-intl.aliyuncs.com", "dashscope"),
        ("dashscope-us.aliyuncs.com", "dashscope"),
        ("cn-hongkong.dashscope.aliyuncs.com", "dashscope"),
        ("workspace.ap-southeast-1.maas.aliyuncs.com", "dashscope"),
        ("bucket.oss.aliyuncs.com", "compatible"),
    ],
)
def test_host_selects_the_provider(host, expected):
    model = {"name": "m", "base_url": f"https://{host}/v1", "price": {"input": 1, "output": 1}}
    assert (
        resolve_route(load_settings(overrides={"model": model}), "judge").model.provider == expected
    )
