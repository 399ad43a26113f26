from dataclasses import replace

import numpy as np
import pytest

import salf_async as salf
from salf_async import Item, Split
from salf_async.detectors.lstm import LstmDetector
from salf_async.logit import to_logit
from salf_async.oracle import Oracle
from salf_async.probes.gradient_rule import select_papernot_substitutions
from salf_async.probes.papernot import PapernotProbe
from salf_async.text import tokens
from tests.helpers.cued import create_cued_items, filter_by_split
from tests.helpers.support import call_in_run

FAST_OPTIONS = {"epochs": 16, "batch_size": 16, "learning_rate": 0.02}


def call_with_lstm(callback, items=None, **options):
    items = items or create_cued_items()

    async def fit_and_call(run):
        unfitted = LstmDetector(run, LstmDetector.Options(**FAST_OPTIONS | options))
        return await callback(
            run,
            await unfitted.fit(
                filter_by_split(items, Split.TRAIN), filter_by_split(items, Split.VALID)
            ),
        )

    return call_in_run(fit_and_call)


@pytest.mark.parametrize("pooling", ["last", "mean"])
def test_word_scan_and_gradients_match_plain_scores(pooling):
    texts = ["", "river", "mayor " * 10, "ferry of storm " * 4, "quux garden " * 9]
    items = [Item(str(n), text) for n, text in enumerate(texts)]

    async def check_outputs(run, lstm):
        words = lstm.vocabulary.words
        extended_items = [
            replace(item, text=f"{item.text} {word}") for item in items for word in words
        ]
        expected = to_logit((await lstm.score(extended_items)).p_fake).reshape(len(items), -1)
        np.testing.assert_allclose(await lstm.score_appended_words(items), expected, atol=1e-4)
        gradients = await lstm.compute_gradients(items)
        assert [len(gradient.jacobian) for gradient in gradients] == [0, 1, 10, 12, 15]
        scores = (await lstm.score(items)).p_fake
        np.testing.assert_allclose([gradient.p_fake for gradient in gradients], scores, atol=1e-5)

    call_with_lstm(check_outputs, pooling=pooling, length=15, epochs=1)


@pytest.mark.parametrize("seed", range(3))
def test_default_options_learn_on_small_data(seed):
    report = salf.train("lstm", create_cued_items(), out="model", seed=seed, quiet=True)
    detection = salf.detect(report.value, create_cued_items(), seed=seed, quiet=True).value
    assert np.mean((detection.p_fake >= 0.5) == [item.label for item in detection.items]) > 0.9


def test_papernot_rule_selects_word_with_matching_signs():
    candidates = np.array([[-9.0, 9.0], [-1.0, -1.0], [-2.0, -2.0], [1.0, 1.0]])
    chosen, gains = select_papernot_substitutions(
        np.zeros((1, 2)), np.array([[5.0, 1.0]]), candidates
    )
    assert (chosen.tolist(), gains.tolist()) == ([2], [12])


@pytest.mark.parametrize("language", ["en", "zh"])
def test_papernot_flips_predictions_within_edit_budget(language):
    all_items = [replace(item, text=f"not 42 {item.text}") for item in create_cued_items(language)]
    items = filter_by_split(all_items, Split.TEST)

    async def run_attack(run, lstm):
        outcomes = await PapernotProbe(run, PapernotProbe.Options(edits=2, share=1)).apply(
            items, Oracle(lstm)
        )
        edited = [outcome.derived or item for outcome, item in zip(outcomes, items, strict=True)]
        return edited, [(await lstm.score(batch)).p_fake >= 0.5 for batch in (items, edited)]

    # Weight decay keeps the gates from saturating, where gradients are uninformative.
    edited, predictions = call_with_lstm(run_attack, all_items, weight_decay=0.003)
    clean_accuracy, attacked_accuracy = (
        np.mean(predicted == [item.label for item in items]) for predicted in predictions
    )
    assert clean_accuracy > 0.9 > 0.5 > attacked_accuracy
    for item, edited_item in zip(items, edited, strict=True):
        assert edited_item.text.startswith("not 42 ")
        pairs = zip(
            tokens.split_words(item.text), tokens.split_words(edited_item.text), strict=True
        )
        assert sum(old != word for old, word in pairs) <= 2


def test_harden_uses_scan_and_gradient_searches_and_tries_mean_pooling():
    settings = {"detectors.lstm": FAST_OPTIONS, "probes.phrases.queries": 1200}
    result = salf.harden(
        "lstm",
        create_cued_items(),
        out="hard",
        probes="phrases",
        select="random",
        set=settings,
        quiet=True,
    )
    tables = {table["title"]: table["rows"] for table in result.report["tables"]}
    rows = next(rows for title, rows in tables.items() if "phrases found" in title)
    successful_methods = {row[1] for row in rows if row[0] == "fake" and row[6] < 0.5}
    assert {"scan", "greedy", "bank"} <= successful_methods
    assert "gradient" in {row[1] for row in rows}
    assert "pooling=mean" in str(tables)


def test_papernot_accepts_an_lstm_that_the_run_will_train():
    result = salf.stress("lstm", create_cued_items(), probes="papernot", dry_run=True, quiet=True)
    assert result.estimate["queries"] > 0
