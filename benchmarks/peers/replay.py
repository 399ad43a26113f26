"""Send a recorded workload with another client: replay.py PEER URL CONCURRENCY WORKLOAD DIRECTORY

Each line of WORKLOAD is one item: a list of waves, each a list of requests to send concurrently.
"""

import asyncio
import gc
import sys
from contextlib import asynccontextmanager

import orjson
import uvloop

client_name, url, concurrency, workload_path, cache_directory = sys.argv[1:]
concurrency = int(concurrency)


@asynccontextmanager
async def open_deluge_client():
    import aiohttp
    from lm_deluge import Conversation, LLMClient, Message
    from lm_deluge.cache import SqliteCache
    from lm_deluge.models import register_model

    register_model("simulated", "simulated", url, "OPENAI_API_KEY", supports_json=True)
    cache = SqliteCache(f"{cache_directory}/cache.db")
    if "wal" in client_name:  # not an lm-deluge option; it makes commits much cheaper
        cache.conn.executescript("pragma journal_mode=wal; pragma synchronous=normal")
    client = LLMClient(
        "simulated",
        max_requests_per_minute=10**9,
        max_tokens_per_minute=10**12,
        max_concurrent_requests=concurrency,
        max_new_tokens=240,
        request_timeout=180,
        cache=cache,
        progress="manual",
    )
    client.open(show_progress=False)
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def send_request(body):
            roles = {"system": Message.system, "user": Message.user, "assistant": Message.ai}
            prompt = Conversation(
                [roles[message["role"]](message["content"]) for message in body["messages"]]
            )
            schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
            task = client.start_nowait(prompt, output_schema=schema, http_session=session)
            assert (await client.wait_for(task)).completion

        yield send_request


@asynccontextmanager
async def open_openai_client():
    import openai

    limits = type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=concurrency)
    semaphore = asyncio.Semaphore(concurrency)
    transport = openai.DefaultAioHttpClient(limits=limits)
    async with openai.AsyncOpenAI(base_url=url, http_client=transport) as client:

        async def send_request(body):
            async with semaphore:
                assert (await client.chat.completions.create(**body)).choices[0].message.content

        yield send_request


async def main(workload_lines):
    async with (
        open_openai_client if client_name == "openai-sdk" else open_deluge_client
    )() as send_request:
        gc.freeze()
        gc.set_threshold(100_000, 50, 100)

        async def replay_items():
            for line in workload_lines:
                for wave in orjson.loads(line):
                    await (
                        asyncio.gather(*map(send_request, wave))
                        if wave[1:]
                        else send_request(wave[0])
                    )

        await asyncio.gather(*(replay_items() for _ in range(concurrency)))


with open(workload_path, "rb") as workload_file:  # noqa: PTH123
    uvloop.run(main(workload_file))
