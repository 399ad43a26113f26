from dataclasses import replace

import numpy as np
import pytest

from salf_async.hardening.candidates import (
    Candidate,
    PredictionResults,
    ValidationResult,
    check_losses,
    select_candidate,
)
from salf_async.hardening.options import HardenOptions


def make_predictions(accuracy, item_count):
    indexes = np.arange(item_count)
    return PredictionResults(indexes % 2 == 0, indexes < round(accuracy * item_count))


def make_result(clean, worst_case, truncated=0.8, item_count=2000):
    return ValidationResult(
        make_predictions(clean, item_count),
        make_predictions(worst_case, item_count),
        {"truncate": make_predictions(truncated, item_count)},
    )


def get_selected_name(baseline, **results):
    candidates = [
        Candidate(name, None, [name], result, check_losses(baseline, result, HardenOptions()))
        for name, result in results.items()
    ]
    return select_candidate(Candidate("original", None, [], baseline), candidates).name


@pytest.mark.parametrize(
    ("strong", "expected"),
    [
        (make_result(0.885, 0.8), "strong"),
        (make_result(0.87, 0.8), "mild"),
        (make_result(0.9, 0.8, truncated=0.75), "mild"),
        (make_result(0.95, 0.65), "mild"),
    ],
)
def test_most_robust_candidate_within_loss_limits_is_selected(strong, expected):
    baseline, mild = make_result(0.9, 0.6), make_result(0.9, 0.7)
    assert get_selected_name(baseline, mild=mild, strong=strong) == expected


def test_tie_selects_baseline():
    assert get_selected_name(make_result(0.9, 0.6), same=make_result(0.9, 0.6)) == "original"


def test_loss_within_standard_error_does_not_reject_candidate():
    baseline = make_result(0.9, 0.5, item_count=30)
    is_correct = np.roll(make_predictions(26 / 30, 30).is_correct, 2)
    noisy_clean = PredictionResults(baseline.clean.is_fake, is_correct)
    noisy = replace(make_result(0.9, 0.8, item_count=30), clean=noisy_clean)
    assert get_selected_name(baseline, noisy=noisy) == "noisy"
    assert get_selected_name(baseline, worse=make_result(0.7, 0.6, item_count=30)) == "original"
