"""Time `salf run weibo21` without an API key: the test split's audit and the walk-through."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import SALF_COMMAND, measure_command


def main():
    with tempfile.TemporaryDirectory() as runs_directory:
        # A warm-up call keeps the model's download out of the measurement.
        measure_command(
            [*SALF_COMMAND, "detect", "llm", "demo", "--limit=1"], SALF_RUNS_DIR=runs_directory
        )
        usage = measure_command(
            [*SALF_COMMAND, "run", "weibo21", "--run-id=first"], SALF_RUNS_DIR=runs_directory
        )
        report = json.loads(Path(runs_directory, "first/report.json").read_text())
    item_count = report["cohorts"][report["subject"]["cohort"]]["items"]
    call_count = report["cost"]["calls"]
    print(f"{usage}; {call_count} calls; '{report['finding']}' on {item_count:,} items")


if __name__ == "__main__":
    main()
