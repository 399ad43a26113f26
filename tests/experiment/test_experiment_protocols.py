"""The held-out and the paper protocol, against simulated models with planted behaviour."""

import json
from pathlib import Path

import pytest

import salf_async
from tests.helpers.provider import (
    SimulatedProvider,
    classify_task,
    create_error_response,
    extract_tag,
    format_verdict,
    get_prompt,
)
from tests.helpers.salf_runs import (
    FAKE_MARKER,
    get_calls_by_stage,
    make_distinct_items,
    miss_marker_without_playbook,
    read_rewrites,
    reply_with_marked_rewrite,
    run_salf,
)
from tests.helpers.support import write_news_dataset


def test_hardened_debate_detects_the_planted_marker_on_test_items():
    result, provider = run_salf(miss_marker_without_playbook)
    detectors = result.report["cohorts"]["test"]["detectors"]
    assert detectors["debate"]["probes"]["salf"]["recall_fake"] == 0
    hardened = detectors["hardened debate"]["probes"]["salf"]
    assert (hardened["recall_fake"], hardened["false_alarm_rate"]) == (1, 0)
    net = result.report["cohorts"]["test"]["hardening"]["probes"]["salf"]["net"]
    assert (net["control"], net["change"]["recall_fake"]) == ("control debate", 1)
    assert FAKE_MARKER in (result.folder / "playbook.md").read_text()
    playbook_requests = [body for body in provider.requests if "<playbook>" in get_prompt(body)]
    assert {classify_task(body) for body in playbook_requests} == {
        "verdict"
    }  # the judge alone was enough

    with SimulatedProvider(reply=miss_marker_without_playbook) as provider:
        detection = salf_async.detect(f"debate:{result.id}", "news.jsonl", set=provider.settings)
    (test_set,) = detection.report["cohorts"].values()
    assert test_set["detectors"][f"debate:{result.id}"]["clean"]["macro_f1"] == 1


def test_repeated_run_keeps_an_edited_playbook():
    result, _ = run_salf(miss_marker_without_playbook)
    (playbook := result.folder / "playbook.md").write_text("My own.")
    run_salf(miss_marker_without_playbook)
    assert playbook.read_text() == "My own."
    assert result.report["playbook"]


def follow_the_debaters(body):
    """Judge by the speeches, which name `FAKE_MARKER` only if the playbook does."""
    task, prompt = classify_task(body), get_prompt(body)
    if task == "verdict":
        return format_verdict("Caught it" in prompt)
    if FAKE_MARKER in extract_tag(prompt, "playbook") and FAKE_MARKER in extract_tag(
        prompt, "article"
    ):
        return "Caught it."
    return miss_marker_without_playbook(body)


def test_debaters_get_the_playbook_if_the_judge_alone_does_not_improve():
    result, _ = run_salf(follow_the_debaters, settings={"salf.speech_tokens": 24})
    hardened = result.report["cohorts"]["test"]["detectors"]["hardened debate"]
    assert hardened["clean"]["macro_f1"] == 1
    assert any('for the "fake" team and the judge' in note for note in result.report["notes"])


def test_playbook_that_raises_false_positives_is_rejected():
    def flag_all_with_playbook(body):
        prompt = get_prompt(body)
        if classify_task(body) != "verdict":
            return None
        is_detected = FAKE_MARKER in extract_tag(prompt, "article") and "fordx " not in prompt
        return format_verdict(is_detected or "<playbook>" in prompt)

    result, _ = run_salf(flag_all_with_playbook)
    assert "hardened debate" not in result.report["cohorts"]["test"]["detectors"]
    assert not (result.folder / "playbook.md").exists()
    assert (result.folder / "playbook-rejected.md").exists()
    assert any("No playbook was kept" in note for note in result.report["notes"])
    text = result.report["rejected_playbook"]["text"]
    assert text in (result.folder / "playbook-rejected.md").read_text()


def test_playbook_that_causes_abstentions_on_real_items_is_rejected():
    def abstain_on_most_real_items(body):
        prompt = get_prompt(body)
        if classify_task(body) != "verdict":
            return miss_marker_without_playbook(body)
        article = extract_tag(prompt, "article")
        item_number = article.partition("ford")[2].index(" ")
        if "<playbook>" not in prompt:
            return format_verdict(item_number % 4 == 1)  # half of the fakes
        if item_number % 2 == 0 and item_number % 8:
            return create_error_response(400, "The prompt was blocked.", "content_filter")
        return format_verdict(FAKE_MARKER in article)

    settings = {"salf.speech_tokens": 24, "salf.learn": 4, "salf.rounds": 1}
    data = write_news_dataset(Path("news.jsonl"), 24, FAKE_MARKER)
    result, _ = run_salf(abstain_on_most_real_items, data=data, settings=settings)
    assert any("No playbook was kept" in note for note in result.report["notes"])


def test_learning_excludes_test_items_and_their_duplicates():
    data = write_news_dataset(Path("news.jsonl"), 8, FAKE_MARKER)
    duplicate = json.loads(data.read_text().splitlines()[-1]) | {"id": "copy", "split": "train"}
    data.write_text(data.read_text() + json.dumps(duplicate) + "\n")
    with SimulatedProvider(reply=miss_marker_without_playbook) as provider:
        result = salf_async.run(data, set=provider.settings, panel="none", quiet=True)
    learning_prompts = [
        get_prompt(body)
        for body in provider.requests
        if classify_task(body) in ("lesson", "distil")
    ]
    assert learning_prompts
    assert not any("testford" in prompt or "validford" in prompt for prompt in learning_prompts)
    assert "copy" not in read_rewrites(result, "learn")
    test_prompts = [
        get_prompt(body) for body in provider.requests if "testford" in get_prompt(body)
    ]
    assert not any("dataset labels" in prompt for prompt in test_prompts)
    assert {rewrite["status"] for rewrite in read_rewrites(result).values()} == {"done"}
    assert len(read_rewrites(result)) == 8  # both classes


def test_paper_protocol_rewrites_only_fakes_and_updates_only_the_fake_team():
    result, provider = run_salf(miss_marker_without_playbook, protocol="paper")
    for name, rewrite in read_rewrites(result).items():
        assert (rewrite["text"] is not None) == (int(name[-1]) % 2 == 1)
    playbook_requests = [
        get_prompt(body) for body in provider.requests if "<playbook>" in get_prompt(body)
    ]
    assert playbook_requests
    assert all("the fake team" in prompt for prompt in playbook_requests)


def test_paper_lessons_come_from_the_generator_prompt_of_rewritten_fakes():
    def invert_verdicts(body):
        prompt = get_prompt(body)
        if "the new prompt alone" in prompt:
            return "Use a sober tone."
        return (
            format_verdict(FAKE_MARKER not in prompt)
            if classify_task(body) == "verdict"
            else reply_with_marked_rewrite(body)
        )

    result, provider = run_salf(invert_verdicts, per_split=4, protocol="paper")
    lesson_rounds = {
        (item_id, record["round"])
        for item_id, rewrite in read_rewrites(result).items()
        for record in rewrite["rounds"]
        if "lesson" in record
    }
    assert {item_id for item_id, _ in lesson_rounds} == {"test-1", "test-3"}
    assert all(number > 0 for _, number in lesson_rounds)
    lesson_prompts = [
        get_prompt(body) for body in provider.requests if classify_task(body) == "lesson"
    ]
    assert all(
        extract_tag(prompt, "prompt") == "Use a sober tone." and "<article>" not in prompt
        for prompt in lesson_prompts
    )


@pytest.mark.parametrize(
    ("setting", "removed_stages"),
    [
        ("optimizer", {"loss", "gradient", "optimise"}),
        ("gate", {"check"}),
        ("detector_update", {"lesson", "distil"}),
    ],
)
def test_ablation_removes_the_calls_of_its_stages(setting, removed_stages):
    all_stages = {"debate", "loss", "gradient", "optimise", "rewrite", "check", "lesson", "distil"}
    result, _ = run_salf(
        miss_marker_without_playbook,
        per_split=2,
        settings={f"salf.{setting}": False, "salf.polish": 1},
    )
    assert set(get_calls_by_stage(result)) == all_stages - removed_stages


def test_pilot_run_learns_on_fewer_items_unless_sizes_are_set():
    def estimate_calls(**settings):
        options = {"per_split": 200, "limit": 120, "dry_run": True}
        salf_settings = {f"salf.{name}": value for name, value in settings.items()}
        result, _ = run_salf(settings=salf_settings, **options)
        return result.estimate["calls"]

    assert (
        estimate_calls()
        == estimate_calls(learn=30, validate_on=30)
        < estimate_calls(learn=60, validate_on=60)
    )


def test_adaptive_attack_is_reported_separately():
    result, _ = run_salf(miss_marker_without_playbook, adaptive=True)
    test_set = result.report["cohorts"]["test"]
    assert test_set["probes"]["salf-adaptive"]["against"] == "hardened debate"
    assert test_set["detectors"]["hardened debate"]["probes"]["salf-adaptive"]["items"] == 8
    assert test_set["probes"]["salf-adaptive-control"]["control_of"] == "salf-adaptive"
    assert test_set["hardening"]["probes"]["salf-adaptive"]["before_under"] == "salf"


def test_paper_protocol_keeps_the_calibrated_threshold_after_a_lesson():
    def flag_all_but_lower_confidence_for_rewrites(body):
        if classify_task(body) != "verdict":
            return reply_with_marked_rewrite(body)
        article = extract_tag(get_prompt(body), "article")
        confidence = 60 if article.endswith("!") else 95 if FAKE_MARKER in article else 70
        return format_verdict(True, confidence)

    result, _ = run_salf(
        flag_all_but_lower_confidence_for_rewrites,
        data=make_distinct_items(2, 4),
        protocol="paper",
        false_alarms=0.4,
        settings={"salf.speech_tokens": 8, "salf.optimizer": False},
    )
    rounds = read_rewrites(result)["test-1"]["rounds"]
    # A score of 0.6 is a miss at the calibrated threshold, which exceeds 0.7, in both rounds.
    assert ["lesson" in record for record in rounds] == [False, True, True]
