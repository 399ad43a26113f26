"""Compare `--select` all, random and active on PolitiFact's LLM rewrites, over three seeds.

Each seed validates on a different third of the 360 training articles and their rewrites.

    python benchmarks/accuracy/selection.py [DETECTOR]
"""

import sys
import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np

from salf_async import Split, harden
from salf_async.data import load_dataset
from salf_async.hardening.active_selection import assign_folds
from salf_async.settings import load_settings

SEED_COUNT = 3
COLUMNS = ("items added", "valid clean", "valid worst", "test clean", "test restyled")


def main(detector: str = "ngram") -> None:
    settings = load_settings()
    dataset = load_dataset("politifact", settings)
    rewrites_directory = settings.data_dir / "politifact-rewrites"
    items = dataset.get_split("train") + dataset.get_split("valid")
    fold_by_id = assign_folds(items, SEED_COUNT, seed=0)
    rows_by_strategy = defaultdict(list)
    for seed in range(SEED_COUNT):
        fold_items = [
            replace(item, split=Split.VALID if fold_by_id[item.id] == seed else Split.TRAIN)
            for item in items
        ]
        for strategy in ("all", "random", "active"):
            with tempfile.TemporaryDirectory() as temporary_directory:
                result = harden(
                    detector,
                    fold_items + dataset.get_split("test"),
                    out=f"{temporary_directory}/out",
                    rewrites=rewrites_directory / "train.jsonl",
                    test_rewrites=rewrites_directory / "test-A.jsonl",
                    select=strategy,
                    set={"harden.clean_cost": 1, "harden.other_cost": 1},
                    seed=seed,
                    runs_dir=temporary_directory,
                    quiet=True,
                )
            (table,) = (table for table in result.report["tables"] if table["name"] == "trade-off")
            valid_rows = {row[0]: (row[4], *row[1:3]) for row in table["rows"]}
            test_metrics = [result.value["clean"], result.value["probes"]["restyle-A"]]
            # The strategy has no row if it selected no items.
            valid_row = valid_rows.get(strategy, valid_rows["the original"])
            rows_by_strategy[strategy].append(
                [*valid_row, *(metrics["macro_f1"] for metrics in test_metrics)]
            )
        rows_by_strategy["none"].append(
            [
                *valid_rows["the original"],
                *(metrics["before"]["macro_f1"] for metrics in test_metrics),
            ]
        )

    print("select", *COLUMNS, sep=" | ")
    for strategy, rows in rows_by_strategy.items():
        means, deviations = np.mean(rows, axis=0), np.std(rows, axis=0, ddof=1)
        cells = [
            f"{mean:.3f} ± {deviation:.3f}"
            for mean, deviation in zip(means[1:], deviations[1:], strict=True)
        ]
        print(strategy, f"{means[0]:.0f}", *cells, sep=" | ")


if __name__ == "__main__":
    main(*sys.argv[1:])
