"""Detection of rewrites that leak their label, through class imbalance or a style for each class.

A detector then learns the style in place of the label. It improves on similar rewrites and fails
on all others, so no validation metric would show the harm.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from salf_async.data import sample_items
from salf_async.hardening.synthetic_items import get_probe_name
from salf_async.items import Item, Label
from salf_async.metrics import compute_class_means_error
from salf_async.text.ngrams import NgramVectorizer

_MAX_RATE_RATIO = 1.25  # between the two classes' rewrites per item
_FOLD_COUNT = 5
_MAX_PAIR_COUNT = 2000
# In standard deviations of the originals. On GossipCop and PolitiFact, rewrites in one style reach
# 0.06, and rewrites in a style for each class reach 0.6 to 1.8.
_MIN_LEAKAGE_EFFECT = 0.25
_MIN_LEAKAGE_Z = 2.5  # in standard errors


def remove_label_leakage(
    rewrites: Sequence[Item], parents: Sequence[Item], seed: int
) -> tuple[list[Item], list[str]]:
    """Remove the rewrites that would leak their label in training.

    Args:
        rewrites: Synthetic items, which are checked separately for each probe.
        parents: The labelled items that they derive from.
        seed: The seed for subsampling.

    Returns:
        The remaining rewrites in their order, and a warning for each probe that lost any.
    """
    removed_object_ids, warnings = set[int](), []
    for probe, probe_rewrites in _group_by_probe(rewrites).items():
        retained = _balance_classes(probe_rewrites, parents, seed)
        if not retained:
            label_name = "fake" if probe_rewrites[0].label else "real"
            warnings.append(
                f"Every '{probe}' training item is {label_name}, so a detector would learn that "
                f"this style means {label_name}. They are left out. Add rewrites of the other "
                "class."
            )
        elif style_warnings := find_style_leakage(retained, parents, seed):
            retained = []
            warnings += style_warnings.values()
        elif removed_count := len(probe_rewrites) - len(retained):
            warnings.append(
                f"{removed_count:,} of the {len(probe_rewrites):,} '{probe}' rewrites are left "
                "out, so that fakes and real news are rewritten about as often."
            )
        removed_object_ids |= set(map(id, probe_rewrites)) - set(map(id, retained))
    return [item for item in rewrites if id(item) not in removed_object_ids], warnings


def find_style_leakage(
    rewrites: Sequence[Item], parents: Sequence[Item], seed: int
) -> dict[str, str]:
    """Return a warning, by probe name, for each probe whose style depends on the parent's label."""
    return {
        probe: (
            f"The '{probe}' rewrites change fakes in one way and real news in another, so a "
            "detector would learn the style for the label. Nothing is trained or tuned on them. "
            "Rewrite both classes with the same instruction."
        )
        for probe, probe_rewrites in _group_by_probe(rewrites).items()
        if _is_style_label_dependent(probe_rewrites, parents, seed)
    }


def _group_by_probe(rewrites: Sequence[Item]) -> dict[str, list[Item]]:
    groups = defaultdict(list)
    for item in rewrites:
        if not item.clips:  # `salf video` has its own controls, and its items are more than a text
            groups[get_probe_name(item)].append(item)
    return groups


def _balance_classes(rewrites: Sequence[Item], parents: Sequence[Item], seed: int) -> list[Item]:
    """Subsample `rewrites` to about the class proportions of `parents`."""
    parent_counts = Counter(item.label for item in parents)
    by_label = {label: [item for item in rewrites if item.label == label] for label in Label}
    min_rate = min(len(items) / max(1, parent_counts[label]) for label, items in by_label.items())
    if not min_rate:
        return []
    balanced = []
    for label, items in by_label.items():
        max_count = int(min_rate * parent_counts[label] * _MAX_RATE_RATIO) + 2
        balanced += sample_items(items, max_count, seed)
    return balanced


def _is_style_label_dependent(rewrites: Sequence[Item], parents: Sequence[Item], seed: int) -> bool:
    """Return whether rewriting moves held-out texts towards their own label."""
    parent_texts = {item.id: item.text for item in parents}
    paired_rewrites = [item for item in rewrites if item.root_id in parent_texts]
    sample = sample_items(paired_rewrites, _MAX_PAIR_COUNT, seed)
    is_fake = np.array([item.label == Label.FAKE for item in sample])
    folds = np.unique([item.root_id for item in sample], return_inverse=True)[1] % _FOLD_COUNT
    if any(len(set(is_fake[folds != fold])) < 2 for fold in range(_FOLD_COUNT)):
        return False  # a training fold lacks a class
    texts = [parent_texts[item.root_id] for item in sample] + [item.text for item in sample]
    vectors = NgramVectorizer.fit(texts).transform(texts)
    before, after = vectors[: len(sample)], vectors[len(sample) :]
    projections, shifts = np.zeros((2, len(sample)))
    for fold in range(_FOLD_COUNT):
        is_held_out = folds == fold
        weights = sum(
            sign * mask / mask.sum()
            for sign, mask in ((1, is_fake & ~is_held_out), (-1, ~is_fake & ~is_held_out))
        )
        # The difference of the class means, over originals and rewrites together. Rewrites that
        # only offset a style which the originals have therefore pass.
        direction = (before + after).T @ weights
        for output, values in (
            (projections, before @ direction),
            (shifts, (after - before) @ direction),
        ):
            output[is_held_out] = values[is_held_out] - values[~is_held_out].mean()
    effect = shifts[is_fake].mean() - shifts[~is_fake].mean()
    standard_error = compute_class_means_error(shifts, is_fake)
    min_effect = max(_MIN_LEAKAGE_EFFECT * projections.std(), _MIN_LEAKAGE_Z * standard_error)
    return bool(effect > min_effect)
