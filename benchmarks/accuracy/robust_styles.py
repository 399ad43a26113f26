"""Cross-validate `robust` on held-out styles of PolitiFact's training split.

Each model is trained on one neutral and one emotive style, and tested on the other two styles of
held-out articles. The "disguised" subset is the harder half: fake items in the neutral style and
real items in the emotive style.
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

from salf_async import detect, train
from salf_async.data import load_dataset, read_rewrites, sample_items
from salf_async.metrics import compute_macro_f1
from salf_async.settings import load_settings

FOLD_COUNT = 5
# Each pair is (neutral_style, emotive_style).
STYLE_PAIRS = [("neutral", "emotionally_triggering"), ("objective", "sensational")]


def get_style(item):
    return item.origin and item.origin.probe


def main(detector, output_directory):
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
    rows_by_subset = defaultdict(list)
    for train_styles, (neutral_style, emotive_style) in (STYLE_PAIRS, STYLE_PAIRS[::-1]):
        for test_fold in range(FOLD_COUNT):
            train_items = [
                item
                for item in items
                if fold_by_id[item.root_id] != test_fold
                and get_style(item) in (None, *train_styles)
            ]
            test_items = [
                item
                for item in items
                if fold_by_id[item.root_id] == test_fold and get_style(item) not in train_styles
            ]
            model = train(
                detector, train_items, out=f"{output_directory}/model", use_all=True, **options
            ).value
            detection = detect(model, test_items, split="all", **options).value
            for item, p_fake, is_trained_on in zip(
                detection.items, detection.p_fake, detection.trained_on, strict=True
            ):
                subset_names = ["restyled" if item.origin else "clean"]
                subset_names += ["disguised"] * (
                    get_style(item) == (neutral_style if item.label else emotive_style)
                )
                for subset_name in [] if is_trained_on else subset_names:
                    rows_by_subset[subset_name].append((item.label, p_fake))
    for subset_name, rows in rows_by_subset.items():
        macro_f1 = compute_macro_f1(*zip(*rows, strict=True))
        print(f"{detector}, {len(rows):,} {subset_name}: {macro_f1:.3f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("ngram", "robust"):
        with tempfile.TemporaryDirectory() as temporary_directory:
            main(name, temporary_directory)
