"""`video`: a short video's text, sound, frames and motion, fused in the style of SVFEND."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import orjson
import torch
from anyio import to_thread
from pydantic import Field
from safetensors.numpy import load_file, save_file
from torch.nn.utils.rnn import pad_sequence

from salf_async.data.videos import Clip
from salf_async.detectors.cloning import clone
from salf_async.detectors.video.svfend import Svfend
from salf_async.errors import InputError, Status
from salf_async.items import Item, Label
from salf_async.neural import training
from salf_async.neural.encoder import Encoder, TokenStates
from salf_async.protocols import Context, Floats, Scores
from salf_async.storage.atomic_files import write_json
from salf_async.tags import DetectorTags
from salf_async.video.clips import FrameEncoder, SegmentFeatures, concatenate_clips
from salf_async.video.text_video_alignment import AlignmentModel

_ENCODERS_FILE = "encoders.json"
_ARRAYS_FILE = "inputs.safetensors"
_WEIGHTS_FILE = "weights.safetensors"
_MAX_SEGMENTS = 96
_MAX_Z_SCORE = 8  # bounds an unseen input, such as audio after training on silent videos
_MAX_LISTED_ERRORS = 5  # unreadable videos in one message
FeatureStatistics = dict[str, Floats]  # by input: its mean and its standard deviation, stacked


@dataclass(frozen=True)
class _EncodedVideos:
    """The features of the readable videos among some items."""

    item_indices: list[int]
    items: list[Item]
    token_states: TokenStates
    mean_word_embeddings: Floats
    segments: list[SegmentFeatures]

    def get_token_states(self, row: int) -> Floats:
        return self.token_states.rows[slice(*self.token_states.spans[row])].astype(np.float32)

    def compute_statistics(self) -> FeatureStatistics:
        sampled_rows = range(0, len(self.items), -(-len(self.items) // 1000))
        arrays_by_name = dict(
            zip(SegmentFeatures._fields, zip(*self.segments, strict=True), strict=True)
        )
        samples = {
            name: np.concatenate([arrays[row] for row in sampled_rows])
            for name, arrays in arrays_by_name.items()
        }
        samples |= {
            "text": np.concatenate([self.get_token_states(row) for row in sampled_rows]),
            "bag": self.mean_word_embeddings,
        }
        return {
            name: np.stack([arrays.mean(0, np.float64), arrays.std(0, np.float64) + 1e-2])
            for name, arrays in samples.items()
        }

    def get_alignment_inputs(self, statistics: FeatureStatistics) -> tuple[Floats, list[Floats]]:
        """Return the standardised text and frame embeddings for `AlignmentModel`."""
        frame_embeddings = [
            _standardize_rows(segments.look, statistics["look"]) for segments in self.segments
        ]
        text_embeddings = _standardize_rows(self.mean_word_embeddings, statistics["bag"])
        return text_embeddings.astype(np.float64), frame_embeddings

    def build_examples(self, statistics: FeatureStatistics, alignment: Floats) -> training.Examples:
        def pad_arrays(name: str, arrays: Sequence[Floats]) -> torch.Tensor:
            return pad_sequence(
                [torch.from_numpy(_standardize_rows(array, statistics[name])) for array in arrays],
                True,
            )

        def build_mask(arrays: Sequence[Floats]) -> torch.Tensor:
            return pad_sequence(
                [torch.ones(len(array), dtype=torch.bool) for array in arrays], True
            )

        def build_inputs(rows: training.Indexes) -> list[torch.Tensor]:
            token_arrays = [self.get_token_states(row) for row in rows]
            arrays = list(zip(*(self.segments[row] for row in rows), strict=True))
            return [
                *(pad_arrays("text", token_arrays), build_mask(token_arrays)),
                *(*map(pad_arrays, SegmentFeatures._fields, arrays), build_mask(arrays[0])),
                torch.tensor(alignment[rows], dtype=torch.float32),
            ]

        labels = [item.label or 0 for item in self.items]
        return training.Examples(len(self.items), build_inputs, labels)


@dataclass(frozen=True)
class _VideoModel:
    text_encoder: Encoder
    frame_encoder: FrameEncoder
    statistics: FeatureStatistics
    alignment: AlignmentModel
    network: Svfend

    def build_examples(self, videos: _EncodedVideos) -> training.Examples:
        return videos.build_examples(
            self.statistics,
            self.alignment.compute_features(*videos.get_alignment_inputs(self.statistics)),
        )


class VideoDetector:
    """A trainable detector of captioned videos. It abstains on an unreadable video."""

    class Options(training.TrainingOptions):
        encoder: str | None = None  # the text encoder; by default, one for the data's language
        frame_encoder: str = "facebook/dinov2-small"
        tokens: int = Field(128, ge=8, le=512)
        batch_size: int = Field(32, ge=1)
        learning_rate: float = Field(3e-4, gt=0, le=1)

    threshold = 0.5
    capability_tags = DetectorTags(expensive_inference=True)

    def __init__(self, context: Context, options: Options) -> None:
        self._context = context
        self._options = options
        self._model: _VideoModel

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        """Return a fitted copy. Unreadable videos are reported and skipped.

        Raises:
            InputError: `train` has no videos, or its readable videos have only one label.
        """
        _check_has_videos(train)
        options, texts = self._options, [item.text for item in train]
        text_encoder = await Encoder.select_for_texts(texts, options.encoder, tokens=options.tokens)
        frame_encoder = await FrameEncoder.load(options.frame_encoder)
        train_videos, valid_videos = [
            await self._encode_videos(items, text_encoder, frame_encoder)
            for items in (train, valid)
        ]
        labels = np.array([item.label for item in train_videos.items], np.int64)
        if len(set(labels)) < 2:
            raise InputError(
                "The readable training videos must include both labels, fake and real. "
                "Replace the unreadable files."
            )
        statistics = await to_thread.run_sync(train_videos.compute_statistics)
        is_real, root_ids = labels == Label.REAL, [item.root_id for item in train_videos.items]
        alignment, train_alignment = await to_thread.run_sync(
            lambda: AlignmentModel.fit(
                *train_videos.get_alignment_inputs(statistics), is_real, root_ids
            )
        )

        def build_initial_network() -> Svfend:
            from sklearn.linear_model import LogisticRegression

            network = _build_network(statistics)
            # Synthetic records are mostly fake, and must not shift the threshold.
            network.class_weights[:] = torch.tensor(len(labels) / (2 * np.bincount(labels)))
            prior = LogisticRegression(C=10, class_weight="balanced").fit(train_alignment, labels)
            network.prior.weight[:] = torch.tensor(prior.coef_)
            network.prior.bias[:] = torch.tensor(prior.intercept_)
            return network

        valid_examples = valid_videos.build_examples(
            statistics, alignment.compute_features(*valid_videos.get_alignment_inputs(statistics))
        )
        train_examples = train_videos.build_examples(statistics, train_alignment)
        network = await training.train_network(
            self._context, build_initial_network, train_examples, valid_examples, options
        )
        return clone(
            self, _model=_VideoModel(text_encoder, frame_encoder, statistics, alignment, network)
        )

    async def score(self, items: Sequence[Item]) -> Scores:
        """Return P(fake) for each item, with an abstention where the video is unreadable."""
        model = self._model
        videos = await self._encode_videos(items, model.text_encoder, model.frame_encoder)
        p_fake = np.full(len(items), np.nan)
        p_fake[videos.item_indices] = await to_thread.run_sync(
            lambda: training.predict_probabilities(model.network, model.build_examples(videos), 64)
        )
        return Scores(
            p_fake, dict.fromkeys(np.flatnonzero(np.isnan(p_fake)).tolist(), Status.ERROR)
        )

    async def embed(self, items: Sequence[Item]) -> Floats:
        """Return the fused features, with shape (n, `Svfend.width`); zeros if unreadable."""
        model = self._model
        videos = await self._encode_videos(items, model.text_encoder, model.frame_encoder)
        features = await to_thread.run_sync(
            lambda: training.compute_outputs(
                model.network, model.network.compute_features, model.build_examples(videos)
            )
        )
        embeddings = np.zeros((len(items), model.network.width), np.float32)
        embeddings[videos.item_indices] = features.reshape(-1, model.network.width)
        return embeddings

    async def _encode_videos(
        self, items: Sequence[Item], text_encoder: Encoder, frame_encoder: FrameEncoder
    ) -> _EncodedVideos:
        _check_has_videos(items)
        paths = (Clip.from_reference(clip).video for item in items for clip in item.clips)
        features_by_path = await frame_encoder.extract_features(self._context, paths)
        results = await to_thread.run_sync(
            lambda: [concatenate_clips(item.clips, features_by_path) for item in items]
        )
        segments_by_index = {
            index: _subsample_segments(result)
            for index, result in enumerate(results)
            if not isinstance(result, str)
        }
        if reasons := list(dict.fromkeys(result for result in results if isinstance(result, str))):
            unreadable_count = len(items) - len(segments_by_index)
            self._context.print_message(
                f"Items left out, their video being unreadable: {unreadable_count:,}.\n"
                + "\n".join(f"  {reason}" for reason in reasons[:_MAX_LISTED_ERRORS])
            )
        readable_items = [items[index] for index in segments_by_index]
        texts = [item.text for item in readable_items]
        states = await text_encoder.encode_token_states(self._context, texts)
        # A linear map learns from non-contextual embeddings with far fewer videos.
        word_embeddings = await replace(text_encoder, depths=(0.0,)).encode_vectors(
            self._context, texts
        )
        return _EncodedVideos(
            list(segments_by_index),
            readable_items,
            states,
            word_embeddings,
            list(segments_by_index.values()),
        )

    def save(self, folder: Path) -> None:
        """Write the encoder references, the statistics and the weights into `folder`."""
        model = self._model
        write_json(
            folder / _ENCODERS_FILE,
            {"text": asdict(model.text_encoder), "frames": asdict(model.frame_encoder)},
        )
        save_file(model.statistics | asdict(model.alignment), folder / _ARRAYS_FILE)
        training.save_weights(model.network, folder / _WEIGHTS_FILE)

    def load(self, folder: Path) -> Self:
        """Return a copy with the state that `save` wrote into `folder`."""
        encoders = orjson.loads((folder / _ENCODERS_FILE).read_bytes())
        text_encoder = Encoder(**encoders["text"])
        frame_encoder = FrameEncoder(**encoders["frames"])
        statistics = load_file(folder / _ARRAYS_FILE)
        alignment = AlignmentModel(statistics.pop("weights"), statistics.pop("bias"))
        network = training.load_weights(_build_network(statistics), folder / _WEIGHTS_FILE)
        return clone(
            self, _model=_VideoModel(text_encoder, frame_encoder, statistics, alignment, network)
        )


def _check_has_videos(items: Sequence[Item]) -> None:
    if items and not any(item.clips for item in items):
        raise InputError(
            "The video detector needs videos, and this data has none. "
            "Pass a directory of captioned videos; see docs/methods/video.md."
        )


def _build_network(statistics: FeatureStatistics) -> Svfend:
    return Svfend(statistics["text"].shape[1], statistics["look"].shape[1])


def _standardize_rows(rows: Floats, mean_and_std: Floats) -> Floats:
    mean, std = mean_and_std.astype(np.float32)
    return np.asarray(((rows - mean) / std).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE))


def _subsample_segments(segments: SegmentFeatures) -> SegmentFeatures:
    step = -(-len(segments.look) // _MAX_SEGMENTS)
    return SegmentFeatures(*(array[::step] for array in segments))
