"""The labelled training items that a judge is shown, retrieved by their similarity to an item."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import orjson

from salf_async.data import hash_text
from salf_async.data.near_duplicates import SHINGLE_LENGTH, normalize_for_hashing
from salf_async.items import Item, Label
from salf_async.text.retrieval import RetrievalIndex

EXAMPLES_FILE = "examples.jsonl"
MAX_EXAMPLE_BYTES = 1200  # of UTF-8: about 200 English words, or 400 Chinese characters
# The Jaccard similarity of shingles. It is above that of near-duplicates in splits, at which
# distinct posts that follow one template would exclude each other.
_NEAR_COPY_SIMILARITY = 0.7
_MAX_CANDIDATE_COUNT = 1000  # bounds the time for an item with very many near copies
_CANDIDATE_GROWTH_FACTOR = 4


class Example(NamedTuple):
    """A training item.

    Attributes:
        id: The item's id.
        text: The start of its text.
        label: Its label.
        text_hash: The `hash_text` value of its whole text.
    """

    id: str
    text: str
    label: Label
    text_hash: int


@dataclass(frozen=True)
class ExampleIndex:
    """Finds the `count` nearest of `examples`, which are the documents of `index`."""

    examples: Sequence[Example]
    index: RetrievalIndex
    count: int

    @classmethod
    def from_items(cls, items: Sequence[Item], count: int) -> Self:
        """Index the labelled `items` that are not synthetic, of which there must be one or more."""
        examples = [
            Example(item.id, _truncate_text(item.text), item.label, hash_text(item.text))
            for item in items
            if item.label is not None and not item.origin
        ]
        return cls(
            examples, RetrievalIndex.from_texts([example.text for example in examples]), count
        )

    def find_examples(self, item: Item) -> list[Example]:
        """Return the nearest distinct examples, except `item`, its parents and their copies."""
        parent_ids = item.origin.parents if item.origin else ()
        parents = [self._examples_by_id[id_] for id_ in parent_ids if id_ in self._examples_by_id]
        text = _truncate_text(item.text)
        excluded_hashes = {hash_text(item.text), *(parent.text_hash for parent in parents)}
        excluded_shingles = [_get_shingles(text), *(_get_shingles(p.text) for p in parents)]
        selected: list[Example] = []
        for example in self._iterate_nearest(text):
            if example.text_hash in excluded_hashes:
                continue
            excluded_hashes.add(example.text_hash)
            shingles = _get_shingles(example.text)
            if not any(_is_near_copy(shingles, other) for other in excluded_shingles):
                selected.append(example)
            if len(selected) == self.count:
                break
        return selected

    def save(self, directory: Path) -> None:
        """Write the examples and their index into the existing `directory`."""
        lines = (orjson.dumps(example._asdict()) + b"\n" for example in self.examples)
        (directory / EXAMPLES_FILE).write_bytes(b"".join(lines))
        self.index.save(directory)

    @classmethod
    def load(cls, directory: Path, count: int) -> Self:
        """Read what `save` wrote into `directory`."""
        rows = map(orjson.loads, (directory / EXAMPLES_FILE).read_bytes().splitlines())
        examples = [Example(**row | {"label": Label(row["label"])}) for row in rows]
        return cls(examples, RetrievalIndex.load(directory), count)

    @cached_property
    def _examples_by_id(self) -> dict[str, Example]:
        return {example.id: example for example in self.examples}

    def _iterate_nearest(self, text: str) -> Iterator[Example]:
        start, count = 0, _CANDIDATE_GROWTH_FACTOR * self.count
        while count <= _MAX_CANDIDATE_COUNT:
            indexes = self.index.find_nearest([text], count)[0].indexes
            yield from (self.examples[index] for index in indexes[start:])
            if len(indexes) < count:
                return
            start, count = count, count * _CANDIDATE_GROWTH_FACTOR


def _get_shingles(text: str) -> set[bytes]:
    data = normalize_for_hashing(text)
    starts = range(max(1, len(data) - SHINGLE_LENGTH + 1))
    return {data[start : start + SHINGLE_LENGTH] for start in starts}


def _is_near_copy(first: set[bytes], second: set[bytes]) -> bool:
    return len(first & second) >= _NEAR_COPY_SIMILARITY * len(first | second)


def _truncate_text(text: str) -> str:
    """Return `text`, or its first `MAX_EXAMPLE_BYTES` of UTF-8 and an ellipsis."""
    encoded = text[: MAX_EXAMPLE_BYTES + 1].encode(errors="replace")
    if len(encoded) <= MAX_EXAMPLE_BYTES:
        return text
    return encoded[:MAX_EXAMPLE_BYTES].decode(errors="ignore") + "…"
