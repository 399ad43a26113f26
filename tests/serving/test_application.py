import asyncio
import socket
import threading
from types import SimpleNamespace

import httpx
import pytest

import salf_async as api
from salf_async.errors import InputError
from salf_async.serving import application, batching
from tests.helpers.posts import make_posts
from tests.helpers.serving import start_server


def create_client(score, token=None):
    app = application.Application(SimpleNamespace(results=score, calls_llm=False), token).asgi
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


def echo_texts(texts):
    if "invalid" in texts:
        raise InputError("It cannot score that.")
    return [{"text": text} for text in texts]


def test_serve_scores_texts_and_rejects_a_large_body_before_reading_it():
    items = make_posts()
    model = api.train("certified", items, out="model", quiet=True).value
    texts = [items[0].text, "", items[1].text]
    with start_server(model) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert client.get("/health").json()["status"] == "ok"
        results = client.post("/score", json={"texts": texts}).json()["results"]
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port), 30) as connection:
            connection.sendall(
                b"POST /score HTTP/1.1\r\nhost: a\r\ncontent-length: 999999999\r\n\r\n"
            )
            assert connection.recv(12) == b"HTTP/1.1 413"
    assert results == api.load(model).results(texts) and results[0]["holds_to"] >= 0


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "news.example"])
def test_non_loopback_host_requires_a_token(host):
    with pytest.raises(InputError, match="SALF_SERVE_TOKEN"):
        api.serve("never read", host)


async def test_token_is_required_for_score_but_not_health():
    async with create_client(echo_texts, "a-long-enough-secret") as client:
        for authorization, status in (
            ("", 401),
            ("Bearer no", 401),
            ("bearer a-long-enough-secret", 200),
        ):
            response = await client.post(
                "/score", json={"texts": []}, headers={"authorization": authorization}
            )
            assert response.status_code == status
        assert (await client.get("/health")).status_code == 200


@pytest.mark.parametrize("body", [b"", b"[]", b'{"texts": "a"}', b'{"texts": [1]}', b"\xff"])
async def test_invalid_body_gets_400_with_the_expected_format(body):
    async with create_client(echo_texts) as client:
        response = await client.post("/score", content=body)
    assert response.status_code == 400 and "texts" in response.json()["error"]


async def test_oversized_chunked_body_gets_413():
    async def generate_chunks():
        for _ in range(100):
            yield b" " * (1 << 20)

    async with create_client(echo_texts) as client:
        assert (await client.post("/score", content=generate_chunks())).status_code == 413


async def test_overloaded_server_gives_each_request_its_own_result_or_503(monkeypatch):
    monkeypatch.setattr(batching, "MAX_PENDING_TEXTS", 20)
    batch_sizes, release = [], threading.Event()

    def score_when_released(texts):
        release.wait(30)
        batch_sizes.append(len(texts))
        return echo_texts(texts)

    async with create_client(score_when_released) as client:
        texts = ["invalid" if number == 5 else str(number) for number in range(50)]
        tasks = [
            asyncio.create_task(client.post("/score", json={"texts": [text]})) for text in texts
        ]
        await asyncio.wait(tasks[20:])
        release.set()
        responses = await asyncio.gather(*tasks)
    assert [response.status_code for response in responses] == [200] * 5 + [500] + [200] * 14 + [
        503
    ] * 30
    for text, response in zip(texts, responses, strict=True):
        assert response.status_code != 200 or response.json() == {"results": [{"text": text}]}
    assert max(batch_sizes) > 1
