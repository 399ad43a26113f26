"""Checksums of a model's files, which detect modification and corruption."""

from pathlib import Path

import xxhash


def compute_checksum(path: Path) -> str:
    """Return the XXH3-128 hex digest of the file at `path`."""
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()


def compute_checksums(directory: Path) -> dict[str, str]:
    """Return the checksum of each file under `directory`, by its relative POSIX path."""
    files = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): compute_checksum(path) for path in files}
