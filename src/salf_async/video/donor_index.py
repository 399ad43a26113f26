"""Retrieval of clips that resemble a video's own but belong to a different story."""

from collections.abc import Sequence

import numpy as np

from salf_async.data.videos import Clip
from salf_async.protocols import Floats
from salf_async.text.ngrams import NgramVectorizer
from salf_async.video.library import RATING_NAMES, LibraryVideo, Shot
from salf_async.video.text_video_alignment import normalize_rows

_MAX_DONORS = 8  # videos whose clips are candidates for one seed
# From these cosines on, two videos share a story or a scene, so a swap would falsify nothing.
_SAME_STORY_COSINE = 0.8
_SAME_SCENE_COSINE = 0.9
_RATING_WEIGHT = 0.02  # added to a clip's score per point of quality, newsworthiness or impact


class DonorClipIndex:
    """An index of the captions, shot descriptions and frame embeddings of `videos`."""

    def __init__(self, videos: Sequence[LibraryVideo]) -> None:
        self._videos = videos
        self._row_by_id = {video.item.id: row for row, video in enumerate(videos)}
        embeddings = np.array(
            [np.mean([shot.embedding for shot in video.shots], 0) for video in videos]
        )
        self._mean_embedding = embeddings.mean(0)
        self._embeddings = normalize_rows(embeddings - self._mean_embedding)
        captions = [video.item.text for video in videos]
        descriptions = [" ".join(shot.description for shot in video.shots) for video in videos]
        self._vectorizer = NgramVectorizer.fit(
            captions + [text for text in descriptions if text.strip()]
        )
        self._caption_vectors = self._vectorizer.transform(captions)
        self._description_vectors = self._vectorizer.transform(descriptions)
        self._events = np.array(
            [(video.item.extras or {}).get("event", video.item.id) for video in videos]
        )

    def find_clips(self, seed: LibraryVideo) -> list[Clip]:
        """Return the clips of other videos that best fit `seed`, in descending order of score."""
        row = self._row_by_id[seed.item.id]
        caption_vector = self._caption_vectors[[row]].toarray()[0]
        story_cosines = self._caption_vectors @ caption_vector
        scene_cosines = self._embeddings @ self._embeddings[row]
        is_eligible = (
            (story_cosines < _SAME_STORY_COSINE)
            & (scene_cosines < _SAME_SCENE_COSINE)
            & (self._events != self._events[row])
        )
        video_scores = story_cosines + scene_cosines + self._description_vectors @ caption_vector
        ranking = np.argsort(-video_scores, kind="stable")
        donor_rows = ranking[is_eligible[ranking]][:_MAX_DONORS]
        shots = [shot for donor_row in donor_rows for shot in self._videos[donor_row].shots]
        if not shots:
            return []
        shot_cosines = (self._embed_shots(shots) @ self._embed_shots(seed.shots).T).max(1)
        description_vectors = self._vectorizer.transform([shot.description for shot in shots])
        shot_scores = shot_cosines + description_vectors @ caption_vector
        shot_scores += [_compute_rating_bonus(shot) for shot in shots]
        return [
            shots[index].clip
            for index in np.argsort(-shot_scores, kind="stable")
            if shot_cosines[index] < _SAME_SCENE_COSINE
        ]

    def _embed_shots(self, shots: Sequence[Shot]) -> Floats:
        return normalize_rows(np.array([shot.embedding for shot in shots]) - self._mean_embedding)


def _compute_rating_bonus(shot: Shot) -> float:
    if not shot.annotation:
        return 0
    return _RATING_WEIGHT * sum(shot.annotation[name] - 3 for name in RATING_NAMES)
