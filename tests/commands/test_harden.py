import csv
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import salf_async
from salf_async import InputError, Item, Label, Split, Stopped, harden, resume, stress
from salf_async.detectors.ngram import NgramDetector
from salf_async.evaluation import probe_factory
from salf_async.hardening.active_selection import assign_folds
from salf_async.protocols import Outcome, Probe
from salf_async.settings import Options
from salf_async.storage.log import iter_records
from tests.helpers import articles
from tests.helpers.provider import SimulatedProvider, extract_tag, format_verdict, get_prompt
from tests.helpers.slanted import make_separable_items

DATA = articles.make_items()
TRAIN, VALID, TEST = (articles.filter_by_split(DATA, split) for split in Split)


def run_harden(detector="ngram", data=DATA, out="out", **options):
    return harden(detector, data, out=out, quiet=True, **options)


def harden_on_retoned(**options):
    train, test = (
        articles.write_retoned_rewrites(TRAIN + VALID, "train.jsonl"),
        articles.write_retoned_rewrites(TEST, "test.jsonl", "new"),
    )
    return run_harden(rewrites=train, test_rewrites=test, **options)


def read_augmented_rows(directory="out"):
    with Path(directory, "augmented.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def get_selection_statuses(result):
    (table,) = (table for table in result.report["tables"] if "choice" in table["title"])
    return {row[0]: row[-1] for row in table["rows"]}


@pytest.fixture
def fit_calls(monkeypatch):
    """Record the training and validation items of every fit of `ngram`."""
    calls, fit = [], NgramDetector.fit

    async def record_fit(self, train, valid):
        calls.append((train, valid))
        return await fit(self, train, valid)

    monkeypatch.setattr(NgramDetector, "fit", record_fit)
    return calls


def test_command_saves_detector_that_resists_test_rewrites(salf):
    train, test = (
        articles.write_retoned_rewrites(TRAIN + VALID, "a.jsonl"),
        articles.write_retoned_rewrites(TEST, "b.jsonl", "new"),
    )
    flags = ["--rewrites", train, "--test-rewrites", test, "--select", "all", "--out", "out"]
    metrics = json.loads(
        salf("harden", "ngram", articles.write_dataset(DATA), *flags, "--json").stdout
    )
    new_probe = metrics["probes"]["new"]
    assert new_probe["before"]["macro_f1"] < 0.2 < 0.9 < new_probe["macro_f1"]
    assert metrics["clean"]["macro_f1"] > 0.9
    assert new_probe["trained_on"] is metrics["probes"]["truncate"]["trained_on"] is False
    saved = stress("out", DATA, rewrites=test, quiet=True).value
    assert saved["probes"]["new"]["macro_f1"] == new_probe["macro_f1"]


def test_only_training_items_and_their_rewrites_are_trained_on(fit_calls):
    result = harden_on_retoned(probes="typos", limit=4, select="all")
    assert result.value["clean"]["items"] == 4
    assert result.value["probes"]["typos"]["trained_on"]
    for train, valid in fit_calls:
        assert {item.root_id for item in train} == {item.id for item in TRAIN}
        assert {item.root_id for item in valid} == {item.id for item in VALID}
    rows = read_augmented_rows()
    assert ",".join(rows[0]) == "id,text,label,split,domain,synthetic,parent_id,probe,run"
    assert len({row["id"] for row in rows}) == len(rows) == len(fit_calls[1][0])
    labels = {item.id: item.label.name.lower() for item in TRAIN}
    for row in rows[len(TRAIN) :]:
        assert (row["synthetic"], row["run"], row["split"]) == ("true", result.id, "train")
        assert row["label"] == labels[row["parent_id"]]


def test_rewrites_of_test_items_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"1 rewrites of test items.*--test-rewrites"):
        run_harden(rewrites=articles.write_retoned_rewrites(TRAIN + TEST[:1], "mixed.jsonl"))
    assert not (tmp_path / "runs").exists()
    stress(articles.score_by_tone, DATA, probes="typos", run_id="tested", quiet=True)
    with pytest.raises(InputError, match="rewrites of test items"):
        run_harden(rewrites="tested")


def test_imported_run_rewrites_of_test_items_are_scored_and_not_trained_on():
    all_rewrites = articles.write_retoned_rewrites(DATA, "all.jsonl")
    stress(
        articles.score_by_tone,
        DATA,
        rewrites=all_rewrites,
        split="all",
        run_id="earlier",
        quiet=True,
    )
    assert run_harden(rewrites="earlier").value["probes"]["retone"]["macro_f1"] > 0.9
    assert {row["parent_id"][:5] for row in read_augmented_rows()} == {"", "train"}


def test_training_duplicate_of_test_item_is_neither_rewritten_nor_scored():
    duplicate = replace(TEST[0], id="copy", split=Split.TRAIN)
    rewrites = articles.write_retoned_rewrites([*TRAIN, *VALID, duplicate], "train.jsonl")
    result = run_harden(data=[*DATA, duplicate], rewrites=rewrites, probes="typos", select="all")
    assert "copy" not in {row["parent_id"] for row in read_augmented_rows()}
    assert result.value["clean"]["items"] == len(TEST) - 1


def test_original_is_selected_when_no_candidate_improves():
    result = run_harden(probes="add-dateline")
    assert get_selection_statuses(result)["the original"] == "chosen"
    assert result.value["clean"]["change"]["macro_f1"] == 0
    assert any("No retraining helped" in warning for warning in result.report["warnings"])
    assert {row["probe"] for row in read_augmented_rows()} == {"", "add-dateline"}


def test_single_class_rewrites_are_not_trained_on(fit_calls):
    fakes = [item for item in TRAIN + VALID if item.label == Label.FAKE]
    warnings = run_harden(rewrites=articles.write_retoned_rewrites(fakes, "fakes.jsonl")).report[
        "warnings"
    ]
    assert any("Every 'retone' training item is fake" in warning for warning in warnings)
    assert not any(item.origin for train, valid in fit_calls for item in (*train, *valid))


def write_styled_rewrites(items, styles):
    rows = [
        {"parent_id": item.id, "probe": "style", "text": f"{styles[item.label]} {item.text}"}
        for item in items
    ]
    return articles.write_jsonl("styled.jsonl", rows)


SENSATIONAL_PREFIX, NEUTRAL_PREFIX = (
    "Stop everything, you must hear this now!",
    "According to a brief statement,",
)


@pytest.mark.parametrize(
    "styles", [(SENSATIONAL_PREFIX, NEUTRAL_PREFIX), (SENSATIONAL_PREFIX, SENSATIONAL_PREFIX)]
)
def test_rewrites_with_label_dependent_style_are_neither_trained_nor_tuned_on(fit_calls, styles):
    warnings = run_harden(rewrites=write_styled_rewrites(TRAIN + VALID, styles)).report["warnings"]
    leaks_label = len(set(styles)) == 2
    assert any("learn the style for the label" in warning for warning in warnings) == leaks_label
    assert (
        any(item.origin for train, valid in fit_calls for item in (*train, *valid)) != leaks_label
    )


def test_imbalanced_rewrites_are_subsampled_to_class_proportions():
    real = [item for item in TRAIN if item.label == Label.REAL]
    run_harden(
        rewrites=write_styled_rewrites(
            [item for item in TRAIN if item not in real[8:]],
            (SENSATIONAL_PREFIX, SENSATIONAL_PREFIX),
        )
    )
    labels = [row["label"] for row in read_augmented_rows() if row["probe"]]
    assert labels.count("real") == 8 <= labels.count("fake") <= 12


def test_tuning_and_selection_items_are_disjoint(fit_calls, monkeypatch):
    selection_ids, score = set(), NgramDetector.score

    async def record_score(self, items):
        selection_ids.update(item.root_id for item in items if item.origin)
        return await score(self, items)

    monkeypatch.setattr(NgramDetector, "score", record_score)
    harden_on_retoned()
    tuning_ids = {item.root_id for _, valid in fit_calls for item in valid if item.origin}
    assert tuning_ids
    assert selection_ids & {item.id for item in VALID}
    assert selection_ids.isdisjoint(tuning_ids)


def test_validation_split_is_rejected_for_evaluation():
    with pytest.raises(InputError, match="selects its model on the validation split"):
        run_harden(split="valid")


def test_saved_detector_is_rejected_when_dataset_lacks_its_training_texts():
    harden_on_retoned(out="first")
    assert (
        harden_on_retoned(detector="first").value["clean"]["macro_f1"] > 0.9
    )  # its rewrites do not count
    with pytest.raises(InputError, match="learned from 60 texts that are not in demo"):
        run_harden("first", "demo", out="second")
    assert not Path("second").exists()


def test_certified_variant_is_selected_by_default_and_resists_adaptive_attack():
    items, _ = make_separable_items("en", count=160, holdout_count=30, lengths=(15, 30))
    items_with_keyword = [
        replace(item, text=f"{item.text} {['calmly', 'wow'][item.label]}") for item in items
    ]
    result = run_harden(
        data=items_with_keyword, queries=10, set={"harden.sways": [1, 50], "harden.train_items": 2}
    )
    statuses = get_selection_statuses(result)
    assert {"the original", "all", "bounded, sway 50"} <= statuses.keys()
    assert statuses["bounded, sway 1"] == "chosen"
    adaptive_metrics = result.value["probes"]["aimed-fresh"]
    assert result.report["cohorts"]["test"]["probes"]["aimed-fresh"]["against"] == "ngram+hardened"
    assert adaptive_metrics["accuracy"] > adaptive_metrics["before"]["accuracy"] + 0.2
    assert 0 < result.report["proven"]["accuracy"] <= adaptive_metrics["accuracy"]
    assert {row["label"] for row in read_augmented_rows() if row["probe"] == "aimed"} == {
        "fake",
        "real",
    }


def test_padding_attacks_both_detectors_and_changes_neither_training_nor_selection():
    options = {"limit": 10, "select": "all"}
    result_without_padding = run_harden(probes="typos", **options)
    expected_texts = [row["text"] for row in read_augmented_rows()]
    result = run_harden(probes=["typos", "padding"], **options)
    assert [row["text"] for row in read_augmented_rows()] == expected_texts
    assert result.report["tables"] == result_without_padding.report["tables"]
    probes = result.report["cohorts"]["test"]["probes"]
    assert probes["padding"]["against"] == "ngram"
    assert probes["padding-fresh"]["against"] == "ngram+hardened"
    assert "padding with real text" in set(result_without_padding.report["not_tried"]) - {
        *result.report["not_tried"]
    }


FAST_HARDENING = {
    "harden.fallback": "ngram",
    "harden.sways": [],
    "harden.rounds": 1,
    "harden.train_items": 2,
    "harden.audit_items": 2,
}


def read_probe_plans(directory):
    records = iter_records(directory / "results.jsonl")
    *_, plan = (record for record in records if record["kind"] == "plan")
    return {probe["name"]: probe for probe in plan["probes"]}


def test_llm_and_its_hardened_replacement_get_same_query_budget():
    with SimulatedProvider(lambda body: format_verdict("shocking" in get_prompt(body))) as provider:
        options = {"limit": 6, "select": "all", "set": provider.settings | FAST_HARDENING}
        max_calls = run_harden("llm", dry_run=True, **options).estimate["calls"]
        result = run_harden("llm", **options)
    assert len(provider.requests) <= max_calls
    probes, plans = result.report["cohorts"]["test"]["probes"], read_probe_plans(result.folder)
    assert probes["aimed-fresh"]["queries"] <= 3 * 6
    for name in ("aimed", "aimed-fresh", "padding", "padding-fresh"):
        assert plans[name]["queries"] == 3


def test_run_stopped_in_final_evaluation_has_planned_adaptive_attacks(monkeypatch):
    score = NgramDetector.score

    async def stop_at_test_items(self, items):
        if any(item.split == Split.TEST for item in items):
            raise Stopped("Interrupted.")
        return await score(self, items)

    monkeypatch.setattr(NgramDetector, "score", stop_at_test_items)
    with pytest.raises(Stopped) as exc_info:
        run_harden(queries=2, select="all", set=FAST_HARDENING)
    plans = read_probe_plans(exc_info.value.partial.folder)
    assert [plan["afresh"] for plan in plans.values() if "afresh" in plan] == ["aimed", "padding"]


class RepeatWordProbe(Probe):
    """Appends the first tone word that flips the prediction, of one to three for each item."""

    async def apply(self, items, target):
        outcomes = []
        for item in items:
            words = articles.TONES[1 - item.label].split()[: 1 + int(item.id[-1]) // 4]
            candidates = [item.derive(f"{item.text}{f' {word}' * 30}", "repeat") for word in words]
            is_flipped = ((await target.score(candidates)).p_fake >= 0.5) != item.label
            outcomes.append(Outcome(candidates[is_flipped.argmax()]))
        return outcomes


def test_rounds_continue_while_validation_improves(monkeypatch):
    method = probe_factory.ProbeMethod("repeat", Options(), RepeatWordProbe(None, None))
    monkeypatch.setattr(
        probe_factory,
        "build_methods",
        lambda run_harden, names: [method] if "repeat" in names else [],
    )
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100))
    result = run_harden(pipeline, probes="repeat", select="all", set={"harden.rounds": 9})
    rounds = [
        name for name in get_selection_statuses(result) if "round" in name and "with" not in name
    ]
    assert 1 < len(rounds) < 8
    assert get_selection_statuses(result)[rounds[-2]] == "chosen"


def test_llm_probe_stays_within_estimated_calls(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "simulated")
    with SimulatedProvider() as provider:
        options = {"probes": "salf", "limit": 4, "set": provider.settings | {"salf.rounds": 1}}
        max_calls = run_harden(dry_run=True, **options).estimate["calls"]
        probes = run_harden(**options).report["cohorts"]["test"]["probes"]
    assert 0 < len(provider.requests) <= max_calls
    assert probes["salf-fresh"]["against"] == "ngram+hardened"
    assert {row["label"] for row in read_augmented_rows() if row["probe"]} == {"fake", "real"}
    assert {row["probe"] for row in read_augmented_rows()} == {"", "salf"}


def test_both_detectors_score_the_control_of_their_own_salf_attack():
    with SimulatedProvider() as provider:
        settings = provider.settings | FAST_HARDENING | {"salf.rounds": 1}
        result = run_harden(probes="salf", limit=4, set=settings)
    detectors = result.report["cohorts"]["test"]["detectors"]
    assert "salf-control" in detectors["ngram"]["probes"]
    assert "salf-control-fresh" in detectors["ngram+hardened"]["probes"]


def test_saved_detector_keeps_target_false_positive_rate():
    harden_on_retoned(false_alarms=0.2)
    saved = json.loads(Path("out/detector.json").read_text())
    assert saved["false_alarms"] == 0.2
    assert saved["threshold"] != 0.5


def test_untrainable_detector_is_compared_with_fallback():
    metrics = harden_on_retoned(
        detector=articles.score_by_tone, set={"harden.fallback": "ngram"}
    ).value
    assert (metrics["before"], metrics["after"]) == ("python:score_by_tone", "ngram+hardened")
    assert metrics["probes"]["new"]["before"]["accuracy"] == 0
    assert metrics["probes"]["new"]["accuracy"] > 0.9


def test_out_replaces_neither_user_directory_nor_input(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    with pytest.raises(InputError, match="not a saved detector"):
        run_harden(out="mine")
    harden_on_retoned()
    with pytest.raises(InputError, match="would replace the input"):
        run_harden("out")
    with pytest.raises(InputError, match="would replace the input"):
        run_harden(data="out/augmented.csv")


def test_search_is_rerun_against_hardened_detector():
    result = run_harden(probes="phrases", select="random", set={"probes.phrases.queries": 300})
    probes = result.report["cohorts"]["test"]["probes"]
    assert probes["phrases"]["against"] == "ngram"
    assert probes["phrases-fresh"]["against"] == "ngram+hardened"
    assert result.value["probes"]["phrases-fresh"]["before_under"] == "phrases"


def test_limit_applies_to_llm_rewrites_and_not_to_training_set(monkeypatch, fit_calls):
    monkeypatch.setenv("OPENAI_API_KEY", "simulated")
    with SimulatedProvider() as provider:
        run_harden(probes="restyle", limit=4, set=provider.settings)
    assert len({extract_tag(get_prompt(body), "article") for body in provider.requests}) == 3 * 4
    assert all(len(train) >= len(TRAIN) for train, _ in fit_calls)


def test_active_selection_separates_folds_and_resumes(fit_calls, monkeypatch):
    settings = {"harden.active.folds": 3, "harden.active.rounds": 2, "harden.active.votes": 0.5}
    uninterrupted = harden_on_retoned(select="active", set=settings, run_id="whole")
    assert uninterrupted.value["probes"]["new"]["change"]["macro_f1"] > 0.5
    for train, _ in fit_calls:  # no item derives from a held-out item
        assert {item.root_id for item in train} == {item.id for item in train if not item.origin}
    expected_fit_count, expected_ids, fit = (
        len(fit_calls),
        [row["id"] for row in read_augmented_rows()],
        NgramDetector.fit,
    )
    fit_calls.clear()

    async def fit_until_stopped(self, train, valid):
        if len(fit_calls) == 6:
            raise Stopped("Enough.")
        return await fit(self, train, valid)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(NgramDetector, "fit", fit_until_stopped)
        harden_on_retoned(
            data=articles.write_dataset(DATA), select="active", set=settings, run_id="parts"
        )
    resume("parts", quiet=True)
    assert len(fit_calls) == expected_fit_count
    assert [row["id"] for row in read_augmented_rows()] == expected_ids


def test_folds_are_stratified_and_keep_duplicates_together():
    related_items = [
        Item("twin", TRAIN[0].text.upper(), Label.REAL),
        TRAIN[1].derive("Other.", "mine"),
    ]
    folds = assign_folds(TRAIN + related_items, 5, seed=0)
    assert folds["twin"] == folds[TRAIN[0].id]
    for label in Label:
        sizes = np.bincount([folds[item.id] for item in TRAIN if item.label == label])
        assert sizes.tolist() == [6] * 5
    with pytest.raises(InputError, match=r"harden\.active\.folds"):
        assign_folds(TRAIN[:6], 5, seed=0)


def test_salf_run_rewrites_are_partitioned_by_split_and_keep_their_target(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "simulated")
    with SimulatedProvider() as provider:
        settings = provider.settings | {"salf.rounds": 1, "salf.panel": "ngram"}
        salf_result = salf_async.run(DATA, limit=4, set=settings, run_id="evolved", quiet=True)
    probe = "salf"
    target_name = salf_result.report["cohorts"]["test"]["probes"][probe]["against"]
    stress_probes = stress("ngram", DATA, rewrites="evolved", quiet=True).value["probes"]
    assert stress_probes.keys() == {probe}  # neither its control nor the panel's audit
    assert stress_probes[probe]["against"] == target_name
    hardened = run_harden(
        rewrites="evolved", set={"harden.trust_rewrites": True}
    )  # they are all fakes
    assert hardened.value["probes"][probe]["items"] == stress_probes[probe]["items"] > 0
    assert {row["parent_id"][:5] for row in read_augmented_rows()} == {"", "train"}


def test_selected_robust_options_are_saved():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100))
    result = run_harden(pipeline, probes="lookalikes", set={"probes.lookalikes.rate": 0.7})
    metrics = result.value["probes"]["lookalikes"]
    assert metrics["macro_f1"] > metrics["before"]["macro_f1"] + 0.1
    assert json.loads(Path("out/detector.json").read_text())["options"]["fold"]


def test_model_trained_on_validation_items_is_not_baseline():
    training_items = TRAIN + VALID
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(C=100))
    pipeline.fit(
        [item.text for item in training_items], [int(item.label) for item in training_items]
    )
    result = harden_on_retoned(
        detector=pipeline, select="all", set={"detectors.python.fake_label": "1"}
    )
    assert next(iter(get_selection_statuses(result))) == "python:Pipeline without rewrites"
    assert result.value["probes"]["new"]["change"]["macro_f1"] > 0.5
