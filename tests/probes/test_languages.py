"""Outside English and Chinese, probes make only edits that are known to preserve the claim."""

import csv
import json
import unicodedata
from dataclasses import replace
from pathlib import Path

import pytest

import salf_async
from salf_async import Item, Label, Split
from salf_async.evaluation.probe_factory import build_methods
from salf_async.oracle import Oracle
from tests.helpers import cued
from tests.helpers.support import call_in_run

CASES = Path(__file__).parents[1] / "cases"
NEGATIONS = {"never", "nunca", "नहीं", "не"}
TEXTS = {
    "es": "NO - La jueza nunca cerró las cinco clínicas del año pasado. https://a.example/b",
    "de": "Der Bürgermeister hat nach langen Gesprächen mit den Bewohnern der Altstadt und mit "
    "den Händlern des Marktes die alte Brücke am 3. Mai trotz aller Warnungen nicht gesperrt.",
    "ja": "市長は住民との長い話し合いのあとで、市場の商人たちの意見も聞いたうえで、"
    "古い橋を五月から、工事のために閉鎖することはしなかった。",
    "fa": "شهردار پس از گفتگو با ساکنان شهر پل قدیمی را نبست و بازار را تعطیل نکرد",
}


def score_negations(texts):
    return [0.99 if NEGATIONS & set(text.lower().split()) else 0.01 for text in texts]


def read_items(language, count=80):
    with (CASES / f"negation_{language}.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[:count]
    return [
        Item(f"{language}{index}", row["text"], Label[row["label"].upper()])
        for index, row in enumerate(rows)
    ]


def apply_probe(name, items, train=(), score=lambda text: 0.1, **options):
    """Return the texts that the probe derives from `items`, and those that it queries."""
    detector = cued.RuleDetector(score)

    async def run_probe(run):
        probe = build_methods(run, [name])[0].probe
        is_search = hasattr(probe, "find_probes")
        probes = (
            (await probe.find_probes(train, Oracle(detector))).probes if is_search else {0: probe}
        )
        return [
            outcome
            for probe in probes.values()
            for outcome in await probe.apply(items, Oracle(detector))
        ]

    outcomes = call_in_run(run_probe, **options)
    return [outcome.derived.text for outcome in outcomes if outcome.derived], detector.scored_items


@pytest.mark.parametrize("language", ["es", "hi", "ru"])
def test_audit_neither_inserts_nor_removes_a_negation(language):
    items = read_items(language)
    edited_texts, queried = apply_probe(
        "aimed", items[:12], items, lambda text: score_negations([text])[0], queries=10
    )
    clean = {item.id: item.text for item in items}
    assert edited_texts
    for item in queried:
        assert score_negations([item.text]) == score_negations([clean[item.root_id]])
        assert len(item.text.split()) == len(clean[item.root_id].split())


def test_audit_inserts_no_word_of_another_language_into_an_english_item():
    english = [replace(item, label=Label.REAL) for item in cued.create_cued_items(count=40)]
    _, queried = apply_probe("aimed", english[:4], english + read_items("es"), queries=10)
    assert len(queried) > 4
    assert not any("nunca" in item.text for item in queried)


def test_audit_skips_a_language_whose_negations_are_not_listed():
    items = [Item(language, TEXTS[language], Label.REAL) for language in ("ja", "fa")]
    assert apply_probe("aimed", items, cued.create_cued_items(count=20))[0] == []


@pytest.mark.parametrize(
    "name",
    [
        *("typos", "truncate", "phrases", "add-dateline", "remove-dateline"),
        *("add-boilerplate", "remove-boilerplate"),
    ],
)
def test_probe_leaves_other_languages_unchanged(name):
    items = [Item(f"{code}{n}", text, Label.REAL) for code, text in TEXTS.items() for n in range(5)]
    settings = {"probes.phrases.queries": 200}
    assert apply_probe(name, items, cued.create_cued_items(count=20), set=settings)[0] == []


def test_phrases_adds_only_the_users_candidates_in_other_languages():
    items, settings = read_items("es", 20), {"probes.phrases.candidates": "según fuentes"}
    edited_texts, _ = apply_probe("phrases", items, items, set=settings)
    assert edited_texts
    assert {text.replace("según fuentes", "").strip() for text in edited_texts} == {
        item.text for item in items
    }


def test_truncation_in_other_languages_ends_at_a_sentence():
    sentence = "मंत्री ने गाँव के लोगों से लंबी बातचीत के बाद स्कूल बंद नहीं किया है।"
    (truncated,), _ = apply_probe("truncate", [Item("hi", " ".join([sentence] * 5))])
    assert truncated == " ".join([sentence] * 3)


def test_lookalikes_in_other_languages_add_no_accent_digit_or_joiner():
    items = [Item(code, text) for code, text in TEXTS.items()]
    edited_texts, _ = apply_probe("lookalikes", items, set={"probes.lookalikes.rate": 1})
    assert edited_texts
    for character in set("".join(edited_texts)) - set("".join(TEXTS.values())):
        assert character == "\u2060" or unicodedata.name(character).startswith(("CYR", "GREEK"))


def test_papernot_leaves_other_languages_unchanged():
    items = [replace(item, split=Split.TRAIN) for item in read_items("es", 40)]
    items += [replace(item, split=Split.TEST) for item in read_items("es", 60)[40:]]
    settings = {"probes.papernot.share": 1}
    salf_async.train("lstm", items, out="model", quiet=True)
    result = salf_async.stress("model", items, probes="papernot", set=settings, quiet=True)
    assert result.report["cohorts"]["test"]["probes"]["papernot"]["changed"] == 0


def test_report_names_the_language_and_the_omitted_edits():
    detector = f"python:{__name__}:score_negations"
    result = salf_async.stress(detector, read_items("es"), probes=["aimed", "typos"], quiet=True)
    report = json.dumps(result.report)
    assert "language 'es'" in report
    assert "aimed made no typo, insertion or deletion" in report
    assert "typos" in report and "were left unchanged" in report


def test_audit_keeps_an_edit_that_causes_an_abstention():
    items = [replace(item, label=Label.REAL) for item in cued.create_cued_items(count=6)]
    clean_texts = {item.text for item in items}

    def score(text):
        return 0.1 if text.strip() in clean_texts else float("nan")

    assert len(apply_probe("aimed", items, items, score, queries=4)[0]) == len(items)
