"""Unicode normalisation that reverses homoglyph and invisible-character perturbations."""

import functools
import html
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

CodePoints = NDArray[np.uint32]

# Each group is a character followed by its homoglyphs. Compatibility forms (full-width,
# mathematical, circled, Kangxi radicals) and accented letters need no entry.
_HOMOGLYPH_GROUPS = (
    "AАΑᎪꓮⲀ BВΒᏴꓐⲂ CСϹᏟꓚⲤ DᎠꓓ EЕΕᎬꓰ FϜꓝ GԌᏀꓖ HНΗҺᎻꓧⲎ IІΙӀꓲⲒ JЈͿᎫꓙ KКΚᏦꓗⲔ LԼᏞꓡ MМΜϺᎷꓟⲘ NΝꓠⲚ "
    "OОΟՕꓳⲞ PРΡᏢꓑⲢ QԚ RᎡꓣ SЅՏᏚꓢ TТΤᎢꓔⲦ UՍꓴ VѴᏙꓦ WԜᎳꓪ XХΧꓫⲬ YУΥҮꓬⲨ ZΖᏃꓜ "
    "aаαɑ bЬьƄᏏ cсϲⲥ dԁ eеεҽ℮ fք gɡց hһհ iіιıɩ jјϳȷ kкκ lӏǀ mм nոηп oоοσօⲟ pрρⲣ qԛզ rг sѕ tтτ "
    "uυս vνѵ wԝѡω xхχ yуγү '‘’‚‛′ʼ´ \"“”„‟″ -‐‑‒–− "
    "民⺠ 西⻄ 见⻅ 贝⻉ 车⻋ 长⻓ 门⻔ 青⻘ 页⻚ 风⻛ 飞⻜ 马⻢ 黄⻩ 龙⻰"
)
_CANONICAL_CHARACTERS = {
    character: group[0] for group in _HOMOGLYPH_GROUPS.split() for character in group[1:]
}
_LATIN_NAME = re.compile(
    r"LATIN (?:(CAPITAL) LETTER|SMALL LETTER|LETTER SMALL CAPITAL) ([A-Z])(?: WITH .*)?"
)
# Invisible and combining characters that are not in Unicode's category of format characters (Cf).
_INVISIBLE_OR_COMBINING = re.compile(
    "[\u0300-\u036f\u115f\u1160\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
# The semicolon is required: `&copy=1` in a URL is not an entity.
_ENTITY = re.compile(r"&(?:amp;)?(?:#\d{1,7}|#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,31});")
# Sentinels in the code point table: not yet computed, or normalised to several or no characters.
_UNKNOWN, _EXPANDED, _REMOVED = 0xFFFFFFFF, 0xFFFFFFFE, 0xFFFFFFFD


def _normalize_character(character: str) -> str:
    if character in _CANONICAL_CHARACTERS:
        return _CANONICAL_CHARACTERS[character]
    if unicodedata.category(character) == "Cf" or _INVISIBLE_OR_COMBINING.match(character):
        return ""
    if match := _LATIN_NAME.fullmatch(unicodedata.name(character, "")):
        return match[2] if match[1] else match[2].lower()
    normalized = unicodedata.normalize("NFKC", character)
    if normalized == character or (
        len(normalized) > 1 and not (normalized.isascii() and normalized.isalpha())
    ):
        return character
    return "".join(map(_normalize_character, normalized))


class _TranslationTable(dict[int, str]):
    def __missing__(self, code_point: int) -> str:
        self[code_point] = _normalize_character(chr(code_point))
        return self[code_point]


_TRANSLATION_TABLE = _TranslationTable()


def _unescape_entities(text: str) -> str:
    if "&" not in text:
        return text
    return _ENTITY.sub(lambda entity: html.unescape(html.unescape(entity[0])), text)


def normalize_text(text: str) -> str:
    """Return `text` with homoglyphs, accented and full-width characters replaced by plain ones.

    Zero-width characters are removed and HTML entities decoded. Case is kept.
    """
    text = _unescape_entities(text)
    return text if text.isascii() else text.translate(_TRANSLATION_TABLE)


def normalize_to_code_points(texts: Sequence[str]) -> tuple[CodePoints, NDArray[np.intp]]:
    """Apply `normalize_text` to all `texts` with array operations.

    Returns:
        The concatenated code points, and each normalised text's length, with shape (len(texts),).
    """
    texts = [_unescape_entities(text) for text in texts]
    lengths = np.fromiter(map(len, texts), np.intp, len(texts))
    raw_codes = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32)
    table = _get_code_point_table()
    codes = table.take(raw_codes)
    special_indices = np.flatnonzero(codes >= _REMOVED)
    if not len(special_indices):
        return codes, lengths
    # The slow path, for the few characters that have a sentinel in the table.
    unique_codes, inverse = np.unique(raw_codes[special_indices], return_inverse=True)
    replacements = [_TRANSLATION_TABLE[code_point] for code_point in unique_codes.tolist()]
    table[unique_codes] = [
        ord(text) if len(text) == 1 else _EXPANDED if text else _REMOVED for text in replacements
    ]
    sizes = np.ones(len(raw_codes), np.intp)
    sizes[special_indices] = np.array([len(text) for text in replacements])[inverse]
    codes = codes.repeat(sizes)
    encoded = "".join([replacements[i] for i in inverse.tolist()]).encode(
        "utf-32-le", "surrogatepass"
    )
    codes[codes >= _REMOVED] = np.frombuffer(encoded, np.uint32)
    np.add.at(
        lengths, lengths.cumsum().searchsorted(special_indices, "right"), sizes[special_indices] - 1
    )
    return codes, lengths


@functools.cache
def _get_code_point_table() -> CodePoints:
    return np.full(0x110000, _UNKNOWN, np.uint32)
