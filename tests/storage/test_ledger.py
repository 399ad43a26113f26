from contextlib import closing

import pytest

from salf_async.errors import Stopped
from salf_async.storage import ledger
from salf_async.storage.ledger import Ledger


@pytest.fixture
def open_ledger(tmp_path):
    ledgers = []

    def open_connection():
        ledgers.append(Ledger(tmp_path / "ledger.sqlite", 1.0))
        return ledgers[-1]

    yield open_connection
    for connection in ledgers:
        connection.close()


def test_connections_share_one_limit(open_ledger):
    first, second = open_ledger(), open_ledger()
    first.record_reservation(b"a", 0.6)
    with pytest.raises(Stopped, match=r"budget of \$1 is reached"):
        second.record_reservation(b"b", 0.6)
    first.record_response(b"a", {"paid": 0.25})
    second.record_reservation(b"b", 0.6)
    assert second.poll_external_usd() == pytest.approx(0.25)


def test_unsettled_reservation_stays_charged(open_ledger):
    open_ledger().record_reservation(b"a", 0.25, 0.5, "server")
    assert open_ledger().committed_usd == 0.25


def test_unsettled_excess_is_charged_after_an_overrun(open_ledger):
    connection = open_ledger()
    connection.record_overrun(0.75)
    connection.record_reservation(b"a", 0.25, 0.5, "server")
    reopened = open_ledger()
    assert (reopened.committed_usd, reopened.overrun_usd) == (0.75, 0.75)


def test_eviction_keeps_the_latest_responses_and_the_spending(open_ledger, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_CACHED_RESPONSES", 2)
    connection, keys = open_ledger(), [b"a", b"b", b"c"]
    for key in keys:
        connection.record_response(key, {"paid": 0.25})
    assert [key for key in keys if connection.get_response(key)] == [b"b", b"c"]
    assert open_ledger().committed_usd == 0.75


def test_corrupt_ledger_is_reported_and_not_reset(tmp_path):
    (path := tmp_path / "ledger.sqlite").write_text("corrupt" * 100)
    with pytest.raises(Stopped, match="Cannot use the ledger"), closing(Ledger(path, 1.0)):
        pass
    assert path.read_text() == "corrupt" * 100
