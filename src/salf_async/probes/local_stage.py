"""Free queries to the local stage of a target that sends only some items to an LLM."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from salf_async.items import Item, Label
from salf_async.logit import to_probability
from salf_async.oracle import Oracle
from salf_async.protocols import Scores, SupportsLocalStage, TargetOracle

_MARGIN_PER_LOGIT = 32  # keeps the score of a long text from rounding to 0 or 1


class _WrongLocalAnswerScorer:
    """A detector that is wrong on a labelled item exactly if the local stage answers it wrongly.

    An escalated item therefore counts as correct, and a search has no reason to stop at one.
    """

    threshold = 0.5

    def __init__(self, detector: SupportsLocalStage) -> None:
        self._detector = detector

    async def score(self, items: Sequence[Item]) -> Scores:
        margins = await self._detector.compute_local_margins(items)
        is_fake = np.array([item.label == Label.FAKE for item in items], bool)
        fake_margins = np.where(is_fake, -margins[:, Label.REAL], margins[:, Label.FAKE])
        return Scores(to_probability(fake_margins / _MARGIN_PER_LOGIT))


def create_local_oracle(target: TargetOracle) -> TargetOracle | None:
    """Return a free oracle that flips only on a wrong local answer of `target`, if it has any."""
    detector = target.get_capability(SupportsLocalStage)
    return None if detector is None else Oracle(_WrongLocalAnswerScorer(detector))


async def find_local_answers(target: TargetOracle, items: Sequence[Item]) -> NDArray[np.bool_]:
    """Return whether a local stage of `target` answers each of `items`, with no paid call."""
    if (detector := target.get_capability(SupportsLocalStage)) is None:
        return np.zeros(len(items), bool)
    return np.asarray(((await detector.compute_local_margins(items)) > 0).any(axis=1))
