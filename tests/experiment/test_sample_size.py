"""The stopping rule of `--precision`: its coverage, and its determinism on resume."""

import numpy as np
import pytest

import salf_async
from salf_async import Item, Label, Split
from salf_async.experiment import sample_size
from salf_async.metrics import GroupBootstrap
from tests.helpers.salf_runs import run_salf
from tests.helpers.support import read_export


@pytest.mark.parametrize(("accuracy", "precision"), [(0.7, 0.06), (0.97, 0.03)])
def test_intervals_keep_their_coverage_at_the_stopping_size(accuracy, precision):
    labels, covered = np.arange(2000) % 2, []
    for seed in range(200):
        predictions = (np.random.default_rng(seed).random(2000) < accuracy) == labels
        size = sample_size.get_initial_size(precision)
        while (
            margin := sample_size.compute_margin_of_error(
                labels[:size], predictions[:size], None, 0
            )
        ) > precision:
            size = sample_size.get_next_size(size, margin, precision)
        low, high = GroupBootstrap(labels[:size], [predictions[:size]]).compute_interval("macro_f1")
        covered.append(low <= accuracy <= high)
    assert np.mean(covered) >= 0.93


def flag_one_quarter(texts):
    return [0.9 if "Report 0" in text else 0.1 for text in texts]


def test_resumed_run_stops_at_the_same_item():
    items = [
        Item(str(n), f"Report {n % 4} on {n * 7919:x} in {n**3:x}.", Label(n % 8 < 4), Split.TEST)
        for n in range(400)
    ]
    settings = {"salf.optimizer": False, "salf.gate": False, "salf.rounds": 1}
    options = {"data": items, "target": flag_one_quarter, "precision": 0.08, "settings": settings}
    options |= {"edits": 1, "queries": 2}
    uninterrupted, provider = run_salf(run_id="whole", **options)
    detectors = uninterrupted.report["cohorts"]["test"]["detectors"]
    metrics = detectors["python:flag_one_quarter"]["probes"]["salf"]
    low, high = metrics["intervals"]["macro_f1"]
    assert max(metrics["macro_f1"] - low, high - metrics["macro_f1"]) <= 0.08
    assert 100 < metrics["items"] == metrics["planned"] < 250

    with pytest.raises(salf_async.Stopped):
        run_salf(run_id="broken", budget=0.9 * provider.ledger["usd"], **options)
    resumed, _ = run_salf(run_id="broken", budget=1, **options)
    assert read_export(resumed.folder) == read_export(uninterrupted.folder)
