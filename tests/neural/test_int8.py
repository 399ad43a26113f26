import numpy as np
import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from salf_async.neural import int8, int8_graph  # noqa: E402
from salf_async.neural.encoder import Encoder  # noqa: E402
from tests.helpers.support import call_in_run  # noqa: E402

IDS = [list(range(3, 40)), [5], [9, 8, 7, 6, 5, 4, 3]]
TEXTS = ["the council said", "", "secret cure " * 200, "真假 news"]


def build_network(model_type):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"hidden_dim" if model_type == "distilbert" else "intermediate_size": 64}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=50, initializer_range=0.1, **sizes
    )
    torch.manual_seed(0)
    network = transformers.AutoModel.from_config(config).eval()
    for weights in network.parameters():
        if weights.ndim == 1:  # biases start at zero, which would hide one left out
            weights.data += 0.3 * torch.randn_like(weights)
    return network


def compute_int8_states(network, depth=2):
    layers = int8.Int8Layers(network, lambda *_, **__: {"input_ids": range(10, 50)}, 40, depth)
    return layers.map_states(np.stack, IDS)


def compute_relative_error(network):
    with torch.no_grad():
        outputs = [network(torch.tensor([ids]), output_hidden_states=True) for ids in IDS]
    exact = np.hstack([torch.cat(output.hidden_states) for output in outputs])[-1]
    quantized = np.hstack(compute_int8_states(network))[-1]
    return np.linalg.norm(quantized - exact) / np.linalg.norm(exact - exact.mean(0))


@pytest.mark.parametrize("model_type", int8._LAYOUT_BY_MODEL_TYPE)
def test_each_supported_architecture_approximates_float_output(model_type):
    network = build_network(model_type)
    assert int8.is_supported(network.config)
    assert 0 < compute_relative_error(network) < 0.03


def test_outlier_channel_keeps_quantization_error_small():
    network = build_network("bert")
    network.encoder.layer[0].output.LayerNorm.bias.data[0] = 300
    last = network.encoder.layer[1]
    for linear in last.attention.self.children():
        if isinstance(linear, torch.nn.Linear):
            linear.weight.data[:, 0] = 1e-4
    last.attention.output.dense.bias.data[0] = -300
    assert compute_relative_error(network) < 0.03


def test_unsigned_weights_give_same_output(monkeypatch):
    network = build_network("mpnet")
    expected = compute_int8_states(network)
    monkeypatch.setattr(int8_graph, "_has_signed_weight_overflow", lambda: True)
    np.testing.assert_allclose(
        np.hstack(compute_int8_states(network)), np.hstack(expected), atol=1e-5
    )


def test_layers_beyond_depth_are_skipped():
    network = build_network("bert")
    np.testing.assert_array_equal(
        compute_int8_states(network, depth=1)[0], compute_int8_states(network)[0][:2]
    )


def test_int8_vector_is_batch_independent_and_cached_separately(tiny_encoder_path):
    def encode_vectors(texts, use_int8, cache):
        encoder = Encoder(
            tiny_encoder_path, depths=(0.5, 1), pooling=("mean", "first"), int8=use_int8
        )
        return call_in_run(lambda run: encoder.encode_vectors(run, texts), set={"cache_dir": cache})

    exact, batched = encode_vectors(TEXTS, False, "shared"), encode_vectors(TEXTS, True, "shared")
    assert 0 < np.abs(exact - batched).max() < 0.05
    individual = np.vstack([encode_vectors([text], True, "apart") for text in TEXTS])
    np.testing.assert_array_equal(individual, batched)


def test_unsupported_architecture_falls_back_to_floating_point(tiny_encoder_path, tmp_path):
    transformers.AutoTokenizer.from_pretrained(tiny_encoder_path).save_pretrained(tmp_path)
    transformers.AutoModel.from_pretrained(tiny_encoder_path, hidden_act="relu").save_pretrained(
        tmp_path
    )
    assert not call_in_run(lambda _: Encoder.select_for_texts(TEXTS, str(tmp_path), int8=True)).int8
