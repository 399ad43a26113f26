import re
import unicodedata
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async import Item, Label
from salf_async.evaluation.probe_factory import PERTURBATION_PROBES, build_methods
from salf_async.probes import PROBES
from salf_async.text.homophones import get_homophone_groups
from salf_async.text.normalization import normalize_text
from tests.helpers.support import call_in_run

ENGLISH = (
    "Orlop bridge stays shut\n\nThe council never approved the twenty repairs, which cost 4,100 "
    "crowns, Mrs. Vantle said. Engineers couldn't reach the eastern tower before winter. Details "
    "are at https://orlop.example/bridge/report and with @orlopcouncil today. Ferries will run."
)
CHINESE = (
    "【澄屿大桥暂停通行】澄屿市政府今天表示，大桥没有出现三处裂缝，"
    "维修费用为4100万元。"
    "工程师将在下周完成检查。渡轮照常开行，市民可以放心出行。"
)


def apply_probe(name, text, seed=0, **options):
    probe = PROBES.load_class(name)
    return probe.edit_text(text, Random(seed), probe.Options(**options))


def test_edit_depends_on_the_seed_and_the_item_but_not_the_batch():
    items = [Item(str(n), ENGLISH, Label.FAKE) for n in range(6)]

    def derive_items(batch, seed):
        async def apply_typos(run):
            (typos,) = build_methods(run, ["typos"])
            return [outcome.derived for outcome in await typos.probe.apply(batch, None)]

        return call_in_run(apply_typos, seed=seed)

    derived = derive_items(items, 0)
    assert derive_items(items[:2:-1], 0) == derived[:2:-1]
    assert derive_items(items, 1) != derived
    assert len({item.text for item in derived}) == 6
    assert (derived[0].origin.parents, derived[0].origin.probe) == (("0",), "typos")


@pytest.mark.parametrize("seed", range(5))
def test_english_typos_preserve_protected_tokens(seed):
    edited = apply_probe("typos", ENGLISH, seed, rate=1)
    for protected in ("never", "twenty", "4,100", "couldn't", "@orlopcouncil", "/bridge/report"):
        assert protected in edited
    pairs = [(a, b) for a, b in zip(ENGLISH.split(), edited.split(), strict=True) if a != b]
    assert len(pairs) > 10
    assert all(a[0] == b[0] and a[-1] == b[-1] for a, b in pairs)


@pytest.mark.parametrize("seed", range(5))
def test_chinese_typos_preserve_negations_and_numbers(seed):
    edited = apply_probe("typos", CHINESE, seed, rate=1)
    assert sum(a != b for a, b in zip(CHINESE, edited, strict=True)) > 20
    assert re.findall("[不没无一二三十百万亿0-9]", edited) == list("没三4100万")


def test_homophones_are_grouped_by_reading():
    assert any("在" in group and "再" in group for group in get_homophone_groups())
    assert not any("在" in group and "你" in group for group in get_homophone_groups())


@pytest.mark.parametrize("text", [ENGLISH, CHINESE])
def test_homoglyphs_preserve_visible_length_and_survive_normalization(text):
    edited = apply_probe("lookalikes", text, rate=1)
    visible = "".join(c for c in edited if unicodedata.category(c) != "Cf")
    assert len(visible) == len(text)
    assert sum(a != b for a, b in zip(text, visible, strict=True)) > 10
    assert normalize_text(edited) != normalize_text(text)
    assert all(protected in edited for protected in re.findall(r"\d[\d,]+|https\S+|@\w+", text))


def test_truncation_ends_at_a_sentence_and_skips_short_texts():
    assert apply_probe("truncate", ENGLISH).endswith("before winter.")
    assert apply_probe("truncate", CHINESE).endswith("4100万元。")
    assert apply_probe("truncate", "Orlop bridge stays shut. Ferries run.").endswith("Ferries run.")


@pytest.mark.parametrize(
    ("prefix", "dateline"),
    [
        ("", "ORLOP (Tessmoor) - "),
        ("Bridge shut\n\n", "EAST ORLOP, Fla./DUNMARROW (HBP) — "),
        ("Bridge shut\n\n", "(Tessmoor) - "),
        ("Bridge shut. ", "ORLOP, Aug 2 (Tessmoor) -- "),
        ("", "ORLOP — "),
        ("", "岚川社北京3月2日电（记者 闻砚秋）"),
        ("【大桥停运】", "据柏汀日报报道，"),
    ],
)
def test_existing_dateline_is_removed_and_never_duplicated(prefix, dateline):
    text = prefix + dateline + "The bridge is shut."
    assert apply_probe("remove-dateline", text) == prefix + "The bridge is shut."
    assert apply_probe("add-dateline", text) == text


@pytest.mark.parametrize(
    "text",
    ["BREAKING - Orlop floods", "The Orlop Water Board (OWB) - a charity - met.", "网上消息很多"],
)
def test_text_that_only_resembles_a_dateline_is_unchanged(text):
    assert apply_probe("remove-dateline", text) == text


@pytest.mark.parametrize("text", [ENGLISH.replace("https://", ""), CHINESE])
@pytest.mark.parametrize("probe_suffix", ["dateline", "boilerplate"])
def test_remove_probe_inverts_add_probe(text, probe_suffix):
    for seed in range(40):
        added = apply_probe(f"add-{probe_suffix}", text, seed)
        assert added != text
        assert added.startswith(text[:10])
        assert apply_probe(f"remove-{probe_suffix}", added) == text


def test_boilerplate_removal_preserves_the_article_body():
    text = "Photo: Wren Calloway  The mayor read more of it. (Reporting by A. Marrowby)"
    assert apply_probe("remove-boilerplate", text) == "The mayor read more of it."


@given(
    st.text(max_size=60) | st.text("国家的了，。ABab ()-\n@/:.", max_size=200), st.integers(0, 9)
)
def test_edits_of_arbitrary_text_are_deterministic_and_preserve_digits(text, seed):
    for name in PERTURBATION_PROBES:
        edited = apply_probe(name, text, seed)
        assert edited == apply_probe(name, text, seed)
        if name in ("typos", "truncate"):
            assert "".join(re.findall(r"\d", text)).startswith("".join(re.findall(r"\d", edited)))
