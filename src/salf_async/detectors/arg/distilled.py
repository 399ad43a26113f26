"""`arg-d`: a distilled `arg` that reads only the article, so scoring needs no LLM."""

from collections.abc import Sequence
from typing import Self

import torch
from anyio import to_thread
from torch import Tensor, nn

from salf_async.detectors.arg.detector import ArgDetector
from salf_async.detectors.cloning import clone
from salf_async.detectors.top_layer import AttentionPool, build_mlp_head, encode_examples
from salf_async.items import Item, Split
from salf_async.neural import training
from salf_async.neural.encoder import Encoder
from salf_async.protocols import Demand, Scores


class _StudentNetwork(training.Network):
    mixed_precision = True

    def __init__(self, encoder: Encoder, distillation_weight: float = 1) -> None:
        super().__init__()
        hidden_size, self.distillation_weight = encoder.hidden_size, distillation_weight
        self.top = encoder.copy_last_layer()
        self.block = nn.TransformerEncoderLayer(hidden_size, 4, hidden_size, batch_first=True)
        self.pool, self.head = AttentionPool(hidden_size), build_mlp_head(hidden_size)

    def compute_features(self, states: Tensor, mask: Tensor) -> Tensor:
        states = self.block(self.top(states, mask), src_key_padding_mask=~mask)
        return torch.as_tensor(self.pool(states, mask))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return torch.squeeze(self.head(self.compute_features(states, mask)), 1)

    def compute_loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        states, mask, teacher_features = inputs
        features = self.compute_features(states, mask)
        feature_loss = nn.functional.mse_loss(features, teacher_features)
        return (
            training.binary_cross_entropy(self.head(features)[:, 0], labels)
            + self.distillation_weight * feature_loss
        )


class DistilledArgDetector(ArgDetector):
    """Trains ARG as a teacher, then a student network that imitates the teacher's features."""

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        return [] if self._model else super().demand([i for i in items if i.split != Split.TEST])

    def _build_network(self, encoder: Encoder) -> training.Network:
        return _StudentNetwork(encoder)

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        context, encoder = self._context, await self._select_encoder(train)
        hyperparameters, training_options = self._select_hyperparameters(train)
        teacher, teacher_examples = await self._train_network(encoder, train, valid)
        teacher_features = await to_thread.run_sync(
            training.compute_outputs, teacher, teacher.compute_features, teacher_examples, 32
        )

        def build_student() -> _StudentNetwork:
            student = _StudentNetwork(encoder, hyperparameters.distillation_weight)
            student.top.load_state_dict(teacher.top.state_dict())
            student.head.load_state_dict(teacher.head.state_dict())
            return student

        train_examples = await encode_examples(context, encoder, train, targets=[teacher_features])
        valid_examples = await encode_examples(context, encoder, valid)
        student = await training.train_network(
            context, build_student, train_examples, valid_examples, training_options, "Distilling"
        )
        return clone(self, _model=(encoder, student))

    async def score(self, items: Sequence[Item]) -> Scores:
        return Scores(await self._predict_probabilities(items))
