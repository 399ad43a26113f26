"""Evaluate `ngram` and `robust` on LLM rewrites of GossipCop, trained without and with rewrites.

Pass detector names to run only those.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np

from salf_async import detect, train
from salf_async.data import load_dataset, read_rewrites
from salf_async.items import Split
from salf_async.metrics import GroupBootstrap, compute_macro_f1
from salf_async.settings import load_settings

DATASET_NAME = "gossipcop-paired"
LABEL_LEAKING_PROBE = "restyle-A"  # its style depends on the label, so it is test-only


def format_metrics(labels, p_fake):
    low, high = GroupBootstrap(labels, [np.greater_equal(p_fake, 0.5)]).compute_interval("macro_f1")
    false_positive_rate = np.mean(p_fake[labels == 0] >= 0.5)
    macro_f1 = compute_macro_f1(labels, p_fake)
    return f"{macro_f1:.3f} ({low:.3f} to {high:.3f}), false alarms {false_positive_rate:.0%}"


def main(detector, output_directory):
    settings, options = load_settings(), {"runs_dir": f"{output_directory}/runs", "quiet": True}
    dataset = load_dataset(DATASET_NAME, settings)
    rewrites_directory = settings.data_dir / f"{DATASET_NAME}-rewrites"
    train_items = dataset.get_split("train") + dataset.get_split("valid")
    clean_test_items = dataset.get_split("test")
    train_rewrites = [
        item
        for item in read_rewrites(rewrites_directory / "train.jsonl", dataset)
        if item.split is Split.TRAIN and item.origin.probe != LABEL_LEAKING_PROBE
    ]
    test_items = clean_test_items + read_rewrites(rewrites_directory / "test.jsonl", dataset)
    for added_rewrites in ([], train_rewrites):
        model = train(
            detector, train_items + added_rewrites, out=f"{output_directory}/model", **options
        ).value
        detection = detect(
            model, [replace(item, split=None) for item in test_items], split="all", **options
        ).value
        overlapping_root_ids = {
            item.root_id
            for item, is_trained_on in zip(detection.items, detection.trained_on, strict=True)
            if is_trained_on
        }
        indices_by_subset = defaultdict(list)
        for index, item in enumerate(detection.items):
            if item.root_id not in overlapping_root_ids:
                indices_by_subset[item.origin.probe if item.origin else "originals"].append(index)
        labels = np.array([item.label for item in detection.items])
        print(f"{detector}, trained with {len(added_rewrites):,} rewrites")
        for subset_name, indices in indices_by_subset.items():
            summary = format_metrics(labels[indices], detection.p_fake[indices])
            print(f"  {len(indices):,} {subset_name}: {summary}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or ("ngram", "robust"):
        with tempfile.TemporaryDirectory() as output_directory:
            main(name, output_directory)
