"""Word extraction of `tokenizer_version` 1, which keeps the scores of models saved with it.

It splits a word at most combining marks, so one token can contribute any number of weights. No
radius can be certified for a model that uses it.
"""

import functools
import re

from salf_async.detectors.certified.features import COMPOUND_PUNCTUATION, split_normalized_text
from salf_async.text.edits import WORD
from salf_async.text.normalization import normalize_text

_NON_ASCII = re.compile(r"[^\x00-\x7f]")


def extract_words(text: str) -> list[str]:
    """Return the lower-case words of `text` that may have a weight."""
    return split_normalized_text(_NON_ASCII.sub(lambda match: _normalize_character(match[0]), text))


@functools.cache
def _normalize_character(character: str) -> str:
    normalized = normalize_text(character)
    if not normalized:
        return ""
    if character.isspace():
        return " "
    if character.isalnum() and WORD.match(character):
        return (normalized if normalized.isalnum() else character).lower()
    return normalized if normalized in COMPOUND_PUNCTUATION else ","
