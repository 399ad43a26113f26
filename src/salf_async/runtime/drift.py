"""Drift detection: whether a possibly noisy model still gives the outputs that were saved."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import combinations, count
from statistics import fmean
from typing import TypeVar

T = TypeVar("T")
_MIN_ROUNDS = 4
_MIN_DIFFERING_OUTPUTS = 16  # over all rounds, so a single drifted output is queried 16 times


async def count_drifted(
    saved: Sequence[T],
    query: Callable[[], Awaitable[Sequence[T]]],
    distance: Callable[[T, T], float],
) -> int:
    """Return how many of the `saved` outputs have drifted, or 0 if noise explains the differences.

    An unchanged deterministic model takes one round. Otherwise rounds continue until they differ
    from each other about as much as from `saved`, or clearly do not.

    Args:
        saved: The earlier outputs.
        query: Returns the current outputs for the same inputs, in the same order.
        distance: The distance between two outputs, which is 0 if they are equivalent.
    """

    def sum_distances(first: Sequence[T], second: Sequence[T]) -> float:
        return sum(map(distance, first, second))

    rounds: list[Sequence[T]] = []
    for round_count in count(1):
        rounds.append(await query())
        drifted_count = sum(
            all(distance(saved_output, outputs[index]) for outputs in rounds)
            for index, saved_output in enumerate(saved)
        )
        noise = fmean([sum_distances(*pair) for pair in combinations(rounds, 2)] or [0])
        shift = fmean(sum_distances(saved, outputs) for outputs in rounds)
        # A minority of differing outputs could be noise, so it counts only for a noiseless model.
        if not drifted_count or shift <= 3 * noise or (noise and 2 * drifted_count <= len(saved)):
            return 0
        if round_count >= _MIN_ROUNDS and round_count * drifted_count >= _MIN_DIFFERING_OUTPUTS:
            break
    return drifted_count
