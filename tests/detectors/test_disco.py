import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salf_async as salf
from salf_async.detectors.disco import word_graph, word_vectors
from salf_async.detectors.disco.word_vectors import read_word2vec
from tests.helpers.cued import CUE, VOCABULARY, create_cued_items

TABLE = np.random.default_rng(0).normal(size=(40, 6)).astype(np.float32)
TEXTS = st.lists(st.integers(0, 39), max_size=80)


def embed_with_dense_graph(ids, pooling, removed_word=None):
    """Follow the paper literally, with a dense graph and a PageRank vector for every node."""
    nodes = sorted(set(ids) - {removed_word})
    if not nodes:
        return np.zeros(TABLE.shape[1])
    adjacency = np.eye(len(nodes))
    for index, word in enumerate(ids):
        for other in ids[index + 1 : index + 3]:
            if removed_word not in (word, other):
                i, j = nodes.index(word), nodes.index(other)
                adjacency[i, j] = adjacency[j, i] = 1
    transitions, seeds = adjacency / adjacency.sum(axis=0), np.eye(len(nodes))
    ranks = seeds
    for _ in range(200):
        ranks = 0.85 * transitions @ ranks + 0.15 * seeds
    return getattr(ranks.T @ TABLE[nodes].astype(float), pooling)(axis=0)


@pytest.mark.parametrize("pooling", ["mean", "sum"])
@given(texts=st.lists(TEXTS, min_size=1, max_size=3))
def test_pooled_and_occluded_vectors_match_dense_reference(pooling, texts):
    arrays = [np.array(ids, np.int64) for ids in texts]
    expected = [embed_with_dense_graph(ids, pooling) for ids in texts]
    np.testing.assert_allclose(word_graph.embed_texts(arrays, TABLE, pooling), expected, 0, 1e-8)
    nodes, occluded_vectors = word_graph.embed_with_each_word_removed(arrays[0], TABLE, pooling)
    assert nodes.tolist() == sorted(set(texts[0]))
    for node, vector in zip(nodes, occluded_vectors, strict=True):
        np.testing.assert_allclose(vector, embed_with_dense_graph(texts[0], pooling, node), 0, 1e-8)


def serialize_word2vec(vectors, file_format):
    header = f"{len(vectors)} {len(next(iter(vectors.values())))}\n".encode()
    if file_format in ("binary", "packed"):
        end = b"\n" if file_format == "binary" else b""
        rows = [w.encode() + b" " + np.array(v, "<f4").tobytes() + end for w, v in vectors.items()]
    else:
        rows = [f"{w} {' '.join(map(str, v))} \r\n".encode() for w, v in vectors.items()]
    return header * (file_format != "glove") + b"".join(rows)


@pytest.mark.parametrize("name", ["vectors", "vectors.gz"])
@pytest.mark.parametrize("file_format", ["text", "glove", "binary", "packed"])
def test_word2vec_reader_keeps_required_and_frequent_words(file_format, name, monkeypatch):
    monkeypatch.setattr(word_vectors, "MAX_TERMS", 1)
    words = ["Mayor", "the", "New_York", "river", "ferry", "mayor", "Orvane", "港口", "MAYOR"]
    content = serialize_word2vec(
        {word: [n, -0.5, 1e-3] for n, word in enumerate(words)}, file_format
    )
    Path(name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
    vectors = read_word2vec(Path(name), {"mayor", "orvane", "港口", "absent"})
    first_components = dict(zip(vectors.terms, vectors.table[:, 0], strict=True))
    assert first_components == {"mayor": 5, "river": 3, "orvane": 6, "港口": 7}


VALID_VECTORS = {"mayor": [1, 2, 3], "river": [4, 5, 6]}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "first line"),
        (serialize_word2vec(VALID_VECTORS, "binary")[:-5], "1 entries early"),
        (serialize_word2vec(VALID_VECTORS, "binary") + b"more", "more entries"),
        (b"3 3\nmayor 1 2 3\n", "2 entries early"),
        (b"2 3\nriver 1 2 3\nmayor 1 2\n", "not 3 finite"),
        (b"2 3\nriver 1 2 3\nmayor 1 2 nan\n", "not 3 finite"),
        (b"1 99999999\n", "dimensions"),
        (b"1 3\nriver 1 2 3\n", "no vector for any word"),
    ],
)
def test_malformed_word2vec_error_names_problem(content, problem):
    Path("bad").write_bytes(content)
    with pytest.raises(salf.InputError, match=problem):
        read_word2vec(Path("bad"), {"mayor"})


@given(st.sampled_from(["text", "binary"]), st.integers(0, 50), st.binary(max_size=8))
def test_corrupt_word2vec_file_gives_finite_vectors_or_input_error(
    tmp_path_factory, file_format, index, noise
):
    content, path = (
        serialize_word2vec(VALID_VECTORS, file_format),
        tmp_path_factory.getbasetemp() / "damaged",
    )
    path.write_bytes(content[:index] + noise + content[index + 4 :])
    try:
        assert np.isfinite(read_word2vec(path, {"mayor"}).table).all()
    except salf.InputError as error:
        assert "detectors.disco.vectors" in str(error)


def compute_macro_f1(detector, **options):
    report = salf.detect(detector, create_cued_items(), quiet=True, **options).report
    (evaluation_set,) = report["cohorts"].values()
    return next(iter(evaluation_set["detectors"].values()))["clean"]["macro_f1"]


def test_saved_detector_does_not_need_word2vec_file():
    words = [*VOCABULARY["en"].split(), CUE["en"]]
    Path("w.bin").write_bytes(
        serialize_word2vec(dict(zip(words, np.eye(len(words)), strict=True)), "binary")
    )
    salf.train(
        "disco",
        create_cued_items(),
        out="saved",
        set={"detectors.disco.vectors": "w.bin"},
        quiet=True,
    )
    Path("w.bin").unlink()
    assert compute_macro_f1("./saved") > 0.9
    with pytest.raises(salf.InputError, match="is not a file"):
        compute_macro_f1("disco", set={"detectors.disco.vectors": "w.bin"})


def test_mufasa_head_learns_cue():
    settings = {"head": "mufasa", "pooling": "sum", "dimensions": 8}
    assert compute_macro_f1("disco", set={"detectors.disco": settings}) > 0.9


def test_default_head_does_not_import_torch():
    code = (
        "import sys, salf_async as salf; salf.explain('disco', 'demo', 'en-03', quiet=True); "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
