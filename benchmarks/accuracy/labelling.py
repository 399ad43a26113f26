"""Print the table in docs/guides/select.md.

python benchmarks/accuracy/labelling.py [test|valid] [SEEDS]

Weibo21's training split is the unlabelled pool. After each selection, `ngram` is trained on the
selected items with their true labels, and evaluated on the items of the given split that have no
duplicate in the pool.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

import salf_async as salf
from salf_async.data import hash_text, load_dataset
from salf_async.metrics import GroupBootstrap, compute_macro_f1
from salf_async.settings import load_settings

LABEL_BUDGETS = (0.05, 0.10, 0.15, 0.25)
METHODS = {  # selector, its settings, and the fraction of the pool labelled in each round
    "random": ("random", {}, None),
    "coverage": ("coverage", {}, None),
    "uncertainty": ("uncertainty", {}, 0.025),
    "uncertainty, candidates=1": ("uncertainty", {"selectors.uncertainty.candidates": 1}, 0.025),
}

split = sys.argv[1] if len(sys.argv) > 1 else "test"
seeds = range(int(sys.argv[2]) if len(sys.argv) > 2 else 5)
dataset = load_dataset("weibo21", load_settings())
train_items = dataset.get_split("train")
labelled_by_id = {item.id: item for item in train_items}
pool = [replace(item, label=None) for item in train_items]
pool_hashes = {hash_text(item.text) for item in train_items}
evaluation_items = [
    item for item in dataset.get_split(split) if hash_text(item.text) not in pool_hashes
]
rarest_domains = [
    name for name, _ in Counter(item.domain for item in train_items).most_common()[-3:]
]
labels = np.array([item.label for item in evaluation_items])
is_rare_domain = np.array([item.domain in rarest_domains for item in evaluation_items])


def iter_scores_by_budget(selector, settings, round_fraction, seed, output_directory):
    """Yield `p_fake` for `evaluation_items` at each of `LABEL_BUDGETS`.

    With `round_fraction`, selection is incremental. With None, each budget is selected separately.
    """
    options = {"seed": seed, "runs_dir": output_directory, "quiet": True}
    pool_fractions = (
        np.arange(1, round(LABEL_BUDGETS[-1] / round_fraction) + 1) * round_fraction
        if round_fraction
        else LABEL_BUDGETS
    )
    labelled_items = []
    for pool_fraction in pool_fractions:
        previous_items = labelled_items if round_fraction else []
        selection_size = round(pool_fraction * len(pool)) - len(previous_items)
        selection = salf.select(
            pool,
            selection_size,
            selector=selector,
            labelled=previous_items,
            out=output_directory / f"{pool_fraction}.csv",
            set=settings,
            **options,
        )
        labelled_items = previous_items + [
            labelled_by_id[item.id] for item in selection.value.items
        ]
        if np.isclose(pool_fraction, LABEL_BUDGETS).any():
            model = salf.train(
                "ngram", labelled_items, out=output_directory / "model", use_all=True, **options
            ).value
            yield salf.detect(model, evaluation_items, split="all", **options).value.p_fake


print(
    f"{split}: {len(evaluation_items):,} rows, "
    f"{is_rare_domain.sum()} of them in {', '.join(rarest_domains)}"
)
print("Macro-F1, mean ± standard deviation over seeds, at", LABEL_BUDGETS)
scores_by_method = {}
for name, method in METHODS.items():
    scores_by_method[name] = []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as output_directory:
            scores_by_method[name].append(
                list(iter_scores_by_budget(*method, seed, Path(output_directory)))
            )
    for subset_name, row_mask in (("all", slice(None)), ("rarest", is_rare_domain)):
        f1_scores = np.array(
            [
                [compute_macro_f1(labels[row_mask], p_fake[row_mask]) for p_fake in run]
                for run in scores_by_method[name]
            ]
        )
        cells = (
            f"{mean:.3f} ± {deviation:.3f}"
            for mean, deviation in zip(f1_scores.mean(0), f1_scores.std(0), strict=True)
        )
        print(f"| {name} | {subset_name} | {' | '.join(cells)} |", flush=True)

# The predictions of all seeds are pooled, and those for one item are resampled as a group.
pooled_labels = np.tile(labels, len(seeds))
random_scores = np.concatenate(
    [run[LABEL_BUDGETS.index(0.25)] for run in scores_by_method["random"]]
)
uncertainty_scores = np.concatenate(
    [run[LABEL_BUDGETS.index(0.15)] for run in scores_by_method["uncertainty"]]
)
groups = np.tile(range(len(evaluation_items)), len(seeds))
bootstrap = GroupBootstrap(
    pooled_labels, [random_scores >= 0.5, uncertainty_scores >= 0.5], (-1, 1), groups
)
low, high = np.nanquantile(bootstrap.resample_metric("macro_f1"), [0.025, 0.975])
f1_difference = compute_macro_f1(pooled_labels, uncertainty_scores) - compute_macro_f1(
    pooled_labels, random_scores
)
print(f"uncertainty at 15% less random at 25%: {f1_difference:+.3f} [{low:+.3f}, {high:+.3f}]")
