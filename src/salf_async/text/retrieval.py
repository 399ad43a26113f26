"""An inverted index that finds the documents most similar to a text, in spite of typos."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from scipy import sparse

from salf_async.text.ngrams import (
    Analyzer,
    NgramVectorizer,
    SparseMatrix,
    generate_character_keys,
)

MAX_DOCUMENT_CHARACTERS = 2000  # that are indexed, which bounds the index size
_MAX_QUERY_CHARACTERS = 10_000
_MAX_POSTINGS = 1_000_000  # that one query reads, which bounds its time
_PASSAGE_CHARACTERS = 300
_MAX_PASSAGE_COUNT = 24
_FILE_NAME = "index.safetensors"


class SearchResult(NamedTuple):
    """The matches of one query, best first. Ties are in the order of the documents.

    Attributes:
        indexes: The position of each match among the indexed texts.
        similarities: The similarity of each match, above 0 and, but for rounding, at most 1.
    """

    indexes: list[int]
    similarities: list[float]


@dataclass(frozen=True)
class RetrievalIndex:
    """An inverted tf-idf index. It holds hashed n-grams, and not the texts.

    Attributes:
        vectorizer: Converts a query to n-gram weights.
        postings: Each n-gram's weight in each document, with shape (n_features, document_count).
    """

    vectorizer: NgramVectorizer
    postings: SparseMatrix

    @classmethod
    def from_texts(cls, texts: Sequence[str], length_penalty: float = 0.0) -> Self:
        """Index the character n-grams in the first `MAX_DOCUMENT_CHARACTERS` of each text.

        Args:
            texts: The documents.
            length_penalty: How much to demote short documents, as a multiple of the mean number
                of n-grams (pivoted length normalisation). With 0, a similarity is a cosine.
        """
        texts = [text[:MAX_DOCUMENT_CHARACTERS] for text in texts]
        vectorizer = NgramVectorizer.fit(texts, analyzer=generate_character_keys, keep_rare=True)
        rows = vectorizer.transform(texts)
        if length_penalty and rows.nnz:
            sizes = np.diff(rows.indptr)
            factors = np.sqrt(sizes / (sizes + length_penalty * sizes.mean()))
            rows.data *= factors.astype(np.float32).repeat(sizes)
        return cls.from_rows(vectorizer, rows)

    @classmethod
    def from_rows(cls, vectorizer: NgramVectorizer, rows: SparseMatrix) -> Self:
        """Index `rows`, which has one row for each document and the columns of `vectorizer`."""
        return cls(vectorizer, rows.T.tocsr())

    @property
    def document_count(self) -> int:
        """The number of indexed texts."""
        return int(self.postings.shape[1])

    def find_nearest(
        self,
        query_texts: Sequence[str],
        k: int,
        excluded: Sequence[Collection[int]] | None = None,
        *,
        match_passages: bool = False,
    ) -> list[SearchResult]:
        """Find the most similar documents for each query. A result depends on its query alone.

        A query's most frequent n-grams are ignored if it has over `_MAX_POSTINGS` postings.

        Args:
            query_texts: The queries.
            k: The most matches for each query. A document that shares no n-gram is not a match.
            excluded: For each query, the indexes of the documents that it must not match.
            match_passages: Whether a document also gets its similarity to each passage of a long
                query, if that is higher. This finds a short claim inside an article.

        Raises:
            ValueError: `k` is negative, or `excluded` and `query_texts` differ in length.
        """
        if k < 0:
            raise ValueError(f"k must be at least 0, got {k}.")
        results = []
        exclusions = [()] * len(query_texts) if excluded is None else excluded
        for text, excluded_indexes in zip(query_texts, exclusions, strict=True):
            query = text[:_MAX_QUERY_CHARACTERS]
            passages = _split_passages(query) if match_passages else []
            similarities = self._compute_max_similarities([query, *passages])
            similarities[list(excluded_indexes)] = 0
            indexes = _select_top_indexes(similarities, k)
            results.append(SearchResult(indexes.tolist(), similarities[indexes].tolist()))
        return results

    def compute_similarities(self, texts: Sequence[str]) -> SparseMatrix:
        """Return the similarities over all postings, with shape (len(texts), document_count)."""
        return self.vectorizer.transform(texts) @ self.postings

    def _compute_max_similarities(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return each document's highest similarity to one of `texts`, which share the limit."""
        rows, offsets = self.vectorizer.transform(texts), self.postings.indptr
        similarities = np.zeros(self.document_count, np.float32)
        for start, end in pairwise(rows.indptr):
            columns, weights = rows.indices[start:end], rows.data[start:end]
            posting_counts = offsets[columns + 1] - offsets[columns]
            order = np.argsort(posting_counts, kind="stable")
            is_within_limit = posting_counts[order].cumsum() <= _MAX_POSTINGS // len(texts)
            is_within_limit[:1] = True
            order = order[is_within_limit]
            row_similarities = self.postings[columns[order]].T @ weights[order]
            np.maximum(similarities, row_similarities, out=similarities)
        return similarities

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that `from_arrays` takes, by name."""
        postings = {name: getattr(self.postings, name) for name in ("data", "indices", "indptr")}
        return {"buckets": self.vectorizer.buckets, "idf": self.vectorizer.idf, **postings}

    @classmethod
    def from_arrays(
        cls, arrays: Mapping[str, NDArray[Any]], document_count: int, analyzer: Analyzer
    ) -> Self:
        """Restore an index of `document_count` texts, whose vectorizer used `analyzer`.

        Raises:
            ValueError: `arrays` are not a valid index of that size.
        """
        csr_arrays = arrays["data"], arrays["indices"], arrays["indptr"]
        postings = sparse.csr_array(csr_arrays, (len(arrays["idf"]), document_count))
        postings.check_format(full_check=True)  # SciPy's products do not check bounds
        return cls(NgramVectorizer(arrays["buckets"], arrays["idf"], analyzer), postings)

    def save(self, directory: Path) -> None:
        """Write an index from `from_texts` into the existing `directory`."""
        document_count = np.array([self.document_count])
        save_file({**self.to_arrays(), "document_count": document_count}, directory / _FILE_NAME)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the index that `save` wrote into `directory`."""
        arrays = load_file(directory / _FILE_NAME)
        return cls.from_arrays(arrays, int(arrays["document_count"][0]), generate_character_keys)


def _split_passages(text: str) -> list[str]:
    """Return consecutive passages of equal length, or none if `text` is as short as one."""
    count = min(round(len(text) / _PASSAGE_CHARACTERS), _MAX_PASSAGE_COUNT)
    if count < 2:
        return []
    boundaries = [len(text) * index // count for index in range(count + 1)]
    return [text[start:end] for start, end in pairwise(boundaries)]


def _select_top_indexes(similarities: NDArray[np.float32], k: int) -> NDArray[np.intp]:
    """Return the indexes of the `k` largest positive `similarities`, with ties in index order."""
    cutoff = np.partition(similarities, -k)[-k] if 0 < k < len(similarities) else 0
    candidates = np.flatnonzero((similarities >= cutoff) & (similarities > 0))
    return candidates[np.argsort(-similarities[candidates], kind="stable")[:k]]
