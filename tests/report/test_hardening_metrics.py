"""The effect of hardening, and the ranking of compared detectors."""

import numpy as np

from tests.helpers.stored_runs import build_report_from_scores, create_probe_plan, create_scores

CLEAN_SCORES, ATTACKED_SCORES = create_scores(90, 5), create_scores(30, 50)
ADAPTIVE_PROBES = [
    create_probe_plan("p", "old"),
    create_probe_plan("anew", "new", afresh="p", detectors=["new"]),
]


def build_hardening_report(
    new_scores, probes=ADAPTIVE_PROBES, old_scores=None, command="harden", **options
):
    scores = {
        "old": old_scores or {"clean": CLEAN_SCORES, "p": ATTACKED_SCORES},
        "new": new_scores,
    } | options.pop("others", {})
    manifest = {"command": command, "arguments": {"data": "orlow", "out": "better"}}
    manifest |= options.pop("manifest", {})
    report = build_report_from_scores(
        scores, probes, manifest=manifest, hardened=("old", "new"), **options
    )
    return report, report["cohorts"]["test"]["hardening"]


def test_each_detector_is_judged_by_its_own_adaptive_worst_case():
    report, hardening = build_hardening_report(
        {"clean": CLEAN_SCORES, "p": CLEAN_SCORES, "anew": create_scores(70, 10)}
    )
    assert (hardening["effect"], hardening["fresh"]) == ("gain", True)
    assert (
        hardening["worst_case"]["before"]["recall_fake"],
        report["worst_case"]["recall_fake"],
    ) == (
        0.3,
        0.7,
    )
    assert (report["finding"], report["subject"]["detector"]) == ("breaks", "new")
    assert report["answer"].startswith("Hardening helps.") and "new breaks" in report["answer"]
    assert report["next_step"].endswith("salf detect better FILE")


def test_improvement_on_replayed_rewrites_is_not_a_gain():
    report, hardening = build_hardening_report(
        {"clean": CLEAN_SCORES, "p": CLEAN_SCORES, "anew": create_scores(5, 80)}
    )
    assert hardening["probes"]["p"]["change"]["macro_f1"] > 0.5
    assert hardening["probes"]["anew"]["before_under"] == "p"
    assert report["answer"].startswith("Hardening makes it worse.")
    report, hardening = build_hardening_report(
        {"clean": CLEAN_SCORES, "p": CLEAN_SCORES}, ADAPTIVE_PROBES[:1]
    )
    assert hardening["effect"] == "unclear" and "not attacked afresh" in report["answer"]


def test_clean_gain_without_adaptive_attack_is_reported_with_a_caveat():
    old_scores = dict.fromkeys(["clean", "p"], create_scores(40, 5))
    report, hardening = build_hardening_report(
        {"clean": CLEAN_SCORES, "p": CLEAN_SCORES}, ADAPTIVE_PROBES[:1], old_scores
    )
    assert hardening["effect"] == "gain" and "not attacked afresh" in report["answer"]


def test_answer_reports_a_loss_beside_a_gain():
    degraded = create_scores(65, 35)
    report, hardening = build_hardening_report({"clean": degraded, "p": degraded, "anew": degraded})
    assert hardening["effect"] == "trade" and "helps" not in report["answer"]
    assert "on the originals from 0.925 to 0.650" in report["answer"]
    oversensitive = create_scores(100, 20)
    report, _ = build_hardening_report(
        {"clean": oversensitive, "p": oversensitive, "anew": oversensitive}
    )
    assert "false alarms from 5.0% to 20.0%" in report["answer"]


def test_only_format_1_pairs_probes_by_their_names():
    probes = [create_probe_plan("p", "old"), create_probe_plan("p-fresh", "new", detectors=["new"])]
    scores = {"clean": CLEAN_SCORES, "p": CLEAN_SCORES, "p-fresh": ATTACKED_SCORES}
    assert "p-fresh" not in build_hardening_report(scores, probes)[1]["probes"]
    _, hardening = build_hardening_report(scores, probes, manifest={"format": 1})
    assert hardening["probes"]["p-fresh"]["before_under"] == "p"


def test_gain_equal_to_that_of_the_control_is_unclear():
    rng = np.random.default_rng(1)
    old_scores = {"clean": rng.random(400), "p": rng.random(400)}
    requeried, control = (np.maximum(old_scores["p"], rng.random(400))[:200] for _ in range(2))

    def build_report(scores):
        options = {
            "others": {"idle": {"p": control}},
            "hardened_control": "idle",
            "layout": "paper",
        }
        return build_hardening_report(
            {"p": scores}, ADAPTIVE_PROBES[:1], old_scores, "run", **options
        )

    report, hardening = build_report(requeried)
    assert hardening["probes"]["p"]["change"]["recall_fake"] > 0.2
    assert abs(hardening["probes"]["p"]["net"]["change"]["recall_fake"]) < 0.1
    assert hardening["effect"] == "unclear" and "Net of a control" in report["answer"]
    assert [*report["cohorts"]["test"]["detectors"]] == ["old"]
    assert build_report(np.ones(200))[1]["effect"] == "gain"


def build_comparison_report(attacked_by_detector):
    scores = {
        name: {"clean": {"p_fake": CLEAN_SCORES, "seconds": 0.5}, f"aimed at {name}": attacked}
        for name, attacked in attacked_by_detector.items()
    }
    probes = [
        create_probe_plan(f"aimed at {name}", name, detectors=[name])
        for name in attacked_by_detector
    ]
    return build_report_from_scores(scores, probes, manifest={"command": "compare"}, compared=True)


def test_ranking_orders_by_worst_case_and_marks_insignificant_gaps():
    report = build_comparison_report(
        {"weak": ATTACKED_SCORES, "strong": create_scores(80, 5), "close": create_scores(78, 5)}
    )
    ranking = report["ranking"]
    assert [(row["rank"], row["detector"]) for row in ranking] == [
        (1, "strong"),
        (2, "close"),
        (3, "weak"),
    ]
    assert [row["behind_best"]["chance"] for row in ranking[1:]] == [True, False]
    assert (ranking[0]["items_per_second"], ranking[0]["usd_per_1000"]) == (400, 0)
    assert report["answer"].startswith("strong comes first, though it too breaks. Chance could")
    assert build_comparison_report({"weak": ATTACKED_SCORES, "strong": CLEAN_SCORES})[
        "answer"
    ].startswith("strong holds best")


def test_constant_prediction_ranks_last_and_counts_as_hardening_loss():
    constant, inverted = create_scores(0, 0), create_scores(0, 100)
    scores = {
        "flat": {"clean": constant, "p": constant},
        "d": {"clean": CLEAN_SCORES, "p": inverted},
    }
    report = build_report_from_scores(scores, [create_probe_plan("p")], compared=True)
    assert [row["detector"] for row in report["ranking"]] == ["d", "flat"]
    assert "it too breaks" in report["answer"] and "chance: flat" in report["answer"]
    constant_scores = dict.fromkeys(["clean", "p", "anew"], constant)
    assert build_hardening_report(constant_scores, old_scores=scores["d"])[1]["effect"] == "loss"


def test_abstaining_on_hard_items_does_not_raise_the_rank():
    abstaining = np.where(
        np.arange(200) < 60, np.nan, np.where(np.arange(200) < 70, 0.1, CLEAN_SCORES)
    )
    answering = np.where(np.arange(200) < 60, 0.1, CLEAN_SCORES)
    ranking = build_comparison_report(
        {"abstaining": abstaining, "answering": answering, "silent": CLEAN_SCORES * np.nan}
    )["ranking"]
    assert [row["detector"] for row in ranking] == ["answering", "abstaining", "silent"]
    assert [row["worst_case"]["recall_fake"] for row in ranking] == [0.3, 0.2, 0]
