import numpy as np
import pandas as pd
import pytest

import salf_async as api
from tests.helpers.posts import make_posts

ITEMS = make_posts()


@pytest.mark.parametrize("detector_name", ["ngram", "certified"])
def test_frame_keeps_the_input_index_and_empty_rows(detector_name):
    model = api.train(detector_name, ITEMS, out="model", quiet=True).value
    texts = [ITEMS[1].text, "", ITEMS[0].text, None, ITEMS[1].text]
    index = pd.MultiIndex.from_arrays([list("edcbb"), range(5)], names=["who", "when"])
    frame = api.detect(model, pd.DataFrame({"text": texts}, index), quiet=True).value.to_frame()
    assert frame.index.equals(index) and frame.index.names == index.names
    assert frame["verdict"].fillna("").tolist() == ["fake", "", "real", "", "fake"]
    assert frame["holds_to"].notna().sum() == 3 * (detector_name == "certified")


def test_list_of_texts_gets_one_score_each():
    def score_by_length(texts):
        return [len(text) / 10 for text in texts]

    result = api.detect(score_by_length, ["", "ab", " ", "abcd"], quiet=True).value
    np.testing.assert_array_equal(result.p_fake, [np.nan, 0.2, np.nan, 0.4])
    assert np.isnan(api.detect(score_by_length, [""], quiet=True).value.p_fake).all()
    assert "<table" in result._repr_html_()
