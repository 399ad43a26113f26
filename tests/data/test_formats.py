import contextlib
import gzip
import io
import json
import pickle
from collections import Counter
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from salf_async.data import json_files, limits
from salf_async.data.tables import TableFile
from salf_async.errors import InputError
from salf_async.settings import DataSettings
from tests.helpers.rows import (
    CASES,
    ROWS,
    format_csv,
    format_jsonl,
    get_labels,
    load_source,
    save_file,
)

CSV = format_csv(ROWS)
COLUMNS = {name: [row[name] for row in ROWS] for name in ROWS[0]}
EQUIVALENT_FILES = {
    "plain.csv": CSV,
    "bom.csv": "\ufeff" + CSV,
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "semicolons.csv": format_csv(ROWS, delimiter=";"),
    "upper.CSV": CSV.replace("id,text,label", "ID, TEXT ,Label"),
    "blank.csv": "\n,,\n" + CSV.replace("real\n", "real\n\n , ,\n"),
    "title.csv": "News\nExported, by Odile\n\n" + CSV,
    "all.csv": "\ufeffsep=;\r\nText;;\r\n" + format_csv(ROWS, delimiter=";", lineterminator="\r\n"),
    "joined.csv": format_csv(ROWS[:2]) + format_csv(ROWS[2:]),
    "tabs.tsv": format_csv(ROWS, delimiter="\t"),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": format_jsonl(ROWS),
    "lines.json": "\ufeff" + format_jsonl(ROWS).replace("}\n", "}\r\n\r\n"),
    "commas.jsonl": format_jsonl(ROWS).replace("}\n", "},\n"),
    "packed.jsonl.gz": gzip.compress(format_jsonl(ROWS).encode()),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 2, "data": ROWS}, indent=2),
    "by-id.json": json.dumps(
        {row["id"]: {"text": row["text"], "label": row["label"]} for row in ROWS}
    ),
    "columns.json": json.dumps(COLUMNS),
    "pandas.json": json.dumps({name: dict(enumerate(cells)) for name, cells in COLUMNS.items()}),
    "frame.json": json.dumps({"columns": list(COLUMNS), "data": [[*row.values()] for row in ROWS]}),
}
allow_shared_directory = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def assert_matches_rows(dataset):
    assert [(item.id, item.text, item.label.name.lower()) for item in dataset.items] == [
        tuple(row.values()) for row in ROWS
    ]
    assert dataset.fingerprint == load_source(ROWS).fingerprint
    assert not dataset.skipped


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_yield_the_same_items(name):
    assert_matches_rows(load_source(save_file(name, EQUIVALENT_FILES[name])))


def test_parquet_yields_the_same_items():
    pyarrow.parquet.write_table(pyarrow.table(COLUMNS), "rows.parquet")
    assert_matches_rows(load_source("rows.parquet"))


def test_parquet_class_names_replace_class_indexes():
    features = {
        "text": {"_type": "Value"},
        "label": {"_type": "ClassLabel", "names": ["Fake", "Real"]},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.table({"text": ["a", "b", "c"], "label": [0, 1, -1]}, metadata=metadata)
    pyarrow.parquet.write_table(table, "rows.parquet")
    assert get_labels(load_source("rows.parquet")) == ["fake", "real", None]


def test_unnamed_index_column_is_not_part_of_the_text():
    assert load_source(save_file("a.csv", ";text\n0;Rain\n")).items[0].text == "Rain"


def load_workbook(**sheets):
    book = openpyxl.Workbook()  # its first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return load_source("book.xlsx")


def test_xlsx_title_rows_are_skipped():
    rows = [["Our news"], [], list(ROWS[0]), *([*row.values()] for row in ROWS)]
    assert_matches_rows(load_workbook(Data=rows))


def test_sheet_names_assign_splits_and_other_sheets_are_skipped():
    dataset = load_workbook(
        about=[["field", "description"], ["id", "A number"]],
        train=[["id", "text", "label"], [7, "one", 1]],
        test=[["id", "text", "label"], [8, "two", 0]],
    )
    assert [(item.id, item.label, item.split) for item in dataset.items] == [
        ("7", 1, "train"),
        ("8", 0, "test"),
    ]
    assert dataset.skipped == {"on the sheet 'about', whose columns differ": 2}


def test_unquoted_tsv_keeps_quotation_marks():
    dataset = load_source(
        save_file("raw.tsv", 'text\tlabel\n"Never," she said\tfake\nplain\treal\n')
    )
    assert [item.text for item in dataset.items] == ['"Never," she said', "plain"]


def test_single_column_csv_keeps_commas():
    dataset = load_source(save_file("one.csv", "text\nRain, then sun\nNews\n"))
    assert [item.text for item in dataset.items] == ["Rain, then sun", "News"]


def test_data_row_with_an_alias_is_not_the_header():
    with pytest.raises(InputError, match=r"'story', 'kind', 'truth'.*--text-column"):
        load_source(save_file("odd.csv", "story,kind,truth\nA flood,News,fake\nA fire,News,real\n"))


def test_malformed_rows_are_counted_by_reason():
    dataset = load_source(
        save_file("a.csv", "text,label\nRain, then sun,real\n,fake\nTotal: 3\nfine,real\n")
    )
    assert dataset.skipped == {"cells do not match the header": 2, "no text": 1}
    dataset = load_source(save_file("a.jsonl", format_jsonl(ROWS) + '7\n{"text": "cut of'))
    assert dataset.skipped == {"not valid JSON": 1, "not a record": 1}


def test_json_accepts_lone_surrogates_and_nan():
    rows = [{"text": "cut \ud83d", "label": float("nan")}]
    for path in (
        save_file("a.jsonl", format_jsonl(rows, True)),
        save_file("a.json", json.dumps(rows)),
    ):
        dataset = load_source(path)
        assert (dataset.items[0].text, get_labels(dataset)) == ("cut \ufffd", [None])


def test_long_rows_and_keys_missing_from_later_batches_are_read():
    rows = [
        {"text": "long " * 300_000, "verdict": "fake"},
        *({"text": str(n)} for n in range(3000)),
    ]
    for path in (save_file("a.json", json.dumps(rows)), save_file("a.csv", format_csv(rows))):
        dataset = load_source(path, label_column="verdict")
        assert [item.text for item in dataset.items] == [row["text"].strip() for row in rows]


def test_json_array_is_parsed_across_chunk_boundaries(monkeypatch):
    monkeypatch.setattr(json_files, "_CHUNK_CHARACTERS", 16)
    assert_matches_rows(load_source(save_file("a.json", "\ufeff" + json.dumps(ROWS))))
    for value in (float("nan"), 2**70):
        assert_matches_rows(
            load_source(save_file("a.json", json.dumps([*ROWS[:3], ROWS[3] | {"x": value}])))
        )
    for corrupted in (json.dumps(ROWS)[:-1], json.dumps(ROWS) * 2):
        with pytest.raises(InputError, match="line 1 is not valid JSON"):
            load_source(save_file("a.json", corrupted))


@allow_shared_directory
@given(
    st.lists(st.tuples(st.text('a桥\ud83d\\"],😀'), st.integers() | st.floats() | st.none())),
    st.integers(1, 40),
    st.sampled_from([None, 2]),
)
def test_array_reader_matches_json_loads_at_any_chunk_size(monkeypatch, pairs, chunk_size, indent):
    monkeypatch.setattr(json_files, "_CHUNK_CHARACTERS", chunk_size)
    source = json.dumps(
        [element for text, number in pairs for element in ({text: number}, text, number)],
        indent=indent,
    )
    table = TableFile(Path("a.json"), DataSettings(), Counter())
    elements = json_files._ArrayReader(table, io.StringIO(source)).read_elements()
    assert json.dumps(list(elements), indent=indent) == source


def test_headerless_file_requires_no_header_and_positions():
    path, columns = CASES / "six-labels-no-header.tsv", {"text_column": "3", "label_column": "2"}
    dataset = load_source(
        path, no_header=True, fake_label="false,pants-fire,barely-true", **columns
    )
    assert get_labels(dataset) == (["real"] * 3 + ["fake"] * 3) * 2
    assert dataset.items[4].text.startswith('"The Orlop')
    with pytest.raises(
        InputError, match=r"barely-true.*half-true.*mostly-true.*pants-fire"
    ) as error:
        load_source(path, no_header=True, **columns)
    assert "--fake-label false" not in str(error.value)
    for options in ({}, columns):
        with pytest.raises(InputError, match="--no-header"):
            load_source(path, **options)
    with pytest.raises(InputError, match=r"first row is '100.json'.*position"):
        load_source(path, no_header=True)


def test_column_positions_work_with_any_delimiter_and_header():
    flags = {"text_column": "2", "label_column": "3"}
    for delimiter in ",;\t":
        table = format_csv(ROWS, delimiter=delimiter)
        headerless = load_source(
            save_file("a.csv", table.partition("\n")[2]), no_header=True, **flags
        )
        renamed = load_source(
            save_file("a.csv", table.replace("text", "x").replace("label", "x")), **flags
        )
        assert headerless.fingerprint == renamed.fingerprint == load_source(ROWS).fingerprint
    lines = load_source(save_file("a.txt", '"Rain," she said\n\nSun, at last\n'), no_header=True)
    assert [item.text for item in lines.items] == ['"Rain," she said', "Sun, at last"]


def test_balanced_stray_quotes_do_not_merge_tsv_rows():
    dataset = load_source(
        save_file("a.tsv", 'text\tlabel\n"Rain\tfake\nSun\treal\nA pipe of 6"\treal\n')
    )
    assert get_labels(dataset) == ["fake", "real", "real"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows"),
        ("a.json", "[]", "no rows"),
        ("a.csv", 'text,label\n"open,real\nnext,fake\n', "line 3: a quotation mark"),
        ("a.json", '[\n{"text": "a"},\n{"text": ]', "line 3 is not valid JSON"),
        ("a.json", '[{"text": "a"}', "not valid JSON"),
        ("a.json", '[{"text": "a"}] [{"text": "b"}]', "more after"),
        ("a.json", "[" * 5000, "nested"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "Cannot read"),
        ("a.parquet", "text", "Cannot read"),
        ("a.xlsx", "text", "not an xlsx"),
        ("a.docx", "text", "Cannot tell the format"),
        ("a.pkl", pickle.dumps({"text": ["a"]}), "not a plain pandas DataFrame"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_corrupt_file_error_names_the_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        load_source(save_file(name, content))


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CHARACTERS", "MAX_ROWS", "MAX_ROW_CHARACTERS"])
def test_file_over_a_limit_is_rejected(monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InputError, match="over the limit of 3 "):
        load_source(save_file("a.csv", CSV))


class _FileCreatingPayload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_pickle_outside_the_allow_list_is_rejected_without_execution():
    with pytest.raises(InputError, match=r"refused.*names 'pathlib"):
        load_source(save_file("a.pkl", pickle.dumps([_FileCreatingPayload()])))
    assert not Path("ran").exists()


@allow_shared_directory
@given(
    st.lists(st.text(min_size=1).map(lambda text: f"<{text}>".replace("\r", "")), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_text_round_trips_through_csv_and_json(texts, delimiter):
    rows = [{"text": text, "label": "fake"} for text in texts]
    for name, content in [
        ("a.csv", format_csv(rows, delimiter=delimiter)),
        ("a.jsonl", format_jsonl(rows)),
        ("a.json", json.dumps(rows)),
    ]:
        assert [item.text for item in load_source(save_file(name, content)).items] == texts


@allow_shared_directory
@given(st.sampled_from(sorted(EQUIVALENT_FILES)), st.data())
def test_corrupt_bytes_yield_items_or_an_input_error(name, data):
    content = (
        EQUIVALENT_FILES[name]
        if isinstance(EQUIVALENT_FILES[name], bytes)
        else EQUIVALENT_FILES[name].encode()
    )
    offset = data.draw(st.integers(0, len(content)))
    corrupted = content[:offset] + data.draw(st.binary(max_size=3)) + content[offset + 2 :]
    with contextlib.suppress(InputError):
        assert all(
            item.text.encode() and item.split
            for item in load_source(save_file(name, corrupted)).items
        )
