"""Shot detection, and the motion and audio features that need no model."""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from salf_async.protocols import Floats
from salf_async.video.decoding import SAMPLE_RATE, Pixels

FrameIndices = NDArray[np.int64]
_GRID_SIZE = 4
_MEL_BAND_COUNT = 32
MOTION_FEATURE_COUNT = 3 * _GRID_SIZE**2 + 1
AUDIO_FEATURE_COUNT = 2 * _MEL_BAND_COUNT + 1
_FFT_WINDOW_SIZE = 512  # samples
_MIN_CUT_DIFFERENCE = 10  # mean difference of colour values, out of 255
_MIN_CUT_RATIO = 2  # of the difference at a cut to the difference between nearby frames
_MIN_SHOT_SECONDS = 0.25
_SEGMENT_SECONDS = 2
_MAX_SEGMENTS = 32  # per video; a longer video gets longer segments


def detect_shot_starts(thumbnails: Pixels, frame_rate: float) -> FrameIndices:
    """Return the first frame index of each shot, starting with 0.

    A cut is an abrupt and lasting change, which excludes pans and flashes.

    Args:
        thumbnails: All frames, with shape (frames, height, width, 3).
        frame_rate: Frames per second.
    """
    differences = np.concatenate([[0], _compute_frame_differences(thumbnails[:-1], thumbnails[1:])])
    windows = sliding_window_view(np.pad(differences, 3, mode="edge"), 7)
    # The second largest neighbour is robust to repeated frames and to one other cut nearby.
    baseline = np.sort(np.delete(windows, 3, axis=1))[:, -2]
    min_frames, starts = max(3, round(_MIN_SHOT_SECONDS * frame_rate)), [0]
    for index in np.flatnonzero(
        differences > np.maximum(_MIN_CUT_DIFFERENCE, _MIN_CUT_RATIO * baseline)
    ):
        if index - starts[-1] < min_frames or len(differences) - index < min_frames:
            continue
        before, after = (
            thumbnails[index - min_frames : index],
            thumbnails[index : index + min_frames],
        )
        if _compute_frame_differences(before, after).min() > differences[index] / 2:
            starts.append(int(index))
    return np.array(starts)


def compute_segment_starts(
    shot_starts: FrameIndices, frame_count: int, frame_rate: float
) -> FrameIndices:
    """Split each shot into equal segments of a few seconds, and return their first frames."""
    segment_length = max(1, _SEGMENT_SECONDS * frame_rate, frame_count / _MAX_SEGMENTS)
    starts_by_shot = [
        np.linspace(start, end, max(1, round((end - start) / segment_length)), endpoint=False)
        for start, end in pairwise([*shot_starts, frame_count])
    ]
    return np.concatenate(starts_by_shot).astype(np.int64)


def compute_motion_features(thumbnails: Pixels, frame_rate: float) -> Floats:
    """Compute the motion features of a segment from its `thumbnails`.

    Returns:
        Shape (`MOTION_FEATURE_COUNT`,): the absolute change and the Lucas-Kanade optical flow in
        each cell of a grid, then the logarithm of the duration in seconds.
    """
    log_duration = np.log(len(thumbnails) / frame_rate)
    if len(thumbnails) < 2:
        return np.append(np.zeros(MOTION_FEATURE_COUNT - 1), log_duration)
    grey = thumbnails.mean(3, dtype=np.float32) / 255
    time_gradient = np.diff(grey, axis=0)
    y_gradient, x_gradient = np.gradient(grey[1:] + grey[:-1], 2, axis=(1, 2))

    def pool_cells(values: Floats) -> Floats:
        cell_size = values.shape[1] // _GRID_SIZE
        return np.ravel(
            values.mean(0).reshape(_GRID_SIZE, cell_size, _GRID_SIZE, cell_size).mean((1, 3))
        )

    flow = [
        -pool_cells(gradient * time_gradient) / (pool_cells(gradient**2) + 1e-4)
        for gradient in (x_gradient, y_gradient)
    ]
    return np.append(
        np.arcsinh(frame_rate * np.concatenate([pool_cells(abs(time_gradient)), *flow])),
        log_duration,
    )


def compute_audio_features(samples: Floats) -> Floats:
    """Compute the audio features of a segment from its mono `samples`.

    Returns:
        Shape (`AUDIO_FEATURE_COUNT`,): the mean and the standard deviation of each mel band's log
        level, then 1. All values are 0 for silence.
    """
    windows = samples[: len(samples) // _FFT_WINDOW_SIZE * _FFT_WINDOW_SIZE].reshape(
        -1, _FFT_WINDOW_SIZE
    )
    if not windows.size or abs(windows).max() < 1e-4:
        return np.zeros(AUDIO_FEATURE_COUNT)
    power = abs(np.fft.rfft(windows * np.hanning(_FFT_WINDOW_SIZE))) ** 2
    levels = np.log1p(1e4 * power @ _build_mel_filters())
    return np.concatenate([levels.mean(0), levels.std(0), [1]])


def _compute_frame_differences(first: Pixels, second: Pixels) -> Floats:
    return np.asarray((np.maximum(first, second) - np.minimum(first, second)).mean((1, 2, 3)))


@cache
def _build_mel_filters() -> Floats:
    mels = np.log1p(np.fft.rfftfreq(_FFT_WINDOW_SIZE, 1 / SAMPLE_RATE) / 700)
    centres, spacing = np.linspace(0, mels[-1], _MEL_BAND_COUNT + 2, retstep=True)
    return np.asarray(np.maximum(0, 1 - abs(mels[:, None] - centres[1:-1]) / spacing))
