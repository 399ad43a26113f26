import os
import time
from pathlib import Path

import numpy as np
import pytest

from salf_async import InputError, detect, train
from salf_async.detectors import targets
from tests.helpers.posts import make_posts
from tests.helpers.support import call_in_run

pytest.importorskip("distributed")


def test_cluster_scores_match_local_scores_when_a_worker_is_killed(tmp_path):
    items, parent_pid, environment = make_posts(6000, seed=1), os.getpid(), dict(os.environ)
    model = train("ngram", make_posts(), out="model").value

    def score_texts(texts):
        if os.getpid() != parent_pid:
            (tmp_path / f"worker-{os.getpid()}").touch()
            while len(list(tmp_path.glob("worker-*"))) < 2:  # makes both workers take part
                time.sleep(0.01)
            if fatal_text in texts and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os._exit(1)
        return [len(text) / 200 for text in texts]

    fatal_text = items[3000].text

    async def score_with_both_detectors(run):
        detectors = (targets.resolve_target(spec, run).detector for spec in (model, score_texts))
        return [(await detector.score(items)).p_fake for detector in detectors]

    np.testing.assert_array_equal(
        call_in_run(score_with_both_detectors, cluster="local:2"),
        call_in_run(score_with_both_detectors),
    )
    assert Path("killed").exists()
    assert len(list(tmp_path.glob("worker-*"))) >= 2
    assert os.environ.get("OMP_NUM_THREADS") == environment.get("OMP_NUM_THREADS")


@pytest.mark.parametrize("address", ["local", "local:0", "local:many", "local:100000"])
def test_invalid_worker_count_is_refused(address):
    with pytest.raises(InputError, match="number of workers"):
        detect("ngram", make_posts(), cluster=address)
