from dataclasses import replace

import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async.commands.detect import detect
from salf_async.commands.train import train
from salf_async.detectors.arg.rationales import _parse_rationale
from salf_async.detectors.endef import extract_entities
from salf_async.errors import InputError, Stopped
from salf_async.items import Item, Split
from tests.helpers.encoders import RELATIVE_ATTENTION, save_encoder
from tests.helpers.provider import API_KEY, SimulatedProvider, get_prompt


@pytest.fixture
def make_options(tiny_encoder_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)

    def build_options(name, provider=None):
        small_model_options = {
            "encoder": tiny_encoder_path,
            "learning_rate": 0.003,
            "epochs": 4,
            "batch_size": 12,
        }
        settings = {f"detectors.{name}.{key}": value for key, value in small_model_options.items()}
        return {"set": settings | (provider.settings if provider else {}), "quiet": True}

    return build_options


def compute_accuracy(result):
    detection = result.value
    return np.mean((detection.p_fake >= 0.5) == [item.label for item in detection.items])


def add_rationales(item):
    verdict, text = ("fake", "a secret") if item.label else ("0", "an audit")
    extras = {"td_rationale": text, "td_pred": verdict, "cs_rationale": "news", "cs_pred": "-1"}
    return replace(item, extras=extras)


def test_endef_gives_equal_scores_after_saving(news_items, make_options):
    unsaved_result = detect("endef", news_items, **make_options("endef"))
    assert compute_accuracy(unsaved_result) >= 0.9
    train("endef", news_items, out="saved", **make_options("endef"))
    np.testing.assert_allclose(
        detect("saved", news_items).value.p_fake, unsaved_result.value.p_fake, atol=1e-5
    )


def test_entities_are_read_from_data_or_extracted_from_text():
    text = "Yesterday, Mayor Ila Quen left. Critics saw the Bank of Varnell and Quillon fail."
    assert extract_entities(Item("a", text)) == ["Mayor Ila Quen", "Bank of Varnell", "Quillon"]
    assert extract_entities(Item("a", text, extras={"entities": ["Dunmere"]})) == ["Dunmere"]
    assert "王小明" in extract_entities(Item("a", "王小明说，这座桥今天开通。"))


def test_arg_uses_dataset_rationales_without_llm_calls(news_items, make_options):
    # The articles are uninformative, so only the rationales can determine the label.
    items = [add_rationales(replace(item, text=f"town news {item.id}")) for item in news_items]
    with SimulatedProvider() as provider:
        assert compute_accuracy(detect("arg", items, **make_options("arg", provider))) >= 0.9
    assert not provider.requests


def test_arg_requests_missing_rationales_and_abstains_on_failure(news_items, make_options):
    items = [item if item.split == Split.TEST else add_rationales(item) for item in news_items]
    refused_item = items[-1]

    def get_refusal(body):
        return "I would rather not." if refused_item.text in get_prompt(body) else None

    with SimulatedProvider(
        lambda body: get_refusal(body) or '{"verdict": "other", "rationale": "news"}'
    ) as llm:
        detection = detect("arg", items, **make_options("arg", llm)).value
    assert [
        i.id for i, p in zip(detection.items, detection.p_fake, strict=True) if np.isnan(p)
    ] == ["n99"]
    assert sum(refused_item.text not in get_prompt(body) for body in llm.requests) == 2 * 19


@pytest.mark.parametrize(
    ("reply", "error", "cause"),
    [
        ("I'm sorry, but I can't help with that.", InputError, "only 0 of 8"),
        ("No.", Stopped, "not in the form asked for"),
    ],
)
def test_arg_training_fails_without_rationales(news_items, make_options, reply, error, cause):
    with SimulatedProvider(lambda _: reply) as llm, pytest.raises(error, match=cause):
        detect("arg", news_items[:6] + news_items[-2:], **make_options("arg", llm))


def test_arg_d_needs_an_llm_only_to_train(news_items, make_options):
    with SimulatedProvider(lambda _: '{"verdict": "real", "rationale": "the news"}') as provider:
        train("arg-d", news_items, out="saved", **make_options("arg-d", provider))
    assert len(provider.requests) == 2 * 80
    assert compute_accuracy(detect("saved", news_items)) >= 0.9


@given(st.text().filter(str.strip), st.integers(0, 40))
def test_truncated_rationale_is_parsed(text, length):
    reply = orjson.dumps({"verdict": "fake", "rationale": f"So: {text}"}).decode()
    start = reply.index("So:") + 3
    parsed = _parse_rationale(reply[: start + length])
    assert (parsed.verdict, parsed.text[:3]) == (1, "So:")
    assert _parse_rationale(reply).text.split() == f"So: {text}".split()


def test_endef_trains_and_reloads_with_a_deberta_encoder(
    news_items, tiny_encoder_path, make_options
):
    arguments = make_options("endef")
    arguments["set"]["detectors.endef.encoder"] = save_encoder(
        "deberta-v2", tiny_encoder_path, **RELATIVE_ATTENTION
    )
    train("endef", news_items, out="saved", **arguments)
    detection = detect("saved", news_items).value
    single = detect("saved", detection.items[:1], split="all").value
    assert np.ptp(detection.p_fake) > 0
    np.testing.assert_allclose(single.p_fake, detection.p_fake[:1], atol=1e-2)


def test_endef_rejects_encoder_whose_last_layer_cannot_run_separately(
    news_items, tiny_encoder_path, make_options
):
    arguments = make_options("endef")
    encoder = save_encoder("longformer", tiny_encoder_path, attention_window=4, pad_token_id=0)
    arguments["set"]["detectors.endef.encoder"] = encoder
    with pytest.raises(InputError, match="Name a BERT, RoBERTa or DeBERTa model"):
        train("endef", news_items, out="saved", **arguments)
