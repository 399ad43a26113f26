"""Training `llm` and `debate`: which parts are kept, what it costs, and what is saved."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import salf_async
from salf_async import InputError, Item, Label, Split
from salf_async.commands.result import RunStopped
from salf_async.detectors.judge.options import TrainingOptions
from salf_async.detectors.judge.training import select_samples
from salf_async.detectors.judge.validation import KEPT, Validator
from tests.helpers.articles import CLAIMS, make_items
from tests.helpers.provider import (
    API_KEY,
    SimulatedProvider,
    classify_task,
    extract_tag,
    format_verdict,
    get_prompt,
)

ITEMS = make_items({Split.TRAIN: 12, Split.VALID: 24, Split.TEST: 4})
LESSON = "Check each article for claims of magic."


def is_fake_article(body):
    article = extract_tag(get_prompt(body), "article")
    return any(word in article for word in CLAIMS[Label.FAKE])


def create_responder(required_tag, lesson=LESSON):
    """Return a judge that is right if its prompt has `required_tag`, and otherwise says real."""

    def generate_reply(body):
        if (task := classify_task(body)) in ("lesson", "distil"):
            return lesson
        if task != "verdict":
            return None
        is_informed = f"<{required_tag}>" in get_prompt(body)
        return format_verdict(is_informed and is_fake_article(body), 99)

    return generate_reply


def reply_with_bias_to_real(body):
    if classify_task(body) == "verdict":
        return format_verdict(False, 60 if is_fake_article(body) else 98)
    return None


def train_detector(provider, detector="llm", items=ITEMS, settings=None, **options):
    settings = provider.settings | (settings or {})
    return salf_async.train(detector, items, out="model", set=settings, quiet=True, **options)


def get_parts_table(result):
    (table,) = [table for table in result.report["tables"] if table["name"].startswith("llm-parts")]
    return {row[0]: dict(zip(table["columns"], row, strict=True)) for row in table["rows"]}


def get_kept_parts(result):
    return {part for part, row in get_parts_table(result).items() if row["Decision"] == KEPT}


@pytest.mark.parametrize("detector", ["llm", "debate"])
@pytest.mark.parametrize(("tag", "part"), [("example", "Examples"), ("playbook", "Playbook")])
def test_only_the_part_that_helps_is_kept_within_the_dry_run_bound(detector, tag, part):
    with SimulatedProvider(reply=create_responder(tag)) as provider:
        estimate = train_detector(provider, detector, dry_run=True).estimate
        assert not provider.requests
        result = train_detector(provider, detector)
    assert get_kept_parts(result) - {"Calibration"} == {part}
    assert get_parts_table(result)[part]["Macro-F1 gain"] > 0.5
    assert result.figures["macro_f1"] == 1
    assert provider.ledger["calls"] <= estimate["calls"]
    assert provider.ledger["usd"] <= estimate["usd"]


def test_dry_run_counts_exactly_the_calls_of_training_without_lessons():
    settings = {"detectors.llm.lessons": 0, "detectors.llm.validate_on": 20}
    with SimulatedProvider(reply=create_responder("example")) as provider:
        estimate = train_detector(provider, settings=settings, dry_run=True).estimate
        result = train_detector(provider, settings=settings)
    assert provider.ledger["calls"] == estimate["calls"] == 2 * 20 + 4
    assert sum(row["Training calls"] for row in get_parts_table(result).values()) == 2 * 20


def test_calibration_corrects_a_biased_judge():
    with SimulatedProvider(reply=reply_with_bias_to_real) as provider:
        result = train_detector(provider)
    assert get_kept_parts(result) == {"Calibration"}
    assert result.figures["macro_f1"] == 1
    assert not Path("model/examples.jsonl").exists()


def test_random_verdicts_keep_no_part():
    with SimulatedProvider() as provider:
        assert get_kept_parts(train_detector(provider)) == set()


@pytest.mark.parametrize("fake_share", [0.5, 0.2])
def test_validation_rejects_random_scores_for_any_seed(fake_share):
    items = make_items({Split.VALID: 100})
    items = [replace(i, label=Label(n < 100 * fake_share)) for n, i in enumerate(items)]
    validator = Validator(items)
    for seed in range(8):
        before, after = np.random.default_rng(seed).choice([0.05, 0.3, 0.7, 0.95], (2, 100))
        assert validator.compare_prompts(before, after).decision != KEPT
        assert validator.compare_calibration(after).decision != KEPT


def test_validation_rejects_a_prompt_that_abstains_on_its_errors():
    validator = Validator(make_items({Split.VALID: 100}))
    before = np.where(validator.labels, 0.9, 0.1)
    before[:20] = 1 - before[:20]
    after = np.where(np.arange(100) < 20, np.nan, before)
    assert validator.compare_prompts(before, after).decision != KEPT


def test_stopped_training_resumes_without_a_repeated_call():
    with SimulatedProvider(reply=create_responder("playbook")) as provider:
        with pytest.raises(RunStopped):
            train_detector(provider, budget=0.01, concurrency=2)
        first_call_count = len(provider.requests)
        result = train_detector(provider)
    prompts = [get_prompt(body) for body in provider.requests if "<article>" in get_prompt(body)]
    assert 0 < first_call_count < len(prompts) == len(set(prompts))
    assert "Playbook" in get_kept_parts(result)
    assert get_parts_table(result)["Untrained"]["Training calls"] == 24


def test_saved_directory_declares_its_texts_and_names_no_endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with SimulatedProvider(reply=create_responder("example")) as provider:
        train_detector(provider)
    content = b"".join(path.read_bytes() for path in Path("model").iterdir())
    assert not re.search(rb"127\.0\.0\.1|http|OPENAI|" + API_KEY.encode(), content)
    assert json.loads(Path("model/judge.json").read_bytes())["contains_training_texts"]
    assert "contains training texts" in Path("model/NOTICE.txt").read_text()


def test_saved_detector_accepts_another_endpoint_and_refuses_another_model():
    second_model = {"models.second": {"name": "second", "price": {"input": 1, "output": 1}}}
    with SimulatedProvider(reply=reply_with_bias_to_real) as provider:
        train_detector(provider, "llm:second", settings=second_model)
    with SimulatedProvider(reply=reply_with_bias_to_real) as provider:
        with pytest.raises(InputError, match=r"model 'second'.*give 'simulated'"):
            salf_async.detect("./model", ITEMS, set=provider.settings, quiet=True)
        assert not provider.requests
        settings = provider.settings | second_model
        result = salf_async.detect("./model", ITEMS, set=settings, quiet=True)
    assert result.figures["macro_f1"] == 1
    assert {body["model"] for body in provider.requests} == {"second"}


def test_lessons_come_from_synthetic_items_first():
    rewrite = ITEMS[1].derive("A wizard is said to have moved the harbour overnight.", "salf")
    with SimulatedProvider(reply=create_responder("playbook")) as provider:
        train_detector(provider, items=[*ITEMS, rewrite], settings={"detectors.llm.lessons": 1})
    (prompt,) = [get_prompt(body) for body in provider.requests if classify_task(body) == "lesson"]
    assert extract_tag(prompt, "article") == rewrite.text


@pytest.mark.parametrize(
    "lesson", ["LABEL ERROR: it happened.", "The label may well be wrong.", "该标签可能有误。"]
)
def test_lesson_that_doubts_the_label_is_reported_and_not_distilled(lesson):
    with SimulatedProvider(reply=create_responder("playbook", lesson)) as provider:
        result = train_detector(provider)
    assert any("Suspected label error in item train-1," in note for note in result.report["notes"])
    assert "distil" not in map(classify_task, provider.requests)
    assert get_parts_table(result)["Playbook"]["Decision"] == "not learned: no usable lesson"


def test_without_validation_items_lessons_and_validation_use_distinct_training_items():
    samples = select_samples(ITEMS, [], TrainingOptions(), seed=0)
    assert len(samples.validation) == len(samples.learning) == len(ITEMS) / 2
    assert not {item.id for item in samples.validation} & {item.id for item in samples.learning}


def test_validation_items_of_one_label_train_nothing():
    valid = [Item("v", "The ferry runs again.", Label.REAL)]
    samples = select_samples(ITEMS, valid, TrainingOptions(), seed=0)
    assert not (samples.examples or samples.learning or samples.validation)
