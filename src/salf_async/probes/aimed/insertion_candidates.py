"""The neutral n-grams that the attack may insert, and the shortlist of them for one batch."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from salf_async.probes.aimed.corpus import MAX_NGRAM_LENGTH, NgramCorpus
from salf_async.probes.aimed.features import PADDING_COLUMN, Hashes, Indices, combine_hashes
from salf_async.probes.aimed.surrogate import Surrogate
from salf_async.protocols import Floats
from salf_async.text.protected_tokens import extract_protected_tokens, is_protected_token

# The columns of one pool entry: its unigrams, bigrams and trigrams, and its residual.
ENTRY_COLUMN_COUNT = 3 * MAX_NGRAM_LENGTH - 2

_POOL_UNIGRAMS, _POOL_PHRASES = 8000, 1500  # a count of phrases applies to each length above 1
_OPTIMISTIC_UNIGRAMS, _OPTIMISTIC_PHRASES, _SAMPLED_BIGRAMS = 200, 40, 4000
_UPPER_BOUND_STDS = 3
_EXCLUDED_TOKENS = frozenset("@&$£€¥%％")  # they would form a handle, an entity or an amount


def find_top_indices(values: Floats, count: int) -> Indices:
    """Return the indices of the `count` largest `values`, in descending order of value."""
    indices = (
        np.argpartition(-values, count)[:count] if len(values) > count else np.arange(len(values))
    )
    return indices[np.argsort(-values[indices], kind="stable")]


class AdjacentBigrams(NamedTuple):
    """Known bigrams of an existing token and an inserted one, each with shape (n_bigrams,)."""

    neighbor_hashes: Hashes
    entry_indices: Indices
    columns: Indices


class InsertionPool:
    """The n-grams of `corpus` that contain no protected token and have the largest prior weights.

    Attributes:
        entries: The tokens of each n-gram, spelled and spaced as in a training text, shortest
            n-gram first.
        columns: Each entry's features, with shape (n_entries, ENTRY_COLUMN_COUNT).
        end_hashes: The hashes of each entry's first and last token, with shape (n_entries, 2).
        lengths: Each entry's length in tokens, with shape (n_entries,).
        is_punctuation: Whether an entry is one punctuation mark, with shape (n_entries,).
        adjacent_bigrams: The bigrams in which the inserted token is second, and then those in
            which it is first.
    """

    def __init__(self, corpus: NgramCorpus, surrogate: Surrogate) -> None:
        self.entries: list[list[str]] = []
        is_neutral = np.array([_is_neutral(token.strip()) for token in corpus.spellings], bool)
        is_neutral &= corpus.is_language_supported
        excluded_counts = np.concatenate([[0], np.cumsum(~is_neutral[corpus.token_ids])])
        starts, lengths = corpus.ngram_starts, corpus.ngram_lengths
        is_eligible = excluded_counts[starts + lengths] == excluded_counts[starts]
        groups = [
            self._add_entries(corpus, surrogate, np.flatnonzero(is_eligible & (lengths == n)), n)
            for n in range(1, MAX_NGRAM_LENGTH + 1)
        ]
        self.columns = np.vstack([columns for columns, _ in groups])
        self.end_hashes = np.vstack([end_hashes for _, end_hashes in groups])
        self.lengths = np.array([len(entry) for entry in self.entries], np.intp)
        self.is_punctuation = np.array(
            [len(entry) == 1 and not entry[0][-1].isalnum() for entry in self.entries], bool
        )

        is_bigram = lengths == 2
        first, second = (corpus.token_hashes[starts[is_bigram] + offset] for offset in (0, 1))
        columns = surrogate.feature_index.get_ngram_columns(corpus.ngram_hashes[is_bigram])
        self.adjacent_bigrams = (
            self._select_bigrams(first, second, columns),
            self._select_bigrams(second, first, columns),
        )

    def _add_entries(
        self, corpus: NgramCorpus, surrogate: Surrogate, ngram_indices: Indices, length: int
    ) -> tuple[Indices, Hashes]:
        """Add the strongest n-grams of either sign, and return their columns and end hashes."""
        positions = corpus.ngram_starts[ngram_indices, None] + np.arange(length)
        unigrams = corpus.token_hashes[positions]
        bigrams = combine_hashes(unigrams[:, :-1], unigrams[:, 1:])
        hashes = np.hstack([unigrams, bigrams, combine_hashes(bigrams[:, :-1], unigrams[:, 2:])])
        columns = np.sort(surrogate.feature_index.get_ngram_columns(hashes), axis=1)
        columns[:, 1:][columns[:, 1:] == columns[:, :-1]] = PADDING_COLUMN
        columns = np.pad(columns, [(0, 0), (0, ENTRY_COLUMN_COUNT - columns.shape[1])])
        if length > 1:
            columns[:, -1] = surrogate.feature_index.get_residual_columns(
                corpus.ngram_hashes[ngram_indices]
            )
        weights = surrogate.weights[columns].sum(axis=1)
        if length == 1:
            upper_bounds = np.abs(weights) + np.sqrt(surrogate.variances[columns[:, 0]])
            rows = np.sort(find_top_indices(upper_bounds, _POOL_UNIGRAMS))
        else:
            rows = np.union1d(
                find_top_indices(weights, _POOL_PHRASES // 2),
                find_top_indices(-weights, _POOL_PHRASES // 2),
            )
        entries = [
            [corpus.spellings[token_id] for token_id in token_ids]
            for token_ids in corpus.token_ids[positions[rows]].tolist()
        ]
        neutral_indices = [
            index
            for index, entry in enumerate(entries)
            if not extract_protected_tokens("".join(entry))
        ]
        self.entries += [entries[index] for index in neutral_indices]
        return columns[rows[neutral_indices]], unigrams[rows[neutral_indices]][:, [0, -1]]

    def _select_bigrams(
        self, neighbor_hashes: Hashes, inserted_hashes: Hashes, columns: Indices
    ) -> AdjacentBigrams:
        unigrams = self.end_hashes[self.lengths == 1, 0]  # sorted, as in the corpus
        is_in_pool = np.isin(inserted_hashes, unigrams)
        return AdjacentBigrams(
            neighbor_hashes[is_in_pool],
            unigrams.searchsorted(inserted_hashes[is_in_pool]),
            columns[is_in_pool],
        )


def _is_neutral(token: str) -> bool:
    is_ordinary = token.isprintable() and len(token) < 25 and token not in _EXCLUDED_TOKENS
    return is_ordinary and not is_protected_token(token)


class InsertionShortlist:
    """The entries of `pool` that move the score furthest in `direction`, by the current surrogate.

    Attributes:
        unigram_count: The number of one-token entries, which come first in `pool`.
        best_by_length: The indices of the entries with the highest gains, for exploitation.
        optimistic_by_length: Those with the highest upper confidence bounds, for exploration.
        best_by_neighbor: For insertion after a token, and then before it: the sorted hashes of
            such tokens, the best entry for each, and its gain as drawn from the posterior.
    """

    def __init__(
        self,
        pool: InsertionPool,
        surrogate: Surrogate,
        direction: int,
        edit_budget: int,
        rng: Generator,
    ) -> None:
        gains = direction * surrogate.weights.take(pool.columns).sum(axis=1)
        upper_bounds = gains + _UPPER_BOUND_STDS * np.sqrt(
            surrogate.variances.take(pool.columns).sum(axis=1)
        )
        self.unigram_count = np.count_nonzero(pool.lengths == 1)
        self.best_by_length: dict[int, Indices] = {}
        self.optimistic_by_length: dict[int, Indices] = {}
        for length in np.unique(pool.lengths).tolist():
            rows = np.flatnonzero(pool.lengths == length)
            best_count, optimistic_count = (
                (edit_budget + 5, _OPTIMISTIC_UNIGRAMS) if length == 1 else (3, _OPTIMISTIC_PHRASES)
            )
            self.best_by_length[length] = rows[find_top_indices(gains[rows], best_count)]
            self.optimistic_by_length[length] = rows[
                find_top_indices(upper_bounds[rows], optimistic_count)
            ]

        self.best_by_neighbor: list[tuple[Hashes, Indices, Floats]] = []
        for neighbor_hashes, entry_indices, columns in pool.adjacent_bigrams:
            draws = rng.standard_normal(len(columns), np.float32)
            sampled_gains = (
                direction * surrogate.weights[columns]
                + np.sqrt(surrogate.variances[columns]) * draws
            )
            sampled_gains += gains[entry_indices]
            rows = find_top_indices(sampled_gains, _SAMPLED_BIGRAMS)
            hashes, first_indices = np.unique(neighbor_hashes[rows], return_index=True)
            self.best_by_neighbor.append(
                (hashes, entry_indices[rows[first_indices]], sampled_gains[rows[first_indices]])
            )
