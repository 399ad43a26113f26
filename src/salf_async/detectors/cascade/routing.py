"""The rule that decides which items the local stage answers, and what that rule certifies."""

import math

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from salf_async.detectors.certified.detector import SumAnalysis
from salf_async.protocols import Floats, Ints

BoolArray = NDArray[np.bool_]


class Routing(BaseModel, frozen=True, strict=True, allow_inf_nan=False):
    """When an item is escalated to the LLM stage. The defaults escalate nothing.

    Attributes:
        real_radius: A prediction of real is escalated unless its certified radius, before rounding
            down, exceeds this. 0 disables the check.
        fake_radius: The same for a prediction of fake.
        passage_limit: An item that the local stage predicts as real is escalated if the weights of
            one of its passages sum to at least this. None disables the check.
    """

    real_radius: float = Field(0.0, ge=0)
    fake_radius: float = Field(0.0, ge=0)
    passage_limit: float | None = None

    @property
    def can_escalate(self) -> bool:
        """Whether any text can reach the LLM stage."""
        return bool(self.real_radius or self.fake_radius) or self.passage_limit is not None

    def compute_margins(self, analysis: SumAnalysis) -> Floats:
        """Return the margins that `SupportsLocalStage` describes, in edits."""
        return np.column_stack(self._compute_label_margins(analysis))

    def _compute_label_margins(self, analysis: SumAnalysis) -> tuple[Floats, Floats]:
        sums, reserves = analysis.sums, analysis.reserves
        totals = sums + analysis.base_terms
        real_margins = -sums - reserves - self.real_radius if self.real_radius else -totals
        if self.fake_radius:
            fake_margins = sums - reserves - self.fake_radius
        else:  # a total of exactly 0 is flagged, so its margin must be positive
            fake_margins = np.nextafter(totals, np.inf)
        return np.minimum(real_margins, self.compute_passage_margins(analysis)), fake_margins

    def compute_passage_margins(self, analysis: SumAnalysis) -> Floats:
        """Return how far each item's most suspicious passage is below `passage_limit`."""
        limit = math.inf if self.passage_limit is None else self.passage_limit
        return limit - analysis.passage_sums

    def find_escalated(self, analysis: SumAnalysis) -> BoolArray:
        """Return whether each item is sent to the LLM stage."""
        return np.asarray(np.maximum(*self._compute_label_margins(analysis)) <= 0)

    def compute_certified_radii(self, analysis: SumAnalysis) -> Ints:
        """Return the number of edits that can neither change nor escalate each prediction.

        Nothing is certified about the LLM stage, so the radius of an escalated item is 0.
        """
        radii = analysis.radii
        if not self.can_escalate:
            return radii
        if not analysis.has_fixed_reserves:  # an edit can raise a reserve, and force an escalation
            return np.zeros_like(radii)
        sums, reserves = analysis.sums, analysis.reserves
        real_margins = np.minimum(
            -sums - reserves - self.real_radius, self.compute_passage_margins(analysis)
        )
        margins = np.maximum(real_margins, sums - reserves - self.fake_radius)
        return np.asarray(np.minimum(radii, (np.ceil(margins) - 1).clip(0).astype(np.int64)))
