"""Dataset loading, splits and duplicate detection."""

from salf_async.data.dataset import Dataset, DataSource, load_dataset, load_datasets
from salf_async.data.duplicate_groups import (
    assign_duplicate_groups,
    exclude_duplicates,
    find_overlap,
)
from salf_async.data.near_duplicates import hash_text
from salf_async.data.rewrites import read_rewrites
from salf_async.data.splits import sample_items

__all__ = [
    "DataSource",
    "Dataset",
    "assign_duplicate_groups",
    "exclude_duplicates",
    "find_overlap",
    "hash_text",
    "load_dataset",
    "load_datasets",
    "read_rewrites",
    "sample_items",
]
