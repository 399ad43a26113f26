from pathlib import Path

import numpy as np
import pytest

from salf_async import InputError, Item, detect
from tests.helpers.posts import make_posts

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

ITEMS = [*make_posts(20), Item("long", "harbour ferry " * 500)]


def save_bert(labels, seed=0, class_name="BertForSequenceClassification", **settings):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "harbour", "ferry", "tram", "school"]
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        max_position_embeddings=34,
        initializer_range=0.5,
        id2label=dict(enumerate(labels)),
        **settings,
    )
    torch.manual_seed(seed)
    network = getattr(transformers, class_name)(config).eval()
    network.save_pretrained("model")
    tokenizer.save_pretrained("model")
    return tokenizer, network


def compute_scores(**options):
    return detect("hf:model", ITEMS, split="all", set={"detectors.hf": options}).value.p_fake


def test_scores_match_model_and_follow_changed_weights():
    for seed in (0, 1):
        tokenizer, network = save_bert(["FAKE", "REAL"], seed)
        inputs = (
            tokenizer(i.text, truncation=True, max_length=34, return_tensors="pt") for i in ITEMS
        )
        expected = [network(**encoding).logits.softmax(-1)[0, 0].item() for encoding in inputs]
        np.testing.assert_allclose(compute_scores(), expected, atol=1e-5)


def test_generic_class_names_require_fake_label():
    save_bert(["LABEL_0", "LABEL_1"])
    with pytest.raises(InputError, match=r"LABEL_0.*LABEL_1.*fake_label"):
        compute_scores()
    np.testing.assert_allclose(
        compute_scores(fake_label="LABEL_0"), 1 - compute_scores(fake_label="LABEL_1")
    )


def test_model_without_classification_head_is_rejected():
    save_bert(["fake", "real"], class_name="BertModel")
    with pytest.raises(InputError, match="not a trained text classifier"):
        compute_scores()


def test_regression_output_is_scaled_and_clipped():
    _, network = save_bert(["fake"], problem_type="regression")
    network.classifier.weight.data.zero_()
    for output, options, expected in ((0.1, {}, 0.1), (1.04, {}, 1), (4, {"scale": 5}, 0.8)):
        network.classifier.bias.data.fill_(output)
        network.save_pretrained("model")
        np.testing.assert_allclose(compute_scores(**options), expected, atol=1e-6)
    with pytest.raises(InputError, match=r"detectors\.hf\.scale"):
        compute_scores()


def test_bin_weights_load_without_hub_conversion(monkeypatch):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    _, network = save_bert(["fake", "real"])
    expected = compute_scores()
    Path("model/model.safetensors").unlink()
    torch.save(network.state_dict(), "model/pytorch_model.bin")
    np.testing.assert_allclose(compute_scores(), expected)
    assert transformers.modeling_utils.is_env_variable_true("DISABLE_SAFETENSORS_CONVERSION")


def test_int8_scores_approximate_float_scores_in_any_batch():
    save_bert(["fake", "real"])
    exact, quantized = compute_scores(), compute_scores(int8=True)
    assert 0 < np.abs(exact - quantized).max() < 0.2 * np.ptp(exact)
    single_result = detect("hf:model", ITEMS[:1], split="all", set={"detectors.hf.int8": True})
    np.testing.assert_allclose(single_result.value.p_fake, quantized[:1], atol=1e-6)


def test_int8_is_rejected_for_unsupported_activation():
    save_bert(["fake", "real"], hidden_act="relu")
    with pytest.raises(InputError, match="int8 works for"):
        compute_scores(int8=True)


WORDS = ["<unk>", "<pad>", "<eos>", "harbour", "ferry", "tram", "school"]
PIPELINE_TEXTS = [
    "harbour",
    "tram school",
    "ferry ferry",
    "school tram harbour ferry tram",
    "harbour ferry " * 3000 + "school tram " * 8,
    " " * 20_000 + "school ferry",
    "tram harbour school " * 250,
]
GPT2 = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 700}
BERT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
BERT |= {"max_position_embeddings": 34}


def save_classifier(architecture, config_fields, tokenizer_fields):
    from tokenizers import Tokenizer, models, pre_tokenizers

    vocabulary = {word: index for index, word in enumerate(WORDS)}
    backend = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", eos_token="<eos>", **tokenizer_fields
    ).save_pretrained("model")
    fields = {"vocab_size": len(WORDS), "initializer_range": 0.5, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(
        architecture, id2label={0: "real", 1: "fake"}, **fields | config_fields
    )
    torch.manual_seed(0)
    transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained("model")


@pytest.mark.parametrize(
    ("architecture", "config_fields", "tokenizer_fields", "max_length"),
    [
        ("gpt2", GPT2, {"padding_side": "left", "model_max_length": 700}, None),
        ("gpt2", GPT2 | {"pad_token_id": 2}, {"model_max_length": 16}, None),
        ("gpt2", GPT2 | {"pad_token_id": None}, {"model_max_length": 16}, None),
        ("bert", BERT, {"truncation_side": "left", "model_max_length": 16}, None),
        ("bert", BERT, {}, 34),
        ("roberta", BERT, {}, 32),
    ],
)
def test_scores_equal_the_transformers_pipeline(
    architecture, config_fields, tokenizer_fields, max_length
):
    save_classifier(architecture, config_fields, tokenizer_fields)
    pipeline = transformers.pipeline("text-classification", "model", top_k=None, device="cpu")
    outputs = pipeline(PIPELINE_TEXTS, truncation=True, max_length=max_length)
    expected = [next(c["score"] for c in output if c["label"] == "fake") for output in outputs]
    items = [Item(str(index), text) for index, text in enumerate(PIPELINE_TEXTS)]
    np.testing.assert_allclose(detect("hf:model", items).value.p_fake, expected, atol=1e-5)
