"""Find label columns by their values, where no column has a label's name."""

from salf_async.data.cell_parsing import format_labels
from salf_async.data.column_aliases import (
    DOMAIN_COLUMNS,
    LABEL_WORDS,
    find_columns_by_alias,
    normalize_name,
)
from salf_async.data.labels import normalize_label
from salf_async.data.tables import RowBatch

_MAX_CLASSES = 12
_MAX_SAMPLED_COLUMNS = 100
_BOOLEANS = {"true", "false"}


def find_class_columns(batch: RowBatch) -> list[str]:
    """Return the columns of `batch` named like a domain whose values all mean fake or real."""
    return [
        column
        for column in find_columns_by_alias(batch.column_names, DOMAIN_COLUMNS)
        if (values := _get_distinct_values(batch, column)) and values <= LABEL_WORDS.keys()
    ]


def find_label_candidates(batch: RowBatch) -> list[str]:
    """Return the columns of `batch` to suggest for `--label-column`."""
    candidates = []
    for column in batch.column_names[:_MAX_SAMPLED_COLUMNS]:
        try:
            values = _get_distinct_values(batch, column)
        except (ValueError, OverflowError):  # an unused column, such as an out-of-range date
            continue
        has_class_name = not (values - _BOOLEANS).isdisjoint(LABEL_WORDS)
        is_category = normalize_name(column) in DOMAIN_COLUMNS
        if has_class_name or (is_category and (values == {"0", "1"} or values & _BOOLEANS)):
            candidates.append(column)
    return candidates


def _get_distinct_values(batch: RowBatch, column: str) -> set[str]:
    """Return the normalised values of a column, or none if it has over `_MAX_CLASSES`."""
    values = set(format_labels(batch.get_column(column)))
    if len(values) > _MAX_CLASSES:
        return set()
    return {normalize_name(normalize_label(value)) for value in values} - {""}
