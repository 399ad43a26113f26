"""A scikit-learn estimator that trains can also be saved and loaded."""

import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

import salf_async
from salf_async.detectors.python.estimator import _find_untrusted_type
from tests.helpers.posts import make_posts

PIPELINE = make_pipeline(TfidfVectorizer(), LogisticRegression())
GRID = {"logisticregression__C": [1, 10]}


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(PIPELINE, GRID, scoring="f1", cv=2),
        GridSearchCV(PIPELINE, GRID, scoring=["roc_auc", "neg_log_loss"], refit="roc_auc", cv=2),
        TunedThresholdClassifierCV(PIPELINE, cv=2),
    ],
)
def test_estimator_with_a_named_scorer_is_saved_and_loaded(estimator):
    items = make_posts(80)
    salf_async.train(estimator, items, out="model", quiet=True)
    texts, labels = [item.text for item in items], [item.label for item in items]
    assert salf_async.load("model").score(texts, labels) > 0.9


@pytest.mark.parametrize("name", ["sklearn.metrics._ranking.partial", "os.f1_score"])
def test_function_that_is_not_a_public_metric_is_untrusted(name):
    assert _find_untrusted_type([name]) == name
