"""Evaluate `robust` on Weibo21's test split, with and without the train-test overlap."""

import tempfile
from dataclasses import replace

import numpy as np

from salf_async import detect, train
from salf_async.data import hash_text, load_dataset
from salf_async.metrics import GroupBootstrap, compute_macro_f1
from salf_async.settings import load_settings

dataset = load_dataset("weibo21", load_settings())
train_items = dataset.get_split("train") + dataset.get_split("valid")
train_hashes = {hash_text(item.text) for item in train_items}
with tempfile.TemporaryDirectory() as temporary_directory:
    options = {"runs_dir": f"{temporary_directory}/runs", "quiet": True}
    for training_set_name, items, use_all in (
        ("train", dataset.items, False),
        ("train and valid", [replace(item, split=None) for item in train_items], True),
    ):
        model = train(
            "robust", items, out=f"{temporary_directory}/model", use_all=use_all, **options
        ).value
        detection = detect(model, dataset.get_split("test"), split="all", **options).value
        labels = np.array([item.label for item in detection.items])
        is_unseen = np.array([hash_text(item.text) not in train_hashes for item in detection.items])
        for row_mask in (is_unseen, slice(None)):
            subset_labels, p_fake = labels[row_mask], detection.p_fake[row_mask]
            low, high = GroupBootstrap(
                subset_labels, [np.greater_equal(p_fake, 0.5)]
            ).compute_interval("macro_f1")
            summary = f"{compute_macro_f1(subset_labels, p_fake):.4f} ({low:.3f} to {high:.3f})"
            print(
                f"trained on {training_set_name}, {len(subset_labels):,} test items: {summary}",
                flush=True,
            )
