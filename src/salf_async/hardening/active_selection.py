"""AgentAug's active selection (Bu et al., 2025) of the synthetic items that help held-out folds.

Unlike in the paper, no model is trained on the fold that evaluates it, or on anything derived
from that fold.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np
from anyio import to_thread
from pydantic import Field
from scipy import sparse

from salf_async.data import assign_duplicate_groups
from salf_async.detectors.targets import Target, fit_target
from salf_async.errors import InputError
from salf_async.hardening.synthetic_items import get_parent_ids
from salf_async.hashing import compute_digest, compute_items_digest, compute_stable_hash
from salf_async.items import Item, Label
from salf_async.metrics import compute_macro_f1
from salf_async.protocols import Detector, Floats, Ints, SupportsEmbedding, Trainable
from salf_async.runtime.run import RunContext
from salf_async.settings import Options
from salf_async.text.ngrams import NgramVectorizer

_MAX_ANCHOR_COUNT = 2000
_BLOCK_ROW_COUNT = 2000  # rows of the similarity matrix that are in memory at once


class ActiveOptions(Options):
    """The settings under `[harden.active]`.

    Attributes:
        folds: The number of cross-validation folds.
        rounds: The maximum number of rounds in each fold.
        anchors: The fraction of held-out items, by highest entropy, that serve as anchors.
        step: The maximum number of items that a round tries.
        votes: The fraction of eligible folds that must keep an item.
    """

    folds: int = Field(5, ge=2, le=20)
    rounds: int = Field(6, ge=1, le=100)
    anchors: float = Field(0.3, gt=0, le=1)
    step: int = Field(500, ge=1)
    votes: float = Field(0.6, gt=0, le=1)


def assign_folds(train: Sequence[Item], fold_count: int, seed: int) -> dict[str, int]:
    """Assign stratified folds to `train`, keeping near-duplicates and rewrites together.

    Returns:
        The fold index, from 0 to `fold_count - 1`, by `root_id`.

    Raises:
        InputError: If a class has fewer than `fold_count` duplicate groups.
    """
    fold_by_root_id: dict[str, int] = {}
    fold_by_group: dict[int, int] = {}
    group_counts: Counter[Label | None] = Counter()
    pairs = zip(train, assign_duplicate_groups(train), strict=True)
    for item, group in sorted(pairs, key=lambda pair: compute_stable_hash(seed, pair[0].stable_id)):
        if group not in fold_by_group:
            fold_by_group[group] = group_counts[item.label] % fold_count
            group_counts[item.label] += 1
        fold_by_root_id[item.root_id] = fold_by_group[group]
    if (min_count := min(group_counts[label] for label in Label)) < fold_count:
        raise InputError(
            f"Active selection needs {fold_count} distinct training items of each class, and one "
            f"class has {min_count}. Lower harden.active.folds, or pass --select all."
        )
    return fold_by_root_id


async def select_synthetic_items(
    run: RunContext,
    base: Target,
    train: Sequence[Item],
    valid: Sequence[Item],
    pool: Sequence[Item],
    options: ActiveOptions,
) -> list[Item]:
    """Select synthetic items by cross-validation.

    Args:
        run: The run, which memoizes every fit.
        base: The detector to train.
        train: The original training items.
        valid: The validation items that each fit may tune on.
        pool: The synthetic items to select from.
        options: The settings.

    Returns:
        The items of `pool` that were kept by `options.votes` of the folds which could use them.
    """
    folds = assign_folds(train, options.folds, run.seed)
    eligible_counts: Counter[str] = Counter()
    vote_counts: Counter[str] = Counter()
    with run.track_progress("Selecting", options.folds) as advance:
        for fold in range(options.folds):
            held_out_ids = {root_id for root_id in folds if folds[root_id] == fold}
            fold_pool = [item for item in pool if held_out_ids.isdisjoint(get_parent_ids(item))]
            held_out = [item for item in (*train, *pool) if item.root_id in held_out_ids]
            fold_train = [item for item in train if item.root_id not in held_out_ids]
            eligible_counts.update(item.id for item in fold_pool)
            if fold_pool:
                indexes = await _select_in_fold(
                    run, base, fold_train, valid, fold_pool, held_out, options
                )
                vote_counts.update(fold_pool[index].id for index in indexes)
            advance(1)
    return [
        item
        for item in pool
        if vote_counts[item.id] and vote_counts[item.id] / eligible_counts[item.id] >= options.votes
    ]


async def _select_in_fold(
    run: RunContext,
    base: Target,
    train: Sequence[Item],
    valid: Sequence[Item],
    pool: Sequence[Item],
    held_out: Sequence[Item],
    options: ActiveOptions,
) -> list[int]:
    """Add the items nearest the least certain held-out ones, and keep them if held-out F1 rises."""
    detector = base.detector
    assert isinstance(detector, Trainable)
    initial = await fit_target(base, train, valid, run)
    key = compute_digest(initial.fingerprint, compute_items_digest(pool))

    async def fit_and_score(indexes: Sequence[int]) -> list[float]:
        model = await detector.fit([*train, *(pool[index] for index in sorted(indexes))], valid)
        return list((await model.score(held_out)).p_fake.tolist())

    async def run_rounds() -> list[int]:
        vectors = await _embed_items(initial.detector, [*pool, *held_out])
        p_fake = (await initial.detector.score(held_out)).p_fake
        threshold, random = initial.detector.threshold, Random(compute_stable_hash(run.seed, key))
        step_size = min(options.step, math.ceil(len(pool) / options.rounds))
        selected: list[int] = []
        remaining = set(range(len(pool)))
        for round_index in range(options.rounds):
            anchors = _find_least_certain(p_fake, threshold, options.anchors) + len(pool)
            similarities = await to_thread.run_sync(
                _compute_anchor_similarities, vectors, len(pool), anchors
            )
            if not (proposed := _select_most_similar(pool, remaining, similarities, step_size)):
                break
            compute_scores = partial(fit_and_score, selected + proposed)
            new_p_fake = np.array(
                await run.remembered(f"active/{key}/{round_index}", compute_scores), float
            )
            new_objective = _compute_objective(held_out, new_p_fake, threshold)
            if new_objective > _compute_objective(held_out, p_fake, threshold):
                selected, p_fake = selected + proposed, new_p_fake
                remaining -= set(proposed)
            else:  # revert, and discard half so that the next round proposes other items
                remaining -= set(random.sample(proposed, math.ceil(len(proposed) / 2)))
            run.cancellation.raise_if_cancelled()
        return selected

    return await run.remembered(f"active/{key}", run_rounds)


async def _embed_items(detector: Detector, items: Sequence[Item]) -> Any:
    """Return a row of unit length for each item, in a dense or a sparse matrix."""
    if isinstance(detector, SupportsEmbedding):
        rows = await detector.embed(items)
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    texts = [item.text for item in items]
    return await to_thread.run_sync(lambda: NgramVectorizer.fit(texts).transform(texts))


def _find_least_certain(p_fake: Floats, threshold: float, fraction: float) -> Ints:
    # The entropy of a prediction is highest at the threshold, and falls on either side.
    anchor_count = min(math.ceil(fraction * len(p_fake)), _MAX_ANCHOR_COUNT)
    return np.argsort(np.abs(p_fake - threshold), kind="stable")[:anchor_count]


def _compute_anchor_similarities(vectors: Any, row_count: int, anchors: Ints) -> Floats:
    """Return the cosine similarity of each of the first `row_count` rows to its nearest anchor."""
    anchor_columns = vectors[anchors].T
    blocks = (
        vectors[start : min(start + _BLOCK_ROW_COUNT, row_count)] @ anchor_columns
        for start in range(0, row_count, _BLOCK_ROW_COUNT)
    )
    return np.concatenate(
        [(block.toarray() if sparse.issparse(block) else block).max(axis=1) for block in blocks]
    )


def _select_most_similar(
    pool: Sequence[Item], remaining: set[int], similarities: Floats, step_size: int
) -> list[int]:
    # Stratified, so that the style of the rewrites does not come to predict one label.
    ranked = sorted(remaining, key=lambda index: (-similarities[index], index))
    selected = []
    for label, label_count in Counter(item.label for item in pool).items():
        quota = math.ceil(step_size * label_count / len(pool))
        selected += [index for index in ranked if pool[index].label == label][:quota]
    return selected


def _compute_objective(held_out: Sequence[Item], p_fake: Floats, threshold: float) -> float:
    """Return the mean of the macro-F1 on the clean held-out items, and that on all of them."""
    labels = np.array([item.label for item in held_out])
    is_scored = ~np.isnan(p_fake)
    is_clean = is_scored & np.array([item.origin is None for item in held_out])
    masks = (is_clean, is_scored)
    return sum(compute_macro_f1(labels[mask], p_fake[mask], threshold) for mask in masks) / 2
