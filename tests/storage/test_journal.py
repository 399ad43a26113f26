import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async.storage.journal import Journal, summarize_cost

ATTEMPTS = st.lists(st.tuples(st.sampled_from(["lost", "free", "paid"]), st.floats(0, 1)))


@given(ATTEMPTS)
def test_every_reservation_is_settled_released_or_counted_as_unsettled(attempts):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "calls.jsonl")
        journal, call_count = Journal(path, pytest.fail), 0
        for outcome, usd in attempts:
            key = b"%024d" % call_count
            journal.record_reservation(key, usd)
            if outcome == "free":
                journal.record_release(key, usd)
            elif outcome == "paid":
                fields = {"step": "s/1", "role": "judge", "model": "m"}
                journal.record_response(key, {"paid": usd / 2, **fields, "tokens": (3, 1, 0, 2)})
                call_count += 1
        journal.log.close()
        lost_amounts = [usd for outcome, usd in attempts if outcome == "lost"]
        paid_usd = sum(usd / 2 for outcome, usd in attempts if outcome == "paid")
        totals, reopened = summarize_cost(path), Journal(path, pytest.fail)
        reopened.log.close()
        assert (totals["calls"], totals["unsettled_calls"]) == (call_count, len(lost_amounts))
        assert (totals["usd"], totals["unsettled_usd"]) == pytest.approx(
            (paid_usd, sum(lost_amounts)), abs=1e-9
        )
        assert reopened.committed_usd == pytest.approx(paid_usd + sum(lost_amounts))
