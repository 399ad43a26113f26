"""Compare the cost of a default `salf run` with the first release's, under two caching rules.

python -m benchmarks.bill [--limit 0] [--data weibo21] [--caching deepseek] [--only now]

The replies are simulated, with realistic lengths. `--limit 0` uses the whole test split, adds a
run with `--precision`, and takes about 15 minutes.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from benchmarks.harness import SALF_COMMAND
from salf_async.data import load_dataset
from salf_async.settings import load_settings
from tests.helpers.lifelike import RealisticResponder
from tests.helpers.provider import SimulatedProvider

RELEASE_COMMIT = "ccdf135"


def extract_release_source(directory):
    command = ["git", "archive", RELEASE_COMMIT, "src"]
    archive = subprocess.run(
        command, cwd=Path(__file__).parents[1], capture_output=True, check=True
    )
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return Path(directory, "src")


def measure_cost(dataset_name, items, caching, flags, source_directory=None):
    """Return the provider's ledger for one run, with its dry-run estimate and its item count."""
    with (
        SimulatedProvider(
            RealisticResponder(items), caching=caching, record_requests=False
        ) as provider,
        tempfile.TemporaryDirectory() as runs_directory,
    ):
        environment = os.environ | {"SALF_RUNS_DIR": runs_directory}
        environment |= {"PYTHONPATH": str(source_directory)} if source_directory else {}
        # The default panel, without the detector that makes no LLM calls.
        command = [*SALF_COMMAND, "run", dataset_name, "--panel=llm", "--json", "--budget=1000"]
        command += [*provider.flags, *flags]

        def run_command(*extra_flags):
            process = subprocess.run([*command, *extra_flags], env=environment, capture_output=True)
            if process.returncode:
                raise SystemExit(process.stderr.decode()[-2000:])
            return json.loads(process.stdout)

        estimate, report = run_command("--dry-run"), run_command()
    return provider.ledger | {"estimate": estimate, "items": report["cohorts"]["test"]["items"]}


def format_cost_line(name, cost, release_cost):
    text = f"  {name:16} {cost['items']:5,} items {cost['calls']:7,} calls  ${cost['usd']:8.4f}"
    if release_cost and cost is not release_cost:
        text += f"  {cost['usd'] / release_cost['usd']:.2f} of its bill,"
        text += f" {release_cost['calls'] / cost['calls']:.2f}x fewer calls"
    if likely_usd := cost["estimate"].get("likely_usd"):
        text += f"  dry run: likely {likely_usd / cost['usd']:.2f} of the bill,"
        text += f" ceiling {cost['estimate']['usd'] / cost['usd']:.2f}"
    return text


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", nargs="+", default=["weibo21", "gossipcop-paired"])
    parser.add_argument("--caching", nargs="+", default=["openai", "deepseek"])
    parser.add_argument("--limit", type=int, default=60)
    parser.add_argument("--only", nargs="+", default=["release", "now", "precision"])
    arguments = parser.parse_args()
    limit_flags = [f"--limit={arguments.limit}"] if arguments.limit else []
    with tempfile.TemporaryDirectory() as directory:
        versions = {
            "release": (limit_flags, extract_release_source(directory)),
            "now": (limit_flags, None),
        }
        versions |= {} if limit_flags else {"precision": (["--precision=0.03"], None)}
        for dataset_name in arguments.data:
            items = load_dataset(dataset_name, load_settings()).items
            for caching in arguments.caching:
                print(f"{dataset_name}, {caching}")
                costs = {}
                for name in (name for name in versions if name in arguments.only):
                    costs[name] = measure_cost(dataset_name, items, caching, *versions[name])
                    print(format_cost_line(name, costs[name], costs.get("release")), flush=True)


if __name__ == "__main__":
    main()
