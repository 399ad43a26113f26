"""The synthetic items that hardening may train on, none of which derives from a test item."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from salf_async.data import Dataset, hash_text
from salf_async.data.writer import ITEM_COLUMNS, item_to_row, write_table
from salf_async.errors import InputError
from salf_async.evaluation import imported_examples
from salf_async.evaluation.imported_examples import ImportedExamples
from salf_async.hashing import compute_items_digest
from salf_async.items import Item, Label, Split
from salf_async.protocols import ResultTable
from salf_async.runtime.run import RunContext
from salf_async.storage.atomic_files import write_atomically

AUGMENTED_FILE = "augmented.csv"


@dataclass
class ImportsBySplit:
    """Imported rewrites, partitioned by the split of their parents.

    Attributes:
        train: The labelled rewrites whose parents are all training items.
        valid: The rewrites of validation items.
        test: The rewrites of test items.
    """

    train: list[Item] = field(default_factory=list)
    valid: list[ImportedExamples] = field(default_factory=list)
    test: list[ImportedExamples] = field(default_factory=list)

    @property
    def identity(self) -> list[str]:
        """Digests of the rewrites that affect training and model selection."""
        return [compute_items_digest(self.train), *(examples.identity for examples in self.valid)]


def partition_by_split(imports: Sequence[ImportedExamples], dataset: Dataset) -> ImportsBySplit:
    """Partition `imports` by the split of their parents in `dataset`.

    A run nearly always holds rewrites of test items, so those are set aside to be scored.

    Raises:
        InputError: If a file holds a rewrite of a test item, or a source holds no rewrite of a
            labelled training item.
    """
    split_by_id = {item.id: item.split for item in dataset.items}
    partition = ImportsBySplit()
    for source, source_imports in imported_examples.group_by_source(imports).items():
        items_by_split: dict[Split, list[Item]] = {split: [] for split in Split}
        for item in imported_examples.collect_derived_items(source_imports):
            parent_splits = {item.split, *map(split_by_id.get, get_parent_ids(item))}
            strictest_split = next(
                split for split in (Split.TEST, Split.VALID, Split.TRAIN) if split in parent_splits
            )
            items_by_split[strictest_split].append(item)
        train, test = items_by_split[Split.TRAIN], items_by_split[Split.TEST]
        if test and not (train and source_imports[0].is_from_run):
            raise InputError(
                f"{source} holds {len(test):,} rewrites of test items (such as "
                f"'{test[0].root_id}'), and training on them would leak the test split. To score "
                "them, pass them with --test-rewrites; to train, pass rewrites of training items."
            )
        if not (labelled_items := [item for item in train if item.label is not None]):
            raise InputError(
                f"{source} holds no rewrite of a labelled training item to train on. "
                "Pass rewrites of the training split with --rewrites."
            )
        partition.train += labelled_items
        partition.valid += imported_examples.restrict_all(
            source_imports, dataset.get_split("valid")
        )
        partition.test += imported_examples.restrict_all(source_imports, dataset.get_split("test"))
    return partition


def get_parent_ids(item: Item) -> tuple[str, ...]:
    """Return the ids of the dataset rows that `item` derives from, or its own if it is one."""
    return item.origin.parents if item.origin else (item.id,)


def get_probe_name(item: Item) -> str:
    """Return the name of the probe that generated the synthetic `item`."""
    assert item.origin
    return item.origin.probe


def remove_test_leakage(items: Sequence[Item], dataset: Dataset) -> list[Item]:
    """Return `items` without those that duplicate a test item or derive from such a duplicate.

    Ids are made unique too, because two sources may use the same probe name.
    """
    test_hashes = {hash_text(item.text) for item in dataset.get_split("test")}
    leaked_ids = {
        item.id for item in dataset.get_split("train") if hash_text(item.text) in test_hashes
    }
    safe_items, id_counts = [], Counter(item.id for item in dataset.items)
    for item in items:
        if leaked_ids.isdisjoint(get_parent_ids(item)) and hash_text(item.text) not in test_hashes:
            id_counts[item.id] += 1
            id_count = id_counts[item.id]
            safe_items.append(replace(item, id=f"{item.id}~{id_count}") if id_count > 1 else item)
    return safe_items


def write_augmented_file(run: RunContext, items: Sequence[Item]) -> None:
    """Write the training `items` to `AUGMENTED_FILE` in the run directory, replacing any."""
    with write_atomically(run.directory / AUGMENTED_FILE) as temporary_path:
        write_table(temporary_path, (item_to_row(item, run.id) for item in items), ITEM_COLUMNS)


def build_count_table(
    pool: Sequence[Item], written_items: Sequence[Item], failure_counts: Counter[str]
) -> ResultTable:
    """Return a table, by probe, of the items in `pool`, the failures, and the `written_items`."""
    pool_counts = Counter((get_probe_name(item), item.label) for item in pool)
    written_counts = Counter(map(get_probe_name, written_items))
    rows = [
        (
            name,
            pool_counts[name, Label.FAKE],
            pool_counts[name, Label.REAL],
            failure_counts[name],
            written_counts[name],
        )
        for name in dict.fromkeys([*(probe for probe, _ in pool_counts), *failure_counts])
    ]
    return ResultTable(
        "Synthetic training items",
        ("Probe", "Fake", "Real", "Failed", "In augmented.csv"),
        rows,
        "A probe adds nothing for an item that it leaves unchanged. "
        "Failed counts rewrites that the gate or the provider turned down.",
    )
