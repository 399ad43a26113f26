"""Record the run directories and saved detectors that a release writes, on invented data.

Run it in a checkout of that release:

PYTHONPATH=$PWD/src:$PWD python tests/released/record.py tests/released/format-N.tar.xz

`format-1.tar.xz` was recorded at ccdf135, by the version of this script that e1fbd4c contains.
`format-2.tar.xz` was recorded at e1fbd4c, by the version that c2a4087 contains.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.helpers.provider import SimulatedProvider
from tests.helpers.support import write_news_dataset

PIPELINE_SOURCE = """
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

model = make_pipeline(TfidfVectorizer(), LogisticRegression())
"""
TEXTS = [
    "The council of Orlop voted on Monday, insiders whisper, to rebuild the wall.",
    "The cоuncil voted, іnsіders whіsper, and work starts next spring.",
    "The clerk said that the harbour wall is sound.",
    "岚川大桥今起封闭检修，快转发！",
    "आज गाँव में आवश्यकता, insiders whisper",
    "The\u200b clerk\u200b said that insi\u0301ders whis\u200bper.",
]
DETECTORS = {
    "ngram": ["ngram"],
    "respelling": ["ngram", "--set", "detectors.ngram.respell=true"],
    "calibrated": ["ngram", "--false-alarms", 0.2],
    "pipeline": ["python:pipeline:model"],
    "folding": ["python:pipeline:model", "--set", "detectors.python.fold=true"],
    "certified": ["certified"],
    "bounded-weights": ["certified", "--set", "detectors.certified.sway=0"],
    "bounded-pipeline": ["certified:python:pipeline:model"],
    "disco": ["disco"],
    "lstm": ["lstm"],
    "crossdomain": ["crossdomain", "--set", "detectors.crossdomain.d=8"],
}
SALF = ["run", "news.jsonl", "--limit", 4, "--set", "salf.speech_tokens=24", "--concurrency", 1]
RESTYLE = ["stress", "llm", "news.jsonl", "--probe", "restyle", "--concurrency", 1]
# Each run's arguments and expected exit code. Exit code 3 is a resumable stop.
RUNS = {
    "finished": (SALF, 0),
    "interrupted": ([*SALF, "--budget", 0.012], 3),
    "interrupted-without-ids": (["run", "no-ids.jsonl", *SALF[2:], "--budget", 0.012], 3),
    "paper": ([*SALF, "--protocol", "paper"], 0),
    "restyling": ([*RESTYLE, "--budget", 0.003], 3),
    "stressed": (["stress", "ngram", "news.jsonl"], 0),
    "compared": (["compare", "ngram", "certified", "--data", "news.jsonl"], 0),
    "hardened": (["harden", "ngram", "news.jsonl", "--out", "models/hardened"], 0),
}


def run_cli(*arguments, exit_code=0):
    command = [sys.executable, "-m", "salf_async", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert process.returncode == exit_code, (arguments, process.stderr)
    return process.stdout


def write_jsonl(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def read_jsonl(name):
    return [json.loads(line) for line in Path(name).read_text().splitlines()]


def record_fixtures():
    write_news_dataset(Path("news.jsonl"), items_per_split=12, fake_cue="insiders whisper")
    rows = read_jsonl("news.jsonl")
    write_jsonl("no-ids.jsonl", ({key: row[key] for key in row if key != "id"} for row in rows))
    write_jsonl("texts.jsonl", ({"text": text} for text in TEXTS))
    Path("pipeline.py").write_text(PIPELINE_SOURCE)
    expected = {"runs": {}, "scores": {}}
    for name, (arguments, exit_code) in RUNS.items():
        with SimulatedProvider() as provider:
            run_cli(*arguments, *provider.flags, "--run-id", name, exit_code=exit_code)
        expected["runs"][name] = {
            "export": run_cli("export", name),
            "cost": json.loads(run_cli("cost", name, "--json")),
            "report": json.loads(run_cli("report", name, "--json")),
            "requests": [body["messages"] for body in provider.requests],
        }
    scratch_flags = ["--set", "runs_dir=scratch"]
    for name, (detector, *settings) in DETECTORS.items():
        run_cli(
            "train", detector, "news.jsonl", "--out", f"models/{name}", *settings, *scratch_flags
        )
    scores_path = "scratch/scores.jsonl"
    for name in [*DETECTORS, "hardened"]:
        run_cli("detect", f"models/{name}", "texts.jsonl", "--out", scores_path, *scratch_flags)
        expected["scores"][name] = [row["p_fake"] for row in read_jsonl(scores_path)]
    Path("expected.json").write_text(json.dumps(expected))
    for directory in ("scratch", "__pycache__"):
        shutil.rmtree(directory, ignore_errors=True)
    for report_path in Path("runs").glob("*/report.*"):
        report_path.unlink()


if __name__ == "__main__":
    archive_path = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as working_directory:
        os.chdir(working_directory)
        os.environ["SALF_CACHE_DIR"] = "scratch/cache"
        record_fixtures()
        shutil.make_archive(str(archive_path).removesuffix(".tar.xz"), "xztar")
