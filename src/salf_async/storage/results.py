"""Write-once records by name: a run's results, and its methods' memoized values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.protocols import ResultTable
from salf_async.storage.log import KEY_SLICE, AppendOnlyLog, CorruptionHandler, scan_lines
from salf_async.storage.records import (
    ColumnRecord,
    CurveRecord,
    ItemsRecord,
    NoteLevel,
    NoteRecord,
    PlanRecord,
    RewriteRecord,
    ScoresRecord,
    build_batch_record,
)

_ITEMS_PER_RECORD = 20_000


def _hash_name(name: str) -> bytes:
    return compute_digest(name)[:24].encode()


class RecordStore:
    """Records by name in the log at `path`. The first is final, so replay adds nothing twice."""

    def __init__(self, path: Path, on_corruption: CorruptionHandler | None = None) -> None:
        self.log = AppendOnlyLog(path)
        self.log.offsets = {
            line[KEY_SLICE]: offset for offset, line in scan_lines(path, on_corruption)
        }

    def __contains__(self, name: str) -> bool:
        return _hash_name(name) in self.log.offsets

    def get_record(self, name: str) -> Any:
        """Return the record `name`, or None."""
        return self.log.get_record(_hash_name(name))

    def add_record(self, name: str, record: Mapping[str, Any]) -> None:
        """Store `record` under `name`, unless that name has one."""
        if name not in self:
            self.log.put_record(_hash_name(name), record)


class ResultStore(RecordStore):
    """The writer of `results.jsonl`, whose record types are in `storage.records`."""

    def add_plan(
        self,
        plan: PlanRecord,
        items: Sequence[Item],
        *,
        store_texts: bool = True,
        start: int = 0,
        get_duplicate_fields: Callable[[], Mapping[str, Sequence[Any]]] = dict,
    ) -> None:
        """Declare an evaluation set before scoring it, so that missing results are known.

        Args:
            plan: Replaces any earlier plan for the same evaluation set.
            items: All the items of the evaluation set.
            store_texts: Whether to store the items' texts.
            start: The index of the first item that has not been declared before.
            get_duplicate_fields: Returns `groups` and `familiar`, each with a value for every one
                of `items`. It is called only if a record is missing.
        """
        set_name = plan["cohort"]
        self.add_record(f"plan/{compute_digest(plan)}", plan)
        for chunk_start in range(start, len(items), _ITEMS_PER_RECORD):
            chunk = items[chunk_start : chunk_start + _ITEMS_PER_RECORD]
            if (name := f"items/{set_name}/{chunk_start}") not in self:
                record = ItemsRecord(
                    kind="items",
                    cohort=set_name,
                    start=chunk_start,
                    ids=[item.id for item in chunk],
                    labels=[item.label for item in chunk],
                    domains=[item.domain for item in chunk],
                    parents=[item.root_id for item in chunk],
                    texts=[item.text for item in chunk] if store_texts else None,
                )
                duplicate_fields = {
                    key: values[chunk_start : chunk_start + len(chunk)]
                    for key, values in get_duplicate_fields().items()
                }
                self.add_record(name, {**record, **duplicate_fields})
            self._add_columns(set_name, chunk_start, chunk)

    def _add_columns(self, set_name: str, start: int, items: Sequence[Item]) -> None:
        """Columns have their own records, so that a finished run can be grouped by another."""
        for name in dict.fromkeys(name for item in items for name in item.slices or ()):
            values = [item.slices.get(name) if item.slices else None for item in items]
            column = ColumnRecord(
                kind="column", cohort=set_name, name=name, start=start, values=values
            )
            self.add_record(f"column/{compute_digest(column)}", column)

    def add_batch(
        self,
        name: str,
        evaluation_set_name: str,
        rewrites: Sequence[RewriteRecord] = (),
        scores: Sequence[ScoresRecord] = (),
    ) -> None:
        """Store `rewrites` and `scores` of one evaluation set as the batch `name`."""
        run_id = self.log.path.parent.name
        self.add_record(name, build_batch_record(run_id, evaluation_set_name, rewrites, scores))

    def add_note(self, name: str, text: str, level: NoteLevel = "info") -> None:
        """Store a note for the report. One of `level` "answer" replaces the computed summary."""
        self.add_record(f"note/{name}", NoteRecord(kind="note", name=name, level=level, text=text))

    def add_table(self, name: str, table: ResultTable) -> None:
        """Store `table` for the report, which orders tables by `name`."""
        self.add_record(f"table/{name}", {"kind": "table", "name": name, **asdict(table)})

    def add_curve(self, curve: CurveRecord) -> None:
        """Store `curve` for the report."""
        self.add_record(f"curve/{curve['name']}", curve)
