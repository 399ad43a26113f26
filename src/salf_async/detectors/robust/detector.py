"""`robust`: an ensemble of encoder vectors, n-grams and nearest training items.

The three models are trained separately and their logits are added. Trained jointly, the first two
did worse in cross-validation on unseen styles.
"""

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from anyio import to_thread
from pydantic import Field
from safetensors.numpy import load_file, save_file
from scipy.optimize import minimize
from scipy.special import expit, logit

from salf_async.detectors.cloning import clone
from salf_async.detectors.ngram import NgramDetector
from salf_async.detectors.robust.kernel import KernelRidge
from salf_async.detectors.robust.nearest_neighbors import NearestNeighborScorer
from salf_async.detectors.sample_weights import find_rewrite_pairs
from salf_async.errors import InputError
from salf_async.items import Item, PromptLanguage, get_main_prompt_language
from salf_async.neural.encoder import DEFAULT_ENCODERS, Encoder
from salf_async.protocols import Context, Floats, Scores
from salf_async.tags import DetectorTags

ROBUST_ENCODERS: dict[PromptLanguage, Encoder] = {
    # A sentence encoder is trained for paraphrase invariance, and is more robust than RoBERTa. Its
    # upper layers add nothing, and its first token is sensitive to style.
    "en": Encoder("sentence-transformers/all-mpnet-base-v2", depths=(1 / 6, 2 / 6, 3 / 6)),
    "zh": Encoder(
        DEFAULT_ENCODERS["zh"], depths=(2 / 6, 3 / 6, 4 / 6, 5 / 6), pooling=("mean", "first")
    ),
}
_CUSTOM_ENCODER_DEPTHS = (2 / 6, 3 / 6, 4 / 6, 5 / 6, 1.0)
_KERNEL_FILE = "kernel.safetensors"
_MAX_TRAINING_ITEMS = 500_000  # their vectors are held in memory, up to 15 kB each
_CHUNK_SIZE = 4096
# A Gaussian prior on the weights of the encoder's score, the n-gram logit, the nearest-neighbour
# log ratio and a constant. The validation items update it.
_BLEND_PRIOR_MEAN = np.array([2.75, 0.45, 2.0, 0.0])
_BLEND_PRIOR_STD = np.array([0.5, 0.12, 0.7, 0.2])


@dataclass(frozen=True)
class _RobustModel:
    encoder: Encoder
    kernel: KernelRidge
    ngram: NgramDetector
    neighbors: NearestNeighborScorer


class RobustDetector:
    """Blends kernel ridge regression on encoder vectors with n-gram and neighbour scores."""

    class Options(NgramDetector.Options):
        encoder: str | None = None  # by default, one for the training data's language
        tokens: int = Field(192, ge=8, le=8192)
        int8: bool = True  # with no GPU, run the encoder in 8-bit integers

    threshold = 0.5
    capability_tags = DetectorTags(expensive_inference=True)

    def __init__(self, context: Context, options: Options) -> None:
        self._context = context
        self.options = options
        self._model: _RobustModel
        self._blend_weights: Floats

    def hardened(self) -> Self:
        return type(self)(self._context, self.options.model_copy(update={"respell": True}))

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        if len(train) > _MAX_TRAINING_ITEMS:
            raise InputError(
                f"robust trains on at most {_MAX_TRAINING_ITEMS:,} items, and this training split "
                f"has {len(train):,}. Train it on a sample, or train ngram."
            )
        context = self._context
        texts: Sequence[str] = [item.text for item in train]
        encoder = await self._select_encoder(texts)
        ngram = await NgramDetector(context, self.options).fit(train, valid)
        texts, signs, roots = (
            await ngram.preprocess_texts(train),
            _get_label_signs(train),
            [item.root_id for item in train],
        )
        neighbors = await to_thread.run_sync(NearestNeighborScorer.fit, texts, roots, signs > 0)
        rows = await encoder.encode_vectors(context, texts)
        # If there are more rows than landmarks, clean items take priority over rewrites.
        random_keys = np.random.default_rng(context.seed).random(len(train))
        landmark_order = np.argsort(
            random_keys + np.array([item.origin is not None for item in train])
        )
        rewrite_pairs = find_rewrite_pairs(train)
        with context.track_progress("Training robust", len(train) + len(rewrite_pairs)) as advance:
            kernels = await to_thread.run_sync(
                KernelRidge.fit, rows, signs, landmark_order, rewrite_pairs, advance
            )
        valid_rows = await encoder.encode_vectors(
            context, await ngram.preprocess_texts(valid[:_CHUNK_SIZE])
        )
        kernel = await to_thread.run_sync(
            _select_best_kernel, kernels, valid_rows, _get_label_signs(valid[:_CHUNK_SIZE])
        )
        fitted = clone(self, _model=_RobustModel(encoder, kernel, ngram, neighbors))
        return clone(
            fitted,
            _blend_weights=_fit_blend_weights(await fitted._compute_component_scores(valid), valid),
        )

    async def _select_encoder(self, texts: Sequence[str]) -> Encoder:
        options, template = self.options, ROBUST_ENCODERS[get_main_prompt_language(texts)]
        if options.encoder not in (None, template.name):  # its useful layers are unknown
            template = Encoder(
                str(options.encoder), depths=_CUSTOM_ENCODER_DEPTHS, pooling=("mean", "first")
            )
        return await Encoder.select_for_texts(
            texts,
            template.name,
            tokens=options.tokens,
            depths=template.depths,
            pooling=template.pooling,
            fold=True,
            int8=options.int8,
        )

    async def _iter_vector_chunks(self, items: Sequence[Item]) -> AsyncIterator[Floats]:
        for start in range(0, len(items), _CHUNK_SIZE):
            texts = await self._model.ngram.preprocess_texts(items[start : start + _CHUNK_SIZE])
            yield await self._model.encoder.encode_vectors(self._context, texts)

    async def _compute_component_scores(self, items: Sequence[Item]) -> Floats:
        """Return an array (item_count, 4) whose columns match `_BLEND_PRIOR_MEAN`."""
        predict = self._model.kernel.predict
        encoder_scores = [
            await to_thread.run_sync(predict, rows)
            async for rows in self._iter_vector_chunks(items)
        ]
        ngram_logits = logit((await self._model.ngram.score(items)).p_fake.clip(1e-9, 1 - 1e-9))
        texts = await self._model.ngram.preprocess_texts(items)
        neighbor_log_ratios = await to_thread.run_sync(
            self._model.neighbors.compute_log_ratios, texts
        )
        return np.column_stack(
            [
                np.concatenate([[], *encoder_scores]),
                ngram_logits,
                neighbor_log_ratios,
                np.ones(len(items)),
            ]
        )

    async def score(self, items: Sequence[Item]) -> Scores:
        return Scores(expit(await self._compute_component_scores(items) @ self._blend_weights))

    async def embed(self, items: Sequence[Item]) -> Floats:
        """Return the standardised encoder output summed over layers: (item_count, hidden_size)."""
        hidden_size, normalize_rows = (
            self._model.encoder.hidden_size,
            self._model.kernel.normalize_rows,
        )
        chunks = [
            normalize_rows(rows).reshape(len(rows), -1, hidden_size).sum(1)
            async for rows in self._iter_vector_chunks(items)
        ]
        return np.concatenate([np.empty((0, hidden_size), np.float32), *chunks])

    def save(self, folder: Path) -> None:
        self._model.encoder.save(folder)
        self._model.ngram.save(folder)
        self._model.neighbors.save(folder)
        save_file({"blend": self._blend_weights, **vars(self._model.kernel)}, folder / _KERNEL_FILE)

    def load(self, folder: Path) -> Self:
        arrays = load_file(folder / _KERNEL_FILE)
        blend_weights, ngram = (
            arrays.pop("blend"),
            NgramDetector(self._context, self.options).load(folder),
        )
        model = _RobustModel(
            Encoder.load(folder), KernelRidge(**arrays), ngram, NearestNeighborScorer.load(folder)
        )
        return clone(self, _model=model, _blend_weights=blend_weights)


def _get_label_signs(items: Sequence[Item]) -> Floats:
    return np.array([1.0 if item.label else -1.0 for item in items])


def _select_best_kernel(kernels: Sequence[KernelRidge], rows: Floats, signs: Floats) -> KernelRidge:
    """Return the kernel with the least squared error on `rows`, or the first if there are none."""
    return min(kernels, key=lambda kernel: np.square(kernel.predict(rows) - signs).sum())


def _fit_blend_weights(component_scores: Floats, valid: Sequence[Item]) -> Floats:
    """Return the maximum a posteriori weights. An item and its rewrites count as one sample."""
    group_sizes, signs = Counter(item.root_id for item in valid), _get_label_signs(valid)
    weights = np.array([1 / group_sizes[item.root_id] for item in valid])

    def compute_loss(z_scores: Floats) -> float:
        margins = signs * (component_scores @ (_BLEND_PRIOR_MEAN + z_scores * _BLEND_PRIOR_STD))
        return float(weights @ np.logaddexp(0, -margins) + z_scores @ z_scores / 2)

    return np.asarray(
        _BLEND_PRIOR_MEAN
        + minimize(compute_loss, np.zeros_like(_BLEND_PRIOR_MEAN)).x * _BLEND_PRIOR_STD
    )
