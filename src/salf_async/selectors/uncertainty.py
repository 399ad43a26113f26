"""The `uncertainty` selector."""

import heapq
from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
from pydantic import Field

from salf_async import settings
from salf_async.items import Item
from salf_async.protocols import Context, Detector, Floats
from salf_async.text.ngrams import NgramVectorizer

_GROUP_SIZE = 4096  # candidates are compared only within a group, so that the cost stays linear

_CandidateGroup = tuple[list[str], Floats, int]  # texts, their uncertainties, the number to select


class UncertaintySelector:
    """Selects representative items among those on which a detector is most uncertain."""

    class Options(settings.Options):
        # The candidates for each selected item. 1 selects the most uncertain items.
        candidates: int = Field(15, ge=1, le=1000)

    def __init__(self, context: Context, options: Options, detector: Detector) -> None:
        self._context = context
        self._candidates_per_item = options.candidates
        self._detector = detector

    async def select(self, pool: Sequence[Item], k: int, labelled: Sequence[Item]) -> list[int]:
        """Return the indexes in `pool` of `k` uncertain and diverse items, best first."""
        p_fake = (await self._detector.score(pool)).p_fake
        # An abstention says nothing about the item, so it is ranked last.
        uncertainty = np.nan_to_num(np.interp(p_fake, [0, self._detector.threshold, 1], [0, 1, 0]))
        # Break ties randomly, or a detector that scores only 0 and 1 would select the first rows.
        shuffled = np.random.default_rng(self._context.seed).permutation(len(pool))
        ranked = shuffled[np.argsort(-uncertainty[shuffled], kind="stable")]
        candidates = ranked[: self._candidates_per_item * k]

        group_count = -(-len(candidates) // _GROUP_SIZE)
        groups = [candidates[start::group_count] for start in range(group_count)]
        tasks = (
            (
                [pool[index].text for index in group],
                uncertainty[group],
                len(range(start, k, group_count)),
            )
            for start, group in enumerate(groups)
        )
        results = [result async for result in self._context.batches(_select_representatives, tasks)]
        selected = (group[result].tolist() for group, result in zip(groups, results, strict=True))
        return [index for index in chain.from_iterable(zip_longest(*selected)) if index is not None]


def _select_representatives(group: _CandidateGroup) -> list[int]:
    """Select by greedy facility location, weighted by uncertainty.

    Near-duplicates of a selected text add no gain, so one story cannot fill the batch.
    """
    texts, uncertainty, count = group
    if count >= len(texts):
        return list(range(len(texts)))
    vectors = NgramVectorizer.fit(texts).transform(texts)
    # The square root lets many loosely related items outweigh a few very similar ones.
    similarity = np.sqrt((vectors @ vectors.T).toarray())
    weights, coverage = uncertainty.astype(np.float32), np.zeros(len(texts), np.float32)
    # Gains only decrease, so a gain is recomputed only when its stale value is the highest.
    heap = sorted((-float(gain), index) for index, gain in enumerate(similarity @ weights))
    selected: list[int] = []
    while len(selected) < count:
        _, index = heapq.heappop(heap)
        entry = -float((similarity[index] - coverage).clip(0) @ weights), index
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            selected.append(index)
            coverage = np.maximum(coverage, similarity[index])
    return selected
