"""Correct homophones and transposed characters in Chinese text, with a character bigram model.

A correction is made only where it raises the text's log-probability by a large margin.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from salf_async.text.homophones import get_homophone_groups
from salf_async.text.ngrams import iterate_chunks
from salf_async.text.normalization import normalize_text

CharacterIds = NDArray[np.int32]

_FILE_NAME = "spelling.safetensors"
_MIN_LOG_PROBABILITY_GAIN = 6.0
_DISCOUNT = 0.75
_PASS_COUNT = 3
# Replacements two apart share no bigram, nor do transpositions three apart, so each such set is
# corrected at once. Texts start at a multiple of both, so a result does not depend on its batch.
_ALIGNMENT = 6

# The common characters have ids from 1, which are consecutive for homophones. All others are 0.
_CODE_POINTS = np.array([0, *map(ord, "".join(get_homophone_groups()))], np.uint32)
_ID_COUNT = len(_CODE_POINTS)
_GROUP_SIZES = np.array([1, *map(len, get_homophone_groups())])
_GROUP_START_BY_ID = (_GROUP_SIZES.cumsum() - _GROUP_SIZES).repeat(_GROUP_SIZES)
_GROUP_SIZE_BY_ID = _GROUP_SIZES.repeat(_GROUP_SIZES)


@dataclass(frozen=True)
class SpellingCorrector:
    """A fitted bigram model.

    Attributes:
        pairs: Each bigram as `first_id * _ID_COUNT + second_id`, with shape (n_bigrams,).
        counts: The number of occurrences of each, with shape (n_bigrams,).
    """

    pairs: NDArray[np.int64]
    counts: NDArray[np.int32]

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self:
        """Count the character bigrams of `texts`."""
        counts = np.zeros(_ID_COUNT**2, np.int32)
        for chunk in iterate_chunks(texts):
            ids = _encode_texts([normalize_text(text) for text in chunk])[1]
            np.add.at(counts, ids[:-1] * _ID_COUNT + ids[1:], np.int32(1))
        pairs = np.flatnonzero(counts[1:]) + 1  # bigram 0 contains no Chinese character
        return cls(pairs, counts[pairs])

    def correct_texts(self, texts: Sequence[str]) -> Sequence[str]:
        """Return `texts` normalised and corrected, or unchanged if the model has no bigram."""
        if not len(self.pairs):
            return texts
        return [text for chunk in iterate_chunks(texts) for text in self._correct_chunk(chunk)]

    def _correct_chunk(self, texts: Sequence[str]) -> list[str]:
        texts = [normalize_text(text) for text in texts]
        code_points, observed, starts = _encode_texts(texts)
        corrected, indices = observed.copy(), np.flatnonzero(observed)
        bigram_starts = indices[observed[indices + 1] > 0]
        for _ in range(_PASS_COUNT):
            for phase in range(2):
                self._replace_homophones(corrected, observed, indices[indices % 2 == phase])
            for phase in range(3):
                self._transpose_characters(
                    corrected, observed, bigram_starts[bigram_starts % 3 == phase]
                )
        code_points[indices] = _CODE_POINTS[corrected[indices]]
        joined = code_points.tobytes().decode("utf-32-le", "surrogatepass")
        return [joined[start : start + len(t)] for start, t in zip(starts, texts, strict=True)]

    def _replace_homophones(
        self, corrected: CharacterIds, observed: CharacterIds, indices: NDArray[np.intp]
    ) -> None:
        log_p, original = self._log_probabilities, observed[indices]
        left, right = corrected[indices - 1], corrected[indices + 1]
        best_scores = log_p[left, original] + log_p[original, right] + _MIN_LOG_PROBABILITY_GAIN
        best_ids = original.copy()
        active = np.arange(len(indices))
        for rank in range(_GROUP_SIZE_BY_ID.max()):
            active = active[_GROUP_SIZE_BY_ID[original[active]] > rank]
            candidates = _GROUP_START_BY_ID[original[active]] + rank
            scores = log_p[left[active], candidates] + log_p[candidates, right[active]]
            is_better = scores > best_scores[active]
            best_scores[active[is_better]] = scores[is_better]
            best_ids[active[is_better]] = candidates[is_better]
        corrected[indices] = best_ids

    def _transpose_characters(
        self, corrected: CharacterIds, observed: CharacterIds, indices: NDArray[np.intp]
    ) -> None:
        log_p = self._log_probabilities
        a, b, c, d = (corrected[indices + offset] for offset in range(-1, 3))
        scores = log_p[a, c] + log_p[c, b] + log_p[b, d]
        indices = indices[
            scores > log_p[a, b] + log_p[b, c] + log_p[c, d] + _MIN_LOG_PROBABILITY_GAIN
        ]
        for ids in (corrected, observed):
            ids[indices], ids[indices + 1] = ids[indices + 1], ids[indices]

    @functools.cached_property
    def _log_probabilities(self) -> NDArray[np.float32]:
        """log P(second | first) by absolute discounting, indexed by [first, second]."""
        first, second = np.divmod(self.pairs, _ID_COUNT)
        unigram_counts = np.bincount(second, self.counts, _ID_COUNT) + 0.3
        totals = np.bincount(first, self.counts, _ID_COUNT) + 1
        backoff = (_DISCOUNT * np.bincount(first, minlength=_ID_COUNT) + 1) / totals
        table = np.outer(
            backoff.astype(np.float32), (unigram_counts / unigram_counts.sum()).astype(np.float32)
        )
        table[first, second] += (self.counts - _DISCOUNT) / totals[first]
        return np.asarray(np.log(table, out=table))

    def save(self, directory: Path) -> None:
        """Write the model into the existing `directory`."""
        save_file({"pairs": self.pairs, "counts": self.counts}, directory / _FILE_NAME)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the model that `save` wrote into `directory`."""
        return cls(**load_file(directory / _FILE_NAME))


def _encode_texts(texts: Sequence[str]) -> tuple[NDArray[np.uint32], CharacterIds, list[int]]:
    """Concatenate `texts` with padding, and return the code points, ids and each text's start."""
    padded = [
        " " * _ALIGNMENT,
        *(text + " " * (_ALIGNMENT - len(text) % _ALIGNMENT) for text in texts),
    ]
    code_points = np.frombuffer(
        "".join(padded).encode("utf-32-le", "surrogatepass"), np.uint32
    ).copy()
    starts = np.cumsum([len(text) for text in padded[:-1]]).tolist()
    return code_points, _get_id_table().take(code_points), starts


@functools.cache
def _get_id_table() -> CharacterIds:
    ids = np.zeros(0x110000, np.int32)
    ids[_CODE_POINTS] = np.arange(_ID_COUNT)
    return ids
