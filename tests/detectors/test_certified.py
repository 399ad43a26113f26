import json
import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salf_async import InputError, Item, detect, explain, train
from salf_async.detectors.certified import features, training
from salf_async.detectors.certified.bounded_linear_model import BoundedLinearModel, bound_weights
from salf_async.detectors.targets import fit_target, resolve_target
from salf_async.text.edits import TOKEN
from tests.helpers.slanted import make_separable_items
from tests.helpers.support import call_in_run

WORD = r"[^\W_\u3400-\u9fff]+"
# Two tokenisations. The certificate must hold under each.
TOKENIZATIONS = [
    TOKEN,
    re.compile(rf"{WORD}(?:[_'’-]{WORD})*|\S"),
]
WORDS = ["aaa", "bbb", "aaabbb", "aaaa", "aaaabbb", "abbb", "aaaaaa", "bbbaaa", "bbbbbb"]
TOKENS = ["aaa", "bbb", "a", "aaa-bbb", ",", "-", "'", "真", "假", "\u200b"]


def build_extreme_model(seed, pair_fraction):
    """Return a model whose weights are all at their bounds, the worst case of training."""
    rng = np.random.default_rng(seed)
    weights = bound_weights(rng.choice([-99.0, 99.0], len(WORDS)), (1 - pair_fraction) / 2)
    word_block = training._FeatureBlock(
        None, None, (1 - pair_fraction) / 2, None, rng.random(len(WORDS)), 1
    )
    weights = training._enforce_prefix_bound(
        weights, training._find_prefix_pairs(WORDS), word_block
    )
    keys = np.unique(
        features.extract_pairs(["".join(pair) for pair in product("真假,!ab-", repeat=2)])[0]
    )
    coefficients = rng.choice([-99.0, 99.0], len(keys))
    return BoundedLinearModel(
        dict(zip(WORDS, weights.tolist(), strict=True)), keys, coefficients, pair_fraction / 4, 0, 1
    )


def list_single_edits(text, tokens):
    """Return every edit under each tokenisation, with and without spaces, and every word split."""
    spans = {match.span() for pattern in TOKENIZATIONS for match in pattern.finditer(text)}
    insertion_spans = {(index, index) for span in spans for index in span} | {(0, 0)}
    padded = [form.format(token) for token in tokens for form in ("{}", " {}", "{} ", " {} ")]
    edited = {
        text[:start] + new + text[end:] for start, end in spans | insertion_spans for new in padded
    }
    edited |= {text[:start] + text[end:] for start, end in spans}
    for index, mark in product(range(len(text)), ["", " ", ",", "-"]):
        edited |= {text[:index] + mark + text[index:], text[:index] + mark + text[index + 1 :]}
    return list(edited)


@pytest.mark.parametrize("pair_fraction", [0, 0.5, 1])
def test_single_edit_of_short_text_changes_sum_by_at_most_one(pair_fraction):
    models = [build_extreme_model(seed, pair_fraction) for seed in range(4)]
    pieces = ["aaa", "bbb", " bbb", " aaabbb", ",", "-", "真", "假"]
    max_change = 0
    for text_index, parts in enumerate(product(pieces, repeat=3)):
        text = "".join(parts)
        sums = models[text_index % len(models)].compute_sums(
            [text, *list_single_edits(text, TOKENS)]
        )
        max_change = max(max_change, np.abs(sums - sums[0]).max())
    assert 0.7 < max_change <= 1


special_tokens = st.sampled_from(
    [*TOKENS, *WORDS, " ", " ", "&amp;", "&#30495;", "ﬁ", "ⓐ", "ʼ", "’", "Σ", "İ"]
)
any_character = st.characters() | st.sampled_from(
    ["\ud800", "\uf9d1", "\u2f00", "㊀", "\u0301", "…"]
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    st.lists(special_tokens | any_character, max_size=8).map("".join),
    st.lists(any_character | st.from_regex(WORD, fullmatch=True), max_size=3),
    st.integers(0, 50),
    st.sampled_from([0, 0.3, 1]),
)
def test_single_unicode_edit_changes_sum_by_at_most_one(text, tokens, seed, pair_fraction):
    model = build_extreme_model(seed, pair_fraction)
    sums = model.compute_sums([text, *list_single_edits(text, [*tokens, "aaa", "假"])])
    assert np.abs(sums - sums[0]).max() <= 1 + model.compute_margin_reserves([text])[0]


def test_sum_is_independent_of_punctuation_spacing_and_batch():
    model, text = build_extreme_model(0, 0.5), "aaa-bbb,真假 aaa's bbb!"
    spaced = " ".join(TOKENIZATIONS[0].findall(text))
    assert (
        len({*model.compute_sums([text, "", "真", spaced])[[0, 3]], *model.compute_sums([text])})
        == 1
    )


def test_invisible_token_inside_word_keeps_sum_and_reserves_one_edit():
    model, texts = build_extreme_model(0, 0), ["aaabbb", "aaa\u200bbbb"]
    model = replace(model, words={"aaabbb": 0.5, "aaa": 0.25})
    assert model.compute_sums(texts).tolist() == [0.5, 0.5]
    assert model.compute_margin_reserves(texts).tolist() == [0, 1]


def test_long_text_is_not_truncated():
    model = build_extreme_model(1, 0)
    word = next(word for word, weight in model.words.items() if weight)
    assert model.compute_sums([f"{word} " * 300_000])[0] == 300_000 * model.words[word]


@pytest.mark.parametrize(("language", "threshold"), [("en", 0.5), ("zh", 0.5), ("en", 0.9)])
def test_greedy_attack_flips_predictions_just_beyond_certified_radius(language, threshold):
    items, words = make_separable_items(language)
    tokens = words[:2] if language == "en" else list("".join(words[:2]))

    async def run_greedy_attack(run):
        detector = (
            await fit_target(resolve_target("certified", run), items[10:], [], run)
        ).detector
        detector.threshold = threshold
        clean_scores, slack = await detector.score(items[:4]), []
        for item, p_fake, radius in zip(
            items[:4], clean_scores.p_fake, clean_scores.holds_to, strict=True
        ):
            text, flagged, edit_count = item.text, p_fake >= threshold, 0
            while (p_fake >= threshold) == flagged:
                candidates = sorted(list_single_edits(text, tokens))
                sums = detector._model.compute_sums(candidates)
                text, edit_count = (
                    candidates[sums.argmin() if flagged else sums.argmax()],
                    edit_count + 1,
                )
                (p_fake,) = (await detector.score([Item("x", text)])).p_fake
            slack.append(edit_count - radius)
        return clean_scores.holds_to, slack

    radius, slack = call_in_run(run_greedy_attack)
    assert radius.max() >= 3
    assert 1 <= min(slack) <= 3


def score_adversarially(texts):
    return [float("harbour" not in text) for text in texts]


def test_base_detector_reduces_radius_by_sway_and_flips_only_small_margins():
    items, _ = make_separable_items("en")

    async def fit_and_score(run):
        target = await fit_target(
            resolve_target(f"certified:python:{__name__}:score_adversarially", run), items, [], run
        )
        return await target.detector.score(items)

    without_base, with_base = (
        call_in_run(fit_and_score, set={"detectors.certified.sway": sway}) for sway in (0, 2)
    )
    is_flipped = (without_base.p_fake >= 0.5) != (with_base.p_fake >= 0.5)
    assert is_flipped.any()
    assert without_base.holds_to[is_flipped].max() < 2
    assert (with_base.holds_to == np.maximum(without_base.holds_to - 2, 0)).all()


def test_base_detector_is_saved_or_required_at_load_time():
    items, _ = make_separable_items("en")
    python_spec = f"python:{__name__}:score_adversarially"
    train("ngram", items, out="mine", quiet=True)
    train("certified:./mine", items, out="whole", quiet=True)
    assert json.loads(Path("whole/opinion/detector.json").read_text())["kind"] == "ngram"
    assert len(detect("whole", items, quiet=True).value.p_fake) == 10
    train(f"certified:{python_spec}", items, out="part", quiet=True)
    with pytest.raises(InputError, match=r"detectors\.certified\.opinion"):
        detect("part", items, quiet=True)
    detection = detect(
        "part", items, set={"detectors.certified.opinion": python_spec}, quiet=True
    ).value
    assert len(detection.p_fake) == 10


@pytest.mark.parametrize(
    "texts", [["", "!", "a", "？"], ["真的", "假的", "true news", "fake news"]]
)
def test_degenerate_training_set_gives_finite_sums(texts):
    items = [Item(str(index), text, index % 2) for index, text in enumerate(texts)]
    model = training.train_bounded_model(items, np.ones(4), 0.05, 0, lambda _: None)
    assert np.isfinite(model.compute_sums(["", "真的 news"])).all()


@pytest.mark.parametrize("language", ["en", "zh"])
def test_explained_weights_sum_to_certified_margin(language):
    items, _ = make_separable_items(language)
    longest = max(items[:10], key=lambda item: len(item.text))
    explanation = explain("certified", items, longest.id, quiet=True).value
    total = explanation["bias"] + sum(
        entry["times"] * entry["vote"] for entry in explanation["votes"]
    )
    assert (total + explanation["opinion"] > 0) == (explanation["verdict"] == "fake")
    assert explanation["holds_to"] == int(abs(total) - 1) > 0
