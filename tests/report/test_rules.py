from pathlib import Path

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async.errors import InputError
from salf_async.report.metrics import rules
from tests.helpers.stored_runs import build_report_from_scores, create_probe_plan, create_scores

OUTPUT = {
    "finding": "breaks",
    "partial": False,
    "proven": None,
    "worst_case": {"recall_fake": 0.6},
    "probes": {"news": {"auc": 0.1}, "news.v2.jsonl": {"auc": 0.9}},
    "ranking": [{"rank": 1}],
}


def check_rule_texts(*texts, output=OUTPUT):
    return rules.check_rules(rules.parse_rules(texts, Path("runs")), output)


@pytest.mark.parametrize(
    ("rule", "holds"),
    [
        ("worst_case.recall_fake>=0.6", True),
        (" worst_case.recall_fake > 0.6 ", False),
        ("worst_case.recall_fake<=60%", True),
        ("probes.news.v2.jsonl.auc>0.5", True),
        ("ranking.0.rank==1", True),
        ("finding!=breaks", False),
        ("finding==no harm found", False),
        ("partial==false", True),
        ("proven.accuracy!=1", False),
    ],
)
def test_rule_compares_the_value_at_any_key(rule, holds):
    assert [row["holds"] for row in check_rule_texts(rule)] == [holds]


@pytest.mark.parametrize(
    ("rule", "expected_message"),
    [
        ("worst_case.recall_fake", "in quotes"),
        ("worst_case.recall_fake=0.6", "in quotes"),
        ("worst_case.recall_fake>=nan", "not a number"),
        ("worst_case.recall>=0.6", "it has: recall_fake"),
        ("worst_case>=0.6", "several values"),
        ("finding>=1", "cannot judge"),
        ("worst_case.recall_fake>=run(lost)", "no run 'lost'"),
        ("worst_case.recall_fake>=run(lost.json)", "holds no metrics"),
    ],
)
def test_invalid_rule_raises_an_error_that_names_the_cause(rule, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check_rule_texts(rule)


@given(st.text("worst_case.ru()<>=!+-%01 \n\0/", max_size=30))
def test_arbitrary_text_is_checked_or_raises_input_error(text):
    try:
        assert len(check_rule_texts(text)) == 1
    except InputError as error:
        assert str(error)


def test_inconclusive_finding_adds_a_failing_rule():
    inconclusive = OUTPUT | {"finding": "inconclusive"}
    assert [row["holds"] for row in check_rule_texts("partial==false", output=inconclusive)] == [
        True,
        False,
    ]
    assert check_rule_texts(output=inconclusive) == []


def test_rule_compares_with_a_baseline_run_plus_a_margin():
    scores = {"d": {"clean": create_scores(90, 5), "p": create_scores(62, 5)}}
    baseline = build_report_from_scores(scores, [create_probe_plan("p")])
    Path("base.json").write_bytes(orjson.dumps(baseline))
    key, name = "worst_case.recall_fake", baseline["run"]["id"]
    rows = check_rule_texts(
        f"{key}>=run({name})-0.02", f"{key} >= run(base.json) - 1%", f"{key}>=run({name})"
    )
    assert [row["holds"] for row in rows] == [True, False, False]
    (rule,) = rules.parse_rules([f"clean.recall_fake>=run({name})"], Path("runs"))
    assert rule.limit == 0.9
    stopped = build_report_from_scores(
        scores, [create_probe_plan("p")], manifest={"state": "stopped"}
    )["run"]["id"]
    with pytest.raises(InputError, match="not finished"):
        check_rule_texts(f"{key}>=run({stopped})")
