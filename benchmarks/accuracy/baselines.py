"""Compare ENDEF, ARG and ARG-D with `ngram` on a sample of PolitiFact.

The sample is small enough to generate the rationales on a CPU. Pass detector names to run only
those. A repeated invocation resumes the runs.
"""

import sys

import numpy as np

from salf_async.commands.detect import detect
from salf_async.data import load_dataset, sample_items
from salf_async.metrics import GroupBootstrap, compute_metrics
from salf_async.settings import load_settings

TRAINING_OPTIONS = {"batch_size": 8, "epochs": 6, "patience": 2, "tokens": 128}
RATIONALE_OPTIONS = {"characters": 200, "rationale_tokens": 240}
DETECTOR_OPTIONS = {
    "ngram": {},
    "endef": TRAINING_OPTIONS,
    "arg": TRAINING_OPTIONS | RATIONALE_OPTIONS,
    "arg-d": TRAINING_OPTIONS | RATIONALE_OPTIONS,
}

dataset = load_dataset("politifact", load_settings())
items = sample_items(dataset.get_split("train"), 80, 0) + sample_items(
    dataset.get_split("valid"), 20, 0
)
items += dataset.get_split("test")
for detector in sys.argv[1:] or DETECTOR_OPTIONS:
    settings = {
        f"detectors.{detector}.{key}": value for key, value in DETECTOR_OPTIONS[detector].items()
    }
    settings["model.name"] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    # ARG-D uses the same rationales as ARG.
    reused_run_id = "baseline-arg" if detector == "arg-d" else None
    detection = detect(
        detector, items, set=settings, run_id=f"baseline-{detector}", reuse=reused_run_id
    ).value
    scored_rows = [
        (item.label, score)
        for item, score in zip(detection.items, detection.p_fake, strict=True)
        if score >= 0
    ]
    labels, p_fake = zip(*scored_rows, strict=True)
    low, high = GroupBootstrap(labels, [np.greater_equal(p_fake, 0.5)]).compute_interval("macro_f1")
    metrics = compute_metrics(labels, p_fake)
    print(
        f"{detector}: macro-F1 {metrics['macro_f1']:.3f} ({low:.3f} to {high:.3f}), "
        f"AUC {metrics['auc']:.3f}, {len(labels)} of {len(detection.items)} scored",
        flush=True,
    )
