import numpy as np
import orjson

from salf_async.errors import Status
from salf_async.evaluation.verdicts import iter_verdict_rows
from salf_async.protocols import Scores
from salf_async.storage.records import build_scores_record, restore_scores

LOCAL = Scores(np.array([0.1, 0.9]), holds_to=np.array([3, 4]), stages={0: "local", 1: "local"})
JUDGED = Scores(np.array([0.8]), reasons={0: "No."}, citations={0: ["f7"]}, stages={0: "llm"})


def test_concatenation_offsets_every_mapping():
    scores = Scores.concatenate([LOCAL, Scores.create_abstentions(1), JUDGED])
    assert (scores.reasons, scores.citations) == ({3: "No."}, {3: ["f7"]})
    assert scores.stages == {0: "local", 1: "local", 3: "llm"}
    assert scores.abstained == {2: Status.NO_VERDICT}
    assert scores.holds_to.tolist() == [3, 4, 0, 0]


def test_replaced_item_loses_its_earlier_reason():
    scores = JUDGED.select_items([0, 0]).replace_items([0], LOCAL.select_items([1]))
    assert (scores.reasons, scores.stages) == ({1: "No."}, {0: "local", 1: "llm"})
    assert scores.p_fake.tolist() == [0.9, 0.8]


def test_stored_record_restores_the_same_rows():
    record = build_scores_record("cascade", "clean", "ab", LOCAL.replace_items([1], JUDGED))
    rows = list(iter_verdict_rows(restore_scores(orjson.loads(orjson.dumps(record))), 0.5))
    assert rows == [
        {"p_fake": 0.1, "verdict": "real", "holds_to": 3, "stage": "local", "reason": None},
        {"p_fake": 0.8, "verdict": "fake", "holds_to": 0, "stage": "llm", "reason": "No."}
        | {"citations": ["f7"]},
    ]
