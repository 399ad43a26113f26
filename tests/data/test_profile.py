import json
import random

from salf_async.commands.describe import describe
from tests.helpers.rows import format_csv, save_file


def make_flawed_rows():
    """Return rows with a duplicate, a near-duplicate, a label conflict and leaked words."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshr", k=6)) for _ in range(2000)]
    rows = [
        {
            "id": f"n{n}",
            "text": " ".join(rng.choices(words, k=50)) + ["（记者报道）", " Shocking!"][n % 2],
            "label": n % 2,
            "split": "train" if n < 60 else "valid" if n < 70 else "test",
        }
        for n in range(80)
    ]
    rows[70]["text"] = rows[0]["text"].upper()
    rows[72]["text"] = rows[2]["text"] + " Updated at noon."
    rows[5]["text"] = rows[4]["text"]
    return rows


def test_profile_reports_duplicates_conflicts_and_leakage():
    profile = describe(make_flawed_rows())
    assert (profile["duplicates"], profile["conflicting_labels"]) == (2, 1)
    assert profile["conflicting_examples"] == [["n5", "n4"]]
    assert [(leak["exact"], leak["near"]) for leak in profile["leaks"]] == [(1, 1), (0, 0), (0, 0)]
    assert profile["leaks"][0]["examples"] == [["n70", "n0"], ["n72", "n2"]]
    leaked_words = {word["word"]: word["label"] for word in profile["giveaways"]}
    assert leaked_words == {"shocking": "fake", "记者": "real", "报道": "real"}


def test_distinct_short_texts_are_not_near_duplicates():
    profile = describe([{"text": str(n), "label": n % 2} for n in range(300)])
    assert [leak["near"] for leak in profile["leaks"]] == [0, 0, 0]
    assert not profile["giveaways"]


def test_unlabelled_data_has_no_leakage():
    profile = describe(["One story", "Another"])
    assert (profile["unlabelled"], profile["leaks"], profile["giveaways"]) == (2, [], [])


def test_data_command_prints_the_profile_as_json_and_sanitized_text(salf):
    rows = [row | {"topic": "\x1b[31m[bold]"} for row in make_flawed_rows()]
    save_file("news.csv", format_csv([*rows, rows[0] | {"text": ""}]))
    profile = json.loads(salf("data", "news.csv", "--json").stdout)
    counts = [profile[key] for key in ("items", "fake", "real", "unlabelled", "skipped")]
    assert counts == [80, 40, 40, 0, {"no text": 1}]
    output = salf("data", "news.csv").stdout
    assert all(
        part in output for part in ("n70 = n0", "shocking", "[bold]", profile["fingerprint"])
    )
    assert "\x1b" not in output
    assert "--text-column" in salf("data", "news.csv", "--text-column", "x", code=2).stderr
