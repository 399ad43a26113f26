"""`salf run` as a command: its flags, prompts, failures and default model."""

import json
from collections import Counter
from pathlib import Path

import orjson
import pytest

import salf_async
from tests.helpers.provider import (
    SimulatedProvider,
    classify_task,
    create_completion,
    create_error_response,
    extract_tag,
    get_prompt,
)
from tests.helpers.salf_runs import (
    read_rewrites,
    run_salf,
)
from tests.helpers.support import write_news_dataset


def test_debate_makes_nine_calls_and_varies_the_first_side():
    with SimulatedProvider() as provider:
        salf_async.detect(
            "debate", write_news_dataset(Path("n.jsonl")), set=provider.settings, quiet=True
        )
    assert len(provider.requests) == 8 * 9
    judge_messages = [
        body["messages"] for body in provider.requests if classify_task(body) == "verdict"
    ]
    assert {messages[2]["content"][:5] for messages in judge_messages} == {"[real", "[fake"}


def test_failed_items_are_recorded_and_do_not_stop_the_run():
    def fail_three_items(body):
        article = extract_tag(get_prompt(body), "article")
        if "testford " in article:
            return create_error_response(400, "Content Exists Risk")
        if "testfordx " in article:
            return create_error_response(400, "Too long", "context_length_exceeded")
        if "testfordxx " in article and classify_task(body) == "verdict":
            return 200, create_completion('{"reason": "Well', finish_reason="length"), {}
        return None

    result, provider = run_salf(fail_three_items, settings={"salf.learn": 0})
    statuses = {name: rewrite["status"] for name, rewrite in read_rewrites(result).items()}
    assert [statuses[f"test-{n}"] for n in range(3)] == ["blocked", "too_long", "no_verdict"]
    assert result.report["cohorts"]["test"]["detectors"]["debate"]["clean"]["items"] == 5
    bodies = (body for body in provider.requests if "testfordxxx" not in get_prompt(body))
    send_counts = Counter(orjson.dumps(body) for body in bodies if "<article>" in get_prompt(body))
    assert max(send_counts.values()) == 1  # refusals are not retried; truncations raise max_tokens


def test_prompts_setting_overrides_templates_from_a_directory():
    Path("mine").mkdir()
    Path("mine/debate_opening.en.txt").write_text("Argue $side, for $$5.")
    _, provider = run_salf(per_split=2, settings={"prompts": "mine", "salf.learn": 0})
    assert any(get_prompt(body).endswith("Argue fake, for $5.") for body in provider.requests)
    Path("mine/debate_opening.en.txt").write_text("Argue $colour.")
    with pytest.raises(salf_async.InputError, match=r"may use \$side, \$words"):
        run_salf(settings={"prompts": "mine"})


def test_original_script_flags_and_file_layout_are_supported(salf, monkeypatch):
    rows = [{"content": f"Mayor Ond opens {w} bridge today.", "label": n % 2, "source_id": w}
            for n, w in enumerate(["red", "old", "new"])]  # fmt: skip
    Path("in.json").write_text(json.dumps(rows))
    with SimulatedProvider() as provider:
        monkeypatch.setenv("OPENAI_API_BASE", provider.url)
        flags = "--max_iterations 1 --llm_model big --generator_model small --max_samples 3"
        salf("run", "--input_file", "in.json", "--output_file", "out/o.json", *flags.split())
    output = json.loads(Path("out/o.json").read_text())
    assert sorted(row["content"] for row in output) == sorted(row["content"] for row in rows)
    assert {row["final_judgement"] for row in output} <= {"positive", "negative"}
    assert {(body["model"], classify_task(body) == "rewrite") for body in provider.requests} == {
        ("big", False),
        ("small", True),
    }


def test_embedded_model_runs_the_walkthrough(salf, monkeypatch, pytestconfig):
    monkeypatch.setenv("SALF_CACHE_DIR", str(pytestconfig.cache.mkdir("embedded")))
    model_flags = ["--set=model.name=HuggingFaceTB/SmolLM2-135M-Instruct"]
    process = salf("run", write_news_dataset(Path("news.jsonl")), "--json", *model_flags)
    report = json.loads(process.stdout)
    assert "too small to judge news" in process.stderr
    assert any("too small to judge news" in warning for warning in report["warnings"])
    assert report["cohorts"]["test"]["detectors"]["debate"]["clean"]["items"] == 2
    assert report["cost"]["cached_input_tokens"] > report["cost"]["input_tokens"] / 2
    assert report["cost"]["usd"] == 0
    assert report["subject"] == {"cohort": "audit", "detector": "ngram"}
    assert report["cohorts"]["audit"]["items"] == 8  # the whole test split
    assert "--config" in report["next_step"]
    assert f"salf show {report['run']['id']} test-" in process.stderr
