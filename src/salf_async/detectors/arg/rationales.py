"""The two rationales of an article that `arg` uses, read from the data or requested from an LLM."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import orjson

from salf_async.errors import InputError, ItemFailedError, Status
from salf_async.items import Item
from salf_async.llm import chat
from salf_async.protocols import Context, Demand, Request, estimate_token_count
from salf_async.text.language import identify_language

# For each perspective, the prefix of its columns in ARG's files and the name of its prompt.
PERSPECTIVE_PROMPTS = {"td": "rationale_text", "cs": "rationale_sense"}
VERDICTS = ("real", "fake", "other")
_SCHEMA = chat.create_object_schema(
    verdict={"type": "string", "enum": list(VERDICTS)}, rationale={"type": "string"}
)
_VERDICT_PATTERN = re.compile(r'"verdict"\s*:\s*"(real|fake|other)"', re.IGNORECASE)
_RATIONALE_PATTERN = re.compile(r'"rationale"\s*:\s*"((?:[^"\\]|\\[^u]|\\u[0-9a-fA-F]{4})*)')
_PROMPT_TOKENS = chat.PREAMBLE_TOKENS + 70


@dataclass(frozen=True)
class Rationale:
    """An LLM's analysis of an article from one perspective.

    Attributes:
        text: The analysis. It is empty if the request failed.
        verdict: An index into `VERDICTS`. 0 and 1 equal the values of `Label`.
        status: `Status.DONE`, or the reason that the request failed.
    """

    text: str = ""
    verdict: int = VERDICTS.index("other")
    status: Status = Status.DONE


@dataclass(frozen=True)
class RationaleSource:
    """Supplies rationales, and calls the `judge` role for those that the data lacks.

    Attributes:
        context: The run context.
        max_characters: The length of the article prefix sent to the LLM.
        max_tokens: The output limit for one rationale.
    """

    context: Context
    max_characters: int
    max_tokens: int

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Return the estimated LLM usage for the rationales that `items` lack.

        The role is declared even if the data has every rationale, because a rewrite has none.
        """
        articles = [
            item.text[: self.max_characters]
            for item in items
            for perspective in PERSPECTIVE_PROMPTS
            if not _read_dataset_rationale(item, perspective)
        ]
        input_tokens = sum(_PROMPT_TOKENS + estimate_token_count(text) for text in articles)
        return [
            Demand(
                "judge",
                len(articles),
                input_tokens,
                len(articles) * self.max_tokens / 2,
                len(PERSPECTIVE_PROMPTS),
            )
        ]

    async def fetch_rationales(self, items: Sequence[Item]) -> list[list[Rationale]]:
        """Return the rationales of `items`, indexed by perspective and then by item."""

        async def fetch_item_rationales(item: Item) -> list[Rationale]:
            return [
                _read_dataset_rationale(item, perspective)
                or await self._request_rationale(item, perspective)
                for perspective in PERSPECTIVE_PROMPTS
            ]

        rows = await self.context.map_concurrently(items, fetch_item_rationales, "Rationales")
        return [
            [row[perspective] for row in rows] for perspective in range(len(PERSPECTIVE_PROMPTS))
        ]

    async def _request_rationale(self, item: Item, perspective: str) -> Rationale:
        article = item.text[: self.max_characters]
        language = identify_language(article, item.language_prior)
        task = chat.fill_prompt(self.context, PERSPECTIVE_PROMPTS[perspective], language)
        messages = [
            *chat.create_article_messages(self.context, article, language),
            chat.create_user_message(task),
        ]
        max_tokens = chat.scale_max_tokens(self.max_tokens, language)
        request = Request(messages, max_tokens, _SCHEMA, may_be_cut=True)
        try:
            return await self.context.ask(
                "judge", f"rationale/{item.id}/{perspective}", request, _parse_rationale
            )
        except ItemFailedError as failure:
            return Rationale(status=failure.status)


def _read_dataset_rationale(item: Item, perspective: str) -> Rationale | None:
    extras = item.extras or {}
    text, verdict = extras.get(f"{perspective}_rationale"), extras.get(f"{perspective}_pred")
    if not text:
        return None
    verdict_indexes = {"0": 0, "0.0": 0, "real": 0, "1": 1, "1.0": 1, "fake": 1}
    return Rationale(
        str(text), verdict_indexes.get(str(verdict).strip().lower(), Rationale.verdict)
    )


def _parse_rationale(reply: str) -> Rationale:
    """Parse `reply`, accepting truncated JSON because the encoder reads only the start."""
    verdict, rationale = _VERDICT_PATTERN.search(reply), _RATIONALE_PATTERN.search(reply)
    if not verdict or not rationale or not rationale[1].strip():
        raise ValueError("reply contains no verdict or no rationale")
    text = orjson.loads(f'"{" ".join(rationale[1].split())}"')
    return Rationale(text, VERDICTS.index(verdict[1].lower()))


def check_rationale_coverage(rationales: list[list[Rationale]]) -> None:
    """Raise `InputError` if fewer than half of `rationales` were obtained.

    Training on empty rationales would produce a different method under ARG's name.
    """
    statuses = [rationale.status for perspective in rationales for rationale in perspective]
    if 2 * (done_count := statuses.count(Status.DONE)) < len(statuses):
        raise InputError(
            f"The judge model returned only {done_count:,} of {len(statuses):,} training "
            "rationales. Use a stronger model, or add the columns td_rationale, td_pred, "
            "cs_rationale and cs_pred to the data."
        )
