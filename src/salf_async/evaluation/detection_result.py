"""The scores that `detect` returns, as rows and as a DataFrame."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from salf_async.errors import Status
from salf_async.evaluation.verdicts import LABEL_NAMES, iter_verdict_rows, list_optional_columns
from salf_async.items import Item
from salf_async.protocols import Floats, Ints, Scores

SCORE_COLUMNS = ("id", "p_fake", "verdict", "status", "label", "split", "trained_on", "holds_to")
REVIEW_COLUMNS = ("id", "holds_to", "p_fake", "verdict", "text", "synthetic")


@dataclass(frozen=True)
class DetectionResult:
    """The scored items, in the data's order. Each array has the shape (len(items),).

    Attributes:
        items: The scored items.
        scores: Their scores.
        trained_on: Marks the labelled items that the detector learned from, which no metric counts.
        threshold: The score from which the verdict is "fake".
        file: The path of the scores file.
        index: For data from Python, the index label of each input row.
    """

    items: list[Item]
    scores: Scores
    trained_on: NDArray[np.bool_]
    threshold: float
    file: Path
    index: Any = None

    @property
    def p_fake(self) -> Floats:
        """The scores, with NaN for an abstention."""
        return self.scores.p_fake

    @property
    def abstained(self) -> Mapping[int, Status]:
        """The reason for each abstention, by index."""
        return self.scores.abstained

    @property
    def holds_to(self) -> Ints | None:
        """The certified radius in edits, or None if the detector certifies nothing."""
        return self.scores.holds_to

    @property
    def columns(self) -> list[str]:
        """The keys of each of `rows()`."""
        return [*SCORE_COLUMNS, *list_optional_columns(self.scores)]

    @property
    def escalation_rate(self) -> float | None:
        """The fraction of the non-empty texts that a cascade escalated, or None for no cascade."""
        stages = self.scores.stages.values()
        return sum(stage != "local" for stage in stages) / len(stages) if stages else None

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of `file`, as dicts that `pandas.DataFrame` accepts."""
        optional_columns = list_optional_columns(self.scores)
        verdict_rows = iter_verdict_rows(self.scores, self.threshold)
        for index, (item, verdict_row) in enumerate(zip(self.items, verdict_rows, strict=True)):
            yield {
                "id": item.id,
                "p_fake": verdict_row["p_fake"],
                "verdict": verdict_row["verdict"],
                "status": self.abstained.get(index, Status.DONE),
                "label": None if item.label is None else LABEL_NAMES[item.label],
                "split": item.split,
                "trained_on": self.trained_on.item(index),
                "holds_to": verdict_row["holds_to"],
                **{column: verdict_row.get(column) for column in optional_columns},
            }

    def to_frame(self) -> Any:
        """Return the rows as a pandas DataFrame, with the input's index if it had one."""
        import pandas

        frame = pandas.DataFrame(self.rows(), columns=self.columns)
        frame = frame.astype({"p_fake": float, "holds_to": "Int64"})
        if self.index is None:
            return frame
        labels = self.index if isinstance(self.index, pandas.Index) else pandas.Index(self.index)
        return frame.set_axis(labels.take([item.row for item in self.items]))

    def get_review_rows(self, edits: int) -> list[dict[str, Any]]:
        """Return the rows with a certified radius below `edits`: abstentions, then by radius."""
        rows = [
            row | {"text": item.text, "synthetic": item.origin is not None}
            for item, row in zip(self.items, self.rows(), strict=True)
            if (row["holds_to"] or 0) < edits
        ]
        rows.sort(key=lambda row: (row["verdict"] is not None, row["holds_to"] or 0))
        return [{column: row[column] for column in REVIEW_COLUMNS} for row in rows]

    def _repr_html_(self) -> str | None:
        """Render as a table in a notebook, if pandas is installed."""
        try:
            return str(self.to_frame()._repr_html_())
        except ModuleNotFoundError:
            return None
