from hypothesis import given
from hypothesis import strategies as st

from salf_async.text import tokens


def test_spans_locate_english_and_chinese_words():
    text = "😀据岚川日报报道，Orvane’s 3 mayors WERE running."
    words = [text[start:end] for start, end in tokens.find_word_spans(text)]
    assert words[-5:] == ["Orvane’s", "3", "mayors", "WERE", "running"]
    assert "报道" in words
    assert tokens.extract_lemmas("The mayors were opening 3 bridges") == [
        "mayor",
        "open",
        "3",
        "bridge",
    ]


def test_homoglyphs_and_invisible_characters_do_not_change_words():
    text = "m\u0430y\u200bor of 港\u200b口 ﬁnds"
    assert tokens.split_words(text) == ["mayor", "of", "港口", "finds"]
    assert [text[a:b] for a, b in tokens.find_word_spans(text)] == text.split()


@given(st.text() | st.text("aZ9' _&;港口的。\u200bİﬁ’"))
def test_every_word_has_a_span_in_order(text):
    spans = tokens.find_word_spans(text)
    assert len(spans) == len(tokens.split_words(text))
    assert all(0 <= start < end <= len(text) for start, end in spans)
    assert spans == sorted(spans)
