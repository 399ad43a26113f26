"""Layouts and column conventions of published datasets."""

import gzip
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.feather
import pytest

from salf_async.errors import InputError
from tests.helpers.rows import CASES, format_csv, format_jsonl, get_labels, load_source, save_file


def count_splits(dataset):
    return Counter(item.split.value for item in dataset.items)


def get_notes(dataset):
    return " ".join(dataset.notes)


def test_multi_label_csv_counts_every_row_that_holds_the_fake_label():
    assert get_labels(load_source(CASES / "multi_label.csv", fake_label="fake")).count("fake") == 6


@pytest.mark.parametrize(
    "value", ["Fake.", "hate, Fake", "fake;hate", "fake|hate", "['hate', 'fake']", ["hate", "fake"]]
)
def test_fake_label_matches_one_of_several_labels(value):
    rows = [
        {"text": str(index), "label": label}
        for index, label in enumerate([value, "hate", "not fake"])
    ]
    assert get_labels(load_source(rows, fake_label="fake")) == ["fake", "real", "real"]


def test_decimal_comma_is_not_a_label_separator():
    rows = [{"text": value, "label": value} for value in ("0", "0,5", "1")]
    assert get_labels(load_source(rows, fake_label="0")) == ["fake", "real", "real"]


@pytest.mark.parametrize("name", ["development", "news_devel", "devset", "eval", "开发集"])
def test_validation_file_is_recognised_beside_train_and_test(name):
    shutil.copytree(CASES / "development_split", "set")
    Path("set/development.csv").rename(f"set/{name}.csv")
    dataset = load_source("set")
    assert (
        count_splits(dataset) == {"train": 12, "valid": 6, "test": 6}
        and not dataset.generated_splits
    )


def test_development_as_a_topic_is_not_a_split():
    path = shutil.copy(CASES / "development_split/train.csv", "economic_development.csv")
    assert count_splits(load_source(path))["train"] > 0


def test_file_with_no_split_beside_split_files_is_reported():
    shutil.copytree(CASES / "development_split", "set")
    Path("set/development.csv").rename("set/extra.csv")
    assert "extra.csv" in get_notes(load_source("set"))


@pytest.mark.parametrize("options", [{}, {"label_column": "category"}])
def test_category_of_label_words_is_the_label_and_not_the_domain(options):
    dataset = load_source(CASES / "category_label", **options)
    assert Counter(get_labels(dataset)) == {"fake": 12, "real": 12}
    assert {item.domain for item in dataset.items} == {None}


def test_topic_is_the_domain_when_category_is_the_label():
    rows = [{"text": label, "Category": label, "Topic": "Sport"} for label in ("Fake", "True")]
    assert [(item.label, item.domain) for item in load_source(rows).items] == [
        (1, "Sport"),
        (0, "Sport"),
    ]


@pytest.mark.parametrize(
    ("column", "values"),
    [("kind", ["fake", "real"]), ("category", ["fake", "satire"]), ("category", [0, 1])],
)
def test_column_that_may_hold_labels_is_suggested(column, values):
    dataset = load_source([{"text": f"story {value}", column: value} for value in values])
    assert get_labels(dataset) == [None, None] and f"--label-column '{column}'" in get_notes(
        dataset
    )


def test_label_column_is_suggested_when_only_one_file_has_a_stray_class():
    shutil.copytree(CASES / "category_label", "set")
    save_file("set/train.csv", "Text,Category\na,Fake\nb,True\nc,Unsure\n")
    assert "--label-column 'Category'" in get_notes(load_source("set"))


def test_title_is_not_prepended_to_a_claim():
    dataset = load_source(CASES / "job_title.jsonl")
    assert dataset.items[0].text == "La jueza cerró la clínica de Pardelos"
    assert "--text-column 'title,claim'" in get_notes(dataset)


def test_prepended_title_is_reported():
    assert "'title' is prepended" in get_notes(
        load_source([{"title": "Senator", "text": "It opens."}])
    )


def test_thai_tokens_are_joined_without_separators():
    assert load_source(CASES / "token_lists.jsonl").items[0].text == "สภาเมืองปิดสะพานเก่า"


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (["It", "is", "n't", "open", "(", "yet", ")", "."], "It isn't open (yet)."),
        (["大桥", "封闭", "3", "天", "。"], "大桥封闭3天。"),
        (["橋", "は", "閉鎖", "です"], "橋は閉鎖です"),
        (["ปิด", "สะพาน", " ", "วันนี้"], "ปิดสะพาน วันนี้"),
        (["다리가", "폐쇄됐다", "."], "다리가 폐쇄됐다."),
        (["पुल", "बंद", "है", "।"], "पुल बंद है।"),
        (["Hà Nội", "đóng cửa", "cầu", "cũ"], "Hà Nội đóng cửa cầu cũ"),
        ([["It", "opens", "."], ["Come", "early"]], "It opens.\nCome early"),
        (np.array(["It", "opens"]), "It opens"),
        (["Update", "The bridge opens."], "Update\nThe bridge opens."),
        (["大桥封闭。", "明日开放。"], "大桥封闭。\n明日开放。"),
        (
            ["青禾市今年新增两家图书馆", "市民可以免费办理借书证"],
            "青禾市今年新增两家图书馆\n市民可以免费办理借书证",
        ),
    ],
)
def test_tokens_are_joined_by_script_and_paragraphs_by_newlines(parts, expected):
    assert load_source([{"text": parts}]).items[0].text == expected


def test_saved_dataset_uses_class_names_and_ignores_cache_files():
    shutil.copytree(CASES / "saved_dataset", "set")
    shutil.copy("set/train/data-00000-of-00001.arrow", "set/train/cache-0a1b.arrow")
    dataset = load_source("set")
    assert len(dataset.items) == 18 and count_splits(dataset)["test"] == 6
    assert get_labels(dataset) == [
        "fake" if "nunca" in item.text else "real" for item in dataset.items
    ]
    assert "left out" not in get_notes(dataset)


def test_saved_dataset_with_a_missing_shard_is_refused():
    shutil.copytree(CASES / "saved_dataset", "set")
    Path("set/test/data-00000-of-00001.arrow").unlink()
    with pytest.raises(InputError, match="data-00000"):
        load_source("set")


def test_arrow_file_format_takes_class_names_from_dataset_info():
    pyarrow.feather.write_feather(pyarrow.table({"text": ["a", "b"], "label": [0, 1]}), "a.arrow")
    shutil.copy(CASES / "saved_dataset/train/dataset_info.json", ".")
    assert get_labels(load_source("a.arrow")) == ["fake", "real"]


def test_truncated_arrow_file_is_refused():
    content = (CASES / "saved_dataset/train/data-00000-of-00001.arrow").read_bytes()
    with pytest.raises(InputError, match="Cannot read"):
        load_source(save_file("a.arrow", content[:-100]))


def test_text_files_take_labels_from_directories():
    dataset = load_source(CASES / "text_files")
    assert Counter(get_labels(dataset)) == {"fake": 6, "real": 6}
    assert dataset.items[0].id == "fake/1"


def test_text_file_is_one_article_and_its_slug_gives_no_label_or_split():
    save_file("set/train/legit/fake_test_kits.txt", "Title\r\n\r\nBody, with a comma\r\n")
    save_file("set/test/fake/1.TXT", "大桥封闭检修".encode("gb18030"))
    save_file("set/test/fake-meta-information/1-meta.txt", "author")
    save_file("set/README.txt", "About this corpus")
    save_file("set/sources.csv", "id,url\n1,a\n")
    assert [(item.text, item.label, item.split) for item in load_source("set").items] == [
        ("大桥封闭检修", 1, "test"),
        ("Title\n\nBody, with a comma", 0, "train"),
    ]


@pytest.mark.parametrize(
    ("file_names", "expected"),
    [(["01.fake", "01.legit"], ["fake", "real"]), (["a", "b"], [None, None])],
)
def test_flat_text_files_are_labelled_only_if_every_name_has_a_label(file_names, expected):
    for name in file_names:
        save_file(f"set/{name}.txt", name)
    assert get_labels(load_source("set")) == expected


@pytest.mark.parametrize("file_names", [["train", "test"], ["fake_news", "real_news"]])
def test_text_file_for_a_whole_split_or_class_is_not_read_as_one_article(file_names):
    for name in file_names:
        save_file(f"set/{name}.txt", "One post\nAnother post\n")
    with pytest.raises(InputError, match="--no-header"):
        load_source("set")


def test_text_files_beside_a_table_are_reported():
    shutil.copytree(CASES / "text_files", "set")
    save_file("set/posts.csv", format_csv([{"text": "One post"}]))
    dataset = load_source("set")
    assert len(dataset.items) == 1 and "12 .txt files" in get_notes(dataset)


def test_big_integer_ids_are_exact():
    rows = [{"id": 2**70 + n, "text": "a"} for n in (1, 2)]
    for path in (save_file("a.jsonl", format_jsonl(rows)), save_file("a.json", json.dumps(rows))):
        assert [item.id for item in load_source(path).items] == [str(row["id"]) for row in rows]


def test_integer_over_pythons_digit_limit_does_not_invalidate_a_row():
    assert (
        load_source(save_file("a.jsonl", '{"text": "a", "n": %s}' % ("9" * 5000))).items[0].text
        == "a"
    )


def test_gzipped_array_keeps_the_character_after_a_lone_surrogate():
    content = json.dumps([{"text": "a\ud83db"}, {"text": "\ud83d桥"}]).encode()
    dataset = load_source(save_file("a.json.gz", gzip.compress(content)))
    assert [item.text for item in dataset.items] == ["a\ufffdb", "\ufffd桥"]
