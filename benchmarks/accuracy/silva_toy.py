"""Compare the cascade features with Silva et al.'s reference values in `silva-toy/TOY1`."""

import numpy as np
from sklearn.preprocessing import scale

from salf_async.data import load_dataset
from salf_async.detectors.crossdomain.cascades import CascadeForest, compute_cascade_features
from salf_async.settings import load_settings

FEATURE_NAMES = [
    *("verified", "account age", "followers", "friends", "lists", "favourites", "posts", "time"),
    *("sentiment", "positive", "negative", "hashtags", "mentions", "delay", "children's delay"),
    *("Wiener index", "size", "depth", "out-degree"),
    *(f"{prefix} {hop}" for prefix in ("nodes at hop", "ratio") for hop in range(1, 6)),
]
# The reference files have the time at column index 7.
REFERENCE_ORDER = [*range(7), 12, *range(7, 12), *range(13, 29)]

settings = load_settings()
dataset_directory = settings.data_dir / "silva-toy" / "TOY1"
items = load_dataset(dataset_directory, settings).items
forest = CascadeForest(items)
node_features = np.hstack([forest.collect_attributes(12), forest.compute_node_timing()])
node_features = node_features[:, REFERENCE_ORDER[:15]]
scaled_features = scale(compute_cascade_features(items, 12)[:, REFERENCE_ORDER])
for name, actual, expected in [
    (
        "node_attributes",
        node_features,
        np.loadtxt(dataset_directory / "TOY1_node_attributes.txt", delimiter=","),
    ),
    ("net_emb", scaled_features, np.load(dataset_directory / "TOY1_net_emb.npy")),
]:
    column_matches = np.isclose(actual, expected).all(axis=0)
    mismatched_names = ", ".join(
        FEATURE_NAMES[column] for column in np.flatnonzero(~column_matches)
    )
    print(
        f"{name}: {column_matches.sum()} of {len(column_matches)} columns agree; "
        f"not: {mismatched_names}"
    )
