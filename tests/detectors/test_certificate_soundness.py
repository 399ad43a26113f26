"""No token edit in any script changes a prediction within its certified radius.

`split_tokens` implements the documented token definition without the product's code.
"""

import json
import shutil
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import salf_async
from salf_async import Item
from salf_async.detectors.certified import features, training
from salf_async.detectors.certified.bounded_linear_model import BoundedLinearModel, bound_weights
from salf_async.detectors.targets import fit_target, resolve_target
from tests.helpers.edit_distance import compute_levenshtein
from tests.helpers.slanted import make_separable_items
from tests.helpers.support import call_in_run

UNSPACED_RANGES = [(0x2E80, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x3FFFF)]
STEMS = ["aaa", "bbb", "aaabbb", "कमल", "नगर", "กขค", "كتب", "שלם", "한국어", "йод"]
MARKS = ["ा", "्", "ั", "\u064e", "\u05b4", "\u0301", "\u1dc0", "\u20e3", "\ufe0f", "\u3099"]
JOINERS = ["\u200c", "\u200d"]
INVISIBLES = ["\u200b", "\u2060", "\u00ad", "\ufeff", "\u200e", "\u2800", "\u3164"]
SYMBOLS = [*",-'’_≠=真假がか\uf9d1…"]
FRAGMENTS = [*STEMS, *MARKS, *JOINERS, *INVISIBLES, *SYMBOLS]


def is_word_start(character):
    is_unspaced = any(first <= ord(character) <= last for first, last in UNSPACED_RANGES)
    return unicodedata.category(character)[0] in "LN" and not is_unspaced


def is_word_part(character):
    is_mark = unicodedata.category(character)[0] == "M"
    return is_word_start(character) or is_mark or character in JOINERS


def split_tokens(text):
    tokens, in_word = [], False
    for character in text:
        if in_word and is_word_part(character):
            tokens[-1] += character
            continue
        in_word = is_word_start(character)
        if not character.isspace():
            tokens.append(character)
    return tokens


def compute_edit_distance(first_text, second_text):
    return compute_levenshtein(split_tokens(first_text), split_tokens(second_text))


def join_tokens(tokens, separators):
    """Join with the given whitespace, or with a space where two tokens would merge."""
    text, previous = "", ""
    for index, token in enumerate(tokens):
        merges = previous and is_word_start(previous[0]) and is_word_part(token[0])
        text += (separators[index % len(separators)] or " " * bool(merges)) + token
        previous = token
    return text


def list_single_edits(text, new_tokens):
    """Return every text within one edit that uses `new_tokens`, with and without whitespace."""
    tokens = split_tokens(text)
    variants = [tokens]
    for index, removed_count in product(range(len(tokens) + 1), (0, 1)):
        for inserted in ([], *([token] for token in new_tokens)):
            variants.append(tokens[:index] + inserted + tokens[index + removed_count :])
    return [join_tokens(variant, [separator]) for variant in variants for separator in ("", " ")]


def build_extreme_model(seed, pair_fraction, **fields):
    """Return a model whose weights are all at their bounds."""
    rng = np.random.default_rng(seed)
    words = sorted(set(features.extract_words(" ".join(STEMS + [stem + "ा" for stem in STEMS]))))
    bound = (1 - pair_fraction) / 2
    word_block = training._FeatureBlock(None, None, bound, None, rng.random(len(words)), 1)
    weights = bound_weights(rng.choice([-99.0, 99.0], len(words)), bound)
    weights = training._enforce_prefix_bound(
        weights, training._find_prefix_pairs(words), word_block
    )
    keys = np.unique(
        features.extract_pairs(["".join(pair) for pair in product(FRAGMENTS, repeat=2)])[0]
    )
    coefficients = rng.choice([-99.0, 99.0], len(keys))
    word_weights = dict(zip(words, weights.tolist(), strict=True))
    return BoundedLinearModel(word_weights, keys, coefficients, pair_fraction / 4, 0, 1, **fields)


MODELS = [build_extreme_model(seed, fraction) for seed in range(4) for fraction in (0, 0.5, 1)]
# Characters that Python's Unicode version has not assigned have no category to test against.
characters = st.characters(exclude_categories=["Cn"])
fragments = st.sampled_from(STEMS) | st.sampled_from([*FRAGMENTS, " ", "\n"]) | characters
texts = st.lists(fragments, max_size=8).map("".join)
spaced_texts = st.lists(fragments, max_size=6).map(" ".join)
compound_words = st.builds(
    str.join, st.sampled_from(MARKS + JOINERS), st.lists(st.sampled_from(STEMS), min_size=1)
)


def assert_within_bound(model, text, edited_texts, edit_count):
    sums = model.compute_sums([text, *edited_texts])
    assert np.abs(sums - sums[0]).max() <= edit_count + model.compute_margin_reserves([text])[0]


@settings(max_examples=200)
@given(texts | spaced_texts, texts, compound_words)
@example("aaa bbb bbb", "\u200b", "aaa")
@example("aaa\u200b bbb\u200b bbb\u200b bbb\u200b bbb", "", "aaa")
@example("नगर", "", "ा".join(["कमल"] * 5))
def test_one_edit_moves_the_sum_by_at_most_one(text, token_source, word):
    edited_texts = list_single_edits(text, [*split_tokens(token_source)[:2], word, "\u200b"])
    for model in MODELS[len(text) % 2 :: 2]:
        assert_within_bound(model, text, edited_texts, 1)


@settings(max_examples=200)
@given(texts | spaced_texts, texts | spaced_texts)
def test_two_sums_differ_by_at_most_the_token_edit_distance(first_text, second_text):
    distance = compute_edit_distance(first_text, second_text)
    for model in MODELS:
        assert_within_bound(model, first_text, [second_text], distance)


@given(texts | spaced_texts, st.lists(st.sampled_from(["", " ", "\n", "\u00a0"]), min_size=1))
@example("aaa\u200b bbb\u2060 bbb\u00ad bbb", [""])
def test_whitespace_changes_stay_within_the_reserved_margin(text, separators):
    for model in MODELS:
        assert_within_bound(model, text, [join_tokens(split_tokens(text), separators)], 0)


@pytest.mark.parametrize("joiner", JOINERS)
def test_removing_spaces_beside_joiners_stays_within_the_reserved_margin(joiner):
    for model, separator in product(MODELS, (f"{joiner} ", f" {joiner}")):
        text = separator.join(["aaa"] * 6)
        assert_within_bound(model, text, [text.replace(" ", "")], 0)


@given(texts | spaced_texts)
@example("真が真≠真한국어真 йод كتب\u0651\u064e")
def test_canonical_normalisation_does_not_change_the_sum(text):
    forms = [text, unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text)]
    for model in MODELS:
        assert len(set(model.compute_sums(forms))) == 1


@settings(max_examples=100)
@given(texts | spaced_texts, texts, compound_words)
def test_released_character_pair_model_keeps_its_bound(text, token_source, word):
    edited_texts = list_single_edits(text, [*split_tokens(token_source)[:2], word, "\u200b"])
    assert_within_bound(RELEASED_PAIR_MODEL, text, edited_texts, 1)


def build_released_pair_model():
    keys = np.unique(features.extract_pairs([a + b for a, b in product(FRAGMENTS, repeat=2)], 1)[0])
    coefficients = np.random.default_rng(0).choice([-99.0, 99.0], len(keys))
    return BoundedLinearModel({}, keys, coefficients, 0.25, 0, 1, tokenizer_version=1)


RELEASED_PAIR_MODEL = build_released_pair_model()


@pytest.mark.parametrize("name", ["certified", "bounded-weights", "bounded-pipeline"])
def test_released_word_model_certifies_nothing_because_one_word_can_flip_it(name, capsys):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-2.tar.xz", filter="data")
    weights = json.loads(Path(f"models/{name}/votes.json").read_text())["words"]
    text = " ".join([min(weights, key=weights.get)] * 20)
    word = "\u1dc0".join([max(weights, key=weights.get)] * 200)
    assert compute_edit_distance(text, f"{text} {word}") == 1
    items = [Item("clean", text), Item("edited", f"{text} {word}")]
    settings = {"detectors.certified.sway": 0} if name == "bounded-weights" else {}
    detection = salf_async.detect(f"models/{name}", items, set=settings).value
    assert detection.p_fake[0] < 0.5 < detection.p_fake[1]
    assert list(detection.holds_to) == [0, 0]
    assert "Train it again" in " ".join(capsys.readouterr().err.split())


def test_replacing_one_hindi_word_flips_no_certified_prediction():
    shutil.copy(Path(__file__).parents[1] / "cases/proof_hi.csv", "news.csv")
    salf_async.train(
        "certified", "news.csv", out="model", set={"detectors.certified.sway": 0}, quiet=True
    )
    model = salf_async.load("model")
    lines = Path("news.csv").read_text(encoding="utf-8").splitlines()[1:41]
    clean_texts = ["आज गाँव में आवश्यकता", *(line.split(",")[0] for line in lines)]
    detection = salf_async.detect(
        "model", [Item(str(n), text) for n, text in enumerate(clean_texts)], quiet=True
    ).value
    assert max(detection.holds_to) >= 1
    for text, radius in zip(clean_texts, detection.holds_to, strict=True):
        edited_texts = list_single_edits(text, ["प्रदर्शनकारी", "आवश्यकता"])
        assert not radius or len(set(model.predict([text, *edited_texts]))) == 1


def test_radius_is_bounded_by_the_text_at_every_threshold():
    items, _ = make_separable_items("en")

    async def list_radii(run):
        detector = (await fit_target(resolve_target("certified", run), items, [], run)).detector
        radii = []
        for detector.threshold in (-1, 0, 1e-12, 1 - 1e-12, 1, 5.5, float("nan")):
            radii += (await detector.score(items[:4])).holds_to.tolist()
        return radii

    assert all(0 <= radius < 100 for radius in call_in_run(list_radii))
