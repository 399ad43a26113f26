"""Two scores for each row, and the bootstraps of their metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from salf_async.metrics import DEFAULT_RESAMPLE_COUNT, MISSING_PREDICTION, Array, GroupBootstrap
from salf_async.report.loading.evaluation_results import UNLABELLED, EvaluationResults

BEFORE, AFTER = 0, 1  # indexes of the two sides of a pair
CONFIDENCE_LEVEL = 0.95
_RESAMPLES_PER_TEST = 400  # enough to locate a bound that is corrected for the number of tests


def compute_corrected_level(test_count: int) -> float:
    """Return the level at which `test_count` intervals jointly have 95% coverage (Bonferroni)."""
    return 1 - (1 - CONFIDENCE_LEVEL) / max(1, test_count)


@dataclass(frozen=True)
class PairedScores:
    """Two scores for each row. For a single set of scores, `before` is `after`.

    An abstention has an infinite score, so that every metric counts it as an error.

    Attributes:
        results: The evaluation set.
        item_index: Each row's item, of shape (n,).
        before: The first scores, of shape (n,).
        after: The second scores, of shape (n,).
        thresholds: The threshold of each side.
        seed: The seed of the bootstraps.
    """

    results: EvaluationResults
    item_index: Array
    before: Array
    after: Array
    thresholds: tuple[float, float]
    seed: int

    def filter_rows(self, mask: Array) -> Self:
        """Return the rows that the boolean `mask` selects."""
        if mask.all():
            return self
        after = self.after[mask]
        before = after if self.before is self.after else self.before[mask]
        return replace(self, item_index=self.item_index[mask], before=before, after=after)

    def split_rows(self, item_masks: Mapping[str, Array]) -> dict[str, Self]:
        """Return the rows of each of `item_masks` that has any."""
        subsets = {
            name: self.filter_rows(mask[self.item_index]) for name, mask in item_masks.items()
        }
        return {name: subset for name, subset in subsets.items() if subset.row_count}

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return len(self.item_index)

    @cached_property
    def labels(self) -> Array:
        """Each row's label code."""
        return np.asarray(self.results.items.label[self.item_index])

    @cached_property
    def predictions(self) -> tuple[Array, Array]:
        """For each side, the mask of the rows that are predicted fake."""
        return self.before >= self.thresholds[BEFORE], self.after >= self.thresholds[AFTER]

    @cached_property
    def is_correct(self) -> tuple[Array, Array]:
        """For each side, the mask of the correct predictions."""
        return self.predictions[BEFORE] == self.labels, self.predictions[AFTER] == self.labels

    @property
    def is_flipped(self) -> Array:
        """The mask of the rows that are correct before and wrong after."""
        return np.asarray(self.is_correct[BEFORE] & ~self.is_correct[AFTER])

    @cached_property
    def labelled_rows(self) -> Self:
        """The rows that have a label."""
        return self.filter_rows(self.labels != UNLABELLED)

    @cached_property
    def answered_rows(self) -> Self:
        """The rows on which the detector abstained neither before nor after."""
        return self.filter_rows(np.isfinite(self.before) & np.isfinite(self.after))

    @cached_property
    def bootstraps(self) -> tuple[GroupBootstrap, GroupBootstrap]:
        """The bootstrap of each side alone, so that its intervals are independent of the other."""
        rows = self.labelled_rows
        after = rows._create_bootstrap([rows.predictions[AFTER]], [1])
        if self.before is self.after:
            return after, after
        return rows._create_bootstrap([rows.predictions[BEFORE]], [1]), after

    def bootstrap_change(
        self, control: "PairedScores | None" = None, test_count: int = 1
    ) -> GroupBootstrap:
        """Return the bootstrap of after minus before.

        Args:
            control: The scores under a control, whose own change is subtracted.
            test_count: The number of tests that its intervals will be corrected for.
        """
        rows = self.labelled_rows
        if control is None:
            return rows._create_bootstrap(rows.predictions, [-1, 1], test_count)
        control_by_item = np.full(self.results.item_count, MISSING_PREDICTION, np.uint8)
        control_by_item[control.item_index] = control.predictions[AFTER]
        control_after = control_by_item[rows.item_index]
        is_missing = control_after == MISSING_PREDICTION
        if not is_missing.any():
            predictions = [control_after, rows.predictions[AFTER]]
            return rows._create_bootstrap(predictions, [-1, 1], test_count)
        # A control that costs money covers a sample, so its change is measured on that sample.
        control_before = np.where(is_missing, MISSING_PREDICTION, rows.predictions[BEFORE])
        predictions = [*rows.predictions, control_before, control_after]
        return rows._create_bootstrap(predictions, [-1, 1, 1, -1], test_count)

    def _create_bootstrap(
        self, predictions: Sequence[Array], signs: Sequence[int], test_count: int = 1
    ) -> GroupBootstrap:
        groups = self.results.group_indexes[self.item_index]
        resample_count = max(DEFAULT_RESAMPLE_COUNT, _RESAMPLES_PER_TEST * test_count)
        return GroupBootstrap(self.labels, predictions, signs, groups, self.seed, resample_count)
