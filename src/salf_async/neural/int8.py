"""A BERT-like model's layers, run on the CPU in 8-bit integers by ONNX Runtime."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from salf_async.neural import int8_graph

T = TypeVar("T")
Float32Array = NDArray[np.float32]

# For each model type, the submodule that holds its layers and the config key of their activation.
_BERT_LAYOUT = "encoder.layer", "hidden_act"
_LAYOUT_BY_MODEL_TYPE = {
    **dict.fromkeys(("bert", "camembert", "mpnet", "roberta", "xlm-roberta"), _BERT_LAYOUT),
    "distilbert": ("transformer.layer", "activation"),
}
SUPPORTED_ARCHITECTURES = "BERT, CamemBERT, DistilBERT, MPNet, RoBERTa and XLM-RoBERTa"

# It calibrates the channel scales. Saved detectors' scores depend on it, so it must not change.
_CALIBRATION_TEXT = (
    "The mayor of Elmsworth said on Tuesday that the new bridge will open in May 2031, at a cost "
    'of $4.5 million. "Nobody believes it!" a source told us... Is it TRUE? Read more: '
    "http://example.org 【紧急通知】昨天晚上，青河市一名网友称，喝盐水可以治疗感冒！"
    "专家表示：这是谣言，请大家不要转发。"
)


def is_supported(config: Any) -> bool:
    """Return whether a model with the transformers `config` can run in int8."""
    settings = config.to_dict()
    return (
        config.model_type in _LAYOUT_BY_MODEL_TYPE
        and settings[_LAYOUT_BY_MODEL_TYPE[config.model_type][1]] == "gelu"
        and not settings.get("is_decoder")
    )


class Int8Layers:
    """The first layers of a model, quantised to int8.

    Args:
        network: A float32 model for which `is_supported` is true.
        tokenizer: Its tokenizer.
        max_length: The maximum token count of a text.
        depth: The number of layers to run.
    """

    @torch.no_grad()
    def __init__(self, network: Any, tokenizer: Any, max_length: int, depth: int) -> None:
        config = network.config
        layers = network.get_submodule(_LAYOUT_BY_MODEL_TYPE[config.model_type][0])[:depth]
        self._embeddings = network.embeddings
        self._bias: Float32Array | None = None
        if config.model_type == "mpnet":
            bias = network.encoder.compute_position_bias(torch.empty(1, max_length, 1))
            self._bias = bias.numpy()
        calibration_ids = tokenizer(_CALIBRATION_TEXT, truncation=True, max_length=max_length)[
            "input_ids"
        ]
        with _use_single_thread():
            self._session = int8_graph.build_session(
                layers,
                _record_linear_inputs(network, calibration_ids),
                config.num_attention_heads,
                has_attention_bias=self._bias is not None,
            )

    @torch.no_grad()
    def map_states(
        self, transform: Callable[[list[Float32Array]], T], texts: Sequence[Any]
    ) -> list[T]:
        """Apply `transform` to the token states of each text.

        Each text runs alone, so its result is independent of the batch.

        Args:
            transform: Receives the embeddings, then each layer's output, each of shape
                (token_count, hidden_size).
            texts: The token ids of each text.

        Returns:
            The result of `transform` for each text.
        """

        def run_layers(embedded: Float32Array) -> T:
            inputs, token_count = {int8_graph.STATES_INPUT: embedded}, embedded.shape[1]
            if self._bias is not None:
                inputs[int8_graph.BIAS_INPUT] = np.ascontiguousarray(
                    self._bias[..., :token_count, :token_count]
                )
            return transform([states[0] for states in (embedded, *self._session.run(None, inputs))])

        embedded = [self._embeddings(torch.as_tensor(ids).long()[None]).numpy() for ids in texts]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return list(pool.map(run_layers, embedded))


def _record_linear_inputs(network: Any, ids: Sequence[int]) -> int8_graph.CalibrationInputs:
    """Return the input (token_count, in_features) of each linear module for the text `ids`."""
    input_by_module: dict[torch.nn.Module, torch.Tensor] = {}

    def record_input(module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
        input_by_module[module] = inputs[0][0]

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(record_input))
        network(input_ids=torch.tensor([ids]))
    return input_by_module


@contextmanager
def _use_single_thread() -> Iterator[None]:
    """Avoid multithreaded sums, whose last bit varies and could change a quantised weight."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)
