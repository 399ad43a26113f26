"""`salf run --out`: the saved debate, and its comparison with the one-call judge."""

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
from tests.helpers.salf_runs import (
    FAKE_MARKER,
    make_distinct_items,
    miss_marker_without_playbook,
    reply_with_marked_rewrite,
    run_salf,
)

SETTINGS = {"salf.speech_tokens": 8, "salf.rounds": 1, "salf.optimizer": False}


def get_comparison_rows(result):
    (table,) = (table for table in result.report["tables"] if "one call" in table["title"])
    return {name: values for name, *values in table["rows"]}


def test_out_holds_the_playbook_and_the_report_compares_one_call():
    with SimulatedProvider(miss_marker_without_playbook) as provider:
        options = {"set": provider.settings | SETTINGS, "quiet": True}
        items = make_distinct_items(4)
        max_calls = salf_async.run(items, out="out", dry_run=True, **options).estimate["calls"]
        result = salf_async.run(items, out="out", **options)
        assert len(provider.requests) <= max_calls
        assert salf_async.detect("./out", items, split="test", **options).figures["macro_f1"] == 1
    rows = get_comparison_rows(result)
    assert list(rows) == ["debate", "llm", "hardened debate", "hardened llm"]
    assert rows["llm"][0] < rows["hardened llm"][0] == 1
    assert (rows["hardened debate"][1], rows["hardened llm"][1]) == (9, 1)
    assert rows["hardened debate"][2] > rows["hardened llm"][2] > 0
    assert any("minus that of hardened llm is +0.000" in note for note in result.report["notes"])


def flag_all_with_informative_confidence(body):
    if classify_task(body) != "verdict":
        return reply_with_marked_rewrite(body)
    return format_verdict(
        True, 95 if FAKE_MARKER in extract_tag(get_prompt(body), "article") else 60
    )


def test_out_is_calibrated_without_a_playbook():
    result, _ = run_salf(
        flag_all_with_informative_confidence,
        data=make_distinct_items(4, 20),
        settings=SETTINGS | {"salf.detector_update": False},
        out="out",
    )
    detectors = result.report["cohorts"]["test"]["detectors"]
    assert detectors["debate"]["clean"]["false_alarm_rate"] == 1
    assert detectors["saved debate"]["clean"]["macro_f1"] == 1
    assert list(get_comparison_rows(result)) == ["debate", "llm"]
    assert Path("out/detector.json").is_file()


def test_saving_holds_no_additional_debate():
    options = {"data": make_distinct_items(4), "settings": SETTINGS}
    _, without_out = run_salf(miss_marker_without_playbook, run_id="first", **options)
    _, with_out = run_salf(miss_marker_without_playbook, run_id="second", out="out", **options)
    speech_counts = [
        sum(classify_task(body) != "verdict" for body in provider.requests)
        for provider in (without_out, with_out)
    ]
    assert speech_counts[0] == speech_counts[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "ngram"}, "--target ngram refines no detector"),
        ({"protocol": "paper"}, "pass --protocol heldout"),
        ({"split": "valid"}, "calibrates the debate on validation items"),
    ],
)
def test_out_is_refused_before_any_call(options, message):
    with SimulatedProvider() as provider, pytest.raises(InputError, match=message):
        salf_async.run(make_distinct_items(4), out="out", set=provider.settings, **options)
    assert not provider.requests and not Path("out").exists()


def test_resuming_refuses_a_new_out():
    with SimulatedProvider() as provider:
        options = {"set": provider.settings | SETTINGS, "run_id": "first", "quiet": True}
        salf_async.run(make_distinct_items(2, 0), panel="none", **options)
        with pytest.raises(InputError, match="was not started with --out"):
            salf_async.run(out="out", **options)
