"""Short dense text vectors computed from n-grams: class logits and topic components."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from salf_async.errors import InputError
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item
from salf_async.protocols import Floats
from salf_async.text.ngrams import NgramVectorizer, SparseMatrix

_ARRAYS_FILE = "text.safetensors"
_TOPIC_COUNT = 128
_MAX_SVD_COLUMNS = 20_000
_MAX_SVD_ROWS = 20_000
_FOLD_COUNT = 10
LOGIT_COUNT = 2  # the number of leading columns that are logits


@dataclass(frozen=True)
class TextVectorizer:
    """Maps a text to two linear models' logits of fake, followed by its LSA components.

    LSA alone discards the rare n-grams, which carry much of the label information. The array
    fields' names are keys in the saved file.

    Attributes:
        ngrams: The n-gram vectorizer.
        weights: The linear models' coefficients, of shape (ngram_count, LOGIT_COUNT).
        bias: Their intercepts, of shape (LOGIT_COUNT,).
        common: The indexes of the frequent n-grams that LSA uses, of shape (common_count,).
        topics: The singular vectors, of shape (common_count, topic_count).
    """

    ngrams: NgramVectorizer
    weights: Floats
    bias: Floats
    common: NDArray[np.intp]
    topics: Floats

    @classmethod
    def fit(cls, items: Sequence[Item], seed: int) -> tuple[Self, Floats]:
        """Fit the vectorizer on the labelled `items`, with `seed` for the SVD and the folds.

        Returns:
            The vectorizer, and the vectors to train on. Their logits are out-of-fold predictions,
            with an item and its rewrites in one fold, so they are as uncertain as those of a new
            text.

        Raises:
            InputError: If no n-gram occurs in two texts.
        """
        from sklearn.utils.extmath import randomized_svd

        texts, roots = [item.text for item in items], [item.root_id for item in items]
        labels = np.array([item.label for item in items])
        ngrams = NgramVectorizer.fit(texts, roots)
        if not len(ngrams.idf):
            raise InputError(
                "No two training texts share a word, so there is nothing to learn. "
                "Check --text-column."
            )
        counts = ngrams.transform(texts)
        common_columns = np.sort(np.argsort(ngrams.idf, kind="stable")[:_MAX_SVD_COLUMNS])
        svd_sample = counts[:: -(-len(items) // _MAX_SVD_ROWS)][:, common_columns]
        topics = randomized_svd(
            svd_sample, min(_TOPIC_COUNT, *svd_sample.shape), n_iter=2, random_state=seed
        )[2]
        model = cls(
            ngrams,
            *_fit_linear_models(counts, labels),
            common_columns,
            np.ascontiguousarray(topics.T),
        )

        vectors = model._project_counts(counts)
        item_folds = np.array([compute_stable_hash(seed, root) % _FOLD_COUNT for root in roots])
        for fold_index in np.unique(item_folds):
            is_held_out = item_folds == fold_index
            weights, bias = _fit_linear_models(counts[~is_held_out], labels[~is_held_out])
            vectors[is_held_out, :LOGIT_COUNT] = counts[is_held_out] @ weights + bias
        return model, vectors

    def transform(self, texts: Sequence[str]) -> Floats:
        """Return the vectors of `texts`, of shape (text_count, LOGIT_COUNT + topic_count)."""
        return self._project_counts(self.ngrams.transform(texts))

    def _project_counts(self, counts: SparseMatrix) -> Floats:
        return np.hstack([counts @ self.weights + self.bias, counts[:, self.common] @ self.topics])

    def save(self, directory: Path) -> None:
        """Write the vectorizer into `directory`."""
        self.ngrams.save(directory)
        save_file(
            {name: array for name, array in vars(self).items() if name != "ngrams"},
            directory / _ARRAYS_FILE,
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the vectorizer that `save` wrote into `directory`."""
        return cls(NgramVectorizer.load(directory), **load_file(directory / _ARRAYS_FILE))


def _fit_linear_models(counts: SparseMatrix, labels: NDArray[np.int_]) -> tuple[Floats, Floats]:
    """Fit logistic regression on `counts`, and on `counts` scaled by naive Bayes log ratios."""
    from sklearn.linear_model import LogisticRegression

    weights, bias = (
        np.zeros((counts.shape[1], LOGIT_COUNT), np.float32),
        np.zeros(LOGIT_COUNT, np.float32),
    )
    if len(set(labels.tolist())) < 2:
        return weights, bias
    fake_counts, real_counts = ((counts[labels == label] > 0).sum(axis=0) + 1.0 for label in (1, 0))
    ratio = np.log(fake_counts / fake_counts.sum() * real_counts.sum() / real_counts)
    for column, scale in enumerate([np.ones_like(ratio), ratio]):
        scaled = counts.astype(float)
        scaled.data *= scale[scaled.indices]
        model = LogisticRegression(C=30, solver="liblinear", dual=True, tol=0.05, random_state=0)
        model.fit(scaled, labels)
        weights[:, column], bias[column] = model.coef_[0] * scale, model.intercept_[0]
    return weights, bias
