"""The languages that the probes' word lists cover, and the report notes about all others."""

from collections.abc import Iterable, Sequence

from salf_async.items import Item
from salf_async.protocols import Context
from salf_async.text.language import identify_item_language

SUPPORTED_LANGUAGES = frozenset(["en", "zh"])


def is_language_supported(item: Item) -> bool:
    """Return whether `item` is in English or Chinese, where every kind of edit is available."""
    return identify_item_language(item) in SUPPORTED_LANGUAGES


def note_omitted_edits(context: Context, languages: Iterable[str], omission_note: str) -> None:
    """Add report notes if `languages` contains an unsupported language.

    Args:
        context: The run, which records each distinct note once.
        languages: The ISO 639-1 codes of the items that a probe received.
        omission_note: A clause that names the probe and the edits that it omitted.
    """
    unsupported = sorted(set(languages) - SUPPORTED_LANGUAGES)
    for code in unsupported:
        context.add_note(
            f"Some items are in the language '{code}'. Edits that could change a claim in it were "
            "left out, so the results say nothing about robustness to those edits."
        )
    if unsupported:
        context.add_note(f"Outside English and Chinese, {omission_note}.")


def check_language_support(
    context: Context, items: Sequence[Item], omission_note: str
) -> list[bool]:
    """Return `is_language_supported` for each of `items`, after calling `note_omitted_edits`."""
    languages = [identify_item_language(item) for item in items]
    note_omitted_edits(context, languages, omission_note)
    return [language in SUPPORTED_LANGUAGES for language in languages]
