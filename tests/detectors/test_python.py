import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from salf_async import InputError, Label, detect, train
from salf_async.runtime.user_code import hash_object_state
from tests.helpers.posts import get_clean_metrics, make_posts, score_by_opening


@pytest.fixture(autouse=True)
def isolate_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("mine", None)


def run_detect(detector, **options):
    settings = {f"detectors.python.{key}": value for key, value in options.items()}
    return detect(detector, make_posts(20), split="all", set=settings)


def make_detector(convert_score):
    return lambda texts: [convert_score(score_by_opening(text)) for text in texts]


def fit_pipeline(classifier, class_names, **vectorizer_options):
    items = make_posts(60, seed=4)
    pipeline = make_pipeline(TfidfVectorizer(**vectorizer_options), classifier)
    return pipeline.fit([item.text for item in items], [class_names[item.label] for item in items])


async def score_async(texts):
    return np.array([score_by_opening(text) for text in texts])


@pytest.mark.parametrize(
    ("detector", "options"),
    [
        (make_detector(float), {}),
        (score_async, {}),
        (make_detector(lambda p: 1 - p), {"invert": True}),
        (make_detector(lambda p: 100 * p), {"scale": 100}),
        (make_detector(lambda p: [p, 1 - p]), {"fake_label": 0}),
        (make_detector(lambda p: {"REAL": 1 - p, "FAKE": p}), {}),
        (make_detector(lambda p: {"a": p / 2, "b": p / 2, "c": 1 - p}), {"fake_label": "a,b"}),
        (
            make_detector(
                lambda p: [{"label": "fake", "score": p}, {"label": "ok", "score": 1 - p}]
            ),
            {},
        ),
    ],
)
def test_supported_output_formats_convert_to_p_fake(detector, options):
    np.testing.assert_allclose(run_detect(detector, **options).value.p_fake, [0.2, 0.9] * 10)


@pytest.mark.parametrize(
    ("detector", "message"),
    [
        (make_detector(lambda p: [p, 1 - p]), "Specify which means fake"),
        (make_detector(lambda p: "LABEL_1"), "which one means fake"),
        (make_detector(lambda p: {"label": "fake", "score": p}), "only one class"),
        (make_detector(lambda p: 3.5), "from 0 to 1"),
        (make_detector(lambda p: float("nan")), "from 0 to 1"),
        (lambda texts: 0.5, "a list with a score for each"),
        (lambda texts: [0.5], "given 20 texts and returned 1"),
        (lambda texts: 1 / 0, r"ZeroDivisionError.*test_python\.py"),
        (42, "is not a detector"),
        ("python:absent_module:f", "No module named"),
        ("python:json", "names no object"),
    ],
)
def test_invalid_detector_error_names_cause(detector, message):
    with pytest.raises(InputError, match=message):
        run_detect(detector)


def test_none_output_is_abstention():
    result = run_detect(make_detector(lambda p: p if p > 0.5 else None))
    assert get_clean_metrics(result)["coverage"] == 0.5
    assert next(result.value.rows())["status"] == "no_verdict"


@pytest.mark.parametrize("classifier", [LogisticRegression, LinearSVC])
def test_numeric_pipeline_classes_require_fake_label(classifier):
    assert (
        get_clean_metrics(run_detect(fit_pipeline(classifier(), ["real", "fake"])))["accuracy"] == 1
    )
    reversed_pipeline = fit_pipeline(classifier(), [1, 0])
    with pytest.raises(InputError, match=r"\['0', '1'\].*fake_label"):
        run_detect(reversed_pipeline)
    assert get_clean_metrics(run_detect(reversed_pipeline, fake_label=0))["accuracy"] == 1


def test_training_a_pipeline_saves_a_clone_without_pickle():
    pipeline = fit_pipeline(LogisticRegression(C=50), ["real", "fake"])
    initial_hash = hash_object_state(pipeline)
    flipped = [replace(item, label=Label(1 - item.label)) for item in make_posts()]
    assert get_clean_metrics(train(pipeline, flipped, out="model"))["accuracy"] == 1
    assert (
        hash_object_state(pipeline)
        == initial_hash
        == hash_object_state(fit_pipeline(LogisticRegression(C=50), ["real", "fake"]))
    )
    assert get_clean_metrics(detect("model", make_posts(seed=8)))["accuracy"] == 0
    assert (
        get_clean_metrics(detect(make_pipeline(TfidfVectorizer(), LinearSVC()), make_posts()))[
            "accuracy"
        ]
        == 1
    )


def test_pipeline_with_custom_code_scores_but_cannot_be_trained():
    pipeline = fit_pipeline(LogisticRegression(), ["real", "fake"], preprocessor=lambda text: text)
    assert get_clean_metrics(run_detect(pipeline))["accuracy"] == 1
    with pytest.raises(InputError, match="cannot be trained"):
        train(pipeline, make_posts(), out="model")


def test_changed_source_or_weights_invalidate_scores():
    source = "from pathlib import Path\n"
    source += (
        "def score(texts):\n    return [float(Path('weight').read_text()) * {} for _ in texts]\n"
    )
    results = []
    for factor, weight in ((1, "0.5"), (1, "0.5"), (1, "0.25"), (2, "0.25")):
        Path("mine.py").write_text(source.format(factor))
        Path("weight").write_text(weight)
        sys.modules.pop("mine", None)
        results.append(run_detect("python:mine:score", version="1"))
    assert [result.value.p_fake[0] for result in results] == [0.5, 0.5, 0.25, 0.5]
    assert [result.id == results[0].id for result in results] == [True, True, False, False]


def test_object_state_is_part_of_fingerprint():
    class Keywords:
        def __init__(self, words):
            self.words = words

        def score(self, texts):
            return [any(word in text for word in self.words) for text in texts]

    model = Keywords({"Quillfen"})
    assert run_detect(model).value.p_fake.any()
    model.words = {"zebra"}
    assert not run_detect(model).value.p_fake.any()


def test_saved_pipeline_keeps_unicode_normalization():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    train(pipeline, make_posts(), out="model", set={"detectors.python.fold": True})
    plain = [item.text for item in make_posts(4)]
    homoglyph_texts = [text.replace("e", "е") for text in plain]
    np.testing.assert_array_equal(
        *(detect("model", t).value.p_fake for t in (plain, homoglyph_texts))
    )
