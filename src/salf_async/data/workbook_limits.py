"""Check in constant memory that an xlsx workbook is safe to load.

calamine allocates the whole rectangle around a sheet's cells and copies a shared string into each
cell that refers to it. A small file can therefore exhaust memory, which aborts the process.
"""

import re
import zipfile
from array import array
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import IO
from xml.parsers import expat

from salf_async.data import limits
from salf_async.errors import InputError

Attributes = dict[str, str]

_CHUNK_BYTES = 1 << 16
_MAX_TAG_BYTES = 1 << 20
_MAX_DEPTH = 100
_MAX_EXPANSION_RATIO = 100  # of XML bytes, and of cell characters, to the file's bytes
_MAX_SPANNED_PER_FILLED_CELL = 20
_CELL_REFERENCE = re.compile(r"([A-Za-z]{1,3})([0-9]{1,10})")


def check_workbook(file: IO[bytes], path: Path) -> None:
    """Scan the sheets and shared strings of the workbook in `file`.

    Args:
        file: The workbook, open for reading and seekable.
        path: Its path, for its size and for messages.

    Raises:
        InputError: The workbook exceeds a limit.
        ValueError: Its structure is invalid.
        zipfile.BadZipFile: It is not a zip archive.
    """
    size_limit = max(limits.WORKBOOK_BYTE_ALLOWANCE, _MAX_EXPANSION_RATIO * path.stat().st_size)
    with zipfile.ZipFile(file) as archive:
        _WorkbookScanner(archive, path, min(size_limit, limits.MAX_BYTES)).scan_workbook()


def _get_base_name(part: str) -> str:
    return part.replace("\\", "/").rpartition("/")[2].lower()


@cache
def _parse_column(letters: str) -> int:
    digits = (ord(letter) - ord("A") + 1 for letter in reversed(letters.upper()))
    return sum(digit * 26**power for power, digit in enumerate(digits))


class _WorkbookScanner:
    def __init__(self, archive: zipfile.ZipFile, path: Path, size_limit: int) -> None:
        self._archive, self._path, self._size_limit = archive, path, size_limit
        self._shared_lengths = array("L")
        self._scanned_bytes = self._total_characters = self._row_characters = 0
        self._filled_cells = self._spanned_cells = self._depth = 0
        self._row = self._column = self._last_row = self._last_column = 0
        self._shared_index: str | None = None  # the text so far of a cell of type "s"
        self._is_filled = False

    def scan_workbook(self) -> None:
        unpacked_bytes = sum(entry.file_size for entry in self._archive.infolist())
        limits.check_size(unpacked_bytes, self._size_limit, "bytes when unpacked", self._path)
        self._scan_part("sharedStrings.xml", self._start_shared, self._end_shared)
        workbook_parts = {"workbook.xml"} | {
            _get_base_name(relationship.get("Target", ""))
            for relationship in self._find_elements(".rels", "Relationship")
            if relationship.get("Type", "").endswith("/officeDocument")
        }
        sheet_count = 0
        for part in sorted(workbook_parts):
            targets = {
                relationship.get("Id"): relationship.get("Target", "")
                for relationship in self._find_elements(f"{part}.rels", "Relationship")
            }
            for sheet in self._find_elements(part, "sheet"):
                self._scan_sheet(sheet.get("name", ""), targets.get(sheet.get("id"), ""))
                sheet_count += 1
        if not sheet_count:
            raise ValueError("it has no sheet")

    def _find_elements(self, part: str, tag: str) -> list[Attributes]:
        elements = []

        def collect_element(name: str, attributes: Attributes) -> None:
            if name == tag:
                elements.append(
                    {key.rpartition(":")[2]: value for key, value in attributes.items()}
                )
                limits.check_size(len(elements), limits.MAX_FILES, "parts", self._path)

        self._scan_part(part, collect_element, lambda name: None)
        return elements

    def _scan_part(
        self, part: str, on_start: Callable[[str, Attributes], None], on_end: Callable[[str], None]
    ) -> None:
        """Parse every member with the base name of `part`, since readers resolve paths loosely."""

        def start_element(name: str, attributes: Attributes) -> None:
            self._depth += 1
            if self._depth > _MAX_DEPTH:
                raise ValueError(f"{part} is nested too deeply")
            on_start(name.rpartition(":")[2], attributes)

        def end_element(name: str) -> None:
            self._depth -= 1
            on_end(name.rpartition(":")[2])

        def reject_doctype(*_: object) -> None:
            raise ValueError(f"{part} declares a document type")

        for entry in self._archive.infolist():
            if _get_base_name(entry.filename) != _get_base_name(part) or entry.is_dir():
                continue
            self._scanned_bytes += entry.file_size
            limits.check_size(
                self._scanned_bytes, self._size_limit, "bytes when unpacked", self._path
            )
            parser = expat.ParserCreate()
            parser.buffer_text = True
            parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
            parser.CharacterDataHandler = self._add_text
            parser.StartDoctypeDeclHandler = reject_doctype
            self._row_characters = 0
            try:
                with self._archive.open(entry) as member:
                    while chunk := member.read(_CHUNK_BYTES):
                        parser.Parse(chunk)
                        if member.tell() - parser.CurrentByteIndex > 2 * _MAX_TAG_BYTES:
                            raise ValueError(f"{part} has a tag of over {_MAX_TAG_BYTES:,} bytes")
                    parser.Parse(b"", True)
            except (expat.ExpatError, LookupError, RuntimeError) as error:
                # Invalid XML, an unknown encoding, or a member that zipfile cannot open.
                raise ValueError(f"{part}: {error}") from None

    def _add_text(self, text: str) -> None:
        self._add_characters(len(text))
        if self._shared_index is not None:
            self._shared_index += text

    def _add_characters(self, count: int) -> None:
        self._row_characters += count
        self._total_characters += count
        if self._row_characters > limits.MAX_ROW_CHARACTERS:
            row = f"A row of {self._path}"
            limits.check_size(self._row_characters, limits.MAX_ROW_CHARACTERS, "characters", row)
        if self._total_characters > self._size_limit:
            unit = "characters for a workbook of its size"
            limits.check_size(self._total_characters, self._size_limit, unit, self._path)

    def _start_shared(self, name: str, attributes: Attributes) -> None:
        if name == "si":
            self._row_characters = 0

    def _end_shared(self, name: str) -> None:
        if name == "si":
            self._shared_lengths.append(self._row_characters)

    def _scan_sheet(self, name: str, part: str) -> None:
        self._row = self._column = self._last_row = self._last_column = 0
        self._scan_part(part, self._start_in_sheet, self._end_in_sheet)
        self._spanned_cells += self._last_row * self._last_column
        allowed_cells = (
            limits.SPARSE_CELL_ALLOWANCE + _MAX_SPANNED_PER_FILLED_CELL * self._filled_cells
        )
        if self._spanned_cells > (cell_limit := min(allowed_cells, limits.MAX_CELLS)):
            raise InputError(
                f"The sheet {name[:40]!r} of {self._path} extends to row {self._last_row:,} and "
                f"column {self._last_column:,}, which is over this workbook's limit of "
                f"{cell_limit:,} cells. Delete any cells outside the table, or save it as CSV."
            )

    def _start_in_sheet(self, name: str, attributes: Attributes) -> None:
        if name == "c":
            self._column += 1
            if (reference := attributes.get("r")) is not None:
                if not (match := _CELL_REFERENCE.fullmatch(reference)):
                    raise ValueError(f"{reference[:20]!r} is not a cell reference")
                self._column, self._row = _parse_column(match[1]), int(match[2])
            self._shared_index = "" if attributes.get("t") == "s" else None
            self._is_filled = False
        elif name in ("v", "is"):
            self._is_filled = True
            if self._shared_index:
                self._shared_index = ""  # discard the text of a preceding formula
        elif name == "row":
            self._row = int(attributes.get("r", self._row + 1))
            self._column = self._row_characters = 0

    def _end_in_sheet(self, name: str) -> None:
        if name == "v" and self._shared_index:
            index = int(self._shared_index)
            if not 0 <= index < len(self._shared_lengths):
                raise ValueError(f"the shared string {index} is missing")
            self._add_characters(self._shared_lengths[index])
        elif name == "c" and self._is_filled:
            self._filled_cells += 1
            self._last_row = max(self._last_row, self._row)
            self._last_column = max(self._last_column, self._column)
