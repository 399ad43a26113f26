"""Cross-validate `ngram` on PolitiFact's training articles, trained with and without rewrites."""

import tempfile
from dataclasses import replace

import numpy as np

from salf_async import detect, train
from salf_async.data import load_dataset, read_rewrites, sample_items
from salf_async.metrics import compute_macro_f1
from salf_async.settings import load_settings

FOLD_COUNT = 5


def main(output_directory):
    settings = load_settings()
    dataset = load_dataset("politifact", settings)
    originals = dataset.get_split("train") + dataset.get_split("valid")
    rewrites = read_rewrites(settings.data_dir / "politifact-rewrites" / "train.jsonl", dataset)
    fold_by_id = {
        item.id: index % FOLD_COUNT
        for index, item in enumerate(sample_items(originals, len(originals), 0))
    }
    items = [replace(item, split=None) for item in originals + rewrites]
    options = {"runs_dir": f"{output_directory}/runs", "quiet": True}
    for training_set_name, with_rewrites in (
        ("originals", False),
        ("originals and rewrites", True),
    ):
        rows = []
        for test_fold in range(FOLD_COUNT):
            train_items = [
                item
                for item in items
                if fold_by_id[item.root_id] != test_fold and (with_rewrites or not item.origin)
            ]
            model = train(
                "ngram", train_items, out=f"{output_directory}/model", use_all=True, **options
            ).value
            test_items = [item for item in items if fold_by_id[item.root_id] == test_fold]
            detection = detect(model, test_items, split="all", **options).value
            for item, p_fake, is_trained_on in zip(
                detection.items, detection.p_fake, detection.trained_on, strict=True
            ):
                rows += [] if is_trained_on else [(bool(item.origin), item.label, p_fake)]
        table = np.array(rows)
        for is_rewrite, subset_name in enumerate(("originals", "rewrites")):
            _, labels, scores = table[table[:, 0] == is_rewrite].T
            print(
                f"trained on {training_set_name}, {len(labels)} {subset_name}: "
                f"{compute_macro_f1(labels, scores):.3f}"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(temporary_directory)
