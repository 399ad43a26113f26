"""DISCO's MuFasa head: two convolutions along the article's vector, then one hidden layer."""

from pathlib import Path
from typing import Self

from torch import Tensor, nn

from salf_async.detectors.disco.heads import LabeledRows
from salf_async.neural import training
from salf_async.protocols import Context, Floats

_MIN_WIDTH = 3  # each convolution with kernel size 2 shortens the vector by 1


class MuFasaClassifier(training.Network):
    """A convolutional `HeadClassifier` of rows with `width` columns."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.ConstantPad1d((0, max(_MIN_WIDTH - width, 0)), 0),
            nn.Conv1d(1, 20, 2),
            nn.ReLU(),
            nn.Conv1d(20, 40, 2),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(40 * (max(width, _MIN_WIDTH) - 2), 128),
            nn.ReLU(),
            nn.Linear(128, 1),
        )

    def forward(self, rows: Tensor) -> Tensor:
        logits: Tensor = self.layers(rows[:, None])
        return logits[:, 0]

    @classmethod
    async def fit(cls, context: Context, train: LabeledRows, valid: LabeledRows) -> Self:
        train_examples, valid_examples = (
            training.Examples.from_arrays(rows, labels=labels) for rows, labels in (train, valid)
        )
        width = train[0].shape[1]
        return await training.train_network(
            context, lambda: cls(width), train_examples, valid_examples, training.TrainingOptions()
        )

    def predict(self, rows: Floats) -> Floats:
        return training.predict_probabilities(self, training.Examples.from_arrays(rows))

    def save(self, path: Path) -> None:
        training.save_weights(self, path)

    @classmethod
    def load(cls, path: Path, width: int) -> Self:
        return training.load_weights(cls(width), path)
