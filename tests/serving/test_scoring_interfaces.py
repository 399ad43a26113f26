"""The stream, the server, `salf_async.load` and the file reader give one score for one text."""

import asyncio
import io
import json
import zlib

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import salf_async as api
from salf_async.errors import InputError
from salf_async.serving import stream
from salf_async.serving.application import Application
from salf_async.serving.classifier import Classifier
from salf_async.settings import Settings
from tests.helpers.posts import make_posts
from tests.helpers.rows import CASES, format_jsonl, load_source, save_file

ABSTENTION = {"p_fake": None, "verdict": None, "holds_to": None}
TEXT = make_posts()[0].text

# Lone surrogates, line separators and JSON syntax are drawn often.
texts = st.none() | st.lists(
    st.sampled_from([TEXT, "\ud83d", "\ude00", "\r", "\n", " ", "\u2028", '{"', "\\", "桥"])
    | st.text(max_size=4),
    max_size=5,
).map("".join)
other_values = st.sampled_from([0, float("nan"), float("inf"), 2**70, "\ud83d", [None]])


def score_by_checksum(batch):
    """Give texts that differ in any character different scores."""
    return [zlib.crc32(text.encode()) / 2**32 for text in batch]


@pytest.fixture
def classifier():
    return Classifier(score_by_checksum, Settings())


def run_stream(classifier, content, sink=None):
    sink = sink or io.BytesIO()
    content = content if isinstance(content, bytes) else content.encode()
    stream.score_stream(classifier, io.BytesIO(content), sink, log=print)
    return parse_rows(sink)


def parse_rows(sink):
    return [json.loads(line) for line in sink.getvalue().splitlines()]


def get_results(rows):
    return [{key: row[key] for key in ABSTENTION} for row in rows]


async def post_body(classifier, body):
    transport = httpx.ASGITransport(Application(classifier, None).asgi)
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        return (await client.post("/score", content=body)).json()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.lists(texts, max_size=4), other_values)
@example(["\ud83d\ude00", "a\ud83db", "", None], float("nan"))
def test_every_interface_gives_the_same_result(classifier, values, other_value):
    values = [*values, TEXT]
    records = [{"id": str(n), "text": text, "other": other_value} for n, text in enumerate(values)]
    expected = classifier.results(values)
    assert [result == ABSTENTION for result in expected] == [
        not (value or "").strip() for value in values
    ]

    assert get_results(run_stream(classifier, format_jsonl(records, True))) == expected
    body = json.dumps({"texts": values, "other": other_value})
    assert asyncio.run(post_body(classifier, body)) == {"results": expected}
    for path in (
        save_file("a.jsonl", format_jsonl(records, True)),
        save_file("a.json", json.dumps(records)),
    ):
        file_texts = {item.id: item.text for item in load_source(path).items}
        assert classifier.results([file_texts.get(row["id"]) for row in records]) == expected


def test_detect_writes_the_same_rows_for_a_file_and_a_stream():
    classifier = api.load(api.train("certified", make_posts(), out="model", quiet=True).value)
    path = CASES / "stream.jsonl"
    rows = run_stream(classifier, path.read_bytes())
    assert [row["id"] for row in rows] == ["plain", "nan", "surrogate", "null", "last"]
    assert rows[1] == rows[0] | {"id": "nan"} and rows[3] == {"id": "null", **ABSTENTION}
    file_rows = api.detect(classifier, path, quiet=True).value.rows()
    assert [{key: row[key] for key in rows[0]} for row in file_rows] == rows


@pytest.mark.parametrize(
    "record",
    [
        {"title": "Bridge closed", "text": TEXT},
        {"Content": TEXT},
        {"title": "Senator", "claim": TEXT},
        {"text": TEXT.split()},
        {"text": 2**70 + 1},
    ],
)
def test_stream_selects_the_same_text_as_the_file_reader(classifier, record):
    (item,) = load_source(save_file("a.jsonl", format_jsonl([record]))).items
    assert get_results(run_stream(classifier, format_jsonl([record]))) == classifier.results(
        [item.text]
    )


def test_json_string_line_is_decoded_before_scoring(classifier):
    rows = run_stream(classifier, format_jsonl(["大桥封闭", None], True))
    assert get_results(rows) == classifier.results(["大桥封闭", None])


@pytest.mark.parametrize("text", ["{Update} it opens", "[1] It opens", '"No," she said', "2027"])
def test_plain_line_that_starts_like_json_is_scored_as_text(classifier, text):
    assert get_results(run_stream(classifier, text)) == classifier.results([text])


@pytest.mark.parametrize(
    "line",
    [
        b'{"id": 1, "text": "trunc',
        b"{'text': 'a Python dict'}",
        b'{"text": "a"}{"text": "b"}',
        b'[{"text": "a"}]',
        b'  "text": "one line of indented JSON",',
        b'{"a":' * 5000,
        b"caf\xe9",
        b"x" * (9 << 20),
    ],
    ids=lambda line: repr(line[:12]),
)
def test_unreadable_line_abstains_and_other_lines_are_scored(classifier, line):
    sink = io.BytesIO()
    with pytest.raises(InputError, match=r"1 of 3 lines.*Line 2 "):
        run_stream(classifier, b"\n".join([b"before", line, b"after"]), sink)
    rows = parse_rows(sink)
    assert get_results(rows) == classifier.results(["before", None, "after"])
    assert ["error" in row for row in rows] == [False, True, False]


def test_missing_text_key_abstains_and_fails_only_if_no_line_has_text(classifier):
    rows = run_stream(classifier, format_jsonl([{"text": TEXT}, {"story": TEXT}]))
    assert get_results(rows) == classifier.results([TEXT, None])
    with pytest.raises(InputError, match="--text-column"):
        run_stream(classifier, format_jsonl([{"story": TEXT}]))


@pytest.mark.parametrize("item_id", [2**70 + 1, -(2**63) - 1, "a\ud83d", None])
def test_stream_copies_ids_exactly(classifier, item_id):
    (row,) = run_stream(classifier, format_jsonl([{"id": item_id, "text": TEXT}], True))
    assert row["id"] == item_id


def test_missing_values_of_pandas_and_numpy_abstain(classifier):
    assert classifier.results([pd.NA, pd.NaT, np.float32("nan")]) == [ABSTENTION] * 3


def test_accuracy_counts_an_abstention_as_an_error(classifier):
    assert classifier.score(["", ""], [0, 1]) == 0
