"""`hf:NAME`: a text classifier from the Hugging Face hub or a local directory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from anyio import to_thread
from pydantic import Field

from salf_async.detectors.output_adapter import OutputAdapter, OutputOptions
from salf_async.errors import InputError, Status
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.neural import int8
from salf_async.neural.hardware import get_device
from salf_async.neural.pretrained import get_max_length, wrap_load_errors
from salf_async.protocols import Context, Floats, Ints, Scores
from salf_async.storage.checksums import compute_checksum
from salf_async.tags import DetectorTags

_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".bin", ".txt", ".model")
_TOKENIZER_BATCH_SIZE = 256
_FULL_BATCH_LENGTH = 512  # longer texts get proportionally smaller batches, to bound memory

_Encoding = dict[str, Ints]  # the tokenizer's output for one text, such as `input_ids`
_EncodedText = tuple[str, _Encoding]


@dataclass(frozen=True)
class _ModelSource:
    name: str
    revision: str | None
    fingerprint: str  # part of the cache key, so that changed weights are loaded again
    int8: bool


class HuggingFaceDetector:
    """Scores with the sequence classification model `name`, a hub id or a directory.

    Raises:
        InputError: If the model cannot be loaded, is not a classifier, has no identifiable fake
            class, or does not support the `int8` option.
    """

    class Options(OutputOptions):
        revision: str | None = None
        max_tokens: int = Field(8192, ge=8)
        int8: bool = False  # several times faster on a CPU, at slightly different scores
        batch_size: int = Field(16, ge=1, exclude=True)

    capability_tags = DetectorTags(expensive_inference=True)

    def __init__(self, context: Context, options: Options, name: str) -> None:
        self.threshold = options.threshold
        self._context = context
        self._options = options
        self._adapter = OutputAdapter("hf", options)
        directory = Path(name).expanduser()
        with _wrap_load_errors(name):
            if directory.is_dir():
                name, revision = str(directory.resolve()), None
                files = sorted(
                    path for path in directory.iterdir() if path.suffix in _MODEL_FILE_SUFFIXES
                )
                self.fingerprint = compute_digest(
                    {path.name: compute_checksum(path) for path in files if path.is_file()}
                )
            else:
                # The hub's cache names each snapshot directory after its commit.
                file = transformers.utils.cached_file(
                    name, "config.json", revision=options.revision
                )
                self.fingerprint = revision = Path(file).parent.name
            config = transformers.AutoConfig.from_pretrained(
                name, revision=revision, trust_remote_code=False
            )
        if not any(
            "Classification" in architecture
            for architecture in config.architectures or ["Classification"]
        ):
            raise _build_not_classifier_error(name)
        if options.int8 and not int8.is_supported(config):
            raise InputError(
                f"detectors.hf.int8 works for {int8.SUPPORTED_ARCHITECTURES} models with a GELU "
                f"activation, and {name} is not one. Omit the setting."
            )
        self._source = _ModelSource(name, revision, self.fingerprint, options.int8)
        self._is_regression = config.problem_type == "regression"
        self._classes = [config.id2label[index] for index in range(config.num_labels)]
        self._adapter.find_fake_indexes(self._classes)

    async def score(self, items: Sequence[Item]) -> Scores:
        texts = list(dict.fromkeys(item.text for item in items))
        by_length = await to_thread.run_sync(
            _tokenize_by_length, self._source, self._options.max_tokens, texts
        )
        by_length.pop(0, None)  # a model cannot read zero tokens, so these texts are abstentions
        batches = list(_split_into_batches(by_length, self._options.batch_size))
        ordered_texts = (text for batch in batches for text, _ in batch)
        inputs = ([encoding for _, encoding in batch] for batch in batches)
        by_text: dict[str, float] = {}
        with self._context.track_progress("Classifying", sum(map(len, batches))) as advance:
            async for rows in self._context.batches(
                partial(_compute_outputs, self._source), inputs
            ):
                if self._is_regression:
                    rows = _clip_regression_outputs(rows, self._options.scale)
                for row in rows.tolist():
                    outputs = dict(zip(self._classes, row, strict=True))
                    by_text[next(ordered_texts)] = self._adapter.convert_output(outputs)
                advance(len(rows))
        p_fake = np.array([by_text.get(item.text, np.nan) for item in items])
        abstained = np.flatnonzero(np.isnan(p_fake)).tolist()
        return Scores(p_fake, dict.fromkeys(abstained, Status.NO_VERDICT))


def _tokenize_by_length(
    source: _ModelSource, max_tokens: int, texts: Sequence[str]
) -> dict[int, list[_EncodedText]]:
    """Group the encoded `texts` by token count.

    No batch is padded, because padding changes the scores of many architectures.
    """
    tokenizer, model_max_length = _load_tokenizer(source)
    by_length: dict[int, list[_EncodedText]] = defaultdict(list)
    for start in range(0, len(texts), _TOKENIZER_BATCH_SIZE):
        chunk = list(texts[start : start + _TOKENIZER_BATCH_SIZE])
        columns = tokenizer(chunk, truncation=True, max_length=min(max_tokens, model_max_length))
        for index, text in enumerate(chunk):
            encoding: _Encoding = {
                key: np.array(column[index], np.int32) for key, column in columns.items()
            }
            by_length[len(encoding["input_ids"])].append((text, encoding))
    return by_length


def _split_into_batches(
    by_length: Mapping[int, list[_EncodedText]], batch_size: int
) -> Iterator[list[_EncodedText]]:
    for length, texts in sorted(by_length.items(), reverse=True):
        size = max(1, batch_size * _FULL_BATCH_LENGTH // max(length, _FULL_BATCH_LENGTH))
        for start in range(0, len(texts), size):
            yield texts[start : start + size]


def _clip_regression_outputs(outputs: Floats, scale: float) -> Floats:
    """Clip small overshoots to [0, scale]. Larger ones remain, as they indicate a wrong scale."""
    return np.where(np.abs(outputs / scale - 0.5) <= 1, outputs.clip(0, scale), outputs)


def _build_not_classifier_error(name: str) -> InputError:
    return InputError(
        f"{name} is not a trained text classifier, so its scores would be random. "
        "Name a model that was fine-tuned for sequence classification, or train `robust`."
    )


def _wrap_load_errors(name: str) -> AbstractContextManager[Any]:
    remedy = "Name a model on the Hugging Face hub, or a directory that save_pretrained wrote."
    return wrap_load_errors(f"hf:{name}", remedy)


@lru_cache(maxsize=2)
def _load_tokenizer(source: _ModelSource) -> tuple[Any, int]:
    """Return the tokenizer and the model's maximum token count, without reading the weights."""
    location = {"revision": source.revision, "trust_remote_code": False}
    with _wrap_load_errors(source.name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(source.name, **location)
        config = transformers.AutoConfig.from_pretrained(source.name, **location)
        with torch.device("meta"):
            network = transformers.AutoModelForSequenceClassification.from_config(config)
    # A tokeniser loads even without its files, and then maps every word to the unknown token.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"{source.name} has no tokeniser. Save it there with save_pretrained.")
    return tokenizer, get_max_length(network, tokenizer)


@lru_cache(maxsize=2)
def _load_network(source: _ModelSource) -> Any:
    location = {"revision": source.revision, "trust_remote_code": False}
    with _wrap_load_errors(source.name):
        network, loading_info = transformers.AutoModelForSequenceClassification.from_pretrained(
            source.name, dtype=torch.float32, output_loading_info=True, **location
        )
    if loading_info["missing_keys"]:
        raise _build_not_classifier_error(source.name)
    network.eval()
    if not source.int8:
        return network.to(get_device())
    base = _Int8Base(network.base_model, *_load_tokenizer(source))
    network.set_submodule(network.base_model_prefix, base)
    return network


class _Int8Base(torch.nn.Module):
    """An int8 replacement for a classifier's base model. It outputs only the first token."""

    def __init__(self, base: Any, tokenizer: Any, max_length: int) -> None:
        super().__init__()
        self._layers = int8.Int8Layers(base, tokenizer, max_length, base.config.num_hidden_layers)
        self._pooler = dict(base.named_children()).get("pooler")

    def forward(self, input_ids: torch.Tensor, **_: Any) -> Any:
        texts = list(input_ids)
        first_token_states = torch.tensor(
            np.stack(self._layers.map_states(lambda states: states[-1][:1], texts))
        )
        return transformers.modeling_outputs.BaseModelOutputWithPooling(
            first_token_states, self._pooler(first_token_states) if self._pooler else None
        )


@torch.inference_mode()
def _compute_outputs(source: _ModelSource, encodings: list[_Encoding]) -> Floats:
    network = _load_network(source)
    config = network.config
    # A decoder with no padding token accepts one text at a time.
    if len(encodings) > 1 and getattr(config, "pad_token_id", None) is None:
        return np.concatenate([_compute_outputs(source, [encoding]) for encoding in encodings])
    inputs = {
        name: torch.tensor(
            np.stack([encoding[name] for encoding in encodings]), device=network.device
        ).long()
        for name in encodings[0]
    }
    logits = network(**inputs).logits.cpu().double()
    if config.problem_type == "regression":
        return np.asarray(logits.numpy())
    has_independent_labels = (
        config.num_labels == 1 or config.problem_type == "multi_label_classification"
    )
    return np.asarray((logits.sigmoid() if has_independent_labels else logits.softmax(-1)).numpy())
