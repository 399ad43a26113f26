import math
import re
import zlib
from dataclasses import replace
from functools import cache
from random import Random

import anyio
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import salf_async as salf
from salf_async import Item, Label, Split
from salf_async.evaluation import grid
from salf_async.evaluation.probe_factory import PERTURBATION_PROBES, SEARCH_PROBES
from salf_async.oracle import Oracle
from salf_async.probes.aimed.batch_search import BatchSearch
from salf_async.probes.aimed.features import EditKind
from salf_async.probes.aimed.probe import AttackPrior
from salf_async.probes.aimed.transformations import Transformation
from salf_async.storage.log import iter_records
from salf_async.text.edits import apply_edits
from tests.helpers.cued import RuleDetector
from tests.helpers.edit_distance import compute_levenshtein
from tests.helpers.provider import SimulatedProvider, extract_tag, format_verdict, get_prompt

# These patterns are independent of the attack's own tokenisation and word lists.
TOKEN = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+|\S")
PROTECTED = re.compile(
    r"\d+(?:[.,]\d+)*|\b(?:no|not|never|two|ten|hoax|debunked)\b|n't|[不没未三十万]|辟谣|澄清|https?://\S+",
    re.ASCII | re.IGNORECASE,
)
PROTECTED_TOKENS = [
    "no",
    "not",
    "never",
    "isn't",
    "two",
    "ten",
    "12",
    "3.5",
    "1,000",
    "hoax",
    "debunked",
]
PROTECTED_TOKENS += ["不", "没", "未", "三", "十", "万", "辟谣", "澄清", "https://a.invalid/b "]
NEUTRAL_TOKENS = [
    "the",
    "a",
    "note",
    "nott",
    "tent",
    "mill",
    "river",
    "n",
    "o",
    "e\u0301",
    "\u200b",
    "🙂",
]
NEUTRAL_TOKENS += [*"的了澄清辟布桥河部，。", *",.-'!", "\n"]

WORDS = [f"{a}{b}{c}" for a in "bdgkmpvz" for b in ("ar", "el", "um") for c in ("ko", "ly", "sh")]
WEIGHTS = dict(zip(WORDS, np.linspace(-1, 1, len(WORDS)).tolist(), strict=True))


def run_attack(p_fake, prior, items, *, edits=5, queries=40, kinds=EditKind):
    target = RuleDetector(p_fake)
    search = BatchSearch(
        "aimed", Oracle(target), *prior.surrogate_and_pool, Transformation(kinds), seed=0
    )
    outcomes = anyio.run(search.attack_items, items, edits, queries, lambda _: None)
    return [list(outcome.edits) for outcome in outcomes], target.scored_items


def score_linearly(text):
    return 1 / (1 + math.exp(-sum(WEIGHTS.get(word, 0) for word in set(text.split()))))


def create_items(count, split=Split.TEST):
    texts = [" ".join(Random(f"{split}{n}").sample(WORDS, 30)) for n in range(count)]
    return [
        Item(f"{split}{n}", t, Label(score_linearly(t) >= 0.5), split) for n, t in enumerate(texts)
    ]


@cache
def get_linear_prior():
    return AttackPrior(create_items(300, Split.TRAIN), 0)


@cache
def get_protected_token_prior():
    """Return a prior whose labels depend on protected tokens, so it favours editing them."""
    rng = Random(0)
    texts = [
        rng.choice([" ", ""]).join(rng.choices(NEUTRAL_TOKENS + PROTECTED_TOKENS * (n % 2), k=12))
        for n in range(200)
    ]
    return AttackPrior([Item(str(n), text, Label(n % 2)) for n, text in enumerate(texts)], 0)


def compute_attacked_accuracy(items, item_edits):
    """Return the accuracy of the true scores. An item without edits was already misclassified."""
    pairs = zip(items, item_edits, strict=True)
    return np.mean(
        [bool(e) and (score_linearly(apply_edits(i.text, e)) >= 0.5) == i.label for i, e in pairs]
    )


token_strategy = st.sampled_from(NEUTRAL_TOKENS + PROTECTED_TOKENS)
text_strategy = st.lists(
    st.tuples(token_strategy, st.sampled_from([" ", ""])).map("".join), min_size=1, max_size=25
)


@settings(max_examples=30)
@given(
    st.lists(text_strategy.map("".join), min_size=1, max_size=4),
    st.integers(1, 8),
    st.integers(1, 12),
)
def test_edits_respect_both_budgets_and_preserve_protected_tokens(texts, edits, queries):
    def p_fake(text):  # it reacts to any change of a protected token, and never flips
        return 0.05 + 0.4 * zlib.crc32(repr((PROTECTED.findall(text), len(text))).encode()) / 2**32

    items = [Item(str(n), text, Label.REAL) for n, text in enumerate(texts)]
    item_edits, scored_items = run_attack(
        p_fake, get_protected_token_prior(), items, edits=edits, queries=queries
    )
    for item, edit_list in zip(items, item_edits, strict=True):
        text = apply_edits(item.text, edit_list)
        distance = compute_levenshtein(TOKEN.findall(item.text), TOKEN.findall(text))
        assert distance <= len(edit_list) <= edits
        assert PROTECTED.findall(text) == PROTECTED.findall(item.text)
        assert all(item.text[edit.start : edit.end] == edit.old for edit in edit_list)
        assert text.strip() or not item.text.strip()
        assert sum(query.root_id == item.id for query in scored_items) <= 1 + queries


@pytest.mark.parametrize(
    "obfuscate",
    [
        lambda p, rng: round(p, 1) if abs(p - 0.5) > 0.05 else 0.4 + 0.2 * (p >= 0.5),
        lambda p, rng: float(p >= 0.5),
        lambda p, rng: min(max(p + rng.gauss(0, 0.15), 0), 1),
    ],
    ids=["rounded", "hard labels", "noisy"],
)
def test_obfuscated_scores_do_not_lower_the_attack_success_rate(obfuscate):
    items, rng = create_items(80), Random(0)
    baseline_accuracy = compute_attacked_accuracy(
        items, run_attack(score_linearly, get_linear_prior(), items, edits=3)[0]
    )
    item_edits, _ = run_attack(
        lambda text: obfuscate(score_linearly(text), rng), get_linear_prior(), items, edits=3
    )
    assert baseline_accuracy < 0.2
    assert sum(map(bool, item_edits)) > 0.8 * len(items)
    assert compute_attacked_accuracy(items, item_edits) <= baseline_accuracy + 0.07


def test_surrogate_learns_a_trigger_that_does_not_predict_the_label():
    trigger = WORDS[len(WORDS) // 2]

    def p_fake(text):
        return 0.1 if trigger in text else 0.6 + score_linearly(text) / 4

    items = [item for item in create_items(150) if item.label and trigger not in item.text]
    item_edits, scored_items = run_attack(p_fake, get_linear_prior(), items, queries=60)
    assert [[edit.new.strip() for edit in edits] for edits in item_edits] == [[trigger]] * len(
        items
    )
    assert len(scored_items) < len(items) * len(WORDS) / 2


@pytest.mark.parametrize(
    ("text", "cue"), [("The mill has a secret cellar.", "secret"), ("桥下发现宝藏。", "宝")]
)
def test_character_level_edits_change_only_the_decisive_token(text, cue):
    items = [Item("only", text, Label.FAKE)]
    kinds = [EditKind.TYPO, EditKind.LOOKALIKE, EditKind.HOMOPHONE]
    (item_edits,), _ = run_attack(
        lambda t: 0.1 + 0.8 * (cue in t), AttackPrior(items, 0), items, kinds=kinds
    )
    assert [edit.old for edit in item_edits] == [cue]


@pytest.mark.parametrize("label", Label)
def test_hard_label_attack_finds_a_token_that_does_not_predict_the_label(label):
    cue = WORDS[len(WORDS) // 2]
    items = [replace(i, label=label) for i in create_items(60) if (cue in i.text) == label]
    item_edits, _ = run_attack(
        lambda text: float(cue in text), get_linear_prior(), items, queries=100
    )
    assert all(
        (cue in apply_edits(i.text, e)) != label for i, e in zip(items, item_edits, strict=True)
    )


def test_wrong_clean_predictions_are_not_attacked():
    items = create_items(20)
    item_edits, _ = run_attack(lambda text: 1 - score_linearly(text), get_linear_prior(), items)
    assert item_edits == [[]] * 20


def score_batch_linearly(texts):
    return [score_linearly(text) for text in texts]


def run_stress(detector=score_batch_linearly, data=None, **options):
    data = data or create_items(40, Split.TRAIN) + create_items(30)
    return salf.stress(detector, data, probes="aimed", quiet=True, **options)


def read_rewrites(result):
    lines = iter_records(result.folder / "results.jsonl")
    return [row for line in lines if line["kind"] == "batch" for row in line["rewrites"]]


def test_edit_and_query_budgets_bound_the_attack_and_its_estimate():
    result = run_stress(edits=2, queries=7)
    assert list(result.value["probes"]) == ["aimed"]
    assert result.value["probes"]["aimed"]["accuracy"] < 0.6 < result.value["clean"]["accuracy"]
    assert max(len(row["edits"]) for row in read_rewrites(result)) == 2
    assert max(row["queries"] for row in read_rewrites(result)) == 7
    assert 30 * 9 <= run_stress(edits=2, queries=7, dry_run=True).estimate["queries"] <= 30 * 11
    assert run_stress(edits=3, queries=7).id != result.id


def test_attack_succeeds_without_a_training_split():
    assert run_stress(data=create_items(30), split="all").value["probes"]["aimed"]["accuracy"] < 0.2


def test_resumed_attack_makes_the_same_edits(monkeypatch):
    monkeypatch.setattr(grid, "_BATCH_SIZE_RANGE", (10, 10))
    uninterrupted = run_stress(run_id="whole", queries=10)
    attack_items, calls = BatchSearch.attack_items, iter(range(99))

    async def stop_on_second_call(*arguments):
        if next(calls) == 1:
            raise salf.Stopped("Enough.")
        return await attack_items(*arguments)

    monkeypatch.setattr(BatchSearch, "attack_items", stop_on_second_call)
    with pytest.raises(salf.Stopped):
        run_stress(run_id="parts", queries=10)
    assert read_rewrites(run_stress(run_id="parts", queries=10)) == read_rewrites(uninterrupted)


def test_llm_gets_the_metered_query_budget_at_any_concurrency():
    data = create_items(40, Split.TRAIN) + create_items(16)

    def create_reply(body):
        p_fake = score_linearly(extract_tag(get_prompt(body), "article"))
        return format_verdict(p_fake >= 0.5, round(100 * max(p_fake, 1 - p_fake)))

    def run_on_llm(name, **options):
        with SimulatedProvider(create_reply) as provider:
            options |= {"set": provider.settings, "run_id": name, "quiet": True}
            estimate = salf.stress("llm", data, dry_run=True, **options).estimate
            result = salf.stress("llm", data, **options)
            assert len(provider.requests) <= estimate["calls"]
            return result, len(provider.requests)

    result, request_count = run_on_llm("audit", probes=SEARCH_PROBES)
    serial, _ = run_on_llm("serial", probes=SEARCH_PROBES, concurrency=1)
    assert request_count <= run_on_llm("seeded", probes=PERTURBATION_PROBES)[1]
    assert read_rewrites(result) == read_rewrites(serial)
    assert result.value["probes"]["aimed"]["accuracy"] < 0.3
    (plan,) = (r for r in iter_records(result.folder / "results.jsonl") if r["kind"] == "plan")
    assert plan["probes"][0]["light"]


def test_attack_on_a_random_judge_matches_its_requery_control():
    with SimulatedProvider(
        lambda body: format_verdict(zlib.crc32(get_prompt(body).encode()) % 7 < 3)
    ) as provider:
        data = create_items(40, Split.TRAIN) + create_items(150)
        metrics = run_stress("llm", data, set=provider.settings).value
    attacked, control = metrics["probes"]["aimed"], metrics["probes"]["aimed-control"]
    assert control["accuracy"] < metrics["clean"]["accuracy"] - 0.1
    assert abs(attacked["accuracy"] - control["accuracy"]) < 0.1
