"""The surrogate's feature space: a 64-bit hash for each n-gram, and a column for each hash."""

from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

Hashes = NDArray[np.uint64]
Indices = NDArray[np.intp]


class EditKind(IntEnum):
    """The kinds of edit. Their lower-case names are stored in `Edit.kind`.

    The order matters: kinds up to `SEPARATOR` insert at a gap, the others remove a token, and
    those after `SWAPPED` replace it with a spelling that a `Transformation` proposes.
    """

    ADDED = 0
    SEPARATOR = 1
    DROPPED = 2
    SWAPPED = 3
    TYPO = 4
    LOOKALIKE = 5
    HOMOPHONE = 6
    SYNONYM = 7


# Many detectors read only the start of a text, so each range of token indices has its own factor.
POSITION_BUCKET_EDGES = np.array([48, 128, 256, 512])

# The first columns hold factors that scale an edit's effect. The n-gram weights follow them.
PADDING_COLUMN = 0  # pads a row of columns; its weight stays zero
ADDED_REPEAT_COLUMN = 1  # the effect of a further occurrence of an n-gram, relative to the first
REMOVED_REPEAT_COLUMN = 2  # the same for removing one of several occurrences
FIRST_KIND_COLUMN = 3
FIRST_POSITION_COLUMN = FIRST_KIND_COLUMN + len(EditKind)
FIRST_NGRAM_COLUMN = FIRST_POSITION_COLUMN + len(POSITION_BUCKET_EDGES) + 1

_SLOT_BITS = 22
_HASHED_COLUMN_COUNT = 1 << 20
_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)


@lru_cache(maxsize=1 << 18)
def hash_token(token: str) -> int:
    """Return the case-insensitive 64-bit hash of `token`."""
    return xxh3_64_intdigest(token.lower().encode("utf-8", "surrogatepass"))


def hash_tokens(tokens: Sequence[str]) -> Hashes:
    """Return `hash_token` of each of `tokens`, with shape (len(tokens),)."""
    return np.fromiter(map(hash_token, tokens), np.uint64, len(tokens))


def combine_hashes(first: Hashes, second: Hashes | np.uint64) -> Hashes:
    """Return the hashes of the ordered pairs (`first`, `second`), which are broadcast."""
    mixed = first * _MULTIPLIERS[0] + second
    return np.asarray((mixed ^ mixed >> 31) * _MULTIPLIERS[1])


class FeatureIndex:
    """Maps hashes to columns of the surrogate's weight vector.

    The columns are, in order: the scale factors, one for each n-gram in `known_hashes`, hash
    buckets for unknown n-grams, and hash buckets for residuals. A residual is an effect that
    n-grams do not explain, such as that of one edit on one item.
    """

    def __init__(self, known_hashes: Hashes) -> None:
        self._hashes = np.concatenate([np.zeros(FIRST_NGRAM_COLUMN, np.uint64), known_hashes])
        self._columns_by_slot = np.zeros(1 << _SLOT_BITS, np.int32)
        # On a slot collision the earlier n-gram wins, and unigrams come first.
        self._columns_by_slot[_get_slots(known_hashes)[::-1]] = np.arange(
            FIRST_NGRAM_COLUMN, len(self._hashes)
        )[::-1]
        self.first_unknown_column = len(self._hashes)
        self.first_residual_column = self.first_unknown_column + _HASHED_COLUMN_COUNT
        self.column_count = self.first_residual_column + _HASHED_COLUMN_COUNT

    def get_ngram_columns(self, hashes: Hashes) -> Indices:
        """Return the column of each n-gram in `hashes`, in the same shape."""
        slots = _get_slots(hashes)
        columns = self._columns_by_slot.take(slots)
        return np.where(
            self._hashes.take(columns) == hashes,
            columns,
            self.first_unknown_column + slots % _HASHED_COLUMN_COUNT,
        )

    def get_residual_columns(self, hashes: Hashes) -> Indices:
        """Return the residual column of each of `hashes`, in the same shape."""
        return self.first_residual_column + _get_slots(hashes) % _HASHED_COLUMN_COUNT


def _get_slots(hashes: Hashes) -> Indices:
    return (hashes >> (64 - _SLOT_BITS)).view(np.intp)
