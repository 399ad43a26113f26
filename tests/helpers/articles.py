"""Synthetic articles whose label is determined by a claim word, and correlated with a tone."""

import json
from pathlib import Path
from random import Random

from salf_async import Item, Label, Split

LOCATIONS = ["Orlop", "Quillhaven", "Dunmarrow", "Eskerby", "Vantle", "Ashwold", "Pellin"]
FILLER = [
    *("the", "town", "river", "bridge", "market", "school", "harbour", "mayor", "week", "people"),
    *("road", "winter", "garden", "station", "library", "farmers", "morning", "budget", "water"),
]
CLAIMS = {Label.FAKE: ["miracle", "potion", "wizard"], Label.REAL: ["council", "survey", "audit"]}
TONES = {Label.FAKE: "shocking wow unbelievable outrage", Label.REAL: "noted stated calmly added"}
SIZES = {Split.TRAIN: 60, Split.VALID: 30, Split.TEST: 40}


def make_article(seed, label, tone):
    """Return a text with a claim word of the class `label`, and the tone of the class `tone`."""
    random = Random(seed)
    words = [*random.choices(FILLER, k=30), random.choice(CLAIMS[label])]
    random.shuffle(words)
    return f"News from {random.choice(LOCATIONS)}: {' '.join(words[:20])}. " + (
        f"{' '.join(words[20:])}. {TONES[tone]}."
    )


def make_items(sizes=SIZES):
    """Return items whose tone matches their label, so a detector learns it before the claim."""
    items = []
    for split, size in sizes.items():
        for index in range(size):
            item_id, label = f"{split}-{index}", Label(index % 2)
            items.append(Item(item_id, make_article(item_id, label, label), label, split))
    return items


def write_retoned_rewrites(parents, path, probe="retone"):
    """Write a rewrite of each of `parents` in the other class's tone, and return `path`."""
    rows = [
        {
            "parent_id": item.id,
            "probe": probe,
            "text": make_article(item.id, item.label, Label(1 - item.label)),
        }
        for item in parents
    ]
    return write_jsonl(path, rows)


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return str(path)


def write_dataset(items, path="news.jsonl"):
    rows = [
        {"id": item.id, "text": item.text, "label": item.label, "split": item.split}
        for item in items
    ]
    return write_jsonl(path, rows)


def filter_by_split(items, *splits):
    return [item for item in items if item.split in splits]


def score_by_tone(texts):
    return [0.9 if "shocking" in text else 0.1 for text in texts]
