"""AgentAug's pipeline: build the library, describe its shots, and augment each seed video."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from anyio import to_thread

from salf_async.data import Dataset, sample_items
from salf_async.errors import InputError, ItemFailedError
from salf_async.items import Item, Split
from salf_async.llm.routes import resolve_route
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext
from salf_async.video import library
from salf_async.video.augmentations import (
    TEXT_AUGMENTATIONS,
    SyntheticVideo,
    augment_video,
    estimate_augmentation_usage,
)
from salf_async.video.clips import FrameEncoder
from salf_async.video.donor_index import DonorClipIndex
from salf_async.video.library import LibraryVideo

_TOY_MODEL_MAX_SEEDS = 4  # for which a toy model generates text, unless there is a `--limit`


@dataclass(frozen=True)
class AugmentationResult:
    """The output of the pipeline.

    Attributes:
        augmentations: The names of the applied augmentations.
        videos: The library.
        exclusion_reasons: The reason for each item that is not in the library, by item id.
        outcomes: The seed's id, the augmentation and its result, for each attempt.
    """

    augmentations: Sequence[str]
    videos: Sequence[LibraryVideo]
    exclusion_reasons: dict[str, str]
    outcomes: Sequence[tuple[str, str, SyntheticVideo | ItemFailedError]]


def select_training_videos(run: RunContext, dataset_name: str, train: Sequence[Item]) -> list[Item]:
    """Sample up to `--limit` original videos of `train`, or raise `InputError` if it has none."""
    items = [item for item in train if item.clips and not item.origin]
    if not items:
        raise InputError(
            f"{dataset_name} has no labelled videos in its training split. Pass a directory whose "
            "subdirectories fake/ and real/ hold captioned videos, or see docs/methods/video.md."
        )
    return sample_items(items, run.settings.limit, run.seed)


class AugmentationPipeline:
    """Generates synthetic videos from the real ones among `items`.

    Args:
        run: The run context.
        dataset: The data, whose held-out videos are kept out of the library.
        items: The training videos.
        augmentations: Keys of `AUGMENTATION_CODES`.
        encoder: The encoder of the frames.
    """

    def __init__(
        self,
        run: RunContext,
        dataset: Dataset,
        items: Sequence[Item],
        augmentations: Sequence[str],
        encoder: FrameEncoder,
    ) -> None:
        self._run, self._dataset, self._items = run, dataset, items
        self._augmentations, self._encoder = augmentations, encoder
        self._describes_shots = "vision" in run.settings.roles
        is_limited = (
            any(name in TEXT_AUGMENTATIONS for name in augmentations)
            and not run.settings.limit
            and resolve_route(run.settings, "rewriter").is_toy_model
        )
        self._max_text_seeds = _TOY_MODEL_MAX_SEEDS if is_limited else None

    def estimate_usage(self, limit: int | None) -> list[Demand]:
        """Estimate the LLM calls of `generate_videos`, with `limit` as the value of `--limit`."""
        items = sample_items(self._items, limit, self._run.seed)
        seeds = list(filter(library.is_seed, items))[: self._max_text_seeds]
        usage = estimate_augmentation_usage(self._augmentations, seeds)
        return usage + (library.estimate_vision_usage(len(items)) if self._describes_shots else [])

    async def generate_videos(self) -> AugmentationResult:
        """Run the pipeline, or raise `InputError` if no readable video can be a seed."""
        run = self._run
        videos, exclusion_reasons = await self._build_library()
        if self._describes_shots:
            describe_shots = partial(library.describe_shots, run)
            videos = await run.map_concurrently(videos, describe_shots, "Describing")
        seeds = [video for video in videos if library.is_seed(video.item)]
        if not seeds:
            raise InputError(
                f"No readable training video of {self._dataset.name} is labelled real and has a "
                "caption of three words or more. Add such videos, or raise --limit."
            )
        text_seed_ids = {seed.item.id for seed in seeds[: self._max_text_seeds]}
        if len(text_seed_ids) < len(seeds):
            run.add_warning(
                "few-written",
                f"With this small model, text is written for only {len(text_seed_ids)} videos. "
                "To lift that, name a larger model or pass --limit.",
            )
        donor_index = await to_thread.run_sync(DonorClipIndex, videos)
        augment_seed = partial(self._augment_seed, donor_index, text_seed_ids)
        outcomes_by_seed = await run.map_concurrently(seeds, augment_seed, "Making records")
        outcomes = [
            (seed.item.id, augmentation, outcome)
            for seed, seed_outcomes in zip(seeds, outcomes_by_seed, strict=True)
            for augmentation, outcome in seed_outcomes.items()
        ]
        return AugmentationResult(self._augmentations, videos, exclusion_reasons, outcomes)

    async def _build_library(self) -> tuple[list[LibraryVideo], dict[str, str]]:
        """Return the usable videos, and the exclusion reason of each other item by id."""
        items = self._items
        held_out = [item for item in self._dataset.items if item.split is not Split.TRAIN]
        duplicate_ids = await to_thread.run_sync(library.find_duplicate_ids, items, held_out)
        paths = (item.clips[0] for item in items if item.id not in duplicate_ids)
        features_by_path = await self._encoder.extract_features(self._run, paths)
        videos, exclusion_reasons = [], {}
        for item in items:
            features_or_reason = (
                "it is a copy of a held-out video"
                if item.id in duplicate_ids
                else features_by_path[item.clips[0]]
            )
            if isinstance(features_or_reason, str):
                exclusion_reasons[item.id] = features_or_reason
                self._run.print_message(f"Left out {item.clips[0]}: {features_or_reason}.")
            else:
                videos.append(LibraryVideo.from_features(item, features_or_reason))
        return videos, exclusion_reasons

    async def _augment_seed(
        self, donor_index: DonorClipIndex, text_seed_ids: set[str], seed: LibraryVideo
    ) -> dict[str, SyntheticVideo | ItemFailedError]:
        donor_clips = await to_thread.run_sync(donor_index.find_clips, seed)
        outcomes: dict[str, SyntheticVideo | ItemFailedError] = {}
        for name in self._augmentations:
            if name in TEXT_AUGMENTATIONS and seed.item.id not in text_seed_ids:
                continue
            try:
                outcomes[name] = await augment_video(self._run, name, seed, donor_clips)
            except ItemFailedError as error:
                outcomes[name] = error
        return outcomes
