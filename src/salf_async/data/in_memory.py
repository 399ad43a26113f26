"""Read data passed from Python: a DataFrame or Series, or a list of items, dicts or texts."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from salf_async.data.cell_parsing import format_cell
from salf_async.data.reader import ItemReader, TableMetadata
from salf_async.data.tables import RowBatch, batch_records
from salf_async.errors import InputError
from salf_async.items import Item, Label, Split


def read_in_memory(
    source: Any, metadata: TableMetadata, reader: ItemReader
) -> tuple[list[Item], Sequence[Any]]:
    """Return the items of `source`, and its row labels: the pandas index, or else positions.

    Raises:
        InputError: `source` or one of its rows has an unsupported type or an invalid field.
    """
    # A caller that passes a frame has already imported its library.
    pandas, polars = sys.modules.get("pandas"), sys.modules.get("polars")
    if pandas and isinstance(source, pandas.DataFrame | pandas.Series):
        frame = source.to_frame("text") if source.ndim == 1 else source
        batches = [_convert_frame(frame)] if len(frame) else []
        return reader.read_table(batches, metadata), frame.index
    if polars and isinstance(source, polars.DataFrame):
        source = source.to_dicts()
    try:
        rows = list(source)
    except TypeError:
        raise _make_type_error("data", source) from None
    if rows and all(isinstance(row, Item) for row in rows):
        return _normalize_items(rows, reader), range(len(rows))
    if isinstance(source, Mapping):
        raise _make_type_error("data", source)
    records = map(_convert_to_record, rows)
    return reader.read_table(batch_records(records, reader.skipped), metadata), range(len(rows))


def _make_type_error(subject: str, value: object) -> InputError:
    return InputError(
        f"{subject} has the type {type(value).__name__}. Pass a name, a path, a DataFrame, or a "
        "list of only Items, or of dicts or texts."
    )


def _convert_frame(frame: Any) -> RowBatch:
    names = [str(name) for name in frame.columns]

    def get_column(name: str) -> Sequence[Any]:
        series = frame.iloc[:, names.index(name)]
        values: list[Any] = series.astype(object).where(series.notna(), None).tolist()
        return values

    return RowBatch(names, get_column)


def _convert_to_record(row: Any) -> dict[str, Any]:
    if isinstance(row, dict):
        return row
    if isinstance(row, str) or row is None or (isinstance(row, float) and row != row):
        return {"text": row}
    raise _make_type_error("A row of data", row)


def _normalize_items(originals: Sequence[Item], reader: ItemReader) -> list[Item]:
    items = [_normalize_item(item, row, reader.options.by) for row, item in enumerate(originals)]
    for name in reader.options.by:
        if not any(item.slices and item.slices[name] for item in items):
            raise InputError(f"No Item has a '{name}'. --by takes domain, or a key of `extras`.")
    empty_items = [item for item in items if not item.text]
    reader.empty_rows = [((item.row or 0) - index, item) for index, item in enumerate(empty_items)]
    reader.skipped["no text"] += len(empty_items)
    return [item for item in items if item.text]


def _normalize_item(item: Item, row: int, slice_names: Sequence[str]) -> Item:
    try:
        fields = (
            {"domain": item.domain, **(item.extras or {}), **(item.slices or {})}
            if slice_names
            else {}
        )
        return replace(
            item,
            id=format_cell(item.id),
            text=format_cell(item.text),
            label=None if item.label is None else Label(item.label),
            split=None if item.split is None else Split(item.split),
            row=row,
            content_key=None,
            slices={name: format_cell(fields.get(name)) or None for name in slice_names} or None,
        )
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The Item at index {row} is invalid: {error}. Use Label's and Split's values."
        ) from None
