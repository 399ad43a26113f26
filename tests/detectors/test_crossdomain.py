import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import salf_async as salf
from salf_async import InputError, Item
from salf_async.detectors.crossdomain.detector import (
    CrossDomainDetector,
    CrossDomainOptions,
    SpecificSharedNetwork,
)
from salf_async.detectors.crossdomain.text_vectors import LOGIT_COUNT, TextVectorizer
from salf_async.errors import Status
from salf_async.text.domains import compute_domain_memberships
from tests.helpers.support import call_in_run
from tests.helpers.topics import TOPICS, make_topic_posts

EQUAL_SIZES = dict.fromkeys(TOPICS, 50)
SMALL_OPTIONS = {"d": 16, "epochs": 12, "batch_size": 16, "learning_rate": 0.01}


def train_and_get_metrics(data, hold_out=None, **settings):
    settings = {
        f"detectors.crossdomain.{key}": value for key, value in (SMALL_OPTIONS | settings).items()
    }
    result = salf.train("crossdomain", data, out="m", hold_out=hold_out, set=settings, quiet=True)
    return result.report["cohorts"]["test"]["detectors"]["crossdomain"]["clean"]


@pytest.mark.parametrize("source", ["words", "users"])
def test_discovered_domains_match_topics(source):
    items = make_topic_posts(EQUAL_SIZES, cue=False, cascades=True)
    memberships = compute_domain_memberships(
        items, 0, use_words=source == "words", use_users=source == "users"
    )
    assert memberships.sum(axis=1) == pytest.approx(1)
    pairs = {
        (item.domain, domain_index)
        for item, domain_index in zip(items, memberships.argmax(axis=1), strict=True)
    }
    assert len(pairs) == len({domain_index for _, domain_index in pairs}) == 3


def test_texts_without_shared_words_have_no_domain():
    items = [Item("a", "ferry"), Item("b", "cider"), Item("c", "!")]
    assert not compute_domain_memberships(items, 0, use_words=True, use_users=True).any()


def test_training_logits_are_out_of_fold():
    items = make_topic_posts(EQUAL_SIZES, cue=False)
    items += [item.derive(item.text + " again", "copy") for item in items]
    vectorizer, rows = TextVectorizer.fit(items, 0)
    is_fake = np.array([[item.label] for item in items], bool)
    in_sample_rows = vectorizer.transform([item.text for item in items])
    assert (
        np.mean((rows[:, :LOGIT_COUNT] > 0) == is_fake)
        < 0.6
        < np.mean((in_sample_rows[:, :LOGIT_COUNT] > 0) == is_fake)
    )


def test_texts_without_shared_ngrams_are_rejected():
    items = [Item(str(n), chr(0x4E00 + n), n % 2) for n in range(120)]
    with pytest.raises(InputError, match="nothing to learn"):
        TextVectorizer.fit(items, 0)


def test_text_features_generalize_to_held_out_dataset():
    metrics = train_and_get_metrics(
        [make_topic_posts({topic: 60}) for topic in TOPICS], hold_out="theatre"
    )
    assert metrics["items"] == 60
    assert metrics["macro_f1"] > 0.9


def test_cascades_are_used_by_default_with_text_as_fallback():
    items = make_topic_posts(EQUAL_SIZES, cue=False, cascades=True)
    assert train_and_get_metrics(items, features="text")["macro_f1"] < 0.75
    assert train_and_get_metrics(items)["macro_f1"] > 0.9
    assert np.isfinite(salf.detect("m", ["ferry pier"], quiet=True).value.p_fake).all()


def test_cascade_only_model_abstains_on_item_without_cascade():
    items = make_topic_posts(EQUAL_SIZES, cue=False, cascades=True)
    assert train_and_get_metrics(items, features="cascade")["macro_f1"] > 0.9
    new_items = [replace(items[1], text="new", label=None), Item("bare", "no reposts known")]
    detection = salf.detect("m", new_items, quiet=True).value
    assert detection.p_fake[0] > 0.5
    assert detection.abstained == {1: Status.NO_VERDICT}


def test_encoder_adds_columns_to_network_input(make_encoder):
    widths = []
    for settings in ({}, {"encoder": make_encoder()}):
        assert train_and_get_metrics(make_topic_posts(EQUAL_SIZES), **settings)["macro_f1"] > 0.9
        widths.append(json.loads(Path("m/network.json").read_text())["inputs"])
    assert widths[1] - widths[0] == 32


def test_cascade_features_are_rejected_when_data_has_no_cascades():
    with pytest.raises(InputError, match="No training item has a cascade"):
        train_and_get_metrics(make_topic_posts(EQUAL_SIZES), features="both")


@pytest.mark.parametrize("size", [1, 80])
def test_training_without_validation_rows_is_deterministic_and_reloadable(size, tmp_path):
    items = make_topic_posts(dict.fromkeys(TOPICS, size + 1), cascades=True)

    async def fit_twice_and_reload(run):
        detector = CrossDomainDetector(run, CrossDomainOptions(**SMALL_OPTIONS | {"epochs": 2}))
        first, second = await detector.fit(items, []), await detector.fit(items, [])
        first.save(tmp_path)
        pickle.dumps(first._model.score)  # as --cluster does
        scores = [
            (await fitted.score(items)).p_fake
            for fitted in (first, second, detector.load(tmp_path))
        ]
        return scores, await first.embed(items), await first.embed([])

    (first, second, loaded), embedded, empty_embedding = call_in_run(fit_twice_and_reload)
    assert first.tolist() == second.tolist() == loaded.tolist()
    assert (embedded.shape, empty_embedding.shape) == ((len(items), 16), (0, 16))


def test_main_loss_adds_specific_and_subtracts_shared_domain_loss():
    torch.manual_seed(0)
    batch = torch.ones(8), torch.randn(8, 5), torch.rand(8, 3)
    network = SpecificSharedNetwork(5, 3, CrossDomainOptions(d=8))
    specific, shared = network.compute_domain_losses(network.encode(batch[1]), batch[2])
    (heads, heads_loss), (main_parameters, main_loss) = network.get_update_steps()
    assert not set(heads) & set(main_parameters)
    assert heads_loss(*batch).item() == pytest.approx((specific + shared).item())
    full_loss = main_loss(*batch)
    network.options = CrossDomainOptions(d=8, lambda2=0, lambda3=0)
    expected = (10 * specific - 5 * shared).item()
    assert (full_loss - main_loss(*batch)).item() == pytest.approx(expected, abs=1e-5)
