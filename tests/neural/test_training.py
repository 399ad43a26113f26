from pathlib import Path

import numpy as np
import torch
from torch import nn

from salf_async.neural.training import (
    Examples,
    Network,
    TrainingOptions,
    load_weights,
    predict_probabilities,
    save_weights,
    train_network,
)
from tests.helpers.support import call_in_run

POINTS = np.random.default_rng(0).normal(size=(120, 3))
LABELS = POINTS[:, 0] > 0
EXAMPLES, NO_EXAMPLES = (
    Examples.from_arrays(POINTS, labels=LABELS),
    Examples.from_arrays(POINTS[:0]),
)


class LinearNetwork(Network):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 1))
        self.steps = 0

    def forward(self, points):
        self.steps += self.training
        return self.layers(points)[:, 0]


def train_linear(valid=EXAMPLES, build=LinearNetwork, seed=0, **options):
    options = TrainingOptions(learning_rate=0.1, batch_size=40, **options)
    return call_in_run(lambda run: train_network(run, build, EXAMPLES, valid, options), seed=seed)


def test_training_is_accurate_and_determined_by_seed():
    scores = predict_probabilities(train_linear(), EXAMPLES)
    assert np.mean((scores > 0.5) == LABELS) > 0.95
    torch.rand(5)
    np.testing.assert_array_equal(predict_probabilities(train_linear(), EXAMPLES), scores)
    assert not np.array_equal(predict_probabilities(train_linear(seed=1), EXAMPLES), scores)


def test_early_stopping_restores_best_epoch():
    inverted_examples = Examples.from_arrays(POINTS, labels=~LABELS)
    network = train_linear(inverted_examples, patience=2)
    assert network.steps == 3 * 3
    np.testing.assert_array_equal(
        predict_probabilities(network, EXAMPLES),
        predict_probabilities(train_linear(epochs=1), EXAMPLES),
    )


def test_without_validation_rows_every_epoch_runs():
    assert train_linear(NO_EXAMPLES, epochs=7, patience=1).steps == 7 * 3


def test_each_update_moves_only_its_own_parameters():
    class TwoStepNetwork(LinearNetwork):
        def get_update_steps(self):
            linear = self.layers[1]
            return [
                ([linear.bias], lambda *_: (linear.bias - 1).square().sum() + linear.weight.sum()),
                ([linear.weight], lambda *_: linear.weight.square().sum() + linear.bias.sum()),
            ]

    linear = train_linear(NO_EXAMPLES, TwoStepNetwork, epochs=40).layers[1]
    np.testing.assert_allclose(linear.bias.detach(), 1, atol=0.05)
    np.testing.assert_allclose(linear.weight.detach(), 0, atol=0.05)


def test_reloaded_network_predicts_length_sorted_rows_in_original_order():
    network = train_linear(epochs=2)
    save_weights(network, Path("line.safetensors"))
    by_length = Examples(120, EXAMPLES.get_inputs, lengths=np.arange(120) * 7 % 31)
    reloaded_scores = predict_probabilities(
        load_weights(LinearNetwork(), Path("line.safetensors")), by_length, 4
    )
    np.testing.assert_allclose(reloaded_scores, predict_probabilities(network, EXAMPLES), atol=1e-6)
