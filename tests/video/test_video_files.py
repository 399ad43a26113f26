import itertools
from pathlib import Path

import av
import numpy as np
import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salf_async.data import load_dataset, read_rewrites
from salf_async.data.videos import Clip
from salf_async.errors import InputError
from salf_async.items import Label, Split
from salf_async.settings import Settings
from salf_async.video import decoding, shots
from tests.helpers.filming import COLOURS, FRAME_RATE, make_shot, write_video

RED, GREEN, BLUE, _ = COLOURS.values()


def write_and_load(files):
    for name, content in files.items():
        path = Path("videos", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = content if isinstance(content, list) else ()
        path.write_bytes(b"\n".join(map(orjson.dumps, lines)) if lines else content.encode())
    return load_dataset("videos", Settings())


def detect_cuts(frames):
    write_video("a.mp4", frames)
    video = decoding.decode_video("a.mp4", 16)
    return shots.detect_shot_starts(video.thumbnails, video.frame_rate).tolist()


@given(st.text(min_size=1), st.integers(0, 10**6), st.integers(0, 10**6))
def test_clip_reference_round_trips_when_name_contains_a_range(name, first, last):
    clip = Clip(f"{name}_S1_E2", first, last)
    assert Clip.from_reference(str(clip)) == clip


def test_directories_give_labels_and_sidecar_files_give_captions():
    data = write_and_load(
        {
            "fake/1.mp4": "",
            "fake/1.txt": "A tram flies",
            "real/1.MOV": "",
            "real/1.json": [{"title": "A tram stops", "ocr": "Line 4"}],
            "test/real/the fake moon.webm": "",
            "test/real/the fake moon.txt": "A paper moon rises",
            "real/bare.mp4": "",
        }
    )
    assert {item.id: (item.text, item.label) for item in data.items} == {
        "fake/1.mp4": ("A tram flies", Label.FAKE),
        "real/1.MOV": ("A tram stops\nLine 4", Label.REAL),
        "the fake moon": ("A paper moon rises", Label.REAL),
    }
    assert [item.id for item in data.get_split("test")] == ["the fake moon"]
    assert all(Path(item.clips[0]).is_file() for item in data.items)
    assert data.skipped == {"video with no caption": 1}


def test_fakesv_metadata_and_split_lists_are_read():
    labels = {"007": "假", "b": "真", "c": "辟谣", "absent": "真"}
    rows = [
        {
            "video_id": key,
            "title": f"青石镇{key}",
            "ocr": "字幕",
            "annotation": label,
            "keywords": "桥",
        }
        for key, label in labels.items()
    ]
    videos = {f"videos/{key}.mp4": "" for key in ("007", "b", "c")}
    data = write_and_load({"data.json": rows, "vid_time3_test.txt": "007\r\n", **videos})
    fake, real = data.items
    assert (fake.id, fake.text, fake.label) == ("007", "青石镇007\n字幕", Label.FAKE)
    assert (fake.split, real.label, real.extras["event"]) == (Split.TEST, Label.REAL, "桥")
    assert data.skipped == {"no video file": 1, "debunks a fake (neither class)": 1}


def test_metadata_tables_are_joined_and_synthetic_rows_ignored():
    files = {"a.mp4": "", "captions.csv": "file,caption\na.mp4,A kite lands\n"}
    files |= {"labels.csv": "id,label\na,fake\n"}
    before = write_and_load(files)
    assert [(item.text, item.label) for item in before.items] == [("A kite lands", Label.FAKE)]
    generated_rows = [{"id": "a", "title": "Another", "synthetic": True}]
    assert write_and_load({"a-scores.jsonl": generated_rows}).identity == before.identity
    assert write_and_load({"a.mp4": "another film"}).identity != before.identity


def test_row_id_is_not_matched_to_a_video_file_name():
    data = write_and_load(
        {"1.mp4": "", "all.csv": "id,file,title,label\n1,9.mp4,Gone,fake\n2,1.mp4,Here,real"}
    )
    assert [(item.id, item.text) for item in data.items] == [("1", "Here")]


def test_text_dataset_loads_despite_an_unrelated_video():
    data = write_and_load({"news.csv": "text,label\nA kite lands,real\n", "talk.mp4": ""})
    assert [(item.text, item.clips) for item in data.items] == [("A kite lands", ())]


def test_missing_captions_raise_input_error_with_remedy():
    with pytest.raises(InputError, match=r"NAME\.txt"):
        write_and_load({"fake/a.mp4": "", "real/b.mp4": ""})


@pytest.mark.parametrize(
    ("clip", "expected_error"),
    [("b_S2_E5", ""), ("c_S0_E5", "mixes splits"), ("z_S0_E5", "no clip"), ("b_S5_E2", "no clip")],
)
def test_imported_record_keeps_its_label_and_needs_clips_from_its_split(clip, expected_error):
    names = ["train/real/a", "train/real/b", "test/real/c"]
    data = write_and_load(
        {f"{name}.{extension}": name for name in names for extension in ("mp4", "txt")}
    )
    row = {"parent_id": "a", "probe": "p", "text": "t", "label": "假", "visual_materials": [clip]}
    Path("records.jsonl").write_bytes(orjson.dumps(row))
    if expected_error:
        with pytest.raises(InputError, match=expected_error):
            read_rewrites("records.jsonl", data)
        return
    (item,) = read_rewrites("records.jsonl", data)
    assert (item.label, item.origin.parents) == (Label.FAKE, ("a", "b"))
    assert Clip.from_reference(item.clips[0]) == (
        str(Path("videos/train/real/b.mp4").resolve()),
        2,
        5,
    )


def test_cuts_are_detected_at_the_exact_frame():
    frames = np.concatenate([make_shot(RED, 9), make_shot(GREEN, 3), make_shot(BLUE, 14)])
    assert detect_cuts(frames) == [0, 9, 12]


def test_flash_pan_and_single_frame_produce_no_cut():
    flash = make_shot(BLUE, 20)
    flash[10] = 255
    assert detect_cuts(flash) == [0]
    scene = np.random.default_rng(0).integers(256, size=(6, 30, 3), dtype=np.uint8)
    scene = scene.repeat(8, 0).repeat(8, 1)
    pan = np.array([scene[:, left : left + 48] for left in range(0, 60, 2)])
    assert detect_cuts(pan) == detect_cuts(pan.repeat(2, axis=0)) == [0]
    assert detect_cuts(np.concatenate([pan, make_shot(RED)])) == [0, len(pan)]
    assert detect_cuts(make_shot(RED, 1)) == [0]


def test_segments_respect_shot_bounds_and_maximum_count():
    starts = shots.compute_segment_starts(np.array([0, 45]), 105, FRAME_RATE)
    assert starts.tolist() == [0, 22, 45, 65, 85]
    assert len(shots.compute_segment_starts(np.array([0]), 30_000, FRAME_RATE)) == 32


def test_features_encode_motion_direction_and_audio_pitch():
    horizontal_flow = slice(16, 32)
    rightwards = make_shot(BLUE, frame_size=32)
    assert shots.compute_motion_features(rightwards, FRAME_RATE)[horizontal_flow].sum() > 1
    assert shots.compute_motion_features(rightwards[::-1], FRAME_RATE)[horizontal_flow].sum() < -1
    bands = []
    for tone in (200, 1000, 4000):
        write_video("a.mp4", make_shot(RED), tone)
        bands.append(shots.compute_audio_features(decoding.decode_audio("a.mp4"))[:32].argmax())
    assert all(low < high for low, high in itertools.pairwise(bands))
    write_video("a.mp4", make_shot(RED))
    assert not shots.compute_audio_features(decoding.decode_audio("a.mp4")).any()


@pytest.mark.parametrize(
    ("name", "codec"), [("a:b.mov", "libx264"), ("片.webm", "libvpx"), ("a.avi", "mpeg4")]
)
def test_iter_frames_yields_the_requested_frames(name, codec, tmp_path):
    path = str(tmp_path / name)
    write_video(path, np.concatenate([make_shot(RED, 5), make_shot(BLUE, 5)]), codec=codec)
    frames = list(decoding.iter_frames(path, [4, 5], 64, square=False))
    assert [frame[0, 0].argmax() for frame in frames] == [0, 2]
    Path("a.jpg").write_bytes(decoding.encode_jpeg(frames[1]))
    with av.open("a.jpg") as container:
        assert np.allclose(next(container.decode()).to_ndarray(format="rgb24")[0, 0], BLUE, atol=10)


@pytest.mark.parametrize("cache_size", [1, 2, 100])
def test_each_segment_gets_its_own_frame_at_any_cache_size(cache_size, monkeypatch):
    monkeypatch.setattr(decoding, "_MAX_CACHED_FRAMES", cache_size)
    write_video(
        "a.mp4",
        np.concatenate(
            [make_shot(RED, 3), make_shot(GREEN, 1), make_shot(BLUE, 9), make_shot(RED, 4)]
        ),
    )
    frames = decoding.decode_video("a.mp4", 48).iter_middle_frames([0, 3, 4, 13, 17])
    assert [frame[0, 0].argmax() for frame in frames] == [0, 1, 2, 0]


def test_rotation_metadata_is_applied():
    frames = np.zeros((3, 32, 64, 3), np.uint8)
    frames[:, :, 32:] = 255
    write_video("a.mp4", frames, rotation=90)  # anticlockwise, so the right half goes to the top
    (frame,) = decoding.iter_frames("a.mp4", [1], 64, square=False)
    assert frame.shape == (64, 32, 3)
    assert frame[:20].min() > 200 > 50 > frame[-20:].max()


def test_unusable_video_raises_error_with_reason():
    write_video("good.mp4", make_shot(RED, 30))
    valid_bytes = Path("good.mp4").read_bytes()
    playlist = b"ffconcat version 1.0\nfile good.mp4\n"
    for content in (b"", b"<html>", valid_bytes[: len(valid_bytes) // 2], playlist):
        Path("a.mp4").write_bytes(content)
        with pytest.raises(decoding.UnreadableVideoError, match="damaged or is no video"):
            decoding.decode_video("a.mp4", 16)
    write_video("long.mp4", make_shot(RED, 3700, frame_size=16), rate=1)
    with pytest.raises(decoding.UnreadableVideoError, match="longer than 60 minutes"):
        decoding.decode_video("long.mp4", 16)
