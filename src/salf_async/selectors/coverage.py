"""The `coverage` selector (Silva et al. 2021)."""

from collections.abc import Sequence

import numpy as np
from anyio import to_thread
from pydantic import Field

from salf_async import settings
from salf_async.items import Item
from salf_async.protocols import Context
from salf_async.text.domains import compute_domain_memberships

# The paper scales these by the square root of 3, which changes no sign and so no bucket.
_SPARSE_SIGNS = (1, 0, 0, 0, 0, -1)
_MIN_CANDIDATE_LIMIT = 50_000
_TARGET_PASS_COUNT = 50


class CoverageSelector:
    """Hashes items by their domain memberships with random hyperplanes, and samples each bucket."""

    class Options(settings.Options):
        h: int = Field(10, ge=1, le=62)  # the number of hash functions

    def __init__(self, context: Context, options: Options) -> None:
        self._seed = context.seed
        self._hash_count = options.h

    async def select(self, pool: Sequence[Item], k: int, labelled: Sequence[Item]) -> list[int]:
        """Return the indexes in `pool` of up to `k` items that cover its domains."""
        return await to_thread.run_sync(
            self._sample_buckets, pool, min(k, len(pool)), len(labelled)
        )

    def _sample_buckets(self, pool: Sequence[Item], count: int, labelled_count: int) -> list[int]:
        rng = np.random.default_rng([self._seed, labelled_count])  # new hashes for each round
        remaining = rng.permutation(len(pool))[: max(_MIN_CANDIDATE_LIMIT, 10 * count)]
        memberships = compute_domain_memberships(
            [pool[index] for index in remaining], self._seed, use_words=True, use_users=True
        )
        selected: list[int] = []
        while len(selected) < count:
            hyperplanes = rng.choice(_SPARSE_SIGNS, (memberships.shape[1], self._hash_count))
            buckets = (memberships @ hyperplanes > 0) @ (1 << np.arange(self._hash_count))
            order = np.argsort(buckets, kind="stable")
            bucket_ranks = np.arange(len(order)) - np.searchsorted(buckets[order], buckets[order])
            # Take one item from each bucket, or more if few buckets would require many passes.
            bucket_quota = count / (_TARGET_PASS_COUNT * np.sum(bucket_ranks == 0))
            sampled = np.sort(order[bucket_ranks < bucket_quota])
            selected += remaining[sampled].tolist()
            remaining = np.delete(remaining, sampled)
            memberships = np.delete(memberships, sampled, axis=0)
        return selected[:count]
