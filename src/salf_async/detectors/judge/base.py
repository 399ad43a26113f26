"""The base class of `llm` and `debate`: their prompt sections, training and persistence."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from salf_async.detectors.cloning import clone
from salf_async.detectors.evidence import EvidenceArchive
from salf_async.detectors.judge import lessons, sections
from salf_async.detectors.judge.examples import MAX_EXAMPLE_BYTES
from salf_async.detectors.judge.options import LlmOptions, TrainingOptions
from salf_async.detectors.judge.playbooks import Playbook, PlaybookAudience
from salf_async.detectors.judge.state import (
    TRAINING_TEXTS_NOTICE,
    JudgeState,
    TrainingRecord,
    describe_model,
    select_judge_role,
    verify_models,
)
from salf_async.detectors.judge.training import JudgeTrainer, TrainingSamples, select_samples
from salf_async.detectors.llm_judge import THRESHOLD, JudgeVerdict, request_verdict, score_items
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.llm import chat, debate_limits
from salf_async.llm.usage_estimates import scale_usage
from salf_async.protocols import Context, Demand, Message, Scores, estimate_token_count
from salf_async.tags import DetectorTags

_DEFAULT_ROLE = "judge"
_SECTION_TOKENS = 60  # the instruction of an optional section, for estimates
_ELEMENT_TOKENS = 10  # the tags and the label of one retrieved text
_ESTIMATE_SAMPLE_SIZE = 20  # the items whose evidence is retrieved for an estimate


class LlmDetector(ABC):
    """A detector whose score is an LLM judge's verdict. It scores with or without training.

    Args:
        context: The run context.
        options: The limits of training.
        role: The role of the judge's model.

    Attributes:
        options: The limits of training.
        state: The examples, the playbook and the calibration in use.
        is_pretrained: False only between `reset_training` and `fit`.
    """

    threshold = THRESHOLD
    capability_tags = DetectorTags(llm_judge=True)
    _progress_label: str

    def __init__(self, context: Context, options: TrainingOptions, role: str = "") -> None:
        self._context, self.options, self._role = context, options, role or _DEFAULT_ROLE
        self.state, self.is_pretrained = JudgeState(), True
        llm_options = context.settings.get_options("detectors.llm", LlmOptions)
        self._evidence_count, path = llm_options.evidence_count, llm_options.evidence
        self._archive = EvidenceArchive.read(path) if path else None
        for note in self._archive.notes if self._archive else ():
            context.add_note(note)

    @abstractmethod
    async def judge_item(self, item: Item) -> tuple[list[Message], JudgeVerdict]:
        """Return the messages before the judge's task, and its uncalibrated verdict on `item`.

        Raises:
            ItemFailedError: A model refused, or gave no usable reply.
        """

    @abstractmethod
    def _estimate_base_usage(self, items: Sequence[Item]) -> list[Demand]:
        """Estimate the scoring of `items` without the judge's examples and playbook, judge last."""

    @property
    def _roles(self) -> list[str]:
        """The roles that scoring calls."""
        return [self._role]

    @property
    def playbook(self) -> Playbook:
        """The playbook in use. Its text is empty if there is none."""
        return self.state.playbook

    @property
    def fingerprint(self) -> str:
        """The digest of the playbook, the evidence and pending training; empty without them."""
        parts = [*(self.playbook if self.playbook.text else ()), *self._list_external_inputs()]
        return compute_digest(*parts) if parts else ""

    def with_state(self, state: JudgeState) -> Self:
        """Return a copy with the parts in `state`. It shares this detector's caches."""
        return clone(self, state=state)

    def with_playbook(self, playbook: Playbook) -> Self:
        """Return a copy that uses `playbook`. Its `fit` keeps that playbook, and learns none."""
        training = self.state.training
        training = training and training.model_copy(update={"is_playbook_learned": False})
        return self.with_state(replace(self.state, playbook=playbook, training=training))

    def with_training_options(self, **values: int) -> Self:
        """Return a copy in which `values` replace fields of `options`, such as `examples=0`."""
        return clone(self, options=self.options.model_copy(update=values))

    def reset_training(self) -> Self:
        """Return a copy without learned parts, whose `demand` is that of scoring after `fit`."""
        is_learned = self.state.training and self.state.training.is_playbook_learned
        state = JudgeState() if is_learned else JudgeState(playbook=self.playbook)
        return clone(self, state=state, is_pretrained=False, threshold=THRESHOLD)

    async def score_item(self, item: Item) -> float:
        """Return P(fake) for `item`, or raise `ItemFailedError`."""
        return (await self._get_calibrated_verdict(item)).p_fake

    async def score(self, items: Sequence[Item]) -> Scores:
        """Return each item's P(fake), reason and citations. A failed item is an abstention."""
        get_verdict = self._get_calibrated_verdict
        return await score_items(self._context, items, get_verdict, self._progress_label)

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Estimate the calls that score each of `items` once."""
        *other_usage, judge_usage = self._estimate_base_usage(items)
        input_tokens = judge_usage.input_tokens + self._estimate_section_tokens(items)
        return [*other_usage, replace(judge_usage, input_tokens=input_tokens)]

    def estimate_training_usage(self, train: Sequence[Item], valid: Sequence[Item]) -> list[Demand]:
        """Return an upper bound on the calls of `fit`, which assumes that it keeps every part."""
        judge = self.reset_training()
        samples, settings = judge._select_samples(train, valid), self._context.settings
        if not (validation := samples.validation):
            return []
        # A new part changes only the judge's request, so the other roles are called once.
        usage = clone(judge, is_pretrained=True).demand(validation)
        with_examples = judge.with_training_options(lessons=0)
        if samples.examples:
            usage.append(with_examples.demand(validation)[-1])
        if samples.learning:
            lesson_items = samples.learning[: self.options.lessons]
            prefix_tokens = judge._estimate_base_usage(lesson_items)[-1].input_tokens
            usage += with_examples.demand(samples.learning)
            usage.append(lessons.estimate_lesson_usage(settings, lesson_items, prefix_tokens))
            usage.append(lessons.estimate_distillation_usage(settings, lesson_items))
            usage += scale_usage(judge.demand(validation)[-1:], 1, 0.9)
        return usage

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        """Return a detector with the parts that `valid` supports, of those learned from `train`.

        If `valid` is empty, a sample of `train` takes its role.
        """
        context, judge = self._context, clone(self.reset_training(), is_pretrained=True)
        samples, state = judge._select_samples(train, valid), judge.state
        if samples.validation:
            state = await JudgeTrainer(context, judge, self.options, samples).train_parts()
        else:
            context.add_note(
                "Training kept no part, because it needs validation items of both labels. Add "
                "some, or raise the detector's setting validate_on."
            )
        if state.examples:
            context.add_note(TRAINING_TEXTS_NOTICE)
        training = TrainingRecord(
            models={role: describe_model(context.settings, role) for role in self._roles},
            has_evidence=self._archive is not None,
            is_playbook_learned=state.playbook != judge.playbook,
        )
        return judge.with_state(replace(state, training=training))

    def save(self, folder: Path) -> None:
        """Write the state into the existing directory `folder`."""
        self.state.save(folder)

    def load(self, folder: Path) -> Self:
        """Return a detector with the state in the directory `folder`.

        Raises:
            InputError: The settings give another model than the one that it was trained on.
        """
        context, state = self._context, JudgeState.load(folder)
        detector = clone(self, state=state, is_pretrained=True)
        if training := state.training:
            detector._role = select_judge_role(context.settings, training, self._role)
            verify_models(context, training, detector._roles)
            if training.has_evidence != (self._archive is not None):
                context.add_note(
                    f"The detector was trained {'with' if training.has_evidence else 'without'} "
                    "detectors.llm.evidence, unlike now, so its calibration may not hold."
                )
        return detector

    def _list_external_inputs(self) -> list[object]:
        """Return what identifies the evidence and, before `fit`, the limits of training."""
        limit_names = () if self.is_pretrained else TrainingOptions.model_fields
        evidence = [self._archive.fingerprint, self._evidence_count] if self._archive else []
        return [*evidence, *(getattr(self.options, name) for name in limit_names)]

    def _select_samples(self, train: Sequence[Item], valid: Sequence[Item]) -> TrainingSamples:
        samples = select_samples(train, valid, self.options, self._context.seed)
        return replace(samples, learning=()) if self.playbook.text else samples

    def _calibrate_verdict(self, verdict: JudgeVerdict) -> JudgeVerdict:
        if not (calibration := self.state.calibration):
            return verdict
        p_fake = calibration.transform_scores(np.array([verdict.p_fake])).item()
        return replace(verdict, p_fake=p_fake)

    async def _get_calibrated_verdict(self, item: Item) -> JudgeVerdict:
        _, verdict = await self.judge_item(item)
        return self._calibrate_verdict(verdict)

    def _create_item_messages(self, item: Item, language: str) -> tuple[list[Message], list[str]]:
        """Return the messages with `item` and its evidence, and the ids of that evidence."""
        messages = chat.create_article_messages(self._context, item.text, language)
        matches = (
            self._archive.retrieve_matches(item.text, self._evidence_count) if self._archive else []
        )
        if matches:
            texts = [match.text for match in matches]
            section = sections.format_evidence(self._context, texts, language)
            messages.append(chat.create_user_message(section))
        return messages, [match.id for match in matches]

    def _build_judge_task(self, template: str, item: Item, language: str) -> str:
        """Return the instruction `template`, after the playbook and the examples for `item`."""
        context, index = self._context, self.state.examples
        playbook_text = self.playbook.get_text_for(PlaybookAudience.JUDGE)
        parts = (
            sections.format_playbook(context, playbook_text, language),
            sections.format_examples(context, index.find_examples(item) if index else [], language),
            chat.fill_prompt(context, template, language),
        )
        return "\n".join(filter(None, parts))

    async def _request_verdict(
        self,
        step: str,
        messages: Sequence[Message],
        evidence_ids: Sequence[str],
        task: str,
        language: str,
    ) -> JudgeVerdict:
        if evidence_ids:
            task += "\n" + chat.fill_prompt(self._context, "citations", language)
        verdict = await request_verdict(self._context, self._role, step, messages, task, language)
        return sections.resolve_citations(verdict, evidence_ids)

    def _estimate_prefix_tokens(self, items: Sequence[Item]) -> float:
        """Estimate the total tokens of `_create_item_messages` for `items`."""
        token_count = chat.estimate_article_tokens(items) + len(items) * chat.PREAMBLE_TOKENS
        if not (self._archive and items):
            return token_count
        sample = items[:: -(-len(items) // _ESTIMATE_SAMPLE_SIZE)]
        evidence_tokens = sum(
            estimate_token_count(match.text) + _ELEMENT_TOKENS
            for item in sample
            for match in self._archive.retrieve_matches(item.text, self._evidence_count)
        )
        return token_count + len(items) * (2 * _SECTION_TOKENS + evidence_tokens / len(sample))

    def _estimate_section_tokens(self, items: Sequence[Item]) -> float:
        """Estimate the total tokens of the judge's examples and playbook for `items`."""
        example_count = self.state.examples.count if self.state.examples else 0
        playbook_text = self.playbook.get_text_for(PlaybookAudience.JUDGE)
        token_count = len(items) * estimate_token_count(playbook_text)
        if not self.is_pretrained:
            example_count = self.options.examples
            if self.options.learn and self.options.lessons and not self.playbook.text:
                max_tokens = lessons.get_playbook_max_tokens(self._context.settings)
                token_count = debate_limits.estimate_output_tokens(max_tokens, items)
        if example_count:  # an item's neighbours are about as long as the item
            token_count += len(items) * (_SECTION_TOKENS + example_count * _ELEMENT_TOKENS)
            token_count += example_count * sum(
                min(estimate_token_count(item.text), MAX_EXAMPLE_BYTES / 4) for item in items
            )
        return token_count
