"""Video files of moving squares, and tiny randomly initialised encoders for them."""

from pathlib import Path

import av
import numpy as np

COLOURS = {
    "red": (210, 30, 30),
    "green": (30, 190, 50),
    "blue": (40, 60, 220),
    "yellow": (230, 220, 40),
}
TOWNS = ["Orvale", "Brindle", "Kessock", "Marlow", "Tamsin", "Ulver", "Quarn", "Yarrow"]
OBJECTS = ["barge", "tram", "balloon", "lorry", "kite", "ferry", "crane", "banner"]
VERBS = ["crosses", "leaves", "reaches", "circles", "passes", "enters"]
FRAME_RATE = 10


def make_shot(colour, frame_count=8, speed=1, square_colour=255, start_x=4, frame_size=48):
    """Return frames in which a square moves right by `speed` pixels a frame on a plain `colour`."""
    frames = np.empty((frame_count, frame_size, frame_size, 3), np.uint8)
    frames[:] = colour
    for index, frame in enumerate(frames):
        left = (start_x + speed * index) % (frame_size // 2)
        frame[frame_size // 4 : frame_size * 3 // 4, left : left + frame_size // 2] = square_colour
    return frames


def write_video(path, frames, tone=None, codec="mpeg4", rate=FRAME_RATE, rotation=0):
    """Encode `frames` at `rate` frames per second, with a sine of `tone` Hz if given."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream(codec, rate)
        video_stream.height, video_stream.width = frames[0].shape[:2]
        if rotation:
            video_stream.set_display_rotation(rotation)
        if tone:
            audio_stream = container.add_stream("aac", 16_000, layout="mono")
            seconds = np.arange(16_000 * len(frames) // rate) / 16_000
            wave = np.float32([0.3 * np.sin(2 * np.pi * tone * seconds)])
            audio_frame = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            audio_frame.sample_rate, audio_frame.pts = 16_000, 0
            container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode()])
        for pixels in frames:
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(video_stream.encode())


def write_video_dataset(directory, split_sizes, signal="mismatch", seed=0):
    """Write two-shot videos into SPLIT/LABEL/ directories. Only `signal` separates the labels.

    With "mismatch", a fake's caption names a colour other than the one shown. Every colour is named
    and shown equally often in both classes, so neither text nor frames are informative alone.
    """
    rng, colour_names = np.random.default_rng(seed), list(COLOURS)
    stories = iter(rng.permutation([(a, b, c) for a in OBJECTS for b in VERBS for c in TOWNS]))
    for split, count in split_sizes.items():
        for index in range(count):
            is_fake, shown_colour = index % 2, index // 2 % 4
            named_colour = (
                (shown_colour + 1 + index // 8 % 3) % 4
                if is_fake and signal == "mismatch"
                else shown_colour
            )
            speed = 3 * is_fake if signal == "motion" else rng.integers(3)
            tone = 300 + 900 * is_fake if signal == "sound" else rng.choice([0, 300, 1200])
            background = np.array(COLOURS[colour_names[shown_colour]]) + rng.integers(-20, 20, 3)
            shots = [make_shot(background, 8, speed, grey, rng.integers(24)) for grey in (255, 0)]
            path = Path(directory, split, "fake" if is_fake else "real", f"{split}_{index}.mp4")
            write_video(path, np.concatenate(shots), tone)
            subject, verb, town = next(stories)
            path.with_suffix(".txt").write_text(
                f"A {colour_names[named_colour]} {subject} {verb} {town}"
            )


def save_tiny_encoders(directory):
    """Save a tiny BERT and a tiny DINOv2 with random weights, and return their settings."""
    import torch
    import transformers

    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", *COLOURS, *OBJECTS, *VERBS, *TOWNS]
    vocabulary = {word.lower() if word[0] != "[" else word: n for n, word in enumerate(words)}
    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    text_config = transformers.BertConfig(vocab_size=len(words), intermediate_size=48, **sizes)
    transformers.BertModel(text_config).save_pretrained(directory / "text")
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory / "text")
    frame_config = transformers.Dinov2Config(patch_size=28, initializer_range=0.1, **sizes)
    transformers.Dinov2Model(frame_config).save_pretrained(directory / "frames")
    return {
        "detectors.video.encoder": str(directory / "text"),
        "detectors.video.frame_encoder": str(directory / "frames"),
    }
