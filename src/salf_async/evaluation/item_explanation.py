"""Attribute a detector's score on one item to the item's words."""

import math
from collections import defaultdict

import numpy as np

from salf_async.detectors.targets import Target
from salf_async.errors import SalfError
from salf_async.evaluation.explanation_schema import (
    CertificateExplanation,
    FeatureWeight,
    ItemExplanation,
    WordEffect,
    format_label,
)
from salf_async.items import Item, Label
from salf_async.protocols import (
    Attribution,
    Detector,
    ResultTable,
    SupportsExplanation,
    SupportsWeightBreakdown,
)
from salf_async.runtime.run import RunContext
from salf_async.text import occlusion, tokens

DEFAULT_QUERY_BUDGET = 2000
DEFAULT_LLM_QUERY_BUDGET = 64
_MAX_TABLE_ROWS = 12


def count_occlusion_queries(item: Item, query_budget: int) -> int:
    """Return the queries that occlusion makes: one for `item`, and one for each distinct word."""
    return min(query_budget, 1 + len(set(tokens.split_words(item.text))))


async def compute_attribution(target: Target, item: Item, query_budget: int) -> Attribution:
    """Return the detector's own attribution if it has one, or else an attribution by occlusion.

    Args:
        target: A fitted detector.
        item: The item to explain.
        query_budget: The most texts that occlusion may score, including `item` itself.

    Raises:
        SalfError: If the detector abstains on `item`.
    """
    if isinstance(target.detector, SupportsExplanation):
        return await target.detector.explain(item)
    scores = await target.detector.score([item])
    if math.isnan(p_fake := float(scores.p_fake[0])):
        raise SalfError(
            f"{target.name} abstained on item {item.id} ({scores.abstained.get(0)}), so there is "
            "no prediction to explain. Choose another --item or detector."
        )
    return await occlusion.compute_attribution(target.detector, item, p_fake, query_budget - 1)


async def explain_item(target: Target, item: Item, query_budget: int) -> ItemExplanation:
    """Return the word effects on `item`, with a certified detector's radius and feature weights.

    The arguments and errors are those of `compute_attribution`.
    """
    detector = target.detector
    is_exact = isinstance(detector, SupportsExplanation)
    attribution = await compute_attribution(target, item, query_budget)
    return {
        "item": item.id,
        "detector": target.name,
        "label": format_label(item.label),
        "verdict": "fake" if attribution.p_fake >= detector.threshold else "real",
        "p_fake": attribution.p_fake,
        "synthetic": item.origin is not None,
        "parent": item.root_id if item.origin else None,
        "text": item.text,
        "words": _rank_words(item, attribution, match_lemmas=is_exact),
        **await _explain_certificate(detector, item),
        "method": "exact" if is_exact else "masking",
        "queries": 0 if is_exact else count_occlusion_queries(item, query_budget),
    }


async def _explain_certificate(detector: Detector, item: Item) -> CertificateExplanation:
    if not isinstance(detector, SupportsWeightBreakdown):
        return CertificateExplanation(holds_to=None)
    radii = (await detector.score([item])).holds_to
    breakdown = await detector.get_weight_breakdown(item)
    ranked = sorted(breakdown.term_weights.items(), key=lambda term: -abs(math.prod(term[1])))
    return CertificateExplanation(
        holds_to=None if radii is None else int(radii[0]),
        votes=[
            FeatureWeight(voter=feature, times=count, vote=weight)
            for feature, (count, weight) in ranked
        ],
        bias=breakdown.bias,
        opinion=breakdown.base_logit,
    )


def _rank_words(item: Item, attribution: Attribution, *, match_lemmas: bool) -> list[WordEffect]:
    """Return the words by absolute effect. With `match_lemmas`, a word covers all of its forms."""
    indexes_by_word = {word: index for index, word in enumerate(attribution.words)}
    get_lemma = tokens.lemmatize_word if match_lemmas else str
    indexes_by_lemma = {
        lemma: index for word, index in indexes_by_word.items() if (lemma := get_lemma(word))
    }
    spans_by_index = defaultdict(list)
    words, spans = tokens.split_words(item.text), tokens.find_word_spans(item.text)
    for word, span in zip(words, spans, strict=True):
        word_index = indexes_by_word.get(word, indexes_by_lemma.get(get_lemma(word)))
        spans_by_index[word_index].append(list(span))
    # DISCO's misleading degree is the probability that the true class gains without the word.
    sign = -1 if item.label == Label.FAKE else 1
    word_effects = []
    for index in np.argsort(-np.abs(attribution.effects), kind="stable").tolist():
        effect = float(attribution.effects[index])
        is_measured = not math.isnan(effect)
        word_effects.append(
            WordEffect(
                word=attribution.words[index],
                effect=effect if is_measured else None,
                misleading_degree=sign * effect if is_measured and item.label is not None else None,
                spans=spans_by_index[index],
            )
        )
    return word_effects


def record_explanation(run: RunContext, explanation: ItemExplanation, query_count: int) -> None:
    """Store the answer and the table of `explanation` for the report.

    `query_count` is the result of `count_occlusion_queries`, which tells why a word has no effect.
    """
    words = explanation["words"]
    if unmeasured_count := sum(word["effect"] is None for word in words):
        cause = "raise --queries" if query_count <= len(words) else "the detector abstained"
        run.add_warning(
            "unmeasured",
            f"{unmeasured_count:,} of the {len(words):,} distinct words have no figure of their "
            f"own: {cause}.",
        )
    top_words = [word for word in words[:_MAX_TABLE_ROWS] if word["effect"]]
    run.results.add_note("answer", _format_answer(explanation, top_words), "answer")
    if "votes" in explanation:
        run.results.add_table("votes", _build_weight_table(explanation))
    elif top_words:
        has_label = explanation["label"] is not None
        run.results.add_table("words", _build_word_table(top_words, has_label))


def _format_answer(explanation: ItemExplanation, top_words: list[WordEffect]) -> str:
    label = f"; its label is {explanation['label']}" if explanation["label"] else ""
    answer = (
        f"{explanation['detector']} calls item {explanation['item']} {explanation['verdict']}, "
        f"with P(fake) {explanation['p_fake']:.4g}{label}. "
    )
    if top_words and (effect := top_words[0]["effect"]):
        word, p_fake_without = top_words[0]["word"], explanation["p_fake"] - effect
        answer += f"Without its strongest word, '{word}', P(fake) is {p_fake_without:.4g}."
    else:
        answer += "No one word changes that score."
    if radius := explanation["holds_to"]:
        answer += f" The verdict is proven to hold against any edits, up to {radius:,}."
    elif radius == 0:
        answer += " The proof is too thin to rule out that one edit changes the verdict."
    return answer


def _build_word_table(words: list[WordEffect], has_label: bool) -> ResultTable:
    columns = ["Word", "Times", "Effect on P(fake)"]
    note = "The effect is the score with the word minus the score without it."
    if has_label:
        columns.append("Misleading degree")
        note += " The misleading degree is what the true class gains without the word."
    rows: list[list[str | float | None]] = [
        [word["word"], len(word["spans"]), word["effect"], word["misleading_degree"]]
        for word in words
    ]
    return ResultTable("The strongest words", columns, [row[: len(columns)] for row in rows], note)


def _build_weight_table(explanation: ItemExplanation) -> ResultTable:
    weights = explanation["votes"]
    rows: list[list[str | float | None]] = [
        [weight["voter"], weight["times"], weight["vote"], weight["times"] * weight["vote"]]
        for weight in weights[:_MAX_TABLE_ROWS]
    ]
    remainder = sum(weight["times"] * weight["vote"] for weight in weights[_MAX_TABLE_ROWS:])
    other_terms = {
        "(all other votes)": remainder,
        "(bias)": explanation["bias"],
        "(opinion)": explanation["opinion"],
    }
    rows += [[name, None, None, value] for name, value in other_terms.items() if value]
    return ResultTable(
        "The strongest votes",
        ["Voter", "Times", "Vote", "In all"],
        rows,
        "Above zero is towards fake. One edit moves the sum of the votes by at most 1.",
    )
