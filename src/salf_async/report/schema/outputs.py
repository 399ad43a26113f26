"""The JSON of the commands that do not print the report itself.

The types of `salf explain` are in `evaluation/explanation_schema.py`, beside their producers.
"""

from typing import Literal, final

from typing_extensions import TypedDict

from salf_async.errors import Status
from salf_async.report.schema.detectors import CleanMetrics
from salf_async.report.schema.metrics import FullPair
from salf_async.report.schema.names import LabelName, RunState
from salf_async.report.schema.report import CustomCurve, ItemSummary


class RuleResult(TypedDict):
    """The result of one `--require` rule."""

    rule: str
    """The rule, as it was given."""
    value: float | str | None
    """The value of its key."""
    limit: float | str
    """What the value was compared with."""
    holds: bool
    """Whether the comparison is true."""
    message: str
    """The value and the requirement, as a sentence."""


class DetectOutput(CleanMetrics):
    """The JSON of `salf detect` and `salf train`."""

    threshold: float
    """The detector's threshold."""
    split: str
    """The split that the metrics are computed on."""
    left_out: int
    """The number of rows that were excluded because the detector was trained on them."""
    notes: list[str]
    """The report's notes."""
    run: str
    """The run id."""
    out: str
    """The path of the scores file, or of the saved detector."""


class SelectOutput(TypedDict):
    """The JSON of `salf select`."""

    selector: str
    """The name of the selector."""
    pool: int
    """The number of candidate items."""
    labelled: int
    """The number of items that already have a label."""
    selected: int
    """The number of selected items."""
    ids: list[str]
    """Their ids."""
    out: str
    """The path of the file that lists them."""
    notes: list[str]
    """The report's notes."""
    run: str
    """The run id."""


class StudyPoint(TypedDict):
    """The results at one level of a study."""

    level: float
    """The share of flipped labels, or the number of dimensions."""
    seeds: list[dict[str, float | None]]
    """The metrics under each seed."""


class StudyResults(TypedDict):
    """The value of `salf study`."""

    noise: list[StudyPoint]
    """The results with label noise."""
    dimensions: list[StudyPoint]
    """The results with fewer dimensions."""


class StudyOutput(StudyResults):
    """The JSON of `salf study`."""

    curves: list[CustomCurve]
    """The report's curves."""


class VideoOutput(TypedDict):
    """The JSON of `salf video`."""

    videos: int
    """The number of videos."""
    silent: int
    """The number of videos without sound."""
    captions: int
    """The number of usable captions."""
    clips: int
    """The number of clips."""
    described: int
    """The number of clips with a description."""
    left_out: dict[str, str]
    """The reason why each excluded video was excluded."""
    paths: dict[str, dict[Status, int]]
    """The number of records, by augmentation and status."""
    records: int
    """The number of records that were generated."""
    out: str
    """The path of the records file."""
    run: str
    """The run id."""


class RunPair(FullPair):
    """One detector of the second run, with its counterpart in the first run as `before`."""

    probe: str
    """The probe, or `clean`."""
    detectors: list[str]
    """The detector's name in each run."""


class _ComparedRuns(TypedDict):
    first: str
    """The id of the first run."""
    second: str
    """The id of the second run."""
    pairs: list[RunPair]
    """The paired metrics, for each probe and detector that the runs share."""
    partial: bool
    """Whether either run is unfinished."""


@final
class EmptyRunComparison(_ComparedRuns):
    """A comparison in which a run has no evaluation set."""

    items: int
    """Always 0."""


@final
class PairedRunComparison(_ComparedRuns, ItemSummary):
    """A comparison of two runs' main evaluation sets. The counts are of the shared items."""


RunComparison = EmptyRunComparison | PairedRunComparison


class RunListing(TypedDict):
    """One row of `salf runs`."""

    id: str
    """The run id."""
    command: str
    """The command that started it."""
    subject: str
    """The names of its detectors and data."""
    created: str
    """When it was created, in ISO 8601."""
    usd: float | None
    """Its cost so far."""
    state: RunState | Literal["unreadable"]
    """Its state."""


FlipDirection = Literal["abstained", "to fake", "to real", "corrected", "false positive", "evaded"]


class PredictionFlip(TypedDict):
    """A prediction that one rewrite changed."""

    detector: str
    """The detector's name."""
    probe: str
    """The probe's name."""
    result: FlipDirection
    """The direction of the change."""


class FlippedItem(TypedDict):
    """One row of `salf show` without an item."""

    item: str
    """The item's id."""
    label: LabelName
    """Its true label."""
    flipped_by: str
    """The probes that changed a prediction on it, separated by commas."""
    flips: list[PredictionFlip]
    """Each changed prediction."""
