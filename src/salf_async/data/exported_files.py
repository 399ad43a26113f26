"""Recognise a file that `salf` exported, to which the flags for the user's files do not apply."""

from collections import Counter
from contextlib import suppress
from pathlib import Path

from salf_async.data.column_aliases import normalize_name
from salf_async.data.tables import TableFile, get_format_suffix
from salf_async.data.writer import FORMATS
from salf_async.errors import InputError
from salf_async.settings import DataSettings


def resolve_file_options(path: Path, options: DataSettings) -> DataSettings:
    """Return the options with which to read `path`.

    Returns:
        The same `options` object, unless a flag is set and `path` is an exported file. In that
        case, a copy without the encoding, `no_header` and the columns that the file lacks.
    """
    columns: set[str] = set()
    if any(options.model_dump().values()) and get_format_suffix(path)[1:] in FORMATS:
        with suppress(InputError, StopIteration):
            first_batch = next(TableFile(path, DataSettings(), Counter()).read_batches())
            columns = set(map(normalize_name, first_batch.column_names))
    if not {"id", "text", "synthetic"} <= columns:
        return options
    requested = {
        "text_column": options.text_column or [],
        "label_column": [options.label_column or "none"],
        "split_column": [options.split_column or "none"],
    }
    inapplicable = [
        setting
        for setting, names in requested.items()
        if set(map(normalize_name, names)) - columns - {"none"}
    ]
    overrides = dict.fromkeys(["encoding", *inapplicable]) | {"no_header": False}
    return options.model_copy(update=overrides)
