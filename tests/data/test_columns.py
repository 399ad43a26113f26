import math

import pandas
import pytest

from salf_async.data import load_datasets
from salf_async.errors import InputError
from salf_async.items import Item, Label, Split
from salf_async.settings import Settings
from tests.helpers.rows import CASES, format_csv, get_labels, load_source, save_file


def load_labels(values, column="label", **options):
    return load_source(
        [{"text": f"story {index}", column: value} for index, value in enumerate(values)], **options
    )


@pytest.mark.parametrize(
    ("column", "fake", "real"),
    [
        ("label", 1, 0),
        ("label", "1.0", 0.0),
        ("label", "１", "0e+00"),
        ("Label", " FAKE", "True"),
        ("class", "rumor", "non-rumor"),
        ("annotation", "假", "真"),
        ("is_fake", True, False),
        ("Is Real", "no", "yes"),
        ("verdict", "false", "true"),
    ],
)
def test_recognised_label_values_map_to_fake_and_real(column, fake, real):
    assert get_labels(load_labels([fake, real, "", None], column)) == ["fake", "real", None, None]


def test_numeric_labels_add_a_note_and_can_be_reversed():
    assert "1 is read as fake" in load_labels([0, 1]).notes[0]
    assert get_labels(load_labels([0, 1], fake_label="0")) == ["fake", "real"]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("label", ["a", "b"]),
        ("label", [1, 2]),
        ("label", [0, 1, 2]),
        ("label", [-1, 1]),
        ("label", [True, False]),
        ("label", ["yes", "no"]),
        ("label", ["true", "half-true", "false"]),
        ("label", ["fake", "satire"]),
        ("veracity", [0, 1]),
        ("verdict", ["true", "false", "pants-fire"]),
        ("label", ["real", "fake", "mostly fake"]),
    ],
)
def test_ambiguous_labels_require_fake_label(column, values):
    with pytest.raises(InputError, match="--fake-label"):
        load_labels(values, column)


def test_fake_label_accepts_several_values_that_must_occur():
    dataset = load_labels(["pants-fire", "False", "true"], fake_label="pants-fire,false")
    assert get_labels(dataset) == ["fake", "fake", "real"]
    with pytest.raises(InputError, match="'bogus' is not in the column"):
        load_labels(["a", "b"], fake_label="bogus")


@pytest.mark.parametrize(
    ("values", "fake"),
    [(["fake", "real"], "bogus"), (["a"], "b"), (["pants-fire", "false", "true"], "false,pants")],
)
def test_fake_label_that_matches_no_value_is_rejected(values, fake):
    with pytest.raises(InputError, match="is not in the given data, which holds"):
        load_labels(values, fake_label=fake)


def test_fake_label_may_be_absent_from_a_dataset_of_only_real_items():
    rows = [[{"text": "x", "label": value}] for value in ("real", "bad")]
    datasets = load_datasets(rows, Settings(data={"fake_label": "bad"}))
    assert [get_labels(dataset) for dataset in datasets] == [["real"], ["fake"]]
    assert get_labels(load_labels([1, 1], fake_label="0")) == ["real", "real"]


def test_column_name_determines_the_positive_label():
    def get_label_of_one(column):
        try:
            return get_labels(load_labels([1, 0], column, label_column=column))[0]
        except InputError as error:
            return "ambiguous" if "--fake-label 0 or --fake-label 1" in str(error) else error

    columns_by_label = {
        "real": "is_reliable credible 真实 isTrustworthy verified 是否属实 not_fake non_rumor 可信",
        "fake": "unreliable is_hoax 不实 虚假 not_real y_true true_label ground_truth y 真实标签",
        "ambiguous": "truth fake_or_real 真假 credibility is_clean 是否通过",
    }
    for expected, columns in columns_by_label.items():
        assert {name: get_label_of_one(name) for name in columns.split()} == dict.fromkeys(
            columns.split(), expected
        )
    dataset = load_source(CASES / "one-means-real.csv", label_column="is_reliable")
    assert get_labels(dataset).count("fake") == 4


def test_in_memory_source_keeps_its_index_and_empty_rows():
    texts = pandas.Series(["one", None, " ", "two"], index=[*"wxyz"], dtype="string")
    for source in (texts, texts.to_frame("content"), ["one", None, " ", "two"]):
        dataset = load_source(source)
        assert [(item.row, item.id) for item in dataset.items] == [(0, "1"), (3, "4")]
        assert [item.row for item in dataset.empty_items] == [1, 2]
        assert list(dataset.index) == ([0, 1, 2, 3] if isinstance(source, list) else [*"wxyz"])
    assert [item.id for item in load_source([Item("a", "")]).empty_items] == ["a"]


def test_slice_columns_do_not_change_dataset_identity():
    rows = [{"text": "a", "Site": "x", "topic": "t"}, {"text": "b", "Site": "", "topic": "u"}]
    dataset = load_source(rows, by="site,domain")
    assert [item.derive("c", "probe").slices for item in dataset.items] == [
        {"site": "x", "domain": "t"},
        {"site": None, "domain": "u"},
    ]
    assert dataset.identity == load_source(rows).identity
    with pytest.raises(InputError, match=r"no column 'sight'.*'Site'.*--by"):
        load_source(rows, by="sight")
    assert load_source([Item("a", "b", domain="t")], by="domain").items[0].slices == {"domain": "t"}


def test_rows_of_a_third_class_are_counted_by_skip_reason():
    dataset = load_labels(["假", "真", "辟谣", "unsure"])
    assert get_labels(dataset) == ["fake", "real"]
    assert dataset.skipped == {
        "debunks a fake (neither class)": 1,
        "label 'unsure' not recognised": 1,
    }


def test_column_options_override_aliases():
    rows = [{"Lead": "A", "Rest": "b", "Y": "bad", "Part": "dev", "text": "no", "label": "?!"}]
    options = {"label_column": "y", "split_column": "Part", "fake_label": "bad"}
    (item,) = load_source(rows, text_column="lead,rest", **options).items
    assert (item.text, item.label, item.split) == ("A\n\nb", Label.FAKE, Split.VALID)
    assert get_labels(load_source(rows, label_column="none")) == [None]
    with pytest.raises(InputError, match=r"no column 'z'.*--label-column"):
        load_source(rows, label_column="z")
    with pytest.raises(InputError, match="'bad', not train, valid or test"):
        load_source(rows, label_column="none", split_column="Y")


def test_title_and_body_are_joined_without_repetition():
    pairs = [("Flood", "The river rose."), ("Fire", ""), ("", "Body"), ("Storm", "Storm hits.")]
    dataset = load_source([{"title": title, "content": body} for title, body in pairs])
    assert [item.text for item in dataset.items] == [
        "Flood\n\nThe river rose.",
        "Fire",
        "Body",
        "Storm hits.",
    ]
    assert "Rows with a title and no body: 1." in dataset.notes
    assert any("only titles" in note for note in load_source([{"title": "Flood"}]).notes)


def test_optional_columns_set_extras_clips_and_cascade():
    tree = {"parent": [-1, 0], "seconds": [0, None], "user": [None, 7], "attributes": [[1], [2.5]]}
    row = {
        "source_id": 12,
        "content": "Quill opens a bridge",
        "category": "politics",
        "entity_list": [{"entity": "Quill"}],
        "td_rationale": "Plain style.",
        "td_pred": 0,
        "visual_materials": ["v1_S0_E9"],
        "cascade": tree,
    }
    dataset = load_source([row, row | {"cascade": {"parent": [-1, 5]}}, row | {"cascade": "yes"}])
    (item,) = dataset.items
    assert (item.id, item.domain, item.clips) == ("12", "politics", ("v1_S0_E9",))
    assert item.extras == {"entities": ["Quill"], "td_rationale": "Plain style.", "td_pred": "0"}
    assert item.cascade.attributes == [[1], [2.5]] and math.isnan(item.cascade.seconds[1])
    assert sum(dataset.skipped.values()) == 2


def test_repeated_ids_are_numbered_and_missing_ids_are_row_numbers():
    dataset = load_source([{"id": key, "text": "x"} for key in ["a", "a", "a#2", "a"]])
    assert [item.id for item in dataset.items] == ["a", "a#3", "a#2", "a#4"]
    rows = [{"text": text, "label": "real"} for text in ["one", "", "three"]]
    assert [item.id for item in load_source(save_file("a.csv", format_csv(rows))).items] == [
        "1",
        "3",
    ]


def test_in_memory_sources_are_validated_and_not_mutated():
    items = [Item("a", "one", Label.FAKE), Item("a", "two", 0, "train")]
    assert [(item.id, item.split) for item in load_source(items).items] == [
        ("a", "test"),
        ("a#2", "test"),
    ]
    assert items == [Item("a", "one", Label.FAKE), Item("a", "two", 0, "train")]
    assert [item.text for item in load_source(["one", "two"]).get_split("test")] == ["one", "two"]
    for source in (7, {"text": "x"}, [3], [Item("a", "x", "fake")], [Item("a", "x"), "y"], []):
        with pytest.raises(InputError):
            load_source(source)


def test_fingerprint_ignores_ids_and_order_but_identity_does_not():
    rows = [{"id": "a", "text": "one", "label": 1}, {"id": "b", "text": "two", "label": 0}]
    first, renamed = load_source(rows), load_source([rows[1], rows[0] | {"id": "z"}])
    assert first.fingerprint == renamed.fingerprint and first.identity != renamed.identity
    assert first.identity == load_source(rows).identity
    assert first.fingerprint != load_source(rows, fake_label="0").fingerprint
    assert first.fingerprint != load_source(rows + rows).fingerprint
