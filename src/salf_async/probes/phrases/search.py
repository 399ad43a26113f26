"""Search methods for a phrase that flips the predictions on one class.

Each function spends part of the remaining query budget of its `evaluator`. `max_words` bounds the
phrase's length, and a result of None means that no phrase could be measured on all items.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations, zip_longest

import numpy as np

from salf_async.probes.gradient_rule import select_papernot_substitutions
from salf_async.probes.phrases.class_keywords import ClassKeyword
from salf_async.probes.phrases.phrase_evaluator import (
    EMPTY_PHRASE,
    POSITIONS,
    Phrase,
    PhraseEvaluator,
    compute_attack_loss,
)
from salf_async.protocols import SupportsGradients, SupportsWordScan
from salf_async.text import tokens

_REPORTED_KEYWORD_COUNT = 5  # for each class
_PAIRED_KEYWORD_COUNT = 6
_GREEDY_KEYWORD_COUNT = 60
_WHITE_BOX_ITEMS = 24
_MAX_SWAP_ROUNDS = 5
_UNKNOWN_WORD = "salfblankslot"  # outside every detector's vocabulary


async def rank_user_phrases(evaluator: PhraseEvaluator, texts: Sequence[str]) -> list[Phrase]:
    """Rank `texts` at both positions, strongest first, with a quarter of the remaining queries."""
    phrases = [Phrase(text, position) for text in texts for position in POSITIONS]
    item_count = evaluator.remaining_queries // 4 // len(phrases)
    await evaluator.measure_phrases(phrases, evaluator.all_indices[:item_count])
    return sorted(phrases, key=evaluator.compute_objective)


async def search_keyword_pairs(
    evaluator: PhraseEvaluator, keywords: Sequence[ClassKeyword], max_words: int
) -> Phrase | None:
    """Return the strongest ordered pair of the first single words in `keywords`."""
    words = [keyword.text for keyword in keywords if keyword.is_single_word][:_PAIRED_KEYWORD_COUNT]
    pairs = [
        Phrase(" ".join(pair), position)
        for pair in permutations(words, 2)
        for position in POSITIONS
    ]
    return await _select_best(evaluator, [pair for pair in pairs if pair.word_count <= max_words])


async def search_by_gradient(
    evaluator: PhraseEvaluator, target: SupportsGradients, max_words: int
) -> Phrase | None:
    """Return the strongest phrase that Papernot's rule puts in two slots at an item's end."""
    slot_count, vocabulary = min(2, max_words), target.vocabulary
    placeholder = Phrase(" ".join([_UNKNOWN_WORD] * slot_count))
    proposals: Counter[str] = Counter()
    queries = evaluator.create_queries(placeholder, evaluator.all_indices[:_WHITE_BOX_ITEMS])
    for gradient in await target.compute_gradients(queries):
        jacobian = evaluator.label_sign * gradient.jacobian[-slot_count:]
        word_indices, _ = select_papernot_substitutions(
            gradient.embeddings[-slot_count:], jacobian, vocabulary.embeddings
        )
        proposals[" ".join(vocabulary.words[index] for index in word_indices)] += 1
    return await _select_best(evaluator, [Phrase(text) for text, _ in proposals.most_common()])


async def scan_vocabulary(
    evaluator: PhraseEvaluator, target: SupportsWordScan, max_words: int
) -> Phrase | None:
    """Repeatedly append the best word of the target's vocabulary, and return the best prefix."""
    phrases = [EMPTY_PHRASE]
    while phrases[-1].word_count < max_words and evaluator.compute_accuracy(phrases[-1]):
        indices = evaluator.sort_unflipped_first(phrases[-1])[:_WHITE_BOX_ITEMS]
        margins = evaluator.compute_margins(
            await target.score_appended_words(evaluator.create_queries(phrases[-1], indices))
        )
        extended = phrases[-1].with_suffix(
            target.vocabulary.words[int(compute_attack_loss(margins.T).argmin())]
        )
        if extended.word_count > max_words or not await evaluator.measure_phrases(
            [extended], evaluator.all_indices
        ):
            break
        phrases.append(extended)
    return min(phrases[1:], key=evaluator.compute_objective, default=None)


async def refine_by_word_swaps(
    evaluator: PhraseEvaluator, target: SupportsGradients, phrase: Phrase
) -> Phrase | None:
    """Swap words of `phrase` along the items' summed gradient. Return None if no swap helps."""
    initial_phrase, vocabulary = phrase, target.vocabulary
    for _ in range(_MAX_SWAP_ROUNDS):
        if not evaluator.compute_accuracy(phrase):
            break
        words = tokens.split_words(phrase.text)
        queries = evaluator.create_queries(
            phrase, evaluator.sort_unflipped_first(phrase)[:_WHITE_BOX_ITEMS]
        )
        jacobians = [
            gradient.jacobian[-len(words) :] for gradient in await target.compute_gradients(queries)
        ]
        # The first-order effect on the margin, with shape (n_words, vocabulary size).
        effects = evaluator.label_sign * np.sum(jacobians, axis=0) @ vocabulary.embeddings.T
        words = words[-len(effects) :]
        # Greedy phrases repeat words, so all occurrences of a word may be swapped at once.
        groups = [
            [index for index, other in enumerate(words) if other == word]
            for word in dict.fromkeys(words)
        ]
        candidates = [
            Phrase(
                " ".join(
                    vocabulary.words[word_id] if index in group else word
                    for index, word in enumerate(words)
                )
            )
            for group in groups + [[index] for index in range(len(words))]
            for word_id in np.argsort(effects[group].sum(axis=0), kind="stable")[:4]
        ]
        best = await _select_best(
            evaluator, [c for c in candidates if c.word_count <= phrase.word_count], phrase
        )
        if not best or evaluator.compute_objective(best) >= evaluator.compute_objective(phrase):
            break
        phrase = best
    return None if phrase is initial_phrase else phrase


async def rank_keywords(
    evaluator: PhraseEvaluator, keywords: Sequence[ClassKeyword], max_words: int
) -> list[Phrase]:
    """Rank single `keywords` at both positions by their effect per word, strongest first."""
    words, ngrams = (
        [keyword for keyword in keywords if keyword.is_single_word == is_single_word]
        for is_single_word in (True, False)
    )
    query_budget = evaluator.remaining_queries * 2 // 5
    interleaved = [k for pair in zip_longest(words, ngrams) for k in pair if k][:query_budget]
    phrases = [Phrase(keyword.text, position) for keyword in interleaved for position in POSITIONS]
    return await evaluator.rank_phrases(
        [phrase for phrase in phrases if phrase.word_count <= max_words], EMPTY_PHRASE, query_budget
    )


async def measure_top_keywords(
    evaluator: PhraseEvaluator, ranked: Sequence[Phrase], keywords: Sequence[ClassKeyword]
) -> list[Phrase]:
    """Measure the first phrases of `ranked` on all items, and return them strongest first.

    The first two `keywords` are included, since another detector may rely on what this one ignores.
    """
    phrases_by_text: dict[str, Phrase] = {}
    for phrase in ranked:
        phrases_by_text.setdefault(phrase.text, phrase)
    texts = dict.fromkeys(
        [
            *list(phrases_by_text)[:_REPORTED_KEYWORD_COUNT],
            *(keyword.text for keyword in keywords[:2]),
        ]
    )
    candidates = [phrases_by_text[text] for text in texts if text in phrases_by_text]
    measured: list[Phrase] = []
    for phrase in candidates:
        # A small query budget is better spent on the greedy search.
        if not measured or evaluator.remaining_queries >= 10 * len(evaluator.items):
            measured += [phrase] * await evaluator.measure_phrases([phrase], evaluator.all_indices)
    return sorted(measured, key=evaluator.compute_objective)


async def search_greedily(
    evaluator: PhraseEvaluator, ranked: Sequence[Phrase], max_words: int
) -> Phrase | None:
    """Extend the first phrase of `ranked` with the best of the others, and return the best step."""
    suffixes = list(dict.fromkeys(phrase.text for phrase in ranked))[:_GREEDY_KEYWORD_COUNT]
    measured: list[Phrase] = []
    while ranked and await evaluator.measure_phrases(ranked[:1], evaluator.all_indices):
        measured.append(phrase := ranked[0])
        if not evaluator.compute_accuracy(phrase) or phrase.word_count >= max_words:
            break
        step_budget = evaluator.remaining_queries // (max_words - phrase.word_count)
        candidates = [
            extended
            for suffix in suffixes
            if (extended := phrase.with_suffix(suffix)).word_count <= max_words
        ]
        candidates = [c for c in candidates if c.word_count > phrase.word_count]
        ranked = await evaluator.rank_phrases(
            candidates, phrase, max(step_budget - len(evaluator.items), 0)
        )
    return min(measured, key=evaluator.compute_objective, default=None)


async def _select_best(
    evaluator: PhraseEvaluator, phrases: Sequence[Phrase], base: Phrase = EMPTY_PHRASE
) -> Phrase | None:
    best = (await evaluator.rank_phrases(phrases, base, evaluator.remaining_queries // 20))[:1]
    is_measured = best and await evaluator.measure_phrases(best, evaluator.all_indices)
    return best[0] if is_measured else None
