"""A linear model with bounded weights, whose sum one token edit changes by at most 1.

Let h be the fraction of the bound that is assigned to character pairs. A pair's weight is within
±h/4, and an edit removes at most two pairs and adds at most two: h in total. A word's weight is
within ±(1 - h)/2, and an edit changes at most two such weights: 1 - h in total.

Words that only invisible tokens separate are weighted individually. If their concatenation has a
weight, a correction of at most (1 - h)/2 moves their total towards it. An edit that adds an
invisible token changes at most one word's weight, which leaves room for that correction.
`compute_margin_reserves` covers the corrections at the invisible tokens that a text already
contains.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Self

import numpy as np
import orjson
from safetensors.numpy import load_file, save_file

from salf_async.detectors.certified import features, legacy_words
from salf_async.protocols import Floats, Ints

_ARRAYS_FILE, _FIELDS_FILE = "votes.safetensors", "votes.json"
_WEIGHT_RESOLUTION = (
    2.0**-20
)  # sums of its multiples are exact, so rounding cannot invalidate a certificate


def bound_weights(coefficients: Floats, bound: Floats | float) -> Floats:
    """Map `coefficients` to weights in [-bound, bound] that are multiples of the resolution."""
    return np.asarray(
        np.trunc(np.tanh(coefficients, dtype=float) * bound / _WEIGHT_RESOLUTION)
        * _WEIGHT_RESOLUTION
    )


def _compute_max_subarray(weights: Floats) -> float:
    prefix_sums = np.append(0.0, weights.cumsum())
    return float((prefix_sums - np.minimum.accumulate(prefix_sums)).max())


@dataclass(frozen=True)
class BoundedLinearModel:
    """A linear model over words and adjacent character pairs. A positive sum favours fake.

    The field names are keys in the saved files.

    Attributes:
        words: The bounded weight of each word.
        keys: Character codes, then pair codes, in ascending order, of shape (key_count,).
        leans: The unbounded coefficient of each key, of shape (key_count,). A pair's coefficient is
            the sum of its own and those of its two characters.
        pair_bound: The maximum absolute weight of a pair, in [0, 1/4].
        bias: The intercept.
        temperature: The sum that corresponds to a logit of 1.
        tokenizer_version: The version of feature extraction that the model was trained with.
    """

    words: dict[str, float]
    keys: Ints
    leans: Floats
    pair_bound: float
    bias: float
    temperature: float
    tokenizer_version: int = features.TOKENIZER_VERSION

    @property
    def is_certifiable(self) -> bool:
        """Whether one edit has a bounded effect on the sum. `legacy_words` explains when not."""
        return self.tokenizer_version > 1 or not self.words

    def compute_sums(self, texts: Sequence[str]) -> Floats:
        """Return the bias plus the feature weights of each of `texts`, of shape (text_count,)."""
        sums = np.full(len(texts), self.bias, float)
        if self.pair_bound:
            pairs, rows = features.extract_pairs(texts, self.tokenizer_version)
            sums += np.bincount(rows, self._weigh_pairs(pairs), len(texts))
        if self.words:
            sums += [sum(self._weigh_words(text)[1]) for text in texts]
        return sums

    def compute_passage_sums(self, texts: Sequence[str]) -> Floats:
        """Return the largest sum of consecutive weights in each text, of shape (text_count,).

        No prefix or suffix can lower it, because it omits the features that added text can change:
        the first and last word, and the pairs with a text boundary. For a model with both words
        and pairs it is the total of the two maxima.
        """
        sums = np.zeros(len(texts))
        if self.pair_bound and texts:
            pairs, rows = features.extract_pairs(texts, self.tokenizer_version)
            is_inner = (features.split_pairs(pairs) != features.BOUNDARY_CODE).all(axis=0)
            starts = rows.searchsorted(np.arange(1, len(texts)))
            text_weights = np.split(self._weigh_pairs(pairs) * is_inner, starts)
            sums += [_compute_max_subarray(weights) for weights in text_weights]
        if self.words:
            text_weights = [np.fromiter(self._weigh_words(text)[1], float) for text in texts]
            sums += [_compute_max_subarray(weights[1:-1]) for weights in text_weights]
        return sums

    def _weigh_words(self, text: str) -> tuple[list[str], Iterable[float]]:
        """Return the words of `text` and the weight of each."""
        is_legacy = self.tokenizer_version == 1
        words = legacy_words.extract_words(text) if is_legacy else features.extract_words(text)
        if is_legacy or not features.has_invisible_token(text):
            return words, map(self.words.get, words, repeat(0.0))
        fragments = [features.split_fragments(word) for word in words]
        return ["".join(parts) for parts in fragments], map(self._weigh_fragments, fragments)

    def _weigh_fragments(self, fragments: Sequence[str]) -> float:
        total = sum(map(self.words.get, fragments, repeat(0.0)))
        limit = (0.5 - 2 * self.pair_bound) // _WEIGHT_RESOLUTION * _WEIGHT_RESOLUTION
        correction = self.words.get("".join(fragments), total) - total
        return total + max(-limit, min(correction, limit))

    def compute_margin_reserves(self, texts: Sequence[str]) -> Floats:
        """Return the margin that each text's certificate must reserve, of shape (text_count,).

        A change of whitespace costs no edit, but can join or split words at invisible characters.
        """
        if not self.words:
            return np.zeros(len(texts))
        return np.array([features.count_hidden_boundaries(text) for text in texts], float)

    def _weigh_pairs(self, pairs: Ints) -> Floats:
        unique_pairs, inverse = np.unique(pairs, return_inverse=True)
        query_keys = np.vstack([unique_pairs, features.split_pairs(unique_pairs)])
        indexes = self.keys.searchsorted(query_keys).clip(max=len(self.keys) - 1)
        coefficients = np.where(self.keys[indexes] == query_keys, self.leans[indexes], 0).sum(0)
        return bound_weights(coefficients, self.pair_bound)[inverse]

    def compute_feature_weights(self, text: str) -> dict[str, tuple[int, float]]:
        """Return the count and mean weight of each nonzero word and pair feature of `text`."""
        words, weights = self._weigh_words(text)
        occurrences = list(zip(map(features.format_word, words), weights, strict=True))
        pairs, _ = features.extract_pairs([text], self.tokenizer_version)
        occurrences += zip(
            map(features.format_pair, pairs.tolist()),
            self._weigh_pairs(pairs).tolist(),
            strict=True,
        )
        counts = Counter(feature for feature, weight in occurrences if weight)
        totals: dict[str, float] = defaultdict(float)
        for feature, weight in occurrences:  # invisible tokens can give one word several weights
            totals[feature] += weight
        return {feature: (count, totals[feature] / count) for feature, count in counts.items()}

    def save(self, directory: Path) -> None:
        """Write the model's two files into `directory`."""
        fields = dict(vars(self))
        save_file({name: fields.pop(name) for name in ("keys", "leans")}, directory / _ARRAYS_FILE)
        (directory / _FIELDS_FILE).write_bytes(orjson.dumps(fields))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the model that `save` wrote into `directory`."""
        fields = {"tokenizer_version": 1} | orjson.loads((directory / _FIELDS_FILE).read_bytes())
        return cls(**load_file(directory / _ARRAYS_FILE), **fields)
