import math
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async.text.ngrams import NgramVectorizer
from salf_async.text.normalization import normalize_text, normalize_to_code_points

PERTURBED_TEXTS = st.text(
    st.sampled_from("aB 国,，ﬁ\u200b\u0301еΑ𝐚&;#amp3\n…⼀") | st.characters(), max_size=20
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Vаccіnе nеws", "Vaccine news"),
        ("ＦＡＫＥ，１２", "FAKE,12"),
        ("ha\u200brb\u00adour\ufeff", "harbour"),
        ("𝐛𝐨𝐥𝐝 ᴄᴀᴘs café ﬁre ⲥⲟⲣy", "bold caps cafe fire copy"),
        ("⼈⺠", "人民"),
        ("&quot;a&quot; &amp;lt; &#x430;", '"a" < a'),
        ("?a=1&copy=2 R&D; 好…", "?a=1&copy=2 R&D; 好…"),
    ],
)
def test_normalization_reverses_character_perturbations(text, expected):
    assert normalize_text(text) == expected


@given(st.lists(PERTURBED_TEXTS, max_size=5))
def test_vectorized_normalization_matches_normalize_text(texts):
    codes, lengths = normalize_to_code_points(texts)
    assert "".join(map(chr, codes)) == "".join(map(normalize_text, texts))
    assert lengths.tolist() == [len(normalize_text(text)) for text in texts]


@given(st.lists(PERTURBED_TEXTS, min_size=1, max_size=6))
def test_row_does_not_depend_on_its_batch(texts):
    vectorizer = NgramVectorizer.fit(texts)
    batched = vectorizer.transform(texts).toarray()
    separate = np.vstack([vectorizer.transform([text]).toarray() for text in texts])
    np.testing.assert_array_equal(batched, separate)
    assert set(np.linalg.norm(batched, axis=1).round(4)) <= {0, 1}


def count_ngrams(text):
    tokens = re.findall(r"[a-z0-9]+|\S", text.lower())
    ngram_counts = Counter(
        tuple(tokens[i : i + n]) for n in (1, 2, 3) for i in range(len(tokens) - n + 1)
    )
    return ngram_counts + Counter(f" {w} "[i : i + 4] for w in tokens for i in range(len(w) - 1))


def test_similarities_match_unhashed_tf_idf():
    texts = ["The ferry, the FERRY!", "the fery form from", "渡轮停运 ferry 2", "渡轮，渡轮 a"]
    counts = [count_ngrams(normalize_text(text)) for text in texts]
    document_counts = Counter(ngram for ngram_counts in counts for ngram in ngram_counts)
    idf = {ngram: math.log(5 / (1 + n)) + 1 for ngram, n in document_counts.items()}
    expected = np.array([[c[g] and (1 + math.log(c[g])) * idf[g] for g in idf] for c in counts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    rows = NgramVectorizer.fit(texts).transform(texts).toarray()
    np.testing.assert_allclose(rows @ rows.T, expected @ expected.T, atol=1e-5)


def test_transform_is_consistent_across_chunks():
    texts = [f"w{n % 7} x" for n in range(2500)] + ["long tale " * 20_000]
    vectorizer = NgramVectorizer.fit(texts)
    rows = vectorizer.transform(texts)
    assert rows.shape[0] == 2501
    np.testing.assert_array_equal(rows[[2499]].toarray(), vectorizer.transform(["w0 x"]).toarray())


def test_reweighting_favors_ngrams_that_rewrites_retain():
    originals, rewrites = ["ox up"] * 10, ["ox my"] * 10
    vectorizer = NgramVectorizer.fit(["ox", "up", "my", "be"])
    reweighted = vectorizer.reweight_by_retention(originals, rewrites)
    retained, removed, added, unseen = (
        (reweighted.idf / vectorizer.idf)[vectorizer.transform([word]).indices].mean()
        for word in ("ox", "up", "my", "be")
    )
    assert retained > 2 * unseen > 4 * max(removed, added) > 0
