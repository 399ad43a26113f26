"""The results on one evaluation set, as a few numbers for each row and without the texts."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np
from xxhash import xxh3_64_intdigest

from salf_async.errors import Status
from salf_async.metrics import Array
from salf_async.protocols import CascadeStage
from salf_async.report.loading.rewrite_metadata import RewriteMetadata
from salf_async.report.schema.names import LabelName, OutcomeName
from salf_async.storage.records import (
    CLEAN,
    BatchRecord,
    ColumnRecord,
    ItemsRecord,
    PlanRecord,
    RewriteRecord,
    ScoresRecord,
)

# An outcome's code is its index here. Outcomes after GATE_FAILED have no prediction.
OUTCOMES: tuple[OutcomeName, ...] = get_args(OutcomeName)
DONE, GATE_FAILED, NOT_FINISHED = map(OUTCOMES.index, ("done", "gate_failed", "not_finished"))
UNTOUCHED, SEARCHED, CHANGED = range(3)  # the codes of what a probe did to an item
UNLABELLED = 2
LABEL_CODES: dict[LabelName, int] = {"fake": 1, "real": 0, "unlabelled": UNLABELLED}
STAGE_CODES: dict[CascadeStage, int] = {"local": 0, "llm": 1, "fallback": 2}
_OUTCOME_CODES: dict[str, int] = {name: code for code, name in enumerate(OUTCOMES)}
_MAX_DOMAINS, _MAX_COLUMN_VALUES = 20, 100


class ResultRows(NamedTuple):
    """Scores or rewrites, as parallel arrays sorted by item. An item may have several rows.

    Attributes:
        item_index: The item's index in the evaluation set.
        value: For a score, P(fake), or NaN for an abstention. For a rewrite, `UNTOUCHED`,
            `SEARCHED` or `CHANGED`. For a cascade's stage, a value of `STAGE_CODES`.
        outcome: An index into `OUTCOMES`.
    """

    item_index: Array
    value: Array
    outcome: Array

    def filter_rows(self, mask: Array) -> "ResultRows":
        """Return the rows that the boolean `mask` selects."""
        return self if mask.all() else ResultRows(*(column[mask] for column in self))


class ItemColumns(NamedTuple):
    """The items of an evaluation set, as parallel arrays in plan order.

    Attributes:
        id_hash: The item's id, hashed by `hash_strings`.
        label: A value of `LABEL_CODES`.
        group_key: Its recorded duplicate group, or else the hash of its parent's id.
        text_hash: The hash of its text, or 0 if the run stored no texts.
        overlaps_training: Whether it is a near-duplicate of a training item.
    """

    id_hash: Array
    label: Array
    group_key: Array
    text_hash: Array
    overlaps_training: Array


class ScoringTiming(NamedTuple):
    """The duration and the cost of scoring one batch of clean items."""

    item_count: int
    seconds: float
    usd: float | None


class _RowBuffer:
    """Rows in file order, keyed by id hash because their items may not have been read yet."""

    def __init__(self) -> None:
        self.id_hashes, self.values, self.outcomes = array("q"), array("d"), bytearray()

    def add_scores(self, record: ScoresRecord, values: Sequence[float | None]) -> None:
        outcomes = bytearray(len(values))
        for index, status in record["abstained"]:
            outcomes[index] = _OUTCOME_CODES[status]
        self.id_hashes.extend(map(hash, record["ids"]))
        self.values.frombytes(np.array(values, float).tobytes())
        self.outcomes += outcomes


class _CategoricalColumn:
    """One column of the dataset, dictionary-encoded."""

    def __init__(self) -> None:
        self._codes: dict[str | None, int] = {}
        self._chunks: dict[int, Array] = {}

    def add_chunk(self, start: int, values: Sequence[str | None]) -> None:
        for value in dict.fromkeys(values):
            self._codes.setdefault(value, len(self._codes))
        self._chunks[start] = np.fromiter(map(self._codes.__getitem__, values), np.int32)

    def build_masks(self, item_count: int, max_count: int, empty_name: str) -> dict[str, Array]:
        """Return the item mask of each value, most frequent first. Every item is in one mask."""
        chunks = [self._chunks[start] for start in sorted(self._chunks)]
        codes = np.concatenate([np.zeros(0, np.int32), *chunks])
        if len(codes) != item_count:  # a corrupt line lost a chunk, so the rest is misaligned
            return {}
        counts = np.bincount(codes, minlength=len(self._codes))
        ranked = sorted((-counts[code], name, code) for name, code in self._codes.items() if name)
        masks = {name: codes == code for _, name, code in ranked[:max_count]}
        if (is_other := ~np.isin(codes, [code for _, _, code in ranked[:max_count]])).any():
            masks["(all others)" if len(ranked) > max_count else empty_name] = is_other
        return masks


def hash_strings(strings: Iterable[str | None]) -> Array:
    """Return a hash of each of `strings`, valid in this process. No metric depends on its value."""
    return np.fromiter(map(hash, strings), np.int64)


def _hash_text(text: str) -> int:
    """Return a hash that a float holds exactly, and that is at least `CHANGED`."""
    return CHANGED + (xxh3_64_intdigest(text.encode()) >> 12)


def _encode_rewrite(rewrite: RewriteRecord) -> int:
    """Return the hash of the rewrite's text, or `SEARCHED` or `UNTOUCHED` if it has none."""
    if rewrite["text"] is not None:
        return _hash_text(rewrite["text"])
    # The first query only scores the original.
    return SEARCHED if rewrite["queries"] > 1 and rewrite["status"] == Status.DONE else UNTOUCHED


def _deduplicate_originals(rows: ResultRows, probe: str) -> ResultRows:
    """Return `rows`, with one for each item if `probe` is `CLEAN`. Batches may repeat an item."""
    return rows.filter_rows(np.diff(rows.item_index, prepend=-1) > 0) if probe == CLEAN else rows


class EvaluationResults:
    """The records of one evaluation set. Add them all, in any order, before reading anything.

    Attributes:
        plan: The set's plan, which the reader assigns.
        query_counts: The number of queries, by probe.
        rewrite_metadata: The edits, rounds and gate failures, by probe.
        timings: The timings of clean scoring, by detector.
        has_orphan_rows: Whether a row that has been accessed refers to an unknown item.
    """

    plan: PlanRecord

    def __init__(self) -> None:
        self.query_counts: dict[str, int] = defaultdict(int)
        self.rewrite_metadata: dict[str, RewriteMetadata] = defaultdict(RewriteMetadata)
        self.timings: dict[str, list[ScoringTiming]] = defaultdict(list)
        self.has_orphan_rows = False
        self._item_chunks: dict[int, ItemColumns] = {}
        self._domains = _CategoricalColumn()
        self._columns: dict[str, _CategoricalColumn] = defaultdict(_CategoricalColumn)
        # By detector and probe. The detector is None for the probe's rewrites.
        self._row_buffers: dict[tuple[str | None, str], _RowBuffer] = defaultdict(_RowBuffer)
        self._radius_buffers: dict[str, _RowBuffer] = defaultdict(_RowBuffer)
        self._stage_buffers: dict[tuple[str, str], _RowBuffer] = defaultdict(_RowBuffer)

    def add_items(self, record: ItemsRecord) -> None:
        """Add a chunk of the set's items."""
        id_hashes, texts = hash_strings(record["ids"]), record["texts"]
        self._domains.add_chunk(record["start"], record["domains"])
        self._item_chunks[record["start"]] = ItemColumns(
            id_hashes,
            np.nan_to_num(np.array(record["labels"], float), nan=UNLABELLED).astype(np.int8),
            np.array(record["groups"], np.int64)
            if "groups" in record
            else hash_strings(record["parents"]),
            np.fromiter(map(_hash_text, texts), np.int64) if texts else np.zeros_like(id_hashes),
            np.array(record["familiar"], bool)
            if "familiar" in record
            else np.zeros(len(id_hashes), bool),
        )

    def add_column(self, record: ColumnRecord) -> None:
        """Add a chunk of a `--by` column."""
        self._columns[record["name"]].add_chunk(record["start"], record["values"])

    def add_batch(self, record: BatchRecord) -> None:
        """Add a batch of rewrites and scores."""
        for rewrite in record["rewrites"]:
            probe, id_hash = rewrite["probe"], hash(rewrite["id"])
            buffer = self._row_buffers[None, probe]
            buffer.id_hashes.append(id_hash)
            buffer.values.append(_encode_rewrite(rewrite))
            buffer.outcomes.append(_OUTCOME_CODES[rewrite["status"]])
            self.query_counts[probe] += rewrite["queries"]
            if "edits" in rewrite or "rounds" in rewrite or buffer.outcomes[-1] == GATE_FAILED:
                self.rewrite_metadata[probe].add_rewrite(id_hash, rewrite)
        for scores in record["scores"]:
            detector = scores["detector"]
            self._row_buffers[detector, scores["probe"]].add_scores(scores, scores["p_fake"])
            if scores["probe"] == CLEAN and "holds_to" in scores:
                self._radius_buffers[detector].add_scores(scores, scores["holds_to"])
            if "stages" in scores:
                codes = {index: STAGE_CODES[stage] for index, stage in scores["stages"]}
                stage_codes = list(map(codes.get, range(len(scores["ids"]))))
                self._stage_buffers[detector, scores["probe"]].add_scores(scores, stage_codes)
            if "seconds" in scores:
                timing = ScoringTiming(len(scores["ids"]), scores["seconds"], scores.get("usd"))
                self.timings[detector].append(timing)

    @cached_property
    def items(self) -> ItemColumns:
        """The set's items."""
        empty = [np.zeros(0, dtype) for dtype in (np.int64, np.int8, np.int64, np.int64, bool)]
        chunks = [self._item_chunks.pop(start) for start in sorted(self._item_chunks)]
        return ItemColumns(*map(np.concatenate, zip(empty, *chunks, strict=True)))

    @property
    def item_count(self) -> int:
        """The number of items."""
        return len(self.items.id_hash)

    @cached_property
    def group_indexes(self) -> Array:
        """For each item, the index of the first item of its group.

        Items that share a group key or a text are in one group, transitively.
        """
        groups, items = np.arange(self.item_count), self.items
        keys = [items.group_key, *([items.text_hash] if items.text_hash.all() else [])]
        repeated_keys = [key for key in keys if (np.diff(np.sort(key)) == 0).any()]
        partitions = [np.unique(key, return_inverse=True)[1] for key in repeated_keys]
        while True:
            previous_groups = groups
            for partition in partitions:
                first_indexes = np.full(self.item_count, self.item_count)
                np.minimum.at(first_indexes, partition, groups)
                groups = first_indexes[partition]
            if len(partitions) < 2 or (groups == previous_groups).all():
                return groups

    @cached_property
    def domain_masks(self) -> dict[str, Array]:
        """The item mask of each domain, largest first. It is empty unless there are several."""
        masks = self._domains.build_masks(self.item_count, _MAX_DOMAINS, "(all others)")
        return masks if len(masks) > 1 else {}

    def get_column_masks(self, name: str) -> dict[str, Array]:
        """Return the item mask of each value of the column `name`, most frequent first."""
        return self._columns[name].build_masks(self.item_count, _MAX_COLUMN_VALUES, "(none)")

    @cached_property
    def _sorted_id_hashes(self) -> tuple[Array, Array]:
        order = np.argsort(self.items.id_hash)
        return self.items.id_hash[order], order

    def find_indexes(self, id_hashes: Array) -> Array:
        """Return the index of the item with each of `id_hashes`, or -1 if there is none."""
        if not self.item_count:
            return np.full(len(id_hashes), -1)
        if np.array_equal(id_hashes, self.items.id_hash):
            return np.arange(self.item_count)
        sorted_hashes, order = self._sorted_id_hashes
        indexes = np.searchsorted(sorted_hashes, id_hashes).clip(max=self.item_count - 1)
        return np.where(sorted_hashes[indexes] == id_hashes, order[indexes], -1)

    def get_rewrite_rows(self, probe: str) -> ResultRows:
        """Return the rewrites of `probe`. One that equals its original is `UNTOUCHED`."""
        rows = self._resolve_rows(self._row_buffers[None, probe])
        is_copy = (rows.value >= CHANGED) & (rows.value == self.items.text_hash[rows.item_index])
        return rows._replace(value=np.where(is_copy, UNTOUCHED, rows.value.clip(max=CHANGED)))

    def get_score_rows(self, detector: str, probe: str) -> ResultRows:
        """Return the scores of `detector` under `probe`, which may be `CLEAN`."""
        rows = self._resolve_rows(self._row_buffers[detector, probe])
        is_missing = np.isnan(rows.value) & (rows.outcome == DONE)
        rows.outcome[is_missing] = _OUTCOME_CODES[Status.NO_VERDICT]
        return _deduplicate_originals(rows, probe)

    def get_stage_rows(self, detector: str, probe: str) -> ResultRows:
        """Return the stages of `detector` under `probe` or `CLEAN`. Only a cascade has any."""
        rows = self._resolve_rows(self._stage_buffers[detector, probe])
        return _deduplicate_originals(rows.filter_rows(~np.isnan(rows.value)), probe)

    def get_certified_radii(self, detector: str) -> Array | None:
        """Return each clean item's certified radius, or None if `detector` certifies nothing."""
        if detector not in self._radius_buffers:
            return None
        rows, radii = self._resolve_rows(self._radius_buffers[detector]), np.zeros(self.item_count)
        radii[rows.item_index] = np.nan_to_num(rows.value).clip(min=0)
        return radii

    def _resolve_rows(self, buffer: _RowBuffer) -> ResultRows:
        """Return the buffer's rows of known items, in an order independent of the file's."""
        indexes = self.find_indexes(np.asarray(buffer.id_hashes))
        values, outcomes = np.asarray(buffer.values), np.asarray(buffer.outcomes)
        self.has_orphan_rows |= bool((indexes < 0).any())
        if np.bincount(indexes + 1).max(initial=0) > 1:
            order = np.lexsort((outcomes, values, indexes))
        else:
            order = np.argsort(indexes, kind="stable")
        rows = ResultRows(indexes[order], values[order], outcomes[order])
        return rows.filter_rows(rows.item_index >= 0)
