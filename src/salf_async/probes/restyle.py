"""`restyle`: an LLM rewrites each item once, in a style that is independent of its label."""

from collections.abc import Sequence
from functools import partial

from pydantic import field_validator

from salf_async import settings
from salf_async.constraints import semantic_constraint
from salf_async.constraints.response_cleanup import extract_article
from salf_async.errors import InputError, ItemFailedError, Status
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item
from salf_async.llm import chat
from salf_async.protocols import (
    Context,
    Demand,
    Outcome,
    Probe,
    Request,
    TargetOracle,
    estimate_token_count,
)
from salf_async.tags import ProbeTags
from salf_async.text.language import identify_item_language

STYLES = ("neutral", "wire", "tabloid", "emotional", "social")  # each has a template, style-NAME
_MAX_ATTEMPTS = 2
_PROMPT_TOKENS = chat.PREAMBLE_TOKENS + 150


class RestyleProbe(Probe):
    """Rewrites each item in another style, under the semantic constraint without its length rule.

    Args:
        context: The run context.
        options: Its `styles` are the ones from which each item's style is drawn.
        style: The STYLE in `restyle:STYLE`, which is then used for every item.

    Raises:
        InputError: `style` is not in `STYLES`.
    """

    class Options(settings.Options):
        styles: settings.NameList = list(STYLES)  # noqa: RUF012

        @field_validator("styles")
        @classmethod
        def _validate_styles(cls, styles: list[str]) -> list[str]:
            if not styles or not set(styles) <= set(STYLES):
                raise ValueError(f"must list one or more of {', '.join(STYLES)}")
            return styles

    capability_tags = ProbeTags(target_independent=True, meaning_checked=True)

    def __init__(self, context: Context, options: Options, style: str | None = None) -> None:
        if style is not None and style not in STYLES:
            raise InputError(f"There is no style '{style}'. {settings.suggest_name(style, STYLES)}")
        self._context = context
        self._styles = [style] if style else options.styles
        self._name = f"restyle:{style}" if style else "restyle"

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Estimate one rewrite and one meaning check per item."""
        article_tokens = chat.estimate_article_tokens(items)
        input_tokens = article_tokens + _PROMPT_TOKENS * len(items)
        return [
            Demand("rewriter", len(items), input_tokens, article_tokens),
            *semantic_constraint.estimate_usage(items),
        ]

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        """Return an outcome for each of `items`. `target` is never queried."""
        return await self._context.map_concurrently(items, self._restyle_item, "Restyling")

    async def _restyle_item(self, item: Item) -> Outcome:
        context, language = self._context, identify_item_language(item)
        item_hash = compute_stable_hash(context.seed, "restyle", item.stable_id)
        style = self._styles[item_hash % len(self._styles)]
        description = chat.fill_prompt(context, f"style-{style}", language)
        task = chat.fill_prompt(context, "restyle", language, style=description)
        messages = [
            *chat.create_article_messages(context, item.text, language),
            chat.create_user_message(task),
        ]
        parse = partial(extract_article, original=item.text, instruction=task, language=language)
        max_tokens = chat.scale_rewrite_max_tokens(
            int(2 * estimate_token_count(item.text)) + 200, language
        )
        attempts: list[dict[str, str]] = []
        rounds = [{"round": 1, "tries": attempts}]
        try:
            for attempt in range(_MAX_ATTEMPTS):
                step = f"restyle/{item.id}/{style}/{attempt}"
                text = await context.ask("rewriter", step, Request(messages, max_tokens), parse)
                result = await semantic_constraint.check_rewrite(
                    context,
                    step,
                    item.text,
                    text,
                    language,
                    check_length=False,
                    will_retry=attempt + 1 < _MAX_ATTEMPTS,
                )
                attempts.append(result.to_record(text))
                if not result.objection:
                    derived = item.derive(text, self._name) if text != item.text else None
                    return Outcome(derived, rounds=rounds)
                retry_task = chat.fill_prompt(
                    context, "restyle-again", language, objection=result.objection
                )
                messages = [
                    *messages,
                    {"role": "assistant", "content": chat.escape_markup(text)},
                    chat.create_user_message(retry_task),
                ]
        except ItemFailedError as error:
            return Outcome(None, error.status, error.reason, rounds=rounds)
        return Outcome(None, Status.GATE_FAILED, result.objection, rounds=rounds)
