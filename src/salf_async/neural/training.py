"""The PyTorch training loop: seeded minibatches, with early stopping on validation macro-F1."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import torch
from anyio import to_thread
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from safetensors.torch import load_model, save_model
from torch import Tensor, nn

from salf_async.metrics import compute_macro_f1
from salf_async.neural.hardware import get_device, get_fast_dtype
from salf_async.protocols import Context, Floats, ProgressCallback
from salf_async.settings import Options

Indexes = NDArray[np.int64]
LossFunction = Callable[..., Tensor]  # loss(labels, *inputs)
binary_cross_entropy = nn.functional.binary_cross_entropy_with_logits

# Dropout and initialisation use PyTorch's global generator, so one network trains at a time.
_GENERATOR_LOCK = threading.RLock()


class TrainingOptions(Options):
    """The base of a trained detector's options; a subclass may change the defaults."""

    epochs: int = Field(30, ge=1, le=10_000)
    patience: int = Field(5, ge=1)  # epochs without validation improvement before stopping
    batch_size: int = Field(64, ge=1)
    learning_rate: float = Field(1e-3, gt=0, le=1)
    weight_decay: float = Field(0.0, ge=0)


class Network(nn.Module):
    """A binary classifier whose `forward(*inputs)` returns logits of fake, of shape (batch,).

    Attributes:
        mixed_precision: Whether to train in bfloat16 where the device supports it. This is faster
            for layers as wide as a transformer's.
        min_steps: The number of steps before early stopping may occur.
    """

    mixed_precision = False
    min_steps = 0

    def compute_loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        """Return the scalar loss for `labels` (batch,), in which 1 is fake, and `inputs`."""
        return binary_cross_entropy(self(*inputs), labels)

    def get_update_steps(self) -> list[tuple[Iterable[nn.Parameter], LossFunction]]:
        """Return the optimiser steps for each batch, in order, as (parameters, loss function)."""
        return [(self.parameters(), self.compute_loss)]


NetworkT = TypeVar("NetworkT", bound=Network)


@dataclass(frozen=True)
class Examples:
    """A dataset whose rows are converted to tensors one batch at a time.

    Attributes:
        size: The number of rows.
        get_inputs: Returns the network's inputs for an array of row indexes.
        labels: The label of each row, with 1 for fake. Prediction does not need them.
        lengths: The sequence length of each row. If given, batches group similar lengths.
    """

    size: int
    get_inputs: Callable[[Indexes], Sequence[Tensor]]
    labels: ArrayLike = ()
    lengths: NDArray[np.int64] | None = None

    @classmethod
    def from_arrays(cls, *arrays: NDArray[Any], labels: ArrayLike = ()) -> Self:
        """Wrap `arrays`, each with one row for each example. Floats are converted to float32."""

        def get_inputs(rows: Indexes) -> list[Tensor]:
            tensors = [torch.from_numpy(array[rows]) for array in arrays]
            return [tensor.float() if tensor.is_floating_point() else tensor for tensor in tensors]

        return cls(len(arrays[0]), get_inputs, labels)

    def split_into_batches(
        self, batch_size: int, rng: np.random.Generator | None = None
    ) -> list[Indexes]:
        """Return the row indexes of each batch, shuffled by `rng` if it is given."""
        order = rng.permutation(self.size) if rng else np.arange(self.size)
        if self.lengths is not None:
            # Sorting within groups of batches saves padding and still mixes the rows.
            group = np.arange(self.size) // (16 * batch_size)
            order = order[np.lexsort((self.lengths[order], group))]
        batches = [order[start : start + batch_size] for start in range(0, self.size, batch_size)]
        return [batches[index] for index in rng.permutation(len(batches))] if rng else batches


async def train_network(
    context: Context,
    build_network: Callable[[], NetworkT],
    train: Examples,
    valid: Examples,
    options: TrainingOptions,
    progress_label: str = "Training",
) -> NetworkT:
    """Build a network under the run's seed, and train it with Adam.

    Args:
        context: Supplies the seed and shows progress.
        build_network: Returns the untrained network.
        train: The training examples.
        valid: The examples for early stopping. If there are none, every epoch runs.
        options: The hyperparameters.
        progress_label: The label of the progress bar.

    Returns:
        The network with the weights of its best epoch, on the CPU and in evaluation mode.
    """
    with context.track_progress(progress_label, options.epochs * train.size) as advance:
        return await to_thread.run_sync(
            _run_training_loop, build_network, train, valid, options, context.seed, advance
        )


def predict_probabilities(network: Network, examples: Examples, batch_size: int = 256) -> Floats:
    """Return P(fake), of shape (examples.size,). It blocks, so call it off the event loop."""
    logits = compute_outputs(network, network, examples, batch_size)
    return torch.from_numpy(logits).double().sigmoid().numpy()


def compute_outputs(
    network: Network, method: Callable[..., Tensor], examples: Examples, batch_size: int = 256
) -> NDArray[np.float32]:
    """Apply `method`, a method or submodule of `network`, to `examples` in batches.

    Returns:
        The outputs in the order of `examples`, of shape (examples.size, ...).
    """
    batches = examples.split_into_batches(batch_size)
    if not batches:
        return np.empty(0, np.float32)
    original_device = next(network.parameters()).device
    network.eval().to(get_device())
    with torch.no_grad():  # in float32, so that a row's score is independent of its batch
        batch_outputs = [method(*_get_device_inputs(examples, rows)).cpu() for rows in batches]
    network.to(original_device)
    return torch.cat(batch_outputs).numpy()[np.argsort(np.concatenate(batches))]


def save_weights(network: nn.Module, path: Path) -> None:
    """Write the state of `network` to the safetensors file `path`."""
    save_model(network, str(path))


def load_weights(network: NetworkT, path: Path) -> NetworkT:
    """Load the safetensors file `path` into `network`, and return it in evaluation mode."""
    load_model(network, path)
    return network.eval()


def _run_training_loop(
    build_network: Callable[[], NetworkT],
    train: Examples,
    valid: Examples,
    options: TrainingOptions,
    seed: int,
    advance: ProgressCallback,
) -> NetworkT:
    rng = np.random.default_rng(seed)
    labels = torch.tensor(np.asarray(train.labels, np.float32), device=get_device())
    with _seed_generator(seed):
        network = build_network().to(get_device())
        update_steps = [
            (
                torch.optim.Adam(
                    parameters, options.learning_rate, weight_decay=options.weight_decay
                ),
                loss_function,
            )
            for parameters, loss_function in network.get_update_steps()
        ]
        best_score, best_epoch, best_state = (-np.inf, -np.inf), 0, None
        for epoch in range(options.epochs):
            network.train()
            for rows in (batches := train.split_into_batches(options.batch_size, rng)):
                inputs = _get_device_inputs(train, rows)
                for optimizer, loss_function in update_steps:
                    network.zero_grad()
                    with _create_autocast(network):
                        loss = loss_function(labels[rows], *inputs)
                    torch.autograd.backward(loss)
                    nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 5.0)
                    optimizer.step()
                advance(len(rows))
            if not valid.size:
                continue
            if (
                score := _compute_validation_score(network, valid, options.batch_size)
            ) > best_score:
                best_score, best_epoch, best_state = (
                    score,
                    epoch,
                    copy.deepcopy(network.state_dict()),
                )
            is_warmed_up = (epoch + 1) * len(batches) >= network.min_steps
            if is_warmed_up and epoch - best_epoch >= options.patience:
                break
    if best_state:
        network.load_state_dict(best_state)
    network.zero_grad()
    return network.cpu().eval()


def _compute_validation_score(
    network: Network, valid: Examples, batch_size: int
) -> tuple[float, float]:
    """Return macro-F1, then the negated Brier score to break the ties of a small split."""
    p_fake = np.nan_to_num(predict_probabilities(network, valid, batch_size), nan=0.5)
    errors = p_fake - np.asarray(valid.labels)
    return float(np.nan_to_num(compute_macro_f1(valid.labels, p_fake))), -float(np.mean(errors**2))


def _get_device_inputs(examples: Examples, rows: Indexes) -> list[Tensor]:
    return [tensor.to(get_device()) for tensor in examples.get_inputs(rows)]


def _create_autocast(network: Network) -> torch.autocast:
    enabled = network.mixed_precision and get_fast_dtype() == torch.bfloat16
    return torch.autocast(get_device().type, torch.bfloat16, enabled=enabled)


@contextmanager
def _seed_generator(seed: int) -> Iterator[None]:
    with _GENERATOR_LOCK, torch.random.fork_rng(devices=[0] if get_device().type == "cuda" else []):
        torch.manual_seed(seed)
        yield
