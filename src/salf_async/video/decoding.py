"""Decoding of frames and audio from video files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]
THUMBNAIL_SIZE = 32  # pixels per side
SAMPLE_RATE = 16_000
MAX_DURATION_SECONDS = 3600
_MAX_FRAME_COUNT = 60 * MAX_DURATION_SECONDS
_MAX_CACHED_FRAMES = 1200  # five minutes at four frames per second
# FFmpeg detects the format from the content, and a playlist would open other files and URLs.
_FFMPEG_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,flv,mpeg,mpegts,asf",
    "protocol_whitelist": "file",
}
_TOO_LONG_REASON = f"it is longer than {MAX_DURATION_SECONDS // 60} minutes"


class UnreadableVideoError(Exception):
    """A video cannot be used. The message is a clause that is stored as the reason."""


@dataclass(frozen=True)
class DecodedVideo:
    """The result of one decoding pass over a video.

    Attributes:
        path: The video file.
        frame_rate: Frames per second.
        thumbnails: All frames in RGB, with shape (frames, `THUMBNAIL_SIZE`, `THUMBNAIL_SIZE`, 3).
        frame_size: The side of the larger, square frames, in pixels.
        cached_frames: Some larger frames by index, which spare a short video a second pass.
    """

    path: str
    frame_rate: float
    thumbnails: Pixels
    frame_size: int
    cached_frames: dict[int, Pixels]

    def iter_middle_frames(self, bounds: Sequence[int]) -> Iterator[Pixels]:
        """Yield a square frame near the middle of each interval between frame indices `bounds`."""
        cached, indices = self.cached_frames, []
        for start, end in pairwise(bounds):
            candidates = [i for i in range(start, end) if i in cached] or range(start, end)
            indices.append(candidates[len(candidates) // 2])
        uncached_indices = [index for index in indices if index not in cached]
        decoded_frames = iter_frames(self.path, uncached_indices, self.frame_size, square=True)
        return (cached[index] if index in cached else next(decoded_frames) for index in indices)


def decode_video(path: str, frame_size: int) -> DecodedVideo:
    """Decode all frames of `path`, and cache some at `frame_size` pixels per side.

    Raises:
        UnreadableVideoError: The file is corrupt, has no frames, or is too long.
    """
    with _open_container(path) as container:
        if (container.duration or 0) > MAX_DURATION_SECONDS * av.time_base:
            raise UnreadableVideoError(_TOO_LONG_REASON)
        stream = _get_video_stream(container)
        frame_rate = float(stream.average_rate or stream.guessed_rate or 25)
        stride = max(2, round(frame_rate / 4))
        thumbnail_scaler, frame_scaler = (av.video.reformatter.VideoReformatter() for _ in range(2))
        thumbnail_bytes, cached_frames = bytearray(), {}
        for index, frame in enumerate(container.decode(stream)):
            if index == _MAX_FRAME_COUNT:
                raise UnreadableVideoError(_TOO_LONG_REASON)
            thumbnail_bytes += _resize_frame(
                thumbnail_scaler, frame, THUMBNAIL_SIZE, THUMBNAIL_SIZE
            ).tobytes()
            if index % stride == 0 and index < stride * _MAX_CACHED_FRAMES:
                cached_frames[index] = _resize_frame(frame_scaler, frame, frame_size, frame_size)
    if not thumbnail_bytes:
        raise UnreadableVideoError("it has no frames")
    thumbnails = np.frombuffer(thumbnail_bytes, np.uint8).reshape(
        -1, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3
    )
    return DecodedVideo(path, frame_rate, thumbnails, frame_size, cached_frames)


def iter_frames(
    path: str, frame_indices: Sequence[int], frame_size: int, *, square: bool
) -> Iterator[Pixels]:
    """Yield selected frames of a video, upright and in RGB, with shape (height, width, 3).

    Args:
        path: The video file.
        frame_indices: The frames to yield, in ascending order.
        frame_size: The length of the longer side, in pixels.
        square: Whether to stretch the shorter side to `frame_size` too.

    Raises:
        UnreadableVideoError: The file is corrupt, or ends before the last of `frame_indices`.
    """
    requested_indices = set(frame_indices)
    with _open_container(path) as container:
        scaler = av.video.reformatter.VideoReformatter()
        # Frames are counted, because a seek uses timestamps and may reach an adjacent frame.
        for index, frame in enumerate(container.decode(_get_video_stream(container))):
            if index in requested_indices:
                longer_side = max(frame.width, frame.height)
                size = (
                    max(2, frame_size * side // longer_side // 2 * 2)
                    for side in (frame.width, frame.height)
                )
                yield _resize_frame(scaler, frame, *((frame_size, frame_size) if square else size))
            if index == frame_indices[-1]:
                return
    raise UnreadableVideoError("it changed while it was being read")


def decode_audio(path: str) -> NDArray[np.float32]:
    """Return the mono samples of `path` at `SAMPLE_RATE`, in [-1, 1], from the first frame on.

    The array is empty if the audio is missing or corrupt.
    """
    try:
        with _open_container(path) as container:
            if not container.streams.audio:
                return np.zeros(0, np.float32)
            video_stream, audio_stream = _get_video_stream(container), container.streams.audio[0]
            delay = round(
                (_get_start_time(audio_stream) - _get_start_time(video_stream)) * SAMPLE_RATE
            )
            max_samples = MAX_DURATION_SECONDS * SAMPLE_RATE
            samples = bytearray(4 * min(max(delay, 0), max_samples))
            resampler = av.AudioResampler("flt", "mono", SAMPLE_RATE)
            for frame in container.decode(audio_stream):
                for chunk in resampler.resample(frame):
                    samples += chunk.to_ndarray().tobytes()
                if len(samples) > 4 * max_samples:
                    break
    except UnreadableVideoError:
        return np.zeros(0, np.float32)
    return np.nan_to_num(np.frombuffer(samples, np.float32)[max(-delay, 0) :]).clip(-1, 1)


def encode_jpeg(pixels: Pixels) -> bytes:
    """Encode RGB `pixels`, with shape (height, width, 3), as a JPEG file."""
    codec = av.CodecContext.create("mjpeg", "w")
    codec.height, codec.width = pixels.shape[:2]
    codec.pix_fmt, codec.time_base, codec.thread_count = "yuvj420p", Fraction(1), 1
    codec.qmin = codec.qmax = 5
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")
    return b"".join(map(bytes, [*codec.encode(frame), *codec.encode(None)]))


@contextmanager
def _open_container(path: str) -> Iterator[Any]:
    try:
        with av.open(
            f"file:{path}", options=_FFMPEG_OPTIONS, metadata_errors="ignore"
        ) as container:
            yield container
    except (av.FFmpegError, ValueError) as error:
        detail = getattr(error, "strerror", None) or error
        raise UnreadableVideoError(f"it is damaged or is no video ({detail})") from None


def _get_video_stream(container: Any) -> Any:
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None:
        raise UnreadableVideoError("it has no picture in a known format")
    stream.thread_type = "AUTO"
    return stream


def _get_start_time(stream: Any) -> float:
    return float((stream.start_time or 0) * (stream.time_base or 0))


def _resize_frame(scaler: Any, frame: Any, width: int, height: int) -> Pixels:
    resized = scaler.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
    pixels: Pixels = resized.to_ndarray()
    # Phones store portrait video sideways, with the rotation in its metadata.
    return np.rot90(pixels, round(float(frame.rotation) / 90))
