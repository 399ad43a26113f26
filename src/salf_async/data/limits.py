"""Size limits on input. A dataset is held in memory."""

from salf_async.errors import InputError

MAX_BYTES = 4_000_000_000  # of a dataset's files
MAX_CHARACTERS = 2_000_000_000  # of all its texts
MAX_ROWS = 10_000_000
MAX_ROW_CHARACTERS = 20_000_000
MAX_DOCUMENT_CHARACTERS = 250_000_000  # of a JSON object that wraps all rows and is parsed whole
MAX_FILES = 200_000
MAX_CELLS = 100_000_000  # in the rectangles that a workbook's sheets span
SPARSE_CELL_ALLOWANCE = 5_000_000  # that a workbook may span however few are filled
WORKBOOK_BYTE_ALLOWANCE = 50_000_000  # that a workbook may expand to however small its file is


def check_size(size: int, limit: int, unit: str, subject: object) -> None:
    """Raise `InputError`, naming `subject` and `limit` in `unit`, if `size` exceeds `limit`."""
    if size > limit:
        raise InputError(
            f"{subject} is over the limit of {limit:,} {unit}. Use a subset of the data."
        )
