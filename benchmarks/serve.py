"""Measure `load`, streaming and `salf serve`, against the same model in a FastAPI handler.

The posts are CED's, which were not used for optimisation. The client and the server share the CPU.
"""

import asyncio
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import orjson
import uvloop

import salf_async
from benchmarks.harness import SALF_COMMAND, measure_command
from salf_async.data import load_dataset
from salf_async.settings import load_settings

LOAD_SECONDS = 4
FASTAPI_SCRIPT = """
import sys, salf_async, uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

model, app = salf_async.load(sys.argv[1]), FastAPI()

class Body(BaseModel):
    texts: list[str]

@app.post("/score")
{keyword} score(body: Body):
    return {{"results": model.results(body.texts)}}

uvicorn.run(app, port=int(sys.argv[2]), log_level="warning", backlog=4096)
"""
STARTUP_SCRIPT = """
import sys, time
start_time = time.perf_counter()
import salf_async
salf_async.load(sys.argv[1]).predict_proba(["A first post."])
print(time.perf_counter() - start_time)
"""


@contextmanager
def start_server(command):
    """Run `command` with a free port appended, and yield the port once the server listens."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    with subprocess.Popen([*command, str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with socket.socket() as connection:
                    if not connection.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


async def generate_load(port, bodies, connection_count):
    """Send `bodies` for `LOAD_SECONDS`, and return the status counts and the elapsed seconds.

    A request without a response raises an exception.
    """
    head = b"POST /score HTTP/1.1\r\nhost: a\r\ncontent-type: application/json\r\n"
    requests = [head + b"content-length: %d\r\n\r\n%b" % (len(body), body) for body in bodies]
    status_counts, start_time = Counter(), time.perf_counter()

    async def send_requests(index):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while time.perf_counter() - start_time < LOAD_SECONDS:
            writer.write(requests[(index := index + connection_count) % len(requests)])
            response_head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", response_head)[1]))
            status_counts[int(response_head[9:12])] += 1
        writer.close()

    await asyncio.gather(*map(send_requests, range(connection_count)))
    return status_counts, time.perf_counter() - start_time


def measure_serving(model_directory, posts):
    bodies = [orjson.dumps({"texts": [post]}) for post in posts]
    servers = {"salf serve": [*SALF_COMMAND, "serve", model_directory, "--port"]} | {
        f"FastAPI, {keyword}": [
            sys.executable,
            "-c",
            FASTAPI_SCRIPT.format(keyword=keyword),
            model_directory,
        ]
        for keyword in ("def", "async def")
    }
    for name, command in servers.items():
        with start_server(command) as port:
            rates = []
            for connection_count in (1, 64):
                status_counts, seconds = uvloop.run(generate_load(port, bodies, connection_count))
                rate = status_counts[200] / seconds
                rates.append(f"{rate:,.0f} a second at {connection_count} in flight")
            print(f"  {name}: {', '.join(rates)}")
    with start_server(servers["salf serve"]) as port:
        status_counts, _ = uvloop.run(
            generate_load(port, [orjson.dumps({"texts": posts[:200]})], 500)
        )
        print(f"  500 callers with 200 posts a request: statuses {dict(status_counts)}")


def measure_streaming(model_directory, posts, temporary_directory):
    for row_count in (20_000, 200_000):
        lines = (
            orjson.dumps({"text": posts[index % len(posts)]}) + b"\n" for index in range(row_count)
        )
        (input_path := Path(temporary_directory, "lines.jsonl")).write_bytes(b"".join(lines))
        command = [
            "/bin/sh",
            "-c",
            'exec "$@" < "$0"',
            input_path,
            *SALF_COMMAND,
            "detect",
            model_directory,
            "-",
        ]
        print(f"  a stream of {row_count:,} posts: {measure_command(command)}")


def main():
    posts = [item.text for item in load_dataset("ced", load_settings()).items]
    with tempfile.TemporaryDirectory() as temporary_directory:
        for detector_name in ("ngram", "certified"):
            model_directory = f"{temporary_directory}/{detector_name}"
            salf_async.train(
                detector_name,
                "weibo21",
                out=model_directory,
                runs_dir=temporary_directory + "/runs",
                quiet=True,
            )
            startup_outputs = [
                subprocess.check_output([sys.executable, "-c", STARTUP_SCRIPT, model_directory])
                for _ in range(5)
            ]
            classifier, start_time = salf_async.load(model_directory), time.perf_counter()
            for post in posts[:1000]:
                classifier.predict_proba([post])
            ms_per_post = time.perf_counter() - start_time  # seconds per 1,000 posts
            startup_seconds = statistics.median(map(float, startup_outputs))
            print(
                f"{detector_name}: import, load and a first post {startup_seconds:.2f} s, "
                f"then {ms_per_post:.2f} ms a post"
            )
            measure_streaming(model_directory, posts, temporary_directory)
            measure_serving(model_directory, posts)


if __name__ == "__main__":
    main()
