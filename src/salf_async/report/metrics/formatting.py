"""Format the numbers and the names that the report's sentences contain."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from salf_async.report.metrics.accessors import require_value
from salf_async.report.metrics.constants import CLASS_RATE_METRICS

if TYPE_CHECKING:  # `salf runs` and `salf cost` start faster without the schema
    from salf_async.report.schema.metrics import BriefPair
    from salf_async.report.schema.names import BriefMetricName
    from salf_async.report.schema.report import ItemSummary, RunResults


def join_names(names: Iterable[str], max_count: int = 3) -> str:
    """Join the distinct `names` as "a, b and c". Two or more beyond `max_count` become a count."""
    parts = list(dict.fromkeys(names))
    if len(parts) > max_count + 1:
        parts[max_count:] = [f"{len(parts) - max_count} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def format_data_source(items: ItemSummary) -> str:
    """Return the dataset and the split of `items`, which every table names."""
    split = "all splits" if items["split"] == "all" else f"{items['split']} split"
    return f"{items['data']}, {split}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, which takes an "s" unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_items(count: int, items: ItemSummary) -> str:
    """Return an item `count` followed by the source of `items`."""
    return f"{format_count(count, 'item')} ({format_data_source(items)})"


def format_scope(report: RunResults, count: int, items: ItemSummary) -> str:
    """Return "On `count` items (source)", or "So far, on ..." if `report` is partial."""
    return f"{'So far, on' if report['partial'] else 'On'} {format_items(count, items)}"


def format_threshold(threshold: float) -> str:
    """Return the phrase that states a detector's `threshold`."""
    return f"at a threshold of {threshold:.4g}"


def format_value(value: float | None, metric: BriefMetricName) -> str:
    """Return a defined `value` of `metric`: a percentage for a class's rate, else a decimal."""
    return format(require_value(value), ".1%" if metric in CLASS_RATE_METRICS.values() else ".3f")


def format_span(before: float | None, after: float | None, metric: BriefMetricName) -> str:
    """Return "from `before` to `after`" for two defined values of `metric`."""
    return f"from {format_value(before, metric)} to {format_value(after, metric)}"


def format_change(pair: BriefPair, metric: BriefMetricName) -> str:
    """Return the change in `metric` that `pair` defines, with its interval."""
    low, high = require_value(pair["change"]["intervals"][metric])
    return f"{pair['change'][metric]:+z.3f}, 95% interval {low:+z.3f} to {high:+z.3f}"
