"""The definition of an edit for attacks and certificates: one token inserted, deleted or replaced.

A token is a word, a punctuation mark or a Han character of the raw text, before normalisation. A
word is a letter or digit, followed by letters, digits, combining marks and joiners (U+200C and
U+200D). Any other character except white space is a token by itself, even an invisible one.
"""

from collections.abc import Iterable

import regex

from salf_async.protocols import Edit

# Han characters, kana and their radicals, which are written with no space between words.
UNSPACED_CHARACTERS = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_WORD_START = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED_CHARACTERS}]]"
WORD_CHARACTER = regex.compile(rf"[{_WORD_START}\p{{M}}\u200c\u200d]", regex.VERSION1)
WORD = regex.compile(f"{_WORD_START}{WORD_CHARACTER.pattern}*", regex.VERSION1)
# `str.isspace` includes U+001C to U+001F, and `\s` of the regex module does not.
TOKEN = regex.compile(rf"{WORD.pattern}|[^\s\x1c-\x1f]", regex.VERSION1)


def apply_edits(text: str, edits: Iterable[Edit]) -> str:
    """Return `text` after the disjoint `edits`. Insertions at one offset keep their order."""
    segments, offset = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        segments += [text[offset : edit.start], edit.new]
        offset = edit.end
    return "".join(segments) + text[offset:]
