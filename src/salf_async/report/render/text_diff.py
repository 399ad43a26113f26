"""Render a rewrite's changes as [-removals-] and {+additions+}, which are legible in monochrome."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

from rich.text import Text

from salf_async.items import sanitize_for_terminal
from salf_async.report.render.strings import escape_invisible

# A Chinese character, a word, a run of whitespace, or any other character.
_TOKEN_PATTERN = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+|\s+|.", re.DOTALL)
_CONTEXT_LENGTH = 60  # characters shown at each end of a long unchanged span


class _Hunk(NamedTuple):
    """An unchanged span, and the change that follows it."""

    unchanged: str
    removed: str = ""
    added: str = ""


def render_diff(old: str, new: str) -> Text:
    """Mark the differences between `old` and `new` by word, or by character in Chinese."""
    old_tokens, new_tokens = _TOKEN_PATTERN.findall(old), _TOKEN_PATTERN.findall(new)
    # Matching the most frequent tokens too is more exact, but takes quadratic time.
    matcher = SequenceMatcher(None, old_tokens, new_tokens, autojunk=len(new_tokens) > 2000)
    hunks: list[_Hunk] = []
    unchanged = ""
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed = "".join(old_tokens[old_start:old_end])
        added = "".join(new_tokens[new_start:new_end])
        if tag == "equal":
            unchanged = added
            continue
        if hunks and unchanged.isspace():  # adjacent words are easier to read as one change
            previous = hunks.pop()
            removed = previous.removed + unchanged + removed
            added = previous.added + unchanged + added
            unchanged = previous.unchanged
        hunks.append(_Hunk(unchanged, removed, added))
        unchanged = ""
    return _render_hunks([*hunks, _Hunk(unchanged)])


def render_edits(text: str, edits: Sequence[tuple[str, int, int, str, str]]) -> Text:
    """Mark in `text` exactly the `edits` that a probe recorded, as (kind, start, end, old, new)."""
    hunks: list[_Hunk] = []
    offset = 0
    for _, start, end, old, new in sorted(edits, key=lambda edit: edit[1:3]):
        hunks.append(_Hunk(text[offset:start], old, new))
        offset = max(offset, end)
    return _render_hunks([*hunks, _Hunk(text[offset:])])


def _is_homoglyph(old: str, new: str) -> bool:
    if old.isascii() and unicodedata.name(new, "").startswith(("CYRILLIC", "GREEK")):
        return True
    return old != new and unicodedata.normalize("NFKC", new) == old


def _annotate_homoglyphs(removed: str, added: str) -> str:
    """Append its code point to each homoglyph in `added`, which would otherwise look unchanged."""
    if len(removed) != len(added):
        return added
    return "".join(
        f"{new}<U+{ord(new):04X}>" if _is_homoglyph(old, new) else new
        for old, new in zip(removed, added, strict=True)
    )


def _render_hunks(hunks: Iterable[_Hunk]) -> Text:
    text = Text()
    for unchanged, removed, added in hunks:
        if len(unchanged) > 3 * _CONTEXT_LENGTH:
            unchanged = f"{unchanged[:_CONTEXT_LENGTH]} […] {unchanged[-_CONTEXT_LENGTH:]}"
        text.append(sanitize_for_terminal(unchanged))
        if removed:
            text.append(f"[-{escape_invisible(removed)}-]", "worse")
        if added:
            text.append(f"{{+{escape_invisible(_annotate_homoglyphs(removed, added))}+}}", "better")
    return text
