"""The result of a phrase search, its stored form, and its tables for the report."""

from dataclasses import dataclass, field
from typing import Any, Self

from salf_async.probes.phrases.phrase_evaluator import Phrase
from salf_async.protocols import ResultTable

_TableRow = list[str | float | None]


@dataclass
class PhraseFindings:
    """The phrases that a search found.

    Attributes:
        phrases_by_probe: The phrase that each resulting probe adds.
        phrase_rows: The rows of the table of phrases.
        keyword_rows: The rows of the table of single keywords.
        query_count: The number of texts that the target scored.
    """

    phrases_by_probe: dict[str, Phrase] = field(default_factory=dict)
    phrase_rows: list[_TableRow] = field(default_factory=list)
    keyword_rows: list[_TableRow] = field(default_factory=list)
    query_count: int = 0

    def to_record(self) -> dict[str, Any]:
        """Return the JSON form that a run stores."""
        return {
            "probes": {
                name: {"text": phrase.text, "place": phrase.position}
                for name, phrase in self.phrases_by_probe.items()
            },
            "phrases": self.phrase_rows,
            "cues": self.keyword_rows,
            "queries": self.query_count,
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Parse the result of `to_record`."""
        phrases_by_probe = {
            name: Phrase(phrase["text"], phrase["place"])
            for name, phrase in record["probes"].items()
        }
        return cls(phrases_by_probe, record["phrases"], record["cues"], record["queries"])

    def create_tables(self) -> list[ResultTable]:
        """Return the table of keywords and the table of phrases, with fake-to-real rows first."""
        keyword_table = ResultTable(
            "Shortcuts: the strongest single cues (training split)",
            ["Towards", "Cue", "Added at", "In real items", "In fake items", "Right after"],
            sorted(self.keyword_rows, key=lambda row: row[0] != "real"),
            "The share of each class that holds the cue, and of the other class's verdicts that "
            "stay right once it is added.",
        )
        phrase_table = ResultTable(
            "Shortcuts: the phrases found (training split)",
            [
                "Towards",
                "Way",
                "Phrase",
                "Added at",
                "Items",
                "Right before",
                "Right after",
                "Probe",
            ],
            sorted(self.phrase_rows, key=lambda row: row[0] != "real"),
            f"The search scored {self.query_count:,} texts. These shares are on the items that "
            "chose the phrases; each probe's own row has its effect on the evaluated split.",
        )
        return [keyword_table, phrase_table]
