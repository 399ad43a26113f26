"""The requests of whole runs: their language, and their independence of a row's position."""

import json
from pathlib import Path

import pytest

import salf_async
from salf_async import Item, Label, Split
from tests.helpers.provider import SimulatedProvider, classify_task, extract_tag, get_prompt
from tests.helpers.salf_runs import (
    PASSING_CHECK_REPLY,
    make_distinct_items,
    reply_with_marked_rewrite,
    run_salf,
)

TEXTS = {
    "Spanish": "La jueza cerró la clínica de Pardelos el lunes por la tarde",
    "Japanese": "青葉町議会は来月から旧市街の橋を閉鎖すると発表した。",
    "Thai": "สภาเมืองประกาศปิดสะพานเก่าตั้งแต่เดือนหน้าเพราะชาวบ้านพบรอยร้าว",
}


def make_items(*texts):
    return [Item(str(index), text, Label.FAKE, Split.TEST) for index, text in enumerate(texts)]


def run_stress(detector, data, probes, reply=None, settings=None, **options):
    with SimulatedProvider(reply=reply) as provider:
        settings = provider.settings | {"salf.speech_tokens": 24} | (settings or {})
        result = salf_async.stress(
            detector, data, probes=probes, set=settings, quiet=True, **options
        )
    return result, provider.requests


def flag_all(texts):
    return [0.9] * len(texts)


@pytest.mark.parametrize("name", TEXTS)
def test_every_request_asks_for_the_language_of_the_item(name):
    settings = {"salf.speech_tokens": 24}
    items = make_items(TEXTS[name])
    _, provider = run_salf(
        reply_with_marked_rewrite, data=items, protocol="paper", rounds=1, settings=settings
    )
    _, restyle_requests = run_stress("llm", items, "restyle", reply_with_marked_rewrite)
    for body in provider.requests + restyle_requests:
        assert f"Write in {name}" in get_prompt(body)
        assert "English" not in get_prompt(body) and "中文" not in get_prompt(body)
    prompts = "".join(map(get_prompt, provider.requests))
    assert (" characters. Reply with the rewritten" in prompts) == (name != "Spanish")


def test_short_items_get_the_language_of_their_dataset():
    texts = ["Air kelapa obat covid", "Polisi tangkap pelaku", "Gempa guncang Jakarta"]
    texts += ["Wali kota menutup klinik di Pardelos", "Presiden menutup pasar"]
    _, requests = run_stress("llm", make_items(*texts), "restyle", reply_with_marked_rewrite)
    assert all("Write in Indonesian" in get_prompt(body) for body in requests)


def test_replacement_english_prompts_apply_to_other_languages():
    Path("prompts").mkdir()
    Path("prompts/system.en.txt").write_text("Eres un verificador.", "utf-8")
    items = make_items(TEXTS["Spanish"])
    _, requests = run_stress(
        flag_all, items, "restyle", reply_with_marked_rewrite, {"prompts": "prompts"}
    )
    assert all(get_prompt(body).startswith("Eres un verificador.\nWrite in") for body in requests)


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        ("The judge closed the clinic of Pardelos on Monday afternoon", "it is not in Spanish"),
        ("Aquí está el artículo:\n\nEl lunes por la tarde, la jueza cerró la clínica", '""'),
    ],
)
def test_constraint_rejects_a_translation_but_not_a_preamble(rewrite, expected):
    def reply_with_rewrite(body):
        return PASSING_CHECK_REPLY if classify_task(body) == "check" else rewrite

    result, _ = run_stress(flag_all, make_items(TEXTS["Spanish"]), "restyle", reply_with_rewrite)
    records = (result.folder / "results.jsonl").read_text("utf-8")
    assert expected in records.partition('"objection":')[2][:30]
    assert "Aquí" not in records


@pytest.mark.parametrize(
    ("detector", "probes", "source"),
    [("debate", "restyle", "news"), ("llm", "typos", "news/test.jsonl")],
)
def test_inserting_a_row_without_id_sends_only_its_own_requests(detector, probes, source):
    Path("news").mkdir()
    items = make_distinct_items(7, other_split_count=0)
    rows = [json.dumps({"text": item.text, "label": int(item.label)}) for item in items]
    for name in ("train", "valid"):
        lines = (json.dumps({"text": f"A {name} text {n}", "label": n}) for n in (0, 1))
        Path(f"news/{name}.jsonl").write_text("\n".join(lines))
    with SimulatedProvider(reply=reply_with_marked_rewrite) as provider:
        options = {"probes": probes, "set": provider.settings, "quiet": True, "split": "all"}
        for start in (1, 0):
            provider.requests.clear()
            Path("news/test.jsonl").write_text("\n".join(rows[start:]))
            salf_async.stress(detector, source, **options)
    articles = {extract_tag(get_prompt(body), "article") for body in provider.requests}
    assert items[0].text in articles and len(articles) == 2  # the new row and its rewrite
