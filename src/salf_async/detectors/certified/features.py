"""Feature extraction for `certified`. The certificate requires that an edit changes few features.

Each token is normalised separately, HTML entities are not decoded, and no text is truncated, so an
edit has only a local effect.
"""

import functools
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

from salf_async.protocols import Ints
from salf_async.text.edits import TOKEN, WORD
from salf_async.text.normalization import normalize_text

BOUNDARY_CODE = 1  # precedes a text's first character and follows its last
CHARACTER_BITS = 22
# Above every code point; set on characters that can be inside one token.
_WORD_CHARACTER_FLAG = 1 << 21

TOKENIZER_VERSION = 2  # version 1 split words at combining marks
COMPOUND_PUNCTUATION = "_'-"

_SKIPPED, _UNKNOWN = 0, -1
_MAX_REORDERED_LENGTH = 256  # canonical reordering is quadratic in a run of combining marks
_HANGUL_VOWELS_AND_FINALS = range(0x1160, 0x1200)
_INVISIBLE = regex.compile(r"[[\p{Cf}\u2800]--[\u200c\u200d]]", regex.VERSION1)
_BOUNDARY_JOINER = re.compile(r"[\u200c\u200d](?:(?=\s)|(?<=\s.))")
_WHITESPACE = re.compile(r"\s")
_NON_ASCII_RUN = re.compile(r"[^\x00-\x7f]+")
# In normalised text, U+200B represents every invisible token, and every other non-ASCII character
# is a letter.
_ZERO_WIDTH = "\u200b"
_LETTER = r"[0-9a-z\x80-\u200a\u200c-\U0010ffff]"
_COMPOUND_TAIL = re.compile(rf"[{COMPOUND_PUNCTUATION}]\s*+{_LETTER}+")
_NON_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())
_NON_ALPHANUMERIC_TO_SPACE = bytes.maketrans(_NON_ALPHANUMERIC, b" " * len(_NON_ALPHANUMERIC))


def extract_words(text: str) -> list[str]:
    """Return the lower-case words of `text` that may have a weight.

    Words that only invisible tokens separate are one entry, which `split_fragments` splits. A word
    after a hyphen, an apostrophe or an underscore is omitted, so that *well-known* has one weight,
    and the certificate holds whether it is counted as one token or as three.
    """
    return split_normalized_text(
        text if text.isascii() else _NON_ASCII_RUN.sub(_normalize_run, text)
    )


def extract_training_words(text: str) -> list[str]:
    """Return `extract_words(text)` with the fragments of each entry concatenated."""
    return extract_words(text if text.isascii() else _INVISIBLE.sub("", text))


def split_normalized_text(text: str) -> list[str]:
    """Return the lower-case words of `text`, omitting each that follows compound punctuation."""
    without_tails = _COMPOUND_TAIL.sub(" ", text.lower())
    return (
        without_tails.encode().translate(_NON_ALPHANUMERIC_TO_SPACE).decode().split()
    )  # faster than a regex


def split_fragments(word: str) -> list[str]:
    """Split an entry of `extract_words` at its invisible tokens."""
    return word.split(_ZERO_WIDTH)


def has_invisible_token(text: str) -> bool:
    """Return whether an entry of `extract_words(text)` can have several fragments."""
    return not text.isascii() and bool(_INVISIBLE.search(text))


def format_word(word: str) -> str:
    """Return `word` in composed form, for display."""
    return unicodedata.normalize("NFC", word) if len(word) <= _MAX_REORDERED_LENGTH else word


def count_hidden_boundaries(text: str) -> int:
    """Count the characters of `text` at which a change of whitespace can join or split words.

    These are the invisible tokens, and the joiners that are adjacent to whitespace.
    """
    if text.isascii():
        return 0
    return len(_INVISIBLE.findall(text)) + len(_BOUNDARY_JOINER.findall(text))


def extract_pairs(texts: Sequence[str], version: int = TOKENIZER_VERSION) -> tuple[Ints, Ints]:
    """Extract the adjacent character pairs of `texts` that may have a weight.

    A pair is omitted if both characters are word characters, such as letters and digits. A word of
    any length is therefore in two pairs, like a Han character, and its outer pairs do not change
    when an edit splits it or joins it to another word.

    Args:
        texts: The texts.
        version: The tokenizer version.

    Returns:
        The pair codes, each of which packs two character codes, and the index of the text that
        contains each pair. Both have shape (pair_count,).
    """
    code_points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    codes = _encode_characters(code_points, version)
    kept_indexes = np.flatnonzero(codes)
    ends = kept_indexes.searchsorted(np.fromiter(map(len, texts), np.int64, len(texts)).cumsum())
    sequence = np.insert(codes[kept_indexes].astype(np.int64), np.append(0, ends), BOUNDARY_CODE)
    rows = np.arange(len(texts)).repeat(np.diff(ends, prepend=0) + 1)
    left, right = sequence[:-1], sequence[1:]
    is_feature = (left & right & _WORD_CHARACTER_FLAG) == 0
    return (left << CHARACTER_BITS | right)[is_feature], rows[is_feature]


def split_pairs(pairs: Ints) -> Ints:
    """Return the left and right character codes of `pairs`, of shape (2, pair_count)."""
    return np.array(np.divmod(pairs, 2**CHARACTER_BITS))


def format_pair(pair: int) -> str:
    """Return the two characters of `pair` for display, with ^ for a text boundary."""
    codes = divmod(pair, 2**CHARACTER_BITS)
    return "".join(
        "^" if code == BOUNDARY_CODE else chr(code & ~_WORD_CHARACTER_FLAG) for code in codes
    )


def _is_han(character: str) -> bool:
    return len(character) == 1 and "\u4e00" <= character <= "\u9fff"


def _normalize_run(match: re.Match[str]) -> str:
    # A combining mark at the start of the run continues a preceding ASCII word.
    prefix = "a" if match.string[match.start() - 1 : match.start()].isalnum() else ""
    normalized: str = TOKEN.sub(lambda token: _normalize_token(token[0]), prefix + match[0])
    return _WHITESPACE.sub(" ", normalized[len(prefix) :])


@functools.lru_cache(maxsize=1 << 16)
def _normalize_token(token: str) -> str:
    """Normalise `token`. A word yields only letters, and any other token yields no letter."""
    if WORD.match(token):
        if len(token) <= _MAX_REORDERED_LENGTH:
            token = unicodedata.normalize("NFD", token)
        return "".join(map(_normalize_word_character, token))
    if _INVISIBLE.match(token):
        return _ZERO_WIDTH
    normalized = normalize_text(unicodedata.normalize("NFD", token)[0])
    return normalized if normalized and normalized in COMPOUND_PUNCTUATION else ","


@functools.cache
def _normalize_word_character(character: str) -> str:
    normalized = normalize_text(character)
    return (normalized if normalized.isalnum() or not normalized else character).lower()


def _encode_characters(code_points: NDArray[np.uint32], version: int) -> NDArray[np.int32]:
    table = _get_code_table(version)
    codes = table.take(code_points)
    if len(new_code_points := np.unique(code_points[codes == _UNKNOWN])):
        table[new_code_points] = [
            _encode_character(chr(code), version) for code in new_code_points.tolist()
        ]
        codes = table.take(code_points)
    return codes


@functools.cache
def _get_code_table(version: int) -> NDArray[np.int32]:
    return np.full(0x110000, _UNKNOWN, np.int32)


def _encode_character(character: str, version: int) -> int:
    """Flag compound punctuation and emoji as word characters: they can be inside one token."""
    if version > 1:  # only base characters count, so canonically equivalent texts score the same
        character = unicodedata.normalize("NFD", character)[0]
        if unicodedata.category(character)[0] == "M" or ord(character) in _HANGUL_VOWELS_AND_FINALS:
            return _SKIPPED
    normalized, category = normalize_text(character), unicodedata.category(character)
    if not normalized or character.isspace():
        return _SKIPPED
    if _is_han(normalized) and category[0] != "N":
        return ord(normalized)
    is_punctuation = category[0] == "P" or category in ("Sm", "Sc")
    if is_punctuation and len(normalized) == 1 and normalized not in COMPOUND_PUNCTUATION:
        return ord(normalized)
    return ord(normalized.lower()[0]) | _WORD_CHARACTER_FLAG
