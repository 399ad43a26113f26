"""The grid's per-item and per-batch execution."""

import asyncio
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import salf_async
from salf_async import Item, Label
from salf_async.detectors.targets import Target
from salf_async.errors import RetryLaterError
from salf_async.evaluation import grid as grid_module
from salf_async.evaluation.grid import Grid
from salf_async.evaluation.trial import Trial
from salf_async.protocols import Outcome, Scores
from salf_async.settings import Options
from tests.helpers.support import call_in_run

ITEMS = [Item(str(index), "a" * (index + 1), Label(index % 2)) for index in range(4)]


class LocalDetector:
    threshold = 0.5

    def __init__(self):
        self.scored_batches = []

    async def score(self, items):
        self.scored_batches.append([item.text for item in items])
        return Scores(np.array([len(item.text) / 10 for item in items]))


class LlmDetector(LocalDetector):
    def demand(self, items):
        return []


def make_target(name, detector):
    return Target(name, "test", Options(), detector, "", True)


def make_llm_trial(on_start=None, **plan_fields):
    async def rewrite_items(items, oracle=None):
        (item,) = items
        if on_start:
            await on_start(item)
        longer_item = item.derive(item.text + "b", "longer")
        await oracle.score([item, longer_item])
        return [(0, Outcome(longer_item))]

    plan = {"name": "longer", "against": "llm", "gated": False, **plan_fields}
    return Trial(plan, rewrite_items, calls_llm=True)


def make_batch_trial(name, on_start=None):
    async def rewrite_items(items, oracle=None):
        if on_start:
            on_start(name, items)
        return list(enumerate(Outcome(item.derive(item.text + "c", name)) for item in items))

    return Trial({"name": name, "against": "llm", "gated": False}, rewrite_items)


def make_control(trial):
    async def repeat_outcome(item, outcome, oracle):
        return outcome

    plan = trial.plan | {"name": f"{trial.name}-control", "control_of": trial.name}
    return replace(trial, plan=plan, control=repeat_outcome)


def test_llm_calls_do_not_wait_for_slower_item():
    last_item_scored = asyncio.Event()

    class SignallingDetector(LlmDetector):
        async def score(self, items):
            if items[0].text == "aaaab":
                last_item_scored.set()
            return await super().score(items)

    detector = SignallingDetector()

    async def delay_first_item(item):
        if item.id == "0":
            await asyncio.wait_for(last_item_scored.wait(), 30)

    async def fill_grid(run):
        targets = [make_target("llm", LlmDetector()), make_target("other", detector)]
        await Grid(run, ITEMS, targets, [make_llm_trial(delay_first_item)]).fill_cells()

    call_in_run(fill_grid)
    assert detector.scored_batches[-1] == ["ab"]


def test_llm_scores_each_text_once_and_local_detector_scores_batches():
    llm, local = make_target("llm", LlmDetector()), make_target("local", LocalDetector())
    trial = make_llm_trial(ids=["1", "3"])

    async def fill_grid_twice(run):
        for _ in range(2):
            grid = Grid(run, ITEMS, [llm, local], [trial])
            await grid.fill_cells()
        outcomes = await grid.get_outcomes(trial)
        return [index for index, _ in outcomes], await grid.get_scores(llm, trial)

    indexes, scores = call_in_run(fill_grid_twice)
    assert (indexes, scores.p_fake.tolist()) == ([1, 3], [0.3, 0.5])
    expected_batches = [["a"], ["aa"], ["aaa"], ["aaaa"], ["aaaab"], ["aab"]]
    assert sorted(llm.detector.scored_batches) == expected_batches
    assert local.detector.scored_batches == [["a", "aa", "aaa", "aaaa"], ["aab", "aaaab"]]


def test_item_to_retry_blocks_no_other_and_is_the_only_one_rerun():
    start_counts, failing_ids = Counter(), {"1"}

    async def fail_if_listed(item):
        start_counts[item.id] += 1
        if item.id in failing_ids:
            raise RetryLaterError("down")

    async def fill_grid(run):
        targets = [make_target("llm", LlmDetector())]
        await Grid(run, ITEMS, targets, [make_llm_trial(fail_if_listed)]).fill_cells()

    with pytest.raises(salf_async.Stopped, match="1 of 4 items"):
        call_in_run(fill_grid)
    failing_ids.clear()
    start_counts.clear()
    call_in_run(fill_grid)
    assert start_counts == {"1": 1}


def test_batch_cell_to_retry_blocks_no_other_and_is_the_only_one_rerun(monkeypatch):
    monkeypatch.setattr(grid_module, "_BATCH_SIZE_RANGE", (2, 2))
    started_cells, failing_cells = [], {("first", "0")}

    def fail_if_listed(name, items):
        started_cells.append((name, items[0].id))
        if started_cells[-1] in failing_cells:
            raise RetryLaterError("down")

    async def fill_grid(run):
        trials = [make_batch_trial(name, fail_if_listed) for name in ("first", "second")]
        await Grid(run, ITEMS, [make_target("llm", LlmDetector())], trials).fill_cells()

    with pytest.raises(salf_async.Stopped, match="down"):
        call_in_run(fill_grid)
    assert started_cells == [("first", "0"), ("second", "0"), ("first", "2"), ("second", "2")]
    failing_cells.clear()
    started_cells.clear()
    call_in_run(fill_grid)
    assert started_cells == [("first", "0")]


def test_new_grid_passes_scores_and_outcomes_on_without_reading_them_back(monkeypatch):
    llm_trial, batch_trial = make_llm_trial(), make_batch_trial("batch")
    trials = [llm_trial, make_control(llm_trial), batch_trial, make_control(batch_trial)]
    target = make_target("llm", LlmDetector())

    async def fill_grid(run):
        grid = Grid(run, ITEMS, [target], trials)
        with monkeypatch.context() as patch:
            patch.setattr(run.results, "get_record", lambda key: None)
            await grid.fill_cells()
            clean_scores = await grid.get_scores(target)
        return clean_scores, [await grid.get_scores(target, trial) for trial in trials]

    clean_scores, trial_scores = call_in_run(fill_grid)
    assert clean_scores.p_fake.tolist() == [0.1, 0.2, 0.3, 0.4]
    assert [scores.p_fake.tolist() for scores in trial_scores] == [[0.2, 0.3, 0.4, 0.5]] * 4
    assert target.detector.scored_batches.count(["a"]) == 1
