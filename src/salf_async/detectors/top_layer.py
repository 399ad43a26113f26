"""The base of `endef`, `arg` and `arg-d`: an encoder in which only the last layer is trained."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from anyio import to_thread
from pydantic import Field
from torch import Tensor, nn

from salf_async.detectors.cloning import clone
from salf_async.items import Item
from salf_async.neural import training
from salf_async.neural.encoder import Encoder
from salf_async.neural.training import Examples, Indexes, Network
from salf_async.protocols import Context, Floats, Scores
from salf_async.tags import DetectorTags

_WEIGHTS_FILE = "weights.safetensors"
_SCORING_CHUNK_SIZE = 2000  # their token states are held in a temporary file


class TopLayerOptions(training.TrainingOptions):
    """The settings of a detector that fine-tunes an encoder's last layer."""

    encoder: str | None = None  # by default, one for the training data's language
    tokens: int = Field(170, ge=8, le=8192)
    fold: bool = False  # apply Unicode normalisation, which the published models do not
    epochs: int = Field(50, ge=1, le=10_000)
    weight_decay: float = Field(5e-5, ge=0)


class AttentionPool(nn.Module):
    """A weighted mean over tokens, with learned attention weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1)

    def forward(self, states: Tensor, mask: Tensor | None = None) -> Tensor:
        """Pool `states` (batch, token, width) to (batch, width). `mask` is false at padding."""
        scores: Tensor = self.score(states)
        if mask is not None:
            scores = scores.masked_fill(~mask[..., None], -torch.inf)
        return (scores.softmax(1) * states).sum(1)


def build_mlp_head(width: int, output_count: int = 1) -> nn.Sequential:
    """Return a classifier head with one hidden layer, from `width` inputs to `output_count`."""
    return nn.Sequential(
        nn.Linear(width, 384), nn.ReLU(), nn.Dropout(0.2), nn.Linear(384, output_count)
    )


async def encode_examples(
    context: Context,
    encoder: Encoder,
    items: Sequence[Item],
    columns: Sequence[Sequence[str]] = (),
    targets: Sequence[np.ndarray[Any, Any]] = (),
) -> Examples:
    """Encode texts with the frozen layers of `encoder`.

    Args:
        context: The run context.
        encoder: The encoder.
        items: The items, which supply the labels.
        columns: Lists with one text for each item. The default is one list of the items' texts.
        targets: Auxiliary training targets, each with one row for each item.

    Returns:
        Examples whose inputs are token states (batch, token, hidden_size) and a mask (batch, token)
        for each column, followed by the rows of `targets`.
    """
    column_states = [
        await encoder.encode_token_states(context, column)
        for column in columns or [[item.text for item in items]]
    ]

    def get_inputs(rows: Indexes) -> list[Tensor]:
        text_tensors = [
            tensor for states in column_states for tensor in states.get_padded_batch(rows)
        ]
        return text_tensors + [torch.from_numpy(target[rows]) for target in targets]

    return Examples(
        len(items), get_inputs, [item.label or 0 for item in items], column_states[0].lengths
    )


class TopLayerDetector(ABC):
    """Scoring and persistence for subclasses, which implement `fit` and `_build_network`."""

    threshold = 0.5
    capability_tags = DetectorTags(expensive_inference=True)

    def __init__(self, context: Context, options: TopLayerOptions) -> None:
        self._context = context
        self.options = options
        self._model: tuple[Encoder, Network] | None = None

    @abstractmethod
    def _build_network(self, encoder: Encoder) -> Network: ...

    async def _select_encoder(self, train: Sequence[Item]) -> Encoder:
        texts, options = [item.text for item in train], self.options
        return await Encoder.select_for_texts(
            texts, options.encoder, tokens=options.tokens, fold=options.fold
        )

    def hardened(self) -> Self:
        return type(self)(self._context, self.options.model_copy(update={"fold": True}))

    async def score(self, items: Sequence[Item]) -> Scores:
        return Scores(await self._predict_probabilities(items))

    async def _predict_probabilities(
        self, items: Sequence[Item], columns: Sequence[Sequence[str]] = ()
    ) -> Floats:
        assert self._model
        encoder, network = self._model
        p_fake = np.empty(len(items))
        for start in range(0, len(items), _SCORING_CHUNK_SIZE):
            chunk = slice(start, start + _SCORING_CHUNK_SIZE)
            examples = await encode_examples(
                self._context, encoder, items[chunk], [column[chunk] for column in columns]
            )
            p_fake[chunk] = await to_thread.run_sync(
                training.predict_probabilities, network, examples, 32
            )
        return p_fake

    def save(self, folder: Path) -> None:
        assert self._model
        encoder, network = self._model
        encoder.save(folder)
        training.save_weights(network, folder / _WEIGHTS_FILE)

    def load(self, folder: Path) -> Self:
        encoder = Encoder.load(folder)
        network = training.load_weights(self._build_network(encoder), folder / _WEIGHTS_FILE)
        return clone(self, _model=(encoder, network))
