import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from salf_async.storage.results import RecordStore

TEXTS = st.lists(st.text() | st.just("a\u2028b\n"), min_size=1, max_size=6)


def write_store(directory, texts):
    store = RecordStore(Path(directory, "log.jsonl"))
    for index, text in enumerate(texts):
        store.add_record(str(index), {"text": text})
    store.log.close()
    return store.log.path


@given(TEXTS, st.data())
def test_truncated_log_keeps_complete_lines_and_accepts_appends(texts, data):
    with tempfile.TemporaryDirectory() as directory:
        path, corrupt_lines = write_store(directory, texts), []
        truncated = path.read_bytes()[: data.draw(st.integers(0, path.stat().st_size))]
        path.write_bytes(truncated)
        store = RecordStore(path, lambda *location: corrupt_lines.append(location))
        assert [str(index) in store for index in range(len(texts))] == [
            index < truncated.count(b"\n") for index in range(len(texts))
        ]
        store.log.close()
        store = RecordStore(
            write_store(directory, texts), lambda *location: corrupt_lines.append(location)
        )
        assert [store.get_record(str(index))["text"] for index in range(len(texts))] == texts
        assert not corrupt_lines
        store.log.close()


@given(TEXTS, st.data())
def test_corrupt_byte_loses_and_reports_only_its_line(texts, data):
    with tempfile.TemporaryDirectory() as directory:
        path, corrupt_lines = write_store(directory, texts), []
        content = bytearray(path.read_bytes())
        offset = data.draw(
            st.sampled_from([index for index, byte in enumerate(content) if byte != 10])
        )
        content[offset] = ord("#") if content[offset] != ord("#") else ord("!")
        path.write_bytes(content)
        store = RecordStore(path, lambda _, line: corrupt_lines.append(line))
        line_index = content[:offset].count(b"\n")
        assert corrupt_lines == [line_index + 1]
        assert [index for index in range(len(texts)) if str(index) not in store] == [line_index]
        store.log.close()
