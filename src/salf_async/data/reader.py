"""Convert tables to items: select the columns, and count every skipped row."""

import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import xxhash

from salf_async.data import limits
from salf_async.data.cell_parsing import format_cells, format_labels, join_text_fields
from salf_async.data.column_aliases import (
    DOMAIN_COLUMNS,
    ID_COLUMNS,
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    SPLIT_VALUES,
    describe_column_choice,
    find_columns_by_alias,
    format_values,
    normalize_name,
)
from salf_async.data.exported_files import resolve_file_options
from salf_async.data.item_fields import read_optional_columns, set_item_field, set_optional_fields
from salf_async.data.label_columns import find_class_columns, find_label_candidates
from salf_async.data.labels import build_label_mapping, normalize_label
from salf_async.data.tables import RowBatch, TableFile
from salf_async.data.text_columns import select_text_columns
from salf_async.errors import InputError
from salf_async.items import Item, Label, Split
from salf_async.settings import DataSettings

_MAX_SAMPLED_BATCHES = 3  # that are searched for a column to suggest as the label
_UNDETERMINED_DOMAIN = "无法确定"  # Weibo21's authors drop these rows


class NoTextColumnError(InputError):
    """A table has no text column. In a directory, such a file is skipped."""


@dataclass(frozen=True)
class TableMetadata:
    """One table of a dataset, with the label and split that its path implies."""

    name: str
    id_prefix: str = ""  # for generated ids, and for ids that several tables use
    label: Label | None = None
    split: Split | None = None
    item_id: str = ""  # for a file that is one article


ItemsByTable = list[tuple[TableMetadata, list[Item]]]


@dataclass
class ItemReader:
    """Reads the tables of one dataset, and accumulates what was skipped and assumed.

    Dicts with `None` values are ordered sets. `skipped`, `notes`, `columns` and `empty_rows`
    become the `Dataset` attributes of those names.
    """

    options: DataSettings
    skipped: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)
    columns: dict[str, dict[str, None]] = field(default_factory=dict)
    empty_rows: list[tuple[int, Item]] = field(default_factory=list)
    title_only_count: int = 0
    exported_file_count: int = 0  # files to which the user's flags did not apply
    label_values: set[str] = field(default_factory=set)  # normalised
    label_candidates: dict[str, None] = field(default_factory=dict)  # columns to suggest
    _missing_column_errors: dict[str, str] = field(default_factory=dict)  # by field name
    _item_count: int = 0
    _sampled_batch_count: int = 0
    _row_count: int = 0
    _character_count: int = 0

    def add_note(self, note: str) -> None:
        """Record `note` once, unless it is empty."""
        if note:
            self.notes[note] = None

    def check_requested_columns(self) -> None:
        """Raise `InputError` if a column that the user requested was in none of the tables."""
        for field_name, message in self._missing_column_errors.items():
            if field_name not in self.columns:
                raise InputError(message)

    def create_table_file(self, path: Path) -> TableFile:
        """Return a `TableFile` for `path` that shares this reader's options, counts and notes."""
        return TableFile(path, self.options, self.skipped, self.notes)

    def read_file(self, path: Path, metadata: TableMetadata) -> list[Item]:
        """Return the items of the file at `path`. See `read_table`."""
        user_options = self.options
        self.options = resolve_file_options(path, user_options)
        self.exported_file_count += self.options is not user_options
        try:
            return self.read_table(self.create_table_file(path).read_batches(), metadata)
        finally:
            self.options = user_options

    def read_table(self, batches: Iterable[RowBatch], metadata: TableMetadata) -> list[Item]:
        """Return the items in the `batches` of one table, without the skipped rows.

        Raises:
            NoTextColumnError: A batch has no text column.
            InputError: The labels or splits are not recognised, or a limit is exceeded.
        """
        items: list[Item] = []
        empty_items: list[Item] = []
        label_values: list[str] = []  # their meaning depends on the whole column
        label_column, class_columns, row_count = None, None, 0
        for batch in batches:
            texts = self._read_texts(batch, metadata)
            self._check_limits(texts, metadata)
            if class_columns is None and texts:
                class_columns = find_class_columns(batch)
            column = self._find_label_column(batch, class_columns or [], metadata)
            label_column = column or label_column
            values = format_labels(batch.get_column(column)) if column else [""] * len(texts)
            normalized = {value: sys.intern(normalize_label(value)) for value in set(values)}
            excluded = {normalize_name(name) for name in (column or "", *(class_columns or ()))}
            domain_aliases = [name for name in DOMAIN_COLUMNS if name not in excluded]
            batch_items = self._build_items(batch, texts, row_count, metadata, domain_aliases)
            for item, value in zip(batch_items, values, strict=True):
                if isinstance(item, str):
                    self.skipped[item] += 1
                elif not item.text:
                    self.skipped["no text"] += 1
                    empty_items.append(item)
                else:
                    items.append(item)
                    label_values.append(normalized[value])
            row_count += len(texts)
        if label_column and any(label_values):
            items = self._assign_labels(items, label_values, label_column, metadata)
        elif items and metadata.label is not None:
            self.add_note("Labels come from the names of files and folders.")
            for item in items:
                set_item_field(item, "label", metadata.label)
        for empty_item in empty_items:
            index = bisect_left(items, empty_item.row or 0, key=lambda item: item.row or 0)
            self.empty_rows.append((self._item_count + index, empty_item))
        self._item_count += len(items)
        return items

    def _find_label_column(
        self, batch: RowBatch, fallbacks: list[str], metadata: TableMetadata
    ) -> str | None:
        requested = self.options.label_column
        column = self._select_column(batch, "label", LABEL_COLUMNS, requested, metadata)
        if column or requested or metadata.label is not None:
            return column
        if fallbacks:
            self.add_note(f"The label is read from '{fallbacks[0]}', whose values are class names.")
            return self._select_column(batch, "label", (), fallbacks[0], metadata)
        if self._sampled_batch_count < _MAX_SAMPLED_BATCHES:
            self._sampled_batch_count += 1
            self.label_candidates |= dict.fromkeys(find_label_candidates(batch))
        return None

    def _check_limits(self, texts: list[str], metadata: TableMetadata) -> None:
        self._row_count += len(texts)
        self._character_count += sum(map(len, texts))
        name, max_length = metadata.name, max(map(len, texts), default=0)
        limits.check_size(max_length, limits.MAX_ROW_CHARACTERS, "characters", f"A row of {name}")
        limits.check_size(self._row_count, limits.MAX_ROWS, "rows", name)
        limits.check_size(self._character_count, limits.MAX_CHARACTERS, "characters of text", name)

    def _select_column(
        self,
        batch: RowBatch,
        field_name: str,
        aliases: Sequence[str],
        requested: str | None,
        metadata: TableMetadata,
    ) -> str | None:
        """Return and record the `requested` column, or else the first that matches `aliases`."""
        if requested:
            column = batch.find_column(requested)
            if column is None and requested.lower() != "none":
                flag = f"--{field_name}-column"
                message = self._describe_missing(batch, metadata, f"'{requested}'", flag)
                self._missing_column_errors.setdefault(field_name, message)
        else:
            candidates = find_columns_by_alias(batch.column_names, aliases)
            column = next(iter(candidates), None)
            if len(candidates) > 1 and field_name in ("label", "split"):
                self.add_note(describe_column_choice(field_name, candidates))
        if column is not None:
            self.columns.setdefault(field_name, {})[column] = None
        return column

    def _describe_missing(
        self, batch: RowBatch, metadata: TableMetadata, column: str, flag: str
    ) -> str:
        message = f"{metadata.name} has no column {column}."
        if self.options.no_header:
            cells = ("".join(_read_strings(batch, name, 0)[:1]) for name in batch.column_names)
            first_row = format_values(cells, 20)
            return f"{message} Its first row is {first_row}. Pass {flag} a 1-based position."
        hint = " If those are data, not names, add --no-header." * (flag == "--text-column")
        return (
            f"{message} Its columns are {format_values(batch.column_names, 20)}. "
            f"Pass {flag} a name or a 1-based position.{hint}"
        )

    def _read_texts(self, batch: RowBatch, metadata: TableMetadata) -> list[str]:
        only_column = ["1"] if list(batch.column_names) == ["1"] else None
        requested, flag = self.options.text_column or only_column, "--text-column"
        for name in requested or ():
            if batch.find_column(name) is None and name.lower() != "none":
                raise NoTextColumnError(self._describe_missing(batch, metadata, f"'{name}'", flag))
        selection = select_text_columns(batch.column_names, requested)
        if not selection.columns:
            expected = "of text with a recognised name"
            raise NoTextColumnError(self._describe_missing(batch, metadata, expected, flag))
        self.notes.update(dict.fromkeys(selection.notes))
        self.columns.setdefault("text", {}).update(dict.fromkeys(selection.columns))
        columns = [format_cells(batch.get_column(name)) for name in selection.columns]
        if selection.has_title:
            bodies = columns[1] if len(columns) > 1 else [""] * len(columns[0])
            self.title_only_count += sum(
                bool(title and not body) for title, body in zip(columns[0], bodies, strict=True)
            )
        if len(columns) == 1:
            return columns[0]
        return list(map(join_text_fields, zip(*columns, strict=True)))

    def _read_splits(
        self, batch: RowBatch, size: int, metadata: TableMetadata
    ) -> list[Split | None]:
        requested = self.options.split_column
        column = self._select_column(batch, "split", SPLIT_COLUMNS, requested, metadata)
        values = _read_strings(batch, column, size)
        splits = {
            value: SPLIT_VALUES.get(normalize_name(value))
            for value in set(values)
            if normalize_label(value)
        }
        if unknown := sorted(value for value, split in splits.items() if split is None):
            raise InputError(
                f"The column '{column}' of {metadata.name} holds {format_values(unknown)}, not "
                "train, valid or test. Rename those, or pass --split-column with another column "
                "or none."
            )
        default_split = None if (requested or "").lower() == "none" else metadata.split
        return [splits.get(value, default_split) for value in values]

    def _read_slices(
        self, batch: RowBatch, domains: list[str], metadata: TableMetadata
    ) -> Sequence[dict[str, str | None] | None]:
        """Return each row's values in the `--by` columns. Equal rows share one dict."""
        columns = {}
        for requested in self.options.by:
            field_name = f"by {requested}"
            if (column := batch.find_column(requested)) is not None:
                columns[requested] = _read_strings(batch, column, len(domains))
            elif normalize_name(requested) == "domain" and "domain" in self.columns:
                columns[requested], column = domains, next(iter(self.columns["domain"]))
            else:
                message = self._describe_missing(batch, metadata, f"'{requested}'", "--by")
                self._missing_column_errors.setdefault(field_name, message)
                continue
            self.columns[field_name] = {column: None}
        if not columns:
            return [None] * len(domains)
        rows = list(zip(*columns.values(), strict=True))
        slices_by_row = {
            row: {name: value or None for name, value in zip(columns, row, strict=True)}
            for row in set(rows)
        }
        return [slices_by_row[row] for row in rows]

    def _build_items(
        self,
        batch: RowBatch,
        texts: list[str],
        row_offset: int,
        metadata: TableMetadata,
        domain_aliases: list[str],
    ) -> list[Item | str]:
        """Return each row's unlabelled item, or the reason to skip the row."""
        size = len(texts)
        id_column = self._select_column(batch, "id", ID_COLUMNS, None, metadata)
        domain_column = self._select_column(batch, "domain", domain_aliases, None, metadata)
        ids = _read_strings(batch, id_column, size)
        domains = _read_strings(batch, domain_column, size)
        slice_rows = self._read_slices(batch, domains, metadata)
        splits = self._read_splits(batch, size, metadata)
        rows = zip(ids, texts, splits, domains, slice_rows, strict=True)
        items: list[Item | str] = []
        for row, (item_id, text, split, domain, slices) in enumerate(rows, row_offset):
            item_id = item_id or metadata.item_id
            item = Item(
                item_id or f"{metadata.id_prefix}{row + 1}",
                text,
                None,
                split,
                sys.intern(domain) or None,
                row=row,
                slices=slices,
                content_key=None if item_id else xxhash.xxh3_64_hexdigest(text.encode()),
            )
            if text and domain == _UNDETERMINED_DOMAIN:
                items.append(f"category {_UNDETERMINED_DOMAIN} (undetermined)")
            else:
                items.append(item)
        optional_columns = read_optional_columns(batch)
        for index, entry in enumerate(items if optional_columns else ()):
            try:
                if isinstance(entry, Item) and entry.text:
                    cells = {name: column[index] for name, column in optional_columns.items()}
                    set_optional_fields(entry, cells)
            except ValueError:
                items[index] = "cascade is not lists of parent, seconds and user"
        return items

    def _assign_labels(
        self, items: list[Item], values: list[str], column: str, metadata: TableMetadata
    ) -> list[Item]:
        options, distinct_values = self.options, set(values)
        is_positional = (options.label_column or "").isdecimal() and not options.no_header
        if is_positional and normalize_label(column) in distinct_values - {""}:
            raise InputError(
                f"The first row of {metadata.name} has the label '{column}' instead of a column "
                "name. If the file has no header, add --no-header."
            )
        self.label_values |= distinct_values - {""}
        mapping = build_label_mapping(
            distinct_values, column, options.fake_label, metadata.label, metadata.name
        )
        self.add_note(mapping.note)
        retained_items = []
        for item, value in zip(items, values, strict=True):
            if value in mapping.skip_reasons:
                self.skipped[mapping.skip_reasons[value]] += 1
            else:
                set_item_field(item, "label", mapping.labels.get(value))
                retained_items.append(item)
        return retained_items


def _read_strings(batch: RowBatch, column: str | None, size: int) -> list[str]:
    return [""] * size if column is None else format_cells(batch.get_column(column))
