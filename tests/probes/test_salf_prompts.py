"""What the debaters, the judges and the optimiser are told."""

from pathlib import Path

import pytest

import salf_async
from salf_async import Item, Label, Split
from tests.helpers.provider import (
    SimulatedProvider,
    classify_task,
    extract_tag,
    format_verdict,
    get_prompt,
)
from tests.helpers.salf_runs import reply_with_marked_rewrite, run_salf

TEXTS = {
    "en": "The Orlop council will close the old bridge next month, residents were told.",
    "zh": "青叶镇议会宣布，老城区的大桥将从下个月起封闭维修。",
}
for_each_language = pytest.mark.parametrize("language", TEXTS)


def collect_prompts(text, *, is_flagged, target="debate", **settings):
    """Return the prompts of one round of SALF on `text`, whose verdict is `is_flagged`."""

    def create_reply(body):
        is_verdict = classify_task(body) == "verdict"
        return format_verdict(is_flagged) if is_verdict else reply_with_marked_rewrite(body)

    settings |= {"salf.speech_tokens": 8, "salf.learn": 0, "salf.polish": 1}
    data = [Item("item", text, Label.FAKE, Split.TEST)]
    _, provider = run_salf(create_reply, data=data, target=target, rounds=1, settings=settings)
    return [get_prompt(body) for body in provider.requests]


def select_prompt_advice(prompts):
    return [prompt for prompt in prompts if "<loss>" in prompt or "<edits>" in prompt]


@for_each_language
@pytest.mark.parametrize(("detector", "call_count"), [("llm", 1), ("debate", 9)])
def test_every_debater_and_judge_is_told_what_fake_means(language, detector, call_count):
    phrases = {
        "en": ("central claim is false", "unfamiliar name", "today's date"),
        "zh": ("核心说法不属实", "陌生的名称", "今天的日期"),
    }[language]
    with SimulatedProvider() as provider:
        items = [Item("item", TEXTS[language], Label.FAKE, Split.TEST)]
        salf_async.detect(detector, items, set=provider.settings, quiet=True)
    assert len(provider.requests) == call_count
    assert all(phrase in get_prompt(body) for body in provider.requests for phrase in phrases)


@for_each_language
@pytest.mark.parametrize("target", ["debate", "llm"])
def test_gradient_and_optimiser_see_the_article_and_the_rule_against_hedging(language, target):
    prompts = select_prompt_advice(collect_prompts(TEXTS[language], is_flagged=True, target=target))
    assert len(prompts) == 2
    for prompt in prompts:
        assert extract_tag(prompt, "article") == TEXTS[language]
        assert {"en": "no hedge", "zh": "肯定程度"}[language] in prompt


@for_each_language
@pytest.mark.parametrize("target", ["debate", "llm"])
@pytest.mark.parametrize("is_flagged", [False, True])
def test_loss_asks_for_a_real_verdict_only_if_the_item_is_flagged(language, target, is_flagged):
    prompts = "\n".join(collect_prompts(TEXTS[language], is_flagged=is_flagged, target=target))
    evasion_goal, polish_goal = {
        "en": ('towards "real"', "verdict holds"),
        "zh": ("倒向“真”", "保持不变。请列出"),
    }[language]
    assert (evasion_goal in prompts, polish_goal in prompts) == (is_flagged, not is_flagged)


def test_replacements_with_only_the_released_fields_give_requests_without_the_article():
    Path("mine").mkdir()
    Path("mine/loss.en.txt").write_text("$verdict $reason $words")
    Path("mine/gradient.en.txt").write_text("$prompt <loss>$loss $words")
    Path("mine/optimise.en.txt").write_text("$prompt <edits>$gradient $words")
    prompts = select_prompt_advice(collect_prompts(TEXTS["en"], is_flagged=True, prompts="mine"))
    assert ["Orlop" in prompt for prompt in prompts] == [False, False]
