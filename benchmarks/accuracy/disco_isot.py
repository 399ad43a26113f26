"""Evaluate `disco` on the ISOT sample, with and without the datelines in every split."""

import tempfile
from dataclasses import replace
from random import Random

import salf_async as salf
from salf_async.data import load_dataset
from salf_async.probes.datelines import RemoveDateline
from salf_async.settings import Options, load_settings

settings = load_settings()
items = load_dataset(settings.data_dir / "isot-sample", settings).items
items_without_datelines = [
    replace(item, text=RemoveDateline.edit_text(item.text, Random(0), Options())) for item in items
]
with tempfile.TemporaryDirectory() as runs_directory:
    for variant, variant_items in {
        "as it is": items,
        "without datelines": items_without_datelines,
    }.items():
        reuters_count = sum("(Reuters)" in item.text for item in variant_items)
        for head in ("mlp", "mufasa"):
            options = {
                "set": {"detectors.disco.head": head},
                "runs_dir": runs_directory,
                "quiet": True,
            }
            (evaluation_set,) = (
                salf.detect("disco", variant_items, **options).report["cohorts"].values()
            )
            metrics = evaluation_set["detectors"]["disco"]["clean"]
            low, high = metrics["intervals"]["macro_f1"]
            print(
                f"{variant} ({reuters_count:,} items say '(Reuters)'), {head}: macro-F1 "
                f"{metrics['macro_f1']:.3f} [{low:.3f}, {high:.3f}] "
                f"on {metrics['items']} test items"
            )
