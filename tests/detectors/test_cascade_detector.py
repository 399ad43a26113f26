"""The cascade on the simulated provider, whose judge reads the label from an item's last mark."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

import salf_async
from salf_async import InputError, Item, Label, Split
from salf_async.detectors.cascade.routing import Routing
from salf_async.detectors.targets import resolve_target
from salf_async.oracle import Oracle
from salf_async.probes.aimed.probe import AimedAttack
from salf_async.probes.padding.probe import PaddingProbe
from tests.helpers.provider import SimulatedProvider, extract_tag, format_verdict, get_prompt
from tests.helpers.slanted import make_separable_items
from tests.helpers.support import call_in_run

SETTINGS = {"edits": 2, "detectors.llm.examples": 0, "detectors.llm.lessons": 0}
FAKE_MARK = "QZ"


def create_items(language):
    """Return items with an id in the text, a sixth of which mislead the local stage."""
    items, _ = make_separable_items(language, count=240, holdout_count=48)
    is_misleading = [
        index % 12 < 2 and item.split != Split.TRAIN for index, item in enumerate(items)
    ]
    labels = [Label(item.label ^ flag) for item, flag in zip(items, is_misleading, strict=True)]
    return [
        replace(
            item,
            label=label,
            text=f"{item.text[:6] if flag else item.text} {index}{FAKE_MARK * label}",
        )
        for index, (item, label, flag) in enumerate(zip(items, labels, is_misleading, strict=True))
    ]


ITEMS = create_items("zh")
TRAIN, TEST = ([i for i in ITEMS if i.split == split] for split in (Split.TRAIN, Split.TEST))


def get_article(body):
    return extract_tag(get_prompt(body), "article")


def reply_with_label(body):
    return format_verdict(FAKE_MARK in get_article(body), 90)


def get_options(provider, settings=None):
    return {"set": provider.settings | SETTINGS | (settings or {}), "quiet": True}


@pytest.fixture(scope="module")
def shared_provider():
    with SimulatedProvider(reply_with_label) as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    shared_provider.reply = reply_with_label
    shared_provider.requests.clear()
    return shared_provider


@pytest.fixture(scope="module")
def trained(shared_provider, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cascade")
    options = get_options(shared_provider, {"cache_dir": directory / "cache"})
    shared_provider.reply = reply_with_label
    return salf_async.train(
        "cascade", ITEMS, out=directory / "model", runs_dir=directory / "runs", **options
    )


def call_with_cascade(trained, provider, function):
    """Return `await function(run, cascade)` for the saved cascade, inside a run."""
    usage = [salf_async.protocols.Demand("judge", 1000, 1000, 1000)]

    async def load_and_call(run):
        return await function(run, resolve_target(trained.value, run).detector)

    return call_in_run(load_and_call, usage, **get_options(provider))


def test_only_escalated_items_reach_the_llm(trained, provider):
    scores = call_with_cascade(trained, provider, lambda _, cascade: cascade.score(TEST))
    escalated = [index for index, stage in scores.stages.items() if stage == "llm"]
    assert set(scores.stages.values()) == {"local", "llm"}
    assert sorted(map(get_article, provider.requests)) == sorted(TEST[i].text for i in escalated)
    assert sorted(scores.reasons) == escalated
    assert not scores.holds_to[escalated].any()
    assert np.mean((scores.p_fake >= 0.5) == [item.label for item in TEST]) > 0.95


def test_item_is_answered_locally_if_the_llm_abstains(trained, provider):
    provider.reply = lambda body: reply_with_label(body) if FAKE_MARK in get_article(body) else "?"
    scores = call_with_cascade(trained, provider, lambda _, cascade: cascade.score(TEST[:14]))
    assert "fallback" in scores.stages.values()
    assert not scores.abstained
    assert np.isfinite(scores.p_fake).all()


def test_report_has_macro_f1_by_cost(trained):
    (curve,) = trained.report["curves"]
    first, *_, last = curve["series"]["Worst case"]
    assert curve["x_label"] == "Dollars per 1,000 items"
    assert first[0] == 0 < last[0]
    assert first[1] < last[1]


def test_random_judge_gets_no_item_and_is_not_saved(provider):
    provider.reply = lambda body: format_verdict(zlib.crc32(get_article(body).encode()) % 2)
    model = salf_async.train("cascade", ITEMS, out="model", **get_options(provider)).value
    assert not (model / "llm").exists()
    assert salf_async.load(model).predict_proba([TEST[0].text]).shape == (1, 2)


def test_dry_run_bounds_the_calls_of_training(trained, provider):
    options = get_options(provider)
    estimate = salf_async.train("cascade", ITEMS, out="model", dry_run=True, **options).estimate
    call_count = trained.report["cost"]["calls"]
    assert not provider.requests
    assert estimate["calls"] * 0.6 <= call_count <= estimate["calls"]


def test_training_without_validation_items_is_refused_before_any_call(provider):
    with pytest.raises(InputError, match="needs a fake and a real one"):
        salf_async.train("cascade", ITEMS, out="model", use_all=True, **get_options(provider))
    assert not provider.requests


def test_audit_searches_deeply_and_stays_within_its_estimate(trained, provider):
    options = {"probes": ["aimed", "padding"], "limit": 12, **get_options(provider)}
    estimate = salf_async.stress(trained.value, ITEMS, dry_run=True, **options).estimate
    salf_async.stress(trained.value, ITEMS, **options)
    assert 0 < len(provider.requests) <= estimate["calls"]


def test_attacks_find_wrong_local_answers_without_paying(trained, provider):
    fakes = [item for item in TEST if item.label == Label.FAKE and len(item.text) > 20][:4]

    async def attack_local_stage(run, cascade):
        cascade._routing = Routing(real_radius=0.5, fake_radius=0.5)
        run = run.with_settings(run.settings.model_copy(update={"edits": 30, "queries": 1}))
        padding = PaddingProbe(run, PaddingProbe.Options())
        padding.set_corpus(TRAIN, fakes)
        search = await AimedAttack(run, AimedAttack.Options()).find_probes(TRAIN, Oracle(cascade))
        results = []
        for probe in (padding, search.probes["aimed"]):
            outcomes = await probe.apply(fakes[:1], Oracle(cascade))
            results.append(await cascade.score([outcome.derived for outcome in outcomes]))
        return results

    for scores in call_with_cascade(trained, provider, attack_local_stage):
        assert (scores.p_fake < 0.5).all()
        assert set(scores.stages.values()) == {"local"}
    assert not provider.requests


def fit_local_stage(language):
    items, words = make_separable_items(language, lengths=(2, 14))

    async def fit_certified(run):
        return await resolve_target("certified", run).detector.fit(items, [])

    return items, words, fit_certified


@pytest.mark.parametrize("language", ["en", "zh"])
def test_fewer_than_twice_the_radius_in_edits_cannot_reverse_a_local_answer(language):
    items, words, fit_certified = fit_local_stage(language)
    tokens = words if language == "en" else sorted(set("".join(words)))
    routing, rng = (
        Routing(real_radius=2.0, fake_radius=2.0, passage_limit=3.0),
        np.random.default_rng(0),
    )

    def edit_once(text):
        parts = text.split() if language == "en" else list(text)
        index = rng.integers(len(parts) + 1)
        parts[index : index + rng.integers(2)] = rng.choice(tokens, rng.integers(2)).tolist()
        return (" " if language == "en" else "").join(parts)

    async def check_greedy_attack(run):
        detector = await fit_certified(run)

        async def analyze_texts(texts):
            return await detector.analyze_sums([Item("0", text) for text in texts])

        texts = [item.text for item in items[:40]]
        clean = await analyze_texts(texts)
        is_local, radii = routing.compute_margins(clean) > 0, routing.compute_certified_radii(clean)
        assert is_local.any(axis=0).all()
        for edit_count in range(1, 4):  # each step keeps the most damaging of 30 edits
            edited = np.array([[edit_once(text) for _ in range(30)] for text in texts])
            sums = (await analyze_texts(edited.ravel().tolist())).sums.reshape(edited.shape)
            texts = edited[range(len(texts)), (sums.T * np.sign(clean.sums)).argmin(0)].tolist()
            is_edited_local = routing.compute_margins(await analyze_texts(texts)) > 0
            assert not (is_local & is_edited_local[:, ::-1]).any()
            assert (is_edited_local == is_local)[radii >= edit_count].all()
        return (is_edited_local != is_local).any()

    assert call_in_run(check_greedy_attack), "the edits must be strong enough to force escalations"


@pytest.mark.parametrize("language", ["en", "zh"])
def test_added_text_cannot_lower_a_passage_sum(language):
    items, _, fit_certified = fit_local_stage(language)
    fakes, real = items[1:40:2], items[0].text

    async def compute_passage_sums(run):
        detector = await fit_certified(run)
        forms = ("{}", f"{real}-{{}}", f"{{}}{real}", f"{real}\n{{}}\n{real}")
        padded = ([replace(item, text=form.format(item.text)) for item in fakes] for form in forms)
        return [(await detector.analyze_sums(form)).passage_sums for form in padded]

    clean_sums, *padded_sums = call_in_run(compute_passage_sums)
    assert clean_sums.mean() > 1
    assert (np.array(padded_sums) >= clean_sums).all()
