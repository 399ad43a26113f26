"""Feature vectors of an item's text and cascade, standardised on the training items."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import orjson
from anyio import to_thread
from safetensors.numpy import load_file, save_file

from salf_async.detectors.crossdomain.cascades import (
    compute_cascade_features,
    count_node_attributes,
)
from salf_async.detectors.crossdomain.text_vectors import LOGIT_COUNT, TextVectorizer
from salf_async.items import Item
from salf_async.neural.encoder import Encoder
from salf_async.protocols import Context, Floats
from salf_async.storage.atomic_files import write_json

_LAYOUT_FILE = "inputs.json"
_SCALES_FILE = "scales.safetensors"
_MAX_Z_SCORE = 6  # so that an outlier cascade cannot dominate the other inputs


@dataclass(frozen=True)
class MultimodalVectorizer:
    """Concatenates and scales cascade, n-gram and encoder features. It is picklable.

    Attributes:
        text_vectorizer: Computes the n-gram features, if they are used.
        encoder: Computes the text embedding, if it is used.
        attribute_count: The attribute count of a cascade node. None if cascades are not used.
        mean: The training mean of each column, of shape (feature_count,).
        spread: The training standard deviation of each column, or infinity if it is constant.
        weight: The factor applied to each standardised column.
    """

    text_vectorizer: TextVectorizer | None
    encoder: Encoder | None
    attribute_count: int | None
    mean: Floats
    spread: Floats
    weight: Floats

    @classmethod
    async def fit(
        cls,
        context: Context,
        items: Sequence[Item],
        *,
        use_text: bool,
        encoder: Encoder | None,
        use_cascades: bool,
    ) -> tuple[Self, Floats]:
        """Fit the vectorizer on the training `items`.

        Args:
            context: Supplies the seed and runs the encoder.
            items: The labelled training items.
            use_text: Whether to include n-gram features.
            encoder: The encoder whose vectors to include, or None.
            use_cascades: Whether to include cascade features.

        Returns:
            The vectorizer, and the rows to train on, of shape (item_count, feature_count).
        """
        blocks: list[Floats] = []
        weights: list[Floats] = []
        text_vectorizer = attribute_count = None
        if use_cascades:
            attribute_count = count_node_attributes(items)
            blocks.append(
                await to_thread.run_sync(_compute_log_cascade_features, items, attribute_count)
            )
            weights.append(np.ones(blocks[-1].shape[1]))
        if use_text:
            text_vectorizer, rows = await to_thread.run_sync(
                TextVectorizer.fit, items, context.seed
            )
            blocks.append(rows)
            weights += [
                np.full(LOGIT_COUNT, 3.0),
                _compute_embedding_weights(rows.shape[1] - LOGIT_COUNT),
            ]
        if encoder:
            blocks.append(await encoder.encode_vectors(context, [item.text for item in items]))
            weights.append(_compute_embedding_weights(blocks[-1].shape[1]))
        features = np.hstack(blocks, dtype=float)
        std = np.nanstd(features, axis=0)
        std[std < 1e-6] = np.inf  # a column that is constant in training is scaled to 0
        mean, weight = np.nanmean(features, axis=0), np.concatenate(weights)
        vectorizer = cls(text_vectorizer, encoder, attribute_count, mean, std, weight)
        return vectorizer, vectorizer._scale_features(features)

    async def encode_texts(self, context: Context, items: Sequence[Item]) -> Floats:
        """Return the encoder vectors, of shape (item_count, width). With no encoder, width is 0."""
        if not self.encoder:
            return np.empty((len(items), 0), np.float16)
        return await self.encoder.encode_vectors(context, [item.text for item in items])

    def transform(self, items: Sequence[Item], encoded: Floats) -> Floats:
        """Return the rows (item_count, feature_count) of `items`, given their `encode_texts`."""
        blocks = (
            []
            if self.attribute_count is None
            else [_compute_log_cascade_features(items, self.attribute_count)]
        )
        if self.text_vectorizer:
            blocks.append(self.text_vectorizer.transform([item.text for item in items]))
        return self._scale_features(np.hstack([*blocks, encoded], dtype=float))

    def _scale_features(self, features: Floats) -> Floats:
        """Standardise `features`, imputing the training mean for NaN."""
        z_scores = np.nan_to_num((features - self.mean) / self.spread).clip(
            -_MAX_Z_SCORE, _MAX_Z_SCORE
        )
        return np.asarray(z_scores * self.weight, np.float32)

    def save(self, directory: Path) -> None:
        """Write the vectorizer and its components into `directory`."""
        layout = {
            "text": bool(self.text_vectorizer),
            "encoder": bool(self.encoder),
            "attributes": self.attribute_count,
        }
        write_json(directory / _LAYOUT_FILE, layout)
        scales = {"mean": self.mean, "spread": self.spread, "weight": self.weight}
        save_file(scales, directory / _SCALES_FILE)
        for component in (self.text_vectorizer, self.encoder):
            if component:
                component.save(directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the vectorizer that `save` wrote into `directory`."""
        layout = orjson.loads((directory / _LAYOUT_FILE).read_bytes())
        text_vectorizer = TextVectorizer.load(directory) if layout["text"] else None
        encoder = Encoder.load(directory) if layout["encoder"] else None
        return cls(
            text_vectorizer, encoder, layout["attributes"], **load_file(directory / _SCALES_FILE)
        )


def _compute_log_cascade_features(items: Sequence[Item], attribute_count: int) -> Floats:
    """Take signed logarithms, because counts and times span many orders of magnitude."""
    features = compute_cascade_features(items, attribute_count)
    return np.asarray(np.sign(features) * np.log1p(np.abs(features)))


def _compute_embedding_weights(width: int) -> Floats:
    """Return weights that keep a wide embedding from dominating the few strong inputs."""
    return np.full(width, 2 / np.sqrt(width))
