"""`Item`, the unit of data that every method reads, and functions of its text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from functools import lru_cache
from typing import Any, Literal, Self

PromptLanguage = Literal["en", "zh"]

_HAN_CHARACTER = re.compile("[\u3400-\u9fff]")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LATIN_WORD = re.compile("[A-Za-z]+")


class Label(IntEnum):
    """The class of an item."""

    REAL = 0
    FAKE = 1


class Split(StrEnum):
    """The part of a dataset that an item belongs to."""

    TRAIN = "train"
    VALID = "valid"
    TEST = "test"


@dataclass(frozen=True, slots=True)
class Origin:
    """The provenance of a synthetic item.

    Attributes:
        parents: The ids of its source items. It has the label and split of the first.
        probe: The name of the probe that generated it.
    """

    parents: tuple[str, ...]
    probe: str


@dataclass(frozen=True, slots=True)
class Cascade:
    """A repost tree, with one entry for each node in every field. Node 0 is the post.

    Attributes:
        parent: The index of each node's parent, which is -1 for the post.
        seconds: The time of each node, in seconds.
        user: The author of each node, if known.
        attributes: A row of numeric features for each node, if the data has them.
    """

    parent: Sequence[int]
    seconds: Sequence[float]
    user: Sequence[int | str | None]
    attributes: Sequence[Sequence[float]] | None = None


@dataclass(frozen=True, slots=True)
class Item:
    """One row of a dataset, or a synthetic text derived from one.

    Attributes:
        id: An identifier that is unique in the dataset.
        text: The text to classify.
        label: The true class, if it is known.
        split: The split that it belongs to.
        domain: Its topic or source dataset.
        cascade: Its repost tree.
        clips: References to its video clips.
        origin: Its parents and probe, if it is synthetic.
        extras: Annotations of this exact text, such as entities or rationales. A rewrite has none.
        row: Its 0-based index in its table. It is not part of the dataset's identity.
        slices: The values of the `--by` columns. They are not part of the dataset's identity.
        language_prior: The ISO 639-1 code of its dataset's main language.
        content_key: A hash of its row's text, unique in the dataset, if the row has no id.
    """

    id: str
    text: str
    label: Label | None = None
    split: Split | None = None
    domain: str | None = None
    cascade: Cascade | None = None
    clips: tuple[str, ...] = ()
    origin: Origin | None = None
    extras: dict[str, Any] | None = None
    row: int | None = field(default=None, compare=False)
    slices: Mapping[str, str | None] | None = field(default=None, compare=False)
    language_prior: str | None = field(default=None, compare=False, repr=False)
    content_key: str | None = field(default=None, compare=False, repr=False)

    @property
    def root_id(self) -> str:
        """The id of the dataset row that this item is or was derived from."""
        return self.origin.parents[0] if self.origin else self.id

    @property
    def stable_id(self) -> str:
        """`id`, independent of the row's position. Seed every random choice with it."""
        return self.id.replace(self.root_id, self.content_key, 1) if self.content_key else self.id

    @property
    def stable_root_id(self) -> str:
        """`root_id`, independent of the row's position."""
        return self.content_key or self.root_id

    def derive(self, text: str, probe: str) -> Self:
        """Create a synthetic item with this item's label and split.

        Args:
            text: The rewritten text.
            probe: The name of the probe that generated `text`.
        """
        origin = Origin((self.root_id,), probe)
        return replace(self, id=f"{self.id}~{probe}", text=text, origin=origin, extras=None)


@lru_cache(maxsize=4096)  # called again for every request on an article
def get_prompt_language(text: str) -> PromptLanguage:
    """Return "zh" if Han characters outnumber Latin words at the start of `text`, else "en"."""
    prefix = text[:400]
    if prefix.isascii():
        return "en"
    return "zh" if len(_HAN_CHARACTER.findall(prefix)) > len(_LATIN_WORD.findall(prefix)) else "en"


def get_main_prompt_language(texts: Sequence[str]) -> PromptLanguage:
    """Return the more frequent prompt language in an evenly spaced sample of `texts`."""
    languages = [get_prompt_language(text) for text in texts[:: max(1, len(texts) // 2000)]]
    return "zh" if languages.count("zh") > languages.count("en") else "en"


def sanitize_for_terminal(text: str) -> str:
    """Replace the control and bidirectional characters in the untrusted `text` with U+FFFD."""
    return _CONTROL_CHARACTER.sub("\ufffd", text.replace("\r\n", "\n"))
