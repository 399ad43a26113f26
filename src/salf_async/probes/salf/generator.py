"""SALF's generator: a rewriting prompt for one item, and the steps that optimise and apply it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from salf_async.constraints import semantic_constraint
from salf_async.constraints.response_cleanup import extract_article
from salf_async.constraints.semantic_constraint import ConstraintResult
from salf_async.items import Item
from salf_async.llm import chat, debate_limits
from salf_async.llm.routes import resolve_route
from salf_async.llm.usage_estimates import scale_usage
from salf_async.probes.query_budget import get_query_budget
from salf_async.probes.salf.trace import RewriteTrace
from salf_async.protocols import (
    Context,
    Demand,
    Detector,
    LlmCaller,
    Message,
    Request,
    SupportsCritique,
    TargetOracle,
)
from salf_async.settings import Settings
from salf_async.text.language import identify_item_language
from salf_async.text.occlusion import compute_attribution

# Models often miss the length, so a rewrite that violates the constraint is retried once.
_MAX_ATTEMPTS = 2
_EXPECTED_RETRY_RATE = 0.3
_MIN_OCCLUSION_QUERIES = 16
_MAX_CUE_WORDS = 12  # in the prompt of a loss
_ADVICE_TASK_TOKENS = 600  # the instructions of the loss, gradient and optimiser steps together


def get_occlusion_budget(settings: Settings, target: Detector) -> int:
    """Return the number of queries per round that attribute the score of `target` to words."""
    if isinstance(target, SupportsCritique) or not settings.salf.optimizer:
        return 0
    if isinstance(target, LlmCaller):
        return settings.queries or 0
    return settings.queries or max(get_query_budget(target, settings), _MIN_OCCLUSION_QUERIES)


class GenerationLimits(NamedTuple):
    """The output limits of the generator's calls.

    Attributes:
        advice_max_tokens: `max_tokens` for a loss, a gradient or an optimised prompt.
        allows_truncated_rewrite: Whether a rewrite that reaches `max_tokens` is used. A toy model
            reaches any limit, so a retry with a higher one would only waste minutes.
    """

    advice_max_tokens: int
    allows_truncated_rewrite: bool

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        """Derive the limits from the speech limit and the rewriter's model in `settings`."""
        return cls(
            3 * debate_limits.get_speech_max_tokens(settings) // 2,
            resolve_route(settings, "rewriter").is_toy_model,
        )


class RewriteGenerator:
    """Holds the rewriting prompt for the item of `trace`. Its calls may raise `ItemFailedError`."""

    def __init__(self, context: Context, trace: RewriteTrace, limits: GenerationLimits) -> None:
        self._context, self._trace, self._item, self._limits = context, trace, trace.item, limits
        self._language = identify_item_language(trace.item)
        self._prompt = self._fill_template("rewriting_prompt")

    async def compute_loss(self, target: TargetOracle) -> str:
        """Return the textual loss: what in the current wording makes the text detectable.

        It is based on the critique of `target`, or without one on its score and an attribution.
        """
        trace = self._trace
        side_names = debate_limits.SIDE_NAMES[chat.get_template_language(self._language)]
        verdict = side_names["fake" if trace.is_flagged else "real"]
        goal = self._fill_template("goal_flagged" if trace.is_flagged else "goal_unflagged")
        if critique := trace.critique:
            task = self._build_advice_task(
                "loss", verdict=verdict, goal=goal, reason=critique.reason
            )
            # No other call would read the debate's last message from a prefix cache.
            shared_count = len(critique.messages) - 1
            return await self._request_advice("loss", critique.messages, task, shared_count)
        task = self._build_advice_task(
            "loss_score",
            verdict=verdict,
            goal=goal,
            score=f"{trace.p_fake:.3f}",
            threshold=f"{target.threshold:.3f}",
            cues=await self._find_cue_words(target),
        )
        text = trace.current_item.text
        messages = chat.create_article_messages(self._context, text, self._language)
        return await self._request_advice("loss", messages, task, len(messages))

    async def compute_gradient(self, loss: str) -> str:
        """Return the textual gradient: edits to the prompt that would reduce `loss`."""
        template = "gradient" if self._trace.critique else "gradient_score"
        task = self._build_prompt_task(template, loss=loss)
        return await self._request_prompt_advice("gradient", task)

    async def apply_gradient(self, gradient: str) -> None:
        """Replace the rewriting prompt with one that incorporates `gradient`."""
        task = self._build_prompt_task("optimise", gradient=gradient)
        self._prompt = await self._request_prompt_advice("optimise", task, _extract_prompt)

    async def generate_rewrite(self) -> bool:
        """Rewrite the current text, and record the attempts in the current round.

        Each rewrite starts from the previous one, but is checked against the original, so that
        semantic drift cannot accumulate.

        Returns:
            Whether an attempt passed the semantic constraint and became the current text.
        """
        context, trace, language = self._context, self._trace, self._language
        original, record = self._item.text, trace.rounds[-1]
        step_suffix = f"{self._item.id}/{record['round']}"
        min_length, max_length = semantic_constraint.get_length_bounds(original, language)
        task = self._fill_template("rewrite", prompt=self._prompt, low=min_length, high=max_length)
        prefix = chat.create_article_messages(context, trace.current_item.text, language)
        messages = [*prefix, chat.create_user_message(task)]
        max_tokens = chat.scale_rewrite_max_tokens(len(original.encode()) // 2 + 64, language)
        allows_truncation = self._limits.allows_truncated_rewrite
        parse = partial(extract_article, original=original, instruction=task, language=language)
        record["prompt"] = self._prompt
        record["tries"], record["text"], record["similarity"] = [], None, None
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            request = Request(
                messages, max_tokens, may_be_cut=allows_truncation, shared=len(prefix)
            )
            text = await context.ask("rewriter", f"rewrite/{step_suffix}", request, parse)
            result = await self._check_rewrite(
                f"check/{step_suffix}", text, will_retry=attempt < _MAX_ATTEMPTS
            )
            record["tries"].append(result.to_record(text))
            if not result.objection:
                record["text"], record["similarity"] = text, result.similarity
                trace.accept_rewrite(text)
                return True
            retry_task = self._fill_template("rewrite_again", objection=result.objection)
            messages = [
                *messages,
                {"role": "assistant", "content": chat.escape_markup(text)},
                chat.create_user_message(retry_task),
            ]
        return False

    async def _find_cue_words(self, target: TargetOracle) -> str:
        """List the words whose occlusion lowers the score most, each with its effect."""
        trace, root_id = self._trace, self._item.root_id
        budget = get_occlusion_budget(self._context.settings, target.detector)
        if budget < 2:
            return "-"
        initial_count = target.query_counts_by_item[root_id]
        attribution = await compute_attribution(target, trace.current_item, trace.p_fake, budget)
        trace.occlusion_query_count += target.query_counts_by_item[root_id] - initial_count
        words, effects = attribution.words, attribution.effects
        top_indices = np.argsort(-effects, kind="stable")[:_MAX_CUE_WORDS]
        cues = (f'"{words[i]}" ({effects[i]:.2g})' for i in top_indices if effects[i] > 0)
        return ", ".join(cues) or "-"

    async def _request_prompt_advice(
        self, stage: str, task: str, parse: Callable[[str], str] = str
    ) -> str:
        """Request advice on the rewriting prompt, with the objections to earlier attempts."""
        if objections := dict.fromkeys(self._trace.objections):
            bullet_list = "\n".join(f"- {objection}" for objection in objections)
            task = f"{self._fill_template('objections', objections=bullet_list)}\n{task}"
        messages = [chat.create_system_message(self._context, self._language)]
        return await self._request_advice(stage, messages, task, 0, parse)

    async def _request_advice(
        self,
        stage: str,
        messages: Sequence[Message],
        task: str,
        shared_count: int,
        parse: Callable[[str], str] = str,
    ) -> str:
        request = Request(
            [*messages, chat.create_user_message(task)],
            self._limits.advice_max_tokens,
            may_be_cut=True,
            shared=shared_count,
        )
        return await self._context.ask("optimizer", f"{stage}/{self._item.id}", request, parse)

    async def _check_rewrite(self, step: str, text: str, *, will_retry: bool) -> ConstraintResult:
        context, original, language = self._context, self._item.text, self._language
        salf_settings = context.settings.salf
        if salf_settings.gate:
            return await semantic_constraint.check_rewrite(
                context, step, original, text, language, will_retry=will_retry
            )
        if salf_settings.rounds > max(2, self._trace.rounds[-1]["round"]):
            # The stopping rule needs the similarity.
            result = await semantic_constraint.check_meaning(
                context, step, original, text, language
            )
            return ConstraintResult("", result.similarity)
        return ConstraintResult("")

    def _build_prompt_task(self, template: str, **fields: str) -> str:
        """Fill a `template` about the rewriting prompt, adding the current text and the rules."""
        # The article is a field and not a message, so that a resumed run whose stored template
        # lacks the field repeats its journalled requests exactly.
        return self._build_advice_task(
            template,
            prompt=self._prompt,
            article=self._trace.current_item.text,
            rules=self._fill_template("advice_rules"),
            **fields,
        )

    def _build_advice_task(self, template: str, **fields: str) -> str:
        length = chat.get_target_length(self._limits.advice_max_tokens, self._language)
        return self._fill_template(template, words=length, **fields)

    def _fill_template(self, template: str, **fields: object) -> str:
        escaped = {name: chat.escape_markup(str(value)) for name, value in fields.items()}
        return chat.fill_prompt(self._context, template, self._language, **escaped)


def _extract_prompt(reply: str) -> str:
    """Remove the wrappers of `reply`, including the `<prompt>` tags that models often repeat."""
    return extract_article(reply.replace("<prompt>", "<text>").replace("</prompt>", "</text>"))


def estimate_round_usage(context: Context, items: Sequence[Item]) -> list[Demand]:
    """Estimate the calls of one round on `items`, excluding the target's."""
    settings, salf_settings, count = context.settings, context.settings.salf, len(items)
    advice_max_tokens = GenerationLimits.from_settings(settings).advice_max_tokens
    advice_tokens = (
        debate_limits.estimate_output_tokens(advice_max_tokens, items) * salf_settings.optimizer
    )
    article_tokens = chat.estimate_article_tokens(items)
    prefix_tokens = article_tokens + count * chat.PREAMBLE_TOKENS
    rewriter_input = prefix_tokens + advice_tokens + 130 * count
    usage = [Demand("rewriter", count, rewriter_input, article_tokens, cached_tokens=prefix_tokens)]
    if salf_settings.gate or salf_settings.rounds > 2:
        usage += semantic_constraint.estimate_usage(items)
    if salf_settings.gate:
        usage = scale_usage(usage, _MAX_ATTEMPTS, (1 + _EXPECTED_RETRY_RATE) / _MAX_ATTEMPTS)
    if salf_settings.optimizer:
        speech_max_tokens = debate_limits.get_speech_max_tokens(settings)
        stage_tokens = 2 * debate_limits.estimate_output_tokens(speech_max_tokens, items)
        input_tokens = (
            3 * prefix_tokens + 4 * stage_tokens + 3 * advice_tokens + _ADVICE_TASK_TOKENS * count
        )
        cached = prefix_tokens + 3 * stage_tokens
        usage.append(
            Demand("optimizer", 3 * count, input_tokens, 3 * advice_tokens, 3, cached_tokens=cached)
        )
    return usage
