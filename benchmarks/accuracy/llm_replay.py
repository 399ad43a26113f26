"""Replay recorded LLM scores through the simulated provider, for `llm` and `cascade`.

python -m benchmarks.accuracy.llm_replay [MEASURE...] [--split valid] [--set KEY=VALUE]

The reply to a verdict request is the score that `llm-scores/`, under `SALF_DATA_DIR`, records for
the item between the `<article>` tags: `with_examples` if the prompt has examples, else `zero_shot`.
The scores are model-labelled, so the results measure calibration and routing, and not the prompts.

An edited or padded text is assumed to keep its parent's score. So no attack can change the LLM's
verdict, and the worst case measures only whether an attack evades the routing.
"""

import argparse
import os
import tempfile
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import orjson
from sklearn.feature_extraction.text import TfidfVectorizer

import salf_async as salf
from salf_async.cli.common import parse_assignment
from salf_async.data import load_dataset, sample_items
from salf_async.items import Item, Label, Split
from salf_async.llm.chat import escape_markup
from salf_async.settings import load_settings
from tests.helpers.provider import (
    API_KEY,
    SimulatedProvider,
    classify_task,
    extract_tag,
    format_verdict,
    get_prompt,
)

BINARY_SPLIT_SIZES = {Split.VALID: 400, Split.TEST: 800}
BINARY_SCORES = (0.1, 0.9)  # the scores of a binary verdict of real and of fake
UNRECORDED_SCORE = 0.5  # the score of a training item


@dataclass(frozen=True)
class Recording:
    """A dataset whose validation and test items all have recorded scores.

    Attributes:
        name: The name in the output.
        items: The items of all splits.
        scores: The `zero_shot` and the `with_examples` score, by item id.
    """

    name: str
    items: list[Item]
    scores: dict[str, tuple[float, float]]


def read_score_rows(file_name):
    path = load_settings().data_dir / "llm-scores" / file_name
    if not path.exists():
        raise SystemExit(f"{path} does not exist. Set SALF_DATA_DIR to the parent of llm-scores.")
    return [orjson.loads(line) for line in path.read_bytes().splitlines()]


def load_recording(dataset_name):
    """Return the training split of `dataset_name`, and its other items that have a score."""
    rows = read_score_rows(f"{dataset_name}.jsonl")
    scores = {row["id"]: (row["zero_shot"], row["with_examples"]) for row in rows}
    items = load_dataset(dataset_name, load_settings()).items
    items = [item for item in items if item.split is Split.TRAIN or item.id in scores]
    return Recording(dataset_name, items, scores)


def load_binary_recording():
    """Return GossipCop's training split, resplit so that DeepSeek-R1 judged each held-out item."""
    rows = read_score_rows("gossipcop-paired-deepseek-r1.jsonl")
    verdicts = {row["id"]: row["fake"] for row in rows}
    items = load_dataset("gossipcop-paired", load_settings()).get_split("train")
    splits = [split for split, size in BINARY_SPLIT_SIZES.items() for _ in range(size)]
    held_out = sample_items([item for item in items if item.id in verdicts], len(splits), 0)
    split_by_id = {item.id: split for item, split in zip(held_out, splits, strict=True)}
    return Recording(
        "gossipcop-paired, DeepSeek-R1",
        [replace(item, split=split_by_id.get(item.id, Split.TRAIN)) for item in items],
        {item_id: (BINARY_SCORES[verdicts[item_id]],) * 2 for item_id in split_by_id},
    )


class ScoreReplayer:
    """A `SimulatedProvider.reply` that answers verdict requests with the scores of `recording`."""

    def __init__(self, recording):
        def get_key(item):
            return escape_markup(item.text).strip()

        recorded = [item for item in recording.items if item.id in recording.scores]
        self._recorded_texts = [get_key(item) for item in recorded]
        self._fake_texts = [get_key(item) for item in recorded if item.label == Label.FAKE]
        self._scores = {get_key(item): (UNRECORDED_SCORE,) * 2 for item in recording.items}
        self._scores |= {get_key(item): recording.scores[item.id] for item in recorded}
        self._vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(3, 3), binary=True)
        self._vectors = self._vectorizer.fit_transform(self._recorded_texts).T.tocsr()

    def __call__(self, body):
        if classify_task(body) != "verdict":
            return None
        prompt = get_prompt(body)
        text = extract_tag(prompt, "article").strip()
        scores = self._scores.get(text) or self._scores[self._find_parent_text(text)]
        p_fake = scores["</example>" in prompt]
        return format_verdict(p_fake >= 0.5, round(100 * max(p_fake, 1 - p_fake)))

    def _find_parent_text(self, text):
        """Return the recorded fake that `text` pads, or else the most similar recorded text."""
        padded = [fake for fake in self._fake_texts if text.startswith(fake) or text.endswith(fake)]
        if padded:
            return max(padded, key=len)
        similarities = self._vectorizer.transform([text]) @ self._vectors
        return self._recorded_texts[similarities.toarray().argmax()]


class Benchmark:
    """Trains and evaluates detectors on one recording, and prints a row for each."""

    def __init__(self, recording, provider, arguments, output_directory):
        self._name, self._output_directory = recording.name, output_directory
        self._model_indexes = count()
        self._items = recording.items
        self._options = {
            "set": provider.settings | dict(map(parse_assignment, arguments.set)),
            "split": arguments.split,
            "runs_dir": output_directory / "runs",
            "budget": 1000,
            "quiet": True,
        }

    def train_detector(self, detector):
        """Train `detector`, print its clean metrics, and return its directory."""
        path = self._output_directory / f"{detector}-{next(self._model_indexes)}"
        result = salf.train(detector, self._items, out=path, **self._options)
        self._print_row(f"{detector}, trained", result.figures)
        return path

    def evaluate_untrained(self, detector):
        """Print the clean metrics of `detector`, on the items that a trained one is tested on."""
        result = salf.compare([detector], self._items, probes="add-dateline", **self._options)
        (evaluation_set,) = result.report["cohorts"].values()
        self._print_row(f"{detector}, untrained", evaluation_set["detectors"][detector]["clean"])

    def attack_detector(self, path):
        """Print the metrics of the detector in `path` under adaptive `aimed` and `padding`."""
        metrics = salf.stress(path, self._items, probes=["aimed", "padding"], **self._options).value
        for probe in ("aimed", "padding"):
            self._print_row(f"  under {probe}", metrics["probes"][probe])
        self._print_row("  worst case", metrics["worst_case"])

    def _print_row(self, label, metrics):
        low, high = metrics["intervals"]["macro_f1"]
        row = f"{self._name:30} {label:20} {metrics['labelled']:4} items, "
        row += f"macro-F1 {metrics['macro_f1']:.3f} [{low:.3f}, {high:.3f}]"
        if (escalation_rate := metrics.get("escalation_rate")) is not None:
            row += f", {escalation_rate:.0%} escalated"
        print(row, flush=True)


def measure_llm(benchmark):
    benchmark.evaluate_untrained("llm")
    benchmark.train_detector("llm")


def measure_clean_cascade(benchmark):
    benchmark.train_detector("certified")
    benchmark.train_detector("cascade")


def measure_attacked_cascade(benchmark):
    for detector in ("certified", "cascade"):
        benchmark.attack_detector(benchmark.train_detector(detector))


# The function that loads the recording, and the one that measures on it.
MEASURES = {
    "llm-weibo21": (lambda: load_recording("weibo21"), measure_llm),
    "llm-gossipcop": (lambda: load_recording("gossipcop-paired"), measure_llm),
    "cascade-weibo21": (lambda: load_recording("weibo21"), measure_attacked_cascade),
    "cascade-r1": (load_binary_recording, measure_clean_cascade),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=", ".join(MEASURES))
    parser.add_argument(
        "--split",
        choices=("test", "valid"),
        default="test",
        help="valid scores no test item, and evaluates on the items that fitting used",
    )
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--out", type=Path, help="a directory in which to keep models and runs")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.measures) - set(MEASURES):
        parser.error(f"MEASURE is {min(unknown_names)!r}; expected one of {', '.join(MEASURES)}")
    os.environ["OPENAI_API_KEY"] = API_KEY
    for name in arguments.measures or MEASURES:
        load, measure = MEASURES[name]
        recording = load()
        with (
            tempfile.TemporaryDirectory() as temporary_directory,
            SimulatedProvider(reply=ScoreReplayer(recording), record_requests=False) as provider,
        ):
            output_directory = (arguments.out or Path(temporary_directory)) / name
            measure(Benchmark(recording, provider, arguments, output_directory))


if __name__ == "__main__":
    main()
