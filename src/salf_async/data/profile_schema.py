"""The schema of `salf data --json`."""

from typing import TypedDict

from salf_async.items import Split


class LabelCounts(TypedDict):
    """The number of items in total and for each label."""

    items: int
    fake: int
    real: int
    unlabelled: int


class SplitLeak(TypedDict):
    """The items of `split` that have a duplicate in the split `source`."""

    split: str
    source: str
    exact: int
    near: int  # near-duplicates that are not exact
    examples: list[list[str]]  # up to 5 pairs: an id in `split`, and an id in `source`


class LeakedWord(TypedDict):
    """A word that reveals the label, with the share of each class's items that contain it."""

    word: str
    label: str
    share_fake: float
    share_real: float


class DatasetProfile(LabelCounts):
    """The counts, duplicates and leakage of a dataset."""

    name: str
    synthetic: int
    skipped: dict[str, int]  # rows, by reason
    fingerprint: str
    columns: dict[str, list[str]]  # for each field, the columns that it was read from
    splits: dict[str, LabelCounts]
    made_splits: list[Split]  # the splits that the data lacked
    domains: dict[str, LabelCounts]  # the 100 largest
    median_characters: dict[str, int]  # by label
    duplicates: int  # items that repeat an earlier text
    conflicting_labels: int  # texts that are labelled both fake and real
    conflicting_examples: list[list[str]]  # up to 5 pairs: a fake id and a real id
    leaks: list[SplitLeak]
    giveaways: list[LeakedWord]  # up to 10, by decreasing difference in share
    notes: list[str]
