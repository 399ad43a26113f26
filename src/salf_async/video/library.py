"""AgentAug's two libraries: the informative captions, and the shots of all videos."""

import base64
import filecmp
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from anyio import to_thread

from salf_async.data.videos import Clip
from salf_async.errors import ItemFailedError
from salf_async.items import Item, Label
from salf_async.llm import chat
from salf_async.protocols import Context, Demand, Floats, Request
from salf_async.text.language import identify_item_language
from salf_async.text.tokens import split_words
from salf_async.video import decoding
from salf_async.video.clips import VideoFeatures

_MAX_DESCRIBED_SHOTS = 12  # per video; the longest shots are chosen
_EXPECTED_DESCRIBED_SHOTS = 8  # per video, since estimates precede shot detection
_FRAME_SIZE = 512  # pixels on the longer side
_MIN_CAPTION_WORDS = 3
_NON_PROSE_PATTERN = re.compile(r"https?://\S+|#[^\s#]+#?|@\S+")
_SHOT_TYPES = [
    *("footage", "photo", "surveillance", "text screenshot", "screen capture", "animation"),
    *("on-camera report", "interview"),
]
RATING_NAMES = ("quality", "newsworthiness", "impact")  # each from 1 to 5
_ANNOTATION_SCHEMA = chat.create_object_schema(
    description={"type": "string"},
    type={"type": "string", "enum": _SHOT_TYPES},
    **{name: {"type": "integer", "enum": [1, 2, 3, 4, 5]} for name in RATING_NAMES},
)


@dataclass(frozen=True)
class Shot:
    """One shot of a video.

    Attributes:
        clip: The frame range. Its `video` is the item's id, not a path.
        embedding: The mean frame embedding, with shape (width,).
        annotation: The vision model's description, shot type and ratings, if it gave any.
    """

    clip: Clip
    embedding: Floats
    annotation: dict[str, Any] | None = None

    @property
    def description(self) -> str:
        """The vision model's description, or an empty string."""
        return str(self.annotation["description"]) if self.annotation else ""


@dataclass(frozen=True)
class LibraryVideo:
    """A readable training video, with its shots in order."""

    item: Item
    shots: list[Shot]
    is_silent: bool

    @classmethod
    def from_features(cls, item: Item, features: VideoFeatures) -> "LibraryVideo":
        """Build the library entry of `item` from the `features` of its video file."""
        embeddings_by_clip = {
            clip: features.get_overlapping_segments(clip).look
            for clip in features.get_shot_clips(item.id)
        }
        shots = [Shot(clip, rows.mean(0, np.float32)) for clip, rows in embeddings_by_clip.items()]
        return cls(item, shots, features.is_silent)


def is_seed(item: Item) -> bool:
    """Return whether `item` is real and has enough words besides hashtags, mentions and links."""
    return (
        item.label is Label.REAL
        and len(split_words(_NON_PROSE_PATTERN.sub(" ", item.text))) >= _MIN_CAPTION_WORDS
    )


def find_duplicate_ids(items: Sequence[Item], held_out: Sequence[Item]) -> set[str]:
    """Return the ids of the `items` whose file has the same bytes as a file of `held_out`."""
    paths_by_size = defaultdict(list)
    for path in (Path(clip) for item in held_out for clip in item.clips):
        if path.is_file():
            paths_by_size[path.stat().st_size].append(path)
    return {
        item.id
        for item in items
        if (path := Path(item.clips[0])).is_file()
        and any(
            filecmp.cmp(path, other, shallow=False) for other in paths_by_size[path.stat().st_size]
        )
    }


def estimate_vision_usage(video_count: int) -> list[Demand]:
    """Estimate the calls of `describe_shots` for `video_count` videos."""
    call_count = _EXPECTED_DESCRIBED_SHOTS * video_count
    return [
        Demand(
            "vision", call_count, 700 * call_count, 80 * call_count, waits=_EXPECTED_DESCRIBED_SHOTS
        )
    ]


async def describe_shots(context: Context, video: LibraryVideo) -> LibraryVideo:
    """Return `video` with annotations of the middle frames of its longest shots."""

    async def annotate_shots() -> dict[str, Any]:
        spans = {str(shot.clip): (shot.clip.first, shot.clip.last or 0) for shot in video.shots}
        longest_names = sorted(spans, key=lambda name: spans[name][0] - spans[name][1])[
            :_MAX_DESCRIBED_SHOTS
        ]
        middle_frames = {
            name: sum(span) // 2 for name, span in spans.items() if name in longest_names
        }
        images = await to_thread.run_sync(
            _read_jpegs, video.item.clips[0], list(middle_frames.values())
        )
        language = identify_item_language(video.item)
        prompt = chat.fill_prompt(context, "video_describe", language)
        prompt = chat.add_language_instruction(context, prompt, language)
        return {
            name: await _request_annotation(context, name, prompt, image, language)
            for name, image in zip(middle_frames, images, strict=False)
        }

    # Memoized, so that a resumed run does not decode the video again.
    annotations = await context.remembered(f"described/{video.item.id}", annotate_shots)
    return replace(
        video,
        shots=[replace(shot, annotation=annotations.get(str(shot.clip))) for shot in video.shots],
    )


def _read_jpegs(path: str, frame_indices: list[int]) -> list[bytes]:
    try:
        return list(
            map(
                decoding.encode_jpeg,
                decoding.iter_frames(path, frame_indices, _FRAME_SIZE, square=False),
            )
        )
    except decoding.UnreadableVideoError:
        return []


async def _request_annotation(
    context: Context, clip_name: str, prompt: str, image: bytes, language: str
) -> Any:
    url = "data:image/jpeg;base64," + base64.b64encode(image).decode()
    content = [{"type": "text", "text": prompt}, {"type": "image_url", "image_url": {"url": url}}]
    max_tokens = chat.scale_max_tokens(300, language)
    request = Request([{"role": "user", "content": content}], max_tokens, _ANNOTATION_SCHEMA)
    try:
        return await context.ask("vision", f"describe/{clip_name}", request, _parse_annotation)
    except ItemFailedError:
        return None


def _parse_annotation(reply: str) -> dict[str, Any]:
    fields = chat.parse_json_object(
        reply, description=str, type=str, **dict.fromkeys(RATING_NAMES, int)
    )
    if not all(1 <= fields[name] <= 5 for name in RATING_NAMES):
        raise ValueError(f"each of {', '.join(RATING_NAMES)} must be from 1 to 5")
    return {name: fields[name] for name in _ANNOTATION_SCHEMA["required"]}
