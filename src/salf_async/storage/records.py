"""The records of `results.jsonl`. Every command writes these, and the report reads only these.

The key `cohort` is the name of an evaluation set.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NotRequired, TypedDict, cast

import numpy as np

from salf_async.errors import Status
from salf_async.items import Item, Origin
from salf_async.protocols import CascadeStage, Edit, Outcome, Scores

MAIN_EVALUATION_SET = "test"  # the evaluation set that a report shows first
CLEAN = "clean"  # the probe name under which the unmodified texts are scored

NoteLevel = Literal["info", "warning", "answer", "playbook"]


class ProbePlan(TypedDict):
    """One probe of a `PlanRecord`."""

    name: str
    against: str | None  # the detector that the rewrites were optimised against
    gated: bool  # whether its rewrites passed a semantic constraint
    trained_on: NotRequired[bool]  # whether the hardened detector was trained on this probe
    detectors: NotRequired[list[str]]  # the detectors that score it, if not all
    ids: NotRequired[list[str]]  # the items that it covers, if not all
    afresh: NotRequired[str]  # the probe that it repeats as an adaptive attack after hardening
    control_of: NotRequired[str]  # the probe for which it is the re-query control
    edits: NotRequired[int]  # the edit budget for one item, for a probe that counts edits
    light: NotRequired[bool]  # whether its query budget was reduced because queries are paid
    queries: NotRequired[int]  # the query budget for one item, for a probe that searches


class PlanRecord(TypedDict):
    """An evaluation set, with the detectors that score it and the probes that rewrite it."""

    kind: Literal["plan"]
    cohort: str
    data: str  # the dataset's name
    split: str
    detectors: dict[str, float]  # each detector's threshold, by name
    probes: list[ProbePlan]
    hardened: NotRequired[tuple[str, str]]  # a detector and its hardened version
    left_out: NotRequired[int]  # the number of rows excluded because a detector was trained on them
    layout: NotRequired[Literal["paper"]]  # only fakes are rewritten, as in the SALF paper
    hardened_control: NotRequired[str]  # the re-query control of the hardened detector
    not_tried: NotRequired[list[str]]  # the kinds of attack that the evaluation does not cover
    subject: NotRequired[str]  # the detector of the summary; this set then comes first
    compared: NotRequired[bool]  # whether the detectors are to be ranked
    excluded: NotRequired[dict[str, list[str]]]  # the ids of its training items, by detector


class ItemsRecord(TypedDict):
    """Consecutive items of an evaluation set. Each list has one value for each item."""

    kind: Literal["items"]
    cohort: str
    start: int  # the index of the first item in the evaluation set
    ids: list[str]
    labels: list[int | None]  # 0 for real, 1 for fake
    domains: list[str | None]
    parents: list[str]  # the id of the dataset row that the item is, or was derived from
    texts: list[str] | None  # None if the run does not store them
    groups: NotRequired[list[int]]  # equal for duplicates, near-duplicates and their rewrites
    familiar: NotRequired[list[bool]]  # whether it is a near-duplicate of a training item


class ColumnRecord(TypedDict):
    """The values of one `--by` column for consecutive items of an evaluation set."""

    kind: Literal["column"]
    cohort: str
    name: str  # the column's name
    start: int  # the index of the first item in the evaluation set
    values: list[str | None]


class DebateRecord(TypedDict):
    """One debate about one text."""

    speeches: list[dict[str, str]]  # each has `stage`, `side` and `text`
    p_fake: float
    reason: str  # the judge's


class RoundRecord(TypedDict, total=False):
    """One round of SALF on one item. Round 0 holds only the debate on the original text."""

    round: int
    loss: str  # the textual loss
    gradient: str  # the textual gradient
    prompt: str  # the updated rewriting prompt
    tries: list[dict[str, str]]  # each candidate's text, and why it was rejected ("" if it was not)
    text: str | None  # the accepted rewrite
    similarity: float | None  # of the rewrite to the original
    debate: DebateRecord
    p_fake: float  # the target's score, if it holds no debate
    lesson: str  # the feedback for the detector's playbook
    reward_generator: float
    reward_detector: float


class RewriteRecord(TypedDict):
    """The outcome of one probe on one item."""

    id: str  # the original item's
    probe: str
    status: Status
    reason: str
    text: str | None  # None if the item keeps its text
    synthetic: bool  # always true
    queries: int  # the number of texts that the probe had its target score
    rounds: NotRequired[list[RoundRecord]]
    edits: NotRequired[list[tuple[str, int, int, str, str]]]  # as `protocols.Edit`
    sources: NotRequired[list[str]]  # the ids of further parents, such as the item used as padding


class ScoresRecord(TypedDict):
    """One detector's scores under one probe."""

    detector: str
    probe: str
    ids: list[str]  # the original items' ids, which may repeat
    p_fake: Any  # a list with a score for each id; an abstention is stored as null
    abstained: list[tuple[int, Status]]  # the index and reason of each abstention
    holds_to: NotRequired[list[int]]  # the certified radius for each id, in edits
    reasons: NotRequired[list[tuple[int, str]]]  # the index and the judge's reason, where given
    citations: NotRequired[list[tuple[int, Sequence[str]]]]  # the index and the cited evidence ids
    stages: NotRequired[list[tuple[int, CascadeStage]]]  # the index and the stage of a cascade
    seconds: NotRequired[float]  # the time taken to score the clean items
    usd: NotRequired[float]  # the cost of scoring the clean items


class BatchRecord(TypedDict):
    """The final results for one or more items. A resumed run does not recompute a stored batch."""

    kind: Literal["batch"]
    cohort: str
    run: str  # the run's id, which marks the origin of the generated texts
    rewrites: list[RewriteRecord]
    scores: list[ScoresRecord]


class NoteRecord(TypedDict):
    """A text for the report."""

    kind: Literal["note"]
    name: str  # unique in the run, and the sort key
    level: NoteLevel
    text: str


class TableRecord(TypedDict):
    """A `protocols.ResultTable` for the report."""

    kind: Literal["table"]
    name: str  # unique in the run, and the sort key
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | float | None]]
    note: str


class CurveRecord(TypedDict):
    """A line chart for the report."""

    kind: Literal["curve"]
    name: str  # unique in the run, and the sort key
    title: str
    x_label: str
    y_label: str
    series: dict[str, list[tuple[float, float, float, float]]]  # points of (x, y, low, high)
    note: str


def build_batch_record(
    run_id: str,
    evaluation_set_name: str,
    rewrites: Sequence[RewriteRecord] = (),
    scores: Sequence[ScoresRecord] = (),
) -> BatchRecord:
    """Return the record that holds `rewrites` and `scores` of one evaluation set."""
    return BatchRecord(
        kind="batch", cohort=evaluation_set_name, run=run_id, rewrites=[*rewrites], scores=[*scores]
    )


def build_rewrite_record(item: Item, probe: str, outcome: Outcome) -> RewriteRecord:
    """Return the record of the `outcome` of the probe named `probe` on `item`."""
    record = RewriteRecord(
        id=item.id,
        probe=probe,
        status=outcome.status,
        reason=outcome.reason,
        text=outcome.derived.text if outcome.derived else None,
        synthetic=True,
        queries=outcome.queries,
    )
    if outcome.derived and outcome.derived.origin and outcome.derived.origin.parents[1:]:
        record["sources"] = list(outcome.derived.origin.parents[1:])
    if outcome.edits:
        record["edits"] = [(*edit,) for edit in outcome.edits]
    if outcome.rounds:
        record["rounds"] = cast(list[RoundRecord], list(outcome.rounds))
    return record


def restore_outcome(item: Item, record: RewriteRecord) -> Outcome:
    """Return the outcome on `item` that `build_rewrite_record` stored as `record`."""
    derived = item.derive(record["text"], record["probe"]) if record["text"] else None
    if derived and "sources" in record:
        derived = replace(
            derived, origin=Origin((item.root_id, *record["sources"]), record["probe"])
        )
    return Outcome(
        derived,
        Status(record["status"]),
        record["reason"],
        record["queries"],
        [Edit(*edit) for edit in record.get("edits", ())],
        record.get("rounds", ()),
    )


def build_scores_record(
    detector: str, probe: str, ids: Sequence[str], scores: Scores
) -> ScoresRecord:
    """Return the record of `scores`, which has one score for each of `ids`."""
    record = ScoresRecord(
        detector=detector,
        probe=probe,
        ids=list(ids),
        p_fake=scores.p_fake.tolist(),
        abstained=sorted(scores.abstained.items()),
    )
    if scores.holds_to is not None:
        record["holds_to"] = scores.holds_to.tolist()
    if scores.reasons:
        record["reasons"] = sorted(scores.reasons.items())
    if scores.citations:
        record["citations"] = [(index, [*ids]) for index, ids in sorted(scores.citations.items())]
    if scores.stages:
        record["stages"] = sorted(scores.stages.items())
    return record


def restore_scores(record: ScoresRecord) -> Scores:
    """Return the scores that `build_scores_record` stored as `record`."""
    abstained = {index: Status(status) for index, status in record["abstained"]}
    holds_to = np.array(record["holds_to"], int) if "holds_to" in record else None
    return Scores(
        np.array(record["p_fake"], float),
        abstained,
        holds_to,
        dict(record.get("reasons", ())),
        dict(record.get("citations", ())),
        dict(record.get("stages", ())),
    )
