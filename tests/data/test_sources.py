import hashlib
import json
import pickle
import sys
import threading
import types
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from salf_async.data import weibo21
from salf_async.errors import InputError
from salf_async.items import get_prompt_language
from tests.helpers.rows import ROWS, format_csv, format_jsonl, get_labels, load_source, save_file


def format_titles(*texts):
    return format_csv([{"id": number, "title": text} for number, text in enumerate(texts)])


@pytest.mark.parametrize(
    ("fake", "real"),
    [
        ("Fake.csv", "True.csv"),
        ("gossipcop_fake.csv", "gossipcop_real.csv"),
        ("05/NewsFakeCOVID-19.csv", "05/NewsRealCOVID-19.csv"),
        ("fake-news/fake/a.csv", "fake-news/not_fake/a.csv"),
    ],
)
def test_labels_are_inferred_from_paths(fake, real):
    save_file(f"set/{fake}", format_titles("Hoax"))
    save_file(f"set/{real}", format_titles("Fact"))
    items = load_source("set").items
    assert {item.text: item.label for item in items} == {"Hoax": 1, "Fact": 0}
    assert len({item.id for item in items}) == 2
    assert get_labels(load_source(f"set/{fake}")) == [None if "/a." in fake else "fake"]


@pytest.mark.parametrize("name", ["fake_news.csv", "real_or_fake.csv", "fakenews.csv"])
def test_topic_word_in_a_file_name_is_not_a_label(name):
    assert get_labels(load_source(save_file(name, format_titles("Story")))) == [None]


def test_file_name_that_contradicts_the_label_column_is_rejected():
    with pytest.raises(InputError, match=r"says real.*--fake-label"):
        load_source(save_file("True.csv", "text,label\nFact,1\n"))


def test_splits_are_inferred_from_names_and_other_files_are_skipped():
    for name in ("train", "val", "test"):
        save_file(f"data/gossipcop/{name}.json", json.dumps([{"content": name, "label": 1}]))
    save_file("data/gossipcop/submit.csv", "id,label\n1,0\n")
    save_file("data/gossipcop/dataset-metadata.json", '{"title": "Our data"}')
    save_file("data/gossipcop/._train.json", b"\xff")
    dataset = load_source("gossipcop")
    assert {item.id: item.split for item in dataset.items} == {
        "train-1": "train",
        "val-1": "valid",
        "test-1": "test",
    }
    assert any("submit.csv" in note for note in dataset.notes)


def test_single_test_or_validation_file_is_all_test_data():
    rows = [{"text": f"story {n}", "label": n % 2} for n in range(20)]
    for name in ("test.jsonl", "val.jsonl"):
        assert len(load_source(save_file(name, format_jsonl(rows))).get_split("test")) == 20
    assert len(load_source("test.jsonl", split_column="none").get_split("test")) == 4


def test_fakenewsnet_crawl_yields_articles_and_not_tweets():
    for label, key in [("fake", "gossipcop-1"), ("real", "gossipcop-2")]:
        article = {"title": key, "text": "Body", "authors": [], "meta_data": {"a": 1}}
        save_file(f"crawl/{label}/{key}/news content.json", json.dumps(article))
        save_file(f"crawl/{label}/{key}/tweets/9.json", '{"text": "A tweet"}')
    assert [(item.id, item.label) for item in load_source("crawl").items] == [
        ("gossipcop-1", 1),
        ("gossipcop-2", 0),
    ]


def test_dataset_names_resolve_in_the_data_directory():
    save_file("data/harbour.csv", format_csv(ROWS))
    assert len(load_source("harbour").items) == 4
    Path("empty").mkdir()
    for name, message in [
        ("harbor", "Did you mean 'harbour'"),
        ("gossipcop", "gossipcop_fake.csv"),
        ("empty", "holds no CSV"),
        ("", "empty"),
        ("x" * 5000, "no file or directory"),
    ]:
        with pytest.raises(InputError, match=message):
            load_source(name)


def test_demo_is_balanced_and_ignores_column_flags():
    dataset = load_source("demo", text_column="body")
    counts = Counter(
        (get_prompt_language(item.text), item.split, item.label) for item in dataset.items
    )
    assert all(counts[lang, split, 1 - label] == n for (lang, split, label), n in counts.items())
    assert len(counts) == 12 and not dataset.notes


@pytest.fixture
def pickle_frame(monkeypatch):
    """Pickle columns as pandas does, before or from version 1.3, without pandas."""

    def create_class(module, name):
        parts = module.split(".")
        for path in (".".join(parts[: n + 1]) for n in range(len(parts))):
            monkeypatch.setitem(sys.modules, path, types.ModuleType(path))
        classes[module, name] = cls = type(name, (), {"__module__": module})
        return cls

    class PickledCall:
        def __init__(self, *reduced):
            self.reduced = reduced

        def __reduce__(self):
            return self.reduced

    classes = {}
    data_frame = create_class("pandas.core.frame", "DataFrame")
    manager = create_class("pandas.core.internals.managers", "BlockManager")
    block = create_class("pandas._libs.internals", "_unpickle_block")
    index = create_class("pandas.core.indexes.base", "Index")
    new_index = create_class("pandas.core.indexes.base", "_new_Index")
    for (module, name), cls in classes.items():
        setattr(sys.modules[module], name, cls)

    def dump_columns(contents, labels, categories, is_pandas_1_3=False):
        names = np.array(["content", "label", "category"], object)
        axes = [PickledCall(new_index, (index, {"data": names})), None]
        blocks = [
            (np.array([contents, categories], object), np.array([0, 2])),
            (np.array([labels]), slice(1, 2, 1)),
        ]
        legacy_state = {
            "axes": axes,
            "blocks": [{"values": values, "mgr_locs": placement} for values, placement in blocks],
        }
        manager_call = PickledCall(manager, (), (axes, [], [], {"0.14.1": legacy_state}))
        if is_pandas_1_3:
            manager_call = PickledCall(
                manager, (tuple(PickledCall(block, (*arguments, 2)) for arguments in blocks), axes)
            )
        return pickle.dumps(
            PickledCall(data_frame, (), {"_mgr": manager_call}), 5 if is_pandas_1_3 else 3
        )

    return dump_columns


@pytest.mark.parametrize("is_pandas_1_3", [False, True])
def test_pickled_dataframe_is_read_in_both_layouts(pickle_frame, is_pandas_1_3):
    content = pickle_frame(
        ["柳汀", "青禾", "澜州"], [1, 0, 1], ["科技", "政治", "无法确定"], is_pandas_1_3
    )
    dataset = load_source(save_file("a.pkl", content))
    assert [(item.text, item.label, item.domain) for item in dataset.items] == [
        ("柳汀", 1, "科技"),
        ("青禾", 0, "政治"),
    ]
    assert dataset.skipped == {"category 无法确定 (undetermined)": 1}


@pytest.fixture
def download_server(pickle_frame, monkeypatch):
    """Serve three synthetic files on loopback as the download host."""
    files = {name: pickle_frame([name], [1], ["科技"]) for name in weibo21.SHA256}
    for name, content in files.items():
        save_file(f"host/{name}", content)
    handler = partial(SimpleHTTPRequestHandler, directory="host")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(weibo21, "DOWNLOAD_URL", f"http://127.0.0.1:{server.server_port}/")
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        monkeypatch.setattr(weibo21, "SHA256", checksums)
        yield
        server.shutdown()


def test_weibo21_is_downloaded_once_with_its_terms(download_server, capsys):
    assert {item.split for item in load_source("weibo21").items} == {"train", "valid", "test"}
    assert "research only" in capsys.readouterr().err
    assert len(load_source("weibo21").items) == 3
    assert not capsys.readouterr().err


@pytest.mark.parametrize("corrupt_file", [Path.unlink, lambda path: path.write_text("other")])
def test_failed_download_error_lists_files_and_directory(download_server, corrupt_file):
    corrupt_file(Path("host/val.pkl"))
    with pytest.raises(InputError, match=r"train.pkl, val.pkl, test.pkl .* in data.weibo21"):
        load_source("weibo21")
    assert [path.name for path in Path("data/weibo21").iterdir()] == ["train.pkl"]


def test_existing_weibo21_edition_prevents_the_download(download_server):
    save_file("data/weibo21/fake_release_all.json", format_jsonl(ROWS))
    assert len(load_source("weibo21").items) == 4


def test_requested_label_column_may_be_absent_from_one_file():
    save_file("set/train.csv", "text,y\nHoax,1\n")
    save_file("set/test.csv", "text\nUnknown\n")
    assert get_labels(load_source("set", label_column="y")) == [None, "fake"]
