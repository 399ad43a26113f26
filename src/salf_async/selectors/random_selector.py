"""The `random` selector."""

from collections.abc import Sequence

import numpy as np

from salf_async import settings
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item
from salf_async.protocols import Context


class RandomSelector:
    """Samples uniformly. It is the baseline, and the only selector that gives unbiased metrics."""

    Options = settings.Options

    def __init__(self, context: Context, options: settings.Options) -> None:
        self._seed = context.seed

    async def select(self, pool: Sequence[Item], k: int, labelled: Sequence[Item]) -> list[int]:
        """Return the indexes in `pool` of the `k` items with the lowest seeded hashes."""
        hashes = np.fromiter(
            (compute_stable_hash("select", self._seed, item.stable_id) for item in pool), np.uint64
        )
        return [int(index) for index in np.argsort(hashes)[:k]]
