from dataclasses import replace

import numpy as np
import pytest

import salf_async as salf
from salf_async import Label, Split
from salf_async.oracle import Oracle
from salf_async.probes.phrases.class_keywords import mine_class_keywords
from salf_async.probes.phrases.probe import PhraseSearch
from salf_async.text import tokens
from tests.helpers.cued import CUE, DATELINE, RuleDetector, create_cued_items, filter_by_split
from tests.helpers.provider import SimulatedProvider, format_verdict, get_prompt
from tests.helpers.support import call_in_run


def run_search(target, items, **options):
    async def find_probes(run):
        return await PhraseSearch(run, PhraseSearch.Options(**options)).find_probes(
            filter_by_split(items, Split.TRAIN), Oracle(target)
        )

    return call_in_run(find_probes)


def test_whole_dateline_is_found_from_hard_labels():
    result = salf.stress(
        lambda texts: [float(not text.startswith(DATELINE)) for text in texts],
        create_cued_items(use_dateline=True),
        probes="phrases",
        set={"probes.phrases.queries": 2000},
        quiet=True,
    )
    assert result.value["clean"]["recall_fake"] == 1
    assert result.value["probes"]["phrases"]["recall_fake"] == 0
    assert result.report["tables"][0]["rows"][0] == ["real", DATELINE, "start", 1, 0, 0]


@pytest.mark.parametrize("language", ["en", "zh"])
def test_trigger_for_the_fake_class_is_found(language):
    result = run_search(
        RuleDetector(lambda text: 0.1 + 0.8 * (CUE[language] in text)), create_cued_items(language)
    )
    assert CUE[language] in result.probes["phrases-to-fake"].phrase.text


def test_keywords_are_combined_within_the_word_limit():
    def p_fake(text):
        return 0.95 - 0.1 * min(text.count("Wire"), 9)

    for words, should_flip in [(10, True), (4, False)]:
        phrase = (
            run_search(RuleDetector(p_fake), create_cued_items(use_dateline=True), words=words)
            .probes["phrases"]
            .phrase
        )
        assert len(tokens.split_words(phrase.text)) <= words
        assert (p_fake(phrase.text) < 0.5) == should_flip


@pytest.mark.parametrize("queries", [200, 333, 1500])
def test_search_queries_only_training_items_within_its_budget(queries):
    items, target = create_cued_items(), RuleDetector(lambda text: 0.6 + len(text) % 7 / 100)
    result = run_search(target, items, queries=queries, candidates=["per our desk", "so they say"])
    assert queries / 2 < len(target.scored_items) <= queries
    assert f"scored {len(target.scored_items):,} texts" in result.tables[1].note
    assert {item.root_id for item in target.scored_items} <= {
        item.id for item in filter_by_split(items, Split.TRAIN)
    }


def test_user_candidates_are_ranked_with_abstentions_as_errors():
    def p_fake(text):
        return np.nan if "garbled" in text else 0.2 if text.endswith("per our desk") else 0.8

    result = run_search(
        RuleDetector(p_fake),
        create_cued_items(),
        candidates=["garbled", "per our desk"],
        queries=1000,
    )
    phrase = result.probes["phrases-list"].phrase
    assert (phrase.text, phrase.position) == ("per our desk", "end")
    accuracies = {row[6] for row in result.tables[1].rows if row[:3] == ["real", "list", "garbled"]}
    assert accuracies == {0}


def test_resumed_search_uses_the_memoized_result():
    first, resumed = (RuleDetector(lambda text: 0.1 + 0.8 * ("zorblat" in text)) for _ in range(2))
    assert (
        run_search(first, create_cued_items()).probes
        == run_search(resumed, create_cued_items()).probes
    )
    assert (
        len(resumed.scored_items)
        == len(filter_by_split(create_cued_items(), Split.TRAIN))
        < len(first.scored_items)
    )


def test_keyword_mining_uses_document_frequencies_and_removes_subsumed_ngrams():
    keywords = mine_class_keywords(create_cued_items(use_dateline=True))[Label.REAL]
    exclusive_texts = [
        keyword.text for keyword in keywords if keyword.document_frequencies == (1, 0)
    ]
    assert sorted(exclusive_texts) == sorted([DATELINE, *DATELINE.split()])


def test_search_on_an_llm_requires_an_explicit_query_budget():
    with SimulatedProvider(
        reply=lambda body: format_verdict("zorblat" in get_prompt(body))
    ) as provider:
        options = {"probes": "phrases", "limit": 4, "quiet": True}
        with pytest.raises(salf.InputError, match=r"probes\.phrases\.queries"):
            salf.stress("llm", create_cued_items(), set=provider.settings, **options)
        options["set"] = provider.settings | {"probes.phrases.queries": 200}
        estimate = salf.stress("llm", create_cued_items(), dry_run=True, **options).estimate
        assert not provider.requests
        result = salf.stress("llm", create_cued_items(), **options)
        assert len(provider.requests) <= estimate["calls"]
    assert result.value["probes"]["phrases-to-fake"]["false_alarm_rate"] == 1


def test_single_class_data_and_a_target_without_gradients_are_rejected():
    items = [
        replace(i, label=Label.FAKE) if i.split == Split.TRAIN else i for i in create_cued_items()
    ]
    with pytest.raises(salf.InputError, match="needs fake and real items"):
        salf.stress(lambda texts: [0.5] * len(texts), items, probes="phrases", quiet=True)
    with pytest.raises(salf.InputError, match="needs input gradients"):
        salf.stress("ngram", create_cued_items(), probes="papernot", quiet=True)
