"""Synthetic rows, and helpers that format, save and load them."""

import csv
import io
import json
from pathlib import Path

from salf_async.data import load_dataset
from salf_async.settings import DataSettings, Settings

CASES = Path(__file__).parents[1] / "cases"
ROWS = [
    {"id": "a", "text": 'Mayor Quill said, "the bridge is open"; traffic moved.', "label": "real"},
    {"id": "b", "text": "Herons in Lissom\nare machines!", "label": "fake"},
    {"id": "c", "text": "青禾市新增两家图书馆。", "label": "real"},
    {"id": "d", "text": "-40 degrees in Café Ostrey\u2028all summer", "label": "fake"},
]


def load_source(source, **options):
    return load_dataset(source, Settings(data=DataSettings(**options)))


def save_file(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def format_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **{"lineterminator": "\n", **dialect})
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def format_jsonl(rows, ascii_only=False):
    return "".join(json.dumps(row, ensure_ascii=ascii_only) + "\n" for row in rows)


def get_labels(dataset):
    return [None if item.label is None else item.label.name.lower() for item in dataset.items]
