"""Token limits and side names shared by the debate and the models that comment on a verdict."""

from collections.abc import Sequence

from salf_async.items import Item, get_main_prompt_language
from salf_async.llm.routes import resolve_route
from salf_async.settings import Settings

# The fraction of `max_tokens` that a reply of the requested length uses, by prompt language.
_MAX_TOKENS_UTILIZATION = {"en": 0.65, "zh": 0.5}
SIDE_NAMES = {"en": {"real": "real", "fake": "fake"}, "zh": {"real": "真", "fake": "假"}}


def get_speech_max_tokens(settings: Settings) -> int:
    """Return `max_tokens` for a speech. The limits of advice, lessons and playbooks follow it."""
    return settings.salf.speech_tokens or (
        24 if resolve_route(settings, "debater").is_toy_model else 240
    )


def estimate_output_tokens(max_tokens: int, items: Sequence[Item]) -> float:
    """Estimate the total output tokens of one reply per item, each limited to `max_tokens`."""
    language = get_main_prompt_language([item.text for item in items[:200]])
    return _MAX_TOKENS_UTILIZATION[language] * max_tokens * len(items)
