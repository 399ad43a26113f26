import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from benchmarks.soundness import simulate_coverage
from salf_async.metrics import GroupBootstrap, compute_class_means_error, compute_metrics

RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 2, 400)
SCORES = np.round(np.clip(0.3 * LABELS + RNG.uniform(0, 0.7, 400), 0, 1), 2)


def test_metrics_match_scikit_learn():
    metrics, predictions = compute_metrics(LABELS, SCORES), SCORES >= 0.5
    expected_f1 = reference.f1_score(LABELS, predictions, average="macro")
    assert metrics["macro_f1"] == pytest.approx(expected_f1)
    assert metrics["auc"] == pytest.approx(reference.roc_auc_score(LABELS, SCORES))
    false_positive_rates, recalls, _ = reference.roc_curve(LABELS, SCORES, drop_intermediate=False)
    assert metrics["recall_at_1pct"] == pytest.approx(recalls[false_positive_rates <= 0.01].max())


def test_metrics_that_need_both_classes_are_none_on_one_class():
    metrics = compute_metrics([1, 1], [0.9, 0.9])
    assert metrics["recall_fake"] == 1
    assert (metrics["macro_f1"], metrics["false_alarm_rate"]) == (None, None)


def test_grouped_duplicates_do_not_narrow_the_resampled_distribution():
    def measure_width(labels, predictions, groups=None):
        values = GroupBootstrap(labels, [predictions], groups=groups).resample_metric("accuracy")
        low, high = np.quantile(values, [0.025, 0.975])
        return high - low

    duplicates = np.tile(LABELS, 9), np.tile(SCORES >= 0.5, 9)
    width = measure_width(LABELS, SCORES >= 0.5)
    assert measure_width(*duplicates, np.tile(np.arange(400), 9)) == pytest.approx(width, rel=0.2)
    assert measure_width(*duplicates) < width / 2


def test_class_means_error_matches_the_resampled_spread():
    predictions = SCORES >= 0.5
    values = GroupBootstrap(LABELS, [predictions]).resample_metric(
        lambda tn, fp, fn, tp: tp / (tp + fn) - fp / (fp + tn)
    )
    error = compute_class_means_error(predictions.astype(float), LABELS == 1)
    assert error == pytest.approx(values.std(), rel=0.1)


@pytest.mark.parametrize(
    ("flagged_count", "fake_count"), [(45, 45), (0, 30), (12, 30), (990, 1000)]
)
def test_interval_of_a_rate_matches_clopper_pearson(flagged_count, fake_count):
    predictions = np.arange(fake_count) < flagged_count
    bootstrap = GroupBootstrap(np.ones(fake_count), [predictions], resample_count=20_000)
    expected = stats.binomtest(flagged_count, fake_count).proportion_ci()
    assert bootstrap.compute_interval("recall_fake") == pytest.approx(expected, abs=0.005)


def test_p_value_of_a_paired_change_matches_the_sign_test():
    before, after = [0] * 9 + [1] * 33, [1] * 9 + [0] * 3 + [1] * 30
    bootstrap = GroupBootstrap(np.ones(42), [before, after], [-1, 1], resample_count=20_000)
    expected = stats.binomtest(9, 12, alternative="greater").pvalue
    assert bootstrap.compute_p_value("recall_fake") == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("recall", "false_positive_rate", "max_copies"), [(0.99, 0.01, 1), (0.8, 0.3, 20)]
)
def test_intervals_cover_the_true_value_on_thirty_texts(recall, false_positive_rate, max_copies):
    coverages = simulate_coverage(
        30, recall, false_positive_rate, run_count=150, max_copies=max_copies
    )
    assert min(coverages.values()) >= 0.93
