"""Training an LLM detector: examples, a playbook and a calibration, each validated in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

from anyio import to_thread

from salf_async.data import sample_items
from salf_async.detectors.judge import lessons
from salf_async.detectors.judge.calibration import fit_calibration
from salf_async.detectors.judge.examples import ExampleIndex
from salf_async.detectors.judge.options import TrainingOptions
from salf_async.detectors.judge.playbooks import Playbook, PlaybookAudience
from salf_async.detectors.judge.state import JudgeState
from salf_async.detectors.judge.validation import KEPT, Comparison, Validator
from salf_async.detectors.llm_judge import THRESHOLD, JudgeVerdict
from salf_async.errors import ItemFailedError
from salf_async.hashing import compute_items_digest
from salf_async.items import Item, Label
from salf_async.llm import chat
from salf_async.llm.model_plan import LlmPlan
from salf_async.protocols import Context, Demand, Floats, Message, ResultTable, Scores
from salf_async.storage.journal import measure_costs
from salf_async.text.language import identify_item_language, identify_main_language

TABLE_NAME = "llm-parts"
_COLUMNS = (
    *("Part", "Decision", "Macro-F1 without", "Macro-F1 with", "Macro-F1 gain", "Brier gain"),
    *("Training calls", "Training USD", "USD per 1,000 items"),
)


class TrainableJudge(Protocol):
    """The part of an LLM detector that training uses."""

    @property
    def state(self) -> JudgeState:
        """Its current parts."""

    def with_state(self, state: JudgeState) -> Self:
        """Return a copy with the parts in `state`."""

    async def score(self, items: Sequence[Item]) -> Scores:
        """Return P(fake) for each of `items`."""

    async def judge_item(self, item: Item) -> tuple[list[Message], JudgeVerdict]:
        """Return the messages before the judge's task, and its verdict on `item`."""

    def demand(self, items: Sequence[Item]) -> list[Demand]:
        """Estimate the calls that score `items`."""


@dataclass(frozen=True)
class TrainingSamples:
    """The items that training uses. A list is empty if the step that reads it is skipped.

    Attributes:
        examples: The items to index.
        learning: The training items that are scored to find errors.
        validation: The items that decide which parts are kept. They have both labels.
    """

    examples: Sequence[Item] = ()
    learning: Sequence[Item] = ()
    validation: Sequence[Item] = ()


def select_samples(
    train: Sequence[Item], valid: Sequence[Item], options: TrainingOptions, seed: int
) -> TrainingSamples:
    """Sample `train` and `valid` within the limits of `options`, with synthetic items first."""

    def sample_by_origin(items: Sequence[Item], limit: int) -> list[Item]:
        synthetic_items = sample_items([item for item in items if item.origin], limit, seed)
        return synthetic_items + sample_items([i for i in items if not i.origin], limit, seed)

    originals = [item for item in train if not item.origin]
    validation = sample_by_origin(valid, options.validate_on)
    if not valid:  # an item is never its own example, so only the lessons must exclude these
        validation = sample_items(originals, min(options.validate_on, len(originals) // 2), seed)
        validation_ids = {item.id for item in validation}
        train = [item for item in train if item.root_id not in validation_ids]
    if {item.label for item in validation} != set(Label):
        return TrainingSamples()
    learning = sample_by_origin(train, options.learn if options.lessons else 0)
    # A playbook has one language, and is used only for the items that share its templates.
    language = chat.get_template_language(identify_main_language(learning))
    learning = [
        item
        for item in learning
        if chat.get_template_language(identify_item_language(item)) == language
    ]
    return TrainingSamples(originals if options.examples else (), learning, validation)


class JudgeTrainer:
    """Trains one detector once.

    Args:
        context: The run context.
        judge: The untrained detector.
        options: The limits of training.
        samples: The items to use. `samples.validation` must not be empty.
    """

    def __init__(
        self,
        context: Context,
        judge: TrainableJudge,
        options: TrainingOptions,
        samples: TrainingSamples,
    ) -> None:
        self._context, self._judge, self._options = context, judge, options
        self._samples = samples
        self._validator = Validator(samples.validation)
        self._scores: Floats  # the raw validation scores of `_judge`
        self._rows: list[list[str | float | None]] = []
        self._counted_keys: set[bytes] = set()

    async def train_parts(self) -> JudgeState:
        """Return the parts that validation supports, and report each part's gain and cost."""
        with measure_costs() as costs:
            self._scores = (await self._judge.score(self._samples.validation)).p_fake
        self._add_row("Untrained", "baseline", costs, self._judge)
        if self._samples.examples:
            await self._train_examples()
        if self._samples.learning:
            await self._train_playbook()
        comparison, state = self._validator.compare_calibration(self._scores), self._judge.state
        self._add_row("Calibration", comparison, {}, self._judge)
        if comparison.decision == KEPT:
            calibration = fit_calibration(self._scores, self._validator.labels)
            state = replace(state, calibration=calibration)
        self._add_table()
        return state

    def _add_table(self) -> None:
        items = [*self._samples.learning, *self._samples.validation]
        name, title = TABLE_NAME, "What training kept"
        if synthetic_count := sum(item.origin is not None for item in items):
            # Hardening fits several times in one run, and a name holds one table.
            name += f"/{synthetic_count:06}/{compute_items_digest(items)[:8]}"
            title += f", with {synthetic_count:,} synthetic items"
        note = (
            f"Measured on {len(self._scores):,} validation items, which also chose the parts, so "
            "the gains are optimistic. Each part is added to the kept parts above it. Examples and "
            "playbook are measured with out-of-fold calibration wherever that helps, so the gains "
            "overlap. The last column estimates the cost of scoring with the part."
        )
        self._context.add_table(name, ResultTable(title, _COLUMNS, self._rows, note))

    async def _train_examples(self) -> None:
        examples = await to_thread.run_sync(
            ExampleIndex.from_items, self._samples.examples, self._options.examples
        )
        await self._validate_state("Examples", replace(self._judge.state, examples=examples), {})

    async def _train_playbook(self) -> None:
        context, items = self._context, self._samples.learning
        with measure_costs() as costs:
            p_fake = (await self._judge.score(items)).p_fake
            misclassified_items = [
                item
                for item, score in zip(items, p_fake, strict=True)
                if (score < THRESHOLD if item.label == Label.FAKE else score >= THRESHOLD)
            ][: self._options.lessons]
            texts = await context.map_concurrently(misclassified_items, self._request_lesson)
            language = identify_main_language(items)
            text = await lessons.distil_lessons(context, list(filter(None, texts)), language)
        if text:
            state = replace(self._judge.state, playbook=Playbook(text, PlaybookAudience.JUDGE))
            await self._validate_state("Playbook", state, costs)
        else:
            cause = "no usable lesson" if misclassified_items else "no error to learn from"
            self._add_row("Playbook", f"not learned: {cause}", costs, None)

    async def _request_lesson(self, item: Item) -> str:
        template = "lesson_missed" if item.label == Label.FAKE else "lesson_false_alarm"
        try:
            messages, verdict = await self._judge.judge_item(item)
            return await lessons.request_lesson(
                self._context,
                item,
                messages,
                template,
                reason=verdict.reason,
                prompt=item.origin.probe if item.origin else "-",
            )
        except ItemFailedError:
            return ""  # the other lessons can still produce a playbook

    async def _validate_state(
        self, part: str, state: JudgeState, learning_costs: dict[bytes, float]
    ) -> None:
        """Adopt `state` if it improves the validation scores, and add the row of `part`."""
        candidate = self._judge.with_state(state)
        with measure_costs() as costs:
            scores = (await candidate.score(self._samples.validation)).p_fake
        comparison = self._validator.compare_prompts(self._scores, scores)
        self._add_row(part, comparison, learning_costs | costs, candidate)
        if comparison.decision == KEPT:
            self._judge, self._scores = candidate, scores

    def _add_row(
        self,
        part: str,
        outcome: Comparison | str,
        costs: dict[bytes, float],
        judge: TrainableJudge | None,
    ) -> None:
        cells: list[str | float | None] = [None] * 4
        if isinstance(outcome, Comparison):
            before, after = outcome.macro_f1
            cells = [before, after, after - before, outcome.brier_gain]
        items, usd_per_thousand = self._samples.validation, None
        if judge:
            estimate = LlmPlan(self._context.settings, judge.demand(items)).estimate
            usd_per_thousand = 1000 * estimate["likely_usd"] / len(items)
        decision = outcome if isinstance(outcome, str) else outcome.decision
        # A debate's transcripts are cached in memory or replayed, so each call is counted once.
        new_costs = {key: usd for key, usd in costs.items() if key not in self._counted_keys}
        self._counted_keys.update(new_costs)
        usd = float(sum(new_costs.values()))
        self._rows.append([part, decision, *cells, len(new_costs), usd, usd_per_thousand])
