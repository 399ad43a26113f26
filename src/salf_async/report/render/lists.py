"""Print the lists of `salf runs` and `salf show ID`."""

from __future__ import annotations

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from salf_async.report.metrics.formatting import format_count
from salf_async.report.render.console import print_paragraph, print_table, print_unwrapped
from salf_async.report.render.table_model import NumberCell, Row, build_table

if TYPE_CHECKING:  # `salf runs` and `salf cost` start faster without the schema
    from salf_async.report.schema.outputs import FlippedItem, RunListing

_MAX_ITEM_ROWS = 12

_FlipKey = tuple[str, str]  # a detector's name and the direction of the flip


def print_runs(runs: Sequence[RunListing]) -> None:
    """Print a table of `runs`, which must not be empty."""
    rows: list[Row] = [
        {
            "Run": run["id"],
            "Command": f"{run['command']} {run['subject']}",
            "State": run["state"],
            "Started (UTC)": run["created"][:16].replace("T", " "),
            "Cost": NumberCell(run["usd"], "usd"),
        }
        for run in runs
    ]
    states = {run["state"] for run in runs}
    note = "A run that was killed stays 'running'. " if "running" in states else ""
    if states & {"running", "stopped"}:
        note += "To carry one on: salf resume ID"
    print_table(*build_table("runs", format_count(len(runs), "run"), rows, note))


def print_items(items: Iterable[FlippedItem], run_argument: str) -> None:
    """Print the first `items`, and the number of flips by detector and direction.

    `run_argument` identifies the run in the suggested `salf show` command.
    """
    labels_by_id: dict[str, str] = {}  # keyed by id, since an item may be in two evaluation sets
    ids_by_flip: dict[_FlipKey, set[str]] = defaultdict(set)
    rows: list[Row] = []
    for item in items:
        for flip in item["flips"]:
            labels_by_id[item["item"]] = item["label"]
            ids_by_flip[flip["detector"], flip["result"]].add(item["item"])
        if len(rows) <= _MAX_ITEM_ROWS:
            rows += _build_item_rows(item)
    if not rows:
        print_paragraph(f"Run '{run_argument}' holds no items.")
        return
    title, note = "No verdict flipped. Some items", _format_flip_counts(ids_by_flip)
    if labels_by_id:
        label_counts = sorted(Counter(labels_by_id.values()).items())
        breakdown = ", ".join(f"{count:,} {label}" for label, count in label_counts)
        title = f"A verdict flipped on {format_count(len(labels_by_id), 'item')}: {breakdown}"
        if len(rows) > _MAX_ITEM_ROWS:
            note += " --json lists them all."
    print_table(*build_table("items", title, rows[:_MAX_ITEM_ROWS], note))
    command = shlex.join(["salf", "show", run_argument, str(rows[0]["Item"])])
    print_unwrapped(f"Read one: {command}")


def _build_item_rows(item: FlippedItem) -> list[Row]:
    """Return a row for each detector and direction of flip, or one row if there is no flip."""
    probes_by_flip: dict[_FlipKey, list[str]] = defaultdict(list)
    for flip in item["flips"]:
        probes_by_flip[flip["detector"], flip["result"]].append(flip["probe"])
    key_cells: Row = {"Item": item["item"], "Label": item["label"]}
    return [
        key_cells
        | {"Detector": detector, "Flipped by": ", ".join(dict.fromkeys(probes)), "Result": result}
        for (detector, result), probes in probes_by_flip.items()
    ] or [key_cells]


def _format_flip_counts(ids_by_flip: Mapping[_FlipKey, set[str]]) -> str:
    counts_by_detector: dict[str, list[str]] = defaultdict(list)
    for (detector, result), item_ids in sorted(ids_by_flip.items()):
        counts_by_detector[detector].append(f"{len(item_ids):,} {result}")
    return " ".join(
        f"{detector}: {', '.join(counts)}." for detector, counts in counts_by_detector.items()
    )
