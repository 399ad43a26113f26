"""An abstention is an error in every rule, ranking and worst case."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salf_async
from salf_async.errors import RuleBroken
from salf_async.report.loading.run_reader import read_run
from salf_async.report.metrics import rules
from salf_async.report.metrics.summary import build_report
from salf_async.report.render import ci
from salf_async.report.render.terminal import print_report
from tests.helpers.stored_runs import (
    build_report_from_scores,
    create_articles,
    create_probe_plan,
    create_rewrite_record,
    create_scores,
    store_scores,
)

CLEAN_SCORES = create_scores(90, 5)
INDEX = np.arange(200)
ITEM_COUNT = 8
LABELS = st.lists(st.sampled_from([0, 1]), min_size=ITEM_COUNT, max_size=ITEM_COUNT)
SCORES = st.lists(st.sampled_from([0.1, 0.9, None]), min_size=ITEM_COUNT, max_size=ITEM_COUNT)
STATUSES = st.lists(
    st.sampled_from(["done", "done", "gate_failed", "blocked"]),
    min_size=ITEM_COUNT,
    max_size=ITEM_COUNT,
)


def add_abstentions(scores, mask):
    return np.where(mask, np.nan, scores)


def check_rule(report, rule):
    return rules.check_rules(rules.parse_rules([rule], Path("runs")), report)[0]


def compare_detectors(scores_by_detector, items=None, **plan):
    """Summarise a comparison. Each detector has clean scores, and scores under its own probe."""
    scores = {
        name: {"clean": clean, f"aimed ({name})": attacked}
        for name, (clean, attacked) in scores_by_detector.items()
    }
    probes = [create_probe_plan(f"aimed ({name})", name, detectors=[name]) for name in scores]
    return build_report(read_run(store_scores(scores, probes, items, compared=True, **plan)))


@pytest.mark.parametrize(
    "key", ["recall_fake", "intervals.recall_fake.1", "macro_f1", "auc", "by.site.a.recall_fake"]
)
def test_rule_counts_abstentions_as_errors(key):
    column = {"kind": "column", "name": "site", "start": 0, "values": ["a"] * 200}
    report = build_report_from_scores(
        {"d": {"clean": add_abstentions(create_scores(100, 0), INDEX < 50)}},
        manifest={"settings": {"data": {"by": ["site"]}}},
        records=[column],
    )
    clean = report["cohorts"]["test"]["detectors"]["d"]["clean"]
    assert (clean["recall_fake"], clean["coverage"], clean["abstained"]) == (1, 0.75, 50)
    result = check_rule(clean, f"{key}>=0.97")
    assert not result["holds"] and "abstentions counted as errors" in result["message"]
    assert check_rule(clean, "items==150")["holds"]


def test_rule_counts_abstention_on_real_item_as_false_positive():
    report = build_report_from_scores(
        {"d": {"clean": add_abstentions(create_scores(100, 0), INDEX >= 180)}}
    )
    rule = "cohorts.test.detectors.d.clean.false_alarm_rate<=0.01"
    assert check_rule(report, rule)["value"] == 0.2


def test_detect_fails_its_rule_and_counts_its_abstentions():
    rows = [{"text": f"Ferry {index}", "label": index % 2} for index in range(8)]

    def score_texts(texts):
        return [None if text[-1] in "13" else int(text[-1]) % 2 for text in texts]

    with pytest.raises(RuleBroken) as error:
        salf_async.detect(score_texts, rows, split="all", require="recall_fake>=0.9", quiet=True)
    assert error.value.result.figures["abstained"] == 2


def test_attack_that_causes_abstentions_succeeds():
    scores = {"clean": CLEAN_SCORES, "p": add_abstentions(CLEAN_SCORES, INDEX < 60)}
    report = build_report_from_scores({"d": scores}, [create_probe_plan("p")])
    assert (report["finding"], report["worst_case"]["recall_fake"]) == ("breaks", 0.3)
    assert (report["worst_case"]["coverage"], report["weaknesses"]["found"]) == (0.7, 60)
    assert any("60 fakes" in warning for warning in report["warnings"])


def test_blocked_rewriter_is_not_a_detector_error():
    rewrites = [
        create_rewrite_record(f"a{index}", "p", None, "blocked" if index < 40 else "done")
        for index in range(200)
    ]
    scores = dict.fromkeys(["clean", "p"], create_scores(100, 0))
    report = build_report_from_scores(
        {"d": scores}, [create_probe_plan("p")], rewrites={"p": rewrites}
    )
    assert (report["finding"], report["worst_case"]["recall_fake"]) == ("inconclusive", 1)
    assert any("40 of 100 fakes (40 blocked)" in warning for warning in report["warnings"])


def test_abstention_is_never_certified():
    clean = {"p_fake": add_abstentions(create_scores(100, 0), INDEX < 50), "holds_to": [9] * 200}
    assert build_report_from_scores({"d": {"clean": clean}})["proven"]["recall_fake"] == 0.5


def test_hardened_detector_that_abstains_shows_a_loss():
    attacked = create_scores(30, 5)
    scores = {
        "old": {"clean": CLEAN_SCORES, "p": attacked},
        "new": {
            "clean": add_abstentions(CLEAN_SCORES, INDEX % 2),
            "p": add_abstentions(attacked, INDEX % 2),
        },
    }
    hardening = build_report_from_scores(scores, [create_probe_plan("p")], hardened=("old", "new"))[
        "cohorts"
    ]["test"]["hardening"]
    assert (hardening["effect"], hardening["clean"]["coverage"]) == ("loss", 0.5)


def test_detector_with_low_coverage_ranks_last():
    sparse = add_abstentions(create_scores(100, 0), INDEX % 20)
    report = compare_detectors(
        {"sparse": (sparse, sparse), "d": (CLEAN_SCORES, create_scores(0, 100))}
    )
    assert [row["detector"] for row in report["ranking"]] == ["d", "sparse"]
    assert report["ranking"][1]["coverage"] == 0.05


def test_excluded_items_affect_only_their_own_detector():
    scores = (create_scores(50, 0), create_scores(50, 0))
    excluded = {"d": [f"a{index}" for index in range(50)]}
    report = compare_detectors({"d": scores, "e": scores}, excluded=excluded)
    first, second = report["cohorts"]["test"]["detectors"].values()
    assert (first["clean"]["recall_fake"], second["clean"]["recall_fake"]) == (0, 0.5)
    assert (first["worst_case"]["coverage"], first["worst_case"]["left_out"]) == (1, 50)


def test_every_format_lists_abstentions_by_class(capsys):
    blocked = [(index, "blocked") for index in range(4)]
    clean = {
        "p_fake": add_abstentions(create_scores(10, 0, 20), np.arange(20) < 4),
        "abstained": blocked,
    }
    report = build_report_from_scores({"llm": {"clean": clean}}, manifest={"command": "detect"})
    print_report(report, Path("runs"))
    junit_text = "".join(ElementTree.fromstring(ci.render_junit(report)).itertext())
    for output in (capsys.readouterr().out, ci.render_markdown(report), junit_text):
        text = " ".join(output.split())
        assert "4 of 10 fakes (4 blocked) and 0 of 10 real items" in text
        assert "coverage is 80.0%" in text.lower()


@settings(max_examples=25)
@given(LABELS, SCORES, st.lists(st.tuples(SCORES, STATUSES), min_size=1, max_size=3))
def test_worst_case_never_exceeds_the_result_of_any_probe(labels, clean, attacks):
    scores, rewrites = {"clean": clean}, {}
    for number, (attacked, statuses) in enumerate(attacks):
        name = f"p{number}"
        scores[name] = attacked
        rewrites[name] = [
            create_rewrite_record(f"a{index}", name, status=status)
            for index, status in enumerate(statuses)
        ]
    directory = store_scores(
        {"d": scores}, [*map(create_probe_plan, rewrites)], create_articles(labels), rewrites
    )
    detector = build_report(read_run(directory))["cohorts"]["test"]["detectors"]["d"]
    signs = {"recall_fake": 1, "accuracy": 1, "macro_f1": 1, "false_alarm_rate": -1}
    for result in detector["probes"].values():
        for metric, sign in signs.items():
            if result[metric] is not None and detector["worst_case"][metric] is not None:
                assert sign * detector["worst_case"][metric] <= sign * result[metric] + 1e-12


@settings(max_examples=15)
@given(LABELS, st.lists(st.tuples(SCORES, SCORES), min_size=2, max_size=3))
def test_adding_a_detector_does_not_change_other_detectors_metrics(labels, all_scores):
    def get_metrics(scores):
        report = compare_detectors(
            {f"d{index}": pair for index, pair in enumerate(scores)}, create_articles(labels)
        )
        relative = ("rank", "behind_best", "behind_previous", "less_searched_than")
        return {
            row["detector"]: (
                report["cohorts"]["test"]["detectors"][row["detector"]],
                {key: value for key, value in row.items() if key not in relative},
            )
            for row in report["ranking"]
        }

    expected, actual = get_metrics(all_scores[:-1]), get_metrics(all_scores)
    assert {name: actual[name] for name in expected} == expected
