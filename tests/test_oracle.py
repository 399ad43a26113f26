import numpy as np
import pytest

from salf_async import Item
from salf_async.errors import Status
from salf_async.oracle import Oracle, QueryBudgetExceededError
from salf_async.protocols import Scores

ITEM = Item("post", "The mill is shut.")


class NoisyDetector:
    """Returns a different score for each query, and abstains on texts that contain "?"."""

    threshold = 0.5

    def __init__(self):
        self.batches = []

    async def score(self, items):
        self.batches.append([item.text for item in items])
        abstained = {
            index: Status.NO_VERDICT for index, item in enumerate(items) if "?" in item.text
        }
        return Scores(len(self.batches) / 10 + np.arange(len(items)) / 100, abstained)


def derive_items(*texts):
    return [ITEM.derive(text, "probe") for text in texts]


async def test_each_distinct_text_is_scored_once_in_one_batch():
    oracle = Oracle(detector := NoisyDetector())
    oracle.cache_scores([ITEM], Scores(np.array([0.9])))
    await oracle.score(derive_items("a", "b?", "a", ITEM.text))
    scores = await oracle.score(derive_items("c", "b?", "a", ITEM.text))
    assert detector.batches == [["a", "b?"], ["c"]]
    np.testing.assert_array_equal(scores.p_fake, [0.2, np.nan, 0.1, 0.9])
    assert scores.abstained == {1: Status.NO_VERDICT}
    assert oracle.query_count == oracle.query_counts_by_item["post"] == 3


async def test_batch_that_exceeds_the_query_budget_is_not_sent():
    oracle = Oracle(detector := NoisyDetector(), query_budget=2)
    await oracle.score(derive_items("a"))
    with pytest.raises(QueryBudgetExceededError):
        await oracle.score(derive_items("b", "c"))
    await oracle.score(derive_items("a", "b"))
    assert detector.batches == [["a"], ["b"]]
