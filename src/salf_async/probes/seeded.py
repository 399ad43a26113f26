"""The base class and helpers of probes that apply a seeded random edit to each text."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from random import Random
from typing import Any, ClassVar

from salf_async.hashing import compute_stable_hash
from salf_async.items import Item
from salf_async.probes.languages import SUPPORTED_LANGUAGES, note_omitted_edits
from salf_async.protocols import Outcome, Probe, TargetOracle
from salf_async.settings import Options
from salf_async.tags import ProbeTags
from salf_async.text.language import identify_language
from salf_async.text.protected_tokens import LINK_OR_HANDLE

_LINK_OR_HANDLE_GROUP = re.compile(f"({LINK_OR_HANDLE.pattern})")
_BATCH_SIZE = 1000


class SeededProbe(Probe):
    """A probe that needs no model. A subclass defines `name`, `edit_text` and any `Options`."""

    name: ClassVar[str]
    capability_tags = ProbeTags(target_independent=True, cheap_to_recompute=True)
    # The report's note on what `edit_other_language` omits.
    omission_note = "items were left unchanged by typos and by the dateline and boilerplate probes"

    @staticmethod
    def edit_text(text: str, rng: Random, options: Any) -> str:
        """Return the edited English or Chinese `text`, using `rng` for every random choice."""
        raise NotImplementedError

    @staticmethod
    def edit_other_language(text: str, rng: Random, options: Any) -> str:
        """Return the edited `text` of any other language. The default makes no edit."""
        return text

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        edit_batch = partial(_edit_batch, type(self), self.options, self.context.seed)
        rows = [(item.stable_id, item.text, item.language_prior) for item in items]
        batches = (rows[start : start + _BATCH_SIZE] for start in range(0, len(rows), _BATCH_SIZE))
        edited = [row async for batch in self.context.batches(edit_batch, batches) for row in batch]
        note_omitted_edits(self.context, (language for _, language in edited), self.omission_note)
        return [
            Outcome(item.derive(text, self.name) if text else None)
            for item, (text, _) in zip(items, edited, strict=True)
        ]


def _edit_batch(
    probe: type[SeededProbe],
    options: Options,
    seed: int,
    rows: Sequence[tuple[str, str, str | None]],
) -> list[tuple[str | None, str]]:
    """Return the edited text, or None, and the language of each (id, text, language prior)."""
    results: list[tuple[str | None, str]] = []
    for stable_id, text, prior in rows:
        language = identify_language(text, prior)
        edit = probe.edit_text if language in SUPPORTED_LANGUAGES else probe.edit_other_language
        edited = edit(text, Random(compute_stable_hash(seed, probe.name, stable_id)), options)
        results.append((edited if edited != text and edited.strip() else None, language))
    return results


def sample_indices(count: int, rate: float, rng: Random) -> Iterator[int]:
    """Yield each index below `count` with probability `rate`, by drawing geometric gaps."""
    scale = 1 / math.log1p(-rate) if rate < 1 else 0
    index = -1
    while (index := index + 1 + int(math.log(1 - rng.random()) * scale)) < count:
        yield index


def split_at_links(text: str) -> Iterator[tuple[str, str]]:
    """Split `text` into pairs of an editable segment and the link or handle after it, or ""."""
    has_link = "@" in text or "http" in text or "www." in text
    parts = _LINK_OR_HANDLE_GROUP.split(text) if has_link else [text]
    return itertools.zip_longest(parts[::2], parts[1::2], fillvalue="")
