"""Build the pool of items to select from, and merge the labels of earlier rounds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from salf_async.data import Dataset, hash_text
from salf_async.errors import InputError
from salf_async.items import Item, Split

_PREFIX_LENGTH = 200  # characters that identify a text which a spreadsheet has truncated


class LabellingPool(NamedTuple):
    """The inputs of a selector.

    Attributes:
        candidates: The items to select from. They have distinct texts and no labels.
        labelled: The items whose labels may guide the selection.
        notes: Notes for the report, by name.
    """

    candidates: list[Item]
    labelled: list[Item]
    notes: dict[str, str]


def build_pool(dataset: Dataset, label_files: Sequence[Dataset]) -> LabellingPool:
    """Return the unlabelled items of `dataset` that no earlier round has selected.

    Args:
        dataset: The data. If every row has a label, its training split is used, without labels.
        label_files: The filled-in files of earlier rounds.

    Raises:
        InputError: If one of `label_files` has no label at all, or no candidate is left.
    """
    notes = {}
    originals = [item for item in dataset.items if not item.origin]
    if candidates := [item for item in originals if item.label is None]:
        excluded = [item for item in originals if item.label is not None]
        labelled = [item for item in excluded if item.split is not Split.TEST]
    else:
        candidates = [replace(item, label=None) for item in originals if item.split is Split.TRAIN]
        excluded, labelled = [], []
        notes["trial"] = (
            f"Every row of {dataset.name} has a label, so this is a trial: the pool is its "
            "training split, with the labels hidden."
        )

    hashes = [hash_text(item.text) for item in candidates]
    first_by_hash = dict(zip(reversed(hashes), reversed(candidates), strict=True))
    candidates_by_id = {item.id: item for item in candidates} if label_files else {}
    annotated_by_hash: dict[int, Item] = {}
    for file in label_files:
        for row in file.items:
            item = candidates_by_id.get(row.id)
            if item is None or _hash_prefix(item) != _hash_prefix(row):
                item = first_by_hash.get(hash_text(row.text), row)
            excluded.append(item)
            if row.label is not None:
                annotated = replace(item, label=row.label, split=Split.TRAIN)
                annotated_by_hash[hash_text(item.text)] = annotated
        if blank_count := sum(row.label is None for row in file.items):
            if blank_count == len(file.items):
                raise InputError(
                    f"--labelled {file.name} has no labels yet. "
                    "Write fake or real in its `label` column."
                )
            notes[f"blank/{file.name}"] = (
                f"{file.name}: {blank_count:,} rows left blank are passed over."
            )

    excluded_hashes = {hash_text(item.text) for item in excluded}
    remaining = [
        item
        for text_hash, item in zip(hashes, candidates, strict=True)
        if text_hash not in excluded_hashes and first_by_hash[text_hash] is item
    ]
    if not remaining:
        raise InputError(f"Nothing in {dataset.name} is left to label. Pass data with new rows.")
    labelled += [annotated_by_hash[text_hash] for text_hash in sorted(annotated_by_hash)]
    return LabellingPool(remaining, labelled, notes)


def _hash_prefix(item: Item) -> int:
    return hash_text(item.text[:_PREFIX_LENGTH])
