"""Scale usage estimates, for methods that score many variants of a few items."""

from collections.abc import Iterable
from dataclasses import replace

from salf_async.protocols import Demand


def scale_usage(
    usage_estimates: Iterable[Demand], factor: float, expected_fraction: float = 1
) -> list[Demand]:
    """Return `usage_estimates` multiplied by `factor`.

    Args:
        usage_estimates: The estimates for one pass over the items.
        factor: The maximum number of passes.
        expected_fraction: The fraction of those passes that is expected to run, from 0 to 1.
    """
    return [
        replace(
            usage,
            calls=usage.calls * factor,
            input_tokens=usage.input_tokens * factor,
            output_tokens=usage.output_tokens * factor,
            cached_tokens=usage.cached_tokens * factor,
            likely=usage.likely * expected_fraction,
        )
        for usage in usage_estimates
    ]
