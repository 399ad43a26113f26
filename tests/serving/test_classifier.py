import asyncio
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import get_scorer

import salf_async as api
from tests.helpers.posts import make_posts

ITEMS = make_posts()
TEXTS, LABELS = [item.text for item in ITEMS], [int(item.label) for item in ITEMS]


@pytest.fixture
def model():
    return api.train("ngram", ITEMS, out="model", quiet=True).value


def get_modification_times():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_classifier_matches_detect_and_writes_no_files(model):
    expected = api.detect(model, TEXTS, quiet=True).value.p_fake
    before = get_modification_times()
    probabilities = api.load(model).predict_proba(TEXTS)
    assert get_modification_times() == before
    assert probabilities[:, 1] == pytest.approx(expected) and probabilities.sum(
        axis=1
    ) == pytest.approx(1)


def test_predict_proba_returns_one_row_per_text(model):
    classifier = api.load(model)
    probabilities = classifier.predict_proba(
        pd.Series(["", TEXTS[0], None, "half an emoji \ud83d", TEXTS[0]], dtype=object)
    )
    assert probabilities.shape == (5, 2) and probabilities[1, 1] == probabilities[4, 1]
    assert np.isnan(probabilities[:, 1]).tolist() == [True, False, True, False, False]
    assert classifier.predict_proba([]).shape == (0, 2)
    for invalid_texts in (TEXTS[0], pd.DataFrame({"text": TEXTS})):
        with pytest.raises(api.InputError, match="list of texts"):
            classifier.predict(invalid_texts)


def test_classifier_is_picklable_and_works_with_scikit_learn_scorers(model):
    classifier = pickle.loads(pickle.dumps(api.load(model)))
    assert classifier.score(TEXTS, LABELS) > 0.95
    assert get_scorer("roc_auc")(classifier, TEXTS, LABELS) > 0.95


def test_classifier_works_in_a_running_event_loop_and_as_a_command_argument(model):
    async def predict_in_event_loop():
        return api.load(model).predict(TEXTS[:2])

    assert asyncio.run(predict_in_event_loop()).tolist() == LABELS[:2]
    assert api.detect(api.load(model), ITEMS, quiet=True).figures["left_out"] == 0


def test_stream_outputs_one_line_per_input_line_and_writes_no_files(model, salf):
    before = get_modification_times()
    lines = [TEXTS[0], "", json.dumps({"id": "mine", "text": TEXTS[1]}), "{not JSON"]
    result = salf("detect", model, "-", input="\r\n".join(lines))
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [row["id"] for row in rows] == [1, 2, "mine", 4]
    assert [rows[0]["p_fake"], rows[2]["p_fake"]] == [
        *api.load(model).compute_scores(TEXTS[:2]).p_fake
    ]
    assert get_modification_times() == before


def test_stream_outputs_a_result_before_end_of_input(model):
    command = [sys.executable, "-m", "salf_async", "detect", str(model), "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"one post\n")
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["holds_to"] is None
        process.stdin.close()


def test_stream_requires_a_trained_detector(salf):
    assert "salf train ngram" in salf("detect", "ngram", "-", input="a", code=2).stderr
