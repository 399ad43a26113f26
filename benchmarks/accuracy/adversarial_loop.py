"""Measure the adaptive attack's success rate on the test split, before and after `salf harden`.

python benchmarks/accuracy/adversarial_loop.py DETECTOR DATA [LIMIT] [KEY=VALUE...]
"""

import sys
import tempfile
import time

from salf_async import harden


def main(detector, data, limit=None, *settings):
    wall_start, cpu_start = time.monotonic(), time.process_time()
    with tempfile.TemporaryDirectory() as temporary_directory:
        result = harden(
            detector,
            data,
            out=f"{temporary_directory}/out",
            limit=limit and int(limit),
            set=dict(setting.split("=") for setting in settings),
            runs_dir=temporary_directory,
            quiet=True,
        )
    print(f"{time.monotonic() - wall_start:.0f} s, {time.process_time() - cpu_start:.0f} s of CPU")
    (table,) = (table for table in result.report["tables"] if table["name"] == "trade-off")
    for row in (table["columns"], *table["rows"]):
        print(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in row), sep=" | ")
    clean_metrics, attack_metrics = result.value["clean"], result.value["probes"]["aimed-fresh"]
    for stage, stage_clean, stage_attacked in (
        ("before", clean_metrics["before"], attack_metrics["before"]),
        ("after", clean_metrics, attack_metrics),
    ):
        attack_success_rate = 1 - stage_attacked["accuracy"] / stage_clean["accuracy"]
        print(
            f"{stage}: macro-F1 {stage_clean['macro_f1']:.3f}, "
            f"right verdicts turned {attack_success_rate:.3f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
