"""Responses are reused across runs, unless the model that gave them has changed."""

import random
import shutil
from pathlib import Path

import pytest

import salf_async
from salf_async.storage import response_index
from salf_async.storage.run_directory import read_manifest, write_manifest
from tests.helpers.judging import create_numbered_items, get_item_number, run_llm_detector
from tests.helpers.provider import SimulatedProvider, create_completion, format_verdict


@pytest.fixture
def provider():
    with SimulatedProvider() as provider:
        yield provider


def run_and_list_sent(provider, *arguments, **options):
    provider.requests.clear()
    result = run_llm_detector(provider, *arguments, **options)
    return sorted(map(get_item_number, provider.requests)), result


def test_only_inserted_row_is_sent(provider):
    first = run_llm_detector(provider, create_numbered_items(10, first=1))
    sent_numbers, second = run_and_list_sent(provider, create_numbered_items(11))
    assert sent_numbers == [0]
    assert second.value.p_fake[1:].tolist() == first.value.p_fake.tolist()
    cost = second.report["cost"]
    assert (cost["reused_calls"], cost["reused_usd"]) == (10, first.report["cost"]["usd"])
    assert any("used again" in note for note in second.report["notes"])


def test_higher_max_tokens_resends_only_truncated_requests(provider):
    truncated_response = 200, create_completion("<think>Hm", finish_reason="length"), {}
    provider.reply = lambda body: truncated_response if get_item_number(body) == 3 else None
    assert run_llm_detector(provider, create_numbered_items(8)).report["cost"]["cut_calls"] == 3
    provider.reply = None
    sent_numbers, result = run_and_list_sent(
        provider, create_numbered_items(8), {"model.thinking_tokens": 4000}
    )
    assert (sent_numbers, result.value.abstained) == ([3], {})


@pytest.mark.parametrize(
    ("options", "expected_calls"),
    [({"seed": 1}, 5), ({"run_id": "mine"}, 5), ({"run_id": "mine", "reuse": "first"}, 1), ({}, 1)],
)
def test_new_seed_or_explicit_run_id_disables_automatic_reuse(provider, options, expected_calls):
    run_llm_detector(provider, create_numbered_items(4), run_id="first")
    assert (
        len(run_and_list_sent(provider, create_numbered_items(5), **options)[0]) == expected_calls
    )


@pytest.mark.parametrize("run_id", ["name-1767680000", "detect-0123456789-2"])
def test_given_id_with_the_shape_of_a_default_id_reuses_no_reply(provider, run_id):
    run_llm_detector(provider, create_numbered_items(4))
    assert len(run_and_list_sent(provider, create_numbered_items(4), run_id=run_id)[0]) == 4


@pytest.mark.parametrize("is_released_manifest", [False, True])
@pytest.mark.parametrize(("run_id", "expected_calls"), [(None, 0), ("name-1767680000", 4)])
def test_resumed_run_reuses_replies_only_if_its_id_was_not_given(
    provider, run_id, expected_calls, is_released_manifest
):
    provider.reply = lambda body: (401, {"error": {"message": "Invalid key"}}, {})
    with pytest.raises(salf_async.Stopped) as raised:
        run_llm_detector(provider, create_numbered_items(4), run_id=run_id)
    provider.reply = None
    run_llm_detector(provider, create_numbered_items(5), run_id="other")
    if is_released_manifest:
        manifest = read_manifest(raised.value.partial.folder)
        del manifest["id_given"]
        write_manifest(raised.value.partial.folder, manifest)
    assert (
        len(
            run_and_list_sent(provider, create_numbered_items(4), run_id=raised.value.partial.id)[0]
        )
        == expected_calls
    )


def test_different_temperature_disables_reuse(provider):
    run_llm_detector(provider, create_numbered_items(4))
    assert (
        len(run_and_list_sent(provider, create_numbered_items(4), {"model.temperature": 0})[0]) == 4
    )


def test_journal_is_indexed_once_and_index_is_rebuildable(provider, monkeypatch):
    first = run_llm_detector(provider, create_numbered_items(4))
    run_llm_detector(provider, create_numbered_items(5))
    scanned_paths, scan_lines = [], response_index.scan_lines
    monkeypatch.setattr(
        response_index,
        "scan_lines",
        lambda path, start: scanned_paths.append(path) or scan_lines(path, None, start),
    )
    assert run_and_list_sent(provider, create_numbered_items(6))[0] == [5]
    assert len(scanned_paths) == 1 and first.folder.name not in str(scanned_paths[0])
    shutil.rmtree(first.folder)
    assert run_and_list_sent(provider, create_numbered_items(7))[0] == [6]
    next(Path("cache/replies").glob("*.sqlite")).write_bytes(b"corrupt" * 1000)
    assert run_and_list_sent(provider, create_numbered_items(8))[0] == [7]


def test_different_model_under_same_name_starts_new_run():
    with (
        SimulatedProvider(lambda _: format_verdict(True)) as old_server,
        SimulatedProvider(lambda _: format_verdict(False)) as new_server,
    ):
        first = run_llm_detector(old_server, create_numbered_items(20))
        run_llm_detector(old_server, create_numbered_items(20), run_id="mine")
        second = run_llm_detector(new_server, create_numbered_items(20))
        with pytest.raises(salf_async.InputError, match="has changed"):
            run_llm_detector(new_server, create_numbered_items(20), run_id="mine")
    assert second.id == f"{first.id}-2"
    assert (second.value.p_fake < 0.5).all()


def test_responses_of_replaced_self_hosted_model_are_discarded_on_resume(provider):
    rng = random.Random(0)

    def respond_with_random_reason(is_fake):
        return lambda _: format_verdict(is_fake).replace("As argued", f"Reason {rng.random()}")

    provider.reply, self_hosted = respond_with_random_reason(True), {"model.provider": "vllm"}
    with pytest.raises(salf_async.Stopped, match="budget"):
        run_llm_detector(provider, create_numbered_items(40), self_hosted, budget=0.003)
    assert 6 <= len(provider.requests) < 40
    provider.reply = respond_with_random_reason(False)
    assert (
        run_llm_detector(provider, create_numbered_items(40), self_hosted).value.p_fake < 0.5
    ).all()


def test_unexpected_model_name_triggers_verification(provider):
    provider.reply = lambda _: format_verdict(True)
    with pytest.raises(salf_async.Stopped, match="budget"):
        run_llm_detector(provider, create_numbered_items(40), budget=0.003)
    provider.reply = lambda _: (
        200,
        create_completion(format_verdict(False)) | {"model": "simulated-2"},
        {},
    )
    assert (run_llm_detector(provider, create_numbered_items(40)).value.p_fake < 0.5).all()


def test_noisy_model_is_not_detected_as_changed(provider):
    rng, self_hosted = random.Random(0), {"model.provider": "vllm"}
    provider.reply = lambda _: format_verdict(rng.random() < 0.5, rng.choice([70, 90]))
    first = run_llm_detector(provider, create_numbered_items(20), self_hosted)
    for _ in range(5):
        assert run_llm_detector(provider, create_numbered_items(20), self_hosted).id == first.id
    provider.requests.clear()
    run_llm_detector(provider, create_numbered_items(20), self_hosted, dry_run=True)
    assert not provider.requests


def test_hosted_model_at_same_url_is_not_verified(provider):
    run_llm_detector(provider, create_numbered_items(8))
    assert run_and_list_sent(provider, create_numbered_items(8))[0] == []
