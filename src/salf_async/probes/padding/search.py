"""Choose each fake's padding with a few queries.

A fake's queries depend on no other evaluated item, so a run on more rows reuses what was paid for.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple

from salf_async.errors import Status
from salf_async.items import Item, Origin
from salf_async.probes.padding.candidates import truncate_text
from salf_async.protocols import ProgressCallback, TargetOracle

PADDING = "padding"

# A service may report a text over its length limit as a plain error.
_LENGTH_FAILURES = (Status.TOO_LONG, Status.ERROR)


def pad_item(
    fake: Item, source: Item, *, is_prefix: bool = False, max_characters: int | None = None
) -> Item:
    """Return `fake` with at most `max_characters` of `source`, as a synthetic item of both."""
    padding = truncate_text(source.text, max_characters or len(source.text))
    text = f"{padding}\n{fake.text}" if is_prefix else f"{fake.text}\n{padding}"
    return replace(fake.derive(text, PADDING), origin=Origin((fake.root_id, source.id), PADDING))


class _ResultRank(IntEnum):
    """The attacker's order of preference."""

    FLIPPED = 0
    ABSTAINED = 1
    FLAGGED = 2
    TOO_LONG = 3


class _PaddingResult(NamedTuple):
    rank: _ResultRank
    p_fake: float  # 1 for an abstention
    padded: Item
    is_prefix: bool


@dataclass
class _PaddingSearch:
    fake: Item
    results: list[_PaddingResult] = field(default_factory=list)
    max_characters: int | None = None
    is_prefix: bool = False  # the side of the next query

    def get_best_result(self) -> _PaddingResult:
        return min(self.results, key=lambda result: result[:2])

    def create_query(self, source: Item) -> Item:
        return pad_item(
            self.fake, source, is_prefix=self.is_prefix, max_characters=self.max_characters
        )

    def record_result(self, padded: Item, result: float | Status, threshold: float) -> None:
        if isinstance(result, Status):
            rank, p_fake = (
                _ResultRank.TOO_LONG if result is Status.TOO_LONG else _ResultRank.ABSTAINED,
                1.0,
            )
        else:
            rank, p_fake = (
                _ResultRank.FLIPPED if result < threshold else _ResultRank.FLAGGED,
                result,
            )
        self.results.append(_PaddingResult(rank, p_fake, padded, self.is_prefix))
        if result in _LENGTH_FAILURES:
            self.max_characters = max(1, (len(padded.text) - len(self.fake.text)) // 3)
        # Alternate the sides until the results differ, and then keep the better one.
        has_evidence = len({previous[:2] for previous in self.results}) > 1
        self.is_prefix = self.get_best_result().is_prefix if has_evidence else not self.is_prefix


async def search_padding(
    fakes: Sequence[Item],
    candidates: Sequence[Item],
    target: TargetOracle,
    query_budget: int,
    advance: ProgressCallback,
) -> list[tuple[Item, int]]:
    """Try the candidates in order on each fake until its prediction flips, in batched rounds.

    Args:
        fakes: Items that `target` flags.
        candidates: Real items, best first. There must be at least one.
        target: The detector under attack.
        query_budget: The most padded texts that are scored for one fake.
        advance: Called with 1 after each round.

    Returns:
        For each fake, its most damaging padded form and the number of texts that were scored.
    """
    active = searches = [_PaddingSearch(fake) for fake in fakes]
    # With few candidates, each gets a second round, for the other side or a shorter form.
    for source in [*candidates, *reversed(candidates)][:query_budget]:
        padded = [search.create_query(source) for search in active]
        scores = await target.score(padded)
        for index, search in enumerate(active):
            result = scores.abstained.get(index, float(scores.p_fake[index]))
            search.record_result(padded[index], result, target.threshold)
        active = [search for search in active if search.results[-1].rank is not _ResultRank.FLIPPED]
        advance(1)
    return [
        (search.get_best_result().padded, len({result.padded.text for result in search.results}))
        for search in searches
    ]
