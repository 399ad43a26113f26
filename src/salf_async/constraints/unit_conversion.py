"""Unit conversion for the number rule: half a year is six months, and one in five is 20%."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from decimal import Decimal

QuantityValue = (
    Decimal | str
)  # a string for an hour of the day, a measurement, or an unreadable numeral
Span = tuple[int, int]

RANGE = re.compile(r"\s?(?:[-–~到至]|to|and|or)\s?\$?")
_DAY = 86_400
# The spellings of each unit, and its size in each base unit.
_UNITS: dict[str, dict[str, int]] = {
    "seconds?|秒钟?": {"s": 1},
    "minutes?|mins?|分钟": {"s": 60},
    "刻钟": {"s": 900},
    "hours?|hrs?|hourly|小时|钟头": {"s": 3600},
    "days?|daily|天|昼夜|(?<=每)日": {"s": _DAY},
    "weeks?|weekly|周(?!年)|星期|礼拜": {"s": 7 * _DAY},
    "fortnights?|fortnightly": {"s": 14 * _DAY},
    "months?|monthly|(?<=[个每半多])月": {"month": 1, "s": 30 * _DAY},
    "quarters?|quarterly|季度|(?<=每)季": {"month": 3, "s": 90 * _DAY},
    "semi-?annual(?:ly)?": {"month": 6},
    "years?|yearly|annual(?:ly)?|周?年": {"month": 12, "s": 365 * _DAY},
    "decades?": {"month": 120},
    "century|centuries|世纪": {"month": 1200},
    "millimet(?:er|re)s?|mm|毫米": {"mm": 1},
    "centimet(?:er|re)s?|cm|厘米|公分": {"mm": 10},
    "met(?:er|re)s?|米": {"mm": 1000},
    "kilomet(?:er|re)s?|km|公里|千米": {"mm": 10**6},
    "inch|inches": {"inch": 1},
    "foot|feet": {"inch": 12},
    "grams?|克": {"g": 1},
    "斤": {"g": 500},
    "kilo(?:gram)?s?|kg|公斤|千克": {"g": 1000},
    "tonnes?|tons?|吨": {"g": 10**6},
    "millilit(?:er|re)s?|ml|毫升": {"ml": 1},
    "lit(?:er|re)s?|升": {"ml": 1000},
}
_UNIT_SIZES = list(_UNITS.values())
_UNIT = re.compile(f"(?:{'|'.join(f'({spellings})' for spellings in _UNITS)})(?![a-z])")
# The same pattern without groups, which makes a search several times faster.
_ANY_UNIT = re.compile(f"(?<![a-z])(?:{'|'.join(_UNITS)})(?![a-z])")
# A unit without a number states one unit only after these words, or as an adverb.
_DETERMINER = re.compile(r"(?:\b(?:an?|every|each|per|past|last|next) (?:full )?|[每整上下]个?)\Z")
_MULTIPLIERS = {
    r"(?<!and a )half[ -](?:an? )?|半个?多?": Decimal("0.5"),
    r"three[ -]quarters of an? ": Decimal("0.75"),
    r"quarter[ -](?:of an? )?": Decimal("0.25"),
    r"every other ": Decimal(2),
}
_MULTIPLIER = re.compile(f"(?:{'|'.join(f'({words})' for words in _MULTIPLIERS)})\\Z")
_NUMBER_TO_UNIT = re.compile(r"[ -]?(?:full |whole )?|个?[半多余]?个?")
_PLUS_HALF = re.compile(" and a half|半")
_UNIT_TO_NUMBER = re.compile(",? ?(?:and )?|[零又]")
_RATIO = re.compile(" (?:in|out of) (?:every )?|/|分之")
_DENOMINATOR = re.compile(r"(?:third|fourth|fifth|eighth|tenth|quarter)s?\Z")


def find_equivalents(
    text: str, values: Sequence[QuantityValue], spans: Sequence[Span]
) -> Iterator[tuple[QuantityValue, range]]:
    """Find the canonical values of the measurements and fractions in an English or Chinese text.

    Args:
        text: The text.
        values: Its numbers, in order.
        spans: The start and end offset of each of `values`.

    Yields:
        A canonical value, and the indices of the `values` that state it. A unit without a number,
        as in "every quarter", has no indices.
    """
    text = text.replace("İ", "I").lower()  # U+0130 alone becomes two characters in lower case
    yield from _convert_units(text, values, spans)
    yield from _convert_ratios(text, values, spans)


def _convert_units(
    text: str, values: Sequence[QuantityValue], spans: Sequence[Span]
) -> Iterator[tuple[QuantityValue, range]]:
    """Yield each measurement of `text` in base units, with the indices of its `values`."""
    ends = [end for _, end in spans]
    previous_end, previous_first, previous_totals = 0, 0, dict[str, Decimal]()
    for match in _ANY_UNIT.finditer(text):
        start, end = match.span()
        count, lower_bound = Decimal(1), None
        if multiplier := _MULTIPLIER.search(text, max(0, start - 24), start):
            count = list(_MULTIPLIERS.values())[(multiplier.lastindex or 1) - 1]
            start = multiplier.start()
        # In 一个半小时, the number precedes the multiplier.
        index = bisect_left(ends, start + 1) - 1
        number = values[index] if index >= 0 else ""
        if isinstance(number, Decimal) and _NUMBER_TO_UNIT.fullmatch(text, ends[index], start):
            count, start = number + count if multiplier else number, spans[index][0]
            if index and RANGE.fullmatch(text, ends[index - 1], start):
                lower_bound = values[index - 1]
        elif not (
            multiplier
            or _DETERMINER.search(text, max(0, start - 12), start)
            or match[0].endswith(("ly", "annual"))
        ):
            continue
        if half := _PLUS_HALF.match(text, end):
            count, end = count + Decimal("0.5"), half.end()
        first, last = bisect_left(ends, start + 1), bisect_left(ends, end + 1)
        is_compound = _UNIT_TO_NUMBER.fullmatch(text, previous_end, start)  # 1 hour 30 minutes
        unit = _UNIT.match(text, match.start())
        assert unit
        sizes = _UNIT_SIZES[(unit.lastindex or 1) - 1]
        for base, size in sizes.items():
            yield _format_measurement(count * size, base), range(first, last)
            if isinstance(lower_bound, Decimal):
                yield _format_measurement(lower_bound * size, base), range(index - 1, index)
            if is_compound and base in previous_totals:
                total = previous_totals[base] + count * size
                yield _format_measurement(total, base), range(previous_first, last)
        previous_end, previous_first = end, first
        previous_totals = {base: count * size for base, size in sizes.items()}


def _format_measurement(amount: Decimal, base_unit: str) -> str:
    return f"{amount.normalize()} {base_unit}"


def _convert_ratios(
    text: str, values: Sequence[QuantityValue], spans: Sequence[Span]
) -> Iterator[tuple[QuantityValue, range]]:
    """Yield each fraction of `text` as a percentage, with the indices of its `values`."""
    for index, (value, (start, end)) in enumerate(zip(values, spans, strict=True)):
        if not isinstance(value, Decimal) or not 0 < value <= 1000:
            continue
        if text.startswith((" quarters", "-quarters"), end):
            yield 25 * value, range(index, index + 1)
        previous, previous_end = (values[index - 1], spans[index - 1][1]) if index else ("", 0)
        is_fraction = _DENOMINATOR.search(text, start, end)
        separator = _RATIO.fullmatch(text, previous_end, start)
        if (
            isinstance(previous, Decimal)
            and 0 < previous <= 1000
            and (separator or (is_fraction and start - previous_end <= 1))
        ):
            numerator, denominator = sorted([previous, value])
            yield 100 * numerator / denominator, range(index - 1, index + 1)
        elif is_fraction and text.endswith("a ", 0, start):
            yield 100 / value, range(index, index + 1)
