"""An adapter from a user's Python function to a probe."""

import inspect
import random
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from salf_async.errors import InputError
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item
from salf_async.protocols import Context, Outcome, Probe, TargetOracle
from salf_async.runtime.user_code import hash_object_state, wrap_user_errors
from salf_async.settings import Options
from salf_async.tags import ProbeTags


class FunctionProbe(Probe):
    """Rewrites each text with `function`.

    Args:
        context: The run's context.
        function: A synchronous callable from a text to its rewrite, or to None for no change.
        reserved_names: Names in use. Apostrophes are appended to the function's name to avoid them.

    Raises:
        InputError: If `function` is not a synchronous callable.
    """

    capability_tags = ProbeTags(target_independent=True)

    def __init__(self, context: Context, function: Any, reserved_names: Collection[str]) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise InputError(
                f"probes contains an invalid value of type {type(function).__name__}. Pass a "
                "probe's name, or a synchronous function that takes one text and returns the "
                "rewritten text."
            )
        super().__init__(context, Options())
        self.name = getattr(function, "__name__", type(function).__name__).strip("<>")
        while self.name in reserved_names:
            self.name += "'"
        self.fingerprint = hash_object_state(function)
        self._function = function

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        rewrite_items = partial(_rewrite_items, self._function, self.name, self.context.seed)
        return [
            outcome
            async for batch in self.context.batches(rewrite_items, [items])
            for outcome in batch
        ]


def _rewrite_items(
    function: Callable[[str], object], name: str, seed: int, items: Sequence[Item]
) -> list[Outcome]:
    outcomes, random_state = [], random.getstate()
    for item in items:
        # Seeding makes a function that uses `random` return the same texts in a resumed run.
        random.seed(compute_stable_hash(seed, name, item.stable_id))
        with wrap_user_errors(f"The probe '{name}'"):
            text = function(item.text)
        if not isinstance(text, str | None):
            raise InputError(
                f"The probe '{name}' returned a {type(text).__name__}. "
                "It must take one str, and return a str or None."
            )
        is_changed = text and text.strip() and text != item.text
        outcomes.append(Outcome(item.derive(text, name) if text and is_changed else None))
    random.setstate(random_state)
    return outcomes
