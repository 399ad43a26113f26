"""The visual, audio and motion features of videos, extracted once and cached on disk."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy
import torch
from anyio import to_thread
from numpy.typing import NDArray

from salf_async.data.videos import Clip, fingerprint_file
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.neural.hardware import get_device
from salf_async.neural.pretrained import load_pretrained_model
from salf_async.neural.vector_cache import VectorCache
from salf_async.protocols import Context
from salf_async.video import decoding, shots

_CACHE_VERSION = 3  # of the output of `_extract_file_features`
_FRAME_SIZE = 224
# ImageNet's normalisation, which DINOv2 expects.
_PIXEL_MEAN = (0.485, 0.456, 0.406)
_PIXEL_STD = (0.229, 0.224, 0.225)
HalfFloats = NDArray[np.float16]


class SegmentFeatures(NamedTuple):
    """The features of segments of a few seconds each. The field names are stored keys.

    Attributes:
        look: The embedding of a middle frame, with shape (segments, width).
        sound: Shape (segments, `AUDIO_FEATURE_COUNT`).
        motion: Shape (segments, `MOTION_FEATURE_COUNT`).
    """

    look: HalfFloats
    sound: HalfFloats
    motion: HalfFloats


@dataclass(frozen=True)
class VideoFeatures:
    """The shots and segments of one video file.

    Attributes:
        shot_bounds: The first frame index of each shot, followed by the frame count.
        segment_bounds: The first frame index of each segment, followed by the frame count.
        segments: The features of the segments.
    """

    shot_bounds: NDArray[np.int64]
    segment_bounds: NDArray[np.int64]
    segments: SegmentFeatures

    @property
    def is_silent(self) -> bool:
        """Whether no segment has audible sound."""
        return not self.segments.sound.any()

    def get_shot_clips(self, video_id: str) -> list[Clip]:
        """Return a clip of `video_id` for each shot."""
        return [
            Clip(video_id, start, end - 1) for start, end in pairwise(self.shot_bounds.tolist())
        ]

    def get_overlapping_segments(self, clip: Clip) -> SegmentFeatures:
        """Return the segments that overlap `clip`, which may be any range of frames."""
        last = self.segment_bounds[-1] if clip.last is None else clip.last
        overlaps = (self.segment_bounds[:-1] <= last) & (self.segment_bounds[1:] > clip.first)
        return SegmentFeatures(*(array[overlaps] for array in self.segments))


@dataclass(frozen=True)
class FrameEncoder:
    """A reference to a frozen vision transformer. It can be pickled, or stored as JSON.

    Attributes:
        name: The pretrained model's name or path.
        weights: The digest of its weights.
    """

    name: str
    weights: str

    @classmethod
    async def load(cls, name: str) -> Self:
        """Load the model `name`, or raise `InputError` if it is not a vision transformer."""
        network, weights = await to_thread.run_sync(load_pretrained_model, name)
        if network.main_input_name != "pixel_values" or not hasattr(network.config, "patch_size"):
            raise InputError(
                f"detectors.video.frame_encoder is '{name}', which is not a vision transformer. "
                "Set it to a DINOv2 model, such as facebook/dinov2-small."
            )
        return cls(name, weights)

    async def extract_features(
        self, context: Context, paths: Iterable[str]
    ) -> dict[str, VideoFeatures | str]:
        """Return the features of each file in `paths`, or the reason why it is unreadable.

        Raises:
            InputError: The model's weights no longer have the digest `weights`.
        """
        cache = VectorCache.from_directory(context.cache_directory, "video.sqlite")
        results: dict[str, VideoFeatures | str] = {}
        missing_keys: dict[str, bytes] = {}

        def read_cache(path: str) -> None:
            try:
                key = compute_digest(
                    _CACHE_VERSION, self.weights, path, fingerprint_file(path)
                ).encode()
            except OSError as error:
                results[path] = f"it cannot be opened ({error.strerror})"
                return
            if cached := cache.get_many([key]).get(key):
                results[path] = _deserialize_features(cached)
            else:
                missing_keys[path] = key

        await to_thread.run_sync(lambda: [*map(read_cache, dict.fromkeys(paths))])
        if not missing_keys:
            return results
        with context.track_progress("Reading videos", len(missing_keys)) as advance:
            async for path, value in context.batches(
                partial(_extract_file_features, self), missing_keys
            ):
                if isinstance(value, bytes):
                    await to_thread.run_sync(cache.put_many, {missing_keys[path]: value})
                results[path] = _deserialize_features(value) if isinstance(value, bytes) else value
                advance(1)
        return results


def concatenate_clips(
    clips: Sequence[str], features_by_path: Mapping[str, VideoFeatures | str]
) -> SegmentFeatures | str:
    """Return the segments of `clips` in order, or the reason why they are unavailable.

    Args:
        clips: An item's clips, in the notation of `Clip.parse`.
        features_by_path: The result of `FrameEncoder.extract_features` for their files.
    """
    clip_segments = []
    for clip in map(Clip.from_reference, clips):
        features = features_by_path[clip.video]
        if isinstance(features, str):
            return f"{clip.video}: {features}"
        if clip.first >= features.segment_bounds[-1]:
            return f"{clip.video}: it has no frame {clip.first}"
        clip_segments.append(features.get_overlapping_segments(clip))
    return (
        SegmentFeatures(*map(np.concatenate, zip(*clip_segments, strict=True)))
        if clip_segments
        else "it has no video"
    )


def _extract_file_features(encoder: FrameEncoder, path: str) -> tuple[str, bytes | str]:
    """Return `path` with its serialized features, or with the reason why it is unreadable."""
    network, weights = load_pretrained_model(encoder.name)
    if weights != encoder.weights:
        raise InputError(
            f"The weights of {encoder.name} differ from those that this detector was trained on. "
            "Restore them, or retrain the detector."
        )
    try:
        video = decoding.decode_video(path, _FRAME_SIZE)
        thumbnails, frame_rate = video.thumbnails, video.frame_rate
        shot_starts = shots.detect_shot_starts(thumbnails, frame_rate)
        bounds = np.append(
            shots.compute_segment_starts(shot_starts, len(thumbnails), frame_rate), len(thumbnails)
        )
        frames = video.iter_middle_frames(bounds.tolist())
        embeddings = [
            _embed_frames(network, batch) for batch in iter(lambda: list(islice(frames, 16)), [])
        ]
    except decoding.UnreadableVideoError as error:
        return path, str(error)
    samples = decoding.decode_audio(path)
    sample_bounds = (bounds / frame_rate * decoding.SAMPLE_RATE).astype(np.int64)
    segments = {
        "look": np.concatenate(embeddings),
        "sound": [
            shots.compute_audio_features(samples[start:end])
            for start, end in pairwise(sample_bounds)
        ],
        "motion": [
            shots.compute_motion_features(thumbnails[start:end], frame_rate)
            for start, end in pairwise(bounds)
        ],
    }
    arrays = {name: np.array(rows, np.float16) for name, rows in segments.items()}
    return path, safetensors.numpy.save(
        {"shots": np.append(shot_starts, len(thumbnails)), "bounds": bounds, **arrays}
    )


@torch.inference_mode()
def _embed_frames(network: Any, frames: list[decoding.Pixels]) -> NDArray[np.float32]:
    pixels = torch.tensor((np.stack(frames) / 255 - _PIXEL_MEAN) / _PIXEL_STD).permute(0, 3, 1, 2)
    output = network(pixels.to(network.dtype).to(get_device()), output_hidden_states=True)
    # The last layer encodes the content, but has lost the colour and texture of the early layers.
    early_features = output.hidden_states[len(output.hidden_states) // 4][:, 1:].float().mean(1)
    features = torch.stack([output.last_hidden_state[:, 0].float(), early_features], 1)
    return np.asarray(torch.nn.functional.layer_norm(features, features.shape[2:]).flatten(1).cpu())


def _deserialize_features(value: bytes) -> VideoFeatures:
    arrays = safetensors.numpy.load(value)
    return VideoFeatures(arrays.pop("shots"), arrays.pop("bounds"), SegmentFeatures(**arrays))
