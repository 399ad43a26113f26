"""Measure `ngram` on Weibo21, on a million rows, and with growing training sets."""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import SALF_COMMAND, measure_command, write_posts
from salf_async.data import load_dataset
from salf_async.settings import load_settings

# The equivalent scikit-learn pipeline, which reads preprocessed posts from a JSON file.
SCIKIT_LEARN_SCRIPT = """
import json, sys
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
texts, labels, test_texts = json.load(open(sys.argv[1]))
vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), min_df=2, sublinear_tf=True)
make_pipeline(vectorizer, LogisticRegression(C=100)).fit(texts, labels).predict_proba(test_texts)
"""


def measure_salf(directory, *arguments):
    return measure_command([*SALF_COMMAND, *arguments], SALF_RUNS_DIR=directory / "runs")


def main():
    weibo = load_dataset("weibo21", load_settings())
    items, train_items = weibo.items, weibo.get_split("train")
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        model_directory = directory / "model"
        print(
            "train and score Weibo21:",
            measure_salf(directory, "train", "ngram", "weibo21", "--out", model_directory),
        )
        peer_input = (
            [item.text for item in train_items],
            [item.label for item in train_items],
            [item.text for item in weibo.get_split("test")],
        )
        (directory / "peer_input.json").write_text(json.dumps(peer_input))
        print(
            "the same in scikit-learn:",
            measure_command(
                [sys.executable, "-c", SCIKIT_LEARN_SCRIPT, directory / "peer_input.json"]
            ),
        )
        million_posts_path = write_posts(
            directory / "million.csv", items, 1_000_000, labelled=False
        )
        print(
            "read, score and write 1,000,000 posts:",
            measure_salf(directory, "detect", model_directory, million_posts_path),
        )
        for row_count in (20_000, 200_000):
            data_path = write_posts(directory / f"{row_count}.csv", items, row_count, labelled=True)
            print(
                f"train on {row_count:,} posts:",
                measure_salf(directory, "train", "ngram", data_path, "--out", model_directory),
            )


if __name__ == "__main__":
    main()
