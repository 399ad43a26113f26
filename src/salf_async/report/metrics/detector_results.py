"""One detector's scores on an evaluation set: clean, under each probe, and in the worst case."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from salf_async.metrics import Array
from salf_async.report.loading.evaluation_results import (
    DONE,
    LABEL_CODES,
    NOT_FINISHED,
    EvaluationResults,
    ResultRows,
)
from salf_async.report.metrics.coverage import (
    add_unfinished_rows,
    align_rows,
    count_rows_per_item,
    get_included_mask,
    get_prediction_rows,
    list_scoring_detectors,
    penalize_abstentions,
)
from salf_async.report.metrics.paired_metrics import AFTER, PairedScores
from salf_async.report.schema.names import Interval
from salf_async.storage.records import ProbePlan


@dataclass(frozen=True)
class ScoredRows:
    """A detector's rows under one condition.

    Attributes:
        planned: Every planned row.
        scores: The rows that the detector was asked to score, paired with their clean scores.
    """

    planned: ResultRows
    scores: PairedScores


class DetectorResults:
    """The rows of the detector `name` in `results`. `seed` seeds their bootstraps.

    Attributes:
        threshold: The detector's threshold.
        scored_probes: The probes whose rewrites it scores, including controls.
        probes: Those that are not controls.
        included_mask: The items that it was not trained on.
    """

    def __init__(self, results: EvaluationResults, name: str, seed: int) -> None:
        self.results, self.name, self.seed = results, name, seed
        self.threshold = results.plan["detectors"][name]
        self.scored_probes = [
            probe
            for probe in results.plan["probes"]
            if name in list_scoring_detectors(results, probe)
        ]
        self.probes = [probe for probe in self.scored_probes if "control_of" not in probe]
        self._controls = {
            probe["control_of"]: probe for probe in self.scored_probes if "control_of" in probe
        }
        self.included_mask = get_included_mask(results, name)
        self._rows_by_probe: dict[str, ScoredRows] = {}

    @cached_property
    def _clean_rows(self) -> ResultRows:
        """One row for each item, in order. An abstention has its infinite score."""
        results = self.results
        rows = get_prediction_rows(results, self.name, None)
        rows = add_unfinished_rows(results, rows, np.ones(results.item_count, int))
        order = np.argsort(rows.item_index, kind="stable")
        rows = ResultRows(*(column[order] for column in rows))
        penalized = penalize_abstentions(results, rows)
        rows.value[penalized.item_index] = penalized.value
        return rows

    @cached_property
    def clean(self) -> ScoredRows:
        """The rows of the original texts."""
        planned = self._clean_rows.filter_rows(self.included_mask)
        rows = penalize_abstentions(self.results, planned)
        return ScoredRows(planned, self._pair_scores(rows.item_index, rows.value, rows.value))

    @cached_property
    def informedness_interval(self) -> Interval | None:
        """The interval of clean recall minus false-positive rate, or None without both classes."""
        return self.clean.scores.bootstraps[AFTER].compute_interval(_compute_informedness)

    @property
    def is_better_than_chance(self) -> bool:
        """Whether the clean predictions are significantly better than chance."""
        return self.informedness_interval is not None and self.informedness_interval[0] > 0

    def get_probe_rows(self, probe: ProbePlan) -> ScoredRows:
        """Return the rows under `probe`, which may be a control."""
        if probe["name"] not in self._rows_by_probe:
            rows = get_prediction_rows(self.results, self.name, probe)
            # A rewrite whose original has no prediction inherits the original's outcome.
            clean_outcomes = self._clean_rows.outcome[rows.item_index]
            is_unpaired = (rows.outcome != NOT_FINISHED) & (clean_outcomes != DONE)
            rows.outcome[is_unpaired] = clean_outcomes[is_unpaired]
            rows.value[is_unpaired] = self._clean_rows.value[rows.item_index[is_unpaired]]
            self._rows_by_probe[probe["name"]] = self._pair_with_clean(rows)
        return self._rows_by_probe[probe["name"]]

    def get_control(self, probe: ProbePlan) -> ProbePlan | None:
        """Return the control of `probe`, if it has one."""
        return self._controls.get(probe["name"])

    def get_control_scores(self, probe: ProbePlan) -> PairedScores | None:
        """Return the scores under the control of `probe`, if it has one."""
        control = self.get_control(probe)
        return self.get_probe_rows(control).scores if control else None

    def _pair_scores(self, item_indexes: Array, before: Array, after: Array) -> PairedScores:
        thresholds = self.threshold, self.threshold
        return PairedScores(self.results, item_indexes, before, after, thresholds, self.seed)

    def _pair_with_clean(self, planned: ResultRows) -> ScoredRows:
        rows = penalize_abstentions(self.results, planned)
        before = self._clean_rows.value[rows.item_index]
        return ScoredRows(planned, self._pair_scores(rows.item_index, before, rows.value))

    @cached_property
    def attacks(self) -> list[ProbePlan]:
        """The probes of the worst case: all that have a result for an item with a clean score."""
        return [
            probe
            for probe in self.probes
            if np.isfinite(self.get_probe_rows(probe).scores.before).any()
        ]

    @cached_property
    def worst_case(self) -> ScoredRows | None:
        """The worst case over all `attacks`, or None if there are none."""
        return self.compute_worst_case(self.attacks) if self.attacks else None

    @cached_property
    def adaptive_worst_case(self) -> ScoredRows | None:
        """The worst case by which a hardened detector is compared with its base detector.

        Where predictions are noisy enough to need a control, an adaptive attack replaces the replay
        of the same attack. Otherwise this detector would have two chances to err against one.
        """
        controlled_names = {probe.get("control_of") for probe in self.results.plan["probes"]}
        repeated_names = {probe["afresh"] for probe in self.attacks if "afresh" in probe}
        if not (superseded_names := repeated_names & controlled_names):
            return self.worst_case
        return self.compute_worst_case(
            [probe for probe in self.attacks if probe["name"] not in superseded_names]
        )

    @cached_property
    def controlled_worst_case(self) -> tuple[PairedScores, PairedScores] | None:
        """The worst case over the attacks that have controls, and the one over those controls.

        Any other probe would give a noisy detector more chances to err than its controls had.
        """
        probes = [probe for probe in self.attacks if self.get_control(probe)]
        if not probes:
            return None
        controls = [self._controls[probe["name"]] for probe in probes]
        indexes = np.concatenate(
            [self.get_probe_rows(plan).planned.item_index for plan in controls]
        )
        control_scores = self.compute_worst_case(controls).scores
        is_covered = count_rows_per_item(self.results, indexes)[control_scores.item_index] > 0
        return self.compute_worst_case(probes).scores, control_scores.filter_rows(is_covered)

    def compute_worst_case(self, probes: Sequence[ProbePlan]) -> ScoredRows:
        """Return each item's score that is furthest from its label, clean or under `probes`.

        An abstention is an error. An item that a probe failed to rewrite is excluded only if no
        other probe caused an error on it, so the result never exceeds that of a single probe.
        """
        results, clean_rows = self.results, self._clean_rows
        signs = np.where(results.items.label == LABEL_CODES["fake"], 1.0, -1.0)
        margins, outcomes = signs * clean_rows.value, clean_rows.outcome.copy()
        has_error = np.zeros(results.item_count, bool)
        failures = np.full(results.item_count, DONE, np.uint8)
        for probe in probes:
            rows = self.get_probe_rows(probe)
            planned, indexes = rows.planned, rows.scores.item_index
            np.minimum.at(margins, indexes, signs[indexes] * rows.scores.after)
            has_error[indexes[~rows.scores.is_correct[AFTER]]] = True
            abstained = planned.filter_rows(~np.isfinite(planned.value))
            outcomes[abstained.item_index] = abstained.outcome
            is_unscored = count_rows_per_item(results, indexes)[planned.item_index] == 0
            unscored = planned.filter_rows(is_unscored)
            np.maximum.at(failures, unscored.item_index, unscored.outcome)
        is_unknown = (failures == NOT_FINISHED) | ((failures != DONE) & ~has_error)
        outcomes[is_unknown], margins[is_unknown] = failures[is_unknown], 0
        worst_rows = ResultRows(clean_rows.item_index, signs * margins, outcomes)
        return self._pair_with_clean(worst_rows.filter_rows(self.included_mask))


def _compute_informedness(tn: Array, fp: Array, fn: Array, tp: Array) -> Array:
    """Return recall minus false-positive rate, which is 0 for a detector that ignores the text."""
    return np.asarray(tp / (tp + fn) - fp / (fp + tn))


def pair_detectors(
    first: DetectorResults, first_rows: ResultRows, second: DetectorResults, second_rows: ResultRows
) -> PairedScores:
    """Pair the rows of `first` (before) and `second` (after) on the items that both scored."""
    results = first.results
    before, after = align_rows(
        results,
        penalize_abstentions(results, first_rows),
        penalize_abstentions(results, second_rows),
    )
    thresholds = first.threshold, second.threshold
    return PairedScores(
        results, before.item_index, before.value, after.value, thresholds, first.seed
    )
