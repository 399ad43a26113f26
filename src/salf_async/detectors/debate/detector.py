"""SALF's detector: three debaters per side, four stages, and a judge."""

from collections.abc import Sequence
from typing import NamedTuple

from salf_async.detectors.judge import sections
from salf_async.detectors.judge.base import LlmDetector
from salf_async.detectors.judge.options import DebateOptions
from salf_async.detectors.judge.playbooks import PlaybookAudience, read_playbook
from salf_async.detectors.judge.state import JudgeState
from salf_async.detectors.llm_judge import JudgeVerdict
from salf_async.hashing import compute_digest, compute_stable_hash
from salf_async.items import Item
from salf_async.llm import chat, debate_limits
from salf_async.protocols import (
    Context,
    Critique,
    Demand,
    Message,
    Request,
    estimate_token_count,
)
from salf_async.runtime.scheduler import gather_all
from salf_async.storage.records import DebateRecord
from salf_async.text.language import identify_item_language

STAGES = ("opening", "question", "rebuttal", "closing")
# The name of each side and stage in a prompt, by template language.
_LOCALIZED_NAMES = {
    "en": debate_limits.SIDE_NAMES["en"] | {stage: stage for stage in STAGES},
    "zh": debate_limits.SIDE_NAMES["zh"]
    | {"opening": "立论", "question": "质询", "rebuttal": "答辩", "closing": "总结"},
}
# Transcripts are cached because a score and a critique are requested for the same text.
_TRANSCRIPT_CACHE_SIZE = 512

Speech = dict[str, str]  # the keys are "stage", "side" and "text"


class _Transcript(NamedTuple):
    speeches: list[Speech]
    messages: list[Message]  # the judge's input
    evidence_ids: list[str]
    verdicts: dict[str, JudgeVerdict]  # keyed by the judge's task


class DebateDetector(LlmDetector):
    """Scores an item by an LLM judge's verdict on a debate about it.

    Args:
        context: The run context.
        options: The table `[detectors.debate]`. None reads it from the settings.
        source: The run id, run directory or text file of a playbook, as in `debate:SOURCE`.

    Attributes:
        speech_tokens: `max_tokens` for one speech.
    """

    Options = DebateOptions
    _progress_label = "Debating"

    def __init__(
        self, context: Context, options: DebateOptions | None = None, source: str = ""
    ) -> None:
        options = options or context.settings.get_options("detectors.debate", DebateOptions)
        super().__init__(context, options)
        if source:
            self.state = JudgeState(playbook=read_playbook(context.settings.runs_dir, source))
        self.speech_tokens = debate_limits.get_speech_max_tokens(context.settings)
        self._transcripts: dict[tuple[str, str, str], _Transcript] = {}

    @property
    def fingerprint(self) -> str:
        """The digest of the playbook, the speech limit, the evidence and pending training."""
        return compute_digest(*self.playbook, self.speech_tokens, *self._list_external_inputs())

    @property
    def _roles(self) -> list[str]:
        return ["debater", self._role]

    async def get_critique(self, item: Item) -> Critique:
        """Return the transcript and the judge's reason for `item`, or raise `ItemFailedError`."""
        transcript, verdict = await self._debate_item(item)
        p_fake = self._calibrate_verdict(verdict).p_fake
        record = DebateRecord(speeches=transcript.speeches, p_fake=p_fake, reason=verdict.reason)
        return Critique(transcript.messages, verdict.reason, record)

    async def judge_item(self, item: Item) -> tuple[list[Message], JudgeVerdict]:
        transcript, verdict = await self._debate_item(item)
        return transcript.messages, verdict

    def _estimate_base_usage(self, items: Sequence[Item]) -> list[Demand]:
        count = len(items)
        speech_tokens = debate_limits.estimate_output_tokens(self.speech_tokens, items)
        prefix_tokens = self._estimate_prefix_tokens(items)
        team_playbook_text = self.playbook.get_text_for(PlaybookAudience.TEAM)
        team_playbook_tokens = estimate_token_count(team_playbook_text)
        # Two speakers each read 0, 2, 4 and 6 speeches, of which the last two are not cached.
        debater_input = (
            8 * prefix_tokens + 24 * speech_tokens + count * (8 * 60 + 4 * team_playbook_tokens)
        )
        debater_cached = 6 * prefix_tokens + 12 * speech_tokens
        judge_input = prefix_tokens + 8 * speech_tokens + 120 * count
        judge_cached = prefix_tokens + 6 * speech_tokens
        debater_output = 8 * speech_tokens
        return [
            Demand(
                "debater", 8 * count, debater_input, debater_output, 4, cached_tokens=debater_cached
            ),
            Demand("judge", count, judge_input, 70 * count, cached_tokens=judge_cached),
        ]

    async def _debate_item(self, item: Item) -> tuple[_Transcript, JudgeVerdict]:
        language = identify_item_language(item)
        key = item.root_id, item.text, self.playbook.get_text_for(PlaybookAudience.TEAM)
        if (transcript := self._transcripts.get(key)) is None:
            transcript = self._transcripts[key] = await self._run_debate(item, language)
            if len(self._transcripts) > _TRANSCRIPT_CACHE_SIZE:
                del self._transcripts[next(iter(self._transcripts))]
        task = self._build_judge_task("debate_judge", item, language)
        if task not in transcript.verdicts:
            step = f"debate/{item.root_id}/verdict"
            transcript.verdicts[task] = await self._request_verdict(
                step, transcript.messages, transcript.evidence_ids, task, language
            )
        return transcript, transcript.verdicts[task]

    async def _run_debate(self, item: Item, language: str) -> _Transcript:
        """Request the speeches of each stage in turn, the two sides concurrently."""
        messages, evidence_ids = self._create_item_messages(item, language)
        # Judges have a position bias. An item's rewrites keep its order, so they compare fairly.
        is_real_first = compute_stable_hash(self._context.seed, item.stable_root_id) % 2
        sides = ("real", "fake") if is_real_first else ("fake", "real")
        speeches: list[Speech] = []
        for stage in STAGES:
            stage_speeches = await gather_all(
                *(self._request_speech(item, messages, stage, side, language) for side in sides)
            )
            speeches += stage_speeches
            messages = [*messages, _create_stage_message(stage_speeches, language)]
        return _Transcript(speeches, messages, evidence_ids, {})

    async def _request_speech(
        self, item: Item, messages: list[Message], stage: str, side: str, language: str
    ) -> Speech:
        task = self._build_task(
            f"debate_{stage}",
            language,
            self.playbook.get_text_for(PlaybookAudience.TEAM) if side == "fake" else "",
            side=_LOCALIZED_NAMES[chat.get_template_language(language)][side],
            words=chat.get_target_length(self.speech_tokens, language),
        )
        # A prefix cache may charge for writes, so only one speaker writes the newest message.
        shared_count = len(messages) - (side == "fake")
        request = Request(
            [*messages, chat.create_user_message(task)],
            self.speech_tokens,
            may_be_cut=True,
            shared=shared_count,
        )
        text = await self._context.ask("debater", f"debate/{item.root_id}/{stage}/{side}", request)
        return {"stage": stage, "side": side, "text": text}

    def _build_task(
        self, template: str, language: str, playbook_text: str, **fields: object
    ) -> str:
        """Fill `template`, and prepend the playbook unless `playbook_text` is empty."""
        task = chat.fill_prompt(self._context, template, language, **fields)
        playbook_section = sections.format_playbook(self._context, playbook_text, language)
        return f"{playbook_section}\n{task}" if playbook_section else task


def _create_stage_message(speeches: Sequence[Speech], language: str) -> Message:
    names = _LOCALIZED_NAMES[chat.get_template_language(language)]
    lines = (
        f"[{names[speech['side']]}, {names[speech['stage']]}] {chat.escape_markup(speech['text'])}"
        for speech in speeches
    )
    return chat.create_user_message("\n".join(lines))
