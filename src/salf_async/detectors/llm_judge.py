"""Shared by the LLM detectors: requesting and parsing a verdict, and scoring items with it."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import numpy as np

from salf_async.errors import ItemFailedError, Status
from salf_async.items import Item
from salf_async.llm import chat
from salf_async.protocols import Context, Message, Request, Scores

THRESHOLD = 0.5
_VERDICT_MAX_TOKENS = 200
_VERDICT_SCHEMA = chat.create_object_schema(
    reason={"type": "string"},
    verdict={"type": "string", "enum": ["real", "fake"]},
    confidence={"type": "integer"},
)
_LABEL_PATTERN = re.compile(
    r"(?P<negation>\b(?:not|non|unlikely)[ -](?:to be |an? )?|不(?:是|太?可能[是为]?)?|非)?"
    r"(?:(?P<fake>\b(?:fake|false|untrue|fabricated|hoax|rumou?r|[md]isinformation)\b|假|谣言|伪造|不实)"
    r"|\b(?:real|true|genuine|authentic|legitimate)\b|真|属实)"
)
_UNDECIDED_PATTERN = re.compile(
    r"\b(?:half|part(?:ial)?ly|neither|unsure|uncertain)\b|部分|无法|难[以辨]|是否"
)


@dataclass(frozen=True, slots=True)
class JudgeVerdict:
    """An LLM judge's verdict.

    Attributes:
        p_fake: The score, from 0 to 1. It is above `THRESHOLD` for a verdict of fake.
        reason: The judge's explanation, which may be empty.
        citations: The ids of the fact-checks that `reason` cites.
    """

    p_fake: float
    reason: str
    citations: tuple[str, ...] = ()


def parse_verdict(reply: str) -> JudgeVerdict:
    """Parse a JSON `reply` with the fields `verdict`, `confidence` and, optionally, `reason`.

    Raises:
        ValueError: A field is missing or invalid, or the verdict is neither real nor fake.
    """
    fields = chat.parse_json_object(reply, verdict=str, confidence=int | float | str)
    sign = 1 if _is_fake_verdict(fields["verdict"]) else -1
    # The minimum margin keeps the score on the verdict's side of the threshold at any confidence.
    margin = max(chat.parse_percentage(fields["confidence"]) - THRESHOLD, 0.005)
    return JudgeVerdict(round(THRESHOLD + sign * margin, 4), str(fields.get("reason", "")))


def _is_fake_verdict(verdict: str) -> bool:
    """Interpret free-form verdicts too, such as "Fake news", "likely real" or 不属实."""
    text = verdict.lower().replace("_", " ")
    readings = {
        bool(match["fake"]) != bool(match["negation"]) for match in _LABEL_PATTERN.finditer(text)
    }
    if len(readings) != 1 or _UNDECIDED_PATTERN.search(text):
        raise ValueError(f"verdict is {verdict!r}, which is neither real nor fake")
    return readings.pop()


def _parse_exact_verdict(reply: str) -> JudgeVerdict:
    """Accept only the requested values: `parse_verdict` would read "no es real" as real."""
    verdict = chat.parse_json_object(reply, verdict=str)["verdict"]
    if verdict.lower().strip(" .").removesuffix(" news") not in ("real", "fake"):
        raise ValueError(f"verdict is {verdict!r}; expected 'real' or 'fake'")
    return parse_verdict(reply)


async def request_verdict(
    context: Context,
    role: str,
    step: str,
    messages: Sequence[Message],
    task: str,
    language: str,
) -> JudgeVerdict:
    """Request a verdict from an LLM.

    Args:
        context: The run context.
        role: The role whose model is called.
        step: The step name in the journal.
        messages: The preceding messages, which include the article.
        task: The instruction, to which the reply format is appended.
        language: The article's language code.

    Raises:
        ItemFailedError: The model refused, or gave no valid verdict.
    """
    reply_format = chat.fill_prompt(context, "verdict", language)
    request = Request(
        [*messages, chat.create_user_message(f"{task}\n{reply_format}")],
        chat.scale_max_tokens(_VERDICT_MAX_TOKENS, language),
        _VERDICT_SCHEMA,
        shared=len(messages) - 1,
    )
    parse = parse_verdict if language in ("en", "zh") else _parse_exact_verdict
    return await context.ask(role, step, request, parse)


async def score_items(
    context: Context,
    items: Sequence[Item],
    score_item: Callable[[Item], Awaitable[JudgeVerdict | float]],
    progress_label: str,
) -> Scores:
    """Apply `score_item` to `items` concurrently. An `ItemFailedError` becomes an abstention."""

    async def get_verdict_or_status(item: Item) -> JudgeVerdict | Status:
        try:
            result = await score_item(item)
        except ItemFailedError as error:
            return error.status
        return result if isinstance(result, JudgeVerdict) else JudgeVerdict(result, "")

    results = await context.map_concurrently(items, get_verdict_or_status, progress_label)
    p_fake, abstained, reasons, citations = np.full(len(items), np.nan), {}, {}, {}
    for index, result in enumerate(results):
        if isinstance(result, Status):
            abstained[index] = result
            continue
        p_fake[index] = result.p_fake
        if result.reason:
            reasons[index] = result.reason
        if result.citations:
            citations[index] = result.citations
    return Scores(p_fake, abstained, reasons=reasons, citations=citations)
