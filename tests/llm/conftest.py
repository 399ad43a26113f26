import pytest

from salf_async.net import retrying_client


@pytest.fixture(autouse=True)
def short_timeouts(monkeypatch):
    monkeypatch.setattr(retrying_client, "INITIAL_BACKOFF", 0.001)
    monkeypatch.setattr(retrying_client, "OUTAGE_TIMEOUT", 2)
