"""Load any data source as items with unique ids and a split each."""

import gc
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from salf_async.data.cell_parsing import format_cell
from salf_async.data.column_aliases import format_values
from salf_async.data.in_memory import read_in_memory
from salf_async.data.item_fields import set_item_field
from salf_async.data.labels import check_fake_labels
from salf_async.data.reader import ItemReader, ItemsByTable, TableMetadata
from salf_async.data.sources import locate_source, read_path
from salf_async.data.splits import assign_splits
from salf_async.errors import InputError
from salf_async.hashing import compute_items_digest
from salf_async.items import Item, Label, Split
from salf_async.settings import DataSettings, Settings

# A dataset's name or a path; or from Python, items, texts, dicts or a DataFrame.
DataSource = str | Path | Sequence[Item] | Sequence[str] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Dataset:
    """The items of a data source, with what the reader skipped and assumed.

    Attributes:
        name: The name or path that the user gave, for messages.
        items: The rows that have text, in source order.
        skipped: The number of skipped rows for each reason.
        notes: The reader's assumptions and warnings, as sentences.
        generated_splits: The splits that the source lacked.
        columns: For each field, such as `label`, the columns that it was read from.
        index: For in-memory data, the label of each source row, indexed by `Item.row`.
        empty_rows: The rows with no text, each with the number of `items` that precede it.
    """

    name: str
    items: list[Item] = field(repr=False)
    skipped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    generated_splits: tuple[Split, ...] = ()
    columns: dict[str, list[str]] = field(default_factory=dict)
    index: Sequence[Any] | None = field(default=None, repr=False)
    empty_rows: list[tuple[int, Item]] = field(default_factory=list, repr=False)

    @property
    def empty_items(self) -> list[Item]:
        """The rows with no text, for in-memory data."""
        return [] if self.index is None else [item for _, item in self.empty_rows]

    def get_empty_items(self, split: str) -> list[Item]:
        """Return the rows with no text, except those that a file assigns to another `split`."""
        keeps_all = self.index is not None or split == "all"
        return [item for _, item in self.empty_rows if keeps_all or item.split in (None, split)]

    def argsort_items(self, subset: Sequence[Item]) -> list[int]:
        """Return the indexes that put `subset`, of `items` and empty rows, in source order."""
        positions = {item.id: index for index, item in enumerate(self.items)}
        # The id of an empty row need not be unique.
        empty_positions = {id(item): count - 0.5 for count, item in self.empty_rows}
        keys = [positions[item.id] if item.text else empty_positions[id(item)] for item in subset]
        return sorted(range(len(keys)), key=keys.__getitem__)

    def get_split(self, name: str) -> list[Item]:
        """Return the items of the split `name` (train, valid, test or all), in source order."""
        if name == "all":
            return list(self.items)
        split = Split(name)
        return [item for item in self.items if item.split is split]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the texts and labels, independent of file format and row order."""
        seeds = {Label.REAL: 0, Label.FAKE: 1, None: 2}
        total = sum(
            xxhash.xxh3_128_intdigest(item.text.encode(), seeds[item.label]) for item in self.items
        )
        return f"{total % 2**128:032x}"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The item count and a digest of every field that a method can read."""
        return {"items": len(self.items), "digest": compute_items_digest(self.items)}


def load_dataset(source: DataSource, settings: Settings) -> Dataset:
    """Load a named dataset, a file, a directory or in-memory rows.

    Raises:
        InputError: `source` is missing, unreadable, empty or over a limit, or its columns or
            labels are ambiguous under `settings.data`.
    """
    return load_datasets([source], settings)[0]


def load_datasets(sources: Sequence[DataSource], settings: Settings) -> list[Dataset]:
    """Load each of `sources` as `load_dataset` does, with the same `settings.data`.

    Each `--fake-label` value must occur in at least one of them.
    """
    datasets, label_values, labelled_names = [], set(), []
    for source in sources:
        is_demo = isinstance(source, str) and source == "demo"
        reader = ItemReader(DataSettings(by=settings.data.by) if is_demo else settings.data)
        with _disable_gc():
            datasets.append(dataset := _read_dataset(source, reader, settings))
        label_values |= reader.label_values
        if not (is_demo or reader.exported_file_count) and any(
            item.label is not None for item in dataset.items
        ):
            labelled_names.append(dataset.name)
    if labelled_names:
        check_fake_labels(settings.data.fake_label, label_values, " or ".join(labelled_names))
    return datasets


def _read_dataset(source: DataSource, reader: ItemReader, settings: Settings) -> Dataset:
    index = None
    if isinstance(source, str | Path):
        name = format_cell(str(source))
        tables = read_path(locate_source(source, settings), reader)
    else:
        name = "the given data"
        rows, index = read_in_memory(source, TableMetadata(name), reader)
        tables = [(TableMetadata(name), rows)]
    reader.check_requested_columns()
    items = _merge_with_unique_ids(tables, reader)
    # The published Weibo21 files never change, so their row numbers remain the seeds.
    _finalize_content_keys(items, keep=not (isinstance(source, str) and source == "weibo21"))
    skipped = dict((+reader.skipped).most_common())
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in skipped.items())
    if not items and (index is None or not reader.empty_rows):
        cause = f"Every row was skipped ({reasons})" if skipped else "It has no rows"
        raise InputError(f"There are no items in {name}. {cause}. Check the file and its columns.")
    if skipped:
        count = sum(skipped.values())
        reader.add_note(f"{count:,} of {count + len(items):,} rows were skipped ({reasons}).")
    _inherit_labels(items)
    generated_splits = _fill_splits(items, reader)
    _add_missing_field_notes(items, reader)
    columns = {field_name: list(names) for field_name, names in reader.columns.items()}
    return Dataset(
        name, items, skipped, [*reader.notes], generated_splits, columns, index, reader.empty_rows
    )


@contextmanager
def _disable_gc() -> Iterator[None]:
    """Items have no reference cycles, and repeated collections double the load time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _merge_with_unique_ids(tables: ItemsByTable, reader: ItemReader) -> list[Item]:
    """Prefix an id that several tables use, and number one that a table repeats."""
    items = [item for _, rows in tables for item in rows]
    if len({item.id for item in items}) == len(items):
        return items
    table_counts = Counter(item_id for _, rows in tables for item_id in {item.id for item in rows})
    base_ids = [
        metadata.id_prefix + item.id if table_counts[item.id] > 1 else item.id
        for metadata, rows in tables
        for item in rows
    ]
    reserved_ids = set(base_ids)
    counts: Counter[str] = Counter()
    changed_ids = []
    for item, base_id in zip(items, base_ids, strict=True):
        counts[base_id] += 1
        while counts[base_id] > 1 and f"{base_id}#{counts[base_id]}" in reserved_ids:
            counts[base_id] += 1
        unique_id = f"{base_id}#{counts[base_id]}" if counts[base_id] > 1 else base_id
        if unique_id != item.id:
            set_item_field(item, "id", unique_id)
            changed_ids.append(unique_id)
    reader.add_note(
        f"Repeated ids made unique: {len(changed_ids):,}, such as {format_values(changed_ids[:1])}."
    )
    return items


def _finalize_content_keys(items: list[Item], *, keep: bool) -> None:
    """Number the content keys of identical texts, or remove all keys unless `keep`."""
    counts: dict[str, int] = {}
    for item in items:
        if key := item.content_key:
            count = counts[key] = counts.get(key, 0) + 1
            if not keep or count > 1:
                set_item_field(item, "content_key", f"{key}#{count}" if keep else None)


def _inherit_labels(items: list[Item]) -> None:
    if derived_items := [item for item in items if item.origin and item.label is None]:
        labels = {item.id: item.label for item in items}
        for item in derived_items:
            set_item_field(item, "label", labels.get(item.root_id))


def _fill_splits(items: list[Item], reader: ItemReader) -> tuple[Split, ...]:
    splits, generated, is_templated = assign_splits(items)
    for item, split in zip(items, splits, strict=True):
        set_item_field(item, "split", split)
    if generated:
        sizes = ", ".join(f"{splits.count(split):,} {split}" for split in Split)
        reader.add_note(
            f"The data has no {' or '.join(generated)} split, so a fixed rule made {sizes}."
        )
    if generated and is_templated:
        reader.add_note(
            "Most texts of a class are near copies of one another, too many to keep in one split, "
            "so figures on this data flatter a detector that learns from it."
        )
    return generated


def _add_missing_field_notes(items: list[Item], reader: ItemReader) -> None:
    if reader.title_only_count >= len(items) > 0:
        reader.add_note(
            "The data holds only titles, so its figures say little about whole articles."
        )
    elif reader.title_only_count:
        reader.add_note(f"Rows with a title and no body: {reader.title_only_count:,}.")
    unlabelled_count = sum(item.label is None for item in items)
    if 0 < unlabelled_count < len(items):
        reader.add_note(f"{unlabelled_count:,} unlabelled rows ignored in training and in figures.")
    elif unlabelled_count:
        reader.add_note(
            "No labels were found (--label-column names them): items can only be scored."
        )
    for column in list(reader.label_candidates)[:3]:
        reader.add_note(f"If {column!r} holds the labels, pass --label-column {column!r}.")
