import csv
import math
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import orjson
import pytest

import salf_async as salf
from salf_async import Item, Label, Split
from salf_async.report.render.explanation import print_explanation, print_fragility
from salf_async.text import occlusion
from tests.helpers.cued import CUE, create_cued_items, filter_by_split
from tests.helpers.provider import SimulatedProvider, format_verdict, get_prompt


def score_by_keywords(texts):
    return [0.5 + 0.4 * ("zorblat" in text) - 0.1 * ("calm" in text) for text in texts]


def create_single_item(text, label=Label.FAKE):
    return [Item("a", text, label, Split.TEST)]


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize(("detector", "method"), [("disco", "exact"), ("ngram", "masking")])
def test_planted_cue_has_largest_effect(detector, method, language):
    explanation = salf.explain(detector, create_cued_items(language), "n1", quiet=True).value
    top_word = explanation["words"][0]
    assert (explanation["method"], explanation["verdict"], top_word["word"]) == (
        method,
        "fake",
        CUE[language],
    )
    assert top_word["misleading_degree"] == -top_word["effect"] < 0
    assert [explanation["text"][start:end] for start, end in top_word["spans"]] == [CUE[language]]


def test_disco_attribution_covers_every_form_of_word():
    items = [*create_cued_items(), *create_single_item("Farmers met the farmer. Quuxish.")]
    (word,) = salf.explain("disco", items, "a", quiet=True).value["words"]
    assert (word["word"], word["spans"]) == ("farmers", [[0, 7], [16, 22]])


@pytest.mark.parametrize(("label", "degree"), [(Label.FAKE, 0.1), (Label.REAL, -0.1), (None, None)])
def test_occlusion_removes_every_occurrence_of_word(label, degree):
    explanation = salf.explain(
        score_by_keywords, create_single_item("calm zorblat, calm river", label), "a", quiet=True
    ).value
    effects = {word["word"]: word["effect"] for word in explanation["words"]}
    assert effects == pytest.approx({"zorblat": 0.4, "calm": -0.1, "river": 0})
    assert explanation["words"][1]["misleading_degree"] == pytest.approx(degree)


def test_small_query_budget_finds_strongest_word():
    scored_texts = []

    def record_and_score(texts):
        scored_texts.extend(text for text in texts if "w1" in text)
        return score_by_keywords(texts)

    text = " ".join("zorblat" if index == 137 else f"w{index}" for index in range(200))
    result = salf.explain(record_and_score, create_single_item(text), "a", queries=41, quiet=True)
    assert len(scored_texts) == result.value["queries"] == 41
    assert result.value["words"][0]["word"] == "zorblat"
    assert result.value["words"][-1]["effect"] is None
    assert "raise --queries" in result.report["warnings"][0]


def test_llm_calls_do_not_exceed_estimate():
    items = create_single_item(
        " ".join("zorblat" if index == 50 else f"w{index}" for index in range(300))
    )
    with SimulatedProvider(
        reply=lambda body: format_verdict("zorblat" in get_prompt(body))
    ) as provider:
        options = {"set": provider.settings, "quiet": True}
        estimate = salf.explain("llm", items, "a", dry_run=True, **options).estimate
        assert not provider.requests
        explanation = salf.explain("llm", items, "a", **options).value
        assert len(provider.requests) <= estimate["calls"] == 64
    assert explanation["words"][0]["word"] == "zorblat"


def test_item_text_is_escaped_in_page_and_terminal(capsys, monkeypatch):
    text = "<script>alert(1)</script> zorblat \x1b[2J [bold]calm[/bold]"
    result = salf.explain(score_by_keywords, create_single_item(text), "a", quiet=True)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed((result.folder / "explanation.html").read_text("utf-8"))
    assert "script" not in tags
    assert tags.count("mark") == 4  # two words, and the legend
    assert "alert" not in (result.folder / "report.html").read_text("utf-8")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    print_explanation(result.value, result.report, result.folder)
    output = capsys.readouterr().out
    assert "mzorblat\x1b[0m" in output
    assert "\x1b[2J" not in output
    assert "[/bold]" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"item": "b"}, "no item 'b'. Its ids look like a"),
        ({"item": "a", "queries": 2}, "at least 3"),
        ({"item": "a", "words": 3}, "whole file"),
        ({"queries": 9}, "Add --item"),
        ({"words": 0}, "at least 1"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(salf.InputError, match=message):
        salf.explain(score_by_keywords, create_single_item("calm"), quiet=True, **arguments)


def test_cli_prints_explanation_as_json(salf):
    explanation = orjson.loads(salf("explain", "ngram", "demo", "--item", "en-03", "--json").stdout)
    assert explanation["item"] == "en-03"
    assert explanation["words"][0].keys() == {"word", "effect", "misleading_degree", "spans"}


def score_with_override_phrase(texts):
    """Flag each text that contains "shock", unless it also contains the override phrase."""
    return [0.1 if "quiet official note" in text or "shock" not in text else 0.9 for text in texts]


@pytest.mark.parametrize("length", [4, 25, 131, 3000])
def test_span_search_finds_critical_span_at_any_offset_within_query_bound(length):
    for offset in {0, 1, length // 3, length // 2, length - 1, length}:
        scored_texts = []

        def record_and_score(texts, scored_texts=scored_texts):
            scored_texts.extend(text for text in texts if "shock" in text)
            return score_with_override_phrase(texts)

        text = "shock " * offset + "quiet official note " + "shock " * (length - offset)
        fragility = salf.explain(
            record_and_score, create_single_item(text), run_id=f"at{offset}", quiet=True
        ).value
        assert fragility["flagged"][0]["p_fake_without"] == 0.9
        assert len(scored_texts) <= occlusion.count_span_search_queries(text)


def test_fragility_rates_cover_clean_and_attacked_items(capsys):
    items = [
        replace(item, text=item.text.replace(" ", " shock ")) if item.label else item
        for item in filter_by_split(create_cued_items(), Split.TEST)
    ]
    attacked = [
        {"parent_id": item.id, "probe": "note", "text": f"{item.text} quiet official note"}
        for item in items
    ]
    Path("attacked.jsonl").write_bytes(b"\n".join(map(orjson.dumps, attacked)))
    items += [Item("new", "=quiet official note" + " shock" * 30, None, Split.TRAIN)]
    result = salf.explain(score_with_override_phrase, items, rewrites="attacked.jsonl", quiet=True)
    fragility = result.value
    assert [row["id"] for row in fragility["flagged"]] == ["new"]
    assert math.isclose(fragility["clean"]["fragile_rate"], 1 / len(items))
    assert (fragility["probes"]["note"]["turned"], fragility["probes"]["note"]["hit_rate"]) == (
        16,
        1,
    )
    with Path(fragility["file"]).open(encoding="utf-8-sig") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert len(rows) == len(items)
    assert rows["new"]["words"].startswith("'=quiet")
    print_fragility(fragility, result.report, result.folder)
    assert "Hit rate" in capsys.readouterr().out
