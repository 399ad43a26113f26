"""Hardening and rankings.

In the `--json` of `salf harden`, `worst_case` is the hardened detector's own, paired with its clean
metrics. The pair of both detectors' worst cases is `cohorts.test.hardening.worst_case`.
"""

from typing_extensions import TypedDict

from salf_async.report.schema.detectors import CertifiedMetrics
from salf_async.report.schema.metrics import BriefMetrics, Coverage, FullPair, NetPair
from salf_async.report.schema.names import (
    BriefMetricName,
    Finding,
    HardeningEffect,
    Interval,
    ProbeName,
)


class HardeningPair(FullPair, Coverage):
    """The hardened detector's metrics, with the base detector's as `before`."""

    planned: int
    """The number of planned rows."""
    net: NetPair | None
    """The pair with the hardened detector's control."""


class HardeningProbePair(HardeningPair):
    """The two detectors under one probe."""

    trained_on: bool | None
    """Whether the hardened detector was trained on this probe's rewrites."""
    before_under: str
    """The probe that the base detector faced."""


class HardeningLoss(TypedDict):
    """A metric that hardening made significantly worse."""

    texts: str
    """Where: `originals`, `worst case`, or the name of a probe."""
    measure: BriefMetricName
    """The metric."""
    before: float | None
    """Its value for the base detector."""
    after: float | None
    """Its value for the hardened detector."""
    change: float | None
    """After minus before."""
    interval: Interval
    """The confidence interval of `change`, corrected for the number of tests."""


class HardeningResult(TypedDict):
    """A hardened detector, compared with the base detector."""

    before: str
    """The name of the base detector."""
    after: str
    """The name of the hardened detector."""
    control: str | None
    """The name of the hardened detector's control."""
    measure: BriefMetricName
    """The metric that `effect` is judged by."""
    fresh: bool
    """Whether every attack on the base detector was repeated as an adaptive attack on the hardened
    one, and finished."""
    equal_budgets: bool
    """Whether the searches against the two detectors had the same query budget."""
    losses: list[HardeningLoss]
    """Each significant loss."""
    clean: HardeningPair | None
    """The pair on the original texts."""
    worst_case: HardeningPair | None
    """The pair of worst cases, or null until the run is finished."""
    probes: dict[ProbeName, HardeningProbePair]
    """The pair under each probe."""
    effect: HardeningEffect
    """The overall effect."""


class RankingGap(TypedDict):
    """The difference in the ranked metric from a higher-ranked detector."""

    change: float | None
    """This detector's value minus the other's."""
    interval: Interval | None
    """The confidence interval of `change`, corrected for the number of pairs of detectors."""
    chance: bool
    """Whether chance could explain the difference."""


class DetectorScorecard(TypedDict):
    """The part of a ranking's row that depends on that detector alone."""

    detector: str
    """The detector's name."""
    threshold: float
    """Its threshold."""
    finding: Finding | None
    """Its finding."""
    skilled: bool
    """Whether it is significantly better than chance on the clean items."""
    measure: BriefMetricName
    """The metric that the detectors are ranked by."""
    clean: BriefMetrics
    """Its metrics on the original texts."""
    worst_case: BriefMetrics
    """Its worst-case metrics."""
    proven: CertifiedMetrics | None
    """Its certified metrics."""
    coverage: float | None
    """The share of its items that have a prediction under every probe."""
    query_budget: int | None
    """The most queries that a search could make for one item."""
    items_per_second: float | None
    """Its throughput on the original texts."""
    usd_per_1000: float | None
    """The cost of scoring 1,000 original texts."""


class RankedDetector(DetectorScorecard):
    """One row of the ranking of `salf compare`."""

    rank: int
    """Its rank, from 1."""
    less_searched_than: list[str]
    """The lower-ranked detectors that faced more queries or more probes."""
    behind_best: RankingGap | None
    """The difference from the first row."""
    behind_previous: RankingGap | None
    """The difference from the row above."""
