"""Work is linear in the length of a token."""

import tracemalloc
from random import Random

import pytest

from salf_async import Item, Label
from salf_async.probes import PROBES
from salf_async.probes.aimed.features import EditKind
from salf_async.probes.aimed.probe import AttackPrior
from salf_async.probes.aimed.tokenized_text import TokenizedText
from salf_async.probes.aimed.transformations import Transformation
from tests.helpers import cued


def test_typos_of_a_long_word_take_memory_linear_in_its_length():
    word = "abcdefgh" * 500
    surrogate, _ = AttackPrior(cued.create_cued_items(count=10), 0).surrogate_and_pool
    text = TokenizedText(
        Item("long", f"the mayor and his {word}", Label.REAL), surrogate.feature_index
    )
    tracemalloc.start()
    try:
        replacements = Transformation([EditKind.TYPO]).get_replacements(text, 4)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert replacements
    assert peak_bytes < 250 * len(word)


@pytest.mark.parametrize(("name", "mark"), [("truncate", "!"), ("remove-boilerplate", "…")])
def test_a_long_run_of_punctuation_is_left_unchanged(name, mark):
    # A pattern that is quadratic in the run's length needs hours for this text.
    text, probe = f"x{mark * 1_000_000}y", PROBES.load_class(name)
    assert probe.edit_text(text, Random(0), probe.Options()) == text
