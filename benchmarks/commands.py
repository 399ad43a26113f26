"""Measure every command, and its Python call, on ROWS rows and on ten times as many.

The rows are generated from CoAID's articles and CED's posts, which were not used for optimisation.
python -m benchmarks.commands [ROWS] [NAME...]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import SALF_COMMAND, measure_command, write_posts
from salf_async.data import load_dataset
from salf_async.settings import load_settings
from tests.helpers.provider import SimulatedProvider, extract_tag, get_prompt

# Each job's command line and the equivalent Python call, if any. `run` and the detectors with an
# encoder use 5% of the rows.
JOBS = {
    "data": ("data posts.csv", "describe('posts.csv')"),
    "train ngram": (
        "train ngram posts.csv --out model",
        "train('ngram', 'posts.csv', out='model')",
    ),
    "train certified": (
        "train certified posts.csv --out proven --false-alarms 0.05",
        "train('certified', 'posts.csv', out='proven', false_alarms=0.05)",
    ),
    "train disco": (
        "train disco posts.csv --out disco",
        "train('disco', 'posts.csv', out='disco')",
    ),
    **{
        f"train {name}": (f"train {name} posts.csv --out {name}", None)
        for name in ("crossdomain", "lstm")
    },
    "train robust": ("train robust few.csv --out robust", None),
    **{
        f"train {name}": (
            f"train {name} few.csv --out {name} --set detectors.{name}.epochs=2 "
            "--budget 99 --config model.toml",
            None,
        )
        for name in ("endef", "arg", "arg-d")
    },
    "detect": ("detect model new.csv", "detect('model', 'new.csv')"),
    "explain --item": ("explain model posts.csv --item 7", "explain('model', 'posts.csv', '7')"),
    "explain": ("explain model posts.csv", "explain('model', 'posts.csv')"),
    "stress": (
        "stress model posts.csv --limit {rows}",
        "stress('model', 'posts.csv', limit={rows})",
    ),
    "stress --probe phrases": (
        "stress model posts.csv --probe phrases",
        "stress('model', 'posts.csv', probes='phrases')",
    ),
    "harden": ("harden ngram posts.csv --out hard", "harden('ngram', 'posts.csv', out='hard')"),
    "compare": (
        "compare model proven --data posts.csv --limit {rows}",
        "compare(['model', 'proven'], 'posts.csv', limit={rows})",
    ),
    "study": (
        "study ngram posts.csv --set study.seeds=1",
        "study('ngram', 'posts.csv', set={{'study.seeds': 1}})",
    ),
    "select": (
        "select new.csv --count {sample_size} --detector model",
        "select('new.csv', {sample_size}, detector='model')",
    ),
    "select --selector coverage": (
        "select new.csv --count {sample_size} --selector coverage",
        "select('new.csv', {sample_size}, selector='coverage')",
    ),
    "run": (
        "run posts.csv --limit {sample_size} --protocol paper --budget 99 "
        "--config model.toml --run-id r",
        "run('posts.csv', limit={sample_size}, protocol='paper', budget=99, config='model.toml')",
    ),
    "run --target": (
        "run posts.csv --target model --limit {sample_size} --budget 99 --config model.toml",
        "run('posts.csv', target='model', limit={sample_size}, budget=99, config='model.toml')",
    ),
    "check": ("check --config model.toml", "check(config='model.toml')"),
    "resume": ("resume r", "resume('r', runs_dir='cli')"),
    **{name: (f"{name} r", None) for name in ("report", "cost", "show", "export")},
    "runs": ("runs", None),
}


def reply_with_rationale(body):
    """Use the article's prefix as `arg`'s rationale, so that no rationale's vector is cached."""
    if '"rationale"' not in (prompt := get_prompt(body)):
        return None
    return json.dumps({"verdict": "other", "rationale": extract_tag(prompt, "article")[:200]})


def main():
    base_row_count = int(sys.argv[1]) if sys.argv[1:] else 2000
    items = [
        item for name in ("coaid", "ced") for item in load_dataset(name, load_settings()).items
    ]
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        SimulatedProvider(reply_with_rationale, record_requests=False) as provider,
    ):
        for row_count in (base_row_count, 10 * base_row_count):
            (directory := Path(temporary_directory, str(row_count))).mkdir()
            write_posts(directory / "posts.csv", items, row_count)
            write_posts(directory / "few.csv", items, row_count // 20)
            write_posts(directory / "new.csv", items, row_count, labelled=False)
            lines = (f"{key} = {value!r}\n" for key, value in provider.settings.items())
            (directory / "model.toml").write_text("".join(lines))
        print(
            f"| Command | {base_row_count:,} rows | {10 * base_row_count:,} rows "
            "| Time, memory | From Python |"
        )
        print("|---|---|---|---|---|")
        for name in sys.argv[2:] or JOBS:
            (command_line, python_call), cli_usages, python_usages = JOBS[name], [], []
            for row_count in (base_row_count, 10 * base_row_count):
                os.chdir(Path(temporary_directory, str(row_count)))
                sizes = {"rows": row_count, "sample_size": row_count // 20}
                command = [*SALF_COMMAND, *command_line.format(**sizes).split()]
                cache_directory = f"cache/{name}"  # so that `arg` cannot reuse `endef`'s vectors
                cli_usages.append(
                    measure_command(command, SALF_RUNS_DIR="cli", SALF_CACHE_DIR=cache_directory)
                )
                if python_call:
                    code = f"import salf_async; salf_async.{python_call.format(**sizes)}"
                    python_usages.append(
                        measure_command([sys.executable, "-c", code], SALF_RUNS_DIR="python")
                    )
            cells = [
                f"{usage.wall_seconds:.1f} s, {usage.peak_megabytes:.0f} MB" for usage in cli_usages
            ]
            growth_ratios = (
                cli_usages[1].wall_seconds / cli_usages[0].wall_seconds,
                cli_usages[1].peak_megabytes / cli_usages[0].peak_megabytes,
            )
            cells += ["{:.1f}x, {:.1f}x".format(*growth_ratios)]
            cells += [", ".join(f"{usage.wall_seconds:.1f} s" for usage in python_usages)]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
        os.chdir(Path(temporary_directory).parent)
    help_seconds = min(measure_command([*SALF_COMMAND, "--help"]).wall_seconds for _ in range(5))
    print(f"salf --help: {help_seconds:.2f} s")


if __name__ == "__main__":
    main()
