"""Parquet and Arrow files, with the class names that Hugging Face `datasets` stores for them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import orjson
import pyarrow
import pyarrow.ipc
import pyarrow.parquet

from salf_async.data import limits
from salf_async.data.tables import BATCH_SIZE, RowBatch, TableFile

ClassNames = dict[str, dict[int, str]]  # column -> class index -> name

_FILE_FORMAT_MAGIC = b"ARROW1"
_INVALID_METADATA = (KeyError, TypeError, ValueError, AttributeError)


def read_parquet(table: TableFile) -> Iterator[RowBatch]:
    """Yield the batches of a Parquet file. Raises `InputError` if it is corrupt or too large."""
    try:
        with table.open_binary() as raw:
            file = pyarrow.parquet.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False)
            limits.check_size(file.metadata.num_rows, limits.MAX_ROWS, "rows", table.path)
            batches = file.iter_batches(BATCH_SIZE, use_threads=False)
            yield from _convert_batches(batches, _read_class_names(file.schema_arrow))
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise table.make_read_error(str(error).rstrip(".")) from None


def read_arrow(table: TableFile) -> Iterator[RowBatch]:
    """Yield the batches of an Arrow stream or file. Raises `InputError` if it is corrupt."""
    try:
        with table.open_binary() as raw:
            is_file_format = raw.read(len(_FILE_FORMAT_MAGIC)) == _FILE_FORMAT_MAGIC
            raw.seek(0)
            file = (pyarrow.ipc.open_file if is_file_format else pyarrow.ipc.open_stream)(raw)
            class_names = _read_class_names(file.schema)
            with suppress(FileNotFoundError, *_INVALID_METADATA):
                info = orjson.loads(table.path.with_name("dataset_info.json").read_bytes())
                class_names |= _get_class_names(info["features"])
            batches = (
                map(file.get_batch, range(file.num_record_batches)) if is_file_format else file
            )
            for batch in batches:
                limits.check_size(batch.num_rows, limits.MAX_ROWS, "rows", table.path)
                batch.validate(full=True)  # the IPC reader does not check offsets
                starts = range(0, batch.num_rows, BATCH_SIZE)
                slices = (batch.slice(start, BATCH_SIZE) for start in starts)
                yield from _convert_batches(slices, class_names)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise table.make_read_error(str(error).rstrip(".")) from None


def _convert_batches(batches: Iterable[Any], class_names: ClassNames) -> Iterator[RowBatch]:
    for batch in batches:
        yield RowBatch(batch.schema.names, partial(_get_column, batch, class_names))


def _get_column(batch: Any, class_names: ClassNames, name: str) -> list[Any]:
    values: list[Any] = batch.column(batch.schema.names.index(name)).to_pylist()
    if name not in class_names:
        return values
    get_name = class_names[name].get
    return [
        list(map(get_name, value)) if isinstance(value, list) else get_name(value)
        for value in values
    ]


def _read_class_names(schema: Any) -> ClassNames:
    try:
        return _get_class_names(orjson.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except _INVALID_METADATA:
        return {}


def _get_class_names(features: dict[str, Any]) -> ClassNames:
    """Return the names of each `ClassLabel` column, or list of them. Class 0 is often `fake`."""
    class_names = {}
    for column, feature in features.items():
        element = feature[0] if isinstance(feature, list) and feature else feature
        element = element.get("feature", element) if isinstance(element, dict) else None
        if isinstance(element, dict) and element.get("_type") == "ClassLabel":
            class_names[column] = dict(enumerate(element["names"]))
    return class_names
