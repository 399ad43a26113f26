"""The scheduler, the semaphore, the budget and drift detection, without a run."""

import asyncio
import random
from pathlib import Path

import pytest

from salf_async.errors import ItemFailedError, RetryLaterError, Status, Stopped
from salf_async.llm.budget import Budget, Reservation
from salf_async.runtime import drift
from salf_async.runtime.priority_semaphore import PrioritySemaphore
from salf_async.runtime.scheduler import (
    CancellationToken,
    defer_current_item,
    gather_all,
    map_concurrently,
)
from salf_async.storage.journal import Journal, summarize_cost


async def yield_randomly(rng):
    for _ in range(rng.randrange(5)):
        await asyncio.sleep(0)


async def test_map_concurrently_keeps_order_and_limits_concurrency():
    rng, active_items, active_counts = random.Random(0), set(), []

    async def process_item(number):
        active_items.add(number)
        active_counts.append(len(active_items))
        await yield_randomly(rng)
        active_items.remove(number)
        return -number

    assert await map_concurrently(range(50), process_item, 4, CancellationToken()) == [
        -number for number in range(50)
    ]
    assert max(active_counts) == 4


async def test_error_lets_in_flight_items_finish_and_starts_no_more():
    finished = []

    async def process_item(number):
        await asyncio.sleep(0.01 * number)
        if number == 0:
            raise Stopped("No credit.")
        finished.append(number)

    with pytest.raises(Stopped, match="No credit"):
        await map_concurrently(range(9), process_item, 3, CancellationToken())
    assert finished == [1, 2]


async def test_retryable_item_blocks_no_other_and_deferred_item_runs_last():
    finished = []

    async def defer_first_item(number):
        defer_current_item() if number == 0 else None

    async def process_item(number):
        if number == 1:
            raise RetryLaterError("503")
        await map_concurrently([number, 9], defer_first_item, 2, cancellation)
        finished.append(number)

    with pytest.raises(RetryLaterError, match=r"1 of 4 items .*503"):
        await map_concurrently(range(4), process_item, 1, cancellation := CancellationToken())
    assert finished == [2, 3, 0]


async def test_gather_all_prefers_a_retryable_error_to_an_item_failure():
    async def raise_error(error):
        raise error

    with pytest.raises(RetryLaterError):
        await gather_all(
            raise_error(ItemFailedError(Status.BLOCKED, "No.")), raise_error(RetryLaterError("503"))
        )


async def test_semaphore_serves_by_priority_and_cancellation_wakes_waiters():
    cancellation, served = CancellationToken(), []
    semaphore = PrioritySemaphore(1, cancellation)

    async def acquire_permit(priority):
        await semaphore.acquire(priority)
        served.append(priority)

    tasks = [asyncio.create_task(acquire_permit(priority)) for priority in (5, 9, 2, 7)]
    await asyncio.sleep(0)
    semaphore.release()
    await asyncio.sleep(0)
    cancellation.cancel(Stopped("Interrupted."))
    outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    assert served == [5, 2]
    assert [isinstance(outcome, Stopped) for outcome in outcomes] == [False, True, False, True]


async def test_concurrent_calls_stay_within_budget_and_match_the_journal():
    cancellation, rng, path = CancellationToken(), random.Random(0), Path("calls.jsonl")
    journal = Journal(path, pytest.fail)
    budget = Budget(1.0, journal, cancellation, pytest.fail)

    async def make_call(number):
        key, usd = b"%024d" % number, rng.uniform(0, 0.05)
        await budget.reserve_funds(reservation := Reservation(0.05), number)
        journal.record_reservation(key, 0.05)
        await yield_randomly(rng)
        fields = {"step": "s/1", "role": "judge", "model": "m"}
        journal.record_response(key, {"paid": usd, **fields, "tokens": (3, 0, 0, 2)})
        budget.settle_reservation(reservation, usd)

    with pytest.raises(Stopped, match="budget"):
        await map_concurrently(range(200), make_call, 64, cancellation)
    journal.invalidate_responses([b"%024d" % 0])
    journal.log.close()
    reopened = Journal(path, pytest.fail)
    assert 0.95 < budget.committed_usd <= 1
    assert (summarize_cost(path)["usd"], reopened.committed_usd) == pytest.approx(
        (budget.committed_usd,) * 2
    )
    assert reopened.get_response(b"%024d" % 0) is None and reopened.get_response(b"%024d" % 1)
    reopened.log.close()


@pytest.mark.parametrize("noise_rate", [0, 0.01, 0.05, 0.2, 0.5])
async def test_drift_is_reported_for_a_changed_model_and_rarely_for_a_noisy_one(noise_rate):
    rng = random.Random(0)

    async def query_model():
        return [float(rng.random() < noise_rate) for _ in range(16)]

    def compute_distance(first, second):
        return abs(first - second)

    drift_counts = [
        await drift.count_drifted(await query_model(), query_model, compute_distance)
        for _ in range(200)
    ]
    assert sum(map(bool, drift_counts)) <= 6
    if noise_rate <= 0.05:
        assert await drift.count_drifted([1.0] * 16, query_model, compute_distance)
