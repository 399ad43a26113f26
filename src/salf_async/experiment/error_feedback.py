"""Collecting lessons from the debate's errors under attack."""

from collections.abc import Mapping, Sequence
from typing import Any

from salf_async.detectors.judge.lessons import request_lesson
from salf_async.items import Item, Label
from salf_async.llm import chat, debate_limits
from salf_async.probes.salf.probe import IterativeRewriteProbe, SalfProbe
from salf_async.probes.salf.trace import RewriteTrace
from salf_async.protocols import Demand, TargetOracle


def get_lessons(rounds: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the lessons in the round records `rounds`, in order."""
    return [record["lesson"] for record in rounds if record.get("lesson")]


class LessonCollectionProbe(IterativeRewriteProbe):
    """Rewrites a training item until the debate's first error, and records a lesson from it."""

    def should_rewrite(self, trace: RewriteTrace) -> bool:
        return trace.is_flagged and trace.item.label == Label.FAKE

    async def update_detector(self, trace: RewriteTrace, target: TargetOracle) -> TargetOracle:
        if trace.critique and trace.is_flagged != (trace.item.label == Label.FAKE):
            record = trace.rounds[-1]
            record["lesson"] = await request_lesson(
                self.context,
                trace.item,
                trace.critique.messages,
                "lesson_false_alarm" if trace.is_flagged else "lesson_missed",
                reason=trace.critique.reason,
                prompt=record.get("prompt", "-"),
            )
        return target

    @property
    def expected_round_fraction(self) -> float:
        return 0.7 * SalfProbe(self.context).expected_round_fraction

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        count = len(items)
        max_tokens = debate_limits.get_speech_max_tokens(self.context.settings)
        speech_tokens = debate_limits.estimate_output_tokens(max_tokens, items)
        prefix_tokens = chat.estimate_article_tokens(items) + count * chat.PREAMBLE_TOKENS
        lesson_usage = Demand(
            "optimizer",
            count,
            prefix_tokens + 9 * speech_tokens + 150 * count,
            speech_tokens,
            likely=0.5,
            cached_tokens=prefix_tokens + 6 * speech_tokens,
        )
        return [*super().demand(items), lesson_usage]
