"""Select the columns that form an item's text, for files and for the stream."""

from collections.abc import Sequence
from typing import NamedTuple

from salf_async.data.column_aliases import (
    BODY_COLUMNS,
    TITLE_COLUMNS,
    describe_column_choice,
    find_column,
    find_columns_by_alias,
    normalize_name,
)

# Beside these, a title is the speaker's job or the fact-check's headline, which gives the verdict.
_UNTITLED_BODIES = ("claim", "statement")


class TextColumns(NamedTuple):
    """The result of `select_text_columns`."""

    columns: Sequence[str]  # to be joined in this order; empty if there is no text
    notes: Sequence[str] = ()  # what was assumed
    has_title: bool = False  # whether `columns[0]` is a title that the user did not name


def select_text_columns(available: Sequence[str], requested: Sequence[str] | None) -> TextColumns:
    """Choose the text columns among `available`.

    Args:
        available: A table's column names, or a record's keys.
        requested: The names or positions in `--text-column`, or None to use the aliases.

    Returns:
        The requested columns that exist, or else a title and a body.
    """
    if requested:
        matches = (find_column(available, name) for name in requested)
        return TextColumns([match for match in matches if match is not None])
    titles = find_columns_by_alias(available, TITLE_COLUMNS)
    bodies = find_columns_by_alias(available, BODY_COLUMNS)
    notes = [
        describe_column_choice("text", candidates)
        for candidates in (titles, bodies)
        if len(candidates) > 1
    ]
    if titles and bodies:
        title, body = titles[0], bodies[0]
        if normalize_name(body) in _UNTITLED_BODIES:
            note = (
                f"The text is '{body}' without '{title}' (--text-column '{title},{body}' adds it)."
            )
            return TextColumns([body], [*notes, note])
        notes.append(f"'{title}' is prepended to '{body}' (--text-column '{body}' omits it).")
    return TextColumns(titles[:1] + bodies[:1], notes, bool(titles))
