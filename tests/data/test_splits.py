import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async.data import assign_duplicate_groups, exclude_duplicates, hash_text, sample_items
from salf_async.hashing import compute_digest
from salf_async.items import Item, Label, Split
from tests.helpers.rows import load_source


def make_items(fake_count, real_count, split=None):
    labels = [Label.FAKE] * fake_count + [Label.REAL] * real_count
    return [
        Item(f"{split}{n}", compute_digest(split, n), label, split)
        for n, label in enumerate(labels)
    ]


def get_splits_by_id(items):
    return {item.id: item.split for item in load_source(items).items}


def test_generated_splits_are_stratified_and_ignore_row_order():
    items = make_items(100, 300)
    dataset = load_source(items)
    assert Counter((item.split, item.label) for item in dataset.items) == {
        **{("train", 1): 68, ("valid", 1): 12, ("test", 1): 20},
        **{("train", 0): 204, ("valid", 0): 36, ("test", 0): 60},
    }
    assert dataset.generated_splits == (Split.VALID, Split.TEST)
    assert get_splits_by_id(random.Random(1).sample(items, len(items))) == get_splits_by_id(items)


def test_default_split_assigns_expected_ids_to_test_set():
    items = [Item(str(n), f"story None {n}", Label(n < 5)) for n in range(10)]
    assert [item.id for item in load_source(items).get_split("test")] == ["2", "7"]


def test_adding_rows_changes_few_split_assignments():
    items = make_items(200, 200)
    before, after = get_splits_by_id(items[10:]), get_splits_by_id(items)
    assert sum(after[key] != split for key, split in before.items()) <= 10


def test_duplicates_and_rewrites_share_a_split():
    items = make_items(30, 30)
    copies = [
        Item(f"{item.id}c", f" {item.text.upper()}", Label(1 - item.label)) for item in items[::2]
    ]
    rewrites = [item.derive(f"other words {item.id}", "restyle") for item in items]
    splits = get_splits_by_id(items + copies + rewrites)
    assert all(splits[copy.id] == splits[copy.id[:-1]] for copy in copies)
    assert all(splits[rewrite.id] == splits[rewrite.root_id] for rewrite in rewrites)
    assert len(set(splits.values())) == 3


def make_reposts(items, count):
    """Return `count` near-duplicates of each item, with one character changed and a suffix."""
    return [
        replace(item, id=f"{item.id}/{n}", text=f"{text[: 9 * n]}#{text[9 * n + 1 :]} via {n}")
        for item in items
        for text in [
            item.text
            + compute_digest(item.text)
            + compute_digest(item.id)
            + compute_digest(item.id, 1)
        ]
        for n in range(count)
    ]


def test_near_duplicates_share_a_split_in_any_row_order():
    items = make_reposts(make_items(40, 40), 10)
    splits = get_splits_by_id(items)
    assert all(split == splits[key[:-1] + "0"] for key, split in splits.items())
    assert Counter(splits.values()) == {"train": 540, "valid": 100, "test": 160}
    assert get_splits_by_id(items[::-1]) == splits
    assert len(set(assign_duplicate_groups(items))) == 80


def test_large_duplicate_group_is_not_assigned_to_the_test_split():
    items = make_items(50, 50)
    for original in items[:8]:
        dataset = load_source(items + make_reposts([original], 14))
        assert not any("/" in item.id for item in dataset.get_split("test"))


def test_templated_texts_are_split_with_a_leakage_note():
    text = "The harbour office says that the Orlop ferry will stay in dock until the wind drops, {}"
    items = [Item(str(n), text.format(n), Label(n % 2)) for n in range(100)]
    dataset = load_source(items)
    assert 10 <= len(dataset.get_split("test")) <= 30 and "flatter" in dataset.notes[-1]
    assert exclude_duplicates(items[2:], items[:2], near_duplicates_too=True) == items[2:]


def test_near_duplicates_within_a_template_share_a_split():
    notice = "The harbour office says that the Orlop ferry will stay in dock until the wind drops."
    items = [
        replace(item, id=f"{item.id}/{n}", text=f"{notice} {item.text[:24]} {n}")
        for item in make_items(30, 30)
        for n in range(5)
    ]
    splits = get_splits_by_id(items)
    assert all(split == splits[key[:-1] + "0"] for key, split in splits.items())
    assert len(set(splits.values())) == 3


def test_exclude_duplicates_optionally_excludes_near_duplicates():
    items = make_reposts(make_items(5, 5), 2)
    assert exclude_duplicates(items, items[:1]) == items[1:]
    assert exclude_duplicates(items, items[:1], near_duplicates_too=True) == items[2:]


def test_only_missing_splits_are_generated():
    items = make_items(20, 20, Split.TRAIN) + make_items(3, 3, Split.TEST)
    dataset = load_source(items)
    assert dataset.get_split("test") == items[40:]
    assert (dataset.generated_splits, len(dataset.get_split("valid"))) == ((Split.VALID,), 6)
    complete = items + make_items(1, 1, Split.VALID)
    assert (load_source(complete).items, load_source(complete).generated_splits) == (complete, ())


def test_unlabelled_rows_join_the_generated_test_split():
    unlabelled = [Item("x", "unknown one"), Item("y", "unknown two", split=Split.TEST)]
    test_items = load_source(make_items(10, 10, Split.TRAIN) + unlabelled).get_split("test")
    assert Counter(item.label for item in test_items) == {0: 2, 1: 2, None: 2}


@pytest.mark.parametrize(("size", "sizes"), [(1, [0, 0, 1]), (2, [1, 0, 1]), (4, [2, 1, 1])])
def test_tiny_dataset_fills_test_then_train_then_valid(size, sizes):
    dataset = load_source(make_items(size, size))
    assert [len(dataset.get_split(split)) for split in Split] == [2 * n for n in sizes]


def test_samples_are_seeded_stratified_and_nested():
    items = make_items(100, 300)
    sample = sample_items(items, 40, seed=0)
    assert Counter(item.label for item in sample) == {1: 10, 0: 30}
    assert {item.label for item in sample[:2]} == {0, 1}
    assert sample_items(items[::-1], 80, seed=0)[:40] == sample != sample_items(items, 40, seed=1)
    assert sample_items(items, None, 0) == items and sample_items([], 3, 0) == []


@given(st.text(st.characters(max_codepoint=127)))
def test_text_hash_ignores_case_and_whitespace_for_ascii_and_unicode(text):
    assert hash_text(text) == hash_text(f"\u3000{text.upper()}\n") != hash_text(text + "!")
