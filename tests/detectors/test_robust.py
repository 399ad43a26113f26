from dataclasses import replace

import numpy as np
import orjson
import pytest

from salf_async.commands.detect import detect
from salf_async.commands.train import train
from salf_async.detectors.robust import detector as robust
from salf_async.detectors.robust import kernel
from salf_async.detectors.robust.kernel import KernelRidge
from salf_async.errors import InputError
from salf_async.items import Item, Label
from tests.helpers.support import call_in_run


def fit_robust(run, tiny_encoder_path, train_items, valid_items=()):
    return robust.RobustDetector(run, robust.RobustDetector.Options(encoder=tiny_encoder_path)).fit(
        train_items, valid_items
    )


def test_trained_model_is_accurate_and_invariant_to_homoglyphs(news_items, tiny_encoder_path):
    train(
        "robust",
        news_items,
        out="saved",
        set={"detectors.robust.encoder": tiny_encoder_path},
        quiet=True,
    )
    plain = detect("saved", news_items).value
    assert np.mean((plain.p_fake >= 0.5) == [item.label for item in plain.items]) >= 0.95
    homoglyph_table = str.maketrans({"a": "\u0430", "e": "\u0435\u200b"})
    homoglyph_items = [
        replace(item, text=item.text.translate(homoglyph_table)) for item in news_items[80:]
    ]
    np.testing.assert_allclose(
        detect("saved", homoglyph_items).value.p_fake, plain.p_fake, atol=1e-5
    )


def test_model_trained_without_validation_items_scores_edge_cases(news_items, tiny_encoder_path):
    async def fit_and_score(run):
        copies = [item.derive(item.text, "copy") for item in news_items[:60]]
        detector = await fit_robust(run, tiny_encoder_path, news_items[:60] + copies)
        edge_cases = [
            Item("empty", ""),
            Item("long", "secret cure " * 50_000),
            Item("zh", "真假难辨"),
        ]
        scores = [
            (await detector.score(items)).p_fake for items in (edge_cases, edge_cases[1:2], [])
        ]
        return *scores, await detector.embed(news_items[80:]), await detector.embed([])

    edge_cases, single_score, empty_scores, vectors, no_vectors = call_in_run(fit_and_score)
    assert np.isfinite(edge_cases).all() and edge_cases[1] > 0.5
    np.testing.assert_allclose(single_score, edge_cases[1], atol=1e-3)
    assert (empty_scores.shape, vectors.shape, no_vectors.shape) == ((0,), (20, 32), (0, 32))
    real, fake = vectors[0::2], vectors[1::2]
    assert (real @ real.T).mean() > (real @ fake.T).mean()


def test_format_1_detector_stays_in_floating_point(news_items, tiny_encoder_path, tmp_path):
    async def score_before_and_after_reload(run):
        options = robust.RobustDetector.Options(encoder=tiny_encoder_path, int8=False)
        detector = await robust.RobustDetector(run, options).fit(news_items[:60], news_items[60:80])
        detector.save(tmp_path)
        stored = orjson.loads((tmp_path / "encoder.json").read_bytes())
        del stored["int8"]
        (tmp_path / "encoder.json").write_bytes(orjson.dumps(stored))
        loaded = robust.RobustDetector(
            run, robust.RobustDetector.Options(encoder=tiny_encoder_path)
        ).load(tmp_path)
        return [(await model.score(news_items[80:])).p_fake for model in (detector, loaded)]

    np.testing.assert_array_equal(*call_in_run(score_before_and_after_reload))


def test_oversized_training_set_is_rejected_before_encoding(news_items, monkeypatch):
    monkeypatch.setattr(robust, "_MAX_TRAINING_ITEMS", 50)
    with pytest.raises(InputError, match="at most 50 items"):
        call_in_run(lambda run: fit_robust(run, "never/loaded", news_items))


def test_blend_fit_counts_rewrites_of_one_item_once():
    component_scores = np.tile([0.2, 1.0, 0.0, 1.0], (500, 1))  # confidently and wrongly fake
    distinct_items = [Item(str(index), "", Label.REAL) for index in range(500)]
    copies = [distinct_items[0].derive("", str(index)) for index in range(500)]
    assert component_scores[0] @ robust._fit_blend_weights(component_scores, distinct_items) < 0
    assert component_scores[0] @ robust._fit_blend_weights(component_scores, copies) > 0.9


def make_xor_data(count, seed):
    rows = np.random.default_rng(seed).normal(size=(count, 4))
    return rows, np.sign(rows[:, 0] * rows[:, 1])  # not linearly separable


def fit_kernels(rows, signs, pairs=()):
    return KernelRidge.fit(rows, signs, np.arange(len(rows)), np.array(pairs), lambda _: None)


def fit_first_kernel(rows, signs, pairs=()):
    return fit_kernels(rows, signs, pairs)[0]


def test_noisy_labels_select_larger_ridge_penalty():
    (rows, signs), (valid_rows, expected_signs) = make_xor_data(300, 0), make_xor_data(300, 1)
    flips = np.where(np.random.default_rng(2).random(300) < 0.35, -1, 1)
    clean, noisy = fit_kernels(rows, signs), fit_kernels(rows, signs * flips)
    assert robust._select_best_kernel(clean, valid_rows, expected_signs) is clean[0]
    assert robust._select_best_kernel(noisy, valid_rows, expected_signs * flips[::-1]) is noisy[1]
    assert robust._select_best_kernel(noisy, valid_rows[:0], expected_signs[:0]) is noisy[0]


def test_rewrite_pairs_reduce_sensitivity_to_style():
    rng, signs = np.random.default_rng(0), np.tile([1.0, -1.0], 400)
    rows = rng.normal(size=(800, 6))
    rows[:, :2] += signs[:, None]  # both content and style predict the label
    restyled = rows * [1, -1, 1, 1, 1, 1]
    train_rows, labels = np.vstack([rows[:400], restyled[:80]]), np.r_[signs[:400], signs[:80]]

    def compute_style_sensitivity(model):
        return np.abs(model.predict(rows[400:]) - model.predict(restyled[400:])).mean()

    paired = fit_first_kernel(train_rows, labels, [(400 + index, index) for index in range(80)])
    assert compute_style_sensitivity(paired) < 0.8 * compute_style_sensitivity(
        fit_first_kernel(train_rows, labels)
    )


def test_kernel_ridge_matches_exact_solution_on_few_rows():
    (rows, signs), (test_rows, _) = make_xor_data(80, 0), make_xor_data(30, 1)
    model = fit_first_kernel(rows, signs)
    train_kernel, test_kernel = (
        kernel._compute_kernel(model.normalize_rows(r), model.normalize_rows(rows))
        for r in (rows, test_rows)
    )
    exact = test_kernel @ np.linalg.solve(
        train_kernel + kernel.RIDGE_PENALTIES[0] * np.eye(80), signs
    )
    np.testing.assert_allclose(model.predict(test_rows), exact, atol=0.05)


def test_kernel_ridge_uses_rows_beyond_landmarks(monkeypatch):
    monkeypatch.setattr(kernel, "MAX_LANDMARKS", 40)
    (rows, signs), (test_rows, expected_signs) = make_xor_data(5000, 0), make_xor_data(500, 1)
    model = fit_first_kernel(rows, signs)
    assert len(model.landmarks) == 40
    small_model = fit_first_kernel(rows[:40], signs[:40])
    error_rate, small_model_error_rate = (
        np.mean(np.sign(m.predict(test_rows)) != expected_signs) for m in (model, small_model)
    )
    assert error_rate < min(0.1, small_model_error_rate / 1.5)
