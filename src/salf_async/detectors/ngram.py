"""`ngram`: logistic regression on word and character n-grams. It trains in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from anyio import to_thread
from numpy.typing import NDArray
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy import sparse

from salf_async import settings
from salf_async.detectors.batch_scoring import score_texts
from salf_async.detectors.cloning import clone
from salf_async.detectors.sample_weights import compute_sample_weights, find_rewrite_pairs
from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.logit import to_probability
from salf_async.protocols import Context, Floats, ProgressCallback, Scores
from salf_async.tags import DetectorTags
from salf_async.text.ngrams import NgramVectorizer, SparseMatrix
from salf_async.text.spelling import SpellingCorrector

_WEIGHTS_FILE = "weights.safetensors"
_BATCH_SIZE = 2500
_MAX_ITERATIONS = 60  # a fixed bound on passes over the data keeps training linear in its size
_EMBEDDING_SIZE = 256
_MAX_REWRITE_PAIRS = 5000  # used to estimate which n-grams survive rewriting
_MAX_TRAINING_CHARACTERS = 500_000_000


@dataclass(frozen=True)
class _NgramModel:
    ngrams: NgramVectorizer
    weights: Floats
    bias: Floats
    speller: SpellingCorrector | None

    def score(self, texts: Sequence[str]) -> Floats:
        blocks = self.ngrams.transform_chunks(_correct_spelling(texts, self.speller))
        logits = np.concatenate([block @ self.weights for block in blocks])
        return to_probability(logits + self.bias)

    def embed_texts(self, texts: Sequence[str]) -> Floats:
        # A count sketch approximately preserves the angles between rows.
        ngram_count = len(self.weights)
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), ngram_count)
        sketch = sparse.csr_array(
            (signs, self.ngrams.buckets % _EMBEDDING_SIZE, np.arange(ngram_count + 1)),
            (ngram_count, _EMBEDDING_SIZE),
        )
        rows = self.ngrams.transform(_correct_spelling(texts, self.speller))
        return np.asarray((rows @ sketch).toarray())


class NgramDetector:
    """Logistic regression on TF-IDF n-grams, with optional spelling correction."""

    class Options(settings.Options):
        c: float = Field(100, gt=0)  # the inverse regularisation strength
        respell: bool = False  # correct Chinese homophones and transposed characters first

    threshold = 0.5
    capability_tags = DetectorTags(fast_training=True)

    def __init__(self, context: Context, options: Options) -> None:
        self._context = context
        self.options = options
        self._model: _NgramModel

    def hardened(self) -> Self:
        return type(self)(self._context, self.options.model_copy(update={"respell": True}))

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        if (character_count := sum(len(item.text) for item in train)) > _MAX_TRAINING_CHARACTERS:
            raise InputError(
                f"ngram trains on at most {_MAX_TRAINING_CHARACTERS:,} characters, and this "
                f"training split has {character_count:,}. Train it on a sample."
            )
        with self._context.track_progress("Training ngram", _MAX_ITERATIONS) as advance:
            model = await to_thread.run_sync(_train_model, train, self.options, advance)
        return clone(self, _model=model)

    async def score(self, items: Sequence[Item]) -> Scores:
        return Scores(await score_texts(self._context, self._model.score, items, _BATCH_SIZE))

    async def embed(self, items: Sequence[Item]) -> Floats:
        return await to_thread.run_sync(self._model.embed_texts, [item.text for item in items])

    async def preprocess_texts(self, items: Sequence[Item]) -> Sequence[str]:
        """Return the texts of `items` after spelling correction, if `respell` is set."""
        return await to_thread.run_sync(
            _correct_spelling, [item.text for item in items], self._model.speller
        )

    def save(self, folder: Path) -> None:
        if self._model.speller:
            self._model.speller.save(folder)
        self._model.ngrams.save(folder)
        save_file(
            {"weights": self._model.weights, "bias": self._model.bias}, folder / _WEIGHTS_FILE
        )

    def load(self, folder: Path) -> Self:
        arrays = load_file(folder / _WEIGHTS_FILE)
        speller = SpellingCorrector.load(folder) if self.options.respell else None
        return clone(
            self, _model=_NgramModel(NgramVectorizer.load(folder), **arrays, speller=speller)
        )


def _correct_spelling(texts: Sequence[str], speller: SpellingCorrector | None) -> Sequence[str]:
    return speller.correct_texts(texts) if speller else texts


def _train_model(
    items: Sequence[Item], options: NgramDetector.Options, advance: ProgressCallback
) -> _NgramModel:
    # Rewrites may be misspelt on purpose, so spelling is learned from the clean items.
    speller = (
        SpellingCorrector.fit([item.text for item in items if not item.origin])
        if options.respell
        else None
    )
    texts = _correct_spelling([item.text for item in items], speller)
    labels = [int(item.label or 0) for item in items]
    ngrams = NgramVectorizer.fit(texts, [item.root_id for item in items], labels)
    if len(rewrite_pairs := find_rewrite_pairs(items)):
        rewrites, parents = rewrite_pairs[:: -(-len(rewrite_pairs) // _MAX_REWRITE_PAIRS)].T
        ngrams = ngrams.reweight_by_retention(
            [texts[index] for index in parents], [texts[index] for index in rewrites]
        )
    advance(0)
    is_fake = np.array(labels, bool)
    parameters = _fit_logistic_regression(
        ngrams.transform(texts), is_fake, options.c * compute_sample_weights(items), advance
    )
    return _NgramModel(ngrams, parameters[:-1].astype(np.float32), parameters[-1:], speller)


def _fit_logistic_regression(
    rows: SparseMatrix,
    is_fake: NDArray[np.bool_],
    sample_weights: Floats,
    advance: ProgressCallback,
) -> Floats:
    """Fit L2-regularised logistic regression, and return the weights followed by the bias.

    scikit-learn takes longer to import than this takes to run, and cannot be interrupted.
    """
    from scipy.optimize import minimize

    def compute_loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        logits = (rows @ weights[:-1].astype(np.float32)).astype(float) + weights[-1]
        residuals = sample_weights * (to_probability(logits) - is_fake)
        loss = (sample_weights * (np.logaddexp(0, logits) - is_fake * logits)).sum() + (
            weights**2
        ).sum() / 2
        return loss, np.append(rows.T @ residuals.astype(np.float32), residuals.sum()) + weights

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(rows.shape[1] + 1),
        jac=True,
        method="L-BFGS-B",
        callback=lambda _: advance(1),
        options={"maxcor": 5, "ftol": 1e-4, "maxiter": _MAX_ITERATIONS},
    )
    return np.asarray(result.x)
