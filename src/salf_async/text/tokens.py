"""Word tokenisation and lemmatisation for English and Chinese. Punctuation is dropped."""

import re
from collections.abc import Iterator
from functools import lru_cache

from salf_async.errors import import_object
from salf_async.text.normalization import normalize_text

Span = tuple[int, int]

_HAN = re.compile("[\u3400-\u9fff]")
_LETTERS = r"[^\W_\u3400-\u9fff]+"
_WORD = re.compile(rf"{_LETTERS}(?:'{_LETTERS})*|[\u3400-\u9fff]+")
_ASCII_WORD = re.compile(r"[a-z0-9]+(?:'[a-z0-9]+)*")  # equivalent on ASCII, and twice as fast

_STOP_WORDS = """
a about above after again against all also am an and any are as at be because been before being
below between both but by can could d did do does doing down during each few for from further had
has have having he her here hers herself him himself his how i if in into is it its itself ll m me
more most my myself no nor not of off on once only or other our ours ourselves out over own re s
same she should so some such t than that the their theirs them themselves then there these they
this those through to too under until up us ve very was we were what when where which while who
whom why will with would you your yours yourself yourselves
的 地 得 了 着 过 是 在 和 与 及 或 而 也 都 就 又 把 被 对 从 向 于 以 为 之 其 这 那 个 等
我 你 他 她 它 我们 你们 他们 她们 它们 这个 那个 这些 那些 一个 以及 并 并且 而且 所 将
"""
STOP_WORDS = frozenset(_STOP_WORDS.split())


def find_word_spans(text: str) -> list[Span]:
    """Return the start and end offsets of each word in `text`, in order."""
    spans = list(_iterate_word_spans(_normalize_characters(text)))
    lengths = (
        {}
        if text.isascii()
        else {character: len(normalize_text(character)) for character in set(text)}
    )
    if all(length == 1 for length in lengths.values()):
        return spans
    source_offsets = [
        offset for offset, character in enumerate(text) for _ in range(lengths[character])
    ]
    return [(source_offsets[start], source_offsets[end - 1] + 1) for start, end in spans]


def split_words(text: str) -> list[str]:
    """Return the words at `find_word_spans(text)`, normalised and in lower case."""
    text = _normalize_characters(text)
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    if _HAN.search(text):
        return [text[start:end].lower() for start, end in _iterate_word_spans(text)]
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(maxsize=1 << 18)
def lemmatize_word(word: str) -> str:
    """Return the lemma of the lower-case `word`, or "" for a stop word."""
    if word in STOP_WORDS:
        return ""
    if not word.isascii() and _HAN.match(word):
        return word
    lemma: str = import_object("simplemma").lemmatize(word, lang="en").lower()
    return "" if lemma in STOP_WORDS else lemma


def extract_lemmas(text: str) -> list[str]:
    """Return the lemmas of the words in `text`, without stop words."""
    return list(filter(None, map(lemmatize_word, split_words(text))))


def _normalize_characters(text: str) -> str:
    """Normalise `text` but keep HTML entities, so that each character maps independently."""
    return text if text.isascii() else "&".join(map(normalize_text, text.split("&")))


def _iterate_word_spans(text: str) -> Iterator[Span]:
    for match in _WORD.finditer(text):
        word, start = match.group(), match.start()
        if "\u3400" <= word[0] <= "\u9fff":
            import rjieba

            yield from ((start + left, start + right) for _, left, right in rjieba.tokenize(word))
        else:
            yield match.span()
