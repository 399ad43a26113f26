"""Print the tables in docs/methods/domains.md.

python benchmarks/accuracy/crossdomain.py [PART]...

The parts are ced, weibo21, held-out and domains; all run by default.
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from sklearn.metrics import normalized_mutual_info_score

import salf_async as salf
from salf_async.data import load_dataset
from salf_async.settings import load_settings
from salf_async.text.domains import compute_domain_memberships

SEEDS = (0, 1, 2)
NO_DOMAIN_LOSSES = {"lambda2": 0, "lambda3": 0}


def compute_test_metrics(detector, data, seed=0, hold_out=None, **settings):
    """Train `detector` on `data` with its `settings`, and return the clean test metrics."""
    settings = {f"detectors.{detector}.{key}": value for key, value in settings.items()}
    with tempfile.TemporaryDirectory() as temporary_directory:
        options = {"seed": seed, "runs_dir": temporary_directory, "quiet": True, "set": settings}
        model_directory = Path(temporary_directory, "model")
        report = salf.train(
            detector, data, out=model_directory, hold_out=hold_out, **options
        ).report
    return report["cohorts"]["test"]["detectors"][detector]["clean"]


def print_summary(name, runs):
    """Print the macro-F1 of `runs`, one for each seed, with the first run's interval."""
    scores = [run["macro_f1"] for run in runs]
    low, high = runs[0]["intervals"]["macro_f1"]
    formatted_scores = ", ".join(f"{score:.3f}" for score in scores)
    interval = f"first seed [{low:.3f}, {high:.3f}], n = {runs[0]['items']}"
    print(f"{name}: mean {np.mean(scores):.3f} ({formatted_scores}); {interval}", flush=True)


def evaluate_ced():
    print_summary("ced, ngram", [compute_test_metrics("ngram", "ced")])
    for features in ("cascade", "text", "both"):
        runs = [
            compute_test_metrics("crossdomain", "ced", seed, features=features) for seed in SEEDS
        ]
        print_summary(f"ced, {features}", runs)


def evaluate_weibo21():
    runs_by_method = {
        "ngram": [compute_test_metrics("ngram", "weibo21")],
        "crossdomain": [compute_test_metrics("crossdomain", "weibo21", seed) for seed in SEEDS],
        "no domain losses": [
            compute_test_metrics("crossdomain", "weibo21", seed, **NO_DOMAIN_LOSSES)
            for seed in SEEDS
        ],
    }
    for name, runs in runs_by_method.items():
        print_summary(f"weibo21, {name}", runs)
    for domain, domain_metrics in runs_by_method["ngram"][0]["domains"].items():
        means = (
            np.mean([run["domains"][domain]["macro_f1"] for run in method_runs])
            for method_runs in runs_by_method.values()
        )
        print(
            f"| {domain} | {domain_metrics['items']} |",
            " | ".join(f"{mean:.3f}" for mean in means),
            "|",
        )


def evaluate_held_out_domains():
    print("| Held out | n | ngram | crossdomain | no domain losses |")
    domain_sizes = Counter(item.domain for item in load_dataset("weibo21", load_settings()).items)
    table = []
    for domain, _ in domain_sizes.most_common():
        runs = [
            compute_test_metrics("ngram", "weibo21", hold_out=domain),
            compute_test_metrics("crossdomain", "weibo21", hold_out=domain),
            compute_test_metrics("crossdomain", "weibo21", hold_out=domain, **NO_DOMAIN_LOSSES),
        ]
        table.append([run["macro_f1"] for run in runs])
        cells = " | ".join(f"{score:.3f}" for score in table[-1])
        print(f"| {domain} | {runs[0]['items']} | {cells} |", flush=True)
    print("Mean:", np.mean(table, axis=0).round(3))


def evaluate_domain_discovery():
    train_items = load_dataset("weibo21", load_settings()).get_split("train")
    memberships = compute_domain_memberships(train_items, 0, use_words=True, use_users=False)
    mutual_information = normalized_mutual_info_score(
        [item.domain for item in train_items], memberships.argmax(axis=1)
    )
    print(f"{memberships.shape[1]} domains; NMI with Weibo21's categories {mutual_information:.3f}")


BENCHMARKS = {
    "ced": evaluate_ced,
    "weibo21": evaluate_weibo21,
    "held-out": evaluate_held_out_domains,
    "domains": evaluate_domain_discovery,
}
for benchmark_name in sys.argv[1:] or BENCHMARKS:
    BENCHMARKS[benchmark_name]()
