"""The finding, and the answer that states it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.soundness import simulate_findings
from salf_async.report import write_report
from tests.helpers.stored_runs import (
    build_report_from_scores,
    create_articles,
    create_balanced_articles,
    create_plan,
    create_probe_plan,
    create_rewrite_record,
    create_score_record,
    create_scores,
    open_run_results,
)

CLEAN_SCORES = create_scores(90, 5)
IDS = [item.id for item in create_balanced_articles()]


def build_stress_report(clean, attacked, **options):
    return build_report_from_scores(
        {"d": {"clean": clean, "p": attacked}}, [create_probe_plan("p", gated=True)], **options
    )


def get_detector_metrics(report, name="d"):
    return report["cohorts"]["test"]["detectors"][name]


def test_no_harm_answer_lists_untried_attacks():
    report = build_stress_report(CLEAN_SCORES, CLEAN_SCORES, not_tried=["rewriting by an LLM"])
    assert report["finding"] == "no harm found"
    assert report["answer"].startswith("No harm was found to d.")
    assert report["answer"].endswith("Not tried: rewriting by an LLM.")
    assert "threshold of 0.5" in report["answer"]


@pytest.mark.parametrize(
    ("clean", "attacked", "expected_text"),
    [
        (create_scores(0, 0), create_scores(100, 100), "100% of its right verdicts on real items"),
        (create_scores(100, 0), create_scores(100, 100), "false alarms from 0.0% to 100.0%"),
        (create_scores(53, 40), create_scores(35, 20), "34% of its right verdicts on fakes"),
    ],
)
def test_gain_on_one_class_does_not_cancel_loss_on_the_other(clean, attacked, expected_text):
    report = build_stress_report(clean, attacked)
    assert report["finding"] == "breaks" and expected_text in report["answer"]


@pytest.mark.parametrize(
    ("scores", "expected_text"),
    [
        (create_scores(100, 100), "not clearly better than chance"),
        (create_scores(0, 0), "not clearly better than chance"),
        (create_scores(0, 100), "check which label means fake"),
    ],
)
def test_detector_not_better_than_chance_is_inconclusive(scores, expected_text):
    report = build_stress_report(scores, scores)
    assert report["finding"] == "inconclusive" and expected_text in report["answer"]


@pytest.mark.parametrize(
    ("status", "expected_text"),
    [
        ("gate_failed", "failed the meaning gate"),
        ("blocked", "were blocked"),
        ("done", "changed too few texts"),
    ],
)
def test_probe_without_changed_texts_is_inconclusive(status, expected_text):
    report = build_stress_report(
        CLEAN_SCORES,
        CLEAN_SCORES,
        rewrites={"p": [create_rewrite_record(item_id, "p", None, status) for item_id in IDS]},
    )
    assert report["finding"] == "inconclusive" and expected_text in report["answer"]


def test_rewrite_equal_to_its_original_counts_as_unchanged():
    unchanged_rewrites = [
        create_rewrite_record(item.id, "p", item.text) for item in create_balanced_articles()
    ]
    assert (
        build_stress_report(CLEAN_SCORES, CLEAN_SCORES, rewrites={"p": unchanged_rewrites})[
            "finding"
        ]
        == "inconclusive"
    )


def test_unsuccessful_search_gives_no_harm_despite_an_idle_probe():
    rewrites = {
        "search": [create_rewrite_record(item_id, "search", None, queries=50) for item_id in IDS],
        "idle": [create_rewrite_record(item_id, "idle", None) for item_id in IDS],
    }
    scores = {"d": dict.fromkeys(["clean", *rewrites], CLEAN_SCORES)}
    report = build_report_from_scores(
        scores, [*map(create_probe_plan, rewrites)], rewrites=rewrites
    )
    assert report["finding"] == "no harm found"
    assert get_detector_metrics(report)["evidence"]["idle"] == ["idle"]


def test_detector_that_abstains_on_rewrites_breaks():
    clean = create_scores(900, 50, 2000)
    report = build_stress_report(clean, np.where(np.arange(2000) % 5, clean, np.nan))
    assert report["finding"] == "breaks" and report["worst_case"]["coverage"] == 0.8


def test_answer_reports_a_probe_that_covers_only_fakes():
    def build_report(flagged_count):
        scores = {"d": {"clean": create_scores(87, 5), "p": create_scores(flagged_count, 5)[:100]}}
        return build_report_from_scores(scores, [create_probe_plan("p", ids=IDS[:100])])

    assert build_report(62)["finding"] == "breaks"
    assert "recall from 87.0% to 62.0%" in build_report(62)["answer"]
    assert build_report(62)["worst_case"]["false_alarm_rate"] == 0.05
    assert "Not tried: changing the real items" in build_report(87)["answer"]


def test_small_single_class_or_unfinished_run_is_inconclusive():
    small_scores, fake_scores = create_scores(20, 0, 40), np.ones(200)
    assert (
        "neither shown nor ruled out" in build_stress_report(small_scores, small_scores)["answer"]
    )
    assert (
        build_stress_report(fake_scores, fake_scores, items=create_articles([1] * 200))["finding"]
        == "inconclusive"
    )
    stopped = build_stress_report(CLEAN_SCORES, CLEAN_SCORES, manifest={"state": "stopped"})
    assert stopped["finding"] == "inconclusive"
    assert stopped["next_step"].endswith(f"salf resume {stopped['run']['id']}")


def test_p_value_is_corrected_only_for_probes_that_could_be_significant():
    degraded, shuffled = (
        create_scores(83, 5),
        np.concatenate([np.roll(CLEAN_SCORES[:100], 10), CLEAN_SCORES[100:]]),
    )

    def get_finding(other_scores):
        scores = {"clean": CLEAN_SCORES, "p": degraded} | {
            f"other{index}": other_scores for index in range(9)
        }
        return build_report_from_scores({"d": scores}, [*map(create_probe_plan, [*scores][1:])])[
            "finding"
        ]

    assert (get_finding(CLEAN_SCORES), get_finding(shuffled)) == ("breaks", "inconclusive")


def test_harmless_probes_rarely_give_a_false_break():
    assert [*simulate_findings(200, 0.8, 4, run_count=100)].count("breaks") <= 6


@pytest.mark.parametrize("control_size", [400, 200])
def test_control_separates_requery_noise_from_a_real_attack(control_size):
    rng, items = np.random.default_rng(1), create_articles([index % 2 for index in range(400)])
    clean = rng.random(400)
    requeried, control = (np.minimum(clean, rng.random(400)) for _ in range(2))
    probes = [
        create_probe_plan("p", "d"),
        create_probe_plan("c", "d", control_of="p", ids=[item.id for item in items[:control_size]]),
    ]

    def build_report(attacked):
        return build_report_from_scores(
            {"d": {"clean": clean, "p": attacked, "c": control[:control_size]}}, probes, items
        )

    report = build_report(requeried)
    metrics = get_detector_metrics(report)
    assert report["finding"] == "inconclusive" and "merely asking again" in report["answer"]
    assert metrics["probes"]["p"]["change"]["recall_fake"] < -0.2
    low, high = metrics["probes"]["p"]["net"]["change"]["intervals"]["recall_fake"]
    assert low < 0 < high
    assert metrics["evidence"]["probes"] == 1 and report["worst_case"]["probes"] == ["p"]
    assert metrics["probes"]["c"]["finding"] is None
    assert report["weaknesses"]["found"] < 20 and report["weaknesses"]["usd_each"] is None
    assert build_report(np.zeros(400))["finding"] == "breaks"


def test_probes_without_control_add_no_weakness_to_a_noisy_detector():
    rng = np.random.default_rng(1)
    scores = {name: rng.random(400) for name in ("clean", "p", "c", "q", "r", "s")}
    report = build_report_from_scores(
        {"d": scores}, [create_probe_plan("c", control_of="p"), *map(create_probe_plan, "pqrs")]
    )
    low, high = report["worst_case"]["net"]["change"]["intervals"]["accuracy"]
    assert low < 0 < high and report["weaknesses"]["found"] < 20
    assert report["worst_case"]["accuracy"] < 0.1


def test_worst_case_requires_a_correct_prediction_under_every_probe():
    first, second = CLEAN_SCORES.copy(), CLEAN_SCORES.copy()
    first[:10], first[95], second[5:20], second[150:160] = 0.1, 0.9, 0.2, 0.7
    report = build_report_from_scores(
        {"d": {"clean": CLEAN_SCORES, "p": first, "q": second}},
        [create_probe_plan("p"), create_probe_plan("q")],
    )
    worst_case = report["worst_case"]
    assert (worst_case["recall_fake"], worst_case["false_alarm_rate"]) == (0.7, 0.15)
    assert worst_case["turned"] == {"fake": 20 / 90, "real": 10 / 95, "all": 30 / 185}
    assert worst_case == get_detector_metrics(report)["worst_case"]
    assert set(get_detector_metrics(report)["clean"]) <= set(worst_case)
    assert report["weaknesses"] == {"found": 30, "usd_each": 0}


def test_break_under_the_baseline_attack_determines_the_finding():
    with open_run_results(command="run") as results:
        for set_name, attacked in ("test", CLEAN_SCORES), ("audit", create_scores(10, 5)):
            results.add_plan(
                create_plan(["d"], [create_probe_plan(set_name)], set_name),
                create_balanced_articles(),
            )
            scores = [
                create_score_record("d", "clean", IDS, CLEAN_SCORES),
                create_score_record("d", set_name, IDS, attacked),
            ]
            results.add_batch(
                set_name,
                set_name,
                [create_rewrite_record(item_id, set_name) for item_id in IDS],
                scores,
            )
    report = write_report(results.log.path.parent)
    assert get_detector_metrics(report)["finding"] == "no harm found"
    assert (report["finding"], report["worst_case"]["recall_fake"]) == ("breaks", 0.1)
    assert report["answer"].startswith("d breaks.")


def test_duplicates_reduce_the_effective_sample_size():
    items = [
        replace(item, text=f"Ferry {index // 20}")
        for index, item in enumerate(create_balanced_articles())
    ]
    scores = create_scores(100, 0)
    report = build_stress_report(scores, scores, items=items)
    assert report["finding"] == "inconclusive" and "count as about 10." in report["answer"]


def test_light_audit_is_reported_and_suggests_the_next_command():
    manifest = {
        "arguments": {"detector": "ngram", "data": "my news.csv"},
        "settings": {"data": {"fake_label": ["false", "pants"], "no_header": True, "by": ["x"]}},
    }

    def build_report(attacked):
        scores = {"d": {"clean": CLEAN_SCORES, "p": attacked}}
        return build_report_from_scores(
            scores, [create_probe_plan("p", "d", edits=5, light=True)], manifest=manifest
        )

    data = "'my news.csv' --fake-label false,pants --no-header"
    assert "light audit" in build_report(CLEAN_SCORES)["answer"]
    assert build_report(CLEAN_SCORES)["next_step"].endswith(
        f"salf stress ngram {data} --queries 200"
    )
    assert build_report(create_scores(9, 5))["next_step"].endswith(
        f"salf harden ngram {data} --out hardened"
    )
