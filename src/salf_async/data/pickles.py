"""Read a pickled pandas DataFrame without importing pandas or executing any code in it."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from salf_async.data.tables import RowBatch, TableFile
from salf_async.errors import InputError

_ALLOWED_GLOBALS = {
    "builtins.slice",
    "numpy.dtype",
    "numpy.ndarray",
    "numpy.core.multiarray._reconstruct",
    "numpy._core.multiarray._reconstruct",
    "numpy.core.numeric._frombuffer",
    "numpy._core.numeric._frombuffer",
    "pandas._libs.internals._unpickle_block",
    "pandas.core.frame.DataFrame",
    "pandas.core.indexes.base.Index",
    "pandas.core.indexes.base._new_Index",
    "pandas.core.indexes.range.RangeIndex",
    "pandas.core.internals.managers.BlockManager",
}
_REMEDY = "If you trust the file, load it yourself and save it as CSV or Parquet."


class _Stub:
    """Replaces an allowed global, and only records its arguments and state."""

    name: str
    arguments: tuple[Any, ...]
    state: Any

    def __new__(cls, *arguments: Any) -> "_Stub":
        self = super().__new__(cls)
        self.arguments = arguments
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if f"{module}.{name}" not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it names {f'{module}.{name}'[:80]!r}")
        return type(name, (_Stub,), {"name": name})


def read_pickle(table: TableFile) -> Iterator[RowBatch]:
    """Yield the DataFrame as one batch. Raises `InputError` if it holds any other object."""
    with table.open_binary() as file:
        columns = _unpickle_columns(file, table.path)
    yield RowBatch(list(columns), columns.__getitem__)


def _unpickle_columns(file: IO[bytes], path: Path) -> dict[str, list[Any]]:
    try:
        return _extract_columns(_RestrictedUnpickler(file).load())
    except Exception as error:  # unpickling corrupt bytes may raise nearly anything
        cause = f" ({error})" if isinstance(error, pickle.UnpicklingError) else ""
        raise InputError(
            f"{path} is refused: it is not a plain pandas DataFrame{cause}. "
            f"No code in it was executed. {_REMEDY}"
        ) from None


def _extract_columns(frame: _Stub) -> dict[str, list[Any]]:
    manager = frame.state.get("_mgr") or frame.state["_data"]
    if manager.arguments:  # pandas 1.3 and later
        axes = manager.arguments[1]
        blocks = [block.arguments[:2] for block in manager.arguments[0]]
    else:
        state = manager.state[3]["0.14.1"]
        axes = state["axes"]
        blocks = [(block["values"], block["mgr_locs"]) for block in state["blocks"]]
    names = _rebuild_array(axes[0].arguments[1]["data"]).tolist()
    columns = {}
    for values, placement in blocks:
        indexes = (
            range(len(names))[slice(*placement.arguments)]
            if placement.name == "slice"
            else _rebuild_array(placement)
        )
        for index, column in zip(indexes, _rebuild_array(values), strict=True):
            columns[str(names[index])] = list(column.tolist())
    if len({len(column) for column in columns.values()}) != 1:
        raise ValueError("the columns differ in length")
    return columns


def _rebuild_array(array: _Stub) -> np.ndarray:
    if array.name == "_frombuffer":
        data, dtype, shape, order = array.arguments[:4]
    else:
        _, shape, dtype, is_fortran, data = array.state
        order = "F" if is_fortran else "C"
    if isinstance(data, list):
        flat = np.fromiter(data, object, len(data))
        return np.reshape(flat, tuple(shape))  # objects are listed row by row in either order
    element_type = np.dtype(dtype.state[1] + dtype.arguments[0])
    return np.frombuffer(data, element_type).reshape(tuple(shape), order=order)
