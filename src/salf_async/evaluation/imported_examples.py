"""Rewrites that are imported, unchanged, from a file or from an earlier run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from salf_async.data import Dataset, read_rewrites
from salf_async.errors import InputError, Status
from salf_async.evaluation.trial import IndexedOutcomes, Trial
from salf_async.hashing import compute_digest, compute_items_digest
from salf_async.items import Item
from salf_async.oracle import Oracle
from salf_async.protocols import Outcome
from salf_async.runtime.run import RunContext
from salf_async.storage import run_directory
from salf_async.storage.log import iter_records
from salf_async.storage.records import CLEAN, ProbePlan

_BASELINE_SET_NAME = "audit"  # the evaluation set of the baseline attack in `salf run`

_OutcomesByParent = dict[str, list[Outcome]]


@dataclass(frozen=True)
class ImportedExamples:
    """One probe's outcomes from one file or run. Its length is the number of outcomes.

    Attributes:
        name: The probe's name.
        source: The file's path, or the run's id.
        is_from_run: Whether `source` is a run.
        outcomes: The outcomes, by parent id.
        target_name: The detector that they were searched or evolved against, if known.
        is_meaning_checked: Whether they passed a semantic constraint.
    """

    name: str
    source: str
    is_from_run: bool
    outcomes: _OutcomesByParent
    target_name: str | None = None
    is_meaning_checked: bool = False

    @property
    def derived_items(self) -> list[Item]:
        """The synthetic items of the outcomes that changed their parent."""
        outcomes = chain.from_iterable(self.outcomes.values())
        return [outcome.derived for outcome in outcomes if outcome.derived]

    @property
    def identity(self) -> str:
        """A digest of the content, for the run's identity."""
        statuses = [
            (parent_id, [outcome.status for outcome in outcomes])
            for parent_id, outcomes in self.outcomes.items()
        ]
        items_digest = compute_items_digest(self.derived_items)
        return compute_digest(
            self.name, self.target_name, self.is_meaning_checked, statuses, items_digest
        )

    def __len__(self) -> int:
        return sum(map(len, self.outcomes.values()))

    def restrict_to(self, items: Iterable[Item]) -> "ImportedExamples":
        """Return the outcomes that can be scored: those of `items` that keep the parent's label."""
        restricted = {}
        for item in items:
            if outcomes := [
                outcome
                for outcome in self.outcomes.get(item.id, ())
                if not outcome.derived or outcome.derived.label == item.label
            ]:
                restricted[item.id] = outcomes
        return replace(self, outcomes=restricted)

    def to_trial(self) -> Trial:
        """Return a trial that replays these outcomes."""

        async def rewrite_items(
            items: Sequence[Item], oracle: Oracle | None = None
        ) -> IndexedOutcomes:
            return [
                (index, outcome)
                for index, item in enumerate(items)
                for outcome in self.outcomes.get(item.id, ())
            ]

        plan = ProbePlan(
            name=self.name,
            against=self.target_name,
            gated=self.is_meaning_checked,
            ids=list(self.outcomes),
        )
        return Trial(plan, rewrite_items, is_imported=True)


def load_examples(
    run: RunContext, sources: Iterable[str | Path], dataset: Dataset
) -> list[ImportedExamples]:
    """Load rewrites, and register their probe names with `run`.

    Args:
        run: The current run.
        sources: Paths of rewrite files, and ids of runs.
        dataset: The dataset that holds the parent items.

    Returns:
        One entry for each probe in each distinct source.

    Raises:
        InputError: If a source does not exist, holds no rewrites, or rewrote another dataset.
    """
    imports = []
    for source in dict.fromkeys(map(str, sources)):
        if Path(source).expanduser().is_file():
            imports += _load_from_file(Path(source), dataset)
            continue
        try:
            directory = run_directory.find_run_directory(run.settings.runs_dir, source)
        except InputError:
            raise InputError(
                f"'{source}' is neither a file of rewrites nor a run under "
                f"{run.settings.runs_dir}. Check the path; `salf runs` lists the runs."
            ) from None
        video_path = directory / "records.jsonl"  # from `salf video`, whose items also have clips
        if video_path.is_file():
            imports += _load_from_file(video_path, dataset)
        else:
            imports += _load_from_run(run, directory, dataset)
    for examples in imports:  # `merge_trials` may give it either name
        run.imported_probe_names.extend([examples.name, _append_source(examples.name, examples)])
    return imports


def group_by_source(imports: Iterable[ImportedExamples]) -> dict[str, list[ImportedExamples]]:
    """Group `imports` by their file or run, in order of first appearance."""
    groups = defaultdict(list)
    for examples in imports:
        groups[examples.source].append(examples)
    return groups


def restrict_all(
    imports: Iterable[ImportedExamples], items: Sequence[Item]
) -> list[ImportedExamples]:
    """Restrict each of `imports` to `items`, and drop those that are left empty."""
    return [restricted for examples in imports if (restricted := examples.restrict_to(items))]


def collect_derived_items(imports: Iterable[ImportedExamples]) -> list[Item]:
    """Return the synthetic items of all `imports`."""
    return [item for examples in imports for item in examples.derived_items]


def select_evaluable(
    imports: Sequence[ImportedExamples], items: Sequence[Item]
) -> tuple[list[ImportedExamples], list[str]]:
    """Return `imports` restricted to `items`, and a note for each source that lost rewrites.

    Raises:
        InputError: If a source has no rewrite of any of `items`.
    """
    evaluable, notes = [], []
    for source, source_imports in group_by_source(imports).items():
        restricted = restrict_all(source_imports, items)
        total_count, used_count = sum(map(len, source_imports)), sum(map(len, restricted))
        if not used_count:
            raise InputError(
                f"None of the {total_count:,} rewrites in {source} has a parent in the evaluation "
                "set. Pass the --split that their parents are in, or a larger --limit."
            )
        if used_count < total_count:
            notes.append(
                f"{total_count - used_count:,} of the {total_count:,} rewrites in {source} are not "
                "scored: their parents are outside the evaluated items, or have another label."
            )
        evaluable += restricted
    return evaluable, notes


def merge_trials(trials: Sequence[Trial], imports: Iterable[ImportedExamples]) -> list[Trial]:
    """Return `trials` and a trial for each of `imports`, with the source added to a used name."""
    merged = list(trials)
    for examples in imports:
        name = examples.name
        while name in (CLEAN, *(trial.name for trial in merged)):
            name = _append_source(name, examples)
        merged.append(replace(examples, name=name).to_trial())
    return merged


def _append_source(name: str, examples: ImportedExamples) -> str:
    return f"{name} ({Path(examples.source).name})"


def _build_outcome(parent: Item, derived: Item | None, status: Status, reason: str = "") -> Outcome:
    is_unchanged = derived and (derived.text, derived.clips, derived.label) == (
        (parent.text, parent.clips, parent.label)
    )
    return Outcome(None if is_unchanged else derived, status, reason)


def _load_from_file(path: Path, dataset: Dataset) -> list[ImportedExamples]:
    items_by_id = {item.id: item for item in dataset.items}
    outcomes_by_probe: dict[str, _OutcomesByParent] = defaultdict(dict)
    for item in read_rewrites(path, dataset):
        assert item.origin
        # If the dataset holds synthetic rows, the parent may be one of them and not their root.
        parent_id = item.id.rpartition(f"~{item.origin.probe}")[0]
        parent = items_by_id.get(parent_id) or items_by_id[item.root_id]
        outcome = _build_outcome(parent, item, Status.DONE)
        outcomes_by_probe[item.origin.probe].setdefault(parent.id, []).append(outcome)
    return [
        ImportedExamples(name, str(path), False, outcomes)
        for name, outcomes in outcomes_by_probe.items()
    ]


def _load_from_run(run: RunContext, directory: Path, dataset: Dataset) -> list[ImportedExamples]:
    run_directory.read_manifest(directory)  # raises if the run cannot be opened
    items_by_id = {item.id: item for item in dataset.items}
    plans: dict[tuple[str, str], Any] = {}  # by evaluation set and probe
    outcomes_by_probe: dict[str, _OutcomesByParent] = defaultdict(dict)
    set_name_by_probe: dict[str, str] = {}
    seen_rewrites: set[tuple[str, str, str | None]] = set()
    mismatch_error = InputError(
        f"Run '{directory.name}' rewrote other items than those of {dataset.name}. "
        "Pass the data that it ran on, read with the same flags."
    )

    def report_corruption(path: Path, line_number: int) -> None:
        run.print_message(
            f"{path}, line {line_number}, is damaged: any rewrites on it are left out."
        )

    for record in iter_records(directory / run_directory.RESULTS_FILE, report_corruption):
        if record["kind"] == "plan":
            plans |= {(record["cohort"], plan["name"]): plan for plan in record["probes"]}
        elif record["kind"] == "items":
            # Many datasets use row numbers as ids, so the texts must be compared too.
            for item_id, text in zip(record["ids"], record["texts"] or (), strict=False):
                if item_id in items_by_id and items_by_id[item_id].text != text:
                    raise mismatch_error
        for rewrite in record["rewrites"] if record["kind"] == "batch" else ():
            parent_id, probe, text = rewrite["id"], rewrite["probe"], rewrite["text"]
            if parent_id not in items_by_id:
                raise mismatch_error
            # A control changes nothing, and the baseline attack targeted another detector.
            plan = plans.get((record["cohort"], probe), {})
            if "control_of" in plan or record["cohort"] == _BASELINE_SET_NAME:
                continue
            if (parent_id, probe, text) not in seen_rewrites:
                seen_rewrites.add((parent_id, probe, text))
                parent = items_by_id[parent_id]
                derived = parent.derive(text, probe) if text else None
                status = Status(rewrite["status"])
                outcome = _build_outcome(parent, derived, status, rewrite["reason"])
                outcomes_by_probe[probe].setdefault(parent_id, []).append(outcome)
                set_name_by_probe[probe] = record["cohort"]
    if not outcomes_by_probe:
        raise InputError(
            f"Run '{directory.name}' holds no rewrites. Pass a run that applied a probe."
        )
    imports = []
    for probe, outcomes in sorted(outcomes_by_probe.items()):
        plan = plans.get((set_name_by_probe[probe], probe), {})
        imports.append(
            ImportedExamples(
                probe,
                directory.name,
                is_from_run=True,
                # A run writes its items in order of completion, on which nothing may depend.
                outcomes=dict(sorted(outcomes.items())),
                target_name=plan.get("against"),
                is_meaning_checked=plan.get("gated", False),
            )
        )
    return imports
