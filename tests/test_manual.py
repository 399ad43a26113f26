"""The README's and the guides' commands run as written, and every link resolves."""

import csv
import json
import re
import shutil
from pathlib import Path

import httpx
import pytest

import salf_async
from salf_async.cli.reference import render_reference
from salf_async.data import load_dataset
from salf_async.settings import load_settings
from tests.helpers.manual import ROOT, extract_commands, run_page_commands, run_page_python
from tests.helpers.provider import SimulatedProvider
from tests.helpers.serving import start_server

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def write_demo_csv(path):
    path.parent.mkdir(exist_ok=True, parents=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [
            (item.text, int(item.label)) for item in load_dataset("demo", load_settings()).items
        ]
        csv.writer(file).writerows([("text", "label"), *rows])


@pytest.fixture
def simulated_checkout(monkeypatch):
    """Copy the configs, with every hosted model pointed at the simulated provider."""
    shutil.copytree(ROOT / "configs", "configs")
    with SimulatedProvider(record_requests=False) as provider:
        for config in Path("configs").glob("*.toml"):
            # Away from its maker's host, a model reserves its longest possible reply.
            replacement = rf'\g<0>\nbase_url = "{provider.url}"\nmax_output_tokens = 4096'
            config.write_text(
                re.sub('provider = "(openai|deepseek)"', replacement, config.read_text())
            )
        write_demo_csv(Path("data/weibo21/all.csv"))  # so that nothing is downloaded
        yield provider


def test_readme_commands_succeed(salf, simulated_checkout):
    run_page_commands("README.md", salf)
    assert Path("models/sturdy/detector.json").exists()


def test_reproduction_guide_writes_paper_tables(salf, simulated_checkout):
    outputs = run_page_commands("docs/guides/reproduce.md", salf)
    assert any("Table 2" in process.stdout for process in outputs)
    assert list(Path("figures").glob("*.tex")) and list(Path("figures").glob("*.svg"))
    assert json.loads(Path("runs/no-optimizer/cost.json").read_text())["reused_calls"] > 0


def test_python_reference_examples_run(simulated_checkout, capsys):
    run_page_python("docs/reference/python.md")
    assert "macro-F1" in capsys.readouterr().out
    assert all(getattr(salf_async, name) for name in dir(salf_async))


def test_production_and_compare_guides_run(salf, capsys):
    run_page_commands("docs/guides/production.md", salf)
    run_page_python("docs/guides/production.md")
    assert "'holds_to'" in capsys.readouterr().out
    assert "Ranking" in run_page_commands("docs/guides/compare.md", salf)[0].stdout


def test_llm_detector_guide_trains_audits_and_serves_cascade(salf, simulated_checkout):
    train, stress, serve = extract_commands("docs/guides/llm-detector.md")
    assert "What training kept" in salf(*train).stdout
    assert "Escalated" in salf(*stress).stdout
    assert serve[0] == "serve"
    with start_server(*serve[1:]) as url:
        request = {"texts": ["The ferry resumes on Monday."]}
        response = httpx.post(f"{url}/score", json=request, trust_env=False)
    assert response.json()["results"][0]["stage"] in ("local", "llm")


def test_cli_reference_is_up_to_date():
    assert (ROOT / "docs/reference/cli.md").read_text("utf-8") == render_reference(), (
        "run `make docs`"
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall("^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
