"""How well frames match their text, by a linear map from text to frame embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from salf_async.protocols import Floats

ALIGNMENT_FEATURE_COUNT = 2
_FOLD_COUNT = 10
_MIN_REAL_VIDEOS = 4
_RIDGE_PENALTIES = np.logspace(-3, 1, 9)  # per dimension of the text embedding


@dataclass(frozen=True)
class AlignmentModel:
    """A ridge regression from standardised text embeddings to standardised frame embeddings.

    Attributes:
        weights: Shape (text width, frame width).
        bias: Shape (frame width,).
    """

    weights: Floats
    bias: Floats

    @classmethod
    def fit(
        cls,
        text_embeddings: Floats,
        frame_embeddings: Sequence[Floats],
        is_real: NDArray[np.bool_],
        root_ids: Sequence[str],
    ) -> tuple["AlignmentModel", Floats]:
        """Fit the map on the real videos, and compute out-of-fold features for all videos.

        A map fits its own training videos far better than new ones, which would then all seem fake.
        So an item's features come from a map that was fitted without any item of its root.

        Args:
            text_embeddings: Shape (n, text width).
            frame_embeddings: For each video, shape (segments, frame width).
            is_real: Shape (n,).
            root_ids: For each video, the id of its original.

        Returns:
            The model, which is zero if there are too few real videos, and the features, with shape
            (n, `ALIGNMENT_FEATURE_COUNT`).
        """
        from sklearn.linear_model import Ridge, RidgeCV

        mean_frames = np.array([frames.mean(0) for frames in frame_embeddings])
        groups = np.unique(root_ids, return_inverse=True)[1]
        # One real item for each root, since a paraphrase would leak its original.
        is_usable = np.zeros(len(root_ids), bool)
        is_usable[np.flatnonzero(is_real)[np.unique(groups[is_real], return_index=True)[1]]] = True
        if is_usable.sum() < _MIN_REAL_VIDEOS:
            zero_model = cls(
                np.zeros((text_embeddings.shape[1], mean_frames.shape[1])),
                np.zeros(mean_frames.shape[1]),
            )
            return zero_model, zero_model.compute_features(text_embeddings, frame_embeddings)
        penalty = (
            RidgeCV(_RIDGE_PENALTIES * text_embeddings.shape[1])
            .fit(text_embeddings[is_usable], mean_frames[is_usable])
            .alpha_
        )

        def fit_rows(rows: NDArray[np.bool_]) -> "AlignmentModel":
            ridge = Ridge(penalty).fit(text_embeddings[rows], mean_frames[rows])
            return cls(np.ascontiguousarray(ridge.coef_.T), ridge.intercept_)

        # Round-robin assignment, the usable videos first, so that no fold has all of them.
        order = np.argsort(-np.bincount(groups, is_usable), kind="stable")
        folds = np.argsort(order)[groups] % _FOLD_COUNT
        features = np.zeros((len(text_embeddings), ALIGNMENT_FEATURE_COUNT))
        for fold in np.unique(folds):
            held_out_rows = np.flatnonzero(folds == fold).tolist()
            fold_model = fit_rows(is_usable & (folds != fold))
            features[held_out_rows] = fold_model.compute_features(
                text_embeddings[held_out_rows], [frame_embeddings[row] for row in held_out_rows]
            )
        return fit_rows(is_usable), features

    def compute_features(
        self, text_embeddings: Floats, frame_embeddings: Sequence[Floats]
    ) -> Floats:
        """Compare each video's frame embeddings with the one predicted from its text.

        Returns:
            Shape (n, 2): the mean cosine, and the minimum, which reveals a single unrelated shot.
        """
        predictions = normalize_rows(text_embeddings @ self.weights + self.bias)
        cosines = [
            normalize_rows(frames) @ prediction
            for frames, prediction in zip(frame_embeddings, predictions, strict=True)
        ]
        features = np.array([(values.mean(), values.min()) for values in cosines])
        return features.reshape(-1, ALIGNMENT_FEATURE_COUNT)


def normalize_rows(rows: Floats) -> Floats:
    """Scale `rows` to unit L2 norm along the last axis. A zero row stays zero."""
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-9))
