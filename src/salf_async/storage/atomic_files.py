"""Atomic writes of files and directories: a crash leaves the old content or the new."""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import orjson

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2  # also the value of RENAME_SWAP on macOS


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a path at which to create a file or a directory, which then replaces `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".part-{os.getpid()}-{path.name}")
    _remove_path(temporary_path)  # process ids repeat, in containers on every start
    try:
        yield temporary_path
        is_directory = temporary_path.is_dir()
        for file in temporary_path.rglob("*") if is_directory else [temporary_path]:
            if file.is_file():
                if is_directory:
                    _apply_umask(file, temporary_path)
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())
        if not (is_directory and path.is_dir()):
            temporary_path.replace(path)
        elif not _exchange_paths(temporary_path, path):
            _replace_through_backup(temporary_path, path)
    finally:
        _remove_path(temporary_path)


def find_complete_copy(directory: Path) -> Path:
    """Return `directory`, or its backup if a write was killed between its two renames."""
    if directory.exists():
        return directory
    backup = _get_backup_path(directory.resolve())
    return backup if backup.is_dir() else directory


def recover_directory(directory: Path) -> None:
    """Restore `directory` from its backup if it is missing, and delete temporary copies of it.

    The caller must hold a lock that excludes every other writer of `directory`.
    """
    if (complete_copy := find_complete_copy(directory)) != directory:
        complete_copy.rename(directory)
    _remove_path(_get_backup_path(directory))
    for sibling in directory.parent.glob(".part-*"):
        if re.fullmatch(rf"\.part-\d+-{re.escape(directory.name)}", sibling.name):
            _remove_path(sibling)


def write_json(path: Path, value: Any) -> None:
    """Replace `path` atomically with `value` as indented JSON."""
    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(orjson.dumps(value, option=options))


def _apply_umask(file: Path, new_directory: Path) -> None:
    """Give `file` the default mode. safetensors writes through a temporary file of mode 0600."""
    # `os.umask` can read the mask only by changing it for all threads. A new directory has it too.
    mode = new_directory.stat().st_mode & 0o666
    if file.stat().st_mode & 0o666 != mode:
        file.chmod(mode)


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swap two paths in one system call, and return whether that succeeded.

    `os.replace` cannot replace a directory that has files. Windows and NFS have no such call.
    """
    if os.name != "posix":
        return False
    import ctypes

    libc, source, destination = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return not libc.renamex_np(source, destination, _RENAME_EXCHANGE)
    return hasattr(libc, "renameat2") and not libc.renameat2(
        _AT_FDCWD, source, _AT_FDCWD, destination, _RENAME_EXCHANGE
    )


def _replace_through_backup(source: Path, destination: Path) -> None:
    """Move `source` to `destination`, and the old content of `destination` to `source`."""
    backup = _get_backup_path(destination)
    _remove_path(backup)
    destination.rename(backup)
    try:
        source.rename(destination)
    finally:
        backup.rename(source if destination.exists() else destination)


def _get_backup_path(directory: Path) -> Path:
    return directory.with_name(f".salf-backup-{directory.name}")


def _remove_path(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
