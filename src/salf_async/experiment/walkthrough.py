"""The walk-through: a minimal SALF run, for a toy model that takes half a minute per round."""

import shlex
from collections.abc import Sequence

from salf_async.data import sample_items
from salf_async.experiment.names import DEBATE_NAME
from salf_async.items import Item, Label
from salf_async.llm.routes import resolve_route
from salf_async.settings import SalfSettings, Settings

_ITEM_COUNT = 2
WARNING = (
    f"With this model SALF is only a walk-through: {_ITEM_COUNT} short items, one round and "
    "short speeches. Lift that with --limit N and --set salf.speech_tokens=240."
)


def is_required(settings: Settings, target_name: str) -> bool:
    """Return whether a run against `target_name` uses a toy model and has no `--limit`."""
    role = "debater" if target_name == DEBATE_NAME else "rewriter"
    return settings.limit is None and resolve_route(settings, role).is_toy_model


def reduce_settings(settings: Settings) -> Settings:
    """Return `settings` with one round and no detector update, unless those are set explicitly."""
    # A toy model's lessons are useless.
    defaults = {"rounds": 1, "detector_update": False}
    salf_settings = SalfSettings(**(defaults | settings.salf.model_dump(exclude_unset=True)))
    return settings.model_copy(update={"salf": salf_settings})


def select_short_items(items: Sequence[Item], seed: int) -> list[Item]:
    """Sample the walk-through's items from the shortest fifth of each label of `items`."""
    short_items: list[Item] = []
    for label in Label:
        labelled_items = (item for item in items if item.label == label)
        by_length = sorted(labelled_items, key=lambda item: len(item.text.encode()))
        short_items += by_length[: len(by_length) // 5 + 1]
    return sample_items(short_items, _ITEM_COUNT, seed)


def format_show_hint(run_id: str, item_id: str) -> str:
    """Return the note with the command that prints the rounds of `item_id` in the run `run_id`."""
    command = shlex.join(["salf", "show", run_id, item_id])
    return f"To read the walk-through of SALF, step by step: {command}"
