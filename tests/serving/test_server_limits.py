"""Stalled clients of `salf serve`, on loopback."""

import asyncio
import socket
import threading
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import httpx
import pytest

from salf_async.serving import server, uploads
from salf_async.serving.application import Application

HEADERS = b"POST /score HTTP/1.1\r\nhost: a\r\ncontent-length: 100000\r\n\r\n"
TEST_TIMEOUT = 30


def echo_texts(texts):
    return [{"text": text} for text in texts]


@asynccontextmanager
async def start_server(score=echo_texts):
    application = Application(SimpleNamespace(results=score, calls_llm=False), None)
    instance, writers = server.ScoringServer(application, 64), []

    async def send_bytes(content):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writers.append(writer)
        writer.write(content)
        return reader, writer

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        task = asyncio.create_task(instance.serve([listener]))
        client = httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False)
        try:
            async with asyncio.timeout(TEST_TIMEOUT), client:
                yield SimpleNamespace(
                    instance=instance, task=task, client=client, send_bytes=send_bytes
                )
        finally:
            for writer in writers:
                writer.transport.abort()
            instance.should_exit = True
            await task


async def test_stalled_upload_gets_408_and_is_closed(monkeypatch):
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT", 0.05)
    async with start_server() as running:
        reader, _ = await running.send_bytes(HEADERS + b"{")
        assert (await reader.read()).startswith(b"HTTP/1.1 408")


async def test_slow_upload_gets_408_at_the_total_timeout(monkeypatch):
    monkeypatch.setattr(uploads, "TOTAL_TIMEOUT", 0.1)

    async def generate_chunks():
        while True:
            await asyncio.sleep(0.01)
            yield b" "

    transport = httpx.ASGITransport(
        Application(SimpleNamespace(results=echo_texts, calls_llm=False), None).asgi
    )
    async with asyncio.timeout(TEST_TIMEOUT), httpx.AsyncClient(transport=transport) as client:
        response = await client.post("http://127.0.0.1/score", content=generate_chunks())
    assert response.status_code == 408


async def test_stalled_uploads_over_the_byte_limit_are_evicted_for_active_ones(monkeypatch):
    monkeypatch.setattr(uploads, "MAX_BUFFERED_BYTES", 2500)
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT", 10 * TEST_TIMEOUT)
    async with start_server() as running:
        readers = [(await running.send_bytes(HEADERS + b" " * 1000))[0] for _ in range(5)]
        lines = [asyncio.create_task(reader.readline()) for reader in readers]
        responses = asyncio.as_completed(lines)
        assert [(await next(responses))[:12] for _ in range(3)] == [b"HTTP/1.1 503"] * 3
        response = await running.client.post("/score", json={"texts": ["a" * 1000]})
        assert response.status_code == 200
    for response in responses:
        with suppress(OSError):
            await response


@pytest.mark.parametrize("content", [b"", HEADERS[:30]])
async def test_connection_with_incomplete_headers_is_closed(monkeypatch, content):
    monkeypatch.setattr(server, "HEADER_TIMEOUT", 0.05)
    async with start_server() as running:
        reader, _ = await running.send_bytes(content)
        assert await reader.read() == b""


async def test_connection_with_oversized_headers_is_closed(monkeypatch):
    monkeypatch.setattr(server, "HEADER_TIMEOUT", 10 * TEST_TIMEOUT)
    async with start_server() as running:
        reader, _ = await running.send_bytes(HEADERS[:30] + b"a" * (2 << 20))
        with suppress(ConnectionError):
            await reader.read()
        assert not running.instance.server_state.connections


async def test_shutdown_finishes_scoring_and_closes_stalled_clients(monkeypatch):
    monkeypatch.setattr(server, "SHUTDOWN_GRACE_PERIOD", 0.2)
    monkeypatch.setattr(uploads, "IDLE_TIMEOUT", 10 * TEST_TIMEOUT)
    started, release = threading.Event(), threading.Event()

    def score_when_released(texts):
        started.set()
        release.wait(TEST_TIMEOUT)
        return echo_texts(texts)

    async with start_server(score_when_released) as running:
        await running.send_bytes(HEADERS + b"{")
        request = asyncio.create_task(running.client.post("/score", json={"texts": ["a"]}))
        await asyncio.to_thread(started.wait, TEST_TIMEOUT)
        running.instance.should_exit = True  # what uvicorn's SIGTERM handler sets
        await asyncio.sleep(0.6)
        release.set()
        assert (await request).json() == {"results": [{"text": "a"}]}
        await asyncio.shield(running.task)
