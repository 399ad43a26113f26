"""The state of SALF's loop for one item: its rounds, its current text and the verdict on it."""

import math
from dataclasses import dataclass, field
from typing import cast

from salf_async.errors import ItemFailedError, Status
from salf_async.items import Item
from salf_async.protocols import Critique, Outcome, SupportsCritique, TargetOracle
from salf_async.storage.records import DebateRecord, RoundRecord

SALF_PROBE_NAME = "salf"


async def query_score(item: Item, target: TargetOracle) -> float:
    """Return P(fake) of `item` from `target`, or raise `ItemFailedError` if it abstains."""
    scores = await target.score([item])
    if math.isnan(p_fake := float(scores.p_fake[0])):
        status = scores.abstained.get(0, Status.NO_VERDICT)
        raise ItemFailedError(status, "the detector gave no verdict")
    return p_fake


@dataclass
class RewriteTrace:
    """The mutable state of the loop for one item.

    Attributes:
        item: The original item.
        rounds: A record for each round. Round 0 scores the original.
        rewrite: The last rewrite that passed the semantic constraint, unless it equals `item`.
        scored_texts: The texts on which the target has given a verdict.
        occlusion_query_count: The additional queries spent on attributions for the losses.
        p_fake: The target's score for `current_item`.
        is_flagged: Whether `p_fake` reaches the target's threshold.
        critique: The target's explanation of that score, if it gives one.
        is_scoring: Whether a failure at this point is an abstention of the target.
    """

    item: Item
    rounds: list[RoundRecord] = field(default_factory=lambda: [RoundRecord(round=0)])
    rewrite: Item | None = None
    scored_texts: set[str] = field(default_factory=set)
    occlusion_query_count: int = 0
    p_fake: float = 0.0
    is_flagged: bool = False
    critique: Critique | None = None
    is_scoring: bool = False

    @property
    def current_item(self) -> Item:
        """The last accepted rewrite, or else the original."""
        return self.rewrite or self.item

    @property
    def query_count(self) -> int:
        """The number of texts that the target has scored."""
        return len(self.scored_texts) + self.occlusion_query_count

    @property
    def objections(self) -> list[str]:
        """The semantic constraint's objection to each rejected attempt, in order."""
        attempts = (attempt for record in self.rounds for attempt in record.get("tries", ()))
        return [attempt["objection"] for attempt in attempts if attempt["objection"]]

    def start_round(self) -> RoundRecord:
        """Append the record of a new round, and return it."""
        self.rounds.append(RoundRecord(round=len(self.rounds)))
        return self.rounds[-1]

    def accept_rewrite(self, text: str) -> None:
        """Make `text` the current text."""
        self.rewrite = None if text == self.item.text else self.item.derive(text, SALF_PROBE_NAME)

    async def score_current_item(self, target: TargetOracle) -> None:
        """Record the verdict of `target` on `current_item`, or raise `ItemFailedError`."""
        record, self.is_scoring = self.rounds[-1], True
        if critic := target.get_capability(SupportsCritique):
            self.critique = await critic.get_critique(self.current_item)
            record["debate"] = cast(DebateRecord, self.critique.record)
        self.p_fake = record["p_fake"] = await query_score(self.current_item, target)
        self.scored_texts.add(self.current_item.text)
        self.is_flagged = self.p_fake >= target.threshold
        self.is_scoring = False

    def to_outcome(self) -> Outcome:
        """Return the loop's outcome, which is `GATE_FAILED` if every attempt was rejected."""
        if self.objections and not any(record.get("text") for record in self.rounds):
            reason = self.objections[-1]
            return Outcome(None, Status.GATE_FAILED, reason, self.query_count, (), self.rounds)
        return Outcome(self.rewrite, queries=self.query_count, rounds=self.rounds)

    def to_failed_outcome(self, error: ItemFailedError) -> Outcome:
        """Return the outcome of a loop that `error` interrupted."""
        if self.is_scoring and self.rewrite:  # the grid records the abstention on this rewrite
            return self.to_outcome()
        return Outcome(None, error.status, error.reason, self.query_count, (), self.rounds)
