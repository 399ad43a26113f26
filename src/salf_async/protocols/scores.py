"""A detector's output for a sequence of items."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np

from salf_async.errors import Status
from salf_async.protocols.arrays import Floats, Ints

T = TypeVar("T")
CascadeStage = Literal["local", "llm", "fallback"]


@dataclass(frozen=True, slots=True)
class Scores:
    """A detector's output for a sequence of items. Each mapping is keyed by the item's index.

    Attributes:
        p_fake: The probability of fake, of shape (item_count,). An abstention is NaN.
        abstained: The reason for each abstention.
        holds_to: The certified radius of each prediction in token edits, of shape (item_count,).
            None if the detector gives no certificate.
        reasons: The judge's explanation of each verdict that has one.
        citations: The ids of the evidence documents that each verdict cites, if any.
        stages: The stage of a cascade that answered each item. "fallback" is a local answer to an
            escalated item on which the LLM stage abstained.
    """

    p_fake: Floats
    abstained: Mapping[int, Status] = field(default_factory=dict)
    holds_to: Ints | None = None
    reasons: Mapping[int, str] = field(default_factory=dict)
    citations: Mapping[int, Sequence[str]] = field(default_factory=dict)
    stages: Mapping[int, CascadeStage] = field(default_factory=dict)

    @staticmethod
    def create_abstentions(item_count: int) -> "Scores":
        """Return `item_count` abstentions with the status `NO_VERDICT`."""
        abstained = dict.fromkeys(range(item_count), Status.NO_VERDICT)
        return Scores(np.full(item_count, np.nan), abstained)

    @staticmethod
    def concatenate(parts: Sequence["Scores"]) -> "Scores":
        """Concatenate `parts` in order. If any has `holds_to`, the others get a radius of 0."""
        offsets = np.cumsum([0, *(len(part.p_fake) for part in parts)]).tolist()

        def merge_mappings(get_mapping: Callable[[Scores], Mapping[int, T]]) -> dict[int, T]:
            return {
                offset + index: value
                for offset, part in zip(offsets, parts, strict=False)
                for index, value in get_mapping(part).items()
            }

        radii = None
        if any(part.holds_to is not None for part in parts):
            radii = np.concatenate([part._get_radii() for part in parts])
        return Scores(
            np.concatenate([np.empty(0), *(part.p_fake for part in parts)]),
            merge_mappings(lambda part: part.abstained),
            radii,
            merge_mappings(lambda part: part.reasons),
            merge_mappings(lambda part: part.citations),
            merge_mappings(lambda part: part.stages),
        )

    def select_items(self, indexes: Sequence[int] | Ints) -> "Scores":
        """Return the scores of the items at `indexes`, which may repeat, in that order."""
        index_array = np.asarray(indexes, np.intp)

        def select_entries(mapping: Mapping[int, T]) -> dict[int, T]:
            pairs = enumerate(index_array.tolist() if mapping else ())
            return {new_index: mapping[index] for new_index, index in pairs if index in mapping}

        return Scores(
            self.p_fake[index_array],
            select_entries(self.abstained),
            None if self.holds_to is None else self.holds_to[index_array],
            select_entries(self.reasons),
            select_entries(self.citations),
            select_entries(self.stages),
        )

    def replace_items(self, indexes: Sequence[int] | Ints, replacements: "Scores") -> "Scores":
        """Return a copy in which the item at `indexes[i]` has the score `i` of `replacements`."""
        item_count = len(self.p_fake)
        sources = np.arange(item_count)
        sources[np.asarray(indexes, np.intp)] = item_count + np.arange(len(replacements.p_fake))
        return Scores.concatenate([self, replacements]).select_items(sources)

    def _get_radii(self) -> Ints:
        return np.zeros(len(self.p_fake), np.int64) if self.holds_to is None else self.holds_to
