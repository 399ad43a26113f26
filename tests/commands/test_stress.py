import json

import pytest

from salf_async import InputError, Item, Label, Split, Stopped, stress
from salf_async.evaluation import grid
from salf_async.evaluation.probe_factory import DEFAULT_PROBES
from salf_async.storage.log import iter_records
from tests.helpers import articles
from tests.helpers.provider import SimulatedProvider, classify_task, extract_tag, get_prompt

DATA = articles.make_items()
TEST = articles.filter_by_split(DATA, Split.TEST)


class RecordingDetector:
    """Records the scored texts in a global, outside the state that is fingerprinted."""

    def __call__(self, texts):
        SCORED_TEXTS.extend(text for text in texts if "News from" in text)
        if len(SCORED_TEXTS) > MAX_TEXT_COUNT[0]:
            raise Stopped("Enough.")
        return articles.score_by_tone(texts)


SCORED_TEXTS, MAX_TEXT_COUNT = [], [10**9]


@pytest.fixture
def recording_detector(monkeypatch):
    SCORED_TEXTS.clear()
    MAX_TEXT_COUNT[0] = 10**9
    monkeypatch.setattr(
        "salf_async.detectors.python.callable_detector.hash_object_state", lambda model: "the same"
    )
    return RecordingDetector()


def run_stress(detector=articles.score_by_tone, data=DATA, **options):
    return stress(detector, data, quiet=True, **options)


def read_batch_records(result):
    records = iter_records(result.folder / "results.jsonl")
    return [record for record in records if record["kind"] == "batch"]


def test_json_output_includes_every_default_probe(salf):
    metrics = json.loads(salf("stress", "ngram", articles.write_dataset(DATA), "--json").stdout)
    keys = {"items", "macro_f1", "accuracy", "f1_fake", "f1_real", "recall_fake", "auc"}
    assert set(metrics["probes"]) == set(DEFAULT_PROBES)
    for probe_metrics in (metrics["clean"], *metrics["probes"].values()):
        assert keys | {"false_alarm_rate"} <= probe_metrics.keys()
        assert probe_metrics["items"] == len(TEST)
    assert metrics["cost"]["calls"] == 0


def test_probe_that_removes_keyword_lowers_recall():
    metrics = run_stress(probes=["truncate", "add-dateline"]).value
    assert metrics["clean"]["macro_f1"] == metrics["probes"]["add-dateline"]["macro_f1"] == 1
    assert metrics["probes"]["truncate"]["recall_fake"] == 0
    assert metrics["probes"]["truncate"]["false_alarm_rate"] == 0


def test_unchanged_text_is_scored_once(recording_detector):
    metrics = run_stress(recording_detector, probes=["remove-dateline", "add-boilerplate"]).value
    assert len(SCORED_TEXTS) == len(set(SCORED_TEXTS)) == 2 * len(TEST)
    assert metrics["probes"]["remove-dateline"]["items"] == len(TEST)


def test_stopped_run_resumes_without_rescoring(recording_detector, monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_SIZE_RANGE", (10, 10))
    # The check for a changed detector would re-query the saved scores.
    monkeypatch.setattr(
        "salf_async.detectors.python.callable_detector.CallableDetector._canaries", None
    )
    probes = ["truncate", "add-boilerplate"]
    expected = run_stress(recording_detector, probes=probes, run_id="whole").value
    SCORED_TEXTS.clear()
    MAX_TEXT_COUNT[0] = 70
    with pytest.raises(Stopped) as exc_info:
        run_stress(recording_detector, probes=probes, run_id="parts")
    assert exc_info.value.partial.report["partial"]
    SCORED_TEXTS.clear()
    MAX_TEXT_COUNT[0] = 10**9
    assert run_stress(recording_detector, probes=probes, run_id="parts").value == expected
    assert len(SCORED_TEXTS) == 3 * len(TEST) - 70


def test_default_sample_size_is_noted_and_limit_overrides_it():
    sampled = run_stress(probes="typos", set={"stress.items": 10})
    assert sampled.value["clean"]["items"] == 10
    assert any("10 of the 40" in note for note in sampled.report["notes"])
    assert (
        run_stress(probes="typos", limit=30, set={"stress.items": 10}).value["clean"]["items"] == 30
    )


def test_large_run_stores_scores_without_texts(monkeypatch):
    expected = run_stress(probes="truncate", run_id="small").value["probes"]["truncate"]
    monkeypatch.setattr(grid, "MAX_ITEMS_WITH_STORED_TEXTS", 10)
    result = run_stress(probes="truncate", run_id="large")
    assert "News from" not in (result.folder / "results.jsonl").read_text()
    assert result.value["probes"]["truncate"]["flips"] == expected["flips"]
    assert not result.report["partial"]


def test_imported_rewrites_cover_only_their_parents_and_the_rest_are_counted():
    path = articles.write_retoned_rewrites([*TEST[:10], *TEST[:2], *DATA[:3]], "rewrites.jsonl")
    result = run_stress(rewrites=path)
    assert list(result.value["probes"]) == ["retone"]
    metrics = result.value["probes"]["retone"]
    assert (metrics["items"], metrics["accuracy"], metrics["before"]["accuracy"]) == (12, 0, 1)
    assert any("3 of the 15 rewrites" in note for note in result.report["notes"])


def test_changed_rewrite_file_changes_run_id():
    first = run_stress(rewrites=articles.write_retoned_rewrites(TEST[:4], "rewrites.jsonl"))
    assert (
        run_stress(rewrites=articles.write_retoned_rewrites(TEST[:6], "rewrites.jsonl")).id
        != first.id
    )


@pytest.mark.parametrize("name", ["typos", "clean"])
def test_imported_probe_name_in_use_gets_source_suffix(name):
    metrics = run_stress(
        probes="typos", rewrites=articles.write_retoned_rewrites(TEST, "mine.jsonl", name)
    ).value
    assert metrics["probes"][f"{name} (mine.jsonl)"]["accuracy"] == 0
    assert metrics["clean"]["accuracy"] == 1


def test_search_uses_training_data_and_its_rewrites_name_their_target():
    searched = run_stress(
        "ngram", probes="phrases", set={"probes.phrases.queries": 400}, run_id="audit"
    )
    assert searched.value["probes"]["phrases"]["against"] == "ngram"
    assert any("phrases found" in table["title"] for table in searched.report["tables"])
    replayed = run_stress(rewrites="audit")
    assert replayed.value["probes"].keys() == searched.value["probes"].keys()
    assert replayed.value["probes"]["phrases"]["against"] == "ngram"


def test_run_on_other_data_with_same_ids_is_rejected():
    run_stress(probes="typos", run_id="first")
    other_data = [Item(item.id, item.text + " More.", item.label, item.split) for item in DATA]
    with pytest.raises(InputError, match="other items"):
        run_stress(data=other_data, rewrites="first")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"probes": "typo"}, "Did you mean 'typos'"),
        ({"probes": "typos:0.5"}, "probes.typos.KEY"),
        ({"probes": "restyle:sonnet"}, "no style 'sonnet'"),
        ({"rewrites": "nowhere.jsonl"}, "neither a file of rewrites nor a run"),
        ({"rewrites": "train.jsonl"}, "None of the 3 rewrites"),
        ({"set": {"probes.typos.rate": 2}}, "probes.typos.rate"),
    ],
)
def test_invalid_input_is_rejected_before_run_starts(options, message, tmp_path):
    articles.write_retoned_rewrites(DATA[:3], "train.jsonl")
    with pytest.raises(InputError, match=message):
        run_stress(**options)
    assert not (tmp_path / "runs").exists()


def test_restyle_is_constrained_retried_and_billed_once(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "simulated")
    texts = {
        "accepted": "The Orlop mill is shocking.",
        "retried": "Orlop has 12 mills.",
        "rejected": "Pellin has 7 mills.",
        "chinese": "澄屿大桥今天照常通行。",
    }
    data = [
        Item(item_id, text, Label(item_id == "accepted"), Split.TEST)
        for item_id, text in texts.items()
    ]

    def build_response(body):
        if classify_task(body) == "check":
            return '{"reason": "", "same_claim": true, "added_facts": false, "similarity": 90}'
        text = extract_tag(get_prompt(body), "article")
        if "Pellin" in text or ("12" in text and len(body["messages"]) < 4):
            return "There are 99 mills."
        return text.replace("shocking", "a surprise to everyone who lives near it") + "!"

    with SimulatedProvider(build_response) as provider:
        options = {"data": data, "probes": "restyle:wire", "set": provider.settings}
        assert run_stress(**options, dry_run=True).estimate["calls"] == 8
        assert not provider.requests
        result = run_stress(**options)
        request_count = len(provider.requests)
        assert run_stress(**options).value == result.value
        assert len(provider.requests) == request_count == 11
    rewrites_by_id = {
        rewrite["id"]: rewrite
        for batch in read_batch_records(result)
        for rewrite in batch["rewrites"]
    }
    assert rewrites_by_id["retried"]["text"] == "Orlop has 12 mills.!"
    assert (rewrites_by_id["rejected"]["status"], rewrites_by_id["rejected"]["text"]) == (
        "gate_failed",
        None,
    )
    assert any("通讯社消息" in get_prompt(body) for body in provider.requests)
    assert result.value["probes"]["restyle:wire"]["recall_fake"] == 0
    assert result.report["cost"]["by_stage"]["restyle"]["calls"] == 11
