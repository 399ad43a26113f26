"""One text under attack: its tokens, its features, and the positions that edits may change."""

from collections.abc import Sequence

import numpy as np

from salf_async.items import Item, get_prompt_language
from salf_async.probes.aimed.features import (
    FIRST_POSITION_COLUMN,
    POSITION_BUCKET_EDGES,
    EditKind,
    FeatureIndex,
    combine_hashes,
    hash_token,
    hash_tokens,
)
from salf_async.probes.languages import is_language_supported
from salf_async.protocols import Edit
from salf_async.text.edits import TOKEN, WORD, WORD_CHARACTER
from salf_async.text.protected_tokens import (
    extract_protected_tokens,
    find_protected_spans,
    is_protected_token,
)

_FILLER_WORD_LIST = """
a an the that also just very really quite rather so then well even still yet already now indeed
actually simply basically literally certainly definitely totally absolutely too oh please anyway
however moreover furthermore meanwhile besides and of
的 地 得 了 着 过 啊 吧 呢 呀 哦 嘛 啦 哈 哇 噢 唉 之 所 也 都 就 又 还 很 太 挺 而 且 并 却 则
个 请
"""
_FILLER_WORDS = frozenset(_FILLER_WORD_LIST.split())
_CONTEXT_CHARACTERS = 16  # on each side of an edit, within which it could form a word or a number
_BOUNDARY_HASH = np.ones(1, np.uint64)


class TokenizedText:
    """The text of `item` as n tokens and n + 1 gaps, with their columns in `feature_index`.

    Attributes:
        item_hash: Identifies the item in the hashes of its residual features.
        is_space_delimited: Whether words are separated by spaces, which they are not in Chinese.
        starts: The start offset of each token in `text`, with shape (n,).
        ends: The end offset of each token, with shape (n,).
        is_gap_open: Whether an insertion is allowed at each gap, with shape (n + 1,).
        replaceable_indices: The tokens that are not protected.
        deletable_indices: The punctuation marks and filler words that may be deleted.
        padded_hashes: The token hashes between two boundary markers, with shape (n + 2,).
        unigram_columns: The column of each token, with shape (n,).
        bigram_columns: The column of the bigram across each gap, with shape (n + 1,).
        present_columns: The sorted, distinct unigram and bigram columns.
        unigram_fractions: 1 divided by each unigram's count in the text, with shape (n,).
        bigram_fractions: The same for each bigram, with shape (n + 1,).
        position_columns: The column of each gap's position factor, with shape (n + 1,).
    """

    def __init__(self, item: Item, feature_index: FeatureIndex) -> None:
        self.text, self.feature_index = item.text, feature_index
        self.item_hash = np.uint64(hash_token(item.stable_id))
        self.is_space_delimited = get_prompt_language(item.text) == "en"
        self.is_language_supported = is_language_supported(item)
        matches = list(TOKEN.finditer(item.text))
        self.tokens = [match[0] for match in matches]
        self.token_count = len(matches)
        self.starts, self.ends = np.array([m.span() for m in matches], np.intp).reshape(-1, 2).T
        self._find_editable_positions()

        self.padded_hashes = np.concatenate(
            [_BOUNDARY_HASH, hash_tokens(self.tokens), _BOUNDARY_HASH]
        )
        self.unigram_columns = feature_index.get_ngram_columns(self.padded_hashes[1:-1])
        self.bigram_columns = feature_index.get_ngram_columns(
            combine_hashes(self.padded_hashes[:-1], self.padded_hashes[1:])
        )
        columns = np.concatenate([self.unigram_columns, self.bigram_columns])
        self.present_columns, inverse, counts = np.unique(
            columns, return_inverse=True, return_counts=True
        )
        # The occurrences of a repeated n-gram share the effect of its presence equally.
        self.unigram_fractions, self.bigram_fractions = np.split(
            1 / counts[inverse], [self.token_count]
        )
        self.position_columns = FIRST_POSITION_COLUMN + POSITION_BUCKET_EDGES.searchsorted(
            np.arange(self.token_count + 1), "right"
        )

    def _find_editable_positions(self) -> None:
        is_protected = np.fromiter(map(is_protected_token, self.tokens), bool, self.token_count)
        self.is_gap_open = np.ones(self.token_count + 1, bool)
        if self.is_space_delimited:
            self.is_gap_open[1:-1] = self.starts[1:] > self.ends[:-1]
        for start, end in find_protected_spans(self.text):
            first, last = self.ends.searchsorted(start, "right"), self.starts.searchsorted(end)
            is_protected[first:last] = True
            self.is_gap_open[first + 1 : last + (end > len(self.text))] = False
        self.is_gap_open[1:-1] &= ~(is_protected[1:] & is_protected[:-1])
        self.replaceable_indices = np.flatnonzero(~is_protected)

        is_punctuation = np.array([not token[0].isalnum() for token in self.tokens], bool)
        is_filler = np.array([token.lower() in _FILLER_WORDS for token in self.tokens], bool)
        is_deletable = (is_punctuation & (self.is_gap_open[:-1] | self.is_gap_open[1:])) | (
            is_filler & self.is_gap_open[:-1]
        )
        is_deletable[1:-1] &= ~(is_protected[:-2] & is_protected[2:])
        self.deletable_indices = np.flatnonzero(
            is_deletable & ~is_protected & (self.token_count > 1)
        )

    def create_edits(
        self, kind: EditKind, position: int, tokens: Sequence[str]
    ) -> tuple[Edit, ...]:
        """Return the edits of one perturbation, with the spaces that its neighbours require.

        Args:
            kind: The kind of every edit.
            position: The index of the gap for an insertion, and otherwise of the token.
            tokens: The new tokens, one for each edit. It is ignored for a deletion.
        """
        text = self.text
        start = self.starts.item(position) if position < self.token_count else self.ends.item(-1)
        end = start if kind <= EditKind.SEPARATOR else self.ends.item(position)
        before, after = text[start - 1 : start], text[end : end + 1]
        if kind == EditKind.DROPPED:
            follows_word = before.strip() and WORD.match(self.tokens[position - 1])
            new_texts = [" " if follows_word and WORD_CHARACTER.match(after) else ""]
            end += after == " " and not before.strip()
        elif kind > EditKind.SWAPPED:
            new_texts = list(tokens)
        else:
            new_texts = [" " * token[0].isspace() + token.strip() for token in tokens]
            new_texts[0] = " " * self._needs_space(tokens[0], before) + new_texts[0].strip()
            new_texts[-1] += " " * self._needs_space(tokens[-1], after)
        return tuple(Edit(kind.name.lower(), start, end, text[start:end], new) for new in new_texts)

    def _needs_space(self, token: str, neighbor: str) -> bool:
        """Return whether an inserted `token` must be separated from the character `neighbor`."""
        return bool(neighbor.strip()) and bool(self.is_space_delimited or WORD.match(token.strip()))

    def get_context(self, edits: Sequence[Edit], width: int) -> tuple[str, str]:
        """Return the text within `width` characters of one perturbation, before and after it."""
        start, end = edits[0].start, edits[0].end
        left, right = self.text[max(start - width, 0) : start], self.text[end : end + width]
        return left + edits[0].old + right, left + "".join(edit.new for edit in edits) + right

    def preserves_protected_tokens(self, edits: Sequence[Edit]) -> bool:
        """Return whether the `edits` of one perturbation add and remove no protected token."""
        before, after = self.get_context(edits, _CONTEXT_CHARACTERS)
        return extract_protected_tokens(before) == extract_protected_tokens(after)
