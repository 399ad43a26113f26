"""Convert a Llama-architecture safetensors model to Q8_0 GGUF, without PyTorch."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import orjson
import safetensors

from salf_async.errors import InputError
from salf_async.protocols import Floats

METADATA_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_LLAMA3_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# llama.cpp's names for its built-in pre-tokenizers, by their steps in tokenizer.json.
_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_LLAMA3_SPLIT_PATTERN, "ByteLevel"): "llama-bpe",
}


@dataclass(frozen=True)
class ModelMetadata:
    """The validated metadata of a Hugging Face model.

    Attributes:
        name: The repository's name.
        directory: The directory that holds `METADATA_FILES`.
        config: The contents of config.json.
        tokenizer: The contents of tokenizer.json.
        pre_tokenizer: llama.cpp's name for the pre-tokenizer.
        rope: The rotary position embedding's parameters, with `rope_theta`.
    """

    name: str
    directory: Path
    config: dict[str, Any]
    tokenizer: dict[str, Any]
    pre_tokenizer: str
    rope: dict[str, Any]


def read_model_metadata(directory: Path, name: str) -> ModelMetadata:
    """Read the metadata of the model `name` from `directory`.

    Raises:
        InputError: The conversion would not preserve the model's behaviour.
    """

    def create_error(reason: str) -> InputError:
        return InputError(
            f"Cannot convert {name}: {reason}. Name a GGUF build of it, as owner/repo:Q4_K_M."
        )

    try:
        config, tokenizer = (
            orjson.loads((directory / file).read_bytes()) for file in METADATA_FILES[:2]
        )
    except (FileNotFoundError, ValueError):
        raise create_error("it lacks a readable config.json or tokenizer.json") from None
    if config.get("architectures") != ["LlamaForCausalLM"]:
        raise create_error(f"its architecture is {config.get('model_type')}, not Llama")
    if "quantization_config" in config or config.get("hidden_act", "silu") != "silu":
        raise create_error("it is already quantised, or its hidden_act is not silu")
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    rope = {"rope_theta": config.get("rope_theta", 10000.0), **rope}
    if rope.get("rope_type", rope.get("type", "default")) not in ("default", "llama3"):
        raise create_error("its rope_scaling of positions is not Llama 3's")
    pre_tokenizer = tokenizer.get("pre_tokenizer") or {}
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    step_types = tuple(step.get("pattern", {}).get("Regex", step.get("type")) for step in steps)
    if step_types not in _PRE_TOKENIZERS:
        raise create_error("its tokenizer is not that of SmolLM, Llama 3 or GPT-2")
    return ModelMetadata(name, directory, config, tokenizer, _PRE_TOKENIZERS[step_types], rope)


def convert_to_gguf(model: ModelMetadata, shards: list[Path], output_path: Path) -> None:
    """Write the safetensors `shards` of `model` as one GGUF file at `output_path`.

    Raises:
        InputError: A tensor is not part of the Llama architecture.
    """
    config = model.config
    head_count = config["num_attention_heads"]
    kv_head_count = config.get("num_key_value_heads") or head_count
    head_size = config.get("head_dim") or config["hidden_size"] // head_count
    writer = gguf.GGUFWriter(output_path, "llama")
    writer.add_name(model.name)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_count)
    writer.add_head_count_kv(kv_head_count)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(model.rope["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_vocabulary(writer, model)
    if "low_freq_factor" in model.rope:
        writer.add_tensor("rope_freqs.weight", _compute_rope_factors(model.rope, head_size))

    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    quantization_type = gguf.GGMLQuantizationType.Q8_0
    for source_name, values in _iter_tensors(shards):
        name = name_map.get_name(source_name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise InputError(f"Cannot convert {model.name}: {source_name} is not a Llama tensor.")
        if ".q_proj." in source_name or ".k_proj." in source_name:
            # Transformers rotates the halves of a head; llama.cpp rotates neighbouring pairs.
            halves = values.reshape(-1, 2, head_size // 2, *values.shape[1:])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        if values.ndim == 2 and values.shape[1] % gguf.GGML_QUANT_SIZES[quantization_type][0] == 0:
            writer.add_tensor(
                name, gguf.quantize(values, quantization_type), raw_dtype=quantization_type
            )
        else:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _iter_tensors(shards: list[Path]) -> Iterator[tuple[str, Floats]]:
    for shard in shards:
        tensors = safetensors.deserialize(shard.read_bytes())  # type: ignore[no-untyped-call]
        for name, tensor in sorted(tensors):
            if name.endswith(".inv_freq"):
                continue
            # NumPy has no bfloat16, but gguf reads all three float types.
            data_type = gguf.GGMLQuantizationType[tensor["dtype"]]
            values = gguf.dequantize(np.frombuffer(tensor["data"], np.uint8), data_type)
            yield name, values.reshape(tensor["shape"])


def _add_vocabulary(writer: Any, model: ModelMetadata) -> None:
    vocabulary_size = model.config["vocab_size"]
    tokens = [f"[PAD{index}]" for index in range(vocabulary_size)]
    token_types = [gguf.TokenType.UNUSED] * vocabulary_size
    for token, index in model.tokenizer["model"]["vocab"].items():
        tokens[index], token_types[index] = token, gguf.TokenType.NORMAL
    for added_token in model.tokenizer.get("added_tokens", []):
        token_type = (
            gguf.TokenType.CONTROL if added_token["special"] else gguf.TokenType.USER_DEFINED
        )
        tokens[added_token["id"]], token_types[added_token["id"]] = (
            added_token["content"],
            token_type,
        )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(model.pre_tokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)
    gguf.SpecialVocab(model.directory, load_merges=True, n_vocab=vocabulary_size).add_to_gguf(
        writer, quiet=True
    )


def _compute_rope_factors(rope: dict[str, Any], head_size: int) -> Floats:
    """Return Llama 3's factors: `factor` for long wavelengths, 1 for short, blended between."""
    wavelength = 2 * np.pi * rope["rope_theta"] ** (np.arange(0, head_size, 2) / head_size)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    unscaled_fraction = np.clip(
        (rope["original_max_position_embeddings"] / wavelength - low) / (high - low), 0, 1
    )
    return np.asarray(
        1 / ((1 - unscaled_fraction) / rope["factor"] + unscaled_fraction), np.float32
    )
