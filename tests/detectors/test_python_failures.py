"""A user's detector that returns unexpected labels, raises, or changes between runs."""

import random
from pathlib import Path

import numpy as np
import pytest
import skops.io
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

import salf_async as api
from salf_async.errors import InputError, Status
from tests.helpers.posts import make_posts, score_by_opening

ITEMS = make_posts()
TEXTS = [item.text for item in ITEMS]
PIN_VERSION = {"detectors.python.version": "1"}


def score_labels(labels, **settings):
    options = {f"detectors.python.{key}": value for key, value in settings.items()}
    by_text = dict(zip(TEXTS, labels, strict=False))
    result = api.detect(
        lambda texts: [by_text.get(text, labels[0]) for text in texts],
        TEXTS[: len(labels)],
        set=options,
        quiet=True,
    )
    return [None if np.isnan(p) else p for p in result.value.p_fake]


def test_unrecognized_label_is_abstention():
    labels = ["spam", "ham", "error", "Request timed out", ""]
    assert score_labels(labels, fake_label="spam") == [1, 0, None, None, None]
    labels = ["false", "true", "half-true", "busy"]
    assert score_labels(labels, fake_label="false", real_label="true,half-true") == [1, 0, 0, None]


@pytest.mark.parametrize("labels", [["FAKE", "FAKE"], ["POSITIVE", "NEGATIVE"]])
def test_labels_inconsistent_with_fake_label_are_rejected(labels):
    with pytest.raises(InputError, match="real_label"):
        score_labels(labels, fake_label="LABEL_1")


def test_exception_on_one_text_gives_one_error_status():
    def fail_on_one_text(texts):
        return [1 / 0 if text == TEXTS[3] else float(score_by_opening(text)) for text in texts]

    result = api.detect(fail_on_one_text, ITEMS, split="all", quiet=True)
    assert result.value.abstained == {3: Status.ERROR} and result.figures["accuracy"] == 1
    assert any("ZeroDivisionError" in note for note in result.report["notes"])


def test_exceptions_on_most_texts_stop_run_with_cause():
    def fail_on_most_texts(texts):
        return [1 / 0 if text in TEXTS[5:] else 0.5 for text in texts]

    with pytest.raises(InputError, match="ZeroDivisionError"):
        api.detect(fail_on_most_texts, ITEMS, split="all", quiet=True)


def score_by_word_file(texts):
    word = Path("word.txt").read_text()
    return [float(word in text) for text in texts]


def test_changed_data_file_starts_new_run_or_fails_with_explicit_run_id():
    def detect_with_word(word, **options):
        Path("word.txt").write_text(word)
        result = api.detect(score_by_word_file, TEXTS, set=PIN_VERSION, quiet=True, **options)
        assert result.value.p_fake.tolist() == score_by_word_file(TEXTS)
        return result.id

    first, second = detect_with_word("Marrowby"), detect_with_word("Quillfen")
    assert first != second and detect_with_word("Quillfen") == second
    detect_with_word("Marrowby", run_id="mine")
    with pytest.raises(InputError, match=r"has changed.*--run-id"):
        detect_with_word("Quillfen", run_id="mine")


def score_with_noise(texts):
    rng = random.Random(Path("noise.txt").read_text())
    Path("noise.txt").write_text(str(rng.random()))
    return [0.2 + 0.5 * score_by_opening(text) + rng.uniform(0, 0.1) for text in texts]


def test_score_noise_is_not_drift():
    Path("noise.txt").write_text("0")
    assert (
        len({api.detect(score_with_noise, TEXTS, set=PIN_VERSION, quiet=True).id for _ in range(3)})
        == 1
    )


def test_saved_svm_accepts_threshold_override():
    api.train(make_pipeline(TfidfVectorizer(), SVC()), ITEMS, out="model", quiet=True)
    assert api.load("model").score(TEXTS, [item.label for item in ITEMS]) > 0.95
    strict = api.detect("model", TEXTS, set={"detectors.python.threshold": 0.99}, quiet=True)
    assert strict.figures["threshold"] == 0.99 and strict.figures["flagged"] == 0


def test_saved_pipeline_file_contains_normalization_step():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    api.train(pipeline, ITEMS, out="model", set={"detectors.python.fold": True}, quiet=True)
    file, homoglyph_texts = "model/pipeline.skops", [text.replace("e", "е") for text in TEXTS]
    standalone_pipeline = skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
    assert standalone_pipeline.predict_proba(homoglyph_texts) == pytest.approx(
        api.load("model").predict_proba(TEXTS)
    )
