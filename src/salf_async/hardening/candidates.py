"""Model selection: the most robust candidate on validation items, within limits on its losses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from salf_async.detectors.targets import Target
from salf_async.hardening.options import HardenOptions
from salf_async.items import Item
from salf_async.metrics import compute_class_means_error, compute_macro_f1
from salf_async.protocols import ResultTable

BoolArray = NDArray[np.bool_]

_ONE_SIDED_Z = 1.645  # the number of standard errors that noise exceeds with probability 0.05


@dataclass(frozen=True)
class PredictionResults:
    """The labels of some items, and whether each was predicted correctly.

    Attributes:
        is_fake: The labels, with shape (item_count,).
        is_correct: With the same shape. An abstention is incorrect.
    """

    is_fake: BoolArray
    is_correct: BoolArray

    @property
    def macro_f1(self) -> float:
        return compute_macro_f1(self.is_fake, self.is_fake == self.is_correct)

    def compute_loss(self, before: "PredictionResults") -> tuple[float, float]:
        """Return the macro-F1 lost since `before`, and its approximate standard error."""
        changes = self.is_correct.astype(float) - before.is_correct
        standard_error = compute_class_means_error(changes, self.is_fake) / 2
        return before.macro_f1 - self.macro_f1, standard_error


@dataclass(frozen=True)
class ValidationResult:
    """One detector's results on validation items.

    Attributes:
        clean: On the clean items.
        worst_case: Under all training probes and imported rewrites at once. None if there is no
            outcome to score.
        monitored: Under each monitored probe, by name.
        certified_accuracy: At the edit budget, if the detector gives certificates.
    """

    clean: PredictionResults
    worst_case: PredictionResults | None
    monitored: Mapping[str, PredictionResults]
    certified_accuracy: float | None = None

    def has_same_predictions(self, other: "ValidationResult") -> bool:
        """Return whether `other` is correct on the same items, wherever both have results."""
        pairs = [(self.clean, other.clean), (self.worst_case, other.worst_case)]
        pairs += [(results, other.monitored[name]) for name, results in self.monitored.items()]
        return all(
            np.array_equal(left.is_correct, right.is_correct)
            for left, right in pairs
            if left and right
        )


@dataclass(frozen=True)
class Candidate:
    """A fitted detector that model selection may choose.

    Attributes:
        name: Its name in the table of candidates.
        target: The detector.
        added_items: The synthetic items that it was trained on.
        validation: Its results on validation items.
        rejection_reason: The limit that it exceeds, or "" if it is eligible.
    """

    name: str
    target: Target
    added_items: Sequence[Item]
    validation: ValidationResult
    rejection_reason: str = ""

    @property
    def worst_case_f1(self) -> float | None:
        return self.validation.worst_case.macro_f1 if self.validation.worst_case else None


def check_clean_loss(
    before: PredictionResults, after: PredictionResults, options: HardenOptions
) -> str:
    """Return a rejection reason if `after` loses more than `options.clean_cost`, or else ""."""
    # On a small validation split one item outweighs any limit, so one standard error is allowed.
    loss, standard_error = after.compute_loss(before)
    is_too_large = loss > max(options.clean_cost, standard_error)
    return f"loses {loss:.3f} on clean items" if is_too_large else ""


def check_losses(before: ValidationResult, after: ValidationResult, options: HardenOptions) -> str:
    """Return a rejection reason if `after` loses too much, clean or monitored, or else ""."""
    if reason := check_clean_loss(before.clean, after.clean, options):
        return reason
    for name, results in after.monitored.items():
        loss, standard_error = results.compute_loss(before.monitored[name])
        if loss > max(options.other_cost, _ONE_SIDED_Z * standard_error):
            return f"loses {loss:.3f} on {name}"
    return ""


def select_candidate(baseline: Candidate, candidates: Sequence[Candidate]) -> Candidate:
    """Return the one of `baseline` and the eligible `candidates` with the best worst case.

    Ties go to the higher clean macro-F1, then the higher certified accuracy, then the earlier one.
    """
    eligible = [
        baseline,
        *(candidate for candidate in candidates if not candidate.rejection_reason),
    ]
    if baseline.worst_case_f1 is None:  # no validation item was rewritten, so no gain is measurable
        return max(eligible, key=lambda candidate: len(candidate.added_items))

    def get_rank_key(candidate: Candidate) -> tuple[float, float, float]:
        result = candidate.validation
        return candidate.worst_case_f1 or 0, result.clean.macro_f1, result.certified_accuracy or 0

    return max(eligible, key=get_rank_key)


def build_selection_table(
    candidates: Sequence[Candidate], selected: Candidate, options: HardenOptions
) -> ResultTable:
    """Return a table of the validation metrics of `candidates`, with `selected` marked."""
    rows = [
        (
            candidate.name,
            candidate.validation.clean.macro_f1,
            candidate.worst_case_f1,
            candidate.validation.certified_accuracy,
            len(candidate.added_items),
            "chosen" if candidate is selected else candidate.rejection_reason,
        )
        for candidate in candidates
    ]
    columns = ("Candidate", "Clean", "Worst case", "Proven", "Items added", "Verdict")
    note = (
        "Clean and worst case are macro-F1 on validation items. In the worst case an item must be "
        "right under every probe that hardening is for, each aimed afresh at the candidate. "
        f"A candidate may lose {options.clean_cost:g} on clean items (harden.clean_cost) and "
        f"{options.other_cost:g} under another probe (harden.other_cost), or as much as chance "
        "explains."
    )
    return ResultTable("The choice on validation data", columns, rows, note)
