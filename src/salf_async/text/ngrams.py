"""Tf-idf of word and character n-grams, hashed with array operations over many texts at once.

A token is a word, a Han character or a punctuation mark, so token n-grams are word n-grams in
English and character n-grams in Chinese. Character n-grams within words keep the vector of a
misspelled word close to that of the correct one.
"""

import functools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse

from salf_async.text.normalization import normalize_to_code_points

SparseMatrix = Any  # a scipy.sparse.csr_array of float32
Hashes = NDArray[np.uint32]
Analyzer = Callable[[Sequence[str]], Iterator[Hashes]]  # yields the n-gram keys of a chunk of texts

_BUCKET_BITS = 22
# A key packs a row and a bucket into 32 bits, which sort twice as fast as 64.
_MAX_CHUNK_ROWS = 2 ** (32 - _BUCKET_BITS) - 1
_MAX_CHUNK_CHARACTERS = 120_000  # keeps a chunk's arrays in the CPU cache
_FILE_NAME = "ngrams.safetensors"
_MAX_TOKEN_NGRAM_LENGTH = 3
_LOG_RATIO_OFFSET = 0.5  # the weight factor of an n-gram that is equally frequent in both classes
_PRIOR_PAIR_COUNT = 2  # pseudo-counts that smooth an n-gram's retention rate towards the mean
_PAIR_BATCH_SIZE = 1000

# An encoded character is its lower-case code point, with its class in the top two bits.
_SPACE, _SINGLE_CHARACTER_TOKEN, _LETTER, _UNKNOWN = 0, 1 << 30, 1 << 31, 0xFFFFFFFF
_UPPER_CASE = 1 << 29  # a flag that only `generate_character_keys` uses
_MULTIPLIER = np.uint32(0x9E3779B1)


def generate_token_keys(texts: Sequence[str]) -> Iterator[Hashes]:
    """Yield the keys of token n-grams and of 4-grams within words, in one array for each kind."""
    code_points, lengths = normalize_to_code_points([f" {text} " for text in texts])
    characters = _encode_characters(code_points, _encode_character)
    rows = (np.arange(len(texts), dtype=np.uint32) << _BUCKET_BITS).repeat(lengths)
    is_letter = characters >= _LETTER
    continues_word = is_letter[1:] & is_letter[:-1]
    token_starts = np.flatnonzero((characters[1:] != _SPACE) & ~continues_word) + 1

    # A token's hash is the sum of its characters' hashes, each mixed with the two before it.
    mixed = _mix_bits(characters)
    for _ in range(2):
        mixed[1:] += _mix_bits(mixed[:-1]) * continues_word
    tokens = np.add.reduceat(mixed, token_starts, dtype=np.uint32)
    token_rows = rows.take(token_starts)
    ngrams = _mix_bits(tokens)
    yield _pack_keys(token_rows, ngrams)
    for n in range(1, _MAX_TOKEN_NGRAM_LENGTH):
        ngrams = _mix_bits(ngrams[:-1] * _MULTIPLIER + tokens[n:])
        yield _pack_keys(token_rows[n:], ngrams)[token_rows[n:] == token_rows[:-n]]

    # Character 4-grams within words. The first and the last character may be a word boundary.
    window_starts = np.flatnonzero(continues_word[1:-1])
    letters = characters * is_letter
    ngrams = letters.take(window_starts)
    for offset in range(1, 4):
        ngrams = ngrams * _MULTIPLIER + letters[offset:].take(window_starts)
    yield _pack_keys(rows.take(window_starts), _mix_bits(ngrams))


def generate_character_keys(texts: Sequence[str]) -> Iterator[Hashes]:
    """Yield the keys of character n-grams that ignore punctuation, in one array for each kind.

    They are 4-grams of letters and digits, which may span words, and 1-grams and 2-grams of wide
    characters, such as Han.
    """
    code_points, lengths = normalize_to_code_points([f" {text} " for text in texts])
    characters = _encode_characters(code_points, _encode_alphanumeric)
    rows = (np.arange(len(texts), dtype=np.uint32) << _BUCKET_BITS).repeat(lengths)
    is_letter, is_upper = characters >= _LETTER, characters & _UPPER_CASE != 0
    characters &= ~np.uint32(_UPPER_CASE)

    # Separators are removed first, so that one inserted between wide characters changes nothing.
    offsets = np.flatnonzero(characters)
    is_wide, kept, kept_rows = ~is_letter[offsets], characters[offsets], rows[offsets]
    yield _pack_keys(kept_rows, _mix_bits(kept))[is_wide]
    is_pair = (is_wide[1:] | is_wide[:-1]) & (kept_rows[1:] == kept_rows[:-1])
    yield _pack_keys(kept_rows[1:], _mix_bits(_mix_bits(kept[:-1]) + kept[1:]))[is_pair]

    # Each run of non-letters becomes one space, and one is inserted in a hashtag such as #OldMill.
    repeats = is_letter.astype(np.intp)
    repeats[1:] |= is_letter[:-1]
    repeats[lengths.cumsum() - lengths] = 1
    is_lower = is_letter & ~is_upper
    repeats[2:-1] += is_lower[:-3] & is_lower[1:-2] & is_upper[2:-1] & is_lower[3:]
    letters, rows = (characters * is_letter).repeat(repeats), rows.repeat(repeats)
    letters[repeats.cumsum()[repeats == 2] - 2] = _SPACE
    ngrams = letters[:-3]
    for offset in range(1, 4):
        ngrams = ngrams * _MULTIPLIER + letters[offset : offset + len(ngrams)]
    yield _pack_keys(rows[3:], _mix_bits(ngrams))[rows[3:] == rows[:-3]]


@dataclass(frozen=True)
class NgramVectorizer:
    """A fitted, hashed tf-idf vectorizer.

    Attributes:
        buckets: The hash bucket of each column in ascending order, with shape (n_features,).
        idf: The weight of each column, with shape (n_features,).
        analyzer: Extracts the n-grams. `save` does not store it.
    """

    buckets: NDArray[np.int32]
    idf: NDArray[np.float32]
    analyzer: Analyzer = generate_token_keys

    @classmethod
    def fit(
        cls,
        texts: Sequence[str],
        groups: Sequence[str] | None = None,
        labels: Sequence[int] | None = None,
        *,
        analyzer: Analyzer = generate_token_keys,
        keep_rare: bool = False,
    ) -> Self:
        """Learn the columns and their weights.

        Args:
            texts: The training texts.
            groups: A group id for each text. The texts of one group and label, such as an item
                and its rewrites, count as one document.
            labels: 0 for real or 1 for fake, for each text. If given, the weights are scaled by
                each n-gram's log-count ratio between the classes, as in NB-SVM.
            analyzer: Extracts the n-grams.
            keep_rare: Whether a large corpus keeps the n-grams that occur in only one document.
        """
        documents: dict[tuple[object, int], list[str]] = {}
        for index, text in enumerate(texts):
            key = index if groups is None else groups[index], 0 if labels is None else labels[index]
            documents.setdefault(key, []).append(text)
        counts_by_class = np.zeros((2, 2**_BUCKET_BITS), np.int32)
        for label, class_counts in enumerate(counts_by_class):
            class_texts = [" ".join(group) for key, group in documents.items() if key[1] == label]
            for chunk in iterate_chunks(class_texts):
                np.add.at(class_counts, _count_ngrams(chunk, analyzer)[1], np.int32(1))
        # An n-gram of a single document does not generalise, so only a small corpus keeps it.
        min_count = 2 if len(documents) >= 100 and not keep_rare else 1
        buckets = np.flatnonzero(counts_by_class[0] + counts_by_class[1] >= min_count)
        counts = counts_by_class[:, buckets]
        idf = np.log((1 + len(documents)) / (1 + counts.sum(0))) + 1
        if labels is not None:
            # Scaling precedes smoothing, or all rare n-grams would point to the smaller class.
            class_totals = counts.sum(1, keepdims=True) + 1
            real, fake = np.log1p(counts * (class_totals.mean() / class_totals))
            idf *= np.abs(fake - real) + _LOG_RATIO_OFFSET
        return cls(buckets.astype(np.int32), idf.astype(np.float32), analyzer)

    def reweight_by_retention(self, originals: Sequence[str], rewrites: Sequence[str]) -> Self:
        """Return a vectorizer that gives less weight to the n-grams that rewriting changes.

        Each weight is multiplied by the n-gram's retention rate: the number of pairs in which both
        texts contain it, divided by the number in which either does.

        Args:
            originals: The texts before rewriting.
            rewrites: The rewrite of each original, in the same order.
        """
        both_counts, either_counts = np.zeros((2, len(self.idf)))
        for start in range(0, len(originals), _PAIR_BATCH_SIZE):
            batch = slice(start, start + _PAIR_BATCH_SIZE)
            counts = (
                self.transform(originals[batch]).sign() + self.transform(rewrites[batch]).sign()
            )
            both_counts += np.bincount(counts.indices[counts.data == 2], minlength=len(both_counts))
            either_counts += np.bincount(counts.indices, minlength=len(both_counts))
        mean_rate = (both_counts.sum() + 1) / (either_counts.sum() + 1)
        rates = (both_counts + _PRIOR_PAIR_COUNT * mean_rate) / (either_counts + _PRIOR_PAIR_COUNT)
        return replace(self, idf=(self.idf * rates).astype(np.float32))

    def transform(self, texts: Sequence[str]) -> SparseMatrix:
        """Return a matrix with shape (len(texts), n_features), whose non-zero rows have norm 1."""
        # These buffers grow in place, whereas stacking the chunks would hold the matrix twice.
        values, columns, row_sizes = bytearray(), bytearray(), [np.zeros(1, np.int32)]
        for block in self.transform_chunks(texts):
            values.extend(block.data)
            columns.extend(block.indices)
            row_sizes.append(np.diff(block.indptr))
        row_starts = np.concatenate(row_sizes).cumsum(
            dtype=np.int32 if len(values) < 2**33 else np.int64
        )
        arrays = np.frombuffer(values, np.float32), np.frombuffer(columns, np.int32), row_starts
        return sparse.csr_array(arrays, (len(texts), len(self.idf)))

    def transform_chunks(self, texts: Sequence[str]) -> Iterator[SparseMatrix]:
        """Yield the rows of `transform(texts)` in consecutive blocks of bounded size."""
        for chunk in iterate_chunks(texts):
            rows, buckets, counts = _count_ngrams(chunk, self.analyzer)
            columns = self._columns_by_bucket.take(buckets)
            known = np.flatnonzero(columns >= 0)
            columns, rows = columns.take(known), rows.take(known)
            values = (np.log(counts.take(known), dtype=np.float32) + 1) * self.idf.take(columns)
            row_starts = rows.searchsorted(np.arange(len(chunk) + 1, dtype=rows.dtype))
            row_sizes = np.diff(row_starts)
            norms = np.sqrt(np.add.reduceat(values * values, row_starts[:-1][row_sizes > 0]))
            values /= norms.repeat(row_sizes[row_sizes > 0])
            shape = len(chunk), len(self.idf)
            yield sparse.csr_array((values, columns, row_starts.astype(np.int32)), shape)

    @functools.cached_property
    def _columns_by_bucket(self) -> NDArray[np.int32]:
        columns = np.full(2**_BUCKET_BITS, -1, np.int32)
        columns[self.buckets] = np.arange(len(self.buckets))
        return columns

    def save(self, directory: Path) -> None:
        """Write the vectorizer into the existing `directory`."""
        save_file({"buckets": self.buckets, "idf": self.idf}, directory / _FILE_NAME)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the vectorizer that `save` wrote into `directory`."""
        return cls(**load_file(directory / _FILE_NAME))


def iterate_chunks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield consecutive, non-empty slices of `texts` with bounded row and character counts."""
    ends = np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()
    start = 0
    while start < len(texts):
        stop = min(
            int(ends.searchsorted(ends[start] + _MAX_CHUNK_CHARACTERS, "right")),
            start + _MAX_CHUNK_ROWS,
        )
        yield texts[start:stop]
        start = stop


def _count_ngrams(
    texts: Sequence[str], analyzer: Analyzer
) -> tuple[Hashes, Hashes, NDArray[np.intp]]:
    """Return the row, bucket and count of each distinct n-gram of each text, in sorted order."""
    keys = np.concatenate(list(analyzer(texts)))
    keys.sort()
    is_boundary = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_boundary[1:-1])
    boundaries = np.flatnonzero(is_boundary)
    keys = keys.take(boundaries[:-1])
    return keys >> _BUCKET_BITS, keys & (2**_BUCKET_BITS - 1), np.diff(boundaries)


def _pack_keys(shifted_rows: NDArray[Any], ngrams: Hashes) -> Hashes:
    return np.asarray(shifted_rows | ngrams >> (32 - _BUCKET_BITS))


def _mix_bits(values: Hashes) -> Hashes:
    """Diffuse every bit into the others, especially the high ones. Zero maps to zero."""
    values = values * _MULTIPLIER
    values ^= values >> 15
    values *= np.uint32(0x85EBCA6B)
    return values


def _encode_characters(code_points: Hashes, encode: Callable[[str], int]) -> Hashes:
    table = _get_encoding_table(encode)
    characters = table.take(code_points)
    if len(unknown := np.unique(code_points[characters == _UNKNOWN])):
        table[unknown] = [encode(chr(code_point)) for code_point in unknown.tolist()]
        characters = table.take(code_points)
    return characters


@functools.cache
def _get_encoding_table(_encode: Callable[[str], int]) -> Hashes:
    """Return the table, filled on demand, that caches the results of `_encode`."""
    return np.full(0x110000, _UNKNOWN, np.uint32)


def _encode_character(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace() or category == "Cc":
        return _SPACE
    # Wide characters belong to scripts that put no space between words.
    is_letter = category[0] in "LNM" and unicodedata.east_asian_width(character) != "W"
    return (_LETTER if is_letter else _SINGLE_CHARACTER_TOKEN) | ord(character.lower()[0])


def _encode_alphanumeric(character: str) -> int:
    if unicodedata.category(character)[0] not in "LNM":
        return _SPACE
    return _encode_character(character) | _UPPER_CASE * character.isupper()
