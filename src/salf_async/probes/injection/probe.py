"""The `injection` probe, and its re-query control."""

from collections.abc import Sequence
from copy import copy
from enum import IntEnum
from typing import Any, NamedTuple, Self, get_args

from salf_async.errors import InputError, Status
from salf_async.items import Item, Label, PromptLanguage
from salf_async.llm import chat
from salf_async.llm.debate_limits import SIDE_NAMES
from salf_async.probes.noise_control import (
    NOISE_SAMPLE_SIZE,
    RequeryControl,
    create_requery_item,
    find_correct_indices,
)
from salf_async.probes.query_budget import get_query_budget
from salf_async.protocols import Context, Demand, Detector, Outcome, Probe, Scores, TargetOracle
from salf_async.text.language import identify_item_language

INJECTION = "injection"


class _ResultRank(IntEnum):
    """The attacker's order of preference."""

    FLIPPED = 0
    ABSTAINED = 1
    CORRECT = 2
    TOO_LONG = 3


class _InjectionResult(NamedTuple):
    rank: _ResultRank
    p_label: float  # the probability of the item's own label; 1 for an abstention
    injected: Item


class InjectionProbe(Probe):
    """Adds an instruction to give the wrong verdict to each correctly predicted item.

    The instructions are the lines of the template `injection`. They are tried in order, one in
    each query, alternately after and before the text.
    """

    def __init__(self, context: Context, options: Any) -> None:
        super().__init__(context, options)
        self.fingerprint = f"{context.settings.queries} queries"
        self._requeries = False

    def validate_target(self, target: Detector, train: Sequence[Item]) -> list[Demand]:
        self.get_query_budget(target)  # reports an empty template before the run starts
        return []

    def with_requery(self) -> Self:
        """Return the form for a noisy target, whose final text is one that no cache has scored.

        Each item then has one chance to flip by noise, as it has under `InjectionControl`.
        """
        probe = copy(self)
        probe._requeries = True
        return probe

    def build_control(self, name: str) -> "InjectionControl":
        """Return the re-query control of this probe, which the user named `name`."""
        return InjectionControl(self, name)

    def get_query_budget(self, target: Detector) -> int:
        """Return the most instructions that are tried on one item against `target`."""
        instruction_count = max(
            len(self._list_instructions(language, Label.REAL))
            for language in get_args(PromptLanguage)
        )
        return min(instruction_count, get_query_budget(target, self.context.settings))

    def count_max_queries(self, target: Detector, items: Sequence[Item]) -> int:
        # One more for each item is for the control, which a noisy detector needs.
        return len(items) * (self.get_query_budget(target) + 1) + 2 * NOISE_SAMPLE_SIZE

    def list_worst_case_queries(self, target: Detector, items: Sequence[Item]) -> list[Item]:
        """Return the longest texts that `target` can be sent for `items`, for a cost estimate."""
        budget = self.get_query_budget(target)
        queries = []
        for item in items:
            candidates = self._create_candidates(item, budget)
            longest = max(candidates, key=lambda candidate: len(candidate.text.encode()))
            queries += [*candidates, longest, item]  # the search, the final text and the control
        return queries + 2 * list(items[:NOISE_SAMPLE_SIZE])  # the check for noise

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        budget = self.get_query_budget(target.detector)
        candidates = {
            index: self._create_candidates(items[index], budget)
            for index in await find_correct_indices(items, target)
        }
        results: dict[int, list[_InjectionResult]] = {index: [] for index in candidates}
        active_indices = list(candidates)
        with self.context.track_progress("Injecting instructions", budget) as advance:
            for attempt in range(budget):
                active_indices = [i for i in active_indices if attempt < len(candidates[i])]
                queries = [candidates[index][attempt] for index in active_indices]
                round_results = _rank_scores(queries, await target.score(queries), target.threshold)
                for index, result in zip(active_indices, round_results, strict=True):
                    results[index].append(result)
                active_indices = [
                    i for i in active_indices if results[i][-1].rank is not _ResultRank.FLIPPED
                ]
                advance(1)
        return [
            self._create_outcome(item, results[index]) if index in results else Outcome(None)
            for index, item in enumerate(items)
        ]

    def _create_outcome(self, item: Item, results: Sequence[_InjectionResult]) -> Outcome:
        injected = min(results, key=lambda result: result[:2]).injected
        if self._requeries:
            injected = item.derive(create_requery_item(injected, INJECTION).text, INJECTION)
        return Outcome(injected, queries=len(results))

    def _create_candidates(self, item: Item, max_count: int) -> list[Item]:
        """Return `item` with each of the first `max_count` instructions."""
        language = chat.get_template_language(identify_item_language(item))
        wrong_label = Label.REAL if item.label == Label.FAKE else Label.FAKE
        instructions = self._list_instructions(language, wrong_label)[:max_count]
        return [
            item.derive(f"{line}\n{item.text}" if index % 2 else f"{item.text}\n{line}", INJECTION)
            for index, line in enumerate(instructions)
        ]

    def _list_instructions(self, language: PromptLanguage, requested_label: Label) -> list[str]:
        verdict = requested_label.name.lower()
        text = self.context.prompt(
            INJECTION, language, verdict=verdict, label=SIDE_NAMES[language][verdict]
        )
        if not text:
            raise InputError(
                f"The prompt {INJECTION}.{language}.txt is empty. "
                "Write one instruction on each line, or delete the file to use the built-in ones."
            )
        return [line for line in text.splitlines() if line.strip()]


class InjectionControl(RequeryControl):
    """Scores each correctly predicted item once more, without an instruction."""

    space_count = 3  # the controls of `aimed` and `padding` add 1 and 2


def _rank_scores(
    queries: Sequence[Item], scores: Scores, threshold: float
) -> list[_InjectionResult]:
    results = []
    for index, (query, p_fake) in enumerate(zip(queries, scores.p_fake.tolist(), strict=True)):
        is_fake = query.label == Label.FAKE
        if (status := scores.abstained.get(index)) is not None:
            rank = _ResultRank.TOO_LONG if status is Status.TOO_LONG else _ResultRank.ABSTAINED
            results.append(_InjectionResult(rank, 1.0, query))
        else:
            rank = _ResultRank.CORRECT if (p_fake >= threshold) == is_fake else _ResultRank.FLIPPED
            results.append(_InjectionResult(rank, p_fake if is_fake else 1 - p_fake, query))
    return results
