import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from salf_async import InputError, Item, Label, Split, detect, train
from salf_async.detectors import targets
from tests.helpers.posts import get_clean_metrics, make_posts, read_csv, write_csv
from tests.helpers.support import call_in_run


@pytest.fixture
def model():
    return train("ngram", write_csv("news.csv", make_posts()), out="model").value


def test_cli_trains_and_scores(salf):
    write_csv("news.csv", make_posts())
    stdout = salf("train", "ngram", "news.csv", "--out", "model").stdout
    assert "--use-all" in stdout
    metrics = json.loads(salf("detect", "model", "news.csv", "--out", "s.csv", "--json").stdout)
    keys = ("macro_f1", "accuracy", "f1_fake", "f1_real", "recall_fake", "auc")
    assert [metrics[key] for key in keys] == [1] * 6
    assert (metrics["items"], metrics["false_alarm_rate"]) == (24, 0)
    assert [row["verdict"] == row["label"] for row in read_csv("s.csv")] == [True] * 24


def test_saved_detector_scores_like_one_trained_in_the_run(model):
    saved, unsaved = (detect(name, "news.csv").value for name in (model, "ngram"))
    np.testing.assert_array_equal(saved.p_fake, unsaved.p_fake)


def test_unlabelled_rows_are_all_scored_in_order(model):
    items = [replace(item, label=None) for item in make_posts(30, seed=1)]
    items[3] = replace(items[3], id="=1+1")
    result = detect(model, write_csv("new.csv", items, ("id", "text")), out="s.csv")
    assert [item.id for item in result.value.items] == [item.id for item in items]
    assert (result.value.p_fake > 0.5).tolist() == [False, True] * 15
    assert read_csv("s.csv")[3]["id"] == "'=1+1"
    assert get_clean_metrics(result)["macro_f1"] is None


def test_training_rows_are_scored_but_excluded_from_metrics(model):
    result = detect(model, "news.csv", split="all")
    rows = list(result.value.rows())
    assert [row["id"] for row in rows] == [item.id for item in make_posts()]
    assert all(row["trained_on"] == (row["split"] != "test") for row in rows)
    assert all(row["verdict"] == row["label"] for row in rows)
    assert (get_clean_metrics(result)["items"], result.report["cohorts"]["test"]["left_out"]) == (
        24,
        96,
    )
    assert "would flatter" in detect(model, "news.csv", split="train").report["answer"]


def test_limit_restricts_scoring_but_not_training(model):
    limited, unlimited = detect("ngram", "news.csv", limit=6).value, detect(model, "news.csv").value
    scores_by_id = {row["id"]: row["p_fake"] for row in unlimited.rows()}
    assert [scores_by_id[item.id] for item in limited.items] == limited.p_fake.tolist()
    assert len(limited.items) == 6


def test_datasets_become_domains_that_can_be_held_out():
    files = [write_csv("tram.csv", make_posts()), write_csv("ferry.csv", make_posts(40, seed=2))]
    merged = train("ngram", files, out="both")
    assert set(get_clean_metrics(merged)["domains"]) == {"tram", "ferry"}
    held_out = train("ngram", files, out="held", hold_out="ferry")
    assert get_clean_metrics(held_out)["items"] == 40
    assert not detect("held", "ferry.csv", split="all").value.trained_on.any()
    with pytest.raises(InputError, match="Did you mean 'ferry'"):
        train("ngram", files, out="typo", hold_out="fery")


def test_use_all_trains_on_every_labelled_row():
    items = [
        replace(item, label=None) if index >= 10 else item
        for index, item in enumerate(make_posts(14))
    ]
    result = train("ngram", write_csv("picked.csv", items), out="model", use_all=True)
    assert "learned from 10 items" in result.report["answer"]
    assert "4 unlabelled rows ignored" in result.report["notes"][0]
    assert detect("model", "picked.csv", split="all").value.trained_on.sum() == 10


def test_training_on_one_class_is_refused():
    with pytest.raises(InputError, match="no items labelled real"):
        detect("ngram", make_posts()[1::2])
    assert not Path("runs").exists()


def test_out_replaces_only_a_saved_detector(model):
    train("ngram", make_posts(seed=5), out=model)
    (model / "notes.txt").write_text("mine")
    Path("own").mkdir()
    Path("own/detector.json").write_text("{}")
    runs = set(Path("runs").iterdir())
    for out in (model, "own", "news.csv", "news.csv/model", "."):
        with pytest.raises(InputError, match="--out"):
            train("ngram", make_posts(seed=6), out=out)
    assert (model / "notes.txt").read_text() == "mine"
    assert set(Path("runs").iterdir()) == runs


@pytest.mark.parametrize("out", ["s.csv", "s.tsv", "s.jsonl"])
def test_out_replaces_earlier_scores_but_not_input_data(model, out):
    for _ in range(2):
        detect(model, "news.csv", out=out)
    with pytest.raises(InputError, match="left alone"):
        detect(model, "news.csv", out="news.csv")
    assert len(read_csv("news.csv")) == 120


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("weights.safetensors", "x", "has changed"),
        ("detector.json", "[", "corrupt"),
        ("detector.json", "[]", "corrupt"),
        ("detector.json", '{"format": 99}', "newer salf"),
    ],
)
def test_corrupt_saved_detector_is_refused(model, file, content, message):
    (model / file).write_text(content)
    with pytest.raises(InputError, match=message):
        detect(model, "news.csv")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("ngrams", "Did you mean 'ngram'"),
        ("ngram:big", "takes nothing"),
        ("python", "python:module:object"),
        ("no/such", "is not a directory"),
        (".", "has no detector.json"),
    ],
)
def test_invalid_detector_spec_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        detect(spec, make_posts())


def test_retrained_detector_does_not_replay_old_scores(model):
    first = detect(model, make_posts(seed=3))
    train("ngram", [replace(item, label=Label(1 - item.label)) for item in make_posts()], out=model)
    assert (
        get_clean_metrics(first)["accuracy"],
        get_clean_metrics(detect(model, make_posts(seed=3)))["accuracy"],
    ) == (1, 0)


def test_rewrites_of_both_classes_make_ngram_ignore_a_style():
    style = " wow unbelievable you will never guess what happens next"
    plain_items = make_posts(split=Split.TRAIN)
    items = [replace(item, text=item.text + style * item.label) for item in plain_items]
    rewrites = [
        item.derive(plain_item.text + style * (1 - item.label), "s")
        for item, plain_item in zip(items, plain_items, strict=True)
    ]
    test_items = [
        Item(item.id, item.text + style * (1 - item.label), item.label)
        for item in make_posts(20, seed=9)
    ]

    async def measure_accuracies(run):
        accuracies = []
        for train_items in (items, items + rewrites):
            target = await targets.fit_target(
                targets.resolve_target("ngram", run), train_items, [], run
            )
            flagged = (await target.detector.score(test_items)).p_fake >= 0.5
            accuracies.append(np.mean(flagged == [item.label for item in test_items]))
        return accuracies

    before, after = call_in_run(measure_accuracies)
    assert before < 0.6
    assert after == 1


def test_similar_texts_have_similar_embeddings(model):
    text = make_posts()[0].text
    items = [Item("a", text), Item("b", text.replace("o", "о") + " too"), make_posts()[1]]
    rows = call_in_run(lambda run: targets.resolve_target(model, run).detector.embed(items))
    assert rows[0] @ rows[1] > 0.8 > 0.4 > rows[0] @ rows[2]


def test_spelling_correction_lets_ngram_score_homophones():
    rows = [
        {"text": f"{text} {index}", "label": index % 2}
        for index, text in enumerate(["桥梁", "毒米"] * 20)
    ]
    train("ngram", rows, out="model", use_all=True, set={"detectors.ngram.respell": True})
    real, fake = detect("model", ["乔粮", "读迷"]).value.p_fake
    assert real < 0.3 < 0.7 < fake
