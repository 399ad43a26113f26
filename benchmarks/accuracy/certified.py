"""Measure the macro-F1 and certified accuracy of `certified`, and attack its certificates.

python benchmarks/accuracy/certified.py [DATA...]
"""

import sys
import tempfile
import time

import numpy as np

import salf_async
from salf_async.data import load_dataset
from salf_async.metrics import compute_macro_f1
from salf_async.settings import load_settings
from salf_async.storage.log import iter_records

ATTACKED_ITEM_COUNT = 500


def evaluate_detector(detector, data, output_directory, **settings):
    """Train `detector` into `output_directory`, and print its test metrics and CPU time."""
    options = {"runs_dir": output_directory, "quiet": True}
    salf_async.train(detector, data, out=f"{output_directory}/model", set=settings, **options)
    detection = salf_async.detect(f"{output_directory}/model", data, **options).value
    is_unseen = ~np.array(detection.trained_on)
    labels, p_fake = (
        np.array([item.label for item in detection.items])[is_unseen],
        detection.p_fake[is_unseen],
    )
    macro_f1 = compute_macro_f1(labels, p_fake)
    summary = f"{data}, {detector} {settings or ''}: {is_unseen.sum()} items, {macro_f1:.3f}"
    if detection.holds_to is not None:
        certified_radii = np.where(
            (p_fake >= 0.5) == labels, np.array(detection.holds_to)[is_unseen], -1
        )
        summary += ", proven " + " / ".join(
            f"{np.mean(certified_radii >= radius):.3f}" for radius in (1, 3, 5)
        )
    model = salf_async.load(f"{output_directory}/model")
    texts = [item.text for item in load_dataset(data, load_settings()).items]
    cpu_start = time.process_time()
    model.predict_proba(texts)
    microseconds_per_text = (time.process_time() - cpu_start) / len(texts) * 1e6
    print(f"{summary}, {microseconds_per_text:.0f} µs of CPU a text")


def attack_certificates(data, output_directory):
    """Attack the model in `output_directory`, and compare each flip's edits with its radius."""
    options = {"runs_dir": output_directory, "quiet": True, "limit": ATTACKED_ITEM_COUNT}
    result = salf_async.stress(f"{output_directory}/model", data, probes="aimed", **options)
    scores, edit_counts = {}, {}
    for record in iter_records(result.folder / "results.jsonl", print):
        edit_counts |= {row["id"]: len(row.get("edits", ())) for row in record.get("rewrites", ())}
        scores |= {row["probe"]: row for row in record.get("scores", ())}
    clean, aimed = scores["clean"], scores["aimed"]
    rows = zip(clean["ids"], clean["holds_to"], clean["p_fake"], aimed["p_fake"], strict=True)
    excess_edits = [
        edit_counts[item_id] - radius
        for item_id, radius, clean_score, attacked_score in rows
        if (clean_score >= 0.5) != (attacked_score >= 0.5)
    ]
    print(
        f"  right after the audit {result.value['probes']['aimed']['accuracy']:.3f}, proven "
        f"{result.value['proven']['accuracy']:.3f}; {len(excess_edits)} turned, "
        f"{excess_edits.count(1)} by one edit more than the proof, "
        f"{sum(excess < 1 for excess in excess_edits)} within it"
    )


if __name__ == "__main__":
    for dataset_name in sys.argv[1:] or ["weibo21", "ced", "gossipcop-paired"]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            evaluate_detector("ngram", dataset_name, temporary_directory)
            for logit_bound in (0, 2):
                evaluate_detector(
                    "certified",
                    dataset_name,
                    temporary_directory,
                    **{"detectors.certified.sway": logit_bound},
                )
            evaluate_detector("certified", dataset_name, temporary_directory)
            attack_certificates(dataset_name, temporary_directory)
