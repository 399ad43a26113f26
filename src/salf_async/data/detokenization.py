"""Join a list of strings, which is either a text's tokens or its paragraphs."""

import re
from collections.abc import Sequence

# Scripts with no space between words: Han and kana, then Thai, Lao, Tibetan, Myanmar and Khmer.
_CJK = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f\U00020000-\U0003ffff"
_SOUTHEAST_ASIAN = "\u0e00-\u109f\u1780-\u17ff"
_UNSPACED = f"[{_CJK}{_SOUTHEAST_ASIAN}]"
# Evidence that a string is more than one token: three words, a clause, or a long unspaced run.
_PHRASE = re.compile(
    rf"\S\s+\S+\s+\S|\s\S*\w[.!?]|\w[，。！？；]|[{_CJK}]{{9}}|[{_SOUTHEAST_ASIAN}]{{21}}"
)
_NO_SPACE_AFTER = re.compile(rf"{_UNSPACED}|[\s(\[{{¿¡“‘«]")
_NO_SPACE_BEFORE = re.compile(
    rf"{_UNSPACED}|\s|[.,;:!?%)\]}}”’»…।॥،؛؟]+$|(?i:n['’]t|['’](?:s|m|d|re|ve|ll))$"
)
_MIN_TOKENS_PER_PHRASE = 9  # a tokenizer may keep a few names or idioms whole


def is_token_list(parts: Sequence[str]) -> bool:
    """Return whether `parts` are the tokens of one text, as opposed to its paragraphs."""
    phrase_count = sum(1 for part in parts if _PHRASE.search(part))
    return phrase_count * _MIN_TOKENS_PER_PHRASE <= len(parts) - phrase_count


def join_tokens(tokens: Sequence[str]) -> str:
    """Return `tokens` as one string, with a space only where their script writes one."""
    pieces: list[str] = []
    for token in filter(None, tokens):
        if pieces and not (_NO_SPACE_AFTER.match(pieces[-1][-1]) or _NO_SPACE_BEFORE.match(token)):
            pieces.append(" ")
        pieces.append(token)
    return "".join(pieces)
