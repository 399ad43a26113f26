"""An ONNX graph of BERT-like layers whose matrix products are in 8-bit integers.

One quantisation scale for all inputs degrades some models severely, including MPNet, because a few
channels and tokens are outliers. Channels are therefore centred and equalised as in SmoothQuant
(Xiao et al., 2023), and after the GELU each token has its own scale.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

STATES_INPUT, BIAS_INPUT = (
    "states",
    "bias",
)  # the embeddings, and MPNet's attention bias
# Each linear module's input for the calibration text.
CalibrationInputs = Mapping[nn.Module, Tensor]

_MICROSOFT_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators
_GELU_NEGATIVE_BOUND = 0.2  # the GELU's output is greater than -0.2


def build_session(
    layers: Sequence[nn.Module],
    calibration_inputs: CalibrationInputs,
    head_count: int,
    has_attention_bias: bool,
) -> Any:
    """Build an ONNX Runtime session that runs `layers` on one text at a time.

    Args:
        layers: The transformer layers, in order.
        calibration_inputs: The input of each linear module in `layers` for a typical text.
        head_count: The number of attention heads.
        has_attention_bias: Whether the session takes `BIAS_INPUT`, of shape (1, head_count,
            token_count, token_count).

    Returns:
        A session from `STATES_INPUT`, of shape (1, token_count, hidden_size), to the token states
        after each layer.
    """
    graph = _GraphBuilder(use_unsigned=_has_signed_weight_overflow())
    states = [STATES_INPUT]
    for layer in layers:
        states.append(
            _add_layer(graph, states[-1], layer, calibration_inputs, head_count, has_attention_bias)
        )
    return graph.create_session(
        [STATES_INPUT, BIAS_INPUT] if has_attention_bias else [STATES_INPUT], states[1:]
    )


class _GraphBuilder:
    def __init__(self, use_unsigned: bool) -> None:
        self._use_unsigned = use_unsigned
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: Any, **attributes: Any
    ) -> list[str]:
        """Add a node and return its output names. An input is a value's name or an array."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        outputs = [f"value{len(self._nodes)}.{index}" for index in range(output_count)]
        self._nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_multi_output_node(operator, 1, *inputs, **attributes)[0]

    def add_quantized_matmul(
        self, values: str, quantized_weights: Tensor, scales: Tensor, bias: Tensor | str = ""
    ) -> str:
        """Multiply `values` by integer weights, which have a row and a scale for each output."""
        weights, zero_points = (
            quantized_weights.to(torch.int8),
            torch.zeros(len(scales), dtype=torch.int8),
        )
        if self._use_unsigned:
            weights, zero_points = (
                (tensor.float() + 128).to(torch.uint8) for tensor in (weights, zero_points)
            )
        inputs = values, weights.T, scales, zero_points, bias
        return self.add_node("DynamicQuantizeMatMul", *inputs, domain=_MICROSOFT_DOMAIN)

    def _add_constant(self, array: Any) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
        return name

    def create_session(self, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
        def declare_values(names: Sequence[str]) -> list[Any]:
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

        model = helper.make_model(
            helper.make_graph(
                self._nodes,
                "layers",
                declare_values(inputs),
                declare_values(outputs),
                self._constants,
            ),
            opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(_MICROSOFT_DOMAIN, 1)],
            ir_version=9,
        )
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # parallelism is across texts
        return onnxruntime.InferenceSession(
            model.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=["SkipLayerNormFusion"],  # slower than the two nodes that it fuses
        )


@cache
def _has_signed_weight_overflow() -> bool:
    """Without VNNI, x86 sums pairs of products in 16 bits. Unsigned weights are then exact."""
    graph, size = _GraphBuilder(use_unsigned=False), 64
    product = graph.add_quantized_matmul(
        STATES_INPUT, torch.full((size, size), 127), torch.ones(size)
    )
    largest = np.full((size, size), 255, np.float32)
    (sums,) = graph.create_session([STATES_INPUT], [product]).run(None, {STATES_INPUT: largest})
    return not np.allclose(sums, 255 * 127 * size)


def _add_layer(
    graph: _GraphBuilder,
    states: str,
    layer: nn.Module,
    calibration_inputs: CalibrationInputs,
    head_count: int,
    has_attention_bias: bool,
) -> str:
    *qkv_projections, output_projection, up_projection, down_projection = (
        module for module in layer.modules() if isinstance(module, nn.Linear)
    )
    first_norm, last_norm = (
        module for module in layer.modules() if isinstance(module, nn.LayerNorm)
    )

    def add_residual_norm(update: str, residual: str, norm: nn.LayerNorm) -> str:
        total = graph.add_node("Add", update, residual)
        return graph.add_node("LayerNormalization", total, norm.weight, norm.bias, epsilon=norm.eps)

    qkv = _add_channel_scaled_linear(graph, states, qkv_projections, calibration_inputs)
    inputs = graph.add_multi_output_node(
        "Split", 3, qkv, axis=2, num_outputs=3
    )  # queries, keys and values
    inputs += ["", "", BIAS_INPUT] if has_attention_bias else []
    attended = graph.add_node(
        "MultiHeadAttention", *inputs, num_heads=head_count, domain=_MICROSOFT_DOMAIN
    )
    states = add_residual_norm(
        _add_channel_scaled_linear(graph, attended, [output_projection], calibration_inputs),
        states,
        first_norm,
    )
    intermediate = graph.add_node(
        "Gelu",
        _add_channel_scaled_linear(graph, states, [up_projection], calibration_inputs),
        domain=_MICROSOFT_DOMAIN,
    )
    return add_residual_norm(
        _add_token_scaled_linear(graph, intermediate, down_projection, calibration_inputs),
        states,
        last_norm,
    )


def _add_channel_scaled_linear(
    graph: _GraphBuilder,
    values: str,
    linears: Sequence[nn.Linear],
    calibration_inputs: CalibrationInputs,
) -> str:
    """Add the concatenation of `linears`, on inputs whose channels are centred and equalised."""
    weight, bias = (
        torch.cat([linear.weight for linear in linears]),
        torch.cat([linear.bias for linear in linears]),
    )
    calibration_input = calibration_inputs[linears[0]]
    centre = calibration_input.median(0).values
    channel_ranges = (calibration_input - centre).abs().amax(0).clamp(min=1e-3)
    smoothing_factors = (channel_ranges / weight.abs().amax(0).clamp(min=1e-8)).sqrt()
    smoothed = graph.add_node("Mul", graph.add_node("Sub", values, centre), 1 / smoothing_factors)
    return graph.add_quantized_matmul(
        smoothed, *_quantize_weights(weight * smoothing_factors), bias + weight @ centre
    )


def _add_token_scaled_linear(
    graph: _GraphBuilder, values: str, linear: nn.Linear, calibration_inputs: CalibrationInputs
) -> str:
    """Add the linear module after the GELU, scaling each token by its largest input."""
    quantized_weights, scales = _quantize_weights(linear.weight)
    bias_correction = (linear.weight - quantized_weights * scales[:, None]) @ calibration_inputs[
        linear
    ].median(0).values
    token_scales = graph.add_node("ReduceMax", values, np.array([-1], np.int64))
    token_scales = graph.add_node("Max", token_scales, np.array([_GELU_NEGATIVE_BOUND], np.float32))
    scaled = graph.add_node("Mul", values, graph.add_node("Reciprocal", token_scales))
    product = graph.add_node(
        "Mul", graph.add_quantized_matmul(scaled, quantized_weights, scales), token_scales
    )
    return graph.add_node("Add", product, linear.bias + bias_correction)


def _quantize_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    scales = weight.abs().amax(1).clamp(min=1e-12) / 127
    return (weight / scales[:, None]).round(), scales
