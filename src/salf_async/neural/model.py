"""A frozen text encoder in memory, which turns token ids into vectors."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from salf_async.neural import int8
from salf_async.neural.hardware import get_device
from salf_async.neural.pretrained import load_pretrained_model, load_tokenizer

TokenIds = NDArray[np.int32]
TokenBatch = dict[bytes, TokenIds]  # token ids by cache key
Pooling = Literal["mean", "first"]

# A text is padded to a multiple of this, never to the longest text of its batch, so that its vector
# is computed identically in any batch.
_PADDING_MULTIPLE = 8
_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 2048, 16384
_INT8_TEXTS_PER_THREAD = 16


class EncoderModel:
    """A loaded encoder that runs in floating point, on a GPU if there is one.

    Attributes:
        network: The transformers model.
        weights_hash: A machine-independent hash of its weights.
        tokenizer: Its tokenizer.
        hidden_size: The dimension of one token state.
        max_length: The maximum token count of a text.
    """

    is_int8 = False

    def __init__(self, name: str) -> None:
        self.network, self.weights_hash = load_pretrained_model(
            name, force_cpu_float32=self.is_int8
        )
        self.tokenizer, config = load_tokenizer(name), self.network.config
        self.hidden_size: int = config.hidden_size
        position_count = getattr(config, "max_position_embeddings", 514) - 2  # RoBERTa reserves two
        self.max_length: int = min(self.tokenizer.model_max_length, position_count)

    @staticmethod
    @lru_cache(maxsize=3)
    def load(name: str, prefer_int8: bool) -> "EncoderModel":
        """Load and cache the model `name`, in int8 if `prefer_int8` and its architecture allows."""
        if prefer_int8 and int8.is_supported(
            load_pretrained_model(name, force_cpu_float32=True)[0].config
        ):
            return _Int8EncoderModel(name)
        return EncoderModel(name)

    def split_into_batches(self, texts: TokenBatch) -> Iterator[TokenBatch]:
        """Yield batches of `texts` with equal padded lengths, longest first."""
        by_length = defaultdict(list)
        for key, ids in texts.items():
            by_length[_get_padded_length(ids)].append(key)
        for length, keys in sorted(by_length.items(), reverse=True):
            batch_size = self._get_batch_size(length)
            for start in range(0, len(keys), batch_size):
                yield {key: texts[key] for key in keys[start : start + batch_size]}

    def _get_batch_size(self, length: int) -> int:
        return max(
            1, (_CPU_BATCH_TOKENS if get_device().type == "cpu" else _GPU_BATCH_TOKENS) // length
        )

    @torch.inference_mode()
    def compute_outputs(
        self, texts: Sequence[TokenIds], depths: Sequence[float], pooling: Sequence[Pooling]
    ) -> list[bytes]:
        """Encode one batch from `split_into_batches`.

        Args:
            texts: The token ids of each text.
            depths: The layers to read, as fractions of the model's depth. If empty, the input of
                the last layer is read.
            pooling: The poolings of each layer.

        Returns:
            For each text, the bytes of a float16 array of shape (layer, pooling, hidden_size), or
            of shape (layer, token, hidden_size) if `pooling` is empty.
        """
        lengths = [len(ids) for ids in texts]
        padded_length = min(_get_padded_length(texts[0]), self.max_length)
        padded = np.full((len(texts), padded_length), self.tokenizer.pad_token_id or 0)
        mask = np.arange(padded_length) < np.array(lengths)[:, None]
        padded[mask] = np.concatenate(texts)
        layers = self.network(
            input_ids=torch.tensor(padded, device=get_device()),
            attention_mask=torch.tensor(mask, device=get_device()),
            output_hidden_states=True,
        ).hidden_states
        selected_states = torch.stack(
            [layers[index] for index in _get_layer_indexes(depths, len(layers) - 1)], 1
        )
        return [
            _pool_states(states[:, :length].float(), pooling)
            for states, length in zip(selected_states, lengths, strict=True)
        ]


class _Int8EncoderModel(EncoderModel):
    """Runs in int8 on the CPU, and skips the layers after the last one that is read."""

    is_int8 = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._layers_by_depth: dict[int, int8.Int8Layers] = {}
        self._build_lock = threading.Lock()

    def _get_batch_size(self, length: int) -> int:
        return _INT8_TEXTS_PER_THREAD * torch.get_num_threads()

    def compute_outputs(
        self, texts: Sequence[TokenIds], depths: Sequence[float], pooling: Sequence[Pooling]
    ) -> list[bytes]:
        layer_indexes = _get_layer_indexes(depths, self.network.config.num_hidden_layers)
        depth = max(1, *layer_indexes)
        with self._build_lock:
            if depth not in self._layers_by_depth:
                layers = int8.Int8Layers(self.network, self.tokenizer, self.max_length, depth)
                self._layers_by_depth[depth] = layers
        text_states = self._layers_by_depth[depth].map_states(
            lambda states: [states[index] for index in layer_indexes], texts
        )
        return [_pool_states(torch.from_numpy(np.stack(states)), pooling) for states in text_states]


def _get_layer_indexes(depths: Sequence[float], layer_count: int) -> list[int]:
    """Index 0 is the embeddings. Empty `depths` selects the penultimate layer."""
    return [round(depth * layer_count) for depth in depths] or [layer_count - 1]


def _pool_states(states: torch.Tensor, pooling: Sequence[Pooling]) -> bytes:
    pooled = [states.mean(1) if method == "mean" else states[:, 0] for method in pooling]
    return (torch.stack(pooled, 1) if pooled else states).half().cpu().numpy().tobytes()


def _get_padded_length(ids: TokenIds) -> int:
    return -(-len(ids) // _PADDING_MULTIPLE) * _PADDING_MULTIPLE
