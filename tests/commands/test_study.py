import pytest

import salf_async as salf
from salf_async.detectors.disco.detector import DiscoDetector
from tests.helpers.cued import create_cued_items

SMALL_STUDY = {"study.seeds": 2, "study.noise": "0,0.5", "study.dimensions": [1, 8, 999]}


def test_study_records_curves_and_rerun_does_not_retrain(monkeypatch):
    original_fit, training_labels = DiscoDetector.fit, []

    async def record_and_fit(self, train, valid):
        training_labels.append([item.label for item in train])
        return await original_fit(self, train, valid)

    monkeypatch.setattr(DiscoDetector, "fit", record_and_fit)
    result = salf.study("disco", create_cued_items(), set=SMALL_STUDY, quiet=True)
    curves = {curve["name"]: curve["series"]["macro-F1"] for curve in result.report["curves"]}
    clean, noisy = curves["noise"]
    assert clean[1] > 0.95 > 0.8 > noisy[1]
    assert noisy[2] <= noisy[1] <= noisy[3]
    assert [point[0] for point in curves["dimensions"]] == [1, 8]
    assert curves["dimensions"][1][1] > 0.9
    true_labels, first_noisy_labels, _, second_noisy_labels = training_labels
    assert (
        sum(
            true_label != noisy_label
            for true_label, noisy_label in zip(true_labels, first_noisy_labels, strict=True)
        )
        == len(true_labels) // 2
    )
    assert first_noisy_labels != second_noisy_labels
    assert (
        salf.study("disco", create_cued_items(), set=SMALL_STUDY, quiet=True).value == result.value
    )
    assert len(training_labels) == 4


def test_study_supports_ngram_detector():
    settings = {"study.seeds": 1, "study.noise": 0.1, "study.dimensions": 4}
    results = salf.study("ngram", create_cued_items(), set=settings, quiet=True).value
    assert [point["level"] for point in (*results["noise"], *results["dimensions"])] == [0.1, 4]
    assert results["noise"][0]["seeds"][0]["macro_f1"] > 0.7


def test_study_rejects_untrainable_detector_and_invalid_levels():
    with pytest.raises(salf.InputError, match="cannot be trained"):
        salf.study(lambda texts: [0.5] * len(texts), create_cued_items(), quiet=True)
    with pytest.raises(salf.InputError, match=r"study\.noise"):
        salf.study("ngram", create_cued_items(), set={"study.noise": 0.9}, quiet=True)
    with pytest.raises(salf.InputError, match="No study applies"):
        salf.study(
            "ngram",
            create_cued_items(),
            set={"study.noise": [], "study.dimensions": []},
            quiet=True,
        )
