"""The tokens that determine a claim: numbers, negations and veracity words such as "hoax".

An attack must not add, remove or change any of them.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from salf_async.text.edits import TOKEN
from salf_async.text.normalization import normalize_text

_NUMBER_WORDS = """
zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred
hundreds thousand thousands million millions billion billions trillion trillions dozen dozens tens
half quarter once twice double triple percent first second third fourth fifth sixth seventh eighth
ninth tenth
"""
# The last two lines are contractions without an apostrophe, and their parts after tokenisation.
_NEGATIONS = """
no not never none nor neither nothing nobody nowhere without cannot non nope hardly scarcely barely
aint arent cant couldnt didnt doesnt dont hadnt hasnt havent isnt shouldnt wasnt werent wont wouldnt
ain aren couldn didn doesn don hadn hasn haven isn mustn needn shouldn wasn weren wouldn nt t
"""
_VERACITY_WORDS = """
true truly truth truths truthful untrue real unreal lie lies lied lying liar liars deny denies
denied denying denial denials myth myths wrong wrongly correct incorrect accurate inaccurate bogus
phony phoney baseless unfounded groundless genuine authentic legit legitimate fact facts factual
fiction fictional fictitious prove proves proved proven unproven proof credible parody
"""
_PROTECTED_WORDS = frozenset(f"{_NUMBER_WORDS} {_NEGATIONS} {_VERACITY_WORDS}".split())
_VERACITY_STEM = re.compile(
    "hoax|debunk|fake|faking|fals|rumou?r|fabricat|mislead|misled|[dm]isinform|(?:un)?confirm"
    "|(?:un)?verif|refut|disprov|satir|scam|fraud|factcheck|conspirac|(?:un)?substantiat"
    "|discredit|concoct|retract"
)

_HAN_NUMBERS = "零〇一二三四五六七八九十百千万亿两半双俩仨壹贰叁肆伍陆柒捌玖拾萬億兩"
_HAN_NEGATIONS = "不没沒无無非未别別否勿莫毋甭"
_HAN_VERACITY_CHARACTERS = "谣謠假伪偽骗騙谎謊真"
_PROTECTED_CHARACTERS = frozenset(_HAN_NUMBERS + _HAN_NEGATIONS + _HAN_VERACITY_CHARACTERS)

# An edit inside a link or a handle would change its destination.
LINK_OR_HANDLE = re.compile(r"(?:https?://|www\.)[!-~]+|@[\w.-]{1,30}")
# These span several tokens: HTML entities, contractions, numbers and Chinese veracity words.
_PROTECTED_SEQUENCE = re.compile(
    r"&#?\w{1,8};|[nN]['’][tT]\b|[-+−$£€¥.]?\d+(?:[.,:/-]\d+)*[%％]?"
    "|辟谣|闢謠|[谣謠][言传傳]|[造传傳][谣謠]|虚假|[不属屬证證核失事][实實]|真[实實相]"
    "|澄清|捏造|编造|杜撰|误[传导]|讹传|没有"
)


@lru_cache(maxsize=1 << 17)
def is_protected_token(token: str) -> bool:
    """Return whether `token` by itself is a number, a negation or a veracity word."""
    word = normalize_text(token).lower()
    if word in _PROTECTED_WORDS or word in _PROTECTED_CHARACTERS or _VERACITY_STEM.match(word):
        return True
    return not word.isalpha() and any(map(str.isnumeric, word))


def find_protected_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the character offsets of the multi-token spans of `text` that no edit may split.

    The span of a link or a handle includes the next character, so it may end after `text` does.
    """
    yield from (match.span() for match in _PROTECTED_SEQUENCE.finditer(text))
    yield from ((match.start(), match.end() + 1) for match in LINK_OR_HANDLE.finditer(text))


def extract_protected_tokens(text: str) -> list[str]:
    """Return the protected tokens, sequences and links of `text`, which edits must preserve."""
    return [
        *filter(is_protected_token, TOKEN.findall(text)),
        *_PROTECTED_SEQUENCE.findall(text),
        *LINK_OR_HANDLE.findall(text),
    ]
