"""The dataset that `train` uses: several merged into one, with its splits reassigned."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from salf_async.data import Dataset
from salf_async.errors import InputError
from salf_async.items import Item, Split
from salf_async.settings import suggest_name


def merge_datasets(datasets: Sequence[Dataset]) -> Dataset:
    """Return `datasets` as one. Of several, each one's name prefixes its ids and is their domain.

    Raises:
        InputError: `datasets` is empty.
    """
    if not datasets:
        raise InputError("`data` is empty, so there is no data to train on. Name a dataset.")
    if len(datasets) == 1:
        return datasets[0]
    names: list[str] = []
    items = []
    for number, dataset in enumerate(datasets, 1):
        name = Path(dataset.name).name.partition(".")[0] or dataset.name
        names.append(f"{name}-{number}" if name in names else name)
        items += [_prefix_item(names[-1], item) for item in dataset.items]
    return Dataset(" + ".join(names), items)


def reassign_splits(dataset: Dataset, held_out_domain: str | None, *, use_all: bool) -> Dataset:
    """Return `dataset` with the splits for one training.

    Args:
        dataset: The dataset, with the splits that it was read with.
        held_out_domain: A domain whose items replace the test split.
        use_all: Whether every other item joins the training split.

    Raises:
        InputError: No labelled item has `held_out_domain`.
    """
    items = dataset.items
    if use_all:
        items = [replace(item, split=Split.TRAIN) for item in items]
    if held_out_domain is not None:
        domains = {item.domain for item in items if item.domain and item.label is not None}
        if held_out_domain not in domains:
            remedy = "Add a `domain` column, or name several datasets."
            raise InputError(
                f"--hold-out is '{held_out_domain}', but no labelled item has that domain. "
                + (suggest_name(held_out_domain, domains) if domains else remedy)
            )
        items = [
            replace(item, split=Split.TEST) if item.domain == held_out_domain else item
            for item in items
            if item.domain == held_out_domain or item.split is not Split.TEST
        ]
    return replace(dataset, items=items)


def _prefix_item(dataset_name: str, item: Item) -> Item:
    origin = item.origin and replace(
        item.origin, parents=tuple(f"{dataset_name}/{parent}" for parent in item.origin.parents)
    )
    domain = item.domain or dataset_name
    return replace(item, id=f"{dataset_name}/{item.id}", domain=domain, origin=origin)
