"""Estimate a run's calls, cost and duration before any request is sent."""

import math
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from salf_async.errors import InputError
from salf_async.llm.budget import CONCURRENT_FRACTION
from salf_async.llm.prices import TokenRates
from salf_async.llm.routes import DEFAULT_BUDGET_USD, Route, RoutingTable
from salf_async.llm_types import CostEstimate
from salf_async.protocols import Demand, DemandForLimit
from salf_async.storage.journal import TokenCounts


class _ServerSpeed(NamedTuple):
    first_token_seconds: float
    input_tokens_per_second: float
    output_tokens_per_second: float


_HOSTED_SPEED = _ServerSpeed(0.6, 20_000, 70)
_EMBEDDED_SPEED = _ServerSpeed(0.0, 500, 30)
_COST_SAFETY_FACTOR = 1.3  # how far the actual cost may exceed the expected cost


def estimate_cost(usage_estimates: Sequence[Demand], routes: RoutingTable) -> CostEstimate:
    """Return the totals of `usage_estimates` at the prices and limits of `routes`."""
    usages = [_add_thinking_tokens(usage, routes.by_role[usage.role]) for usage in usage_estimates]
    usd = likely_usd = sequential_seconds = 0.0
    seconds_by_bottleneck: defaultdict[object, float] = defaultdict(float)
    for usage in usages:
        route = routes.by_role[usage.role]
        rates = _select_rates(usage, route)
        usd += (usage.input_tokens * rates.input + usage.output_tokens * rates.output) / 1e6
        likely_usd += usage.likely * rates.compute_cost(_estimate_token_counts(usage, route))
        total_latency = usage.likely * _estimate_total_latency(usage, route)
        sequential_seconds += usage.waits * total_latency / max(1, usage.calls)
        deployment, replica_count = route.deployment_key, route.replica_count
        seconds_by_bottleneck[deployment] += total_latency / _estimate_concurrency(route, routes)
        if rpm := route.model.rpm:
            seconds = 60 * usage.likely * usage.calls / rpm / replica_count
            seconds_by_bottleneck[deployment, "rpm"] += seconds
        if tpm := route.model.tpm:
            token_count = usage.input_tokens + usage.output_tokens
            seconds = 60 * usage.likely * token_count / tpm / replica_count
            seconds_by_bottleneck[deployment, "tpm"] += seconds
    return CostEstimate(
        calls=round(sum(usage.calls for usage in usages)),
        input_tokens=round(sum(usage.input_tokens for usage in usages)),
        output_tokens=round(sum(usage.output_tokens for usage in usages)),
        usd=round(usd, 6),
        likely_calls=round(sum(usage.likely * usage.calls for usage in usages)),
        likely_usd=round(min(likely_usd, usd), 6),
        seconds=round(max(seconds_by_bottleneck.values(), default=0) + sequential_seconds, 1),
    )


def _select_rates(usage: Demand, route: Route) -> TokenRates:
    """Return the flex rates if they apply and are a discount, or else the peak rates."""
    schedule, now = route.price_schedule, time.time()
    prompt_tokens = round(usage.input_tokens / max(1, usage.calls))
    if route.model.service_tier == "flex":
        flex_rates = schedule.get_rates(now, prompt_tokens, is_flex=True)
        if flex_rates != schedule.get_rates(now, prompt_tokens):
            return flex_rates
    return schedule.get_max_rates(now, prompt_tokens)


def _estimate_concurrency(route: Route, routes: RoutingTable) -> int:
    concurrency = routes.settings.concurrency or route.provider.concurrency * route.replica_count
    if worst_usd := _get_worst_case_usd(route):
        reservable_count = int(CONCURRENT_FRACTION * routes.budget_usd / worst_usd)
        concurrency = min(concurrency, max(1, reservable_count))
    return min(concurrency, 2) if route.is_embedded else concurrency


def _get_worst_case_usd(route: Route) -> float:
    return route.rates.compute_max_cost(0, route.worst_case_tokens)


def _estimate_token_counts(usage: Demand, route: Route) -> TokenCounts:
    """Count as cached only the repeated prefixes that the provider's cache would serve."""
    cached_tokens, min_tokens = usage.cached_tokens, route.provider.min_cached_tokens
    if min_tokens is None:
        cached_tokens = 0
    elif min_tokens:  # prefix lengths vary, so the fraction that is long enough grows gradually
        cached_tokens *= min(max(cached_tokens / max(1, usage.calls) / min_tokens - 0.25, 0), 1)
    cache_write_tokens = cached_tokens / 3 if route.sets_breakpoints else 0
    counts = usage.input_tokens, cached_tokens, cache_write_tokens, usage.output_tokens
    return TokenCounts(*map(round, counts))


def _add_thinking_tokens(usage: Demand, route: Route) -> Demand:
    """Add a quarter of the model's `thinking_tokens` to the output of each call."""
    thinking_tokens = usage.calls * (route.model.thinking_tokens or 0) / 4
    return replace(usage, output_tokens=usage.output_tokens + thinking_tokens)


def _estimate_total_latency(usage: Demand, route: Route) -> float:
    speed = _EMBEDDED_SPEED if route.is_embedded else _HOSTED_SPEED
    return (
        usage.calls * speed.first_token_seconds
        + usage.input_tokens / speed.input_tokens_per_second
        + usage.output_tokens / speed.output_tokens_per_second
    )


def _get_required_budget(estimate: CostEstimate) -> float:
    """Return a budget in USD that the run is unlikely to exhaust."""
    return min(estimate["usd"], _COST_SAFETY_FACTOR * estimate["likely_usd"])


def check_default_budget(
    estimate: CostEstimate, routes: RoutingTable, estimate_at_limit: DemandForLimit | None
) -> None:
    """Reject a run that has no `budget` setting and would probably exhaust the default.

    Args:
        estimate: The run's estimate.
        routes: The run's routes and settings.
        estimate_at_limit: Used to find the largest `--limit` within the default budget.

    Raises:
        InputError: The default is too low. The message suggests a `--budget` and a `--limit`.
    """
    if routes.settings.budget is not None:
        return
    # The last call also needs its worst-case reservation, unless that exceeds the whole budget.
    headroom_usd = max(map(_get_worst_case_usd, routes.by_role.values()), default=0.0)
    usable_usd = DEFAULT_BUDGET_USD - (headroom_usd if headroom_usd < DEFAULT_BUDGET_USD else 0)
    required_usd = _get_required_budget(estimate)
    if required_usd <= usable_usd:
        return
    alternative = f"a --limit that keeps about {usable_usd / required_usd:.0%} of the items"
    if estimate_at_limit:
        max_limit = bisect_right(
            range(1, estimate["calls"] + 1),
            usable_usd,
            key=lambda limit: _get_required_budget(estimate_cost(estimate_at_limit(limit), routes)),
        )
        alternative = (
            f"--limit {max_limit}, the largest that fits" if max_limit else "use a cheaper model"
        )
    raise InputError(
        f"This run is likely to cost ${estimate['likely_usd']:,.2f} and could exceed the default "
        f"budget of ${DEFAULT_BUDGET_USD:.0f}. Nothing was sent. Pass --budget "
        f"{math.ceil(required_usd + headroom_usd)}, or {alternative}."
    )
