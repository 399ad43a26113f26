import random
import subprocess
import sys

import pytest

from salf_async.text import retrieval
from salf_async.text.ngrams import generate_character_keys
from salf_async.text.retrieval import RetrievalIndex, SearchResult

DOCUMENTS = [
    "A secret potion from the old mill cures every cold",
    "The council approves repairs to the harbour bridge",
    "Aliens were hidden under the town library",
    "磨坊的秘方药水可以治愈感冒",
    "市议会批准维修港口大桥",
]


@pytest.fixture(scope="module")
def index():
    return RetrievalIndex.from_texts(DOCUMENTS)


def generate_texts(count, word_count):
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnop", k=6)) for _ in range(200)]
    return [" ".join(generator.choices(words, k=word_count)) for _ in range(count)]


@pytest.mark.parametrize(
    ("query", "expected_index"),
    [
        ("harbour bridge repairs", 1),
        ("haror brdge repars", 1),
        ("#TownLibrary", 2),
        ("港口大桥维修", 4),
        ("秘芳药氺治愈敢冒", 3),
    ],
)
def test_best_match_tolerates_typos(index, query, expected_index):
    assert index.find_nearest([query], 1)[0].indexes == [expected_index]


@pytest.mark.parametrize(
    ("query", "variant"),
    [
        ("secret potion", "s\u0435cr\u0435t p\u043eti\u200bon"),
        ("secret potion", "sEcReT, POTION!"),
        ("old mill", "#OldMill"),
        ("港口大桥", "港*口 大。桥"),
    ],
)
def test_homoglyphs_case_and_separators_change_nothing(index, query, variant):
    expected, actual = index.find_nearest([query, variant], 5)
    assert expected.indexes and actual == expected


def test_similarity_is_a_cosine(index):
    results = index.find_nearest(DOCUMENTS, 1)
    assert [result.similarities[0] for result in results] == pytest.approx([1] * 5, abs=1e-5)


def test_unrelated_and_empty_queries_match_nothing(index):
    assert index.find_nearest(["", "?!", "zzzz", "\ud800"], 3) == [SearchResult([], [])] * 4
    assert index.find_nearest(DOCUMENTS[:1], 0) == [SearchResult([], [])]


@pytest.mark.parametrize("texts", [[], [""], ["", "!"]])
def test_index_without_ngrams_matches_nothing(texts, tmp_path):
    RetrievalIndex.from_texts(texts, length_penalty=0.5).save(tmp_path)
    assert RetrievalIndex.load(tmp_path).find_nearest(["bridge"], 3) == [SearchResult([], [])]


def test_negative_k_is_rejected(index):
    with pytest.raises(ValueError, match="k must be at least 0, got -1"):
        index.find_nearest(["bridge"], -1)


def test_ties_are_in_document_order():
    index = RetrievalIndex.from_texts(["harbour bridge", "town library"] * 50)
    assert index.find_nearest(["library"], 4)[0].indexes == [1, 3, 5, 7]


def test_excluded_documents_are_replaced_by_the_next_best():
    index = RetrievalIndex.from_texts(["harbour bridge"] * 4)
    results = index.find_nearest(["bridge"] * 2, 2, excluded=[{0, 2}, ()])
    assert [result.indexes for result in results] == [[1, 3], [0, 1]]


def test_ngrams_of_a_single_document_are_indexed():
    index = RetrievalIndex.from_texts([*generate_texts(150, 5), "Zyxwv"])
    assert index.find_nearest(["zyxwv"], 5)[0].indexes == [150]


def test_length_penalty_demotes_short_documents():
    texts = ["mill", "old mill potion sold out after a long and cold winter in the northern hills"]
    plain, penalized = (
        RetrievalIndex.from_texts(texts, penalty).find_nearest(["mill"], 2)[0].similarities
        for penalty in (0, 1)
    )
    assert penalized[0] / plain[0] < penalized[1] / plain[1] < 1


def test_passage_matching_raises_the_similarity_of_a_claim_inside_a_long_text():
    articles = generate_texts(10, 280)
    claim = ". ".join(DOCUMENTS[:3])
    index = RetrievalIndex.from_texts([*articles, claim])
    query = f"{articles[0][:950]} {claim} {articles[0][950:]}"
    [whole], [passages] = (
        index.find_nearest([query], 2, match_passages=flag) for flag in (False, True)
    )
    assert whole.indexes == passages.indexes == [0, 10]
    assert passages.similarities[0] == whole.similarities[0]
    assert passages.similarities[1] > 0.6 > whole.similarities[1]


def test_posting_limit_drops_the_most_frequent_ngrams(monkeypatch):
    index = RetrievalIndex.from_texts(["harbour"] * 20 + ["harbour zebra"])
    assert len(index.find_nearest(["zebra harbour"], 30)[0].indexes) == 21
    monkeypatch.setattr(retrieval, "_MAX_POSTINGS", 10)
    assert index.find_nearest(["zebra harbour"], 30)[0].indexes == [20]


def test_saved_index_gives_equal_results_in_another_process_without_torch(index, tmp_path):
    index.save(tmp_path)
    script = (
        "import pathlib, sys; from salf_async.text.retrieval import RetrievalIndex;"
        "print(RetrievalIndex.load(pathlib.Path(sys.argv[1])).find_nearest(['the old bridge'], 3));"
        "assert 'torch' not in sys.modules"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert output.strip() == str(index.find_nearest(["the old bridge"], 3))


def test_out_of_range_postings_are_rejected(index):
    with pytest.raises(ValueError, match="indices"):
        RetrievalIndex.from_arrays(index.to_arrays(), 2, generate_character_keys)
