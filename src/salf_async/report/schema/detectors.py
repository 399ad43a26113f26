"""Probes and detectors.

Under `clean` and `probes.NAME`, the metrics omit abstentions, and each slice, `unfamiliar` and
`passed_only` has its own `abstentions_as_errors`, as has `clean.at_prevalence`. Every other metric
counts an abstention as an error: those of `worst_case`, `proven`, `by_edits`, `flips`, `harm`,
`net`, a hardening and a ranking.
"""

from typing import Literal

from typing_extensions import TypedDict

from salf_async.report.schema.metrics import (
    Abstentions,
    AnsweredBasicMetrics,
    AnsweredBasicPair,
    AnsweredBriefMetrics,
    AnsweredBriefPair,
    AnsweredFullPair,
    AnsweredPrevalenceMetrics,
    BasicPair,
    BriefMetrics,
    BriefPair,
    FullEstimates,
    FullMetrics,
    FullPair,
    FullPairEstimates,
    NetPair,
    OutcomeCounts,
    PrevalenceMetrics,
    Slices,
)
from salf_async.report.schema.names import (
    ClassName,
    Finding,
    Interval,
    LabelName,
    ProbeFinding,
    ProbeName,
)
from salf_async.storage.journal import CostRow


class RoundEvasion(TypedDict):
    """The evasions up to one round of an iterative attack."""

    round: int
    """The round, from 1."""
    fakes: int
    """The number of fake items that were flagged before the attack."""
    evaded: int
    """The number of those that have evaded the detector so far."""
    share: float | None
    """Their share."""
    control: float | None
    """That share under the probe's control."""


class ProbeSummary(OutcomeCounts):
    """What one probe generated, whichever detector scored it. The outcomes are its rewrites'."""

    against: str | None
    """The detector that it attacked."""
    gated: bool
    """Whether its rewrites had to pass the meaning gate."""
    control_of: str | None
    """The probe of which this one is only the control."""
    afresh: str | None
    """The probe that this one repeats as an adaptive attack on the hardened detector."""
    edits: int | None
    """The edit budget for one item."""
    query_budget: int | None
    """The most queries that its search could make for one item."""
    light: bool
    """Whether the query budget was reduced because queries cost money."""
    gate_pass_rate: float | None
    """The share of its rewrites that passed the meaning gate."""
    gate_failures: dict[str, int]
    """The number of rejected attempts, by reason. One attempt may have several reasons."""
    by_round: list[RoundEvasion]
    """The evasions after each round."""
    changed: int | None
    """The number of texts that it changed, or null if the run stored no rewrites."""
    queries: int
    """The number of texts that it had the detector score."""
    cost: CostRow | None
    """The cost of the stage with its name. SALF's calls are spread over several stages, so see
    `cost.by_stage` for those."""


class FlipCounts(TypedDict):
    """The predictions that changed, among the rows with one true label."""

    items: int
    """The number of rows."""
    to_real: int
    """The number that changed from fake to real."""
    to_fake: int
    """The number that changed from real to fake."""


class ClassHarm(TypedDict):
    """The harm to one class under one probe."""

    items: int
    """The number of rows that the detector was asked to score."""
    right: int
    """The number of those that it predicted correctly before the attack."""
    tried: int
    """The number of those correct ones that the probe changed or searched."""
    turned: int
    """The number of correct predictions that flipped."""
    turned_share: float | None
    """The attack success rate: `turned` divided by `right`."""
    abstained: int
    """The number of rewrites on which the detector abstained, although it scored the originals."""
    righted: int
    """The number of wrong predictions that became correct."""
    unscored: float
    """The share of the planned rows that have no prediction."""
    refused: float
    """The share of the planned rows that failed the meaning gate."""
    before: float | None
    """The recall (fake class) or the false-positive rate (real class) on the clean items."""
    after: float | None
    """That rate under the probe."""
    control: float | None
    """That rate under the probe's control."""
    loss: float | None
    """The increase in the class's error rate, net of any control."""
    interval: Interval | None
    """The 95% confidence interval of `loss`."""
    p_value: float
    """The p-value of `loss`, corrected for the number of tests."""
    finding: ProbeFinding
    """The finding for this class and probe. It is `untested` if too few texts were changed."""


class WorstClassHarm(ClassHarm):
    """The harm to one class under its worst probe."""

    probe: str
    """The name of that probe."""


class Evidence(TypedDict):
    """What a detector's finding rests on."""

    probes: int
    """The number of probes."""
    tests: int
    """The number of tests that the p-values are corrected for."""
    margin: float
    """The loss that `no harm found` rules out."""
    skilled: bool
    """Whether the detector is significantly better than chance on the clean items."""
    doubts: list[str]
    """Sentences that say why the finding is inconclusive."""
    idle: list[str]
    """The probes that changed too few texts to be evidence."""
    spared: list[ClassName]
    """The classes that no probe changed."""
    fake: WorstClassHarm | None
    """The harm to the fake class."""
    real: WorstClassHarm | None
    """The harm to the real class."""


class RoutingMetrics(TypedDict):
    """Which stage of a cascade answered. Both keys are null for any other detector.

    In a worst case, an item counts if its original or its rewrite by any probe does.
    """

    escalation_rate: float | None
    """The share of the scored rows that were sent to the LLM stage."""
    fallback_rate: float | None
    """The share that were sent there and answered locally, because the LLM stage abstained."""


class CleanMetrics(
    FullMetrics,
    OutcomeCounts,
    RoutingMetrics,
    Abstentions[FullEstimates],
    Slices[AnsweredBasicMetrics, AnsweredBriefMetrics],
):
    """A detector's metrics on the original texts."""

    unfamiliar: AnsweredBriefMetrics | None
    """The metrics on the items that are no near-duplicates of training items, or null if no item
    is one."""
    at_prevalence: AnsweredPrevalenceMetrics | None
    """The metrics at the `--prevalence` that was given."""


class ProbeMetrics(
    ProbeSummary,
    FullPair,
    RoutingMetrics,
    Abstentions[FullPairEstimates],
    Slices[AnsweredBasicPair, AnsweredBriefPair],
):
    """A detector's metrics under one probe, paired with those on the original texts."""

    flips: dict[LabelName, FlipCounts]
    """The predictions that changed, by true label."""
    passed_only: AnsweredFullPair | None
    """The pair without the rows that failed the meaning gate, if the probe has one."""
    finding: ProbeFinding | None
    """The most severe finding in `harm`, or null for a control."""
    harm: dict[ClassName, ClassHarm | None] | None
    """The harm to each class, or null for a control."""
    net: NetPair | None
    """The pair with the probe's control, if it has one."""


class WorstCaseMetrics(FullPair, OutcomeCounts, RoutingMetrics, Slices[BasicPair, BriefPair]):
    """A detector's worst case over all probes, paired with its metrics on the original texts.

    Where there are controls, `net` and `weaknesses` count only the probes that have one.
    """

    abstained: int
    """The number of abstentions."""
    unfamiliar: BriefPair | None
    """The pair on the items that are no near-duplicates of training items, or null if no item is
    one."""
    at_prevalence: PrevalenceMetrics | None
    """The metrics at the `--prevalence` that was given."""
    abstentions_as_errors: FullPairEstimates | None
    """Always null, because the worst case itself counts abstentions as errors."""
    threshold: float
    """The detector's threshold."""
    split: str
    """The split that the items are from."""
    left_out: int
    """The number of rows that were excluded because a detector was trained on them."""
    probes: list[str]
    """The probes that it is taken over."""
    light: bool
    """Whether any of those probes was `light`."""
    flips: dict[LabelName, FlipCounts]
    """The predictions that changed, by true label."""
    turned: dict[Literal["fake", "real", "all"], float | None]
    """The attack success rate: the share of correct predictions that flipped."""
    weaknesses: int
    """The number of correct predictions that flipped, net of controls."""
    control: BriefMetrics | None
    """The worst case over the controls."""
    net: BriefPair | None
    """The pair whose `before` is that worst case. If the controls cover only a sample, `change` is
    the probes' change minus the controls' change on that sample."""


class CertifiedMetrics(BriefMetrics):
    """Metrics in which a prediction is an error unless it is certified against `edits` edits.

    So `accuracy` is the certified accuracy. A certificate covers token edits only, so it may exceed
    a worst case that includes `padding`.
    """

    edits: int
    """The certified radius, in token edits."""


class EditBudgetMetrics(TypedDict):
    """The metrics at one edit budget. They are not net of a control."""

    edits: int
    """The edit budget, from 0."""
    audited: BriefMetrics | None
    """The metrics under the audits."""
    proven: BriefMetrics | None
    """The certified metrics."""


class EditKindCounts(TypedDict):
    """The flips that one kind of edit caused. A flip counts for the item's last edit."""

    kind: str
    """The kind of edit."""
    edits: int
    """The number of such edits in flipped items."""
    turned: int
    """The number of items that it flipped."""
    share: float
    """Their share of all flipped items."""
    fake: int
    """The number of those that are fake."""
    real: int
    """The number of those that are real."""


class TokenFlipCount(TypedDict):
    """A token that was edited in flipped items."""

    token: str
    """The token."""
    label: LabelName
    """The true label of those items."""
    how: Literal["added", "changed"]
    """How the token was edited."""
    turned: int
    """The number of those items."""


class Conclusion(TypedDict):
    """Whether a detector breaks."""

    finding: Finding | None
    """The finding, or null if there was no probe."""
    evidence: Evidence | None
    """What the finding rests on."""


class EditMetrics(TypedDict):
    """A detector's robustness to token edits."""

    proven: CertifiedMetrics | None
    """The certified metrics at the full edit budget, if the detector gives certificates."""
    by_edits: list[EditBudgetMetrics]
    """The metrics at each edit budget."""
    damage: list[EditKindCounts]
    """The flips by kind of edit, most first."""
    leans_on: list[TokenFlipCount]
    """Up to 20 tokens whose edits flipped the most items."""


class DetectorMetrics(Conclusion, EditMetrics):
    """The results of one detector on one evaluation set."""

    threshold: float
    """The score from which an item is predicted fake."""
    left_out: int
    """The number of rows excluded from its metrics because a detector was trained on them."""
    not_run: list[str]
    """The probes that were planned for it and have no result."""
    clean: CleanMetrics
    """The metrics on the original texts."""
    worst_case: WorstCaseMetrics | None
    """The worst case over all probes."""
    probes: dict[ProbeName, ProbeMetrics]
    """The metrics under each probe."""
