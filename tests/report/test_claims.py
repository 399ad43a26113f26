"""A report claims only what its run shows."""

import numpy as np
import pytest

from salf_async.report import write_report
from salf_async.report.loading.corrupt_lines import CorruptLineCollector
from salf_async.report.loading.item_records import ItemRecordIndex, iter_flipped_items
from salf_async.report.render import ci, lists, page
from tests.helpers.stored_runs import (
    build_report_from_scores,
    create_balanced_articles,
    create_probe_plan,
    create_rewrite_record,
    create_scores,
    store_scores,
)
from tests.report.audited_runs import store_stress_run

CLEAN_SCORES, ATTACKED_SCORES = create_scores(90, 5), create_scores(30, 50)
ADAPTIVE_PROBES = [
    create_probe_plan("p", "old"),
    create_probe_plan("p-fresh", "new", afresh="p", detectors=["new"]),
]


def render_all(report):
    return " ".join((ci.render_markdown(report) + page.render_page(report)).split())


def build_hardening_report(
    new_scores, probes=ADAPTIVE_PROBES, old_scores=None, state="done", **plan
):
    scores = {"old": old_scores or {"clean": CLEAN_SCORES, "p": ATTACKED_SCORES}, "new": new_scores}
    manifest = {"command": "harden", "state": state}
    return build_report_from_scores(
        scores, probes, manifest=manifest, hardened=("old", "new"), **plan
    )


def test_unfinished_hardening_claims_no_gain_and_no_search():
    new_scores = {"clean": CLEAN_SCORES, "p": CLEAN_SCORES}
    report = build_hardening_report(new_scores, state="stopped", rewrites={"p-fresh": []})
    hardening = report["cohorts"]["test"]["hardening"]
    assert (hardening["effect"], hardening["fresh"]) == ("unclear", False)
    assert report["answer"].startswith("The run is not finished")
    assert "p-fresh (no result)" in report["not_tried"]
    for claim in ("helps", "faced a search", "p-fresh against", "sturdier", "no clear gain"):
        assert claim not in render_all(report)


@pytest.mark.parametrize("command", ["stress", "compare", "run"])
def test_unfinished_run_is_inconclusive_and_has_no_ranking(command):
    scores = {name: {"clean": CLEAN_SCORES, "p": ATTACKED_SCORES} for name in "de"}
    manifest = {"command": command, "state": "stopped"}
    report = build_report_from_scores(
        scores, [create_probe_plan("p")], manifest=manifest, compared=command == "compare"
    )
    assert (report["finding"], report["ranking"]) == ("inconclusive", [])
    assert "breaks" not in render_all(report)


def test_unfinished_run_omits_the_recorded_answer():
    note = {"kind": "note", "name": "answer", "level": "answer", "text": "Coverage wins."}
    report = build_report_from_scores(
        {"d": {"clean": CLEAN_SCORES}}, manifest={"state": "stopped"}, records=[note]
    )
    assert "wins" not in report["answer"]


def test_answer_omits_worse_if_the_interval_includes_zero():
    degraded = create_scores(70, 5)
    report = build_hardening_report({"clean": degraded, "p": degraded, "p-fresh": ATTACKED_SCORES})
    assert report["cohorts"]["test"]["hardening"]["effect"] == "loss"
    assert "worse" not in report["answer"] and ">worse<" not in page.render_page(report)
    assert "recall from 90.0% to 70.0% (-0.200, interval" in report["answer"]


def test_answer_omits_helps_if_the_interval_includes_zero():
    old_scores = {"clean": create_scores(60, 5), "p": ATTACKED_SCORES}
    new_scores = {"clean": CLEAN_SCORES, "p": CLEAN_SCORES, "p-fresh": ATTACKED_SCORES}
    report = build_hardening_report(new_scores, old_scores=old_scores)
    assert report["cohorts"]["test"]["hardening"]["effect"] == "gain"
    assert "helps" not in report["answer"] and "sturdier" not in page.render_page(report)


def test_attacks_with_unequal_query_budgets_show_no_effect():
    probes = [ADAPTIVE_PROBES[0] | {"light": True}, ADAPTIVE_PROBES[1]]
    report = build_hardening_report(
        {"clean": CLEAN_SCORES, "p": CLEAN_SCORES, "p-fresh": create_scores(0, 90)}, probes
    )
    assert report["cohorts"]["test"]["hardening"]["effect"] == "unclear"
    assert "unequal query budgets" in report["answer"]


def test_fewer_false_positives_do_not_cancel_a_recall_loss_under_one_probe():
    old_scores = {"clean": CLEAN_SCORES, "p": create_scores(80, 40), "q": create_scores(0, 100)}
    new_scores = old_scores | {"p": create_scores(50, 10)}
    report = build_hardening_report(
        new_scores, [create_probe_plan("p"), create_probe_plan("q")], old_scores
    )
    losses = report["cohorts"]["test"]["hardening"]["losses"]
    assert [(loss["texts"], loss["measure"]) for loss in losses] == [("p", "recall_fake")]


def test_ranking_shows_each_threshold_and_both_classes():
    scores = {name: {"clean": CLEAN_SCORES, "p": create_scores(40, 20)} for name in "de"}
    report = build_report_from_scores(
        scores, [create_probe_plan("p")], compared=True, detectors={"d": 0.25, "e": 0.75}
    )
    assert "0.25" in report["answer"] and "0.75" in report["answer"]
    assert "| 40.0% | 20.0% |" in ci.render_markdown(
        report
    ) and "d 0.25, e 0.75" in ci.render_markdown(report)
    assert "aimed at it" not in ci.render_markdown(report)


def test_ranking_reports_a_smaller_query_budget_of_the_first_detector():
    scores = {
        "remote": {"clean": CLEAN_SCORES, "aimed (remote)": CLEAN_SCORES},
        "local": {"clean": CLEAN_SCORES, "aimed (local)": ATTACKED_SCORES},
    }
    budgets = {"remote": 3, "local": 100}
    probes = [
        create_probe_plan(f"aimed ({name})", name, detectors=[name], queries=budget)
        for name, budget in budgets.items()
    ]
    report = build_report_from_scores(scores, probes, compared=True)
    assert "holds best" not in report["answer"] and "--queries 100" in report["answer"]


def create_salf_run():
    """SALF evades both fakes, and clears the two false positives among four real items."""
    items = create_balanced_articles(8)[2:]
    rewrites = [
        create_rewrite_record(item.id, "salf", "New." if index < 4 else None)
        for index, item in enumerate(items)
    ]
    clean = [0.9, 0.9, 0.9, 0.9, 0.1, 0.1]
    scores = {"ngram": {"clean": clean, "salf": np.full(6, 0.1), "typos": clean}}
    rewrites = {
        "salf": rewrites,
        "typos": [create_rewrite_record(item.id, "typos", None) for item in items],
    }
    probes = [create_probe_plan("salf", "ngram"), create_probe_plan("typos")]
    return store_scores(scores, probes, items, rewrites, {"command": "run"})


def test_cleared_false_positives_do_not_cancel_evaded_fakes():
    report = write_report(create_salf_run())
    assert "Under salf, 2 of 2 correctly flagged fakes evade it" in report["answer"]
    assert "| salf | 0.0% | 0.0% |" in ci.render_markdown(report)
    assert report["not_tried"] == []


def test_show_names_the_detector_and_the_direction_of_each_flip(capsys):
    lists.print_items(
        iter_flipped_items(
            ItemRecordIndex(create_salf_run(), CorruptLineCollector()).iter_records()
        ),
        "one",
    )
    text = " ".join(capsys.readouterr().out.split())
    assert "a2 fake ngram salf evaded" in text and "a4 real ngram salf corrected" in text


def test_padding_has_its_own_row_and_no_certificate_covers_it():
    clean = {"p_fake": CLEAN_SCORES, "holds_to": [9] * 200}
    scores = {"clean": clean, "aimed": create_scores(90, 50), "padding": create_scores(87, 5)}
    report = build_report_from_scores(
        {"d": scores}, [create_probe_plan("aimed", "d", edits=5), create_probe_plan("padding", "d")]
    )
    assert "| padding | 87.0% | 5.0% |" in ci.render_markdown(report)
    assert "not padding" in report["answer"] and "no search can get" not in render_all(report)


def test_run_of_revision_2_lists_padding_as_untried():
    scores = {"d": {"clean": CLEAN_SCORES, "p": ATTACKED_SCORES}}
    report = build_report_from_scores(
        scores, [create_probe_plan("p")], manifest={"identity": {"revision": 2}}, not_tried=["x"]
    )
    assert report["answer"].endswith("Not tried: x and padding with real text.")
    assert write_report(store_stress_run())["not_tried"] == []
