"""DISCO's classifiers, which take a dense row for each item. Only MuFasa needs PyTorch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, Self

import numpy as np
from anyio import to_thread
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from salf_async.errors import import_object
from salf_async.items import Item
from salf_async.protocols import Context, Floats

HeadName = Literal["mlp", "mufasa"]
LabeledRows = tuple[Floats, Sequence[int]]  # rows (row_count, width), and labels with 1 for fake
_SCALING_FILE, _WEIGHTS_FILE = "scaling.safetensors", "head.safetensors"


class HeadClassifier(Protocol):
    """A binary classifier of dense rows."""

    @classmethod
    async def fit(cls, context: Context, train: LabeledRows, valid: LabeledRows) -> Self:
        """Train a classifier on `train`. It may use `valid` for early stopping."""

    def predict(self, rows: Floats) -> Floats:
        """Return P(fake), of shape (row_count,), for `rows` of shape (row_count, width)."""

    def save(self, path: Path) -> None:
        """Write the weights to the file `path`."""

    @classmethod
    def load(cls, path: Path, width: int) -> Self:
        """Read a classifier of rows with `width` columns from the file `path`."""


@dataclass(frozen=True)
class MlpClassifier:
    """A perceptron with 32 hidden ReLU units. The field names are keys in the saved file.

    Attributes:
        hidden: The hidden layer's weights, of shape (width, 32).
        hidden_bias: Its biases, of shape (32,).
        output: The output layer's weights, of shape (32,).
        output_bias: Its bias, of shape (1,).
    """

    hidden: Floats
    hidden_bias: Floats
    output: Floats
    output_bias: Floats

    @classmethod
    async def fit(cls, context: Context, train: LabeledRows, valid: LabeledRows) -> Self:
        return await to_thread.run_sync(cls._fit_blocking, train, context.seed)

    @classmethod
    def _fit_blocking(cls, train: LabeledRows, seed: int) -> Self:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        model = MLPClassifier((32,), solver="lbfgs", alpha=3.0, max_iter=150, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(*train)
        (hidden, output), (hidden_bias, output_bias) = model.coefs_, model.intercepts_
        return cls(hidden, hidden_bias, output[:, 0], output_bias)

    def predict(self, rows: Floats) -> Floats:
        activations = np.maximum(rows @ self.hidden + self.hidden_bias, 0)
        return np.asarray(expit(activations @ self.output + self.output_bias))

    def save(self, path: Path) -> None:
        save_file({name: np.ascontiguousarray(array) for name, array in vars(self).items()}, path)

    @classmethod
    def load(cls, path: Path, width: int) -> Self:
        return cls(**load_file(path))


def get_classifier_class(name: HeadName) -> type[HeadClassifier]:
    """Return the classifier class for `name`, importing PyTorch only if it needs it."""
    return (
        MlpClassifier
        if name == "mlp"
        else import_object("salf_async.detectors.disco.mufasa:MuFasaClassifier")
    )


@dataclass(frozen=True)
class StandardizedHead:
    """A classifier of centred rows. One scalar scales all columns, which preserves angles.

    Attributes:
        centre: The mean training row, of shape (width,).
        scale: The standard deviation of all centred training values, of shape (1,).
        classifier: The classifier of the standardised rows.
    """

    centre: Floats
    scale: Floats
    classifier: HeadClassifier

    def predict(self, rows: Floats) -> Floats:
        """Return P(fake), of shape (row_count,), for `rows` of shape (row_count, width)."""
        return self.classifier.predict((rows - self.centre) / self.scale)

    def save(self, directory: Path) -> None:
        """Write the scaling and the weights into `directory`."""
        save_file({"centre": self.centre, "scale": self.scale}, directory / _SCALING_FILE)
        self.classifier.save(directory / _WEIGHTS_FILE)

    @classmethod
    def load(cls, name: HeadName, directory: Path) -> Self:
        """Read the head of type `name` that `save` wrote into `directory`."""
        scaling = load_file(directory / _SCALING_FILE)
        classifier = get_classifier_class(name).load(
            directory / _WEIGHTS_FILE, len(scaling["centre"])
        )
        return cls(scaling["centre"], scaling["scale"], classifier)

    @classmethod
    async def fit(
        cls,
        name: HeadName,
        context: Context,
        rows: Floats,
        train: Sequence[Item],
        valid: Sequence[Item],
    ) -> Self:
        """Train a head of type `name` on `rows`: those of `train`, followed by those of `valid`."""
        train_count = len(train)
        centre = rows[:train_count].mean(axis=0)
        scale = np.array([(rows[:train_count] - centre).std() or 1.0])
        rows = (rows - centre) / scale
        labels = [int(bool(item.label)) for item in (*train, *valid)]
        splits = (
            (rows[:train_count], labels[:train_count]),
            (rows[train_count:], labels[train_count:]),
        )
        return cls(centre, scale, await get_classifier_class(name).fit(context, *splits))
