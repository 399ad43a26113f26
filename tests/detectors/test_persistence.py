"""Saved detectors keep their threshold, and saving never deletes a user's file."""

import csv
import errno
import json
import re
from pathlib import Path

import numpy as np
import pytest
from safetensors import SafetensorError

import salf_async as api
from salf_async.detectors import targets
from salf_async.detectors.targets import serialization
from salf_async.detectors.thresholds import compute_threshold
from salf_async.errors import InputError, Stopped, describe_file_error
from tests.helpers.posts import make_posts, write_csv
from tests.helpers.support import call_in_run

ITEMS = make_posts(400)


def train_model(data=ITEMS, detector="ngram", **options):
    return api.train(detector, data, out="model", quiet=True, **options)


@pytest.mark.parametrize(("rate", "size"), [(0.01, 300), (0.05, 40), (0.2, 1000)])
def test_threshold_achieves_target_false_positive_rate(rate, size):
    rng = np.random.default_rng(0)
    rates = [1 - compute_threshold(rate, rng.random(size), "it") for _ in range(2000)]
    assert rate - 1.2 / size <= np.mean(rates) <= 1.05 * rate


def test_tied_scores_are_not_flagged_and_unreachable_rate_is_rejected():
    assert 0.9 < compute_threshold(0.1, np.repeat([0.1, 0.9], 50), "it") < 0.9001
    with pytest.raises(InputError, match="highest score to 50"):
        compute_threshold(0.1, np.repeat([0.0, 1.0], 50), "it")


def test_calibrated_threshold_is_saved_and_can_be_overridden():
    threshold = train_model(false_alarms=0.3).figures["threshold"]
    assert threshold < 0.4 and api.load("model").threshold == threshold
    assert api.detect("model", ITEMS, quiet=True).figures["false_alarm_rate"] > 0
    assert api.load("model", set={"threshold": 0.7}).threshold == 0.7
    assert api.detect("model", ITEMS, false_alarms=0.1, quiet=True).value.threshold > threshold


def test_calibration_requires_validation_items_and_warns_when_few():
    with pytest.raises(InputError, match="real validation items"):
        train_model(false_alarms=0.1, use_all=True)
    assert any("too few" in note for note in train_model(false_alarms=0.001).report["notes"])


def test_setting_ignored_by_saved_detector_is_noted():
    train_model()
    notes = api.detect("model", ITEMS, set={"detectors.ngram.c": 1}, quiet=True).report["notes"]
    assert any("detectors.ngram.c" in note for note in notes)


def test_review_file_lists_small_radii_in_ascending_order():
    train_model(detector="certified")
    detection = api.detect(
        "model", ["a", *(i.text for i in ITEMS)], review="r.csv", quiet=True
    ).value
    with Path("r.csv").open(encoding="utf-8-sig") as file:
        radii = [int(row["holds_to"]) for row in csv.DictReader(file)]
    assert radii and radii == sorted(radius for radius in detection.holds_to if radius < 5)
    with pytest.raises(InputError, match="needs certified radii"):
        api.detect("ngram", ITEMS, review="other.csv")


@pytest.fixture
def saved_training_file():
    async def fit_and_save(run):
        target = await targets.fit_target(targets.resolve_target("ngram", run), ITEMS, [], run)
        targets.save_target(target, Path("model"), [Path("augmented.csv")])

    write_csv(Path("augmented.csv"), ITEMS)
    call_in_run(fit_and_save)
    return Path("model/augmented.csv")


def test_training_never_deletes_its_own_input(saved_training_file):
    with pytest.raises(InputError, match="would replace the input"):
        train_model(str(saved_training_file))
    assert saved_training_file.exists()


def test_edited_training_file_is_kept_and_detector_still_loads(saved_training_file):
    saved_training_file.write_text("my corrections")
    with pytest.raises(InputError, match="your changes to augmented"):
        train_model()
    assert saved_training_file.read_text() == "my corrections"
    assert api.load("model").predict([ITEMS[0].text]) == [ITEMS[0].label]


def test_modified_scores_file_is_not_overwritten():
    for seed in (0, 1):
        api.detect("ngram", make_posts(seed=seed), out="scores.csv", quiet=True)
    edited = Path("scores.csv").read_bytes().replace(b",fake,", b",real,", 1)
    Path("scores.csv").write_bytes(edited)
    with pytest.raises(InputError, match="left alone"):
        api.detect("ngram", ITEMS, out="scores.csv")
    assert Path("scores.csv").read_bytes() == edited


def test_full_disk_during_save_stops_run_and_keeps_old_detector(monkeypatch):
    train_model()

    def raise_disk_full(*_):
        raise SafetensorError("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr(serialization, "save_file", raise_disk_full)
    with pytest.raises(Stopped, match="No space left"):
        train_model(seed=1)
    assert api.load("model").threshold == 0.5
    assert "None" not in describe_file_error(OSError(errno.ENOSPC, "No space left on device"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"threshold": 5.5}, "threshold is 5.5"),
        ({"threshold": -0.1}, "threshold is -0.1"),
        ({"threshold": float("nan")}, "threshold is nan"),
        ({"threshold": True}, "threshold is True"),
        ({"false_alarms": 1}, "false_alarms is 1"),
        ({"format": 0}, "format is 0"),
        ({"kind": "llm", "options": {}}, "does not match"),
        ({"kind": "hf:name"}, "no detector"),
        ({"kind": "disco", "options": {}}, "does not match"),
        ({"options": {"c": -1}}, "options.c is -1"),
        ({"options": {"c": float("inf")}}, "options.c is inf"),
        ({"options": {"colour": 1}}, "options.colour"),
        ({"options": {"respell": True}}, "does not match"),
    ],
)
def test_invalid_manifest_field_is_rejected_by_name(change, message):
    train_model(make_posts(40))
    manifest_path = Path("model/detector.json")
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        api.load("model")


@pytest.mark.parametrize(
    ("spec", "expected_form"),
    [
        ("model.joblib", "joblib.load('model.joblib')"),
        ("models/model.pkl", "python:my_detector.py:model"),
        ("model.pt", "python:my_detector.py:score"),
        ("model.onnx", "python:my_detector.py:score"),
        ("model.py", "python:model.py:OBJECT"),
        ("model.py:score", "python:model.py:score"),
        ("python:model.joblib", "joblib.load('model.joblib')"),
        ("python:model.joblib:model", "joblib.load('model.joblib')"),
        ("endpoint.toml", "http:endpoint.toml"),
    ],
)
def test_file_as_detector_shows_the_form_that_loads_it(spec, expected_form):
    path = Path(spec.removeprefix("python:").partition(":")[0])
    path.parent.mkdir(exist_ok=True)
    path.write_text("")
    with pytest.raises(InputError, match=re.escape(expected_form)):
        api.detect(spec, ITEMS)
