"""The token n-grams that several labelled texts share."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import regex
from scipy import sparse

from salf_async.items import Item
from salf_async.probes.aimed.features import Hashes, Indices, combine_hashes, hash_tokens
from salf_async.probes.languages import SUPPORTED_LANGUAGES, is_language_supported
from salf_async.text.edits import TOKEN, UNSPACED_CHARACTERS

MAX_NGRAM_LENGTH = 5  # tokens
_MAX_WEIGHTED_LENGTH = 3  # longer n-grams may be inserted, but have no prior weight

_SPACED_TOKEN = regex.compile(rf"\s?(?:{TOKEN.pattern})", TOKEN.flags)
# In English and Chinese, marks are mostly decorative (as in emoji), so they are read separately.
_SPACED_TOKEN_WITHOUT_MARKS = re.compile(rf"\s?(?:[^\W_{UNSPACED_CHARACTERS}]+|\S)")
_MAX_TEXT_CHARACTERS = 4000
_MAX_CORPUS_TOKENS = 1_500_000


class NgramCorpus:
    """The n-grams of `items`, which are read in order up to a token limit.

    Attributes:
        is_fake: The label of each text that was read, with shape (n_texts,).
        spellings: The distinct tokens, each with its preceding white space, if any.
        is_language_supported: Whether at least half of a spelling's occurrences are in English or
            Chinese texts, with shape (n_spellings,).
        token_ids: The concatenated texts as indices into `spellings`, with shape (n_tokens,).
        token_hashes: The hashes of the same tokens, with shape (n_tokens,).
        ngram_hashes: The n-grams, sorted by length and then by hash, with shape (n_ngrams,).
        ngram_starts: Each n-gram's first occurrence in `token_ids`, with shape (n_ngrams,).
        ngram_lengths: Each n-gram's length in tokens, with shape (n_ngrams,).
        counts: A sparse matrix of occurrences, with shape (n_texts, n_weighted). Its columns are
            the n-grams of up to three tokens.
    """

    def __init__(self, items: Sequence[Item]) -> None:
        ids_by_spelling: dict[str, int] = defaultdict(count().__next__)
        token_ids: list[int] = []
        token_counts, support_flags = [], []
        for item in items:
            is_supported = item.language_prior in SUPPORTED_LANGUAGES or is_language_supported(item)
            support_flags.append(is_supported)
            pattern = _SPACED_TOKEN_WITHOUT_MARKS if is_supported else _SPACED_TOKEN
            tokens = pattern.findall(item.text[:_MAX_TEXT_CHARACTERS])
            token_ids += map(ids_by_spelling.__getitem__, tokens)
            token_counts.append(len(tokens))
            if len(token_ids) > _MAX_CORPUS_TOKENS:
                break
        self.is_fake = np.array([bool(item.label) for item in items[: len(token_counts)]], bool)
        self.spellings = list(ids_by_spelling)
        self.token_ids = np.array(token_ids, np.int32)
        self.token_hashes = hash_tokens([token.strip() for token in self.spellings])[self.token_ids]
        signs = np.repeat(np.where(support_flags, 1, -1), token_counts)
        self.is_language_supported = np.bincount(self.token_ids, signs, len(self.spellings)) >= 0

        hashes, starts, counts = self._count_ngrams(
            np.repeat(np.arange(len(token_counts)), token_counts)
        )
        self.ngram_hashes, self.ngram_starts = np.concatenate(hashes), np.concatenate(starts)
        self.ngram_lengths = np.repeat(
            np.arange(1, MAX_NGRAM_LENGTH + 1), [len(group) for group in hashes]
        )
        self.counts = sparse.vstack(counts[:_MAX_WEIGHTED_LENGTH]).T.tocsr()

    def _count_ngrams(self, text_indices: Indices) -> tuple[list[Hashes], list[Indices], list[Any]]:
        """Return hashes, first starts and counts by length. Only frequent n-grams are extended."""
        hashes_by_length, starts_by_length, counts_by_length = [], [], []
        hashes, starts = self.token_hashes, np.arange(len(text_indices))
        text_indices = np.append(text_indices, -1)
        for length in range(1, MAX_NGRAM_LENGTH + 1):
            unique_hashes, inverse = np.unique(hashes, return_inverse=True)
            first_starts = np.empty(len(unique_hashes), np.intp)
            first_starts[inverse[::-1]] = starts[::-1]
            ones, shape = np.ones(len(inverse), np.float32), (len(unique_hashes), len(self.is_fake))
            counts = sparse.csr_array((ones, (inverse, text_indices[starts])), shape)
            if length == 1 and len(self.is_fake) < 100:
                min_text_count = 1
            else:
                min_text_count = 2 if length < _MAX_WEIGHTED_LENGTH else 3
            is_frequent = np.diff(counts.indptr) >= min_text_count
            hashes_by_length.append(unique_hashes[is_frequent])
            starts_by_length.append(first_starts[is_frequent])
            counts_by_length.append(counts[is_frequent])
            is_extended = is_frequent[inverse] & (
                text_indices[starts + length] == text_indices[starts]
            )
            starts = starts[is_extended]
            hashes = combine_hashes(hashes[is_extended], self.token_hashes[starts + length])
        return hashes_by_length, starts_by_length, counts_by_length
