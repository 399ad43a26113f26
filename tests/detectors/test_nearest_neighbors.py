import numpy as np

from salf_async.detectors.robust import nearest_neighbors
from salf_async.detectors.robust.nearest_neighbors import NearestNeighborScorer

TEXTS = [
    "a secret potion from the mill cures every cold",
    "the council approves repairs to the harbour bridge",
    "aliens were hidden under the town library",
    "an audit of the school budget starts on Monday",
]


def fit_scorer():
    return NearestNeighborScorer.fit(TEXTS, list("abcd"), np.array([True, False, True, False]))


def test_log_ratio_favors_class_of_nearest_neighbors(tmp_path):
    fit_scorer().save(tmp_path)
    texts = ["this potion from the mill cures a cold", "harbour bridge repairs", "qq", ""]
    fake, real, *unrelated = log_ratios = NearestNeighborScorer.load(tmp_path).compute_log_ratios(
        texts
    )
    assert fake > 1 > -1 > real and unrelated == [0, 0]
    assert log_ratios.tolist() == fit_scorer().compute_log_ratios(texts * 40)[-4:].tolist()
    assert fit_scorer().compute_log_ratios([]).shape == (0,)


def test_frequent_ngrams_are_not_indexed(monkeypatch):
    assert fit_scorer().compute_log_ratios(["the"]) != 0
    monkeypatch.setattr(nearest_neighbors, "_MAX_DOCUMENT_FREQUENCY", 3)
    assert fit_scorer().compute_log_ratios(["the"]) == 0
