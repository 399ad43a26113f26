"""DISCO's studies: retrain a detector with label noise, and with fewer dimensions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from anyio import to_thread

from salf_async.detectors.disco.detector import DiscoDetector
from salf_async.detectors.disco.heads import HeadName, StandardizedHead
from salf_async.detectors.targets import DetectorSpec, Target, check_trainable, resolve_target
from salf_async.items import Item, Label
from salf_async.metrics import MetricValues, compute_metrics
from salf_async.protocols import Context, Floats, SupportsEmbedding, Trainable
from salf_async.runtime.run import RunContext
from salf_async.storage.records import CurveRecord

StudyName = Literal["noise", "dimensions"]
# The metrics under each seed, by study and level.
StudyMetrics = dict[StudyName, dict[float, list[MetricValues]]]

_CURVE_LABELS: dict[StudyName, tuple[str, str, str]] = {  # title, x label, format of a level
    "noise": ("Label noise", "Share of labels flipped", "{:.0%} of labels flipped"),
    "dimensions": ("Reduced dimensions", "Dimensions kept", "{:.0f} dimensions"),
}
_SERIES_LABELS = {"macro_f1": "macro-F1", "precision_fake": "precision", "recall_fake": "recall"}


class StudySplits(NamedTuple):
    """The labelled items of a study."""

    train: list[Item]
    valid: list[Item]
    test: list[Item]


async def run_studies(
    run: RunContext,
    detector: DetectorSpec,
    splits: StudySplits,
    levels: Mapping[StudyName, Sequence[float]],
    seed_count: int,
) -> StudyMetrics:
    """Train and test a detector at each level of each study.

    Args:
        run: The open run. Only metrics are memoized, so a resumed run skips finished levels.
        detector: The detector, which is constructed again for each seed.
        splits: The items.
        levels: The shares of flipped labels, and the numbers of dimensions.
        seed_count: The number of consecutive seeds, from `run.seed`.

    Returns:
        The metrics. A level that exceeds the dimension of the detector's embeddings is omitted.
    """
    results: StudyMetrics = {name: {} for name in levels}
    points = [(name, level) for name in levels for level in levels[name]]
    with run.track_progress("Studying", seed_count * len(points)) as advance:
        for seed in range(run.seed, run.seed + seed_count):
            context = run.with_settings(run.settings.model_copy(update={"seed": seed % 2**32}))
            replicate = _Replicate(context, resolve_target(detector, context), splits)
            for name, level in points:
                evaluate = partial(replicate.evaluate_level, name, level)
                if metrics := await run.remembered(f"study/{name}/{level}/{seed}", evaluate):
                    results[name].setdefault(level, []).append(metrics)
                advance(1)
    return results


@dataclass
class _Replicate:
    """Both studies under one seed."""

    context: Context
    target: Target
    splits: StudySplits
    _clean_detector: Trainable | None = None
    _projections: Floats | None = None  # of every item, in the order of `splits`

    async def evaluate_level(self, name: StudyName, level: float) -> MetricValues:
        if name == "dimensions":
            return await self._evaluate_dimensions(int(level))
        detector = await self._fit_detector(level)
        scores = await detector.score(self.splits.test)
        return self._compute_test_metrics(scores.p_fake, detector.threshold)

    async def _fit_detector(self, noise_rate: float) -> Trainable:
        if not noise_rate and self._clean_detector:
            return self._clean_detector
        # A user with noisy training labels has noisy validation labels too.
        train = _flip_labels(self.splits.train, noise_rate, self.context.seed)
        valid = _flip_labels(self.splits.valid, noise_rate, self.context.seed)
        check_trainable(self.target, train)
        assert isinstance(self.target.detector, Trainable)
        detector = await self.target.detector.fit(train, valid)
        if not noise_rate:
            self._clean_detector = detector
        return detector

    async def _evaluate_dimensions(self, dimension_count: int) -> MetricValues:
        """Return no metrics if the embeddings have fewer than `dimension_count` dimensions."""
        train, valid, test = self.splits
        if self._projections is None:
            detector = await self._fit_detector(0)
            assert isinstance(detector, SupportsEmbedding)
            embeddings = await detector.embed([*train, *valid, *test])
            self._projections = await to_thread.run_sync(_project_with_pca, embeddings, len(train))
        features = self._projections[:, :dimension_count]
        if features.shape[1] < dimension_count:
            return {}
        options, test_start = self.target.options, len(train) + len(valid)
        name: HeadName = options.head if isinstance(options, DiscoDetector.Options) else "mlp"
        head = await StandardizedHead.fit(name, self.context, features[:test_start], train, valid)
        p_fake = await to_thread.run_sync(head.predict, features[test_start:])
        return self._compute_test_metrics(p_fake, 0.5)

    def _compute_test_metrics(self, p_fake: Floats, threshold: float) -> MetricValues:
        is_scored = ~np.isnan(p_fake)
        labels = np.array([item.label for item in self.splits.test])
        return compute_metrics(labels[is_scored], p_fake[is_scored], threshold)


def _flip_labels(items: Sequence[Item], rate: float, seed: int) -> list[Item]:
    """Flip a share `rate` of the labels. Under one `seed`, a higher rate flips a superset."""
    flip_mask = np.random.default_rng(seed).permutation(len(items)) < round(rate * len(items))
    return [
        replace(item, label=Label(not item.label)) if is_flipped else item
        for item, is_flipped in zip(items, flip_mask, strict=True)
    ]


def _project_with_pca(embeddings: Floats, train_count: int) -> Floats:
    """Project every row onto the principal components of the first `train_count` rows."""
    centred = np.asarray(embeddings, float) - embeddings[:train_count].mean(axis=0)
    return np.asarray(centred @ np.linalg.svd(centred[:train_count], full_matrices=False)[2].T)


def _summarize_seeds(
    level: float, metrics_by_seed: Sequence[MetricValues], metric: str
) -> tuple[float, float, float, float]:
    """Return `level`, with the mean, the minimum and the maximum of `metric`."""
    # Precision is undefined if nothing is flagged. Such a detector counts as having none.
    values = [metrics[metric] or 0.0 for metrics in metrics_by_seed]
    return level, float(np.mean(values)), min(values), max(values)


def record_studies(
    run: RunContext, results: StudyMetrics, detector_name: str, data_source: str
) -> None:
    """Store a curve for each study of `results`, and the answer, for the report.

    `data_source` describes the test items.
    """
    summaries = []
    for name, metrics_by_level in results.items():
        if not metrics_by_level:
            continue
        series = {
            label: [
                _summarize_seeds(level, metrics_by_seed, metric)
                for level, metrics_by_seed in metrics_by_level.items()
            ]
            for metric, label in _SERIES_LABELS.items()
        }
        title, x_label, level_format = _CURVE_LABELS[name]
        seed_count = len(next(iter(metrics_by_level.values())))
        curve = CurveRecord(
            kind="curve",
            name=name,
            title=f"{title}: {detector_name}",
            x_label=x_label,
            y_label="Score",
            series=series,
            note=f"The mean, lowest and highest of {seed_count} seed{'s' * (seed_count > 1)}, "
            f"on {data_source}. Precision and recall are of fakes.",
        )
        run.results.add_curve(curve)
        endpoints = dict.fromkeys([series["macro-F1"][0], series["macro-F1"][-1]])
        summaries.append(
            " and ".join(
                f"{mean:.3f} with {level_format.format(level)}" for level, mean, *_ in endpoints
            )
        )
    summary = f"scores macro-F1 {'; '.join(summaries)}" if summaries else "has fewer dimensions"
    run.results.add_note("answer", f"On {data_source}, {detector_name} {summary}.", "answer")
