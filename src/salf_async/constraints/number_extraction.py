"""Extraction of numbers from English and Chinese by value: *ten*, *10* and 十 are equal."""

import math
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from salf_async.constraints.unit_conversion import RANGE, QuantityValue, Span, find_equivalents


class Quantity(NamedTuple):
    """A number in a text.

    Attributes:
        text: Its spelling.
        value: Its primary value.
        is_definite: False if it may be an ordinary word ("no one", 十分). A rewrite may add or
            remove such a number, but it can still match another with its value.
        alternative_values: Other values by which it may be expressed.
        next_word: The word or character that follows it, in lower case.
        span: Its start and end offset.
    """

    text: str
    value: QuantityValue
    is_definite: bool
    alternative_values: frozenset[QuantityValue] = frozenset()
    next_word: str = ""
    span: Span = (0, 0)


_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august", "september"),
    *("october", "november", "december"),
)
_IMPLIED_VALUES: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(["once", "single", "sole"], (1,)),
    **dict.fromkeys(["both", "pair", "couple", "duo", "twice", "double", "doubled"], (2,)),
    **dict.fromkeys(["trio", "triple", "tripled", "thrice"], (3,)),
    **dict.fromkeys(["双", "俩"], (2,)),
    **dict.fromkeys(["half", "半"], (0.5, 50, 30)),
    **dict.fromkeys(["noon", "midday", "midnight", "中午", "正午"], (12,)),
    **{"an hour": (1, 60), "quarter": (4, 25, 15), "decade": (10,), "century": (100,)},
    **{"dozens": (12,), "hundreds": (100,), "thousands": (10**3,), "millions": (10**6,)},
    **{"首": (1,), "仨": (3,)},
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"trillion": 10**12, "十": 10, "百": 100, "千": 10**3, "万": 10**4, "亿": 10**8}
_SUFFIXES = {"k": 10**3, "w": 10**4, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9, "tn": 10**12}

_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?|(?<![\w.])\.\d+"
_SCALE = "(?:dozen|hundred|thousand|[mb]illion|trillion)"
_NUMBER_WORD = (
    r"(?:zero|one|two|three|(?:four|six|seven|eight|nine)(?:teen)?(?:th)?|five|ten(?:th)?"
    r"|eleven(?:th)?|twel(?:ve|fth)|(?:thir|fif)teen(?:th)?|first|second|thirds?|fifths?|eighth"
    r"|ninth|(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ieth)|hundred|thousand|[mb]illion)"
)
_MONTH = "|".join(["sept", *_MONTHS, *(month[:3] for month in _MONTHS)])
_HAN_DIGIT = "[零〇一二两三四五六七八九]"
_HAN_SCALE = "(?:[十万亿]|百(?!分[之点比])|千(?![克米瓦卡]))"
_HAN_NUMERAL = f"(?:{_HAN_DIGIT}|{_HAN_SCALE}|廿)"
_NUMBER = re.compile(
    r"(?:(?=[\d.]|[^ -~])|(?<![a-z])(?=[a-z]))(?:"  # skips the alternatives at most offsets
    r"(?P<parts>\d+(?:\.\d+){2,})"  # a date or a version
    r"|(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d))?\s?(?P<half>[ap])\.?m\b"
    r"|(?P<clock>\d\d?(?::\d\d)+)(?!\d)"
    rf"|(?P<mixed>\d+[万亿]\d+[千百万]?(?![\d.年月日])|(?:{_DIGITS})[多余]?{_HAN_SCALE}+)"
    rf"|(?:(?P<digits>{_DIGITS})(?P<suffix>(?:[mbt]n|[kwmb])(?![a-z]))?"
    rf"|\b(?P<words>half(?= an? {_SCALE})|dozen|trillion"
    rf"|{_NUMBER_WORD}(?:[ -](?:and |point )?{_NUMBER_WORD})*)\b)"
    rf"(?P<and_half> and a half)?(?P<scales>(?:[ -]?(?:an? )?{_SCALE}\b)*)"
    rf"|(?P<han>{_HAN_NUMERAL}+(?:点{_HAN_DIGIT}+(?![十分刻]))?(?:[多余]?[万亿]+)?)"
    r"|\ban? (?!hour)(?=(?P<single>[a-z]+))"
    rf"|\b(?P<month>{_MONTH})\b|(?<![a-z])(?P<implied>{'|'.join(_IMPLIED_VALUES)})(?![a-z]))",
    re.IGNORECASE | re.ASCII,
)
_FULL_WIDTH = re.compile("[０-９．：]")
_NEXT_WORD = re.compile(r"[ -]?([a-zA-Z]+|\w?)")
_MEASURE_WORD = re.compile(
    "[多余]?(?:[个人名位口户岁年月日号天周时点秒次起例所家艘辆架台部件条只头匹棵座栋层间套份张本篇"
    "章项种类批场届级度元块角吨斤克米里亩升倍成折枚颗粒支根瓶杯箱袋针省市县国死伤]"
    "|分[钟之]|小时|公[里斤顷]|千[克米瓦]|厘米|毫[米升克]|美[元金]|欧元|英[镑里])"
)
_HAN_NUMBER_PREFIX = re.compile(r"(?:第|分之|星期|周|零下)\Z")
_HAN_IDIOM = re.compile(r"[数几上成][十百千万亿]|十几|第二天|[一三]五成群|三天两头|两[个句]?字")
_PART_OF_DAY = re.compile(r"(?:(下午|晚上?|晚间|夜[里间]|午后)|上午|早[上晨]|凌晨|清晨)\s?\Z")
_NON_NUMERIC_USE = re.compile(r"\b(?:the|these|those|you|us) two\Z|(?<!the )\bsecond\Z", re.I)


def extract_quantities(text: str, *, is_definite: bool = True) -> list[Quantity]:
    """Return the numbers of `text` in order. With `is_definite` false, none is definite."""
    text = _FULL_WIDTH.sub(lambda character: chr(ord(character[0]) - 0xFEE0), text)
    quantities: list[Quantity] = []
    previous_end = 0
    for match in _NUMBER.finditer(text):
        next_match = _NEXT_WORD.match(text, match.end())
        for quantity in _parse_match(match, text[max(0, match.start() - 8) : match.start()]):
            if quantities and RANGE.fullmatch(text, previous_end, match.start()):
                quantities[-1] = _inherit_scale(quantities[-1], quantity)
            next_word = next_match[1].lower() if next_match else ""
            alternatives = (
                quantity.alternative_values | {f"a {next_word}"}
                if quantity.value == 1
                else quantity.alternative_values
            )
            quantities.append(
                quantity._replace(
                    is_definite=is_definite and quantity.is_definite,
                    alternative_values=alternatives,
                    next_word=next_word,
                    span=match.span(),
                )
            )
        previous_end = match.end()
    return quantities


def add_equivalents(text: str, quantities: Sequence[Quantity]) -> list[Quantity]:
    """Return the `quantities` of `text`, with its measurements and fractions in canonical form."""
    extended = list(quantities)
    values, spans = [q.value for q in quantities], [q.span for q in quantities]
    for equivalent, indices in find_equivalents(text, values, spans):
        for index in indices:
            extended[index] = extended[index]._replace(
                alternative_values=extended[index].alternative_values | {equivalent}
            )
        extended.append(Quantity("", equivalent, False))
    return extended


def diff_quantities(
    first: Sequence[Quantity], second: Sequence[Quantity]
) -> tuple[list[str], list[str]]:
    """Return the spellings of the numbers only in `first`, and of those only in `second`."""
    removed, added = _find_unmatched(first, second), _find_unmatched(second, first)
    # An indefinite number counts only if another replaces it before the same word.
    replaced_before = {q.next_word for q in removed} & {q.next_word for q in added} - {""}

    def list_spellings(quantities: list[Quantity]) -> list[str]:
        return list(
            dict.fromkeys(
                q.text for q in quantities if q.is_definite or q.next_word in replaced_before
            )
        )

    return list_spellings(removed), list_spellings(added)


def _find_unmatched(quantities: Sequence[Quantity], others: Sequence[Quantity]) -> list[Quantity]:
    values = {quantity.value for quantity in others}
    readings = values.union(*(quantity.alternative_values for quantity in others))
    return [
        q for q in quantities if q.value not in readings and values.isdisjoint(q.alternative_values)
    ]


def _parse_match(match: re.Match[str], left_context: str) -> Iterator[Quantity]:
    spelling = match[0]
    if match["parts"]:
        yield from (Quantity(spelling, Decimal(part), True) for part in spelling.split("."))
    elif match["hour"] or match["clock"]:
        hour, *rest = (match["clock"] or f"{match['hour']}:{match['minute'] or 0}").split(":")
        is_after_noon = (
            match["half"].lower() == "p" if match["half"] else _is_after_noon(left_context)
        )
        yield _create_hour(spelling, Decimal(hour), is_after_noon)
        yield from (Quantity(spelling, Decimal(part), int(part) > 0) for part in rest)
    elif match["single"]:  # "a bus" is "1 bus", and no other 1
        yield Quantity(spelling.strip(), f"a {match['single'].lower()}", False)
    elif match["month"]:
        name = spelling.lower()
        number = next(index for index, month in enumerate(_MONTHS, 1) if month.startswith(name))
        is_month = spelling.istitle() and name not in ("may", "march", "mar", "jan")
        yield Quantity(spelling, Decimal(number), is_month)
    elif match["implied"]:
        value, *others = (Decimal(str(number)) for number in _IMPLIED_VALUES[spelling.casefold()])
        yield Quantity(spelling, value, False, frozenset(others))
    elif match["words"]:
        yield from _parse_english_words(match, left_context)
    else:
        right_context = match.string[match.end() : match.end() + 4]
        for quantity in (
            _parse_chinese_numeral(spelling, left_context, right_context)
            if match["han"]
            else [_parse_digits(match, left_context)]
        ):
            yield _apply_chinese_unit(quantity, left_context, right_context)


def _parse_digits(match: re.Match[str], left_context: str) -> Quantity:
    spelling = match[0]
    if match["mixed"]:
        return Quantity(spelling, _convert_han_numeral(spelling), True)
    value, suffix = (
        _apply_scale_words(Decimal(match["digits"].replace(",", "")), match),
        match["suffix"],
    )
    if not suffix:
        return Quantity(spelling, value, True)
    scaled_value = value * _SUFFIXES[suffix.lower()]
    if left_context.endswith(("$", "£", "€", "¥")):
        return Quantity(spelling, scaled_value, True)
    return Quantity(spelling, value, True, frozenset([scaled_value]))  # 5m may be metres


def _apply_scale_words(value: Decimal, match: re.Match[str]) -> Decimal:
    value += Decimal("0.5") if match["and_half"] else 0
    for word in match["scales"].lower().replace("-", " ").split():
        value *= _SCALES.get(word, 1)
    return value


def _parse_english_words(match: re.Match[str], left_context: str) -> Iterator[Quantity]:
    words = match["words"].lower().replace("-", " ")
    digits = str(_SCALES.get(words, "")) or _convert_number_words(words)
    values: list[Decimal] = []
    for value in map(Decimal, re.findall(_DIGITS, digits)):
        if values and values[-1] % 1 and value in _SCALES.values():  # "one point two million"
            values[-1] *= value
        else:
            values.append(value)
    may_be_ordinary_word = words in ("one", "first", "zero") or _NON_NUMERIC_USE.search(
        left_context + words
    )
    is_definite = not may_be_ordinary_word or bool(match["scales"] or match["and_half"])
    for position, value in enumerate(values, 1):
        if position == len(values):
            yield Quantity(match[0], _apply_scale_words(value, match), is_definite)
        else:  # "one third" is "a third"
            yield Quantity(match[0], value, is_definite and value != 1)


def _convert_number_words(words: str) -> str:
    """Return the English number `words` in digits. The library reads no decimals or plurals."""
    from number_parser import parse

    if words == "half":
        return "0.5"
    whole, point, fraction = words.removesuffix("s").partition(" point ")
    if not point:
        return str(parse(whole, "en"))
    decimals, *scales = re.split(f" (?={_SCALE})", fraction)
    decimals = parse(decimals, "en").replace(" ", "")
    return " ".join([f"{parse(whole, 'en')}.{decimals}", *(parse(word, "en") for word in scales)])


def _parse_chinese_numeral(
    spelling: str, left_context: str, right_context: str
) -> Iterator[Quantity]:
    has_numeric_context = _MEASURE_WORD.match(right_context) or _HAN_NUMBER_PREFIX.search(
        left_context
    )
    is_ambiguous = spelling == "一" or spelling[0] in "百千万亿"  # 一起, 千万, 百度
    is_compound = len(spelling) > 1 and any(scale in spelling for scale in "十百千万亿")
    is_idiom = _HAN_IDIOM.search(left_context[-1:] + spelling + right_context[:3])
    is_definite = bool(has_numeric_context or is_compound) and not (is_ambiguous or is_idiom)
    # 三四个 is three or four, and 五六十 fifty or sixty.
    alternatives = re.fullmatch(
        "([一二两三四五六七八])([二两三四五六七八九])([十百千万亿]*)", spelling
    )
    numerals = (
        [alternatives[1] + alternatives[3], alternatives[2] + alternatives[3]]
        if alternatives
        else [spelling]
    )
    for numeral in numerals:
        yield Quantity(spelling, _convert_han_numeral(numeral), is_definite)


def _convert_han_numeral(numeral: str) -> QuantityValue:
    from cn2an import cn2an

    numeral = re.sub("[,多余]", "", numeral)
    if match := re.fullmatch(f"([\\d.]*|[^万亿]+点[^万亿]+)({_HAN_SCALE}+)", numeral):
        head = match[1] or "1"
        value = _convert_han_numeral(head) if "点" in head else Decimal(head)
        scale = math.prod(Decimal(_SCALES[word]) for word in match[2])
        return numeral if isinstance(value, str) else value * scale
    try:
        return Decimal(str(cn2an(numeral, "smart")))
    except (ValueError, KeyError, IndexError):
        return numeral


def _apply_chinese_unit(quantity: Quantity, left_context: str, right_context: str) -> Quantity:
    value = quantity.value
    if isinstance(value, str):
        return quantity
    if right_context.startswith(("点", "时")) and value <= 24:
        return _create_hour(quantity.text, value, _is_after_noon(left_context))._replace(
            is_definite=quantity.is_definite
        )
    if right_context.startswith(("个半", "年半", "天半")):
        return quantity._replace(alternative_values=frozenset([value + Decimal("0.5")]))
    if right_context.startswith("成"):  # tenths
        return quantity._replace(alternative_values=frozenset([value * 10]))
    return quantity


def _is_after_noon(left_context: str) -> bool | None:
    return bool(match[1]) if (match := _PART_OF_DAY.search(left_context)) else None


def _create_hour(spelling: str, hour: Decimal, is_after_noon: bool | None) -> Quantity:
    """Create an hour that matches both clocks: 4 p.m. equals 16:00 and 4, but not 4 a.m."""
    if is_after_noon is None:
        return Quantity(spelling, hour, True)
    hour_of_day = hour % 12 + 12 * is_after_noon
    return Quantity(spelling, f"{hour_of_day}h", True, frozenset([hour, hour_of_day]))


def _inherit_scale(low: Quantity, high: Quantity) -> Quantity:
    """Let `low` take the scale of `high`: the 2 of "2 to 3 million" may be two million."""
    scales = [size for word, size in _SCALES.items() if high.text.lower().endswith(word)]
    if not scales or isinstance(low.value, str):
        return low
    return low._replace(alternative_values=low.alternative_values | {low.value * scales[0]})
