"""Stored scores that are requested again, to detect a change in an external detector."""

import itertools
from collections.abc import Awaitable, Callable, Sequence

import numpy as np

from salf_async.errors import ModelChangedError
from salf_async.protocols import Context, Floats
from salf_async.runtime.drift import count_drifted

_SCORE_TOLERANCE = 1e-3  # the difference that another batch or processor may cause


class ScoreCanaries:
    """A sample of a detector's scores, stored with the run.

    Args:
        context: Stores the sample.
        fingerprint: Identifies the detector in the storage keys.
        set_size: The maximum number of texts in one set, spread from low scores to high.
        set_count: The number of sets. Each of the first calls to `record_scores` adds one.
    """

    def __init__(
        self, context: Context, fingerprint: str, *, set_size: int, set_count: int
    ) -> None:
        self._context, self._set_size = context, set_size
        self._keys = [f"canaries/{fingerprint}/{set_index}" for set_index in range(set_count)]
        self._is_full = False

    def record_scores(self, texts: Sequence[str], p_fake: Floats) -> None:
        """Store a set sampled from `texts` and their scores `p_fake`, unless all sets exist."""
        if self._is_full or not (scored_count := int(np.isfinite(p_fake).sum())):
            return
        if key := next(
            (key for key in self._keys if self._context.get_memoized(key) is None), None
        ):
            ranks = np.unique(np.linspace(0, scored_count - 1, self._set_size).round().astype(int))
            indexes = np.argsort(p_fake, kind="stable")[ranks].tolist()
            self._context.set_memoized(
                key, [(texts[index], p_fake.item(index)) for index in indexes]
            )
        self._is_full = key is None

    async def verify_scores(
        self, name: str, fetch_scores: Callable[[list[str]], Awaitable[Floats]]
    ) -> None:
        """Score the stored texts again, and compare the results with the stored scores.

        Args:
            name: The detector's name in the error message.
            fetch_scores: Calls the live detector, bypassing caches. It returns NaN for an
                abstention.

        Raises:
            ModelChangedError: If the scores have drifted.
        """
        stored_scores = dict(
            itertools.chain(*(self._context.get_memoized(key) or () for key in self._keys))
        )

        async def fetch_live_scores() -> list[float]:
            return list((await fetch_scores(list(stored_scores))).tolist())

        if stored_scores and (
            drifted_count := await count_drifted(
                list(stored_scores.values()), fetch_live_scores, _compute_score_difference
            )
        ):
            raise ModelChangedError(
                f"{name} has changed since this run saved its scores: "
                f"{drifted_count} of {len(stored_scores)} texts now score differently."
            )


def _compute_score_difference(first: float, second: float) -> float:
    return difference if (difference := abs(first - second)) > _SCORE_TOLERANCE else 0.0
