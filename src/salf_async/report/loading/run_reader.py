"""Read a run's files in one pass."""

from collections import defaultdict
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

from salf_async.report.loading.corrupt_lines import CorruptLineCollector
from salf_async.report.loading.evaluation_results import EvaluationResults
from salf_async.report.schema.report import CustomCurve, CustomTable
from salf_async.storage import journal, migrations
from salf_async.storage.log import iter_records
from salf_async.storage.records import MAIN_EVALUATION_SET, NoteRecord, PlanRecord
from salf_async.storage.run_directory import JOURNAL_FILE, RESULTS_FILE, RunManifest, read_manifest


@dataclass(frozen=True)
class StoredRun:
    """The content of a run directory. Notes, tables and curves are sorted by name."""

    directory: Path
    manifest: RunManifest
    evaluation_sets: dict[str, EvaluationResults]  # the main set first
    notes: list[NoteRecord]
    tables: list[CustomTable]
    curves: list[CustomCurve]
    cost: journal.CostSummary
    corrupt_lines: CorruptLineCollector

    @property
    def name(self) -> str:
        """The directory's name, which is the run id unless the directory was renamed."""
        return self.directory.resolve().name

    @property
    def seed(self) -> int:
        """The run's seed."""
        return int(self.manifest["identity"].get("seed", 0))

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that the user gave, as stored JSON and without defaults."""
        return self.manifest.get("settings", {})


def read_run(run_directory: Path) -> StoredRun:
    """Read `run_directory`, skipping corrupt lines. Another process may be appending to it.

    Raises:
        InputError: If the manifest is corrupt, or has a newer format.
    """
    # The manifest is read first, so that a run that ends during this pass is still partial.
    manifest, corrupt_lines = read_manifest(run_directory), CorruptLineCollector()
    results_by_set: dict[str, EvaluationResults] = defaultdict(EvaluationResults)
    plans: dict[str, PlanRecord] = {}
    notes: list[NoteRecord] = []
    tables: list[CustomTable] = []
    curves: list[CustomCurve] = []
    for record in iter_records(run_directory / RESULTS_FILE, corrupt_lines):
        match record["kind"]:
            case "batch":
                results_by_set[record["cohort"]].add_batch(record)
            case "items":
                results_by_set[record["cohort"]].add_items(record)
            case "column":
                results_by_set[record["cohort"]].add_column(record)
            case "plan":
                plans[record["cohort"]] = record
            case "note":
                notes.append(record)
            case "table" | "curve" as kind:
                del record["sum"], record["key"], record["kind"]
                (tables if kind == "table" else curves).append(record)
    for named_records in (notes, tables, curves):
        named_records.sort(key=itemgetter("name"))
    evaluation_sets = {}
    for plan in sorted(plans.values(), key=_get_plan_sort_key):
        migrations.migrate_plan_record(plan, manifest)
        results = evaluation_sets[plan["cohort"]] = results_by_set[plan["cohort"]]
        results.plan = plan
    cost = journal.summarize_cost(run_directory / JOURNAL_FILE, corrupt_lines)
    return StoredRun(
        run_directory, manifest, evaluation_sets, notes, tables, curves, cost, corrupt_lines
    )


def _get_plan_sort_key(plan: PlanRecord) -> tuple[bool, bool, bool, str]:
    name = plan["cohort"]
    return "subject" not in plan, name != MAIN_EVALUATION_SET, not plan["detectors"], name
