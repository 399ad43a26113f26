"""AgentAug's four augmentations that make a real video fake, and a control that stays real.

A code gives the state of the Text and the Visuals, before and after: Original, Manipulated,
None, or (not in AgentAug) Paraphrased.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from salf_async.constraints import semantic_constraint
from salf_async.data import hash_text
from salf_async.data.videos import Clip
from salf_async.errors import InputError, ItemFailedError, Status
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item, get_prompt_language
from salf_async.llm import chat
from salf_async.protocols import Context, Demand, Request, estimate_token_count
from salf_async.settings import suggest_name
from salf_async.text.language import identify_item_language
from salf_async.video.library import LibraryVideo

AUGMENTATION_CODES = {
    "substitution": "TOVN_TOVM",
    "editing": "TOVO_TOVM",
    "distortion": "TOVO_TMVO",
    "fabrication": "TNVO_TMVO",
    "control": "TOVO_TPVO",
}
TEXT_AUGMENTATIONS = ("distortion", "fabrication", "control")
_RECORD_COLUMNS = (
    *("video_id", "title", "ocr", "visual_materials", "label", "source"),
    *("synthetic", "parent_id", "probe", "run", "text"),
)
_CAPTION_SCHEMA = chat.create_object_schema(caption={"type": "string"})


@dataclass(frozen=True)
class SyntheticVideo:
    """A synthetic video, as a list of clips that is never rendered.

    Attributes:
        seed: The real video from which it is derived.
        augmentation: A key of `AUGMENTATION_CODES`.
        text: The title, and after a newline any on-screen text.
        clips: The clips, in playing order.
    """

    seed: Item
    augmentation: str
    text: str
    clips: Sequence[Clip]

    def to_record(self, run_id: str) -> dict[str, Any]:
        """Return the row of the records file: AgentAug's columns, then the provenance."""
        code = AUGMENTATION_CODES[self.augmentation]
        fake, real = (
            ("假", "真") if get_prompt_language(self.seed.text) == "zh" else ("fake", "real")
        )
        title, _, ocr = self.text.partition("\n")
        label = real if self.augmentation == "control" else fake
        agentaug_values = (
            f"{self.seed.id}_{code}",
            title,
            ocr.strip(),
            [*map(str, self.clips)],
            label,
        )
        provenance_values = (True, self.seed.id, code, run_id, self.text)
        return dict(
            zip(
                _RECORD_COLUMNS,
                (*agentaug_values, f"Generated_{code}", *provenance_values),
                strict=True,
            )
        )


def resolve_augmentations(names: Sequence[str], *, add_control: bool) -> list[str]:
    """Return the requested augmentations, in the order of `AUGMENTATION_CODES`.

    Args:
        names: Names or codes of augmentations. Empty for all but the control.
        add_control: Whether to add the control if any of them generates text.

    Raises:
        InputError: One of `names` is unknown.
    """
    name_by_alias = {name: name for name in AUGMENTATION_CODES}
    name_by_alias |= {code: name for name, code in AUGMENTATION_CODES.items()}
    for name in names:
        if name not in name_by_alias:
            raise InputError(f"There is no path '{name}'. {suggest_name(name, AUGMENTATION_CODES)}")
    selected = {name_by_alias[name] for name in names} or {*AUGMENTATION_CODES} - {"control"}
    if add_control and selected.intersection(TEXT_AUGMENTATIONS):
        selected.add("control")
    return [name for name in AUGMENTATION_CODES if name in selected]


def estimate_augmentation_usage(
    augmentations: Sequence[str], seeds: Sequence[Item]
) -> list[Demand]:
    """Estimate the LLM calls of applying `augmentations` to each of `seeds`."""
    text_augmentation_count = sum(
        augmentation in TEXT_AUGMENTATIONS for augmentation in augmentations
    )
    if not text_augmentation_count:
        return []
    call_count = text_augmentation_count * len(seeds)
    caption_tokens = text_augmentation_count * chat.estimate_article_tokens(seeds)
    rewriter_usage = Demand(
        "rewriter",
        call_count,
        300 * call_count + caption_tokens,
        10 * call_count + caption_tokens,
        waits=text_augmentation_count,
    )
    check_usage = semantic_constraint.estimate_usage(seeds) if "control" in augmentations else []
    return [rewriter_usage, *check_usage]


async def augment_video(
    context: Context, augmentation: str, seed: LibraryVideo, donor_clips: Sequence[Clip]
) -> SyntheticVideo:
    """Derive a synthetic video from a real one.

    Args:
        context: The run context.
        augmentation: A key of `AUGMENTATION_CODES`.
        seed: The real video.
        donor_clips: Other videos' clips, best first.

    Raises:
        ItemFailedError: There is no donor clip, the model refused, or its caption was rejected.
    """
    own_clips = [shot.clip for shot in seed.shots]
    if augmentation in TEXT_AUGMENTATIONS:
        return SyntheticVideo(
            seed.item, augmentation, await _generate_caption(context, augmentation, seed), own_clips
        )
    if not donor_clips:
        raise ItemFailedError(Status.GATE_FAILED, "no other video tells a different story")
    if augmentation == "substitution":
        # The clip count is kept, or a detector would learn to count cuts.
        return SyntheticVideo(
            seed.item, augmentation, seed.item.text, sorted(donor_clips[: len(own_clips)])
        )
    rng = np.random.default_rng(compute_stable_hash(context.seed, augmentation, seed.item.id))
    is_replacement = len(own_clips) > 1 and rng.random() < 0.5
    index = rng.integers(len(own_clips) + (not is_replacement))
    clips = [*own_clips[:index], donor_clips[0], *own_clips[index + is_replacement :]]
    return SyntheticVideo(seed.item, augmentation, seed.item.text, clips)


async def _generate_caption(context: Context, augmentation: str, seed: LibraryVideo) -> str:
    original, step = seed.item.text, f"{augmentation}/{seed.item.id}"
    scenes = "\n".join(f"- {shot.description}" for shot in seed.shots if shot.description)
    language = identify_item_language(seed.item)
    prompt = chat.fill_prompt(
        context,
        f"video_{augmentation}",
        language,
        caption=chat.escape_markup(original),
        scenes=chat.escape_markup(scenes) or "-",
    )
    prompt = chat.add_language_instruction(context, prompt, language)
    max_tokens = chat.scale_rewrite_max_tokens(
        100 + round(3 * estimate_token_count(original)), language
    )
    request = Request([chat.create_user_message(prompt)], max_tokens, _CAPTION_SCHEMA)

    def parse_caption(reply: str) -> str:
        caption: str = chat.unescape_markup(
            chat.parse_json_object(reply, caption=str)["caption"].strip()
        )
        if hash_text(caption) == hash_text(original):
            raise ValueError("caption equals the original caption")
        return caption

    caption = await context.ask("rewriter", step, request, parse_caption)
    if not caption:
        raise ItemFailedError(Status.BLOCKED, "the model declined")
    if augmentation == "control":
        result = await semantic_constraint.check_rewrite(
            context, f"check/{seed.item.id}", original, caption, language, check_length=False
        )
        if result.objection:
            raise ItemFailedError(Status.GATE_FAILED, result.objection)
    elif objection := semantic_constraint.check_language(original, caption, language):
        raise ItemFailedError(Status.GATE_FAILED, objection)
    return caption
