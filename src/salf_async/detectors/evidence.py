"""The user's archive of fact-checks, from which an LLM detector retrieves evidence."""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from salf_async.data.fact_checks import FactCheck, read_fact_checks
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.text.retrieval import MAX_DOCUMENT_CHARACTERS, RetrievalIndex

DEFAULT_EVIDENCE_COUNT = 5
# Each field has its own limit, so that a long claim cannot displace the rating.
_MAX_CHARACTERS_BY_FIELD = {"title": 200, "claim": 400, "rating": 100, "date": 40, "text": 600}
_LENGTH_PENALTY = 0.5  # the best of 0 to 4 on the training queries of CheckThat! 2020
_SETTING = "detectors.llm.evidence"


class Evidence(NamedTuple):
    """One fact-check, as a prompt shows it. Both fields are untrusted and not yet escaped.

    Attributes:
        id: Unique in the archive.
        text: One `Name: value` line for each field, with under 1,400 characters in all.
    """

    id: str
    text: str


@dataclass(frozen=True)
class EvidenceArchive:
    """Indexed fact-checks.

    Attributes:
        entries: The fact-checks, in the order of `index`.
        index: The index of their titles and claims.
        fingerprint: A hash of all that retrieval depends on, but not of the file's path or format.
        notes: What was skipped or assumed in reading the file, for the user.
    """

    entries: Sequence[Evidence] = field(repr=False)
    index: RetrievalIndex = field(repr=False)
    fingerprint: str
    notes: Sequence[str]

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read and index the file of fact-checks at `path`.

        Raises:
            InputError: `path` is not a readable table of fact-checks.
        """
        path = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on "~name"
        if not os.path.isfile(path):  # noqa: PTH113 - Path's own raises on a long name
            raise InputError(
                f"{_SETTING} is '{path}', which is not a file. Set it to one file of "
                "fact-checks, such as a CSV with the columns 'claim' and 'rating'."
            )
        try:
            fact_checks, notes = read_fact_checks(path)
        except InputError as error:
            raise InputError(f"{_SETTING}: {error}") from None
        entries = [Evidence(row.id, _format_fact_check(row)) for row in fact_checks]
        documents = tuple(map(_get_indexed_text, fact_checks))
        fingerprint = compute_digest([tuple(entry) for entry in entries], documents)
        return cls(entries, _build_index(documents), fingerprint, notes)

    def retrieve_matches(self, text: str, k: int = DEFAULT_EVIDENCE_COUNT) -> list[Evidence]:
        """Return up to `k` fact-checks that best match `text` or a passage of it, best first."""
        [result] = self.index.find_nearest([text], k, match_passages=True)
        return [self.entries[index] for index in result.indexes]


@functools.lru_cache(maxsize=1)  # one command constructs several detectors with the same archive
def _build_index(documents: tuple[str, ...]) -> RetrievalIndex:
    return RetrievalIndex.from_texts(documents, _LENGTH_PENALTY)


def _get_indexed_text(fact_check: FactCheck) -> str:
    return f"{fact_check.title}\n{fact_check.claim or fact_check.text}"[:MAX_DOCUMENT_CHARACTERS]


def _format_fact_check(fact_check: FactCheck) -> str:
    lines = []
    for name, max_characters in _MAX_CHARACTERS_BY_FIELD.items():
        # A line break in a value could otherwise forge another field.
        value = " ".join(getattr(fact_check, name).split())
        if len(value) > max_characters:
            value = f"{value[: max_characters - 1]}…"
        if value:
            lines.append(f"{name.capitalize()}: {value}")
    return "\n".join(lines)
