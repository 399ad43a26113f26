"""The output of a frozen Hugging Face encoder, computed once for each text and cached on disk."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson
import torch
import xxhash
from anyio import to_thread
from numpy.typing import NDArray

from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.items import PromptLanguage, get_main_prompt_language
from salf_async.neural.hardware import get_device
from salf_async.neural.last_layer import LastLayer
from salf_async.neural.model import EncoderModel, Pooling, TokenBatch
from salf_async.neural.pretrained import MAX_CHARACTERS_PER_TOKEN
from salf_async.neural.vector_cache import VectorCache
from salf_async.protocols import Context
from salf_async.text.normalization import normalize_text

Float16Array = NDArray[np.float16]

DEFAULT_ENCODERS: dict[PromptLanguage, str] = {
    "en": "FacebookAI/roberta-base",
    "zh": "google-bert/bert-base-chinese",
}
_ENCODER_FILE = "encoder.json"
_CHUNK_SIZE = 512  # texts tokenised and looked up at once


@dataclass(frozen=True)
class Encoder:
    """A picklable specification of a model's output. The field names are keys in the saved file.

    Attributes:
        name: A Hugging Face hub id or a local directory.
        tokens: The token count at which texts are truncated.
        depths: The layers to read, as fractions of the model's depth: 0.5 is layer 6 of 12.
        pooling: The poolings of each layer. If empty, the output is the token states.
        fold: Whether to apply Unicode normalisation first.
        weights: The hash of the weights. If set, a model with other weights is rejected.
        int8: Whether the layers run on the CPU in 8-bit integers.
    """

    name: str
    tokens: int = 256
    depths: Sequence[float] = (1.0,)
    pooling: Sequence[Pooling] = ("mean",)
    fold: bool = False
    weights: str = ""
    int8: bool = False

    @classmethod
    async def select_for_texts(
        cls, texts: Sequence[str], name: str | None = None, **fields: Any
    ) -> Self:
        """Return an encoder that is pinned to its model's current weights.

        Args:
            texts: Their main language selects the default model.
            name: The model to use instead of the default.
            **fields: Other fields. `int8` takes effect only for a BERT-like model without a GPU,
                where it is both supported and faster.

        Raises:
            InputError: If the model cannot be loaded.
        """
        if name and Path(name).is_dir():
            name = str(Path(name).resolve())  # a saved detector may be used from another directory
        encoder = cls(name or DEFAULT_ENCODERS[get_main_prompt_language(texts)], **fields)
        model = await to_thread.run_sync(
            EncoderModel.load, encoder.name, encoder.int8 and get_device().type == "cpu"
        )
        return replace(encoder, weights=model.weights_hash, int8=model.is_int8)

    def save(self, directory: Path) -> None:
        """Write the specification, without weights, into `directory`."""
        (directory / _ENCODER_FILE).write_bytes(orjson.dumps(self, option=orjson.OPT_INDENT_2))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the specification that `save` wrote into `directory`."""
        return cls(**orjson.loads((directory / _ENCODER_FILE).read_bytes()))

    async def encode_vectors(self, context: Context, texts: Sequence[str]) -> Float16Array:
        """Return the vectors of `texts`, of shape (text_count, depths × poolings × hidden_size)."""
        hidden_size = (await to_thread.run_sync(_load_model, self)).hidden_size
        rows = np.empty(
            (len(texts), len(self.depths) * len(self.pooling) * hidden_size), np.float16
        )

        def store_output(index: int, value: bytes) -> None:
            rows[index] = np.frombuffer(value, np.float16)

        await _encode_texts(context, self, texts, store_output)
        return rows

    async def encode_token_states(self, context: Context, texts: Sequence[str]) -> "TokenStates":
        """Return the token states of `texts` at the input of the last layer, memory-mapped."""
        hidden_size = (await to_thread.run_sync(_load_model, self)).hidden_size
        spans = np.zeros((len(texts), 2), np.int64)
        await to_thread.run_sync(
            _get_vector_cache(context).get_many, []
        )  # creates the cache directory, or raises
        with tempfile.TemporaryFile(dir=context.cache_directory) as file:

            def store_output(index: int, value: bytes) -> None:
                spans[index] = file.tell(), file.tell() + file.write(value)

            await _encode_texts(context, replace(self, depths=(), pooling=()), texts, store_output)
            file.write(bytes(2 * hidden_size))  # an empty file cannot be mapped
            file.flush()
            rows = np.memmap(file, np.float16, "r").reshape(-1, hidden_size)
        return TokenStates(rows, spans // (2 * hidden_size))

    def copy_last_layer(self) -> torch.nn.Module:
        """Return a trainable copy of the model's last layer.

        Raises:
            InputError: If the architecture's last layer cannot run apart from the model.
        """
        network = _load_model(self).network
        try:
            layer = LastLayer(network.encoder).to("cpu", torch.float32)
            with torch.no_grad():
                layer(torch.zeros(1, 3, self.hidden_size), torch.ones(1, 3, dtype=torch.bool))
        except Exception:  # each architecture fails in its own way
            raise InputError(
                f"The last layer of the encoder {self.name} cannot be trained separately. "
                "Name a BERT, RoBERTa or DeBERTa model."
            ) from None
        return layer.requires_grad_()

    @property
    def hidden_size(self) -> int:
        """The dimension of one token state."""
        return _load_model(self).hidden_size

    @property
    def special_tokens(self) -> tuple[str, str]:
        """The mask token and the separator token, as text."""
        tokenizer = _load_model(self).tokenizer
        return tokenizer.mask_token or "", tokenizer.sep_token or ","


@dataclass(frozen=True)
class TokenStates:
    """The token states of several texts.

    Attributes:
        rows: The concatenated states, of shape (total_token_count, hidden_size).
        spans: The start and end row of each text, of shape (text_count, 2).
    """

    rows: Float16Array
    spans: NDArray[np.int64]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The token count of each text, of shape (text_count,)."""
        return self.spans[:, 1] - self.spans[:, 0]

    def get_padded_batch(self, indexes: NDArray[np.int64]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the states (text, token, hidden_size) at `indexes`, and a mask of non-padding."""
        texts = [torch.tensor(self.rows[start:end]) for start, end in self.spans[indexes]]
        states = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True).float()
        return states, torch.arange(states.shape[1]) < torch.tensor(self.lengths[indexes])[:, None]


def _load_model(encoder: Encoder) -> EncoderModel:
    model = EncoderModel.load(encoder.name, encoder.int8)
    if encoder.weights not in ("", model.weights_hash):
        raise InputError(
            f"The weights of {encoder.name} are not those that this detector was trained on. "
            "Restore them, or train the detector again."
        )
    return model


def _get_vector_cache(context: Context) -> VectorCache:
    return VectorCache.from_directory(context.cache_directory, "encoder.sqlite")


async def _encode_texts(
    context: Context,
    encoder: Encoder,
    texts: Sequence[str],
    store_output: Callable[[int, bytes], None],
) -> None:
    """Call `store_output(index, float16_bytes)` once for each text, in any order."""
    model, cache = await to_thread.run_sync(_load_model, encoder), _get_vector_cache(context)
    max_length = min(encoder.tokens, model.max_length)
    salt = (
        compute_digest(model.weights_hash, encoder.depths, encoder.pooling).encode()
        + b"int8" * model.is_int8
    )
    uncached: TokenBatch = {}
    indexes_by_key: dict[bytes, list[int]] = defaultdict(list)

    def read_cached_chunk(start: int) -> int:
        chunk = [
            text[: max_length * MAX_CHARACTERS_PER_TOKEN]
            for text in texts[start : start + _CHUNK_SIZE]
        ]
        chunk = list(map(normalize_text, chunk)) if encoder.fold else chunk
        tokenised = model.tokenizer(chunk, truncation=True, max_length=max_length)["input_ids"]
        rows = [np.array(ids or [0], np.int32) for ids in tokenised]
        keys = [xxhash.xxh3_128_digest(salt + ids.tobytes()) for ids in rows]
        cached = cache.get_many(keys)
        for index, (key, ids) in enumerate(zip(keys, rows, strict=True), start):
            if key in cached:
                store_output(index, cached[key])
            else:
                uncached[key] = ids
                indexes_by_key[key].append(index)
        return sum(key in cached for key in keys)

    with context.track_progress("Encoding", len(texts)) as advance:
        for start in range(0, len(texts), _CHUNK_SIZE):
            advance(await to_thread.run_sync(read_cached_chunk, start))
        async for values in context.batches(
            partial(_encode_batch, encoder), model.split_into_batches(uncached)
        ):
            await to_thread.run_sync(cache.put_many, values)
            for key, value in values.items():
                for index in indexes_by_key[key]:
                    store_output(index, value)
                advance(len(indexes_by_key[key]))


def _encode_batch(encoder: Encoder, batch: TokenBatch) -> dict[bytes, bytes]:
    outputs = _load_model(encoder).compute_outputs(
        list(batch.values()), encoder.depths, encoder.pooling
    )
    return dict(zip(batch, outputs, strict=True))
