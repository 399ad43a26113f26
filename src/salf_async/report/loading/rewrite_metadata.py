"""The metadata of rewrites, without their texts: edits, scores by round, and gate failures."""

from collections import Counter
from sys import intern
from typing import NamedTuple

from salf_async.errors import Status
from salf_async.storage.records import RewriteRecord, RoundRecord

_UNRECORDED_REASON = "not recorded"


class EditSummary(NamedTuple):
    """The part of an edit that the metrics need."""

    kind: str
    token: str
    is_added: bool  # whether `token` is the new token, and not the altered or dropped one


class RewriteMetadata:
    """The metadata of one probe's rewrites.

    Attributes:
        edits: The edits, by the hash of the item's id.
        round_scores: The number and the P(fake) of each scored round, by the same hash.
        gate_failures: The number of rejected attempts, by reason.
    """

    def __init__(self) -> None:
        self.edits: dict[int, tuple[EditSummary, ...]] = {}
        self.round_scores: dict[int, list[tuple[int, float]]] = {}
        self.gate_failures: Counter[str] = Counter()

    def add_rewrite(self, id_hash: int, rewrite: RewriteRecord) -> None:
        """Add the metadata of `rewrite`, whose item's id hashes to `id_hash`."""
        if edits := rewrite.get("edits"):
            self.edits[id_hash] = tuple(
                _summarize_edit(kind, old, new) for kind, _, _, old, new in edits
            )
        rounds = rewrite.get("rounds", [])
        scores = [(record["round"], _get_round_score(record)) for record in rounds]
        if round_scores := [(number, p_fake) for number, p_fake in scores if p_fake is not None]:
            self.round_scores[id_hash] = round_scores
        attempts = (attempt for record in rounds for attempt in record.get("tries", ()))
        rejected_attempts = [attempt for attempt in attempts if attempt["objection"]]
        for attempt in rejected_attempts:
            reasons = (attempt.get("kinds") or _UNRECORDED_REASON).split(",")
            self.gate_failures.update(map(str.strip, reasons))
        if not rejected_attempts and rewrite["status"] == Status.GATE_FAILED:
            self.gate_failures[_UNRECORDED_REASON] += 1


def _get_round_score(record: RoundRecord) -> float | None:
    return record["debate"].get("p_fake") if "debate" in record else record.get("p_fake")


def _summarize_edit(kind: str, old_text: str, new_text: str) -> EditSummary:
    is_added = not old_text.strip() or kind == "swapped"
    return EditSummary(intern(kind), intern((new_text if is_added else old_text).strip()), is_added)
