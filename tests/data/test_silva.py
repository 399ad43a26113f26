import json
import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async import InputError, Label
from salf_async.data import load_dataset
from salf_async.settings import Settings

FILES = {
    "text": "Mayor of Quillby opens a bridge\nTarn river turns to syrup\n",
    "graph_labels": "0\n1\n",
    "graph_indicator": "1\n1\n1\n2\n2\n",
    "node_labels": "1, -1\n2,11\n3,12\n4,13\n5, -1\n",
    "A": "1, 2\n2, 3\n5, 4\n",
}


def make_tweet(minute, text):
    user = {"id": 700 + minute, "verified": True, "created_at": "Wed Jan 01 00:00:00 +0000 2020"}
    counts = ("followers", "friends", "listed", "favourites", "statuses")
    user |= {f"{name}_count": number for number, name in enumerate(counts, 1)}
    return {"created_at": f"Thu Jan 02 00:{minute:02}:00 +0000 2020", "text": text, "user": user}


def write_dataset(name="TOWN", **changes):
    directory = Path("DATA", name)
    (directory / f"{name}_tweets").mkdir(parents=True, exist_ok=True)
    for file_type, content in (FILES | changes).items():
        if content is not None:
            (directory / f"{name}_{file_type}.txt").write_bytes(content.encode())
    for key, minute, text in [(11, 0, "wonderful"), (12, 2, "#a #b @c"), (13, 9, "horrible")]:
        (directory / f"{name}_tweets" / f"{key}.json").write_text(
            json.dumps(make_tweet(minute, text))
        )
    return directory


def test_reads_titles_labels_trees_and_tweets():
    real, fake = load_dataset(write_dataset(), Settings()).items
    assert (real.id, real.label, real.domain) == ("TOWN-1", Label.REAL, "TOWN")
    assert (fake.text, fake.label) == ("Tarn river turns to syrup", Label.FAKE)
    assert real.cascade.parent == [-1, 0, 1]
    assert real.cascade.seconds == [0, 0, 120]
    assert real.cascade.user == [None, "700", "702"]
    assert real.cascade.attributes[1] == (1, 86400, 1, 2, 3, 4, 5, 1, 1, 0, 0, 0)
    assert real.cascade.attributes[2][7:] == (0, 0, 0, 2, 1)
    assert fake.cascade.parent == [-1, 0]  # its source node was listed last
    assert fake.cascade.attributes[1][7:10] == (-1, 0, 1)


def test_each_dataset_in_a_directory_is_a_domain():
    write_dataset("PORT")
    items = load_dataset(write_dataset().parent, Settings()).items
    assert [item.domain for item in items] == ["PORT", "PORT", "TOWN", "TOWN"]


def test_bom_and_crlf_do_not_change_the_items():
    windows_files = {
        file_type: "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
        for file_type, text in FILES.items()
    }
    expected = load_dataset(write_dataset(), Settings()).items
    assert load_dataset(write_dataset(**windows_files), Settings()).items == expected


def test_blank_title_does_not_shift_later_records():
    dataset = load_dataset(write_dataset(text="\nTarn river\u2028turns to syrup"), Settings())
    assert [(item.id, item.label, item.cascade.user[1]) for item in dataset.items] == [
        ("TOWN-2", Label.FAKE, "709")
    ]
    assert dataset.skipped == {"no text": 1}


def test_missing_tweets_stay_in_the_tree_and_are_counted():
    directory = write_dataset()
    (directory / "TOWN_tweets/12.json").unlink()
    (directory / "TOWN_tweets/13.json").write_text("[1")
    dataset = load_dataset(directory, Settings())
    assert dataset.items[0].cascade.parent == [-1, 0, 1]
    assert math.isnan(dataset.items[0].cascade.seconds[2])
    assert any("unreadable: 2" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": None}, "TOWN_A.txt is missing"),
        ({"graph_labels": "0\n"}, "has 2 lines but TOWN_graph_labels.txt has 1"),
        ({"graph_indicator": "1\n1\n1\n2\n"}, "has 4 lines"),
        ({"graph_indicator": "1\n1\n1\n2\n3\n"}, "line 5: there is no record 3"),
        ({"A": "1, 2\n2; 3\n"}, "line 2: expected two integers"),
        ({"A": "0, 1\n"}, "nodes run from 1 to 5"),
        ({"A": "1, 4\n"}, "joins two records"),
        ({"A": "2, 1\n"}, "ends at a source"),
        ({"A": "1, 2\n1, 3\n2, 3\n"}, "line 3: node 3 has a parent already"),
        ({"A": "1, 2\n5, 4\n"}, "line 3: no edge"),
        ({"node_labels": "1,10\n2,11\n3,12\n4,13\n5,-1\n"}, "no source node"),
    ],
)
def test_invalid_layout_error_names_file_and_line(change, message):
    with pytest.raises(InputError, match=message):
        load_dataset(write_dataset(**change), Settings())


@given(st.sampled_from(sorted(FILES)), st.text("0125-, \nx", max_size=24))
def test_arbitrary_content_yields_items_or_an_input_error(file_type, content):
    try:
        items = load_dataset(write_dataset(**{file_type: content}), Settings()).items
    except InputError as error:
        assert "TOWN" in str(error)
    else:
        assert all(item.cascade is None or item.cascade.parent[0] == -1 for item in items)
