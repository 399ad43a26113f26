"""`make bench`: run every benchmark, or those named (`make bench ARGS='throughput pacing'`)."""

import subprocess
import sys
from pathlib import Path

module_names = sorted(path.stem for path in Path(__file__).parent.glob("[a-z]*.py"))
benchmark_names = sys.argv[1:] or [name for name in module_names if name != "harness"]
failed_names = []
for name in benchmark_names:
    print(f"\n== {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode:
        failed_names.append(name)
sys.exit(f"Failed: {', '.join(failed_names)}" if failed_names else 0)
