"""Compare `ngram`'s accuracy under `aimed`, greedy attacks, lower query budgets and masked scores.

Every row uses the same seeded sample of a test split, and an edit budget of 5.
"""

import argparse
import tempfile

import numpy as np

import salf_async as salf
from benchmarks.accuracy import greedy
from salf_async.data import load_dataset, sample_items
from salf_async.settings import load_settings

SAMPLE_SIZES = {"weibo21": 500, "gossipcop-paired": 100, "ced": 500, "coaid": 500}


def build_masked_scorers(score_texts):
    """Return variants of `score_texts` that quantise, threshold or add noise to its scores."""
    rng = np.random.default_rng(0)
    return {
        "scores in tenths": lambda texts: np.floor(score_texts(texts) * 10) / 10,
        "verdicts alone": lambda texts: (score_texts(texts) >= 0.5) * 1.0,
        "noise of 0.1": lambda texts: (score_texts(texts) + rng.normal(0, 0.1, len(texts))).clip(
            0, 1
        ),
    }


def main(temporary_directory, dataset_name):
    options = {"runs_dir": f"{temporary_directory}/runs", "quiet": True}
    dataset = load_dataset(dataset_name, load_settings())
    train_items = dataset.get_split("train")
    salf.train("ngram", dataset_name, out=f"{temporary_directory}/model", **options)
    model = salf.load(f"{temporary_directory}/model")
    items = sample_items(dataset.get_split("test"), SAMPLE_SIZES[dataset_name], 0)

    def score_texts(texts):
        return model.predict_proba(texts)[:, 1]

    def measure_accuracies(scorer, **overrides):
        """Return the accuracy of `scorer` on the clean items and under `aimed`."""
        metrics = salf.stress(
            scorer, train_items + items, probes="aimed", **options, **overrides
        ).value
        return metrics["clean"]["accuracy"], metrics["probes"]["aimed"]["accuracy"]

    accuracies = dict(zip(["clean", "aimed"], measure_accuracies(score_texts), strict=True))
    attacks = {"slips": greedy.generate_typos, "deletion": greedy.generate_deletions}
    attacks["padding"] = greedy.build_padding_generator(
        score_texts, [item.text for item in train_items]
    )
    for attack_name, generate_candidates in attacks.items():
        is_correct = [
            greedy.is_correct_after_attack(
                score_texts, generate_candidates, item.text, bool(item.label), 5
            )
            for item in items
        ]
        accuracies[f"greedy {attack_name}"] = np.mean(is_correct)
    accuracies |= {
        f"aimed, {query_budget} queries": measure_accuracies(score_texts, queries=query_budget)[1]
        for query_budget in (20, 3)
    }
    accuracies |= {
        f"aimed, {masking}": measure_accuracies(masked_scorer)[1]
        for masking, masked_scorer in build_masked_scorers(score_texts).items()
    }
    print(f"{dataset_name}, {len(items)} items")
    for label, accuracy in accuracies.items():
        print(f"  {label:26} {accuracy:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("datasets", nargs="*", default=SAMPLE_SIZES)
    for dataset_name in parser.parse_args().datasets:
        with tempfile.TemporaryDirectory() as temporary_directory:
            main(temporary_directory, dataset_name)
