"""A finished run's scores are reused only if the detector is known to be unchanged."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import salf_async as api
from salf_async import registry, settings
from salf_async.errors import RuleBroken, Stopped
from salf_async.protocols import Scores
from tests.detectors.test_http import server as server
from tests.helpers.posts import make_posts, score_by_opening

ITEMS = make_posts(40)
PYTHON_DETECTOR = f"python:{__name__}:score_from_file"
PIN_VERSION = {"detectors.python.version": "1"}


def score_from_file(texts):
    state = Path("state.txt").read_text()
    if state == "stop" and len(texts) > 1:
        raise Stopped("The service is down.")
    return [score_by_opening(text) for text in texts]


class PlugIn:
    class Options(settings.Options):
        version: str = ""

    threshold = 0.5

    def __init__(self, context, options):
        pass

    async def score(self, items):
        return Scores(np.array([score_by_opening(item.text) for item in items]))


class FingerprintedPlugIn(PlugIn):
    fingerprint = "weights-1"


class ServicePlugIn(FingerprintedPlugIn):
    def requests(self, texts):
        return texts


@pytest.fixture(autouse=True)
def register_plug_ins(isolated, monkeypatch):
    Path("state.txt").write_text("")
    classes = {"plain": "PlugIn", "hashed": "FingerprintedPlugIn", "service": "ServicePlugIn"}
    entry_points = {name: f"{__name__}:{class_name}" for name, class_name in classes.items()}
    sections = {"detectors": entry_points, "probes": {}, "selectors": {}}
    monkeypatch.setattr(registry, "_find_plugins", lambda: sections)


def count_runs(detector, **options):
    return len({api.detect(detector, ITEMS, quiet=True, **options).id for _ in range(2)})


def test_gate_fails_once_an_endpoint_regresses_only_on_homoglyphs(server):
    table = {"url": server.url, "score_path": "results.*.p", "rpm": 1e6}
    table |= {"request": {"inputs": "$texts"}}
    items = make_posts(200)

    def run_stress(homoglyph_score):
        def build_response(texts):
            scores = [
                score_by_opening(text) if text.isascii() else homoglyph_score for text in texts
            ]
            return 200, {"results": [{"p": score} for score in scores]}

        server.override_response = build_response
        options = {"probes": "lookalikes", "split": "all", "set": {"detectors.http": table}}
        api.stress("http", items, require="worst_case.recall_fake>=0.5", quiet=True, **options)

    run_stress(homoglyph_score=1)
    with pytest.raises(RuleBroken):
        run_stress(homoglyph_score=0)


@pytest.mark.parametrize(
    "detector", [PYTHON_DETECTOR, f"certified:{PYTHON_DETECTOR}", "plain", "service"]
)
def test_finished_run_of_a_detector_without_a_fingerprint_is_not_reused(detector):
    assert count_runs(detector) == 2


@pytest.mark.parametrize(
    ("detector", "options"),
    [
        ("ngram", {}),
        ("certified", {}),
        ("hashed", {}),
        ("plain", {"set": {"detectors.plain.version": "1"}}),
        (PYTHON_DETECTOR, {"set": PIN_VERSION}),
        (PYTHON_DETECTOR, {"run_id": "mine"}),
    ],
)
def test_finished_run_is_reused_with_a_fingerprint_a_version_or_a_run_id(detector, options):
    api.detect(detector, ITEMS, quiet=True, **options)
    assert any(
        "finished already" in line
        for line in api.detect(detector, ITEMS, **options).printed_messages
    )


def test_finished_run_of_a_scikit_learn_pipeline_is_reused():
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression())
    pipeline.fit([item.text for item in ITEMS], [item.label.name.lower() for item in ITEMS])
    assert count_runs(pipeline) == 1


def test_interrupted_run_resumes_after_an_earlier_finished_one():
    finished_id = api.detect(PYTHON_DETECTOR, ITEMS, quiet=True).id
    Path("state.txt").write_text("stop")
    with pytest.raises(Stopped) as raised:
        api.detect(PYTHON_DETECTOR, ITEMS, quiet=True)
    Path("state.txt").write_text("")
    assert api.detect(PYTHON_DETECTOR, ITEMS).id == raised.value.partial.id != finished_id


def test_finished_run_whose_replay_was_killed_is_not_reused():
    finished = api.detect(PYTHON_DETECTOR, ITEMS, quiet=True)
    manifest_path = finished.folder / "run.json"
    manifest = json.loads(manifest_path.read_text()) | {"state": "running"}
    manifest_path.write_text(json.dumps(manifest))
    assert api.detect(PYTHON_DETECTOR, ITEMS, quiet=True).id != finished.id


def test_saved_certified_detector_depends_on_the_base_detector_given_at_load_time():
    api.train(f"certified:{PYTHON_DETECTOR}", ITEMS, out="model", quiet=True)
    base_setting = {"detectors.certified.opinion": PYTHON_DETECTOR}
    assert count_runs("model", set=base_setting) == 2
    versions = [base_setting | {"detectors.python.version": version} for version in "112"]
    first, same, other = (
        api.detect("model", ITEMS, set=overrides, quiet=True).id for overrides in versions
    )
    assert first == same != other


def test_dry_run_does_not_call_a_python_detector():
    calls = []
    api.detect(lambda texts: calls.append(texts) or [0.5] * len(texts), ITEMS, dry_run=True)
    assert not calls


def test_changed_encoder_directory_starts_a_new_run():
    Path("encoder").mkdir()
    options = {"set": {"detectors.crossdomain.encoder": "encoder"}, "dry_run": True}
    run_ids = []
    for weights in ("old", "old", "new"):
        Path("encoder/model.safetensors").write_text(weights)
        run_ids.append(api.detect("crossdomain", ITEMS, **options).id)
    assert run_ids[0] == run_ids[1] != run_ids[2]


def test_finished_run_of_a_function_probe_is_not_reused():
    assert len({api.stress("ngram", ITEMS, probes=str.upper, quiet=True).id for _ in "12"}) == 2
