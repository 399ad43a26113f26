"""Conversion of an external detector's outputs to P(fake). The fake class is never guessed."""

import math
import re
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from salf_async.errors import InputError
from salf_async.settings import Options

_FAKE_LABELS = {"fake", "fake news", "fake_news", "假"}
_REAL_LABELS = {"real", "real news", "real_news", "真"}
_ABSTENTION_PATTERN = re.compile(
    r"^(|none|null|nan|n/?a)$|err(or)?\b|fail|exception|time.?out|timed out|unknown|unavailable"
    r"|uncertain|unsure|abstain|invalid|错误|失败|未知"
)
_RANGE_TOLERANCE = 1e-6


class OutputOptions(Options):
    """The settings that describe an external detector's output.

    Attributes:
        threshold: The lowest P(fake) that is flagged as fake.
        fake_label: The classes or labels that mean fake, if none is named "fake".
        real_label: The labels that mean real, if there are several.
        invert: Whether the output is the probability of real.
        scale: The output that means probability 1, such as 100.
        version: Any string. A new value invalidates stored scores.
    """

    threshold: float = Field(0.5, ge=0, le=1)
    fake_label: list[str] | str | bool | None = None
    real_label: list[str] | str | bool | None = None
    invert: bool = False
    scale: float = Field(1, gt=0)
    version: str = ""


def _parse_labels(labels: list[str] | str | bool | None) -> set[str]:
    if labels is None:
        return set()
    return {
        _normalize_label(label)
        for label in (labels if isinstance(labels, list) else str(labels).split(","))
    }


class OutputAdapter:
    """Converts outputs as `options` describe. Errors name settings under `detectors.<kind>`."""

    def __init__(self, kind: str, options: OutputOptions) -> None:
        self._settings_table = f"detectors.{kind}"
        self._options = options
        self._fake_labels, self._real_labels = (
            _parse_labels(options.fake_label),
            _parse_labels(options.real_label),
        )
        self._inferred_real_label: str | None = (
            None  # without `real_label`, the one label treated as real
        )

    def find_fake_indexes(self, classes: Sequence[object]) -> list[int]:
        """Return the indexes of the `classes` whose probabilities sum to P(fake).

        Raises:
            InputError: If no class means fake, or `fake_label` names an absent class.
        """
        names = [_normalize_label(name) for name in classes]
        fake_indexes = [
            index for index, name in enumerate(names) if name in (self._fake_labels or _FAKE_LABELS)
        ]
        if not fake_indexes or self._fake_labels - set(names):
            raise InputError(
                f"The detector's classes are {reprlib.repr([str(name) for name in classes])}. "
                f"Specify which means fake: --set {self._settings_table}.fake_label=CLASS"
            )
        return fake_indexes

    def convert_output(self, output: Any) -> float:
        """Convert the output for one text to P(fake).

        Args:
            output: A number, a label, a sequence of probabilities, or probabilities by class.

        Returns:
            A value in [0, 1], or NaN for an output that is an abstention, such as "error".

        Raises:
            InputError: If `output` is out of range or ambiguous.
        """
        if hasattr(output, "tolist"):
            output = output.tolist()
        if isinstance(output, list | tuple) and len(output) == 1:
            output = output[0]
        if isinstance(output, str | bool):
            p_fake = self._convert_label(output)
        elif isinstance(output, Mapping | list | tuple):
            by_class = self._map_scores_by_class(output)
            values = list(by_class.values())
            p_fake = sum(
                self._convert_number(values[index])
                for index in self.find_fake_indexes(list(by_class))
            )
        else:
            p_fake = self._convert_number(output)
        if math.isnan(p_fake):
            return p_fake
        p_fake = min(max(p_fake, 0.0), 1.0)
        return 1 - p_fake if self._options.invert else p_fake

    def _map_scores_by_class(self, output: Mapping[Any, Any] | Sequence[Any]) -> Mapping[Any, Any]:
        if isinstance(output, Mapping):
            if "label" in output:
                raise InputError(
                    f"The detector returned {reprlib.repr(output)}, which contains only one class. "
                    "Return the probability of fake, or that of every class."
                )
            return output
        if all(
            isinstance(entry, Mapping) and {"label", "score"} <= entry.keys() for entry in output
        ):
            return {entry["label"]: entry["score"] for entry in output}
        return dict(enumerate(output))

    def _convert_label(self, output: str | bool) -> float:
        name = _normalize_label(output)
        if name in self._fake_labels | self._real_labels:
            return float(name in self._fake_labels)
        if _ABSTENTION_PATTERN.search(name) or (self._fake_labels and self._real_labels):
            return math.nan
        if self._fake_labels:
            return self._infer_real_label(name)
        if isinstance(output, bool) or name in _FAKE_LABELS | _REAL_LABELS:
            return float(output is True or name in _FAKE_LABELS)
        try:
            return self._convert_number(float(name))
        except ValueError:
            raise InputError(
                f"The detector returned {reprlib.repr(output)}, which is not a score. If it is a "
                "label, specify which one means fake: --set "
                f"{self._settings_table}.fake_label=VERDICT"
            ) from None

    def _infer_real_label(self, name: str) -> float:
        """Treat the first label outside `fake_label` as real. A second such label is an error."""
        self._inferred_real_label = self._inferred_real_label or name
        if name != self._inferred_real_label or name in _FAKE_LABELS:
            seen_labels = " and ".join(
                map(reprlib.repr, dict.fromkeys([self._inferred_real_label, name]))
            )
            raise InputError(
                f"The detector returned {seen_labels}, but {self._settings_table}.fake_label is "
                f"{', '.join(sorted(self._fake_labels))}. List every label that means fake there, "
                f"and every one that means real in {self._settings_table}.real_label."
            )
        return 0.0

    def _convert_number(self, output: Any) -> float:
        scale = self._options.scale
        if (
            not isinstance(output, int | float)
            or not abs(output / scale - 0.5) <= 0.5 + _RANGE_TOLERANCE
        ):
            raise InputError(
                f"The detector returned {reprlib.repr(output)}, but a score must be a number from "
                f"0 to {scale:g}. Return a probability, or set {self._settings_table}.scale to the "
                "maximum output."
            )
        return output / scale


def _normalize_label(label: object) -> str:
    return str(label).strip().lower()
