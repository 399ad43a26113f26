"""Predict each candidate's gain with the surrogate, and combine candidates into plans."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from salf_async.probes.aimed.candidates import NO_ENTRY, CandidateGenerator
from salf_async.probes.aimed.features import (
    ADDED_REPEAT_COLUMN,
    FIRST_KIND_COLUMN,
    REMOVED_REPEAT_COLUMN,
    EditKind,
    Hashes,
    Indices,
    combine_hashes,
    hash_tokens,
)
from salf_async.probes.aimed.insertion_candidates import ENTRY_COLUMN_COUNT, InsertionPool
from salf_async.protocols import Edit, Floats
from salf_async.text.edits import WORD

ConflictKeys = frozenset[int | str]
# The repeat factor of each n-gram that a candidate changes. It adds those of its pool entry and
# two bigrams with its neighbours, and removes two bigrams and a unigram.
_REPEAT_COLUMNS = np.repeat(
    [ADDED_REPEAT_COLUMN, REMOVED_REPEAT_COLUMN], [ENTRY_COLUMN_COUNT + 2, 3]
)


@dataclass(frozen=True, slots=True, eq=False)
class Perturbation:
    """One or more edits at one position, with the surrogate's prediction for them.

    Attributes:
        key: A hash of the position, the kind and the new tokens, which is stable across rounds.
        edits: The edits, each of which costs one unit of the edit budget.
        conflict_keys: The indices of the gaps that it occupies, `~index` of the token that it
            removes, and the tokens that it inserts. Perturbations of one plan share none.
        gain: The predicted reduction of the margin.
        variance: The variance of `gain`.
        columns: The weights that `gain` depends on, with shape (n_terms,).
        derivatives: The derivative of `gain` by each of those weights, with shape (n_terms,).
    """

    key: int
    edits: tuple[Edit, ...]
    conflict_keys: ConflictKeys
    gain: float
    variance: float
    columns: Indices
    derivatives: Floats


EditPlan = tuple[Perturbation, ...]


class EditPlanner:
    """The candidates of one item in one round. Only selected ones become a `Perturbation`.

    Each attribute has shape (n_candidates,).

    Args:
        generator: The source of `table`.
        table: The result of `generator.generate_candidates`.
        pool: The pool that `table` refers to.

    Attributes:
        keys: The `Perturbation.key` of each candidate.
        costs: The number of edits.
        gains: The predicted reduction of the margin.
        variances: The variance of the gain.
        is_from_pool: Whether the new tokens are an entry of `pool`.
        content_hashes: Identifies the inserted entry, or else the removed token, at any position.
        equivalence_hashes: Equal for candidates whose queries would give the same information.
    """

    def __init__(self, generator: CandidateGenerator, table: Indices, pool: InsertionPool) -> None:
        self._text, self._replacements = generator.text, generator.replacement_tokens
        self._pool = pool
        self._surrogate, self._direction = generator.surrogate, generator.direction
        self._positions, self._kinds, self._entry_indices, self._repeat_counts = table
        self._perturbation_cache: dict[int, Perturbation] = {}
        self.is_from_pool = self._entry_indices != NO_ENTRY
        self._pool_rows = np.flatnonzero(self.is_from_pool)
        self._token_indices = np.minimum(self._positions, self._text.token_count - 1)
        self.costs = np.ones(len(self._positions), np.intp)
        self.costs[self._pool_rows] = pool.lengths[self._entry_indices[self._pool_rows]]
        self.costs *= self._repeat_counts

        end_hashes = np.zeros((len(self.costs), 2), np.uint64)  # of the first and last new token
        end_hashes[: len(self._replacements)] = hash_tokens(self._replacements)[:, None]
        end_hashes[self._pool_rows] = pool.end_hashes[self._entry_indices[self._pool_rows]]
        new_text_hashes = combine_hashes(
            end_hashes[:, 0], (self._entry_indices + 1 << 8 | self._repeat_counts).view(np.uint64)
        )
        self.keys = combine_hashes(
            new_text_hashes, (self._positions * len(EditKind) + self._kinds).view(np.uint64)
        )
        self.content_hashes = content_hashes = self._text.padded_hashes[self._token_indices + 1]
        content_hashes[self._pool_rows] = new_text_hashes[self._pool_rows]
        self._predict_gains(*self._find_changed_ngrams(end_hashes), content_hashes)
        # All replacements of one token by unknown tokens are equivalent.
        is_unknown = self._columns[:, 0] >= self._surrogate.feature_index.first_unknown_column
        self.equivalence_hashes = np.where(
            is_unknown, content_hashes, combine_hashes(content_hashes, end_hashes[:, 0])
        )

    def _find_changed_ngrams(self, end_hashes: Hashes) -> tuple[Indices, Floats, Floats]:
        """Return the columns of the changed n-grams, and their changes in presence and in repeats.

        Each result has shape (n_candidates, len(_REPEAT_COLUMNS)).
        """
        text, index, positions = self._text, self._surrogate.feature_index, self._positions
        removes, inserts = self._kinds > EditKind.SEPARATOR, self._kinds != EditKind.DROPPED
        left, right = text.padded_hashes[positions], text.padded_hashes[positions + 1 + removes]
        added = np.zeros((len(positions), ENTRY_COLUMN_COUNT + 2), np.intp)
        added[: len(self._replacements), 0] = index.get_ngram_columns(
            end_hashes[: len(self._replacements), 0]
        )
        added[self._pool_rows, :ENTRY_COLUMN_COUNT] = self._pool.columns[
            self._entry_indices[self._pool_rows]
        ]
        added[:, -2] = index.get_ngram_columns(
            combine_hashes(left, np.where(inserts, end_hashes[:, 0], right))
        )
        added[:, -1] = index.get_ngram_columns(combine_hashes(end_hashes[:, 1], right)) * inserts
        present = text.present_columns
        is_present = present.take(present.searchsorted(added), mode="clip") == added

        token_indices = self._token_indices
        removed = (
            text.bigram_columns[positions],
            text.bigram_columns[token_indices + 1] * removes,
            text.unigram_columns[token_indices] * removes,
        )
        fractions = np.column_stack(
            [
                text.bigram_fractions[positions],
                text.bigram_fractions[token_indices + 1],
                text.unigram_fractions[token_indices],
            ]
        )
        presence_changes = np.hstack([~is_present, -fractions], dtype=np.float32)
        repeat_changes = np.hstack([is_present, fractions - 1], dtype=np.float32)
        repeat_changes[:, 0] += self._repeat_counts - 1
        return np.column_stack([added, *removed]), presence_changes, repeat_changes

    def _predict_gains(
        self,
        ngram_columns: Indices,
        presence_changes: Floats,
        repeat_changes: Floats,
        content_hashes: Hashes,
    ) -> None:
        """Set each gain to n-gram effect * kind factor * position factor + residuals."""
        surrogate, weights = self._surrogate, self._surrogate.weights
        signed_weights = self._direction * weights.take(ngram_columns)
        feature_changes = presence_changes + weights[_REPEAT_COLUMNS] * repeat_changes
        repeat_effects = signed_weights * repeat_changes
        ngram_effects = (signed_weights * feature_changes).sum(axis=1)
        kind_columns = FIRST_KIND_COLUMN + self._kinds
        position_columns = self._text.position_columns[self._positions]
        kind_factors, position_factors = weights[kind_columns], weights[position_columns]
        residual_columns = surrogate.feature_index.get_residual_columns(
            combine_hashes(np.stack([content_hashes, self.keys]), self._text.item_hash)
        )
        residual_factors = np.sqrt(self.costs) * position_factors
        self.gains = (
            ngram_effects * kind_factors * position_factors
            + weights[residual_columns].sum(axis=0) * residual_factors
        )

        # Each term is columns of the weight vector, and the derivative of the gain by them.
        terms = [
            (
                ngram_columns,
                feature_changes * (self._direction * kind_factors * position_factors)[:, None],
            ),
            (
                np.full(len(ngram_columns), ADDED_REPEAT_COLUMN),
                repeat_effects[:, :-3].sum(axis=1) * kind_factors * position_factors,
            ),
            (
                np.full(len(ngram_columns), REMOVED_REPEAT_COLUMN),
                repeat_effects[:, -3:].sum(axis=1) * kind_factors * position_factors,
            ),
            (kind_columns, ngram_effects * position_factors),
            (position_columns, ngram_effects * kind_factors),
            (residual_columns[0], residual_factors),
            (residual_columns[1], residual_factors),
        ]
        self._columns = np.column_stack([columns for columns, _ in terms])
        self._derivatives = np.column_stack([derivatives for _, derivatives in terms])
        self.variances = (surrogate.variances.take(self._columns) * self._derivatives**2).sum(
            axis=1
        )

    def get_conflict_keys(self, row: int) -> ConflictKeys:
        """Return the `Perturbation.conflict_keys` of the candidate with index `row`."""
        position, entry_index = self._positions.item(row), self._entry_indices.item(row)
        kind = self._kinds.item(row)
        if kind <= EditKind.SEPARATOR:
            occupied = [position]
        elif kind > EditKind.SWAPPED and self._text.is_space_delimited:
            occupied = [~position]  # adjacent words, such as those of a name, may both be replaced
        else:
            occupied = [~position, position, position + 1]
        tokens = () if entry_index == NO_ENTRY else self._pool.entries[entry_index]
        return frozenset([*occupied, *(token.strip().lower() for token in tokens)])

    def get_perturbation(self, row: int) -> Perturbation:
        """Return the candidate with index `row`, whose edits are created on first use."""
        if row not in self._perturbation_cache:
            entry_index = self._entry_indices.item(row)
            tokens = (
                self._replacements[row : row + 1]
                if entry_index == NO_ENTRY
                else self._pool.entries[entry_index]
            )
            if (repeat_count := self._repeat_counts.item(row)) > 1:
                token = tokens[0].strip()
                tokens = [
                    " " + token if self._text.is_space_delimited or WORD.match(token) else token
                ] * repeat_count
            self._perturbation_cache[row] = Perturbation(
                self.keys.item(row),
                self._text.create_edits(
                    EditKind(self._kinds.item(row)), self._positions.item(row), tokens
                ),
                self.get_conflict_keys(row),
                self.gains.item(row),
                self.variances.item(row),
                self._columns[row].copy(),
                self._derivatives[row].copy(),
            )
        return self._perturbation_cache[row]

    def build_greedy_plan(self, gains: Floats, edit_budget: int) -> EditPlan:
        """Select compatible candidates greedily by their gain per edit.

        Args:
            gains: The gains to maximise, with shape (n_candidates,). -inf excludes a candidate.
            edit_budget: The maximum number of edits.

        Returns:
            The plan, in descending order of predicted gain per edit.
        """
        order = np.argsort(-gains / self.costs, kind="stable")
        order = order[np.isfinite(gains[order])]
        ranked_rows = order[: max(np.count_nonzero(gains >= 0), 1)].tolist()
        selections = [self._select_compatible(ranked_rows, edit_budget)]
        # A long phrase may gain more than all the others together, and no longer fit after them.
        long_rows = np.flatnonzero((self.costs > edit_budget / 2) & (self.costs <= edit_budget))
        if len(long_rows) and ranked_rows:
            best_long_row = int(long_rows[gains[long_rows].argmax()])
            selections.append(self._select_compatible([best_long_row, *ranked_rows], edit_budget))
        best_rows = max(selections, key=lambda rows: gains[rows].sum())
        return tuple(
            sorted(map(self.get_perturbation, best_rows), key=lambda p: -p.gain / len(p.edits))
        )

    def build_random_plan(
        self, is_from_pool: bool, edit_budget: int, explored_hashes: set[int], rng: Generator
    ) -> EditPlan:
        """Select random single edits, regardless of the surrogate.

        Args:
            is_from_pool: Whether to select the candidates that insert a pool entry, or the others.
            edit_budget: The maximum number of edits.
            explored_hashes: The `content_hashes` to select last. The selected ones are added.
            rng: The source of the random order.
        """
        rows = np.flatnonzero((self.is_from_pool == is_from_pool) & (self.costs == 1))
        hashes, inverse = np.unique(self.content_hashes[rows], return_inverse=True)
        ranks = rng.random(len(hashes)) + [value in explored_hashes for value in hashes.tolist()]
        selected_rows = self._select_compatible(
            rows[np.argsort(ranks[inverse], kind="stable")].tolist(), edit_budget
        )
        explored_hashes.update(self.content_hashes[selected_rows].tolist())
        return tuple(map(self.get_perturbation, selected_rows))

    def _select_compatible(self, ranked_rows: list[int], edit_budget: int) -> list[int]:
        selected_rows: list[int] = []
        used_keys: set[int | str] = set()
        for row in ranked_rows:
            fits = (
                self.costs.item(row) <= edit_budget and self._positions.item(row) not in used_keys
            )
            if fits and used_keys.isdisjoint(conflict_keys := self.get_conflict_keys(row)):
                selected_rows.append(row)
                used_keys |= conflict_keys
                if not (edit_budget := edit_budget - self.costs.item(row)):
                    break
        return selected_rows
