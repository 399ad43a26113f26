import csv
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async.data import read_rewrites
from salf_async.data.writer import escape_cell, item_to_row, unescape_cell, write_table
from salf_async.errors import InputError
from salf_async.items import Cascade, Item, Label, Split
from tests.helpers.rows import ROWS, format_jsonl, load_source, save_file

PARENT = Item("-1", "=SUM(A1)", Label.FAKE, Split.VALID, "@home")
ITEMS = [
    PARENT,
    PARENT.derive('\'+1, "they" said\nagain', "typos"),
    Item("b", "'Tis 柳汀", Label.REAL, Split.TEST, cascade=Cascade([-1], [0], ["u"])),
    Item("c", "To be labelled", None, Split.TRAIN),
]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.jsonl"])
def test_written_items_round_trip(name):
    write_table(Path(name), (item_to_row(item, "r1") | {"cascade": item.cascade} for item in ITEMS))
    dataset = load_source(name)
    assert dataset.items == ITEMS
    assert read_rewrites(name, dataset) == [ITEMS[1]]


def test_formulas_are_escaped_and_numbers_are_not():
    write_table(Path("out.csv"), [{"a": "=1+1", "b": " @x", "c": -1.5, "d": True, "e": None}])
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1] == ["'=1+1", "' @x", "-1.5", "true", ""]
    with pytest.raises(InputError, match=r"\.csv"):
        write_table(Path("out.xls"), [])


@given(st.text("'=+-@\t\r a"))
def test_unescape_cell_inverts_escape_cell(text):
    assert unescape_cell(escape_cell(text)) == text
    assert not escape_cell(text).lstrip(" ").startswith(tuple("=+-@"))


def test_leading_apostrophe_is_kept_in_a_file_that_is_not_an_export():
    assert (
        load_source(save_file("a.csv", "text\n'@quill said so'\n")).items[0].text
        == "'@quill said so'"
    )


def test_derived_row_inherits_split_and_label():
    derived_item = replace(ITEMS[1], split=Split.TRAIN, label=None)
    assert load_source([item_to_row(PARENT), item_to_row(derived_item)]).items == ITEMS[:2]


def test_rewrites_derive_from_their_parent_with_unique_ids():
    dataset = load_source(ROWS)
    rows = [{"parent_id": "b", "probe": "calm", "text": text} for text in ("One", "Two")]
    first, second = read_rewrites(save_file("r.jsonl", format_jsonl(rows)), dataset)
    assert first == dataset.items[1].derive("One", "calm")
    assert (second.id, second.text, second.root_id) == ("b~calm#2", "Two", "b")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"parent_id": "z", "probe": "p", "text": "t"}', "not in the given data: 'z'"),
        ('{"parent_id": "a", "probe": "p", "text": " "}', "Row 1 .* empty"),
        ('{"parent_id": "a", "probe": "p", "text": "t"}\n{"parent', "not valid JSON: 1"),
        ('{"id": "a", "text": "t"}', "parent_id, probe and text"),
        ("", "no rewrites"),
    ],
)
def test_invalid_rewrites_file_is_rejected(content, message):
    with pytest.raises(InputError, match=message):
        read_rewrites(save_file("r.jsonl", content), load_source(ROWS))


def test_inapplicable_flags_are_ignored_for_an_exported_file():
    write_table(Path("out.csv"), map(item_to_row, ITEMS[:2]))
    flags = {"text_column": "body", "label_column": "y", "fake_label": "0", "encoding": "gbk"}
    assert load_source("out.csv", **flags).items == ITEMS[:2]


def test_failed_rewrites_in_an_export_are_skipped():
    row = item_to_row(ITEMS[1]) | {"status": "done"}
    path = save_file("export.jsonl", format_jsonl([row | {"text": None, "status": "blocked"}, row]))
    assert read_rewrites(path, load_source(ITEMS[:1])) == [ITEMS[1]]
