"""Set the fields of items while a dataset is being read."""

import sys
from collections.abc import Sequence
from typing import Any

from salf_async.data.cell_parsing import format_cell, parse_cascade, parse_names
from salf_async.data.column_aliases import normalize_name
from salf_async.data.tables import RowBatch
from salf_async.items import Item, Origin

_ARG_COLUMNS = ("td_rationale", "td_pred", "cs_rationale", "cs_pred")
_OPTIONAL_COLUMNS = (
    *_ARG_COLUMNS,
    "entity_list",
    "visual_materials",
    "cascade",
    "parent_id",
    "probe",
)

# `Item` is frozen. During loading no other code holds a reference to one, and assigning in place
# is many times faster than `dataclasses.replace`.
set_item_field = object.__setattr__


def read_optional_columns(batch: RowBatch) -> dict[str, Sequence[Any]]:
    """Return the provenance and method-specific columns of `batch`, by canonical name."""
    names = {normalize_name(name): name for name in batch.column_names}
    return {
        name: batch.get_column(names[normalize_name(name)])
        for name in _OPTIONAL_COLUMNS
        if normalize_name(name) in names
    }


def set_optional_fields(item: Item, row: dict[str, Any]) -> None:
    """Set the origin, extras, clips and cascade of `item` from its `read_optional_columns` row.

    Raises:
        ValueError: The cascade is invalid.
    """
    parent_id, probe = format_cell(row.get("parent_id")), format_cell(row.get("probe"))
    if parent_id and probe:
        set_item_field(item, "origin", Origin((parent_id,), sys.intern(probe)))
    extras: dict[str, Any] = {
        name: value for name in _ARG_COLUMNS if name in row and (value := format_cell(row[name]))
    }
    if isinstance(row.get("entity_list"), list):
        extras["entities"] = parse_names(row["entity_list"], "entity")
    set_item_field(item, "extras", extras or None)
    if "visual_materials" in row:
        set_item_field(item, "clips", tuple(parse_names(row["visual_materials"], "path")))
    set_item_field(item, "cascade", parse_cascade(row.get("cascade")))
