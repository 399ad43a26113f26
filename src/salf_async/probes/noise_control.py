"""Measure score noise, and how many predictions of a noisy detector flip on a repeated query."""

from collections.abc import Sequence

import numpy as np

from salf_async.items import Item, Label
from salf_async.protocols import AttackMethod, Floats, Outcome, Probe, TargetOracle
from salf_async.tags import ProbeTags

NOISE_SAMPLE_SIZE = 8  # items that are queried twice to decide whether a control is needed
_MIN_SCORE_NOISE = 0.01  # a smaller change in P(fake) flips almost no prediction


def create_requery_item(item: Item, probe_name: str) -> Item:
    """Return `item` with a trailing space, which bypasses caches, as derived by `probe_name`."""
    return item.derive(item.text + " ", probe_name)


async def measure_score_noise(
    items: Sequence[Item], oracle: TargetOracle, probe_name: str
) -> Floats:
    """Return the change in P(fake) when each of `items` is queried again, omitting abstentions."""
    first = await oracle.score(items)
    second = await oracle.score([create_requery_item(item, probe_name) for item in items])
    score_changes = second.p_fake - first.p_fake
    return np.asarray(score_changes[~np.isnan(score_changes)])


def is_noisy(score_changes: Floats) -> bool:
    """Return whether any of the `score_changes` from `measure_score_noise` is significant."""
    return bool((np.abs(score_changes) > _MIN_SCORE_NOISE).any())


async def find_correct_indices(items: Sequence[Item], target: TargetOracle) -> list[int]:
    """Return the indexes of the `items` that `target` predicts correctly, without abstentions."""
    p_fake = (await target.score(items)).p_fake
    is_fake = np.array([item.label == Label.FAKE for item in items], bool)
    is_correct = np.where(is_fake, p_fake >= target.threshold, p_fake < target.threshold)
    return [int(index) for index in np.flatnonzero(is_correct)]


class RequeryControl(Probe):
    """Queries each correctly predicted item once more, without an edit.

    Noise thus has one chance to flip a prediction, as it has under `controlled_probe`, whose final
    text is also a new query.

    Attributes:
        space_count: The number of spaces appended. Each probe's control has its own, because a
            shared cached score would give the controls fewer chances to flip than their probes.
    """

    capability_tags = ProbeTags(diagnostic=True)
    space_count = 1

    def __init__(self, controlled_probe: AttackMethod, controlled_probe_name: str) -> None:
        super().__init__(controlled_probe.context, controlled_probe.options)
        self.controlled_probe_name = controlled_probe_name
        self.name = f"{controlled_probe_name}-control"

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        indices, suffix = set(await find_correct_indices(items, target)), " " * self.space_count
        return [
            Outcome(item.derive(item.text + suffix, self.name) if index in indices else None)
            for index, item in enumerate(items)
        ]
