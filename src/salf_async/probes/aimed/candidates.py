"""Preselect the few hundred perturbations of one text that the surrogate ranks in a round."""

from typing import Any

import numpy as np
from numpy.random import Generator

from salf_async.probes.aimed.features import (
    REMOVED_REPEAT_COLUMN,
    EditKind,
    Indices,
    combine_hashes,
)
from salf_async.probes.aimed.insertion_candidates import (
    InsertionPool,
    InsertionShortlist,
    find_top_indices,
)
from salf_async.probes.aimed.surrogate import RESIDUAL_STD, Surrogate
from salf_async.probes.aimed.tokenized_text import TokenizedText
from salf_async.probes.aimed.transformations import Transformation
from salf_async.protocols import Floats

NO_ENTRY = -1  # the pool index of a candidate that inserts nothing from the pool
_SAMPLED_UNIGRAMS, _SAMPLED_PHRASES = 12, 2  # optimistic entries, drawn anew for each item
_REPEATED_UNIGRAMS = 3  # the best unigrams, which are also inserted several times in a row
_RANDOM_TOKENS = 12  # tokens to replace, and tokens to insert, regardless of the surrogate
_TIE_BREAK_STD = 0.03  # noise that varies the choice among equally good gaps


class CandidateGenerator:
    """Generates the candidate perturbations of `text` for one round.

    Attributes:
        replacement_tokens: After `generate_candidates`, the new token of each replacement by the
            transformation. Those candidates come first, in the same order.
    """

    def __init__(
        self,
        text: TokenizedText,
        surrogate: Surrogate,
        direction: int,
        edit_budget: int,
        rng: Generator,
    ) -> None:
        self.text, self.surrogate, self.direction = text, surrogate, direction
        self.replacement_tokens: list[str] = []
        self._edit_budget, self._rng = edit_budget, rng
        self._blocks: list[Indices] = []
        weights = surrogate.weights
        self._position_factors = weights[text.position_columns]
        # The gain of splitting the bigram across each gap.
        self._split_gains = self._predict_removal_gains(text.bigram_columns, text.bigram_fractions)
        gains = self._predict_removal_gains(text.unigram_columns, text.unigram_fractions)
        gains += self._split_gains[:-1] + self._split_gains[1:]
        gains += weights[
            surrogate.feature_index.get_residual_columns(
                combine_hashes(text.padded_hashes[1:-1], text.item_hash)
            )
        ]
        stds = np.sqrt(surrogate.variances[text.unigram_columns] + RESIDUAL_STD**2)
        draws = np.abs(rng.standard_normal(text.token_count))
        # An optimistic sample of the gain of removing each token.
        self._token_importances = (gains + stds * draws) * self._position_factors[:-1]

    def _predict_removal_gains(self, columns: Indices, fractions: Floats) -> Floats:
        weights = self.surrogate.weights
        return np.asarray(
            -self.direction
            * weights[columns]
            * (fractions + weights[REMOVED_REPEAT_COLUMN] * (1 - fractions))
        )

    def generate_candidates(
        self,
        transformation: Transformation,
        pool: InsertionPool,
        shortlist: InsertionShortlist | None,
    ) -> Indices:
        """Return the candidates of the kinds that `transformation` allows. Call it only once.

        Args:
            transformation: The source of replacements.
            pool: The n-grams that may be inserted.
            shortlist: The best entries of `pool` for this direction, or None to insert nothing.

        Returns:
            An array with shape (4, n_candidates). Its rows are the position (the index of a gap
            or a token), the `EditKind`, the index in `pool` or `NO_ENTRY`, and the repeat count.
        """
        self._add_replacements(transformation)
        deletable = self.text.deletable_indices
        deletable = deletable[
            find_top_indices(self._token_importances[deletable], self._edit_budget)
        ]
        if self.text.is_language_supported:
            self._add_candidates(deletable, EditKind.DROPPED, NO_ENTRY)
        if shortlist and self.text.is_language_supported:
            self._add_candidates(deletable[:, None], EditKind.SWAPPED, shortlist.best_by_length[1])
            self._add_insertions(shortlist)
            self._add_bigram_insertions(shortlist)
        table = np.hstack(self._blocks)
        _, kinds, entry_indices, repeat_counts = table
        if shortlist:
            is_separator = pool.is_punctuation[entry_indices] & (repeat_counts == 1)
            kinds[(kinds == EditKind.ADDED) & is_separator] = EditKind.SEPARATOR
        is_allowed = np.array([kind in transformation.kinds for kind in EditKind])
        return table[:, is_allowed[kinds]]

    def _add_candidates(
        self, positions: Any, kinds: Any, entry_indices: Any, repeat_count: int = 1
    ) -> None:
        """Add one candidate for each element of the broadcast arguments."""
        block = np.empty((4, *np.broadcast(positions, entry_indices).shape), np.intp)
        block[0], block[1], block[2], block[3] = positions, kinds, entry_indices, repeat_count
        self._blocks.append(block.reshape(4, -1))

    def _add_replacements(self, transformation: Transformation) -> None:
        replaceable = self.text.replaceable_indices
        positions, kinds = [], []
        token_count = self._edit_budget + transformation.extra_token_count
        important = replaceable[find_top_indices(self._token_importances[replaceable], token_count)]
        sampled = self._rng.permutation(replaceable)[:_RANDOM_TOKENS]
        for token_index in np.union1d(important, sampled).tolist():
            for kind, token in transformation.get_replacements(self.text, token_index):
                positions.append(token_index)
                kinds.append(kind)
                self.replacement_tokens.append(token)
        self._add_candidates(positions, kinds, NO_ENTRY)

    def _add_insertions(self, shortlist: InsertionShortlist) -> None:
        """Insert at both ends, and at gaps whose bigram supports the current prediction."""
        text, rng = self.text, self._rng
        gap_scores = (1 + self._split_gains) * self._position_factors
        gap_scores = gap_scores + _TIE_BREAK_STD * rng.standard_normal(text.token_count + 1)
        gaps = np.flatnonzero(text.is_gap_open)
        gaps = np.concatenate(
            [gaps[[0, -1]], gaps[find_top_indices(gap_scores[gaps], self._edit_budget + 1)]]
        )
        entry_indices = [rng.integers(shortlist.unigram_count, size=_RANDOM_TOKENS)]
        for length, optimistic in shortlist.optimistic_by_length.items():
            if length <= self._edit_budget:
                sampled = rng.integers(
                    len(optimistic), size=_SAMPLED_PHRASES if length > 1 else _SAMPLED_UNIGRAMS
                )
                entry_indices += [shortlist.best_by_length[length], optimistic[sampled]]
        self._add_candidates(gaps[:, None], EditKind.ADDED, np.concatenate(entry_indices))
        for repeat_count in sorted({2, 3, self._edit_budget}):
            if 1 < repeat_count <= self._edit_budget:
                unigrams = shortlist.best_by_length[1][:_REPEATED_UNIGRAMS]
                self._add_candidates(gaps[:3, None], EditKind.ADDED, unigrams, repeat_count)

    def _add_bigram_insertions(self, shortlist: InsertionShortlist) -> None:
        """Insert tokens that form a heavily weighted bigram with an existing token."""
        text = self.text
        for side, (hashes, entry_indices, gains) in enumerate(shortlist.best_by_neighbor):
            if len(hashes):
                neighbor_hashes = text.padded_hashes[side : side + text.token_count + 1]
                rows = np.minimum(hashes.searchsorted(neighbor_hashes), len(hashes) - 1)
                gaps = np.flatnonzero((hashes[rows] == neighbor_hashes) & text.is_gap_open)
                scores = (gains[rows[gaps]] + self._split_gains[gaps]) * self._position_factors[
                    gaps
                ]
                gaps = gaps[find_top_indices(scores, 2 * self._edit_budget)]
                self._add_candidates(gaps, EditKind.ADDED, entry_indices[rows[gaps]])
