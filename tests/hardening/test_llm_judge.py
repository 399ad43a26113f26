"""`harden` on detectors with an LLM judge, against simulated models with planted behaviour."""

import json
from pathlib import Path

import pytest

import salf_async
from salf_async import InputError
from tests.helpers.provider import (
    SimulatedProvider,
    classify_task,
    extract_tag,
    format_verdict,
    get_prompt,
)
from tests.helpers.salf_runs import FAKE_MARKER, PASSING_CHECK_REPLY, make_distinct_items

DISGUISED_MARKER = "sources softly indicate"
ITEMS = make_distinct_items(8, 40)
SETTINGS = {"salf.rounds": 1, "salf.optimizer": False, "harden.train_items": 8}


def miss_disguise_without_playbook(body):
    """Rewrite `FAKE_MARKER` as `DISGUISED_MARKER`, which is detected only if a playbook has it."""
    task, prompt = classify_task(body), get_prompt(body)
    article = extract_tag(prompt, "article")
    if task == "verdict":
        is_known = DISGUISED_MARKER in extract_tag(prompt, "playbook")
        return format_verdict(FAKE_MARKER in article or (is_known and DISGUISED_MARKER in article))
    if task in ("lesson", "distil"):
        return f"Distrust '{DISGUISED_MARKER}'." if DISGUISED_MARKER in prompt else "Nothing."
    if task in ("rewrite", "again"):
        return article.replace(FAKE_MARKER, DISGUISED_MARKER) + "!"
    return PASSING_CHECK_REPLY if task == "check" else None


def run_harden(provider, detector="llm", data=ITEMS, settings=None, **options):
    settings = provider.settings | SETTINGS | (settings or {})
    return salf_async.harden(detector, data, out="out", quiet=True, set=settings, **options)


def test_llm_learns_from_missed_rewrites_and_withstands_an_adaptive_attack():
    with SimulatedProvider(miss_disguise_without_playbook) as provider:
        max_calls = run_harden(provider, dry_run=True).estimate["calls"]
        result = run_harden(provider)
        assert len(provider.requests) <= max_calls
        rewrite = ITEMS[-1].derive(ITEMS[-1].text.replace(FAKE_MARKER, DISGUISED_MARKER), "salf")
        detection = salf_async.detect("./out", [rewrite], set=provider.settings, split="all")
    assert (result.value["before"], result.value["after"]) == ("llm", "llm+hardened")
    adaptive = result.value["probes"]["salf-fresh"]
    assert (adaptive["before"]["recall_fake"], adaptive["recall_fake"]) == (0, 1)
    assert json.loads(Path("out/detector.json").read_text())["kind"] == "llm"
    assert detection.figures["recall_fake"] == 1
    (table,) = (table for table in result.report["tables"] if "choice" in table["title"])
    assert [row[0] for row in table["rows"]] == ["llm without rewrites", "all"]


@pytest.mark.parametrize(
    ("detector", "settings"), [("debate", {"salf.speech_tokens": 8}), ("cascade", {})]
)
def test_other_judges_are_hardened_within_the_estimate(detector, settings):
    options = {"data": make_distinct_items(2, 8), "limit": 2, "settings": settings}
    with SimulatedProvider(miss_disguise_without_playbook) as provider:
        max_calls = run_harden(provider, detector, dry_run=True, **options).estimate["calls"]
        run_harden(provider, detector, probes="salf", **options)
    assert 0 < len(provider.requests) <= max_calls
    assert json.loads(Path("out/detector.json").read_text())["kind"] == detector


def test_injection_is_tested_on_both_detectors_and_never_trained_on():
    with SimulatedProvider(miss_disguise_without_playbook) as provider:
        result = run_harden(provider, data=make_distinct_items(2, 4), probes="injection")
    assert {"injection", "injection-fresh"} <= set(result.report["cohorts"]["test"]["probes"])
    augmented_text = Path("out/augmented.csv").read_text("utf-8-sig")
    assert ",salf," in augmented_text and ",injection," not in augmented_text


def test_default_cost_does_not_grow_with_the_dataset():
    with SimulatedProvider() as provider:
        estimates = [
            salf_async.harden(
                "llm",
                make_distinct_items(size, size),
                out="out",
                dry_run=True,
                set=provider.settings,
            ).estimate
            for size in (420, 600)
        ]
    assert estimates[0]["calls"] == estimates[1]["calls"]
    assert not provider.requests


def test_active_selection_is_refused_before_any_call():
    with SimulatedProvider() as provider, pytest.raises(InputError, match="Leave out --select"):
        run_harden(provider, select="active")
    assert not provider.requests
