"""The report."""

from typing import Literal

from typing_extensions import TypedDict

from salf_async.report.schema.comparisons import HardeningResult, RankedDetector
from salf_async.report.schema.detectors import (
    CertifiedMetrics,
    DetectorMetrics,
    ProbeSummary,
    WorstCaseMetrics,
)
from salf_async.report.schema.names import (
    DetectorName,
    EvaluationSetName,
    Finding,
    ProbeName,
    RunState,
)
from salf_async.storage.journal import CostSummary


class RunInfo(TypedDict):
    """The run that a report describes."""

    id: str
    """The run id."""
    command: str
    """The command that started it."""
    created: str
    """When it was created, in ISO 8601."""
    state: RunState
    """Its state. A killed run stays `running`."""
    seed: int
    """Its seed."""
    limit: int | None
    """Its `--limit`."""


class Subject(TypedDict):
    """What a report's answer is about."""

    cohort: str
    """The name of the evaluation set."""
    detector: str
    """The name of the detector."""


class WeaknessCount(TypedDict):
    """The successful attacks on the subject."""

    found: int
    """The number of correct predictions that flipped, net of controls."""
    usd_each: float | None
    """The run's cost for each of them, if the detector breaks."""


class PlaybookText(TypedDict):
    """A playbook that the run learned."""

    text: str
    """Its text."""
    synthetic: bool
    """Always true, because a model wrote it."""
    run: str
    """The run id."""


class CustomTable(TypedDict):
    """A table that a command recorded."""

    name: str
    """Its identifier."""
    title: str
    """Its title."""
    columns: list[str]
    """The column headings."""
    rows: list[list[str | float | None]]
    """The cells, row by row."""
    note: str
    """Its caption."""


class CustomCurve(TypedDict):
    """A line chart that a command recorded."""

    name: str
    """Its identifier."""
    title: str
    """Its title."""
    x_label: str
    """The label of the x axis."""
    y_label: str
    """The label of the y axis."""
    series: dict[str, list[list[float | None]]]
    """The points of each line, as `[x, y, low, high]`."""
    note: str
    """Its caption."""


class ItemSummary(TypedDict):
    """The source and the size of a set of items."""

    data: str
    """The name of the dataset."""
    split: str
    """The split."""
    items: int
    """The number of items."""
    fake: int
    """The number of fake items."""
    real: int
    """The number of real items."""
    unlabelled: int
    """The number of items without a label."""


class EvaluationSetMetrics(ItemSummary):
    """The results on one evaluation set, which the JSON calls a cohort."""

    layout: Literal["paper"] | None
    """`paper` under the paper's protocol."""
    compared: bool
    """Whether the detectors are to be ranked."""
    groups: int
    """The number of independent groups that the items form."""
    familiar: int
    """The number of items that are near-duplicates of training items."""
    left_out: int
    """The number of rows that were excluded because a detector was trained on them."""
    probes: dict[ProbeName, ProbeSummary]
    """What each probe generated."""
    detectors: dict[DetectorName, DetectorMetrics]
    """The results of each detector."""
    hardening: HardeningResult | None
    """The effect of hardening."""
    ranking: list[RankedDetector]
    """The ranked detectors, best first."""


class SubjectResults(TypedDict):
    """The subject's main results, which are repeated at the top of the report."""

    finding: Finding | None
    """The finding, or null if there was no probe. An unfinished run is always `inconclusive`."""
    worst_case: WorstCaseMetrics | None
    """The subject's worst case. If it also breaks under the free audit of `salf run`, this is the
    lower of the two."""
    proven: CertifiedMetrics | None
    """The subject's certified metrics."""
    weaknesses: WeaknessCount | None
    """The successful attacks."""
    not_tried: list[str]
    """The kinds of attack that the finding does not cover, and the planned probes that have no
    result."""
    ranking: list[RankedDetector]
    """The ranked detectors of `salf compare`, best first. It is empty until the run is finished."""


class RunResults(TypedDict):
    """Everything that was computed from a run's files."""

    format: int
    """The format version of the run's files."""
    run: RunInfo
    """The run."""
    partial: bool
    """Whether planned work is missing."""
    subject: Subject | None
    """What the answer is about, or null if no item was scored."""
    cohorts: dict[EvaluationSetName, EvaluationSetMetrics]
    """Each evaluation set, by name. The subject's comes first, and is usually `test`."""
    playbook: PlaybookText | None
    """The playbook that validation accepted."""
    rejected_playbook: PlaybookText | None
    """The playbook that validation rejected."""
    tables: list[CustomTable]
    """The tables that the command recorded."""
    curves: list[CustomCurve]
    """The curves that the command recorded."""
    cost: CostSummary
    """The content of [`cost.json`](cost.md)."""


class _Summary(TypedDict):
    answer: str
    """The result, in a few sentences."""
    next_step: str
    """A sentence that ends in the command to run next."""
    warnings: list[str]
    """Warnings, each given once."""
    notes: list[str]
    """Notes, each given once."""


class Report(_Summary, SubjectResults, RunResults):
    """The top level of `report.json`."""
