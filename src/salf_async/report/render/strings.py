"""String helpers that several renderers share."""

import unicodedata

from salf_async.items import sanitize_for_terminal


def capitalize_first(text: str) -> str:
    """Upper-case the first character of `text`. Unlike `str.capitalize`, keep the others."""
    return text[:1].upper() + text[1:]


def escape_invisible(text: str) -> str:
    """Replace each character of `text` that has no width or no glyph with `<U+XXXX>`."""
    escaped = (
        f"<U+{ord(character):04X}>"
        if unicodedata.category(character) in ("Cf", "Co")
        else character
        for character in text
    )
    return sanitize_for_terminal("".join(escaped))
