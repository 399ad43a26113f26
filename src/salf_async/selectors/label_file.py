"""Write selected items to a file for labelling. An existing file is never changed."""

import filecmp
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from salf_async.data import writer
from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.storage.atomic_files import write_atomically

_COLUMNS = ("id", "label", "text", "domain", "synthetic")


def check_path_unused(path: Path) -> None:
    """Raise `InputError` if `path` exists."""
    if os.path.lexists(path):
        raise _build_exists_error(path)


def write_label_file(items: Sequence[Item], path: Path | None) -> Path:
    """Write `items` to a file that is absent or already has exactly that content.

    Args:
        items: The items to label.
        path: The file, or None for the first usable `to-label-N.csv` in the working directory.

    Returns:
        The path of the file.

    Raises:
        InputError: If `path` exists and has other content.
    """
    if path is None:
        paths = (Path(f"to-label-{number}.csv") for number in itertools.count(1))
        return next(candidate for candidate in paths if _try_write(items, candidate))
    if not _try_write(items, path):
        raise _build_exists_error(path)
    return path


def _build_exists_error(path: Path) -> InputError:
    return InputError(
        f"--out {path} exists and may contain labels, so it was not overwritten. Pass another "
        f"--out. To use its labels, add --labelled {path}."
    )


def _try_write(items: Sequence[Item], path: Path) -> bool:
    """Write `items` to `path` unless it has other content, and return whether it holds them."""
    rows = [
        {name: row[name] for name in _COLUMNS} | ({"cascade": item.cascade} if item.cascade else {})
        for item, row in zip(items, map(writer.item_to_row, items), strict=True)
    ]
    try:
        with write_atomically(path) as temporary_path:
            writer.write_table(temporary_path, rows, _COLUMNS)
            if os.path.lexists(path) and not (
                path.is_file() and filecmp.cmp(temporary_path, path, shallow=False)
            ):
                raise FileExistsError(path)
    except FileExistsError:
        if not os.path.lexists(path):
            raise
        return False
    return True
