"""The re-query control: the attack success rate that a noisy target gives without rewriting."""

from contextlib import suppress

from salf_async.errors import ItemFailedError, Status
from salf_async.items import Item
from salf_async.probes.salf.trace import query_score
from salf_async.protocols import Outcome, TargetOracle
from salf_async.storage.records import RoundRecord


def count_scored_rewrites(item: Item, outcome: Outcome) -> int:
    """Return the number of distinct texts in `outcome` that differ from the text of `item`."""
    # A repeated text gets its cached verdict, so it is no additional attempt.
    texts = {record["text"] for record in outcome.rounds[1:] if record.get("text")}
    return len(texts - {item.text})


def get_last_score(outcome: Outcome) -> float:
    """Return P(fake) from the last round of `outcome` that the target scored."""
    return float([record["p_fake"] for record in outcome.rounds if "p_fake" in record][-1])


async def run_requery_control(
    item: Item, outcome: Outcome, target: TargetOracle, max_attempts: int
) -> Outcome:
    """Query `target` with the unchanged words of `item` until it predicts real.

    Each attempt appends one more space. Otherwise a cache, or a deterministic model at
    temperature 0, would repeat its first verdict, which never happens to a rewrite.

    Args:
        item: The original item.
        outcome: The probe's outcome for `item`. If it is a failure, so is the control's.
        target: The attacked detector.
        max_attempts: The maximum number of queries, which may be 0.
    """
    if outcome.status not in (Status.DONE, Status.GATE_FAILED):
        return Outcome(None, outcome.status, outcome.reason)
    padded_item, rounds = None, [RoundRecord(round=0, p_fake=outcome.rounds[0]["p_fake"])]
    with suppress(ItemFailedError):  # the grid records the abstention, as it does for a rewrite
        for attempt in range(1, max_attempts + 1):
            padded_item = item.derive(item.text + " " * attempt, "control")
            rounds.append(RoundRecord(round=attempt, p_fake=await query_score(padded_item, target)))
            if rounds[-1]["p_fake"] < target.threshold:
                break
    return Outcome(padded_item, queries=len(rounds), rounds=rounds)
