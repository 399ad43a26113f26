"""Read a table of fact-checks. Unlike a dataset's labels, its ratings may be graded."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from salf_async.data import limits
from salf_async.data.cell_parsing import format_cells, format_labels
from salf_async.data.column_aliases import (
    BODY_COLUMNS,
    ID_COLUMNS,
    LABEL_COLUMNS,
    TITLE_COLUMNS,
    VERDICT_COLUMNS,
    find_columns_by_alias,
    format_values,
    normalize_name,
)
from salf_async.data.labels import build_label_mapping, normalize_label
from salf_async.data.tables import RowBatch, TableFile
from salf_async.errors import InputError
from salf_async.settings import DataSettings

_CLAIM_COLUMNS = ("claim", "claimtext", "claimreviewed", "vclaim", "statement", "说法", "传言")
_EXPLANATION_COLUMNS = ("explanation", "justification", "summary", "真相")
_RATING_COLUMNS = (*VERDICT_COLUMNS, "textualrating", "ruling", "结论", "评级")
# The column names of each field, in order of precedence.
_ALIASES_BY_FIELD = {
    "id": ("factcheckid", "claimid", "vclaimid", *ID_COLUMNS, "url", "link"),
    "claim": _CLAIM_COLUMNS,
    "title": TITLE_COLUMNS,
    "text": (*_EXPLANATION_COLUMNS, *(name for name in BODY_COLUMNS if name not in _CLAIM_COLUMNS)),
    "rating": (*_RATING_COLUMNS, *LABEL_COLUMNS),
    "date": ("date", "reviewdate", "datepublished", "publisheddate", "published", "日期"),
}
_TEXT_FIELDS = ("claim", "title", "text")
_MAX_ID_CHARACTERS = 300
_CODED_RATING = re.compile(r"-?\d+(?:[.,]\d+)?|yes|no|y|n|是|否")


class FactCheck(NamedTuple):
    """One row of an archive. A field that the row lacks is empty.

    Attributes:
        id: Unique in the archive. It defaults to the 1-based row number.
        claim: The claim that was checked.
        title: The fact-check's headline.
        text: The fact-check's explanation or body.
        rating: The verdict in words, such as "half true".
        date: The date, as the file writes it.
    """

    id: str
    claim: str
    title: str
    text: str
    rating: str
    date: str


def read_fact_checks(path: Path) -> tuple[list[FactCheck], list[str]]:
    """Read the table at `path`, in any format that `TableFile` reads.

    Returns:
        The distinct fact-checks in file order, and notes on what was skipped or assumed.

    Raises:
        InputError: The file is unreadable, has no fact-check, or has ambiguous ratings.
    """
    text_aliases = [alias for field in _TEXT_FIELDS for alias in _ALIASES_BY_FIELD[field]]
    table = TableFile(path, DataSettings(text_column=text_aliases), Counter(), takes_flags=False)
    rows: list[FactCheck] = []
    rating_column, character_count = "", 0
    for batch in table.read_batches():
        columns = _select_columns(batch, path)
        rating_column = columns.get("rating", rating_column)
        batch_rows = _read_rows(batch, columns)
        rows += batch_rows
        character_count += sum(len(cell) for row in batch_rows for cell in row)
        limits.check_size(len(rows), limits.MAX_ROWS, "rows", path)
        limits.check_size(character_count, limits.MAX_CHARACTERS, "characters of text", path)
    fact_checks = _decode_ratings(_select_distinct_rows(rows, table), rating_column, table)
    reasons = "; ".join(f"{reason}: {count:,}" for reason, count in (+table.skipped).items())
    if not fact_checks:
        cause = f"Every row was skipped ({reasons})" if reasons else "It has no rows"
        raise InputError(f"There are no fact-checks in {path}. {cause}. Check the file.")
    skip_notes = [f"Rows were skipped ({reasons})."] if reasons else []
    return fact_checks, [f"{path}: {note}" for note in (*table.notes, *skip_notes)]


def _select_columns(batch: RowBatch, path: Path) -> dict[str, str]:
    """Return the column of each field that `batch` has."""
    columns = {
        field: matches[0]
        for field, aliases in _ALIASES_BY_FIELD.items()
        if (matches := find_columns_by_alias(batch.column_names, aliases))
    }
    if columns.keys().isdisjoint(_TEXT_FIELDS):
        raise InputError(
            f"{path} has no column of claims. Its columns are "
            f"{format_values(batch.column_names, 20)}. In its header, name one of them 'claim', "
            "'title' or 'text'."
        )
    return columns


def _read_rows(batch: RowBatch, columns: dict[str, str]) -> list[FactCheck]:
    cells = {
        field: (format_labels if field == "rating" else format_cells)(batch.get_column(column))
        for field, column in columns.items()
    }
    empty_cells = [""] * len(next(iter(cells.values())))
    fields = (cells.get(field, empty_cells) for field in FactCheck._fields)
    return [FactCheck(*row) for row in zip(*fields, strict=True)]


def _select_distinct_rows(rows: Sequence[FactCheck], table: TableFile) -> list[FactCheck]:
    """Give each row a unique id. Empty and repeated rows are counted in `table.skipped`."""
    fact_checks: dict[FactCheck, FactCheck] = {}
    id_counts: Counter[str] = Counter()
    for row_number, row in enumerate(rows, 1):
        if not (row.claim or row.title or row.text):
            table.skipped["no text"] += 1
        elif row in fact_checks:
            table.skipped["duplicate"] += 1
        else:
            unique_id = base_id = " ".join(row.id[:_MAX_ID_CHARACTERS].split()) or str(row_number)
            while id_counts[unique_id]:
                id_counts[base_id] += 1
                unique_id = f"{base_id}#{id_counts[base_id]}"
            id_counts[unique_id] = 1
            fact_checks[row] = row._replace(id=unique_id)
    return list(fact_checks.values())


def _decode_ratings(rows: list[FactCheck], column: str, table: TableFile) -> list[FactCheck]:
    """Replace codes, such as 1 in `label` or true in `is_fake`, with "fake" and "real"."""
    values = {row.rating: normalize_label(row.rating) for row in rows}
    ratings = {rating: rating if value else "" for rating, value in values.items()}
    distinct_values = set(values.values()) - {""}
    has_codes = any(map(_CODED_RATING.fullmatch, distinct_values))
    # In these columns, true and false rate the claim.
    is_verdict = normalize_name(column) in (*_RATING_COLUMNS, "label", "labels", "labeltext")
    if has_codes or (not is_verdict and not distinct_values.isdisjoint(("true", "false"))):
        try:
            mapping = build_label_mapping(distinct_values, column, None, None, str(table.path))
        except InputError:
            raise InputError(
                f"The column '{column}' of {table.path} holds "
                f"{format_values(sorted(distinct_values))}, whose meaning is ambiguous. Write the "
                "ratings as words, such as 'false' or 'half true', in a column named 'rating'."
            ) from None
        for rating, value in values.items():
            if value in mapping.labels:
                ratings[rating] = mapping.labels[value].name.lower()
        if "1" in mapping.labels:
            meaning = mapping.labels["1"].name.lower()
            table.notes[f"1 in the column '{column}' is read as {meaning}."] = None
    return [row._replace(rating=ratings[row.rating]) for row in rows]
