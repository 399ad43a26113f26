"""Map the values of a label column to fake and real. Ambiguous values are an error."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from salf_async.data.column_aliases import (
    LABEL_WORDS,
    VERDICT_COLUMNS,
    format_values,
    normalize_name,
)
from salf_async.errors import InputError
from salf_async.items import Label

_MISSING = {"", "nan", "none", "null", "na", "n/a", "#n/a", "-", "?", "unlabelled", "unlabeled"}
_BOOLEANS = dict.fromkeys(["1", "true", "yes", "y", "是"], True) | dict.fromkeys(
    ["0", "false", "no", "n", "否"], False
)
_OPPOSITES = [{"0", "1"}, {"false", "true"}, {"no", "yes"}, {"fake", "real"}, {"假", "真"}]
_DEBUNKING_LABEL = "辟谣"  # FakeSV's third class
_MAX_LISTED_VALUES = 20
_LABEL_SEPARATOR = re.compile(r"[,;|/+、\n]")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+")
_SCALE_VALUE = re.compile(r"^-?\d|true|false|fake|real|pants|mix|真|假")
# Words in the name of a boolean column that determine what 1 or true means.
_POLARITY_WORD = re.compile(
    r"(?P<ambiguous>veracity|verdict|rating|truth(?!ful)|credibility|reliability|authenticity"
    r"|accuracy|factuality|validity|score|真实性|可信度|真伪)"
    r"|(?P<negation>no[nt]|un|in(?=acc|auth|corr|val)|非|不)?(?:"
    r"(?P<fake>fake|false|rumou?r|hoax|[md]isinfo|misleading|fabricat|decepti|假|谣)"
    r"|real|true|truthful|reliab|credib|trust|genuine|authentic|legit|accurate|factual|verified"
    r"|correct|honest|valid|真|可信|可靠|属?实)"
)
# In `true_label` and `y_true`, "true" means ground truth and not the real class.
_GROUND_TRUTH_NAME = re.compile(
    r"groundtruth|^y(?:true|real)$|(?:true|real|correct|verified|真实|正确)(?:label|class|y$|标签|类别)"
)
_PREDICATE_NAME = re.compile(r"(?i:is|has|was)(?:[\W_A-Z])|是否|(?i:ok|good|safe)$")


class LabelMapping(NamedTuple):
    """The result of `build_label_mapping`."""

    labels: Mapping[str, Label]  # by normalised value
    skip_reasons: dict[str, str]  # for the values whose rows are skipped
    note: str = ""


def normalize_label(value: str) -> str:
    """Return one form for `FAKE` and ` fake`, or for `1`, `1.0` and `1,00`; "" if missing."""
    word = unicodedata.normalize("NFKC", value).strip(" '\"").casefold()
    with suppress(ValueError):
        if (number := float(word.replace(",", "."))).is_integer():
            return str(int(number))
    return "" if word in _MISSING else word


def _split_labels(value: str) -> set[str]:
    """Return `value` and each normalised label in it, as in `fake,hate` or `['a', 'b']`."""
    parts = [] if _DECIMAL_COMMA.fullmatch(value) else _LABEL_SEPARATOR.split(value.strip("[]{}"))
    return {value, *(normalize_label(part.rstrip(".!。")) for part in parts)} - {""}


def build_label_mapping(
    values: Collection[str],
    column: str,
    fake_labels: Sequence[str] | None,
    path_label: Label | None,
    table_name: str,
) -> LabelMapping:
    """Decide what each value of one table's label column means.

    Args:
        values: The column's distinct values, from `normalize_label`.
        column: The column's name, which may determine whether 1 means fake or real.
        fake_labels: The values of `--fake-label`.
        path_label: The label that the table's path gives.
        table_name: For error messages.

    Raises:
        InputError: The values are ambiguous, contradict `path_label`, or lack `fake_labels`.
    """
    skip_reasons = (
        {_DEBUNKING_LABEL: "debunks a fake (neither class)"} if _DEBUNKING_LABEL in values else {}
    )
    values = sorted(set(values) - {"", *skip_reasons})
    requested = set(map(normalize_label, fake_labels or ()))
    # With several tables, the flag may be meant for another. `load_datasets` checks that it is.
    fake_values = [value for value in values if not requested.isdisjoint(_split_labels(value))]
    if fake_labels and (fake_values or not set(values) <= {"fake", "real"}):
        if not fake_values and len(values) > 1:
            check_fake_labels(fake_labels, values, f"the column '{column}' of {table_name}")
        labels = dict.fromkeys(values, Label.REAL) | dict.fromkeys(fake_values, Label.FAKE)
        real_values = [value for value in values if labels[value] is Label.REAL]
        multi_labels = [value for value in fake_values if value not in requested]
        note = (
            f"Labels read as fake: {format_values([*fake_labels, *multi_labels])}. "
            f"As real: {format_values(real_values, _MAX_LISTED_VALUES)}."
        )
        return LabelMapping(labels, skip_reasons, note if real_values else "")

    positive = _infer_positive_label(column)
    if isinstance(positive, Label) and _BOOLEANS.keys() >= set(values):
        note = f"Labels: 1 or true in the column '{column}' is read as {positive.name.lower()}."
        labels = {value: positive if _BOOLEANS[value] else Label(1 - positive) for value in values}
        return LabelMapping(labels, skip_reasons, note)

    labels = {
        value: LABEL_WORDS[normalize_name(value)]
        for value in values
        if normalize_name(value) in LABEL_WORDS
    }
    numeric_labels = {value: Label(int(value)) for value in values if value in ("0", "1")}
    labels |= numeric_labels
    unknown = [value for value in values if value not in labels]
    # `true` may be a verdict on the news or the answer to "is it fake?". So may veracity 1.
    ambiguous_pairs = [("false", "true")] * (normalize_name(column) not in VERDICT_COLUMNS)
    ambiguous_pairs += [("0", "1")] * (positive is not None)
    pair = next((pair for pair in ambiguous_pairs if labels and labels.keys() <= set(pair)), None)
    description = (
        f"The column '{column}' of {table_name} holds {format_values(values, _MAX_LISTED_VALUES)}"
    )
    if unknown and (pair or any(map(_SCALE_VALUE.search, unknown)) or len({*labels.values()}) < 2):
        raise InputError(
            f"{description}, which are not all recognised. Pass every value that means fake to "
            "--fake-label, joined by commas, or pass --label-column with another column or none."
        )
    if pair and set(labels.values()) != {path_label}:
        raise InputError(
            f"{description}, which is ambiguous. Pass the value that means fake: "
            f"--fake-label {' or --fake-label '.join(pair)}."
        )
    if path_label is not None and set(labels.values()) == {Label(1 - path_label)}:
        raise InputError(
            f"The name of {table_name} says {path_label.name.lower()}, but its column '{column}' "
            f"holds only {format_values(values)}. Pass the value that means fake to --fake-label."
        )
    for value in unknown:
        quoted_value = f" {format_values([value])}" if len(unknown) <= 5 else ""
        skip_reasons[value] = f"label{quoted_value} not recognised"
    note = "Labels: 1 is read as fake and 0 as real (--fake-label 0 reverses that)."
    return LabelMapping(labels, skip_reasons, note if numeric_labels else "")


def check_fake_labels(
    fake_labels: Sequence[str] | None, values: Collection[str], source_name: str
) -> None:
    """Raise `InputError` if one of `fake_labels` is not among the normalised label `values`.

    A misspelt `--fake-label` would otherwise silently label fake rows as real.
    """
    if len(values) == 1 and {*values, *map(normalize_label, fake_labels or ())} in _OPPOSITES:
        return  # the data has only real items
    present = {label for value in values for label in _split_labels(value)}
    if missing := [value for value in fake_labels or () if normalize_label(value) not in present]:
        description = (
            f"holds {format_values(sorted(values), _MAX_LISTED_VALUES)}"
            if values
            else "has no label column"
        )
        raise InputError(
            f"--fake-label {format_values(missing)} is not in {source_name}, which {description}. "
            "Pass only values that occur, or omit the flag."
        )


def _infer_positive_label(column: str) -> Label | Literal["ambiguous"] | None:
    """Return what 1 or true means in `column`, or None if its name is neutral."""
    matches = list(_POLARITY_WORD.finditer(_GROUND_TRUTH_NAME.sub("", normalize_name(column))))
    labels = {Label(bool(match["fake"]) != bool(match["negation"])) for match in matches}
    if len(labels) > 1 or any(match["ambiguous"] for match in matches):
        return "ambiguous"
    if labels:
        return labels.pop()
    return "ambiguous" if _PREDICATE_NAME.match(column) else None
