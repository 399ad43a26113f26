import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from salf_async.errors import InputError
from salf_async.items import get_main_prompt_language
from salf_async.neural import encoder as encoder_module
from salf_async.neural.encoder import Encoder
from salf_async.neural.vector_cache import VectorCache
from salf_async.runtime.standalone import StandaloneContext
from tests.helpers.encoders import RELATIVE_ATTENTION, save_encoder
from tests.helpers.support import call_in_run

TEXTS = ["the council said", "", "secret cure " * 200, "真假 news", "the council said", "a bridge"]


def encode_vectors(encoder, texts, **options):
    return call_in_run(lambda run: encoder.encode_vectors(run, texts), **options)


@pytest.fixture
def batch_sizes(monkeypatch):
    """The size of each batch that reaches the model."""
    sizes, encode_batch = [], encoder_module._encode_batch

    def encode_and_count(encoder, batch):
        sizes.append(len(batch))
        return encode_batch(encoder, batch)

    monkeypatch.setattr(encoder_module, "_encode_batch", encode_and_count)
    return sizes


def test_vector_is_independent_of_batch(tiny_encoder_path):
    encoder = Encoder(tiny_encoder_path, depths=(0.5, 1), pooling=("mean", "first"))
    batched = encode_vectors(encoder, TEXTS)
    assert batched.shape == (6, 4 * 32)
    for index, text in enumerate(TEXTS):
        single = encode_vectors(encoder, [text], set={"cache_dir": f"alone{index}"})
        np.testing.assert_allclose(single[0], batched[index], atol=0.02)
    assert not np.allclose(batched[0], batched[5], atol=0.02)


def test_nothing_is_written_without_cache_directory(tiny_encoder_path, tmp_path):
    async def encode_both_outputs(run):
        context, encoder = StandaloneContext(run.settings, print), Encoder(tiny_encoder_path)
        rows = await encoder.encode_vectors(context, TEXTS)
        return rows, await encoder.encode_token_states(context, TEXTS)

    rows, states = call_in_run(encode_both_outputs, set={"cache_dir": "unused"})
    assert len(rows) == len(states.lengths) == len(TEXTS)
    assert not list(tmp_path.rglob("*.sqlite"))


def test_interrupted_encoding_resumes_from_cache(tiny_encoder_path, batch_sizes, monkeypatch):
    encode_and_count = encoder_module._encode_batch

    def fail_after_first_batch(encoder, batch):
        if batch_sizes:
            raise InputError("stopped")
        return encode_and_count(encoder, batch)

    with monkeypatch.context() as patch, pytest.raises(InputError):
        patch.setattr(encoder_module, "_encode_batch", fail_after_first_batch)
        encode_vectors(Encoder(tiny_encoder_path), TEXTS)
    first = encode_vectors(Encoder(tiny_encoder_path), TEXTS)
    assert sum(batch_sizes) == len(set(TEXTS))
    np.testing.assert_array_equal(
        encode_vectors(Encoder(tiny_encoder_path), TEXTS[::-1]), first[::-1]
    )
    assert sum(batch_sizes) == len(set(TEXTS))


@pytest.mark.parametrize("architecture", ["bert", "deberta", "deberta-v2"])
def test_token_states_and_last_layer_reproduce_model_output(architecture, tiny_encoder_path):
    encoder = Encoder(
        save_encoder(architecture, tiny_encoder_path, initializer_range=0.3, **RELATIVE_ATTENTION)
    )
    states = call_in_run(lambda run: encoder.encode_token_states(run, TEXTS))
    assert states.lengths.tolist() == [5, 2, 62, 5, 5, 4]
    padded, mask = states.get_padded_batch(np.arange(6))
    output = encoder.copy_last_layer().eval()(padded, mask).detach() * mask[..., None]
    means = output.sum(1) / mask.sum(1, keepdim=True)
    np.testing.assert_allclose(means, encode_vectors(encoder, TEXTS), atol=0.05)


def test_different_weights_are_rejected_and_share_no_cache_entry(tiny_encoder_path, make_encoder):
    pinned, other = (
        call_in_run(lambda _: Encoder.select_for_texts(TEXTS, tiny_encoder_path)),
        make_encoder(seed=1),
    )
    assert not np.allclose(
        encode_vectors(pinned, TEXTS), encode_vectors(Encoder(other), TEXTS), atol=0.1
    )
    with pytest.raises(InputError, match="not those that this detector was trained on"):
        encode_vectors(Encoder(other, weights=pinned.weights), TEXTS)


@pytest.mark.parametrize("missing_pattern", ["tokenizer*", "model.safetensors", "config.json"])
def test_incomplete_model_directory_is_named_in_error(tiny_encoder_path, tmp_path, missing_pattern):
    directory = shutil.copytree(
        tiny_encoder_path, tmp_path / "part", ignore=shutil.ignore_patterns(missing_pattern)
    )
    with pytest.raises(InputError, match=r"Cannot load the encoder .*part"):
        encode_vectors(Encoder(str(directory)), TEXTS)


def test_offline_hub_error_gives_remedy(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match="set the detector's encoder to a directory"):
        encode_vectors(Encoder("invented/never-downloaded"), TEXTS)


def test_main_language_is_that_of_most_texts():
    assert (
        get_main_prompt_language(["青岚市今日开通新桥", "市民称水能治百病", "A bridge opens"])
        == "zh"
    )
    assert get_main_prompt_language(["A bridge opens"]) == get_main_prompt_language([]) == "en"


def test_cache_evicts_oldest_entries():
    cache = VectorCache(Path("small.sqlite"), max_bytes=200_000)
    keys = [bytes([index]) for index in range(60)]
    for key in keys:
        cache.put_many({key: key * 10_000})
    cached = cache.get_many(keys)
    assert 10 < len(cached) <= 20
    assert cached == {key: key * 10_000 for key in keys[-len(cached) :]}


def test_concurrent_writers_keep_cache_consistent():
    cache, keys = VectorCache(Path("shared.sqlite")), [bytes([index]) for index in range(20)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: cache.put_many({key: key, b"same": b"same"}), keys))
    assert cache.get_many(keys) == {key: key for key in keys}
    assert sqlite3.connect(cache.path).execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_corrupt_cache_is_named_in_error():
    Path("damaged.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match=r"damaged\.sqlite.*safe to delete"):
        VectorCache(Path("damaged.sqlite")).get_many([b"key"])
