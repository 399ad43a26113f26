"""An outage stops a run early and loses no item; an item-specific failure stops nothing."""

import orjson
import pytest

import salf_async
from salf_async.errors import ItemFailedError
from salf_async.llm.chat import create_user_message
from salf_async.protocols import Demand, Request
from tests.helpers.judging import create_numbered_items, get_item_number, run_llm_detector
from tests.helpers.provider import (
    SimulatedProvider,
    create_completion,
    create_error_response,
    format_verdict,
    get_prompt,
)
from tests.helpers.support import call_in_run

TOO_LONG_RESPONSE = create_error_response(400, "Too long", "context_length_exceeded")
RESPONSES_BY_MESSAGE = {
    "was empty": "",
    "not in the form": "Hard to say.",
    "thinking_tokens": (200, create_completion("<think>Hm", finish_reason="length"), {}),
    "longer context": TOO_LONG_RESPONSE,
    "Out of order": create_error_response(400, "Out of order"),
    "quota exceeded": create_error_response(400, "quota exceeded"),
    "Overloaded": create_error_response(503, "Overloaded"),
}


@pytest.mark.parametrize("cause", RESPONSES_BY_MESSAGE)
@pytest.mark.parametrize(("item_count", "success_count"), [(200, 0), (200, 5), (12, 5)])
def test_outage_stops_run_early_and_resume_retries_every_item(cause, item_count, success_count):
    options = {"skip_failed": cause != "longer context", "concurrency": 4}
    with SimulatedProvider() as provider:
        provider.reply = lambda _: (
            RESPONSES_BY_MESSAGE[cause] if len(provider.requests) > success_count else None
        )
        with pytest.raises(salf_async.Stopped, match=cause):
            run_llm_detector(
                provider, create_numbered_items(item_count), {"attempts": 2}, **options
            )
        assert len(provider.requests) < 80
        provider.reply = None
        result = run_llm_detector(provider, create_numbered_items(item_count), **options)
    assert not result.value.abstained


def test_errors_that_arrive_before_earlier_successes_count_as_outage():
    with SimulatedProvider(latency=lambda _: 0.3) as provider:
        provider.reply = lambda _: (
            create_error_response(400, "Out of order") if len(provider.requests) > 5 else None
        )
        with pytest.raises(salf_async.Stopped, match="Out of order"):
            run_llm_detector(provider, create_numbered_items(12), skip_failed=True)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("", "no_verdict"),
        (TOO_LONG_RESPONSE, "too_long"),
        (create_error_response(500, "No"), "error"),
    ],
)
@pytest.mark.parametrize("failing_numbers", [range(1), range(1, 60, 3), range(30, 60)])
def test_item_specific_failure_affects_only_that_item(reply, status, failing_numbers):
    with SimulatedProvider(
        lambda body: reply if get_item_number(body) in failing_numbers else None
    ) as provider:
        options = {"skip_failed": status == "error", "concurrency": 4}
        result = run_llm_detector(provider, create_numbered_items(60), {"attempts": 2}, **options)
    assert result.value.abstained == dict.fromkeys(failing_numbers, status)


def test_context_too_short_for_later_debate_steps_stops_run():
    with SimulatedProvider(
        lambda body: TOO_LONG_RESPONSE if len(body["messages"]) > 4 else None
    ) as provider:
        options = {"split": "all", "set": provider.settings, "quiet": True}
        with pytest.raises(salf_async.Stopped, match="longer context"):
            salf_async.detect("debate", create_numbered_items(4), **options)
        result = salf_async.detect("debate", create_numbered_items(4), skip_failed=True, **options)
    assert set(result.value.abstained.values()) == {"too_long"}


def test_failed_attempt_is_logged_with_run_item_and_step():
    error_responses = [create_error_response(503, "Overloaded")]
    with SimulatedProvider(
        lambda _: error_responses.pop() if error_responses else None
    ) as provider:
        result = run_llm_detector(provider, create_numbered_items(1))
    events = map(orjson.loads, (result.folder / "events.jsonl").read_bytes().splitlines())
    (failure_event,) = [event for event in events if event["event"] == "fault"]
    assert (failure_event["run"], failure_event["item"], failure_event["step"]) == (
        result.id,
        "0",
        "llm/0",
    )


def test_malformed_response_is_retried_with_format_reminder():
    with SimulatedProvider(
        lambda body: format_verdict(True) if "not be read" in get_prompt(body) else "Fake."
    ) as provider:
        result = run_llm_detector(provider, create_numbered_items(1))
    assert (len(provider.requests), result.value.abstained) == (2, {})


def request_speech(provider, name):
    request = Request([create_user_message("Open the debate.")], 50, may_be_cut=True)
    settings = provider.settings | {"model.provider": name}
    return call_in_run(
        lambda run: run.ask("debater", "debate/1", request),
        [Demand("debater", 1, 1, 1)],
        set=settings,
    )


@pytest.mark.parametrize("is_reasoning_model", [True, False])
def test_response_truncated_during_untagged_reasoning_is_unusable(is_reasoning_model):
    def create_reply(body):
        if "OK" in get_prompt(body):
            return "They want OK.</think>OK" if is_reasoning_model else "OK"
        return 200, create_completion("So the user wants", finish_reason="length"), {}

    with SimulatedProvider(create_reply) as provider:
        if is_reasoning_model:
            with pytest.raises(ItemFailedError, match="cut off"):
                request_speech(provider, "llamacpp")
        else:
            assert request_speech(provider, "llamacpp") == "So the user wants"


def test_rejected_reasoning_effort_field_is_dropped():
    error_response = create_error_response(
        400, "Unrecognized request argument supplied: reasoning_effort"
    )
    with SimulatedProvider(
        lambda body: error_response if "reasoning_effort" in body else None
    ) as provider:
        result = run_llm_detector(provider, create_numbered_items(20), {"model.provider": "azure"})
    assert provider.requests[0]["reasoning_effort"] == "none"
    assert (provider.ledger["calls"], result.value.abstained) == (20, {})


def test_thinking_tokens_setting_keeps_reasoning_enabled():
    with SimulatedProvider() as provider:
        run_llm_detector(
            provider,
            create_numbered_items(1),
            {"model.provider": "llamacpp", "model.thinking_tokens": 900},
        )
    assert "chat_template_kwargs" not in provider.requests[0]
