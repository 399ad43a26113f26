from dataclasses import replace

import pytest

import salf_async as api
from salf_async import Split
from tests.helpers import articles
from tests.helpers.posts import make_posts
from tests.helpers.provider import SimulatedProvider, format_verdict, get_prompt

ITEMS = make_posts(300)


def test_each_detector_gets_own_adaptive_attack_on_same_items():
    def score_constant(texts):
        return [0.4] * len(texts)

    model = api.train("certified", ITEMS, out="model", quiet=True).value
    result = api.compare([score_constant, model, model], ITEMS, probes="aimed", quiet=True)
    names = [row["detector"] for row in result.value]
    assert set(names[:2]) == {"model", "model #3"} and result.value[1]["behind_best"]["chance"]
    assert len({row["clean"]["items"] for row in result.value}) == 1
    assert [row["proven"] is not None for row in result.value] == [True, True, False]
    probes = result.report["cohorts"]["test"]["probes"].values()
    assert sorted(probe["against"] for probe in probes) == sorted(names)


ARTICLES = articles.make_items()
TEST_ARTICLES = articles.filter_by_split(ARTICLES, Split.TEST)


def get_metrics(result, detector):
    """Return a detector's metrics, without the probes' names, which depend on the comparison."""
    metrics = result.report["cohorts"]["test"]["detectors"][detector]
    rows = [metrics["clean"], metrics["worst_case"], *metrics["probes"].values()]
    keys = ("items", "macro_f1", "recall_fake", "false_alarm_rate", "auc", "queries")
    return [{key: row.get(key) for key in keys} for row in rows]


def reply_by_tone(body):
    return format_verdict("shocking" in get_prompt(body))


def test_adding_llm_leaves_search_on_local_detector_unchanged():
    with SimulatedProvider(reply_by_tone) as provider:
        options = {"limit": 6, "set": provider.settings, "quiet": True}
        max_calls = api.compare(["ngram", "llm"], ARTICLES, dry_run=True, **options).estimate
        joint_result = api.compare(["ngram", "llm"], ARTICLES, **options)
        assert len(provider.requests) <= max_calls["calls"]
        for name in ("ngram", "llm"):
            single_result = api.compare([name], ARTICLES, **options)
            assert get_metrics(joint_result, name) == get_metrics(single_result, name)


def test_explicit_query_budget_applies_perturbations_to_llm():
    with SimulatedProvider(reply_by_tone) as provider:
        options = {"limit": 2, "queries": 1, "set": provider.settings, "quiet": True}
        detectors = api.compare(["ngram", "llm"], ARTICLES, **options).report["cohorts"]["test"]
    assert [len(metrics["probes"]) for metrics in detectors["detectors"].values()] == [9, 10]


@pytest.mark.parametrize("split", ["test", "all"])
def test_training_rows_of_another_detector_change_no_metric(split):
    duplicates = [
        replace(item, id=f"copy-{item.id}", split=Split.TRAIN) for item in TEST_ARTICLES[:4]
    ]
    other_data = [replace(item, split=Split.TRAIN) for item in TEST_ARTICLES[4:30]]
    api.train("ngram", other_data, out="saved", quiet=True)
    data, options = ARTICLES + duplicates, {"probes": "padding", "split": split, "quiet": True}
    single_result = api.compare([articles.score_by_tone], data, **options)
    joint_result = api.compare([articles.score_by_tone, "ngram", "./saved"], data, **options)
    assert get_metrics(joint_result, "python:score_by_tone") == get_metrics(
        single_result, "python:score_by_tone"
    )
    item_counts = [
        get_metrics(joint_result, name)[0]["items"] for name in ("python:score_by_tone", "saved")
    ]
    assert item_counts[1] < item_counts[0]


def test_injection_attacks_each_llm_detector_separately_and_no_local_one():
    with SimulatedProvider(reply_by_tone) as provider:
        options = {"limit": 2, "set": provider.settings, "quiet": True}
        report = api.compare(["ngram", "llm", "debate"], ARTICLES, **options).report
    for name, metrics in report["cohorts"]["test"]["detectors"].items():
        injections = [probe for probe in metrics["probes"] if probe.startswith("injection")]
        assert injections == ([] if name == "ngram" else [f"injection ({name})"])


def test_injection_is_listed_as_untried_for_an_llm_when_other_probes_are_named():
    with SimulatedProvider(reply_by_tone) as provider:
        options = {"limit": 2, "probes": "typos", "set": provider.settings, "quiet": True}
        assert "prompt injection" in api.stress("llm", ARTICLES, **options).report["not_tried"]
