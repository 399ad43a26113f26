"""Frozen models from the Hugging Face hub or a local directory, loaded once in each process."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
import xxhash

from salf_async.errors import InputError, import_object
from salf_async.neural.hardware import get_device, get_fast_dtype

MAX_CHARACTERS_PER_TOKEN = 24  # an upper bound, to truncate a long text before tokenising it


@lru_cache(maxsize=3)
def load_pretrained_model(name: str, force_cpu_float32: bool = False) -> tuple[Any, str]:
    """Load a frozen model for inference.

    Args:
        name: A hub id or a local directory, with safetensors weights.
        force_cpu_float32: Whether to use float32 on the CPU instead of the fastest device and type.

    Returns:
        The model, and a hash of its weights that is the same on every machine.

    Raises:
        InputError: If the model cannot be loaded, or lacks weights.
    """
    dtype, device = (
        (torch.float32, "cpu") if force_cpu_float32 else (get_fast_dtype(), get_device())
    )

    def read_model(transformers: Any, source: str, **load_options: bool) -> Any:
        network, loading_info = transformers.AutoModel.from_pretrained(
            source, dtype=dtype, use_safetensors=True, output_loading_info=True, **load_options
        )
        for key in sorted(loading_info["missing_keys"]):
            if not key.startswith("pooler."):
                raise ValueError(f"its weights lack {key}")
            network.pooler = None  # it would be random
        return network

    network = _load_local_first(name, read_model)
    hasher = xxhash.xxh3_128()
    for key, weight in sorted(network.named_parameters()):
        if not key.startswith("pooler."):
            hasher.update(weight.detach().bfloat16().contiguous().view(torch.int16).numpy())
    return network.eval().requires_grad_(False).to(device), hasher.hexdigest()


@lru_cache(maxsize=3)
def load_tokenizer(name: str) -> Any:
    """Load the tokenizer of the model `name`, or raise `InputError`."""

    def read_tokenizer(transformers: Any, source: str, **load_options: bool) -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **load_options)
        # A tokeniser loads even without its files, and then maps every word to the unknown token.
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError("its tokeniser's files are missing")
        return tokenizer

    return _load_local_first(name, read_tokenizer)


def get_max_length(network: Any, tokenizer: Any) -> int:
    """Return the largest token count that both `network` and `tokenizer` accept."""
    position_count = int(getattr(network.config, "max_position_embeddings", 0))
    if position_count <= 0:
        return int(tokenizer.model_max_length)
    # RoBERTa and its relatives number their positions from the padding index plus one.
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    if (padding_index := getattr(table, "padding_idx", None)) is not None:
        position_count -= padding_index + 1
    return min(int(tokenizer.model_max_length), position_count)


def _load_local_first(name: str, read_files: Callable[..., Any]) -> Any:
    """Prefer cached files, which works offline and keeps the revision fixed."""
    source = str(Path(name).expanduser()) if name.startswith("~/") else name
    remedy = (
        "Check the name and that huggingface.co can be reached, or set the detector's "
        "encoder to a directory that holds the model with safetensors weights."
    )
    with wrap_load_errors(f"the encoder {name}", remedy) as transformers:
        try:
            return read_files(transformers, source, trust_remote_code=False, local_files_only=True)
        except (OSError, ValueError):
            return read_files(transformers, source, trust_remote_code=False)


@contextmanager
def wrap_load_errors(subject: str, remedy: str) -> Iterator[Any]:
    """Yield the `transformers` module with its logging silenced.

    Raises:
        InputError: For any exception in the block. The message names `subject` and ends with
            `remedy`.
    """
    # For a model with only .bin weights, it would ask a service on the hub to convert them.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    transformers = import_object("transformers")
    transformers.logging.set_verbosity_error()  # it would list the unused pre-training head
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # the hub, its HTTP client and safetensors raise unrelated types
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load {subject}: {cause}\n{remedy}") from None
