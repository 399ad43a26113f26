"""`endef` (Zhu et al., 2022): an auxiliary branch learns to classify from entity names alone.

The branch is unused after training, so predictions depend less on which entities an item names.
"""

import random
import re
from collections.abc import Sequence
from functools import partial
from typing import Self

import torch
from anyio import to_thread
from pydantic import Field
from torch import Tensor, nn

from salf_async.detectors.cloning import clone
from salf_async.detectors.top_layer import (
    AttentionPool,
    TopLayerDetector,
    TopLayerOptions,
    build_mlp_head,
    encode_examples,
)
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item, get_prompt_language
from salf_async.neural import training
from salf_async.neural.encoder import Encoder
from salf_async.neural.training import binary_cross_entropy
from salf_async.text import tokens

_KERNEL_SIZES = (1, 2, 3, 5, 10)
_FILTER_COUNT = 64
_MAX_ENTITIES = 16
_NOISE_RATE = 0.1
_CAPITALISED = re.compile(r"\b[A-Z][\w'’-]+(?: (?:of |the )?[A-Z][\w'’-]+)*")
_SENTENCE_START = re.compile(r"(?:^|[.!?:\n])\W*$")
_NAME_TAGS = ("nr", "ns", "nt", "nz")  # jieba's people, places, organisations and other names


def extract_entities(item: Item) -> list[str]:
    """Return up to 16 entities of `item`: the data's `entities` field, or names in its text."""
    if (listed_entities := (item.extras or {}).get("entities")) is not None:
        return list(listed_entities)[:_MAX_ENTITIES]
    if get_prompt_language(item.text) == "zh":
        import rjieba

        names = [word for word, tag in rjieba.tag(item.text) if tag.startswith(_NAME_TAGS)]
    else:
        names = [
            name for match in _CAPITALISED.finditer(item.text) if (name := _extract_name(match))
        ]
    return list(dict.fromkeys(names))[:_MAX_ENTITIES]


def _extract_name(match: re.Match[str]) -> str:
    words = match[0].split()
    preceding_text = match.string[max(0, match.start() - 8) : match.start()]
    if len(words) == 1 and _SENTENCE_START.search(preceding_text):
        return ""
    while words and words[0].lower() in tokens.STOP_WORDS:
        del words[0]
    return " ".join(words)


def _add_noise(item: Item, encoder: Encoder, seed: int) -> tuple[str, str]:
    """Return the text and its entity list, with 10% of words or entities masked or dropped."""
    # As in the paper's code, noise is drawn once, so the frozen layers run only once.
    rng = random.Random(compute_stable_hash(seed, "endef", item.id))
    mask, separator = encoder.special_tokens
    text, names, replacement = item.text, extract_entities(item), rng.choice([mask, ""])
    if rng.random() < 0.5:
        segments, position = [], 0
        for start, end in tokens.find_word_spans(text):
            if rng.random() < _NOISE_RATE:
                segments += [text[position:start], replacement]
                position = end
        text = "".join(segments) + text[position:]
    else:
        for name in [name for name in names if name and rng.random() < _NOISE_RATE]:
            text = text.replace(name, replacement)
            names.remove(name)
    return text, f" {separator} ".join(names)


class _EndefNetwork(training.Network):
    mixed_precision = True

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.top = encoder.copy_last_layer()
        self.pool = AttentionPool(encoder.hidden_size)
        self.head = build_mlp_head(encoder.hidden_size)
        self.filters = nn.ModuleList(
            nn.Conv1d(encoder.hidden_size, _FILTER_COUNT, kernel_size)
            for kernel_size in _KERNEL_SIZES
        )
        self.entity_head = build_mlp_head(_FILTER_COUNT * len(_KERNEL_SIZES))

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        return torch.squeeze(self.head(self.pool(self.top(states, mask), mask)), 1)

    def compute_loss(self, labels: Tensor, *inputs: Tensor) -> Tensor:
        states, mask, names, names_mask = inputs
        names = self.top(names, names_mask) * names_mask[..., None]
        names = nn.functional.pad(names.transpose(1, 2), (0, max(_KERNEL_SIZES)))
        entity_features = torch.cat([convolution(names).amax(2) for convolution in self.filters], 1)
        entity_logits = self.entity_head(entity_features)[:, 0]
        return binary_cross_entropy(
            0.9 * self(states, mask) + 0.1 * entity_logits, labels
        ) + 0.2 * binary_cross_entropy(entity_logits, labels)


class EndefDetector(TopLayerDetector):
    """Fine-tunes an encoder's last layer, with entity debiasing."""

    class Options(TopLayerOptions):
        learning_rate: float = Field(7e-5, gt=0, le=1)

    def _build_network(self, encoder: Encoder) -> training.Network:
        return _EndefNetwork(encoder)

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        context, encoder = self._context, await self._select_encoder(train)
        noisy_inputs = await to_thread.run_sync(
            lambda: [_add_noise(item, encoder, context.seed) for item in train]
        )
        network = await training.train_network(
            context,
            partial(self._build_network, encoder),
            await encode_examples(context, encoder, train, list(zip(*noisy_inputs, strict=True))),
            await encode_examples(context, encoder, valid),
            self.options,
        )
        return clone(self, _model=(encoder, network))
