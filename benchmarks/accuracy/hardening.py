"""Run five-fold cross-validation of `salf harden --probe typos --probe lookalikes`.

The folds partition the training and validation splits; the test split is not read.

    python benchmarks/accuracy/hardening.py DETECTOR DATA [TYPO_RATE LOOKALIKE_RATE]

DETECTOR `words` is a scikit-learn pipeline on word TF-IDF, which represents a user's own model.
"""

import sys
import tempfile
from dataclasses import replace
from statistics import mean

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from salf_async import Split, harden
from salf_async.data import load_dataset
from salf_async.hardening.active_selection import assign_folds
from salf_async.settings import load_settings

FOLD_COUNT = 5
TRAINING_PROBES = ["typos", "lookalikes"]


def main(detector: str, data: str, *rates: str) -> None:
    word_pipeline = make_pipeline(
        TfidfVectorizer(min_df=2, sublinear_tf=True), LogisticRegression(C=10)
    )
    dataset = load_dataset(data, load_settings())
    items = dataset.get_split("train") + dataset.get_split("valid")
    fold_by_id = assign_folds(items, FOLD_COUNT, seed=0)
    settings = {
        f"probes.{probe}.rate": rate for probe, rate in zip(TRAINING_PROBES, rates, strict=False)
    }
    fold_results = []
    for fold in range(FOLD_COUNT):
        fold_items = [
            replace(item, split=Split.TEST if fold_by_id[item.root_id] == fold else Split.TRAIN)
            for item in items
        ]
        with tempfile.TemporaryDirectory() as temporary_directory:
            options = {
                "out": f"{temporary_directory}/out",
                "runs_dir": temporary_directory,
                "set": settings,
                "quiet": True,
            }
            metrics = harden(
                word_pipeline if detector == "words" else detector,
                fold_items,
                probes=TRAINING_PROBES,
                **options,
            ).value
        fold_results.append({"clean": metrics["clean"], **metrics["probes"]})

    f1_before = {
        key: mean(result[key]["before"]["macro_f1"] for result in fold_results)
        for key in fold_results[0]
    }
    f1_after = {
        key: mean(result[key]["macro_f1"] for result in fold_results) for key in fold_results[0]
    }
    print(
        detector,
        data,
        *rates,
        f"| clean {f1_before['clean']:.3f} -> {f1_after['clean']:.3f}",
        end="",
    )
    for probe in TRAINING_PROBES:
        f1_drop = f1_before["clean"] - f1_before[probe]
        recovery_suffix = (
            f" ({(f1_after[probe] - f1_before[probe]) / f1_drop:.0%} won back)"
            if f1_drop >= 0.03
            else ""
        )
        print(
            f" | {probe} {f1_before[probe]:.3f} -> {f1_after[probe]:.3f}{recovery_suffix}", end=""
        )
    f1_changes = {
        key: f1_after[key] - f1_before[key]
        for key in f1_after
        if key not in ("clean", *TRAINING_PROBES)
    }
    worst_probe = min(f1_changes, key=f1_changes.__getitem__)
    print(f" | worst other probe {worst_probe} {f1_changes[worst_probe]:+.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
