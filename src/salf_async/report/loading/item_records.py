"""Everything that a run stores on each item, joined from records in any order."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from salf_async.errors import InputError, Status
from salf_async.items import Item, Label
from salf_async.report.schema.names import LabelName
from salf_async.report.schema.outputs import FlipDirection, FlippedItem, PredictionFlip
from salf_async.storage.log import CorruptionHandler, iter_records
from salf_async.storage.records import (
    CLEAN,
    MAIN_EVALUATION_SET,
    BatchRecord,
    ItemsRecord,
    PlanRecord,
    RoundRecord,
)
from salf_async.storage.run_directory import RESULTS_FILE

SCORABLE_STATUSES = (Status.DONE, Status.GATE_FAILED)
_MAX_UNFLIPPED_ITEMS = 30

_VersionKey = tuple[str, str, int]  # the item's id, the probe, and the ordinal among its rewrites
_ScoresWithRadii = dict[str, tuple[float | str, int | None]]  # by detector


@dataclass
class TextVersion:
    """An original text or one rewrite of it. The fields are those of `RewriteRecord`, and:

    Attributes:
        scores: By detector, P(fake), or the status that explains its abstention.
        certified_radii: The certified radius, by detector that gives one.
    """

    probe: str
    status: str = Status.DONE
    reason: str = ""
    text: str | None = None
    queries: int = 0
    rounds: list[RoundRecord] = field(default_factory=list)
    edits: list[tuple[str, int, int, str, str]] = field(default_factory=list)  # as `Edit`
    scores: dict[str, float | str] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)  # the ids of further parents
    certified_radii: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class ItemRecord:
    """One item of one evaluation set, with its original text and its rewrites."""

    plan: PlanRecord
    item: Item  # its text is "" if the run stored no texts
    original: TextVersion
    rewrites: list[TextVersion]

    @property
    def label(self) -> LabelName:
        """The name of the true label."""
        if self.item.label is None:
            return "unlabelled"
        return "fake" if self.item.label is Label.FAKE else "real"

    @property
    def attacks(self) -> list[TextVersion]:
        """The rewrites, without those of controls, which repeat the original's words."""
        controls = {probe["name"] for probe in self.plan["probes"] if "control_of" in probe}
        return [version for version in self.rewrites if version.probe not in controls]

    def get_predictions(self, version: TextVersion) -> dict[str, bool]:
        """Return whether `version` is predicted fake, by each detector that scored it."""
        return {
            name: score >= threshold
            for name, threshold in self.plan["detectors"].items()
            if not isinstance(score := version.scores.get(name, ""), str)
        }

    def list_flipped_detectors(self, version: TextVersion) -> list[str]:
        """Return the detectors whose clean prediction `version` flips or turns into abstention."""
        before, after = self.get_predictions(self.original), self.get_predictions(version)
        scores = version.scores if version.status in SCORABLE_STATUSES else {}
        return [name for name in before if name in scores and after.get(name) != before[name]]

    def describe_flip(self, version: TextVersion, detector: str) -> FlipDirection:
        """Return the direction in which `version` flipped the prediction of `detector`."""
        is_flagged = self.get_predictions(version).get(detector)
        if is_flagged is None:
            return "abstained"
        if self.item.label is None:
            return "to fake" if is_flagged else "to real"
        if is_flagged == (self.item.label is Label.FAKE):
            return "corrected"
        return "false positive" if is_flagged else "evaded"


class ItemRecordIndex:
    """Joins a run's records in a temporary database, so that memory use stays small.

    Args:
        run_directory: The run to read.
        on_corrupt_line: Called for each line that is skipped.
        item_id: The only item to index. By default all are indexed.
    """

    def __init__(
        self, run_directory: Path, on_corrupt_line: CorruptionHandler, item_id: str | None = None
    ) -> None:
        self.plans: dict[str, PlanRecord] = {}
        self._item_id = item_id
        self._database = database = sqlite3.connect("")
        database.execute("create table items (set_name, id, item_index, label, domain, text)")
        database.execute("create table versions (set_name, id, probe, ordinal, rewrite, scores)")
        for record in iter_records(run_directory / RESULTS_FILE, on_corrupt_line):
            if record["kind"] == "plan":
                self.plans[record["cohort"]] = record
            elif record["kind"] == "items":
                rows = self._iter_item_rows(record)
                database.executemany("insert into items values (?,?,?,?,?,?)", rows)
            elif record["kind"] == "batch":
                rows = self._iter_version_rows(record)
                database.executemany("insert into versions values (?,?,?,?,?,?)", rows)
        database.execute("create index by_item on versions (set_name, id)")

    def _iter_item_rows(self, record: ItemsRecord) -> Iterator[tuple[object, ...]]:
        texts = record["texts"] or [""] * len(record["ids"])
        rows = zip(record["ids"], record["labels"], record["domains"], texts, strict=True)
        for index, (item_id, *values) in enumerate(rows, record["start"]):
            if self._item_id in (None, item_id):
                yield record["cohort"], item_id, index, *values

    def _iter_version_rows(self, batch: BatchRecord) -> Iterator[tuple[object, ...]]:
        """An id's nth score under a probe belongs to its nth scorable rewrite.

        The rewrites and each detector's scores may be in separate batches.
        """
        rewrites: dict[_VersionKey, bytes] = {}
        scores: dict[_VersionKey, _ScoresWithRadii] = {}
        ordinals: Counter[tuple[str, str]] = Counter()
        for rewrite in sorted(
            batch["rewrites"], key=lambda rewrite: rewrite["status"] not in SCORABLE_STATUSES
        ):
            if self._item_id in (None, rewrite["id"]):
                ordinals[key := (rewrite["id"], rewrite["probe"])] += 1
                rewrites[*key, ordinals[key]] = orjson.dumps(rewrite)
                scores[*key, ordinals[key]] = {}
        for record in batch["scores"]:
            ordinals, statuses = Counter(), dict(record["abstained"])
            rows = zip(record["ids"], record["p_fake"], strict=True)
            for index, (item_id, p_fake) in enumerate(rows):
                if self._item_id in (None, item_id):
                    ordinals[key := (item_id, record["probe"])] += 1
                    score = statuses.get(index, Status.NO_VERDICT if p_fake is None else p_fake)
                    radius = record["holds_to"][index] if "holds_to" in record else None
                    scores.setdefault((*key, ordinals[key]), {})[record["detector"]] = score, radius
        for version_key, by_detector in scores.items():
            yield (
                batch["cohort"],
                *version_key,
                rewrites.get(version_key),
                orjson.dumps(by_detector),
            )

    def iter_records(
        self, *, in_plan_order: bool = False, main_set_first: bool = False
    ) -> Iterator[ItemRecord]:
        """Yield every item's record, by evaluation set, and then close the index.

        Args:
            in_plan_order: Order a set's items as planned, and not by id.
            main_set_first: Start with the main evaluation set, and not with the first by name.
        """
        order = f"set_name, {'item_index' if in_plan_order else 'id'}"
        order = f"set_name != '{MAIN_EVALUATION_SET}', {order}" if main_set_first else order
        with closing(self._database) as database:
            for set_name, item_id, _, label_code, domain, text in database.execute(
                f"select * from items order by {order}"
            ):
                if plan := self.plans.get(set_name):
                    label = None if label_code is None else Label(label_code)
                    item = Item(item_id, text, label, domain=domain)
                    yield ItemRecord(plan, item, *self._load_versions(plan, item_id))

    def _load_versions(
        self, plan: PlanRecord, item_id: str
    ) -> tuple[TextVersion, list[TextVersion]]:
        original = TextVersion(CLEAN)
        rewrites, versions = [], {(CLEAN, 1): original}
        for probe, ordinal, rewrite_json, scores_json in self._database.execute(
            "select probe, ordinal, rewrite, scores from versions where set_name = ? and id = ? "
            "order by probe, ordinal, rewrite is null, rewrite",
            (plan["cohort"], item_id),
        ):
            if rewrite_json or (probe, ordinal) not in versions:
                record = orjson.loads(rewrite_json or b"{}")
                fields = {key: record[key] for key in TextVersion.__annotations__ if key in record}
                versions[probe, ordinal] = version = TextVersion(**fields | {"probe": probe})
                rewrites += [version] if probe != CLEAN else []
            for detector, (score, radius) in orjson.loads(scores_json).items():
                versions[probe, ordinal].scores[detector] = score
                if radius is not None:
                    versions[probe, ordinal].certified_radii[detector] = radius
        return original, rewrites


def find_item_records(
    run_directory: Path, item_id: str, on_corrupt_line: CorruptionHandler
) -> list[ItemRecord]:
    """Return the record of `item_id` in each evaluation set. A rewrite's id finds its parent.

    Raises:
        InputError: If no evaluation set has the item.
    """
    for candidate_id in dict.fromkeys((item_id, item_id.rpartition("~")[0] or item_id)):
        index = ItemRecordIndex(run_directory, on_corrupt_line, candidate_id)
        if records := list(index.iter_records(main_set_first=True)):
            return records
    run_id = run_directory.name
    raise InputError(
        f"Run '{run_id}' has no item '{item_id}'. `salf show {run_id}` lists item ids."
    )


def iter_flipped_items(records: Iterable[ItemRecord]) -> Iterator[FlippedItem]:
    """Yield the `records` in which a rewrite flipped a prediction, or else the first few."""
    unflipped_rows: list[FlippedItem] = []
    has_flips = False
    for record in records:
        flips: list[PredictionFlip] = [
            {
                "detector": detector,
                "probe": version.probe,
                "result": record.describe_flip(version, detector),
            }
            for version in record.attacks
            for detector in record.list_flipped_detectors(version)
        ]
        row: FlippedItem = {
            "item": record.item.id,
            "label": record.label,
            "flipped_by": ", ".join(dict.fromkeys(flip["probe"] for flip in flips)),
            "flips": flips,
        }
        if row["flipped_by"]:
            has_flips = True
            yield row
        elif len(unflipped_rows) < _MAX_UNFLIPPED_ITEMS:
            unflipped_rows.append(row)
    if not has_flips:
        yield from unflipped_rows
