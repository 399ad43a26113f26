import contextlib
import json
import random
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async import InputError, Stopped, detect, resume
from salf_async.detectors.http import scoring
from salf_async.detectors.http.detector import HttpDetector
from salf_async.detectors.http.template import HttpOptions, get_value_at_path, render_request
from salf_async.hashing import compute_digest
from salf_async.net import retrying_client
from tests.helpers.posts import get_clean_metrics, make_posts, score_by_opening, write_csv
from tests.helpers.support import call_in_run

TOKEN = "tok-invented-4711"
BATCHED = {"request": {"inputs": "$texts"}, "score_path": "results.*.p", "batch_size": 4}
ITEMS = make_posts(20)
FAILING_TEXT = ITEMS[0].text


class ScoringHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        texts = body.get("inputs") or [body["text"]]
        self.server.received.append((self.path, self.headers.get("authorization"), texts))
        results = [{"p": score_by_opening(text)} for text in texts]
        status, reply = self.server.override_response(texts) or (200, {"results": results})
        if status == 200:
            self.server.answer_counts.update(texts)
        raw = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(raw)))
        self.end_headers()
        self.wfile.write(raw)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("DETECTOR_TOKEN", TOKEN)
    monkeypatch.setattr(retrying_client, "INITIAL_BACKOFF", 0.001)
    monkeypatch.setattr(retrying_client, "OUTAGE_TIMEOUT", 1)
    with ThreadingHTTPServer(("127.0.0.1", 0), ScoringHandler) as server:
        server.received, server.answer_counts, server.override_response = (
            [],
            Counter(),
            lambda texts: None,
        )
        server.url = f"http://127.0.0.1:{server.server_port}/score"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def run_detect(server, options=None, **arguments):
    table = {"url": server.url, "score_path": "results[0].p", "rpm": 1e6}
    table |= {"headers": {"Authorization": "Bearer ${DETECTOR_TOKEN}"}} | (options or {})
    settings = {"detectors.http": table, "attempts": 3}
    return detect("http", write_csv("news.csv", ITEMS), split="all", set=settings, **arguments)


def find_token_leaks():
    return [f for f in Path().rglob("*") if f.is_file() and TOKEN.encode() in f.read_bytes()]


@pytest.mark.parametrize(("options", "request_count"), [({}, 20), (BATCHED, 5)])
def test_requests_send_token_and_no_file_stores_it(server, options, request_count):
    np.testing.assert_allclose(run_detect(server, options).value.p_fake, [0.2, 0.9] * 10)
    assert [key for _, key, _ in server.received] == [f"Bearer {TOKEN}"] * request_count
    assert not find_token_leaks()


def test_example_config_scores_items(server):
    config = Path(__file__).parents[2] / "configs" / "http.toml"
    server.override_response = lambda texts: (
        200,
        {"results": [{"fake": score_by_opening(text)} for text in texts]},
    )
    result = detect("http", ITEMS, config=config, set={"detectors.http.url": server.url})
    assert get_clean_metrics(result)["accuracy"] == 1


def test_resume_with_new_limits_resends_only_canaries(server):
    server.override_response = lambda texts: (503, {}) if FAILING_TEXT in texts else None
    with pytest.raises(Stopped, match="503") as raised:
        run_detect(server, BATCHED)
    server.override_response = lambda texts: None
    changed = {"detectors.http": {"rpm": 5e5, "batch_size": 3, "timeout": 5}}
    assert get_clean_metrics(resume(raised.value.partial.id, set=changed))["coverage"] == 1
    assert set(server.answer_counts) == {item.text for item in ITEMS}
    assert server.answer_counts.total() <= len(ITEMS) + 16


@pytest.mark.parametrize("change", [{"version": "2"}, {"url": "?model=2"}])
def test_changed_url_or_version_invalidates_cached_scores(server, change):
    run_detect(server, BATCHED)
    run_detect(
        server, BATCHED | {k: server.url + v if k == "url" else v for k, v in change.items()}
    )
    assert set(server.answer_counts.values()) == {2}


def test_transient_failures_are_retried(server):
    failures = [(429, {}), (500, {})]
    server.override_response = lambda texts: failures.pop() if failures else None
    assert get_clean_metrics(run_detect(server))["coverage"] == 1


@pytest.mark.parametrize(
    ("status", "abstention_status"), [(500, "error"), (413, "too_long"), (422, "error")]
)
def test_failing_text_does_not_affect_its_batch(server, status, abstention_status):
    server.override_response = lambda texts: (status, {}) if FAILING_TEXT in texts else None
    result = run_detect(server, BATCHED, skip_failed=status == 500, concurrency=1)
    assert result.value.abstained == {0: abstention_status}


@pytest.mark.parametrize(
    ("status", "error", "max_requests"),
    [(401, Stopped, 4), (404, InputError, 4), (400, InputError, 11), (503, Stopped, 33)],
)
def test_endpoint_rejecting_every_request_stops_run_early(server, status, error, max_requests):
    server.override_response = lambda texts: (status, {"error": f"no use: {TOKEN}"})
    with pytest.raises(error, match=str(status)) as raised:
        run_detect(server)
    assert len(server.received) <= max_requests
    assert TOKEN not in str(raised.value)
    assert not find_token_leaks()
    server.override_response = lambda texts: None
    assert get_clean_metrics(run_detect(server))["coverage"] == 1


def test_unreachable_endpoint_stops_run_despite_skip_failed(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # bound by this test, and never listening
        url = f"http://127.0.0.1:{closed.getsockname()[1]}/?key=${{DETECTOR_TOKEN}}"
        with pytest.raises(Stopped, match="Cannot reach"):
            run_detect(server, {"url": url}, skip_failed=True)
    assert not find_token_leaks()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"<html>", "not JSON"),
        ({"scores": []}, r"no 'results'.*\['scores'\]"),
        ({"results": [{"p": 0.5}]}, "a list of 4 scores"),
        ({"results": [{"p": 87}] * 4}, "from 0 to 1"),
    ],
)
def test_malformed_response_raises_input_error(server, reply, message):
    server.override_response = lambda texts: (200, reply)
    with pytest.raises(InputError, match=message):
        run_detect(server, BATCHED)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"headers": {"X-Api-Key": TOKEN}}, "stored with the run"),
        ({"headers": {"X-Api-Key": "${UNSET_TOKEN}"}}, "UNSET_TOKEN"),
        ({"url": f"?api_key={TOKEN}"}, "stored with the run"),
        ({"url": f"/{TOKEN}"}, "stored with the run"),
        ({"url": f"?access={TOKEN}"}, "stored with the run"),
        ({"request": {"text": "$text", "auth": {"user": TOKEN}}}, "stored with the run"),
        ({"request": {"text": "$text", "key": "${UNSET_TOKEN}"}}, "UNSET_TOKEN"),
        ({"request": {"text": "text"}}, r"must contain \"\$text\""),
        ({"batch_size": 8}, r"write \"\$texts\""),
        ({"score_path": None}, "score_path"),
    ],
)
def test_invalid_settings_send_and_store_nothing(server, options, message):
    options = {k: server.url + v if k == "url" else v for k, v in options.items()}
    with pytest.raises(InputError, match=message) as raised:
        run_detect(server, options)
    assert TOKEN not in str(raised.value)
    assert not server.received
    assert not Path("runs").exists()


@given(st.text() | st.sampled_from(["$text", "$texts", "${DETECTOR_TOKEN}", '"}', r"\1"]))
def test_placeholders_inside_texts_are_not_expanded(text):
    assert render_request({"q": "Is $text true?", "n": 1}, [text], str) == {
        "q": f"Is {text} true?",
        "n": 1,
    }
    assert render_request({"docs": [{"body": "$texts"}]}, [text, "b"], str) == {
        "docs": [{"body": text}, {"body": "b"}]
    }
    assert get_value_at_path({"a": [{"b": text}]}, "$.a[*].b") == [text]


def test_variable_is_expanded_in_body_and_url_path(server):
    options = {"url": server.url + "/${DETECTOR_TOKEN}", "headers": {}}
    options["request"] = {"text": "${DETECTOR_TOKEN} $text"}
    run_detect(server, options)
    assert (f"/score/{TOKEN}", None, [f"{TOKEN} {FAILING_TEXT}"]) in server.received
    assert not find_token_leaks()


@pytest.mark.parametrize("skip_failed", [False, True])
@pytest.mark.parametrize("success_count", [5, 17])
@pytest.mark.parametrize("failure", [(400, "quota exceeded"), (422, "not now"), (503, "down")])
def test_outage_stops_run_and_resume_scores_every_text(server, failure, success_count, skip_failed):
    server.override_response = lambda texts: (
        failure if len(server.received) > success_count else None
    )
    with pytest.raises(Stopped, match=failure[1]) as raised:
        run_detect(server, skip_failed=skip_failed)
    assert failure[1] in (raised.value.partial.folder / "run.json").read_text()
    server.override_response = lambda texts: None
    assert get_clean_metrics(run_detect(server, skip_failed=skip_failed))["coverage"] == 1


def test_rejection_reason_appears_in_report_notes(server):
    server.override_response = lambda texts: (
        (422, "bad language") if FAILING_TEXT in texts else None
    )
    assert any("bad language" in note for note in run_detect(server).report["notes"])


def invert_scores(texts):
    return 200, {"results": [{"p": 1 - score_by_opening(text)} for text in texts]}


@pytest.mark.parametrize("success_count", [10, 20])
def test_changed_model_starts_new_run(server, success_count):
    server.override_response = lambda texts: (
        (401, {}) if len(server.received) > success_count else None
    )
    with contextlib.suppress(Stopped):
        run_detect(server, concurrency=1)
    server.override_response = invert_scores
    result = run_detect(server)
    assert result.id.endswith("-2")
    np.testing.assert_allclose(result.value.p_fake, [0.8, 0.1] * 10)


def test_model_change_during_run_is_detected(server, monkeypatch):
    monkeypatch.setattr(scoring, "_DRIFT_CHECK_INTERVAL", 0)
    server.override_response = lambda texts: (
        invert_scores(texts) if len(server.received) > 10 else None
    )
    np.testing.assert_allclose(run_detect(server).value.p_fake, [0.8, 0.1] * 10)


def test_score_noise_is_not_drift_and_dry_run_sends_nothing(server):
    rng = random.Random(0)
    server.override_response = lambda texts: (
        200,
        {"results": [{"p": rng.random()} for _ in texts]},
    )
    assert len({run_detect(server, BATCHED | {"version": "1"}).id for _ in range(4)}) == 1
    server.received.clear()
    run_detect(server, BATCHED, dry_run=True)
    assert not server.received


def test_format_1_scores_are_reused_and_its_errors_retried(server):
    table = {"url": server.url, "score_path": "results[0].p", "rpm": 1e6}
    legacy_options = {
        "fake_label": None,
        "invert": False,
        "scale": 1,
        "version": "",
        "url": server.url,
    }
    fingerprint = compute_digest(
        legacy_options | {"request": {"text": "$text"}, "score_path": "results[0].p"}
    )

    async def score_with_legacy_cache(context):
        for item in ITEMS:
            cached_score = "error" if item.text == FAILING_TEXT else score_by_opening(item.text)
            context.set_memoized(f"http/{compute_digest(fingerprint, item.text)}", cached_score)
        return await HttpDetector(context, HttpOptions(**table)).score(ITEMS)

    np.testing.assert_allclose(call_in_run(score_with_legacy_cache).p_fake, [0.2, 0.9] * 10)
    assert FAILING_TEXT in server.answer_counts and server.answer_counts.total() == 1 + 4


def test_config_file_argument_overrides_endpoint_settings(server):
    Path("other.toml").write_text(
        f'[detectors.http]\nurl = "{server.url}/other"\nscore_path = "results.0.p"\nrpm = 1e6'
    )
    detect("http:other.toml", ITEMS, split="all", set={"detectors.http.url": server.url})
    assert {path for path, _, _ in server.received} == {"/score/other"}


def test_non_ascii_response_header_is_ignored(server, monkeypatch):
    def end_headers(handler):
        handler.send_header("x-model", "modèle 模型".encode().decode("latin-1"))
        handler.send_header("x-region", "Zürich")
        BaseHTTPRequestHandler.end_headers(handler)

    monkeypatch.setattr(ScoringHandler, "end_headers", end_headers)
    assert get_clean_metrics(run_detect(server, BATCHED))["coverage"] == 1
