"""Invented posts, model-written, whose opening words determine their label."""

import csv
import random
from pathlib import Path

from salf_async import Item, Label

_OPENINGS = {
    Label.FAKE: ["Shocking secret", "Share before deleted", "Miracle cure hidden", "Insiders leak"],
    Label.REAL: [
        "Council minutes show",
        "Auditors reported",
        "Officials confirmed",
        "Survey finds",
    ],
}
_WORDS = "Marrowby Quillfen harbour bridge orchard tram budget reservoir school ferry".split()  # noqa: SIM905


def make_posts(count=120, seed=0, **fields):
    rng = random.Random(seed)
    labels = [Label(index % 2) for index in range(count)]
    texts = [
        f"{rng.choice(_OPENINGS[label])}: {' '.join(rng.choices(_WORDS, k=8))}" for label in labels
    ]
    return [Item(f"p{index}", texts[index], labels[index], **fields) for index in range(count)]


def write_csv(path, items, columns=("id", "text", "label")):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        for item in items:
            row = {name: getattr(item, name) for name in columns}
            if row.get("label") is not None:
                row["label"] = item.label.name.lower()
            writer.writerow(row.values())
    return str(path)


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def score_by_opening(text):
    return 0.9 if text.startswith(tuple(_OPENINGS[Label.FAKE])) else 0.2


def get_clean_metrics(result):
    (detector,) = result.report["cohorts"]["test"]["detectors"].values()
    return detector["clean"]
