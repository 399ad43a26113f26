import csv
import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import salf_async as api
from salf_async import InputError, Item, Split
from salf_async.data import load_dataset
from salf_async.protocols import Scores
from salf_async.selectors import uncertainty
from salf_async.settings import Settings
from tests.helpers.support import call_in_run
from tests.helpers.topics import TOPICS, make_topic_posts

LABELLED_POSTS = make_topic_posts(dict.fromkeys(TOPICS, 40))
POOL = [replace(item, label=None) for item in LABELLED_POSTS]
SELECTORS = ["random", "coverage", "uncertainty"]


def select_items(data, count, **options):
    return api.select(data, count, quiet=True, **options).value


def get_ids(selection):
    return [item.id for item in selection.items]


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def fill_in_labels(path):
    labels = {item.id: item.label.name.title() for item in LABELLED_POSTS}
    write_csv(path, [row | {"label": labels[row["id"]]} for row in read_csv(path)])


def test_two_cli_rounds_produce_files_that_train_accurate_detector(salf):
    write_csv("pool.csv", [{"id": item.id, "text": item.text} for item in POOL])
    assert "to-label-1.csv" in salf("select", "pool.csv", "--count", 20).stdout
    assert {row["label"] for row in read_csv("to-label-1.csv")} == {""}
    fill_in_labels("to-label-1.csv")
    process = salf("select", "pool.csv", "--count", 10, "--labelled", "to-label-1.csv", "--json")
    second_round = json.loads(process.stdout)
    assert (second_round["selector"], second_round["labelled"], second_round["pool"]) == (
        "uncertainty",
        20,
        100,
    )
    assert not set(second_round["ids"]) & {row["id"] for row in read_csv("to-label-1.csv")}
    fill_in_labels(second_round["out"])
    api.train("ngram", ["to-label-1.csv", "to-label-2.csv"], out="m", use_all=True, quiet=True)
    p_fake = api.detect("m", POOL, quiet=True).value.p_fake
    assert np.mean((p_fake > 0.5) == [item.label for item in LABELLED_POSTS]) > 0.9


def test_filled_in_file_is_never_overwritten():
    first = select_items(POOL, 6)
    assert select_items(POOL, 6).file == select_items(POOL, 6, out=first.file).file == first.file
    fill_in_labels(first.file)
    content = first.file.read_bytes()
    for count in (6, 7):  # the run that wrote it, and another
        with pytest.raises(InputError, match="not overwritten"):
            select_items(POOL, count, out=first.file)
    assert select_items(POOL, 6).file == Path("to-label-2.csv")
    assert first.file.read_bytes() == content


@pytest.mark.parametrize("selector", SELECTORS)
def test_selection_is_distinct_deterministic_and_independent_of_hidden_labels(selector):
    items = [
        replace(item, split=list(Split)[index % 3]) for index, item in enumerate(LABELLED_POSTS)
    ]
    flipped = [replace(item, label=1 - item.label) for item in items]
    options = {"selector": selector, "labelled": LABELLED_POSTS[:10]}
    selection = select_items(items, 15, **options)
    assert len(set(get_ids(selection))) == 15
    assert {(item.split, item.label) for item in selection.items} == {(Split.TRAIN, None)}
    assert get_ids(select_items(flipped, 15, runs_dir="other", **options)) == get_ids(selection)


@pytest.mark.parametrize("selector", SELECTORS)
def test_count_above_pool_size_selects_each_unlabelled_text_once(selector):
    duplicates = [Item("copy", POOL[9].text.upper()), Item("known", LABELLED_POSTS[0].text)]
    selection = select_items([*LABELLED_POSTS[:8], *POOL[8:12], *duplicates], 99, selector=selector)
    assert sorted(get_ids(selection)) == sorted(item.id for item in POOL[8:12])


def test_coverage_oversamples_rare_domain():
    sizes = {"harbour": 400, "orchard": 400, "theatre": 15}
    pool = [replace(item, label=None) for item in make_topic_posts(sizes, cue=False)]
    assert Counter(item.domain for item in select_items(pool, 30).items)["theatre"] >= 6


def test_coverage_terminates_when_all_items_share_one_bucket():
    assert len(set(get_ids(select_items([str(10**6 + index) for index in range(300)], 250)))) == 250


def test_uncertainty_selects_items_from_unlabelled_domain():
    new_items = [
        replace(item, id=f"new-{item.id}", label=None)
        for item in make_topic_posts({"theatre": 20}, cue=0)
    ]
    settings = {"selectors.uncertainty.candidates": 2}
    selection = select_items(POOL[:80] + new_items, 5, labelled=LABELLED_POSTS[:40], set=settings)
    assert all(item_id.startswith("new-") for item_id in get_ids(selection))


def test_uncertainty_does_not_fill_batch_with_near_duplicates():
    near_duplicates = [
        f"the Quillby ferry sank off the pier, says post {index}" for index in range(20)
    ]
    others = [
        f"{words} in note {index}" for words in ("apple cider", "stage mask") for index in range(9)
    ]

    def score_texts(texts):
        return [0.5 if "ferry" in text else 0.6 for text in texts]

    selection = select_items(near_duplicates + others, 3, detector=score_texts)
    assert selection.selector == "uncertainty"  # a fitted detector needs no labels
    assert {item.text.split()[0] for item in selection.items} == {"the", "apple", "stage"}


def test_uncertainty_returns_requested_count_across_candidate_groups(monkeypatch):
    monkeypatch.setattr(uncertainty, "_GROUP_SIZE", 25)

    class Detector:
        threshold = 0.8

        async def score(self, items):
            return Scores(np.where(np.arange(len(items)) < 70, 0.8, np.nan))

    async def run_selector(run):
        options = uncertainty.UncertaintySelector.Options(candidates=10)
        return await uncertainty.UncertaintySelector(run, options, Detector()).select(POOL, 7, [])

    indexes = call_in_run(run_selector)
    assert len(set(indexes)) == 7
    assert max(indexes) < 70


def test_labels_are_matched_after_spreadsheet_alters_ids_and_texts():
    texts = ["=SUM(A1) ferry", "long " * 9000, "plum cider", "stage mask", "left blank", "unseen"]
    pool = [Item(f"{10**18 + index}", text) for index, text in enumerate(texts)]
    rows_by_id = {row["id"]: row for row in read_csv(select_items(pool[:5], 5, out="a.csv").file)}
    formula, long, first, second, blank = (rows_by_id[item.id] for item in pool[:5])
    assert formula["text"].startswith("'=")
    long["text"] = long["text"][:32767]
    first["id"] = second["id"] = "1E+18"
    formula["label"], long["label"], first["label"], second["label"] = "fake", "real", "1", "0"
    write_csv("a.csv", [formula, long, first, second, blank])
    selection = select_items(pool, 5, labelled="a.csv")
    assert ([item.text for item in selection.items], selection.labelled_count) == (["unseen"], 4)


def test_jsonl_output_preserves_cascades():
    pool = [replace(item, label=None) for item in make_topic_posts({"harbour": 6}, cascades=True)]
    selection = select_items(pool, 3, out="a.jsonl")
    loaded_items = load_dataset("a.jsonl", Settings()).items
    assert [item.cascade for item in loaded_items] == [item.cascade for item in selection.items]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "at least 1"),
        ({"selector": "coverge"}, "Did you mean 'coverage'"),
        ({"selector": "random", "detector": "ngram"}, "uses no detector"),
        ({"out": "labels.docx"}, "its suffix must be"),
        ({"labelled": POOL[:3]}, "has no labels yet"),
        ({"labelled": LABELLED_POSTS}, "Nothing .* left to label"),
    ],
)
def test_invalid_arguments_are_rejected_before_any_file_is_written(options, message):
    with pytest.raises(InputError, match=message):
        select_items(POOL, **{"count": 3} | options)
    assert not list(Path().iterdir())
