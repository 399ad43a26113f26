from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from salf_async import charsets
from salf_async.errors import InputError
from salf_async.settings import load_settings
from tests.helpers.rows import CASES, load_source, save_file


def save_csv(text, encoding, ascii_row_count=0):
    content = "text\n" + "The ferry is on time today\n" * ascii_row_count + text + "\n"
    return save_file("a.csv", content.encode(encoding))


@pytest.mark.parametrize("name", ["chinese-excel.csv", "chinese-utf16.csv"])
def test_chinese_encodings_are_detected_and_named_in_a_note(name):
    dataset, expected = load_source(CASES / name), load_source(CASES / "chinese-utf8.csv")
    assert dataset.fingerprint == expected.fingerprint
    assert ("GB18030" if "excel" in name else "UTF-16") in dataset.notes[0]
    assert dataset.notes[1:] == expected.notes


@pytest.mark.parametrize("ascii_row_count", [0, 3000])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("柳汀镇大桥封闭😀" * 9000, "gb18030"),
        ("Müller’s café", "cp1252"),
        ("It’s “open”", "cp1252"),
        ("大桥上😀" * 20_000, "utf-16"),
        ("Rain", "utf-16-le"),
        ("itâ€™s \x01 ¡", "utf-8"),
    ],
    ids=lambda value: value[:9],
)
def test_encoding_is_detected_after_any_ascii_prefix(text, encoding, ascii_row_count):
    assert load_source(save_csv(text, encoding, ascii_row_count)).items[-1].text == text


@pytest.mark.parametrize("ascii_row_count", [0, 3000])
@pytest.mark.parametrize(("text", "encoding"), [("大桥", "gb18030"), ("It’s open", "cp1252")])
def test_ambiguous_file_requires_the_encoding_option(text, encoding, ascii_row_count):
    path = save_csv(text, encoding, ascii_row_count)
    with pytest.raises(InputError, match=f"--encoding.*{encoding}"):
        load_source(path)
    assert load_source(path, encoding=encoding).items[-1].text == text


@given(st.text(), st.sampled_from(["utf-8", "utf-8-sig"]))
@example("桥" * 30_000, "utf-8")  # a character spans the block boundary
@example("\0", "utf-8")
def test_valid_utf_8_is_always_detected(text, encoding):
    assert charsets.detect_encoding(f"id,{text}".encode(encoding)) == charsets.UTF_8


def test_late_invalid_byte_in_utf_8_is_an_error():
    content = save_csv("Café\n" + "The ferry is late\n" * 9000, "utf-8").read_bytes()
    with pytest.raises(InputError, match="not valid UTF-8"):
        load_source(save_file("a.csv", content + b"caf\xe9\n"))


def test_detection_limit_applies_only_to_files_that_are_not_utf_8(monkeypatch):
    monkeypatch.setattr(charsets, "MAX_DETECTION_BYTES", 10)
    assert load_source(CASES / "chinese-utf8.csv").items
    with pytest.raises(InputError, match="--encoding"):
        load_source(CASES / "chinese-excel.csv")


@pytest.mark.parametrize("encoding", ["gb18030", "utf-16", "utf-8-sig"])
def test_dotenv_encoding_is_detected(encoding):
    save_file(".env", "# 密钥\nSALF_RUNS_DIR=数据\n".encode(encoding))
    assert load_settings().runs_dir == Path("数据")


def test_other_encodings_require_the_encoding_option():
    path = save_csv("Мост закрыт на ремонт сегодня", "cp1251")
    assert load_source(path, encoding="cp1251").items[0].text.startswith("Мост")
    with pytest.raises(InputError, match="--encoding"):
        load_source(path)
    with pytest.raises(InputError, match="Unknown encoding"):
        load_source(path, encoding="klingon")
