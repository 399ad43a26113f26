"""A cascade from training to a served request, on the real embedded server."""

import json
import random
from dataclasses import replace
from pathlib import Path

import httpx
import pytest

from salf_async import Label
from tests.helpers.posts import make_posts, write_csv
from tests.helpers.provider import SimulatedProvider, extract_tag, format_verdict, get_prompt
from tests.helpers.serving import start_server

MODEL_FLAG = "--set=model.name=HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINING_FLAGS = ["--set=detectors.llm.examples=0", "--set=detectors.llm.lessons=0"]
UNFAMILIAR_TEXT = "A comet will hit the town of Orvale on Friday."


@pytest.fixture(autouse=True)
def model_cache(isolated, pytestconfig, tmp_path):
    """Share the downloaded model between test runs, but not the ledger of served responses."""
    shared_directory = pytestconfig.cache.mkdir("embedded") / "models"
    shared_directory.mkdir(exist_ok=True)
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/models").symlink_to(shared_directory)


def request_served_row(text):
    with start_server("model", MODEL_FLAG) as url:
        response = httpx.post(f"{url}/score", json={"texts": [text]}, timeout=300, trust_env=False)
    (row,) = response.raise_for_status().json()["results"]
    return row


def test_cascade_trained_on_embedded_model_is_served(salf):
    flags = ["--set=detectors.llm.validate_on=2"]
    data = write_csv("posts.csv", make_posts())
    process = salf("train", "cascade", data, "--out=model", MODEL_FLAG, *TRAINING_FLAGS, *flags)
    (cost_path,) = Path("runs").glob("*/cost.json")
    assert json.loads(cost_path.read_text())["calls"] >= 2
    # Two validation items cannot show that the model is better than chance.
    assert "escalates nothing" in " ".join((process.stdout + process.stderr).split())
    row = request_served_row(make_posts(2, seed=1)[1].text)
    assert (row["verdict"], row["stage"]) == ("fake", "local")


def test_served_cascade_escalates_to_embedded_model(salf):
    """The model is too small to be selected, so a perfect judge takes its name in training."""
    items = [replace(item, text=f"{item.text} {item.id}") for item in make_posts(200)]
    # Random labels leave the local stage at chance.
    rng = random.Random(0)
    items = [replace(item, label=Label(rng.randrange(2))) for item in items]
    labels = {item.text: item.label for item in items}

    def reply_with_label(body):
        return format_verdict(labels[extract_tag(get_prompt(body), "article")] is Label.FAKE)

    flags = [MODEL_FLAG, *TRAINING_FLAGS, "--set=detectors.cascade.escalation_rate=1"]
    with SimulatedProvider(reply=reply_with_label) as provider:
        salf(
            "train",
            "cascade",
            write_csv("posts.csv", items),
            "--out=model",
            *provider.flags,
            *flags,
        )
    row = request_served_row(UNFAMILIAR_TEXT)
    assert row["stage"] == "llm" and row["reason"] != "As argued."
