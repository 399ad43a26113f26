"""Output files that the user names. One is replaced only if salf wrote its current content."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.storage.atomic_files import write_atomically
from salf_async.storage.checksums import compute_checksum


def _get_marker_path(path: Path, content_path: Path, cache_directory: Path) -> Path:
    """Return the path of an empty file whose existence records that salf wrote this content."""
    return (
        cache_directory
        / "written"
        / compute_digest(ascii(path.resolve()), compute_checksum(content_path))
    )


def check_replaceable(path: Path, cache_directory: Path) -> None:
    """Check, before any work is done, that `path` may be written.

    Args:
        path: The output file.
        cache_directory: Holds the record of what salf has written.

    Raises:
        InputError: An ancestor is not a directory, or `path` has content that salf did not write.
    """
    ancestor = next(parent for parent in path.absolute().parents if parent.exists())
    if not ancestor.is_dir():
        raise InputError(f"Cannot write {path}: {ancestor} is not a directory. Name another file.")
    if not path.exists():
        return
    if not path.is_file() or (
        path.stat().st_size and not _get_marker_path(path, path, cache_directory).exists()
    ):
        raise InputError(
            f"{path} exists and has content that salf did not write, so it is left alone. "
            "Name another file, or remove that one."
        )


@contextmanager
def replace_if_unmodified(path: Path, cache_directory: Path) -> Iterator[Path]:
    """Write `path` as `write_atomically` does, if it passes `check_replaceable` at the end."""
    with write_atomically(path) as temporary_path:
        yield temporary_path
        if not (path.is_file() and compute_checksum(path) == compute_checksum(temporary_path)):
            check_replaceable(path, cache_directory)
        with suppress(OSError):  # without a marker the next write is refused, which loses nothing
            marker_path = _get_marker_path(path, temporary_path, cache_directory)
            marker_path.parent.mkdir(parents=True, exist_ok=True)
            marker_path.touch()
