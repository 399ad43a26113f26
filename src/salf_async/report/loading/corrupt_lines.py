"""Collect the corrupt lines that a reader skipped, and report them by file and line number."""

from dataclasses import dataclass, field
from pathlib import Path

_MAX_LISTED_LINES = 10


@dataclass
class CorruptLineCollector:
    """A corruption handler that records each skipped line.

    Attributes:
        lines: The skipped line numbers of each file.
    """

    lines: dict[Path, set[int]] = field(default_factory=dict)

    def __call__(self, path: Path, line_number: int) -> None:
        self.lines.setdefault(path, set()).add(line_number)

    def format_warnings(self) -> list[str]:
        """Return one warning for each file that has corrupt lines."""
        warnings = []
        for path, line_numbers in self.lines.items():
            listing = ", ".join(map(str, sorted(line_numbers)[:_MAX_LISTED_LINES]))
            if (omitted_count := len(line_numbers) - _MAX_LISTED_LINES) > 0:
                listing += f" and {omitted_count:,} more"
            noun, verb = ("line", "is") if len(line_numbers) == 1 else ("lines", "are")
            warnings.append(
                f"{path.name}, {noun} {listing}, {verb} damaged and left out. "
                f"`salf resume {path.parent.name}` does any missing work again."
            )
        return warnings
