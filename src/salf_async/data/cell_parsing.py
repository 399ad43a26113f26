"""Convert raw table cells to the fields of an item."""

import math
import re
from collections.abc import Sequence
from types import NoneType
from typing import Any

import orjson

from salf_async.items import Cascade

_SURROGATE = re.compile("[\ud800-\udfff]")
_PANDAS_MISSING_TYPES = ("NAType", "NaTType")


def format_cell(cell: Any) -> str:
    """Return `cell` as stripped text with `\\n` newlines and no surrogates, or "" if missing."""
    if isinstance(cell, str):
        text = cell
    elif isinstance(cell, float):  # spreadsheets store 17 as 17.0, and pandas a blank as NaN
        return "" if cell != cell else str(int(cell) if cell.is_integer() else cell)
    elif isinstance(cell, list | tuple):
        text = _join_parts(cell)
    elif isinstance(cell, bytes):
        text = cell.decode(errors="replace")
    elif cell is None or isinstance(cell, dict) or type(cell).__name__ in _PANDAS_MISSING_TYPES:
        return ""
    elif hasattr(cell, "tolist"):  # a NumPy array or scalar
        value = cell.tolist()
        return str(cell) if type(value) is type(cell) else format_cell(value)
    else:
        text = str(cell)
    if _SURROGATE.search(text):  # combine pairs, as a JSON parser does, and replace the rest
        text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.strip().replace("\r\n", "\n").replace("\r", "\n")


def _join_parts(parts: Sequence[Any]) -> str:
    """Join tokens, or paragraphs that may themselves be lists of tokens."""
    # Imported here because its Unicode patterns are slow to compile.
    from salf_async.data.detokenization import is_token_list, join_tokens

    texts = _filter_strings(parts)
    if texts and is_token_list(texts):
        return join_tokens(texts)
    return "\n".join(
        format_cell(part) if isinstance(part, str) else _join_parts(_filter_strings(part))
        for part in parts
        if isinstance(part, str | list | tuple)
    )


def _filter_strings(parts: Sequence[Any]) -> list[str]:
    return [part for part in parts if isinstance(part, str)]


def format_labels(cells: Sequence[Any]) -> list[str]:
    """Return `format_cells(cells)`, but with the labels in a list joined by `|`."""
    if set(map(type, cells)) <= {str, int, bool, float, NoneType}:
        return format_cells(cells)
    values = (cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells)
    return [
        "|".join(format_cells(value)) if isinstance(value, list | tuple) else format_cell(value)
        for value in values
    ]


def format_cells(cells: Sequence[Any]) -> list[str]:
    """Apply `format_cell` to `cells`, with a fast path for strings that need only stripping."""
    try:
        if b"\r" not in "".join(cells).encode():
            return list(map(str.strip, cells))
    except (TypeError, UnicodeEncodeError):
        pass
    return [str(cell) if type(cell) is int else format_cell(cell) for cell in cells]


def join_text_fields(fields: Sequence[str]) -> str:
    """Join the non-empty `fields` as paragraphs, omitting a title that the body starts with."""
    texts = [field for field in fields if field]
    return texts[1] if len(texts) == 2 and texts[1].startswith(texts[0]) else "\n\n".join(texts)


def parse_names(cell: Any, key: str) -> list[str]:
    """Return the non-empty names in `cell`, a list of strings or of `{key: name}` objects."""
    entries = cell if isinstance(cell, list) else [cell]
    names = (format_cell(entry.get(key) if isinstance(entry, dict) else entry) for entry in entries)
    return [name for name in names if name]


def parse_cascade(cell: Any) -> Cascade | None:
    """Return the repost tree in `cell`, a dict or its JSON, or None if `cell` is empty.

    Raises:
        ValueError: `cell` is not a valid tree.
    """
    if not cell:
        return None
    tree = orjson.loads(cell) if isinstance(cell, str) and cell.startswith("{") else cell
    parents = _validate_list(tree.get("parent") if isinstance(tree, dict) else None, {int})
    size = len(parents)
    seconds = _validate_list(tree.get("seconds") or [None] * size, {int, float, NoneType}, size)
    users = _validate_list(tree.get("user") or [None] * size, {int, str, NoneType}, size)
    if None in seconds:
        seconds = [math.nan if time is None else time for time in seconds]
    if attributes := tree.get("attributes") or None:
        for row in _validate_list(attributes, {list}, size):
            _validate_list(row, {int, float}, len(attributes[0]))
    if min(parents) < -1 or max(parents) >= size:
        raise ValueError(f"a parent index is outside -1 to {size - 1}")
    return Cascade(parents, seconds, users, attributes)


def _validate_list(values: Any, types: set[type], length: int | None = None) -> list[Any]:
    if not (values and isinstance(values, list) and types.issuperset(map(type, values))):
        raise ValueError("a list is missing or has an element of the wrong type")
    if length not in (None, len(values)):
        raise ValueError(f"expected a list of length {length}, got {len(values)}")
    return values
