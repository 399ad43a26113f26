"""The verdict on one text, as `detect`, `serve` and a loaded classifier report it."""

import math
from collections.abc import Iterator
from typing import Any

from salf_async.protocols import Scores

LABEL_NAMES = ("real", "fake")  # by label


def iter_verdict_rows(scores: Scores, threshold: float) -> Iterator[dict[str, Any]]:
    """Yield a row for each item of `scores`.

    Every row has `p_fake`, `verdict` and `holds_to`, which are all None for an abstention. It has
    `reason` and `citations` if a judge gave them. A cascade's row has `stage`, and always `reason`.

    Args:
        scores: The scores.
        threshold: The score from which the verdict is "fake".
    """
    radii = [None] * len(scores.p_fake) if scores.holds_to is None else scores.holds_to.tolist()
    for index, (p_fake, radius) in enumerate(zip(scores.p_fake.tolist(), radii, strict=True)):
        row: dict[str, Any]
        if math.isnan(p_fake) or index in scores.abstained:
            row = {"p_fake": None, "verdict": None, "holds_to": None}
        else:
            verdict = LABEL_NAMES[p_fake >= threshold]
            row = {"p_fake": p_fake, "verdict": verdict, "holds_to": radius}
        if index in scores.stages:
            row |= {"stage": scores.stages[index], "reason": None}
        if reason := scores.reasons.get(index):
            row["reason"] = reason
        if citations := scores.citations.get(index):
            row["citations"] = list(citations)
        yield row


def list_optional_columns(scores: Scores) -> list[str]:
    """Return those of the keys `stage`, `reason` and `citations` that a row of `scores` has."""
    is_present = {
        "stage": bool(scores.stages),
        "reason": bool(scores.stages) or any(scores.reasons.values()),
        "citations": any(scores.citations.values()),
    }
    return [column for column in is_present if is_present[column]]
