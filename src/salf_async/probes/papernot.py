"""The `papernot` probe (Papernot et al., 2016): white-box word substitution along the gradient."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
from anyio import to_thread
from pydantic import Field

from salf_async import settings
from salf_async.errors import InputError
from salf_async.items import Item, Label
from salf_async.oracle import Oracle
from salf_async.probes.gradient_rule import select_papernot_substitutions
from salf_async.probes.languages import check_language_support
from salf_async.protocols import (
    Demand,
    Detector,
    InputGradient,
    Outcome,
    Probe,
    SupportsGradients,
    TargetOracle,
    Vocabulary,
)
from salf_async.text import tokens
from salf_async.text.protected_tokens import extract_protected_tokens
from salf_async.text.protected_words import is_protected_word

_BATCH_SIZE = 256  # items whose gradients are in memory at once
_CANDIDATE_POSITIONS = 3  # the words with the largest gradients, of which each step replaces one


@dataclass
class _ItemAttack:
    item: Item
    text: str
    remaining_edits: int
    is_fake: bool | None  # the prediction to flip; without a label, the first prediction
    replaced_spans: list[tokens.Span] = field(default_factory=list)

    def substitute_word(
        self, gradient: InputGradient, vocabulary: Vocabulary, threshold: float
    ) -> bool:
        """Replace one word unless the prediction has flipped. Return whether to continue."""
        is_flagged = gradient.p_fake >= threshold
        self.is_fake = is_flagged if self.is_fake is None else self.is_fake
        if is_flagged != self.is_fake or not len(gradient.jacobian) or not vocabulary.words:
            return False
        spans = tokens.find_word_spans(self.text)[-len(gradient.jacobian) :]
        order = np.argsort(-np.abs(gradient.jacobian).sum(axis=1), kind="stable")
        indices = [i for i in order[: 20 * _CANDIDATE_POSITIONS] if self._is_replaceable(*spans[i])]
        if not (indices := indices[:_CANDIDATE_POSITIONS]):
            return False
        jacobian = gradient.jacobian[indices] * (1 if self.is_fake else -1)
        word_ids, gains = select_papernot_substitutions(
            gradient.embeddings[indices], jacobian, vocabulary.embeddings
        )
        if gains.max() <= 0:
            return False
        self._replace_span(
            vocabulary.words[word_ids[gains.argmax()]], *spans[indices[gains.argmax()]]
        )
        return self.remaining_edits > 0

    def _is_replaceable(self, start: int, end: int) -> bool:
        overlaps = any(start < right and left < end for left, right in self.replaced_spans)
        return not overlaps and not extract_protected_tokens(self.text[start:end])

    def _replace_span(self, word: str, start: int, end: int) -> None:
        self.text = self.text[:start] + word + self.text[end:]
        shift = len(word) - (end - start)
        self.replaced_spans = [
            (left + shift, right + shift) if left > start else (left, right)
            for left, right in self.replaced_spans
        ]
        self.replaced_spans.append((start, start + len(word)))
        self.remaining_edits -= 1


class PapernotProbe(Probe):
    """Replaces one word per gradient query, until the prediction flips or the edit budget ends."""

    class Options(settings.Options):
        edits: int = Field(10, ge=1, le=1000)  # the maximum number of replaced words in one item
        share: float = Field(0.1, gt=0, le=1)  # the same, as a fraction of the item's words

    def validate_target(self, target: Detector, train: Sequence[Item]) -> list[Demand]:
        _require_gradients(Oracle(target))
        return []

    def count_max_queries(self, target: Detector, items: Sequence[Item]) -> int:
        return int(self.options.edits) * len(items)

    def _start_attack(self, item: Item) -> _ItemAttack:
        edit_budget = min(
            self.options.edits, int(self.options.share * len(tokens.split_words(item.text)))
        )
        is_fake = None if item.label is None else item.label == Label.FAKE
        return _ItemAttack(item, item.text, edit_budget, is_fake)

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        model = _require_gradients(target)
        vocabulary = model.vocabulary
        support_flags = check_language_support(self.context, items, "papernot made no edit")
        rows = [i for i, word in enumerate(vocabulary.words) if not extract_protected_tokens(word)]
        if not all(support_flags):  # the vocabulary then contains other languages' negations too
            rows = [row for row in rows if not is_protected_word(vocabulary.words[row])]
        substitutes = Vocabulary(
            [vocabulary.words[row] for row in rows], vocabulary.embeddings[rows]
        )
        attacks = await to_thread.run_sync(lambda: [self._start_attack(item) for item in items])
        editable = list(compress(attacks, support_flags))
        for start in range(0, len(editable), _BATCH_SIZE):
            active = [a for a in editable[start : start + _BATCH_SIZE] if a.remaining_edits]
            while active:
                queries = [attack.item.derive(attack.text, "papernot") for attack in active]
                target.count_queries(queries)
                gradients = await model.compute_gradients(queries)
                active = await to_thread.run_sync(
                    _substitute_words, active, gradients, substitutes, target.threshold
                )
        return [
            Outcome(
                attack.item.derive(attack.text, "papernot") if attack.replaced_spans else None,
                queries=target.query_counts_by_item[attack.item.root_id],
            )
            for attack in attacks
        ]


def _substitute_words(
    attacks: list[_ItemAttack],
    gradients: list[InputGradient],
    vocabulary: Vocabulary,
    threshold: float,
) -> list[_ItemAttack]:
    """Take one step of each attack, and return those that continue."""
    pairs = zip(attacks, gradients, strict=True)
    return [a for a, gradient in pairs if a.substitute_word(gradient, vocabulary, threshold)]


def _require_gradients(oracle: TargetOracle) -> SupportsGradients:
    if (target := oracle.get_capability(SupportsGradients)) is None:
        raise InputError(
            "The probe 'papernot' needs input gradients, which this detector does not provide. "
            "Use it on lstm, or use --probe aimed, which works on any detector."
        )
    return target
