"""The manual's plug-in is built, installed and used as its reader would."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

import salf_async as api
from tests.helpers.manual import extract_code_blocks, run_page_commands
from tests.helpers.posts import make_posts
from tests.helpers.provider import SimulatedProvider, get_prompt

PAGE = "docs/guides/plug-ins.md"
LLM_PROBE_SOURCE = """

from salf_async.protocols import Demand, Request


class Polite(Probe):
    blind = True

    def demand(self, items):
        return [Demand("rewriter", len(items), 100, 100)]

    async def apply(self, items, target):
        (item,) = items
        task = {"role": "user", "content": self.context.prompt("polite", "en", text=item.text)}
        text = await self.context.ask("rewriter", f"polite/{item.id}", Request([task], 50))
        return [Outcome(item.derive(text, "polite"))]
"""


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    source, site_directory = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    (source / "salf_marks/prompts").mkdir(parents=True)
    extra_entry_points = 'polite = "salf_marks:Polite"\nbroken = "salf_marks:Missing"\n'
    (source / "pyproject.toml").write_text(
        extract_code_blocks(PAGE, "toml")[0] + extra_entry_points
    )
    (source / "salf_marks/__init__.py").write_text(
        extract_code_blocks(PAGE, "python")[1] + LLM_PROBE_SOURCE, "utf-8"
    )
    (source / "salf_marks/prompts/polite.en.txt").write_text("Say this politely: $text")
    install = [
        "install",
        "--no-index",
        "--no-build-isolation",
        "--no-deps",
        "--target",
        site_directory,
    ]
    subprocess.run([sys.executable, "-m", "pip", *install, source], check=True, capture_output=True)
    return site_directory


@pytest.fixture
def installed_plugin(site_directory, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site_directory), prepend=":")


def test_plugin_detector_and_probe_work_in_stress_and_harden(installed_plugin, salf):
    run_page_commands(PAGE, salf)
    (report,) = (json.loads(path.read_text()) for path in Path("runs").glob("stress*/report.json"))
    marks = report["cohorts"]["test"]["detectors"]["marks"]
    assert marks["probes"]["calm"]["recall_fake"] == 0 < marks["clean"]["recall_fake"]
    assert '"verdict":"fake"' in salf("detect", "models/marks", "-", input="Wow!!!").stdout


def test_plugin_probe_uses_its_own_prompts(installed_plugin, salf):
    with SimulatedProvider() as provider:
        salf("stress", "marks", "demo", "--probe", "polite", "--limit", 2, *provider.flags)
    assert [get_prompt(body)[:18] for body in provider.requests] == ["Say this politely:"] * 2


def test_broken_plugin_error_names_its_entry_point(installed_plugin, salf):
    assert "salf_marks:Missing" in salf("stress", "marks", "demo", "--probe=broken", code=2).stderr


def test_function_probe_example_runs(capsys):
    exec(extract_code_blocks(PAGE, "python")[0], {"__name__": "__main__"})
    assert 0 < float(capsys.readouterr().out) <= 1


def test_random_function_probe_is_reproducible():
    def shuffle_words(text):
        return " ".join(random.sample(text.split(), 3))

    results = [
        api.stress("ngram", make_posts(), probes=shuffle_words, run_id=n, quiet=True) for n in "ab"
    ]
    assert (
        results[0].value["probes"]["shuffle_words"] == results[1].value["probes"]["shuffle_words"]
    )


def test_function_probe_with_wrong_return_type_is_refused():
    with pytest.raises(api.InputError, match="returned a list"):
        api.stress("ngram", make_posts(), probes=str.split, quiet=True)
