"""A score from a text's nearest fake and nearest real training items.

Rumours recur. A linear model spreads its weight over all of them, so one close match has little
effect on it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from salf_async.protocols import Floats
from salf_async.text.ngrams import NgramVectorizer, generate_token_keys
from salf_async.text.retrieval import MAX_DOCUMENT_CHARACTERS, RetrievalIndex

_INDEX_FILE = "precedents.safetensors"
_NEIGHBOR_COUNT = 2
_SIMILARITY_FLOOR = 0.03  # the similarity of unrelated texts, below which a ratio means little
_MAX_DOCUMENT_FREQUENCY = 1000  # more frequent n-grams are not indexed, which bounds the query time
_BATCH_SIZE = 64


@dataclass(frozen=True)
class NearestNeighborScorer:
    """The indexed training texts, with their labels.

    Attributes:
        index: The index of token n-grams, whose similarities are cosines.
        is_fake: The label of each training text, of shape (text_count,).
    """

    index: RetrievalIndex
    is_fake: NDArray[np.bool_]

    @classmethod
    def fit(cls, texts: Sequence[str], groups: Sequence[str], is_fake: NDArray[np.bool_]) -> Self:
        """Index `texts` with the labels `is_fake`. Texts with equal `groups` count once in IDF."""
        texts = [text[:MAX_DOCUMENT_CHARACTERS] for text in texts]
        ngrams = NgramVectorizer.fit(texts, groups)
        rows = ngrams.transform(texts)
        rows.data[(np.bincount(rows.indices) > _MAX_DOCUMENT_FREQUENCY)[rows.indices]] = 0
        rows.eliminate_zeros()
        return cls(RetrievalIndex.from_rows(ngrams, rows), is_fake)

    def compute_log_ratios(self, texts: Sequence[str]) -> Floats:
        """Return log(similarity to the nearest fakes / to the nearest real items) for each text."""
        log_ratios, texts = [], [text[:MAX_DOCUMENT_CHARACTERS] for text in texts]
        for start in range(0, len(texts), _BATCH_SIZE):
            similarities = self.index.compute_similarities(texts[start : start + _BATCH_SIZE])
            row_boundaries = similarities.indptr[1:-1]
            row_labels = np.split(self.is_fake[similarities.indices], row_boundaries)
            for cosines, is_fake in zip(
                np.split(similarities.data, row_boundaries), row_labels, strict=True
            ):
                log_ratios.append(
                    _compute_log_similarity(cosines[is_fake])
                    - _compute_log_similarity(cosines[~is_fake])
                )
        return np.array(log_ratios)

    def save(self, directory: Path) -> None:
        """Write the index into `directory`."""
        save_file({**self.index.to_arrays(), "fake": self.is_fake}, directory / _INDEX_FILE)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the index that `save` wrote into `directory`."""
        arrays = load_file(directory / _INDEX_FILE)
        is_fake = arrays["fake"]
        return cls(RetrievalIndex.from_arrays(arrays, len(is_fake), generate_token_keys), is_fake)


def _compute_log_similarity(cosines: Floats) -> float:
    return float(
        np.log(_SIMILARITY_FLOOR + np.sort(cosines)[-_NEIGHBOR_COUNT:].sum() / _NEIGHBOR_COUNT)
    )
