"""Batched scoring of texts, locally or on the cluster."""

from collections.abc import Callable, Sequence

import numpy as np

from salf_async.items import Item
from salf_async.protocols import Context, Floats


async def score_texts(
    context: Context,
    score_batch: Callable[[list[str]], Floats],
    items: Sequence[Item],
    batch_size: int,
) -> Floats:
    """Score the texts of `items` in batches.

    Args:
        context: Runs the batches.
        score_batch: Maps a list of texts to their scores. It must be picklable.
        items: The items to score.
        batch_size: The maximum number of texts in one call to `score_batch`.

    Returns:
        The scores, of shape (item_count,).
    """
    batches = (
        [item.text for item in items[start : start + batch_size]]
        for start in range(0, len(items), batch_size)
    )
    return np.concatenate(
        [np.empty(0), *[scores async for scores in context.batches(score_batch, batches)]]
    )
