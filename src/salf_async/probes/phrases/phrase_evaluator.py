"""Measure the effect of phrases on a sample of one class, within a query budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from salf_async.items import Item, Label
from salf_async.logit import to_logit
from salf_async.oracle import QueryBudgetExceededError
from salf_async.protocols import Floats, ProgressCallback, TargetOracle
from salf_async.text import tokens

Position = Literal["start", "end"]
Indices = NDArray[np.intp]
POSITIONS: tuple[Position, Position] = ("start", "end")
_REDUCTION_FACTOR = 4  # successive halving keeps one candidate in this many after each round


@dataclass(frozen=True)
class Phrase:
    """A `text` to add at the start or the end of an item."""

    text: str = ""
    position: Position = "end"

    @property
    def word_count(self) -> int:
        """The number of words. Punctuation between spaces counts as a word."""
        return max(len(tokens.split_words(self.text)), len(self.text.split()))

    def add_to_text(self, text: str) -> str:
        """Return `text` with this phrase at its position."""
        parts = (self.text, text) if self.position == "start" else (text, self.text)
        return " ".join(parts) if self.text else text

    def with_suffix(self, suffix: str) -> "Phrase":
        """Return this phrase followed by a space and `suffix`."""
        return Phrase(f"{self.text} {suffix}".lstrip(), self.position)


EMPTY_PHRASE = Phrase()


def compute_attack_loss(margins: Floats) -> Floats:
    """Return the mean softplus of `margins` over the last axis, which saturates after a flip."""
    return np.asarray(np.logaddexp(0, margins).mean(axis=-1))


class PhraseEvaluator:
    """Scores `items` with phrases added, and caches the margins.

    A margin is the score's distance from the threshold in logits, and is positive for a correct
    prediction.

    Args:
        target: The detector under attack. Its `query_budget` bounds the evaluator.
        items: At least one item, all with the same label.
        advance: Called with the number of queries after each batch.

    Attributes:
        all_indices: The indices of `items`, with shape (n_items,).
        label_sign: 1 if the items are fake, and -1 if they are real.
    """

    def __init__(
        self, target: TargetOracle, items: Sequence[Item], advance: ProgressCallback
    ) -> None:
        self.target = target
        self.items = items
        self.all_indices = np.arange(len(items))
        self.label_sign = 1 if items[0].label == Label.FAKE else -1
        self._advance = advance
        self._margins: dict[Phrase, Floats] = {}

    @property
    def remaining_queries(self) -> int:
        """What is left of the target's query budget, which must be set."""
        return (self.target.query_budget or 0) - self.target.query_count

    def create_queries(self, phrase: Phrase, indices: Indices) -> list[Item]:
        """Return the items at `indices`, each with `phrase` added."""
        items = (self.items[index] for index in indices)
        return [item.derive(phrase.add_to_text(item.text), "phrases") for item in items]

    def compute_margins(self, logits: Floats) -> Floats:
        """Convert `logits` of P(fake) to margins of the same shape."""
        return np.asarray(self.label_sign * (logits - to_logit(self.target.threshold)))

    def get_margins(self, phrase: Phrase) -> Floats:
        """Return the cached margins of `phrase`, with shape (n_items,) and NaN where unmeasured."""
        phrase = phrase if phrase.text else EMPTY_PHRASE
        return self._margins.setdefault(phrase, np.full(len(self.items), np.nan))

    def compute_accuracy(self, phrase: Phrase) -> float:
        """Return the fraction of correct predictions with `phrase`, among the measured items."""
        margins = self.get_margins(phrase)
        return float(np.mean(margins[~np.isnan(margins)] > 0))

    def compute_objective(self, phrase: Phrase) -> float:
        """Return the accuracy plus the mean sigmoid of the margins. Lower is a stronger attack."""
        # Accuracy alone would reward a chance flip of one item.
        return self.compute_accuracy(phrase) + float(np.nanmean(expit(self.get_margins(phrase))))

    def sort_unflipped_first(self, phrase: Phrase) -> Indices:
        """Return all item indices, starting with those whose prediction `phrase` does not flip."""
        return np.argsort(-np.minimum(self.get_margins(phrase), 0), kind="stable")

    async def measure_phrases(self, phrases: Sequence[Phrase], indices: Indices) -> bool:
        """Measure each of `phrases` on the items at `indices`, in one batch.

        Returns:
            False if the batch would exceed the query budget, in which case nothing is measured.
        """
        unmeasured = {
            phrase: indices[np.isnan(self.get_margins(phrase)[indices])] for phrase in phrases
        }
        queries = [
            item
            for phrase, new_indices in unmeasured.items()
            for item in self.create_queries(phrase, new_indices)
        ]
        initial_count = self.target.query_count
        try:
            p_fake = (await self.target.score(queries)).p_fake
        except QueryBudgetExceededError:
            return False
        self._advance(self.target.query_count - initial_count)
        signs = np.where(p_fake >= self.target.threshold, self.label_sign, -self.label_sign)
        margins = signs * np.maximum(np.abs(self.compute_margins(to_logit(p_fake))), 1e-9)
        margins[np.isnan(p_fake)] = -1e-9  # an abstention is an error
        for phrase, new_indices in unmeasured.items():
            self.get_margins(phrase)[new_indices] = margins[: len(new_indices)]
            margins = margins[len(new_indices) :]
        return True

    async def rank_phrases(
        self, phrases: Sequence[Phrase], base: Phrase, query_budget: int
    ) -> list[Phrase]:
        """Rank phrases by successive halving: all on a few items, and the best on ever more.

        Args:
            phrases: The candidates, most promising first. Those that `query_budget` does not
                cover are omitted from the result.
            base: A phrase that is measured on all items. Candidates are ranked by how much they
                reduce its loss for each additional word.
            query_budget: The maximum number of queries.

        Returns:
            Distinct candidates, strongest first.
        """
        survivors = list(dict.fromkeys(phrases))[: max(query_budget // 8, 1)]
        round_count = max(1, math.ceil(math.log(len(survivors) or 1, _REDUCTION_FACTOR)))
        order, item_count, eliminated = self.sort_unflipped_first(base), 0, list[Phrase]()
        for _ in range(round_count):
            item_count += query_budget // round_count // max(len(survivors), 1)
            indices = order[:item_count]
            if (
                len(survivors) < 2
                or not item_count
                or not await self.measure_phrases(survivors, indices)
            ):
                break
            base_loss = compute_attack_loss(self.get_margins(base)[indices])
            base_word_count = base.word_count
            loss_changes = {
                phrase: (compute_attack_loss(self.get_margins(phrase)[indices]) - base_loss)
                / max(phrase.word_count - base_word_count, 1)
                for phrase in survivors
            }
            survivors.sort(key=lambda phrase: float(loss_changes[phrase]))
            keep_count = math.ceil(len(survivors) / _REDUCTION_FACTOR)
            survivors, eliminated = survivors[:keep_count], survivors[keep_count:] + eliminated
        return survivors + eliminated
