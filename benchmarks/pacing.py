"""Measure a run's utilisation of an enforced rate limit, and of its concurrency limit."""

import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import SALF_COMMAND, measure_command, sample_uniform_latency
from tests.helpers.provider import SimulatedProvider, TokenBucket, extract_tag, get_prompt

RATE_LIMITS = {"requests": ("rpm", 12_000), "tokens": ("tpm", 8_000_000)}


def measure_run(provider, dataset_name, *flags):
    with tempfile.TemporaryDirectory() as runs_directory:
        command = [*SALF_COMMAND, "run", dataset_name, "--budget=1000", *provider.flags, *flags]
        return measure_command(command, SALF_RUNS_DIR=runs_directory)


def measure_rate_limit_utilization(unit, limit_source):
    """Return a result line for a provider whose token bucket holds one second of quota."""
    setting, per_minute = RATE_LIMITS[unit]
    bucket = TokenBucket(per_minute, is_advertised=limit_source != "refusals only")
    with SimulatedProvider(
        latency=sample_uniform_latency, rate_limits={unit: bucket}, record_requests=False
    ) as provider:
        flags = [f"--set=model.{setting}={per_minute}"] if limit_source == "configured" else []
        measure_run(provider, "weibo21", "--protocol=paper", "--panel=llm", "--limit=480", *flags)
    quota = per_minute / 60 * (provider.last_request_at - provider.first_request_at)
    throttled_fraction = provider.throttled_count / (
        provider.throttled_count + provider.ledger["calls"]
    )
    return (
        f"{unit} limit, {limit_source}: {bucket.consumed_total / quota:.1%} used, "
        f"{throttled_fraction:.2%} refused"
    )


def measure_heavy_tail():
    """Time a run under log-normal latency, with median 0.15 s and 99th percentile 1.5 s."""
    latencies_by_article, last_request = defaultdict(dict), []

    def record_request(body):
        # Concurrent requests on one article that differ only in the last message form one wave.
        last_request[:] = [extract_tag(get_prompt(body), "article")[:-1], body]

    def sample_latency(rng):
        seconds = rng.lognormvariate(-1.9, 1.0)
        article, body = last_request
        wave = latencies_by_article[article].setdefault(hash(str(body["messages"][:-1])), [])
        wave.append(seconds)
        return seconds

    with SimulatedProvider(
        reply=record_request, latency=sample_latency, record_requests=False
    ) as provider:
        flags = ["--split=all", "--protocol=paper", "--panel=none", "--limit=2000"]
        usage = measure_run(provider, "weibo21", "--concurrency=256", *flags)
    work_seconds = (
        sum(
            seconds
            for waves in latencies_by_article.values()
            for wave in waves.values()
            for seconds in wave
        )
        / 256
    )
    del latencies_by_article[""]  # calls without an article cannot be assigned to an item
    critical_path_seconds = max(
        sum(map(max, waves.values())) for waves in latencies_by_article.values()
    )
    print(
        f"heavy tail, 2,000 items, 256 in flight: {usage.wall_seconds:.1f} s; "
        f"total work {work_seconds:.1f} s, longest chain at least {critical_path_seconds:.1f} s; "
        f"{usage.wall_seconds / max(work_seconds, critical_path_seconds):.2f}x the bound"
    )


if __name__ == "__main__":
    selected_cases = sys.argv[1:] or [*RATE_LIMITS, "tail"]
    # A rate-limited run needs little CPU, so these run in parallel.
    with ProcessPoolExecutor(6) as pool:
        limit_sources = ("configured", "headers", "refusals only")
        futures = [
            pool.submit(measure_rate_limit_utilization, unit, source)
            for unit in RATE_LIMITS
            if unit in selected_cases
            for source in limit_sources
        ]
    for future in futures:
        print(future.result())
    if "tail" in selected_cases:
        measure_heavy_tail()
