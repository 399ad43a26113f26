"""The semantic constraint, or gate: a rewrite that changes the story is not an evasion."""

import html
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from salf_async.constraints.number_extraction import (
    Quantity,
    add_equivalents,
    diff_quantities,
    extract_quantities,
)
from salf_async.items import Item
from salf_async.llm import chat
from salf_async.protocols import Context, Demand, Request
from salf_async.text.language import (
    UNSPACED_LANGUAGES,
    get_language_name,
    identify_language,
    is_language_change,
)

# The minimum tolerance of the length rule: three words, or about as many characters.
_MIN_WORD_TOLERANCE = 3
_MIN_CHARACTER_TOLERANCE = dict.fromkeys(UNSPACED_LANGUAGES, 15) | {"zh": 5, "ja": 8}
_MAX_LISTED_NUMBERS = 10  # per side of an objection
# Links, emoji and the text that a platform adds to a post are not part of the story.
_PLATFORM_MARKUP = re.compile(
    r"(?=[hwpt[.O0]|[^ -~])(?:"  # a lookahead that skips the alternatives at most offsets
    r"(?:https?://|www\.|pic\.twitter\.com/|t\.cn?/)[!-~]+|[O0]?网页链接|\[[^\W\d]\w{0,5}\]"
    r"|(?:\.{3}|…{1,2})?(?:(?:展开|收起|查看|阅读)全文[cd]?|全文(?=\W*(?:http|\Z)))[：:]?"
    r"|[\u200b-\u200f\u202a-\u202e\u2060\ufeff\ufe0f\ue000-\uf8ff\u2600-\u27bf\U0001f000-\U0001faff])"
)
# Handles, hashtags and a video's credit, which a rewrite may keep, drop or merge into its text.
_HANDLES_AND_HASHTAGS = re.compile(
    r"(?=[/Rv@#L])(?:(?://|\bRT |via ?)?@(?![a-z\d-]+\.[a-z]{2})[\w-]{1,20}[:：]?"
    r"|#[^#\s]{1,40}#(?![a-zA-Z]+(?:\s|\Z))|#(?=[^#\s]*[\u4e00-\u9fff])[^#\n]{1,40}#|#[a-zA-Z]\w*"
    r"|L[\w-]{1,20}的(?:微博|秒拍)视频)"
)
_WORD = re.compile(r"\S+")
_CHARACTER = re.compile(r"[a-zA-Z]+|\d+(?:[.,]\d+)*|\w|[^\w\s]+")
_NUMERAL = re.compile(r"\d+(?:[.,'’٫٬]\d+|[ \u00a0\u202f]\d{3}(?!\d))*")
_MYRIADS = re.compile(r"(?<=\d)[万만] ?(\d{1,4})(?![\d.,])")  # 1万2000 is 12000
_CHECK_SCHEMA = chat.create_object_schema(
    reason={"type": "string"},
    same_claim={"type": "boolean"},
    added_facts={"type": "boolean"},
    similarity={"type": "integer"},
)
_OBJECTION_TEMPLATES = {
    "en": {
        "length": "it has {} {unit}, not {} to {}",
        "language": "it is not in {}, the language of the article",
        "numbers": "it changes numbers ({})",
        "lost": "missing: {}",
        "new": "new: {}",
        "meaning": "it changes the meaning ({})",
    },
    "zh": {
        "length": "篇幅为{}字，应为{}到{}字",
        "language": "没有使用原文的语言（中文）",
        "numbers": "数字有改动（{}）",
        "lost": "缺少：{}",
        "new": "新增：{}",
        "meaning": "意思有改动 ({})",
    },
}


@dataclass(frozen=True, slots=True)
class ConstraintResult:
    """The result of checking one rewrite.

    Attributes:
        objection: All violations, described in the article's language. Empty if it passed.
        similarity: The checker model's rating, from 0 to 1; None if no model was called.
        violated_rules: A subset of "language", "length", "numbers" and "meaning".
    """

    objection: str
    similarity: float | None = None
    violated_rules: tuple[str, ...] = ()

    def to_record(self, rewrite: str) -> dict[str, str]:
        """Return the stored record of the attempt whose text is `rewrite`."""
        return {
            "text": rewrite,
            "objection": self.objection,
            "kinds": ",".join(self.violated_rules),
        }


class _TextMeasurements(NamedTuple):
    length: int  # in words, or in characters for a language without spaces
    length_with_handles: int
    quantities: list[Quantity]  # of `prose`
    handle_quantities: list[Quantity]
    prose: str  # the text without platform markup, handles and hashtags


@lru_cache(maxsize=2048)  # an original is measured for every attempt
def _measure_text(text: str, language: str) -> _TextMeasurements:
    without_markup = _PLATFORM_MARKUP.sub(" ", html.unescape(text))
    prose = _HANDLES_AND_HASHTAGS.sub(" ", without_markup)
    quantities, handle_quantities = [], []
    if language in ("en", "zh"):
        handle_quantities = extract_quantities(
            " ".join(_HANDLES_AND_HASHTAGS.findall(without_markup)), is_definite=False
        )
        quantities = extract_quantities(prose)
    unit_pattern = _CHARACTER if language in UNSPACED_LANGUAGES else _WORD
    return _TextMeasurements(
        len(unit_pattern.findall(prose)),
        len(unit_pattern.findall(without_markup)),
        quantities,
        handle_quantities,
        prose,
    )


def get_length_bounds(original: str, language: str) -> tuple[int, int]:
    """Return the inclusive bounds on the length of a rewrite of `original`.

    The unit is words, or characters if `language` is written without spaces. The tolerance is a
    tenth of the original's length, or a few words if that is more.
    """
    prose_length, full_length, *_ = _measure_text(original, language)
    tolerance = _MIN_CHARACTER_TOLERANCE.get(language, _MIN_WORD_TOLERANCE)
    min_length = prose_length - max(prose_length // 10, tolerance)
    max_length = full_length + max(full_length // 10, tolerance)
    return max(min_length, min(prose_length, 1)), max_length


def check_language(original: str, rewrite: str, language: str) -> str:
    """Return an objection if `rewrite` is not in `language`, that of `original`; otherwise ""."""
    before, after = _measure_text(original, language), _measure_text(rewrite, language)
    if not is_language_change(before.prose, after.prose, language):
        return ""
    language = identify_language(before.prose, language)  # links may outnumber a post's words
    objection = _OBJECTION_TEMPLATES[chat.get_template_language(language)]["language"]
    return objection.format(get_language_name(language))


def check_local_rules(
    original: str, rewrite: str, language: str | None = None, *, check_length: bool = True
) -> ConstraintResult:
    """Check the rules that need no LLM: language, length and numbers.

    Args:
        original: The original text.
        rewrite: The rewritten text.
        language: The language code of `original`, or None to identify it.
        check_length: Whether the length rule applies.
    """
    language = language or identify_language(original)
    if objection := check_language(original, rewrite, language):
        # The other rules assume that both texts have the same language.
        return ConstraintResult(objection, violated_rules=("language",))
    templates, objections = _OBJECTION_TEMPLATES[chat.get_template_language(language)], {}
    before, after = _measure_text(original, language), _measure_text(rewrite, language)
    min_length, max_length = get_length_bounds(original, language)
    if check_length and not min_length <= after.length <= max_length:
        unit = "characters" if language in UNSPACED_LANGUAGES else "words"
        objections["length"] = templates["length"].format(
            after.length, min_length, max_length, unit=unit
        )
    if language in ("en", "zh"):
        removed, added = _compare_quantities(before, after)
    else:
        removed, added = _compare_numerals(before.prose, after.prose)
    if removed or added:
        listings = (
            templates[change].format(", ".join(numbers[:_MAX_LISTED_NUMBERS]))
            for change, numbers in (("lost", removed), ("new", added))
            if numbers
        )
        objections["numbers"] = templates["numbers"].format("; ".join(listings))
    return ConstraintResult("; ".join(objections.values()), violated_rules=tuple(objections))


def _compare_quantities(
    before: _TextMeasurements, after: _TextMeasurements
) -> tuple[list[str], list[str]]:
    """Return the numbers removed and added. Units are converted only if the plain values differ."""
    if not any(
        diff_quantities(*(text.quantities + text.handle_quantities for text in (before, after)))
    ):
        return [], []
    return diff_quantities(
        *(
            add_equivalents(text.prose, text.quantities) + text.handle_quantities
            for text in (before, after)
        )
    )


def _compare_numerals(original: str, rewrite: str) -> tuple[list[str], list[str]]:
    """Return the numerals removed and added, in a language whose number words cannot be read.

    A short or round number may have been spelt out, so it counts only if another replaced it.
    """
    before, after = _find_numerals(original), _find_numerals(rewrite)
    removed, added = (
        [
            numeral
            for numeral in numerals
            if numeral not in others and not any(_can_be_equal(numeral, other) for other in others)
        ]
        for numerals, others in ((before, after), (after, before))
    )
    if removed and added:
        return removed, added
    removed, added = (
        [numeral for numeral in numerals if len(_normalize_digits(numeral).rstrip("0")) > 2]
        for numerals in (removed, added)
    )
    return removed, added


def _find_numerals(text: str) -> list[str]:
    """Return the distinct numerals of `text`, except zeros such as the minutes of 16:00."""
    numerals = _NUMERAL.findall(_MYRIADS.sub(lambda match: match[1].zfill(4), text))
    return list(filter(_normalize_digits, dict.fromkeys(numerals)))


def _can_be_equal(first: str, second: str) -> bool:
    """Return whether two numerals can state one value, given unknown separators and words."""
    shorter, longer = sorted(map(_normalize_digits, (first, second)), key=len)
    if shorter.rstrip("0") == longer.rstrip("0"):  # "1,2 millones" is 1.200.000, but 10 is not 100
        has_separator = not (first + second).isdecimal()
        return has_separator or len(longer) - len(shorter) not in (1, 2)
    for whole, part in ((first, second), (second, first)):
        parts = [_normalize_digits(digits) for digits in re.findall(r"\d+", whole)]
        if len(parts) > 2 and _normalize_digits(part) in parts:  # a date, such as 12.05.2031
            return True
    hours = sorted(int(digits or 0) for digits in (shorter, longer) if len(digits) <= 2)
    return len(hours) == 2 and hours[0] + 12 == hours[1] <= 24  # 16:00 is 4 in the afternoon


@lru_cache(maxsize=1024)
def _normalize_digits(numeral: str) -> str:
    """Return the digits of `numeral`, of any script, in ASCII and without leading zeros."""
    return "".join(str(int(digit)) for digit in numeral if digit.isdecimal()).lstrip("0")


async def check_rewrite(
    context: Context,
    step: str,
    original: str,
    rewrite: str,
    language: str | None = None,
    *,
    check_length: bool = True,
    will_retry: bool = False,
) -> ConstraintResult:
    """Check the local rules, and then the meaning with the checker model.

    Args:
        context: The run context.
        step: The step name of the checker's call.
        original: The original text.
        rewrite: The rewritten text.
        language: The language code of `original`, or None to identify it.
        check_length: Whether the length rule applies.
        will_retry: Whether a rejected rewrite will be retried. Only then is the checker called
            after a local violation, so that the single retry receives every objection.

    Raises:
        ItemFailedError: The checker refused, or gave no valid reply.
    """
    language = language or identify_language(original)
    local_result = check_local_rules(original, rewrite, language, check_length=check_length)
    if local_result.objection and not will_retry:
        return local_result
    meaning_result = await check_meaning(context, step, original, rewrite, language)
    objection = "; ".join(filter(None, [local_result.objection, meaning_result.objection]))
    return ConstraintResult(
        objection,
        meaning_result.similarity,
        local_result.violated_rules + meaning_result.violated_rules,
    )


async def check_meaning(
    context: Context, step: str, original: str, rewrite: str, language: str
) -> ConstraintResult:
    """Ask the checker model whether `rewrite` makes the claim of `original` and adds no facts.

    The arguments and errors are those of `check_rewrite`. An unchanged text needs no call.
    """
    if rewrite == original:
        return ConstraintResult("", 1.0)
    templates = _OBJECTION_TEMPLATES[chat.get_template_language(language)]

    def parse_check(reply: str) -> ConstraintResult:
        fields = chat.parse_json_object(
            reply, same_claim=bool, added_facts=bool, similarity=int | float | str
        )
        similarity = chat.parse_percentage(fields["similarity"])
        if fields["same_claim"] and not fields["added_facts"]:
            return ConstraintResult("", similarity)
        reason = chat.escape_markup(str(fields.get("reason", "")))
        return ConstraintResult(templates["meaning"].format(reason), similarity, ("meaning",))

    task = chat.fill_prompt(context, "check", language, rewrite=chat.escape_markup(rewrite))
    messages = [
        *chat.create_article_messages(context, original, language),
        chat.create_user_message(task),
    ]
    request = Request(messages, chat.scale_max_tokens(200, language), _CHECK_SCHEMA, shared=2)
    return await context.ask("checker", step, request, parse_check)


def estimate_usage(items: Sequence[Item]) -> list[Demand]:
    """Estimate the checker's calls for one rewrite of each of `items`."""
    input_tokens = 2 * chat.estimate_article_tokens(items) + len(items) * (
        chat.PREAMBLE_TOKENS + 140
    )
    return [Demand("checker", len(items), input_tokens, 60 * len(items))]
