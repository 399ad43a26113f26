"""The steps that both grid executors are made of. Each fills at most one cell."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace

from salf_async.detectors.targets import Target
from salf_async.evaluation.grid_store import CellStore, ItemSpan
from salf_async.evaluation.trial import IndexedOutcomes, Trial
from salf_async.oracle import Oracle
from salf_async.protocols import Detector, Scores
from salf_async.storage import records
from salf_async.storage.journal import measure_costs
from salf_async.storage.records import CLEAN

CleanScores = dict[str, Scores]  # by detector name; empty in a grid that scores no clean items


async def score_clean_items(store: CellStore, span: ItemSpan, target: Target) -> Scores:
    """Return the scores of `target` for `span`, computing and storing them unless stored."""
    if (stored_scores := store.load_scores(span, CLEAN, target)) is not None:
        return stored_scores
    start_time = time.perf_counter()
    with measure_costs() as costs:
        scores = await target.detector.score(span.items)
    item_ids = [item.id for item in span.items]
    record = records.build_scores_record(target.name, CLEAN, item_ids, scores)
    record["seconds"] = time.perf_counter() - start_time
    if target.calls_llm:
        record["usd"] = math.fsum(costs.values())
    store.save_scores(span, record)
    # Built from the record, so that the dtype is that of a resumed run, whatever the detector's.
    return records.restore_scores(record)


def build_oracle(
    span: ItemSpan, trial: Trial, targets: Iterable[Target], clean_scores: CleanScores
) -> Oracle | None:
    """Return an oracle of the attacked target with `clean_scores` cached, if it is in `targets`."""
    target = next(filter(trial.is_attack_on, targets), None)
    if target is None:
        return None
    oracle = Oracle(target.detector)
    if target.name in clean_scores:
        oracle.cache_scores(span.items, clean_scores[target.name])
    return oracle


async def generate_outcomes(
    store: CellStore,
    span: ItemSpan,
    trial: Trial,
    oracle: Oracle | None,
    earlier_outcomes: Mapping[str, IndexedOutcomes],
) -> IndexedOutcomes:
    """Return the outcomes of `trial` for `span`, generating and storing them unless stored.

    Args:
        store: The grid's cells.
        span: The items to rewrite.
        trial: The trial.
        oracle: The attacked target, or None if it is not in the grid. A control requires it.
        earlier_outcomes: The outcomes just generated for `span`, by trial name, for a control.

    Returns:
        The outcomes, indexed within `span`.
    """
    if (outcomes := _load_outcomes(store, span, trial)) is not None:
        return outcomes
    if trial.control is None:
        outcomes = await trial.rewrite(span.items, oracle)
    else:
        assert oracle, f"the target of the control '{trial.name}' is not in the grid"
        controlled_name = trial.plan["control_of"]
        controlled_outcomes = (
            earlier_outcomes.get(controlled_name)
            or store.load_outcomes(span, controlled_name)
            or await trial.rewrite(span.items)
        )
        outcomes = [
            (index, await trial.control(span.items[index], outcome, oracle))
            for index, outcome in controlled_outcomes
        ]
    store.save_outcomes(span, trial, outcomes)
    return outcomes


async def collect_outcomes(store: CellStore, batch: ItemSpan, trial: Trial) -> IndexedOutcomes:
    """Return the outcomes of a finished `trial`, indexed within `batch`.

    Outcomes that the store does not keep are regenerated.
    """
    collected: IndexedOutcomes = []
    for span in batch.split_into_items(trial) if trial.calls_llm else [batch]:
        if (outcomes := _load_outcomes(store, span, trial)) is None:
            outcomes = await trial.rewrite(span.items)
        collected += [(span.start - batch.start + index, outcome) for index, outcome in outcomes]
    return collected


def _load_outcomes(store: CellStore, span: ItemSpan, trial: Trial) -> IndexedOutcomes | None:
    # A record holds only the text, and an imported item may hold more, such as video clips.
    return None if trial.is_imported else store.load_outcomes(span, trial.name)


async def score_outcomes(
    store: CellStore,
    span: ItemSpan,
    trial: Trial,
    target: Target,
    outcomes: IndexedOutcomes,
    oracle: Oracle | None,
    clean_scores: CleanScores,
) -> None:
    """Score `outcomes` with `target`, and store the scores.

    Args:
        store: The grid's cells.
        span: The parent items.
        trial: The trial that produced `outcomes`.
        target: The detector that scores.
        outcomes: The outcomes, indexed within `span`.
        oracle: The oracle that the trial queried, if any.
        clean_scores: The scores of `span`, which the unchanged items keep.
    """
    if target.name in clean_scores:
        # An LLM's score that the probe has paid for is reused. Any other target is queried again,
        # so that a prediction which a search flipped only through score noise does not count.
        reuses_oracle = target.calls_llm and trial.is_attack_on(target)
        detector = oracle if oracle and reuses_oracle else target.detector
        scores = await _score_changed_items(detector, clean_scores[target.name], outcomes)
    else:
        items = [outcome.derived or span.items[index] for index, outcome in outcomes]
        scores = await target.detector.score(items)
    item_ids = [span.items[index].id for index, _ in outcomes]
    store.save_scores(span, records.build_scores_record(target.name, trial.name, item_ids, scores))


async def _score_changed_items(
    detector: Detector, clean_scores: Scores, outcomes: IndexedOutcomes
) -> Scores:
    """Return a score for each outcome. An item that kept its text keeps its clean score."""
    scores = clean_scores.select_items([parent_index for parent_index, _ in outcomes])
    changed_items = {
        index: outcome.derived for index, (_, outcome) in enumerate(outcomes) if outcome.derived
    }
    if changed_items:
        changed_scores = await detector.score(list(changed_items.values()))
        scores = scores.replace_items(list(changed_items), changed_scores)
    return replace(scores, holds_to=None)  # only the clean items' certificates are stored
