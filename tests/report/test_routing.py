"""A cascade's escalation rate, clean and under attack."""

from pathlib import Path

import pytest

from salf_async.report.metrics import rules
from salf_async.report.render.page import render_page
from salf_async.report.render.terminal import print_report
from tests.helpers.stored_runs import build_report_from_scores, create_probe_plan, create_scores

ITEM_COUNT = 200


def create_staged_scores(escalated, fallbacks=()):
    """Return a scores record whose items at the indexes `escalated` and `fallbacks` escalated."""
    stages = dict.fromkeys(range(ITEM_COUNT), "local")
    stages |= dict.fromkeys(escalated, "llm") | dict.fromkeys(fallbacks, "fallback")
    return {"p_fake": create_scores(90, 5), "stages": list(stages.items())}


def build_cascade_report(fallbacks=(), **plan_fields):
    scores = {
        "clean": create_staged_scores(range(40)),
        "aimed": create_staged_scores(range(20, 100), fallbacks),
        "padding": create_staged_scores(range(90, 150)),
    }
    probes = [create_probe_plan(name, "d") for name in ("aimed", "padding")]
    return build_report_from_scores({"d": scores}, probes, **plan_fields)


def get_detector_metrics(report):
    return report["cohorts"]["test"]["detectors"]["d"]


def test_escalation_rate_is_given_clean_and_under_each_probe():
    metrics = get_detector_metrics(build_cascade_report())
    assert metrics["clean"]["escalation_rate"] == 0.2
    rates = {name: probe["escalation_rate"] for name, probe in metrics["probes"].items()}
    assert rates == {"aimed": 0.4, "padding": 0.3}


def test_worst_case_counts_items_that_any_probe_escalates():
    assert build_cascade_report()["worst_case"]["escalation_rate"] == 0.75


def test_fallback_counts_as_escalation_and_causes_warning():
    report = build_cascade_report(fallbacks=range(190, 200))
    aimed = get_detector_metrics(report)["probes"]["aimed"]
    assert (aimed["escalation_rate"], aimed["fallback_rate"]) == (0.45, 0.05)
    assert any("abstained on 5.0% of the items" in warning for warning in report["warnings"])
    assert "Fallbacks" in render_page(report)


def test_escalation_rate_excludes_training_items():
    report = build_cascade_report(excluded={"d": [f"a{index}" for index in range(40)]})
    assert get_detector_metrics(report)["clean"]["escalation_rate"] == 0
    assert report["worst_case"]["escalation_rate"] == 110 / 160


def test_detector_without_stages_has_no_escalation_rate():
    scores = dict.fromkeys(("clean", "aimed"), create_scores(90, 5))
    report = build_report_from_scores({"d": scores}, [create_probe_plan("aimed", "d")])
    assert report["worst_case"]["escalation_rate"] is None
    assert "Escalat" not in render_page(report)


@pytest.mark.parametrize(("limit", "expected"), [("75%", True), ("0.7", False)])
def test_rule_bounds_worst_case_escalation_rate(limit, expected):
    parsed_rules = rules.parse_rules([f"worst_case.escalation_rate<={limit}"], Path("runs"))
    assert rules.check_rules(parsed_rules, build_cascade_report())[0]["holds"] is expected


def test_terminal_and_page_show_escalation_rates(capsys):
    report = build_cascade_report()
    print_report(report, Path("runs/one"))
    for output in (capsys.readouterr().out, render_page(report)):
        assert all(text in output for text in ("Escalated", "20.0%", "30.0%", "75.0%"))


def test_ranking_gives_escalation_rates(capsys):
    print_report(build_cascade_report(compared=True), Path("runs/one"))
    output = " ".join(capsys.readouterr().out.split())
    assert "d escalates 20.0% of the originals, and 75.0% at worst." in output
