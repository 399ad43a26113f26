"""Steps that `salf` adds to a user's pipeline. Saved pipelines store their import paths."""

from collections.abc import Iterable

from salf_async.text.normalization import normalize_text


def fold_texts(texts: Iterable[str]) -> list[str]:
    """Apply Unicode normalisation to `texts`, which replaces homoglyphs with plain letters."""
    return list(map(normalize_text, texts))
