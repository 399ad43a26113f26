"""What a run stores about its data, for the report."""

import json
import random
from itertools import compress
from pathlib import Path

import salf_async
from tests.helpers.rows import format_csv, save_file


def make_leaky_rows():
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshr", k=6)) for _ in range(500)]
    rows = [
        {
            "text": " ".join(rng.choices(words, k=40)),
            "label": n % 2,
            "split": "train" if n < 20 else "valid" if n < 24 else "test",
            "site": "ab"[n % 2],
        }
        for n in range(30)
    ]
    rows[24]["text"] = rows[0]["text"] + " Updated."
    rows[27]["text"] = rows[25]["text"] + " Updated."
    return rows


def read_records(kind):
    lines = (line for path in Path("runs").glob("*/results.jsonl") for line in path.open())
    return [record for record in map(json.loads, lines) if record.get("kind") == kind]


def get_overlapping_ids(items):
    return list(compress(items["ids"], items["familiar"]))


def run_stress(detector="ngram", **options):
    return salf_async.stress(detector, "news.csv", probes="truncate", quiet=True, **options)


def test_reader_notes_appear_in_the_report():
    rows = make_leaky_rows()
    table = "Export\n" + format_csv(rows + [rows[0] | {"text": ""}] * 20)
    save_file("news.csv", table.encode("utf-16"))
    notes = " ".join(run_stress().report["notes"])
    for expected in (
        "20 of 50 rows were skipped",
        "1 is read as fake",
        "UTF-16",
        "above the header",
    ):
        assert expected in notes


def test_near_duplicates_are_recorded_and_a_completed_run_can_be_sliced():
    save_file("news.csv", format_csv(make_leaky_rows()))
    run_stress()
    (items,) = read_records("items")
    groups = dict(zip(items["ids"], items["groups"], strict=True))
    assert get_overlapping_ids(items) == ["25"]
    assert groups["26"] == groups["28"] and len(set(groups.values())) == 5
    run_stress(set={"data.by": "site"})
    assert read_records("items") == [items]
    (column,) = read_records("column")
    assert (column["name"], column["values"]) == ("site", ["ab"[n] for n in items["labels"]])


def test_saved_detector_overlap_is_found_in_any_split():
    rows = make_leaky_rows()
    salf_async.train("ngram", rows[:24], out="model", use_all=True, quiet=True)
    save_file("news.csv", format_csv([row | {"split": "test"} for row in rows]))
    run_stress("model", split="all")
    assert [get_overlapping_ids(items) for items in read_records("items")] == [["25"]]
