"""The query interface between a probe and its target."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar, cast

import numpy as np
from xxhash import xxh3_128_intdigest

from salf_async.errors import Status
from salf_async.items import Item
from salf_async.protocols import Detector, Scores

T = TypeVar("T")
_CacheKey = tuple[str, int, tuple[str, ...]]


class QueryBudgetExceededError(Exception):
    """A batch would exceed the query budget, so none of it was sent."""


class Oracle:
    """The implementation of `TargetOracle`, which documents its members.

    Each distinct text is scored once, so a probe cannot exploit score noise by repeating a query.

    Args:
        detector: The target.
        query_budget: The maximum number of queries, or None for no limit.
    """

    def __init__(self, detector: Detector, query_budget: int | None = None) -> None:
        self.threshold = detector.threshold
        self.query_budget = query_budget
        self.query_count = 0
        self.query_counts_by_item: Counter[str] = Counter()
        self.detector = detector
        self._score_cache: dict[_CacheKey, float | Status] = {}
        # Only the scores with a reason, a citation or a stage, each as one row.
        self._annotated_scores: dict[_CacheKey, Scores] = {}

    def get_capability(self, capability: Callable[..., T], /) -> T | None:
        """Return the target as the protocol `capability`, or None if it does not implement it."""
        return cast(T, self.detector) if isinstance(self.detector, cast(type, capability)) else None

    def cache_scores(self, items: Sequence[Item], scores: Scores) -> None:
        """Add the known `scores` of `items` to the cache, without counting queries."""
        for index, (item, p_fake) in enumerate(zip(items, scores.p_fake.tolist(), strict=True)):
            self._score_cache[_get_cache_key(item)] = scores.abstained.get(index, p_fake)
        for index in {*scores.reasons, *scores.citations, *scores.stages}:
            self._annotated_scores[_get_cache_key(items[index])] = scores.select_items([index])

    def count_queries(self, items: Sequence[Item]) -> None:
        """Count one query for each of `items`, or raise `QueryBudgetExceededError`."""
        if self.query_budget is not None and self.query_count + len(items) > self.query_budget:
            raise QueryBudgetExceededError
        self.query_count += len(items)
        self.query_counts_by_item.update(item.root_id for item in items)

    async def score(self, items: Sequence[Item]) -> Scores:
        """Score `items`, with one call to the target for the texts that it has not scored yet.

        Raises:
            QueryBudgetExceededError: If the new texts would exceed `query_budget`.
        """
        keys = [_get_cache_key(item) for item in items]
        misses = (
            pair for pair in zip(keys, items, strict=True) if pair[0] not in self._score_cache
        )
        if new_items := list(dict(misses).values()):
            self.count_queries(new_items)
            self.cache_scores(new_items, await self.detector.score(new_items))
        results = [self._score_cache[key] for key in keys]
        abstained = {i: result for i, result in enumerate(results) if isinstance(result, Status)}
        p_fake = np.array([np.nan if isinstance(result, Status) else result for result in results])
        scores = Scores(p_fake, abstained)
        if indexes := [index for index, key in enumerate(keys) if key in self._annotated_scores]:
            rows = Scores.concatenate([self._annotated_scores[keys[index]] for index in indexes])
            return replace(scores.replace_items(indexes, rows), holds_to=None)
        return scores


def _get_cache_key(item: Item) -> _CacheKey:
    # A detector may read more than the text, such as the repost tree, so the key includes the
    # item. An attack queries about a hundred variants of each text, so only a digest is kept.
    return item.root_id, xxh3_128_intdigest(item.text.encode("utf-8", "surrogatepass")), item.clips
