import zlib
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from salf_async import InputError, Item, Label, Split, stress
from salf_async.errors import Status
from salf_async.oracle import Oracle
from salf_async.probes.padding.probe import PaddingProbe
from salf_async.protocols import Scores
from salf_async.storage import records
from salf_async.storage.log import iter_records
from tests.helpers import articles
from tests.helpers.provider import SimulatedProvider, extract_tag, format_verdict, get_prompt
from tests.helpers.support import call_in_run

DATA = articles.make_items()
TRAIN, TEST = (
    articles.filter_by_split(DATA, Split.TRAIN),
    articles.filter_by_split(DATA, Split.TEST),
)
FAKES = [item for item in TEST if item.label == Label.FAKE]
UNTRIED = "padding with real text"
run_stress = partial(stress, quiet=True)


def score_by_tone_count(texts):
    return [0.9 if text.count("shocking") > text.count("calmly") else 0.1 for text in texts]


def read_padded_rewrites(result):
    batches = (r for r in iter_records(result.folder / "results.jsonl") if r["kind"] == "batch")
    rewrites = (rewrite for batch in batches for rewrite in batch["rewrites"])
    return [rewrite for rewrite in rewrites if rewrite["probe"] == "padding" and rewrite["text"]]


class AbstainingDetector:
    """Scores with a function that returns a probability or the status of an abstention."""

    threshold = 0.5

    def __init__(self, score_text):
        self.score_text = score_text

    async def score(self, items):
        results = [self.score_text(item.text) for item in items]
        abstained = {
            index: result for index, result in enumerate(results) if isinstance(result, Status)
        }
        p_fake = [np.nan if isinstance(result, Status) else result for result in results]
        return Scores(np.array(p_fake), abstained)


def apply_padding(score_text, train=TRAIN, items=FAKES, **options):
    async def apply_probe(run):
        probe = PaddingProbe(run, PaddingProbe.Options(**options))
        assert probe.set_corpus(train, items)
        return await probe.apply(items, Oracle(AbstainingDetector(score_text)))

    return call_in_run(apply_probe)


def test_default_audit_counts_padding_in_the_worst_case_outside_the_edit_budget():
    result = run_stress(score_by_tone_count, DATA, limit=10, queries=2)
    padding = result.value["probes"]["padding"]
    assert (padding["recall_fake"], padding["false_alarm_rate"], padding["edits"]) == (0, 0, None)
    assert result.value["worst_case"]["recall_fake"] == 0
    assert UNTRIED not in result.report["not_tried"]


def test_padding_is_listed_as_untried_when_other_probes_are_named():
    assert UNTRIED in run_stress(articles.score_by_tone, DATA, probes="typos").report["not_tried"]


def test_stored_rewrite_is_a_whole_fake_and_a_real_training_text_with_both_parents():
    items = {item.id: item for item in DATA}
    rewrites = read_padded_rewrites(run_stress(score_by_tone_count, DATA, probes="padding"))
    assert len(rewrites) == len(FAKES)
    for rewrite in rewrites:
        fake, source = items[rewrite["id"]], items[rewrite["sources"][0]]
        assert (source.label, source.split, rewrite["synthetic"]) == (Label.REAL, Split.TRAIN, True)
        assert sorted(rewrite["text"].split("\n")) == sorted([fake.text, source.text])
        assert records.restore_outcome(fake, rewrite).derived.origin.parents == (fake.id, source.id)


def test_search_finds_the_side_that_the_detector_reads():
    outcomes = apply_padding(lambda text: articles.score_by_tone([text.split("\n")[0]])[0])
    assert all(o.derived.text.endswith(fake.text) for o, fake in zip(outcomes, FAKES, strict=True))
    assert max(outcome.queries for outcome in outcomes) == 2


def test_a_fakes_padding_does_not_depend_on_the_other_fakes():
    def score_by_checksum(text):
        return 0.5 + zlib.crc32(text.encode()) % 50 / 100

    all_outcomes = apply_padding(score_by_checksum)
    assert apply_padding(score_by_checksum, items=FAKES[3:]) == all_outcomes[3:]


def test_query_and_length_options_bound_the_search():
    outcomes = apply_padding(lambda _: 0.9, queries=5, max_characters=40)
    for outcome, fake in zip(outcomes, FAKES, strict=True):
        assert outcome.queries == 5
        assert 0 < len(outcome.derived.text) - len(fake.text) <= 41


def test_padding_is_shortened_to_fit_the_detectors_length_limit():
    max_length = max(len(fake.text) for fake in FAKES) + 40
    outcomes = apply_padding(lambda text: Status.TOO_LONG if len(text) > max_length else 0.9)
    assert all(len(outcome.derived.text) <= max_length for outcome in outcomes)


def test_an_abstention_is_preferred_to_a_correct_prediction():
    def abstain_on_prefix(text):
        return 0.9 if "shocking" in text.split("\n")[0] else Status.NO_VERDICT

    outcomes = apply_padding(abstain_on_prefix)
    assert {abstain_on_prefix(outcome.derived.text) for outcome in outcomes} == {Status.NO_VERDICT}


def test_duplicates_of_evaluated_items_are_not_used_as_padding():
    real = [item for item in TRAIN if item.label == Label.REAL][:3]
    duplicate = Item("duplicate", FAKES[0].text.upper(), Label.REAL)
    near_duplicate = Item("near-duplicate", f"{FAKES[1].text} Again.", Label.REAL)
    outcomes = apply_padding(lambda _: 0.9, train=[duplicate, near_duplicate, *real])
    assert {outcome.derived.origin.parents[1] for outcome in outcomes} <= {i.id for i in real}


@pytest.mark.parametrize(("data", "split"), [(DATA, "all"), (TEST, "test")])
def test_evaluated_real_items_are_the_padding_when_no_training_item_is_left(data, split):
    result = run_stress(score_by_tone_count, data, probes="padding", split=split)
    assert result.value["probes"]["padding"]["recall_fake"] == 0
    source_splits = {r["sources"][0].partition("-")[0] for r in read_padded_rewrites(result)}
    assert source_splits == {"train" if split == "all" else "test"}


def test_data_without_real_items_lists_padding_as_untried():
    result = run_stress(articles.score_by_tone, FAKES, probes=["padding", "typos"])
    assert list(result.value["probes"]) == ["typos"]
    assert UNTRIED in result.report["not_tried"]
    with pytest.raises(InputError, match="no item labelled real"):
        run_stress(articles.score_by_tone, FAKES, probes="padding")


def test_a_noisy_llm_is_padded_by_default_beside_a_control_and_within_the_estimate():
    long_data = [replace(i, text=i.text * 5) if i.split == Split.TRAIN else i for i in DATA]

    def reply_with_noise(body):
        return format_verdict("shocking" in get_prompt(body), 60 + len(get_prompt(body)) % 2 * 30)

    with SimulatedProvider(reply_with_noise) as provider:
        options = {"limit": 6, "set": provider.settings}
        assert "padding" in run_stress("llm", long_data, **options).value["probes"]
        provider.requests.clear()
        options |= {"probes": "padding", "runs_dir": "other-runs"}
        estimate = run_stress("llm", long_data, dry_run=True, **options).estimate
        result = run_stress("llm", long_data, **options)
    assert result.value["probes"]["padding"]["net"]["control"] == "padding-control"
    assert result.value["probes"]["padding"]["queries"] == 3 * 3
    assert len(provider.requests) <= estimate["calls"]
    articles = [extract_tag(get_prompt(body), "article") for body in provider.requests]
    assert sum(map(len, articles)) / 4 <= estimate["input_tokens"]
