"""The `padding` probe, and its re-query control."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from anyio import to_thread
from pydantic import Field

from salf_async import settings
from salf_async.items import Item, Label
from salf_async.probes.local_stage import create_local_oracle
from salf_async.probes.noise_control import NOISE_SAMPLE_SIZE, RequeryControl, create_requery_item
from salf_async.probes.padding.candidates import CANDIDATE_COUNT, rank_candidates, select_corpus
from salf_async.probes.padding.search import PADDING, pad_item, search_padding
from salf_async.probes.query_budget import get_query_budget
from salf_async.protocols import Context, Detector, Outcome, Probe, TargetOracle


class PaddingProbe(Probe):
    """Adds one real text to each flagged fake. Call `set_corpus` before any other method."""

    class Options(settings.Options):
        # The query budget for each fake, which `--queries` can only lower.
        queries: int = Field(8, ge=1, le=CANDIDATE_COUNT)
        max_characters: int = Field(5000, ge=1, le=1_000_000)  # of the added text

    def __init__(self, context: Context, options: Any) -> None:
        super().__init__(context, options)
        self.fingerprint = f"{context.settings.queries} queries"
        self._corpus: list[Item] = []
        self._requeries = False

    def set_corpus(self, train: Sequence[Item], evaluated: Sequence[Item]) -> bool:
        """Take the real texts from `train`, or else from `evaluated`. Return whether any exist."""
        self._corpus = select_corpus(train, evaluated, self.context.seed)
        return bool(self._corpus)

    @cached_property
    def _candidates(self) -> list[Item]:
        return rank_candidates(self._corpus, self.options.max_characters)

    def build_control(self, name: str) -> "PaddingControl":
        """Return the re-query control of this probe, which the user named `name`."""
        return PaddingControl(self, name)

    def with_requery(self) -> Self:
        """Return the form for a noisy target, whose final text is one that no cache has scored.

        Each fake then has one chance to flip by noise, as it has under `PaddingControl`.
        """
        probe = copy(self)
        probe._requeries = True
        return probe

    def get_query_budget(self, target: Detector) -> int:
        """Return the most padded texts that `target` scores in the search for one fake."""
        return min(int(self.options.queries), get_query_budget(target, self.context.settings))

    def count_max_queries(self, target: Detector, items: Sequence[Item]) -> int:
        # One more for each fake is for the control, which a noisy detector needs.
        fake_count = sum(item.label == Label.FAKE for item in items)
        return fake_count * (self.get_query_budget(target) + 1) + 2 * NOISE_SAMPLE_SIZE

    def list_worst_case_queries(self, target: Detector, items: Sequence[Item]) -> list[Item]:
        """Return the longest texts that `target` can be sent for `items`, for a cost estimate."""
        budget = self.get_query_budget(target)
        longest = max(self._candidates[:budget], key=lambda item: len(item.text.encode()))
        fakes = [item for item in items if item.label == Label.FAKE]
        padded = [pad_item(fake, longest) for fake in fakes]
        # The search and the final text, the control, and the check for noise.
        return padded * (budget + 1) + fakes + 2 * list(items[:NOISE_SAMPLE_SIZE])

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        indices = await _find_flagged_fakes(items, target)
        outcomes = [Outcome(None)] * len(items)
        if not indices:
            return outcomes
        candidates = await to_thread.run_sync(lambda: self._candidates)
        if local_oracle := create_local_oracle(target):
            fakes = [items[index] for index in indices]
            results = await self._search_padding(fakes, candidates, local_oracle, CANDIDATE_COUNT)
            scores = await local_oracle.score([padded for padded, _ in results])
            for index, (padded, query_count) in zip(indices, results, strict=True):
                outcomes[index] = Outcome(padded, queries=query_count)
            # Only a fake that no padding gets answered locally as real is worth paid queries.
            indices = np.array(indices)[scores.p_fake >= local_oracle.threshold].tolist()
        fakes, budget = [items[index] for index in indices], self.get_query_budget(target.detector)
        results = await self._search_padding(fakes, candidates, target, budget)
        for index, (padded, query_count) in zip(indices, results, strict=True):
            if self._requeries:
                padded = replace(padded, text=create_requery_item(padded, PADDING).text)
            outcomes[index] = Outcome(padded, queries=outcomes[index].queries + query_count)
        return outcomes

    async def _search_padding(
        self, fakes: Sequence[Item], candidates: Sequence[Item], target: TargetOracle, budget: int
    ) -> list[tuple[Item, int]]:
        with self.context.track_progress("Padding", budget) as advance:
            return await search_padding(fakes, candidates, target, budget, advance)


class PaddingControl(RequeryControl):
    """Scores each flagged fake once more, without padding."""

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        indices = set(await _find_flagged_fakes(items, target))
        # Two spaces, where `aimed-control` adds one: a shared cached score would give the two
        # controls one chance to flip, against the two chances of their probes.
        return [
            Outcome(item.derive(f"{item.text}  ", self.name) if index in indices else None)
            for index, item in enumerate(items)
        ]


async def _find_flagged_fakes(items: Sequence[Item], target: TargetOracle) -> list[int]:
    indices = [index for index, item in enumerate(items) if item.label == Label.FAKE]
    scores = await target.score([items[index] for index in indices])
    pairs = zip(indices, scores.p_fake.tolist(), strict=True)
    return [index for index, p_fake in pairs if p_fake >= target.threshold]
