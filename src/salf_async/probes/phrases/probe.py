"""The `phrases` search, and the probe that adds a phrase that it found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Self

import numpy as np
from anyio import to_thread
from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from salf_async import settings
from salf_async.errors import InputError
from salf_async.hashing import compute_digest, compute_items_digest, compute_stable_hash
from salf_async.items import Item, Label
from salf_async.probes.languages import check_language_support, is_language_supported
from salf_async.probes.phrases import search
from salf_async.probes.phrases.class_keywords import ClassKeyword, mine_class_keywords
from salf_async.probes.phrases.findings import PhraseFindings
from salf_async.probes.phrases.phrase_evaluator import EMPTY_PHRASE, Phrase, PhraseEvaluator
from salf_async.protocols import (
    Context,
    Demand,
    Detector,
    LlmCaller,
    Outcome,
    Probe,
    Search,
    SearchResult,
    SupportsGradients,
    SupportsWordScan,
    TargetOracle,
)
from salf_async.tags import ProbeTags

_DEFAULT_QUERY_BUDGET = 20_000
_MAX_SAMPLE_SIZE = 100  # training items of each class on which phrases are measured
# The search methods whose weaker phrase also becomes a probe, for comparison and not for training.
_BASELINE_PROBES = {method: f"phrases-{method}" for method in ("cue", "bank", "gradient")}
# Each direction adds the best phrase and the best of the user's candidates.
_MAX_PROBE_COUNT = len(_BASELINE_PROBES) + 4
_OMISSION_NOTE = "phrases added only the phrases in probes.phrases.candidates"
_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]


@dataclass(frozen=True)
class AddPhrase(Probe):
    """Adds one `phrase` to items of both classes."""

    name: str
    phrase: Phrase
    context: Context = field(compare=False)

    def __post_init__(self) -> None:
        tags = ProbeTags(target_independent=True, diagnostic=self.name in _BASELINE_PROBES.values())
        object.__setattr__(self, "capability_tags", tags)

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        support_flags = check_language_support(self.context, items, _OMISSION_NOTE)
        is_from_user = self.name.startswith("phrases-list")
        return [
            Outcome(item.derive(self.phrase.add_to_text(item.text), self.name))
            if is_supported or is_from_user
            else Outcome(None)
            for item, is_supported in zip(items, support_flags, strict=True)
        ]


class PhraseSearch(Search):
    """Searches the training split for phrases that flip predictions, in both directions."""

    class Options(settings.Options):
        words: int = Field(10, ge=1, le=50)  # the maximum length of a phrase
        queries: int | None = Field(None, ge=200, le=10_000_000)  # the query budget of one search
        candidates: Annotated[
            list[_Text], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)
        ] = Field([], max_length=200)

        @model_validator(mode="after")
        def _validate_query_budget(self) -> Self:
            if (self.queries or _DEFAULT_QUERY_BUDGET) < 20 * len(self.candidates):
                raise ValueError(
                    "needs 20 queries for each candidate; "
                    f"set probes.phrases.queries to at least {20 * len(self.candidates)}"
                )
            return self

    def __init__(self, context: Context, options: Options) -> None:
        super().__init__(context, options)
        self._query_budget = options.queries or _DEFAULT_QUERY_BUDGET

    def validate_target(self, target: Detector, train: Sequence[Item]) -> list[Demand]:
        self._sample_by_class(self._shuffle_labeled(train))
        if isinstance(target, LlmCaller) and not self.options.queries:
            raise InputError(
                f"The probe 'phrases' makes {_DEFAULT_QUERY_BUDGET:,} queries by default, and this "
                "detector calls an LLM for each. Set a query budget, as in "
                "--set probes.phrases.queries=1000, and check the cost with --dry-run."
            )
        return []

    def count_max_queries(self, target: Detector, items: Sequence[Item]) -> int:
        return self._query_budget + (_MAX_PROBE_COUNT - 1) * len(items)

    def _shuffle_labeled(self, train: Sequence[Item]) -> list[Item]:
        labeled = [item for item in train if item.label is not None]
        return sorted(
            labeled,
            key=lambda item: compute_stable_hash(self.context.seed, "phrases", item.stable_id),
        )

    def _sample_by_class(self, shuffled: Sequence[Item]) -> dict[Label, list[Item]]:
        size = min(_MAX_SAMPLE_SIZE, self._query_budget // 40)
        samples = {label: [i for i in shuffled if i.label == label][:size] for label in Label}
        if not all(samples.values()):
            raise InputError(
                "The probe 'phrases' needs fake and real items in the training split. "
                "Use data with both labels, or check the splits with `salf data`."
            )
        return samples

    async def find_probes(self, train: Sequence[Item], target: TargetOracle) -> SearchResult:
        """Return a probe for each phrase found on `train`. This sets the budget of `target`."""
        self.validate_target(target, train)
        shuffled = self._shuffle_labeled(train)
        supported = await to_thread.run_sync(lambda: list(filter(is_language_supported, shuffled)))
        if len({item.label for item in supported}) == len(Label):
            shuffled = supported
        else:
            check_language_support(self.context, shuffled, _OMISSION_NOTE)
            supported = []
            if not self.options.candidates:
                return SearchResult({})
        with self.context.track_progress("Searching for phrases", self._query_budget) as advance:
            evaluators = {
                label: PhraseEvaluator(target, items, advance)
                for label, items in self._sample_by_class(shuffled).items()
            }
            for evaluator in evaluators.values():
                await evaluator.measure_phrases([EMPTY_PHRASE], evaluator.all_indices)
            # One run may search several detectors, which their clean margins distinguish.
            margins = [evaluator.get_margins(EMPTY_PHRASE) for evaluator in evaluators.values()]
            digest = compute_digest(
                self.options.model_dump(), compute_items_digest(shuffled), margins
            )
            run_search = partial(self._search_both_directions, evaluators, supported, target)
            record = await self.context.remembered(f"phrases/{digest}", run_search)
        findings = PhraseFindings.from_record(record)
        probes = {
            name: AddPhrase(name, phrase, self.context)
            for name, phrase in findings.phrases_by_probe.items()
        }
        return SearchResult(probes, findings.create_tables())

    async def _search_both_directions(
        self, evaluators: dict[Label, PhraseEvaluator], train: Sequence[Item], target: TargetOracle
    ) -> dict[str, Any]:
        """Return the findings' record. If `train` is empty, try only the user's candidates."""
        keywords = await to_thread.run_sync(mine_class_keywords, train) if train else {}
        findings = PhraseFindings()
        # The first direction has half of the query budget, and the second all that remains.
        target.query_budget = self._query_budget // 2 + len(evaluators[Label.FAKE].items)
        await self._search_direction(evaluators[Label.REAL], Label.FAKE, keywords, findings)
        target.query_budget = self._query_budget
        await self._search_direction(evaluators[Label.FAKE], Label.REAL, keywords, findings)
        findings.query_count = target.query_count
        return findings.to_record()

    async def _search_direction(
        self,
        evaluator: PhraseEvaluator,
        target_label: Label,
        keywords_by_label: dict[Label, list[ClassKeyword]],
        findings: PhraseFindings,
    ) -> None:
        """Add to `findings` the phrases that flip the evaluator's items to `target_label`."""
        target, max_words = evaluator.target, self.options.words
        keywords, user_texts = keywords_by_label.get(target_label, []), self.options.candidates
        suffix = "-to-fake" if target_label == Label.FAKE else ""
        results: dict[str, Phrase | None] = {}  # by the search method's name in the report
        user_phrases = await search.rank_user_phrases(evaluator, user_texts) if user_texts else []
        results["bank"] = await search.search_keyword_pairs(evaluator, keywords, max_words)
        if white_box := target.get_capability(SupportsGradients) if keywords_by_label else None:
            results["gradient"] = await search.search_by_gradient(evaluator, white_box, max_words)
        if keywords_by_label and (scanner := target.get_capability(SupportsWordScan)):
            results["scan"] = await search.scan_vocabulary(evaluator, scanner, max_words)
        if white_box and (scanned := results.get("scan")):
            results["swaps"] = await search.refine_by_word_swaps(evaluator, white_box, scanned)
        ranked = await search.rank_keywords(evaluator, keywords, max_words)
        top_keywords = await search.measure_top_keywords(evaluator, ranked, keywords)
        results["cue"] = top_keywords[0] if top_keywords else None
        results["greedy"] = await search.search_greedily(evaluator, ranked, max_words)

        rows = [(method, phrase) for method, phrase in results.items() if phrase]
        best = min((phrase for _, phrase in rows), key=evaluator.compute_objective, default=None)
        probes = {
            f"phrases{suffix}": best,
            f"phrases-list{suffix}": user_phrases[0] if user_phrases else None,
        }
        if target_label == Label.REAL:
            probes |= {name: results.get(method) for method, name in _BASELINE_PROBES.items()}
        findings.phrases_by_probe |= {name: phrase for name, phrase in probes.items() if phrase}
        label_name = target_label.name.lower()
        for method, phrase in [*rows, *(("list", phrase) for phrase in user_phrases)]:
            is_measured = ~np.isnan(evaluator.get_margins(phrase))
            clean_accuracy = float(np.mean(evaluator.get_margins(EMPTY_PHRASE)[is_measured] > 0))
            probe_names = ", ".join(name for name, other in probes.items() if other is phrase)
            metrics = [int(is_measured.sum()), clean_accuracy, evaluator.compute_accuracy(phrase)]
            findings.phrase_rows.append(
                [label_name, method, phrase.text, phrase.position, *metrics, probe_names]
            )
        frequencies = {keyword.text: keyword.document_frequencies for keyword in keywords}
        findings.keyword_rows += [
            [label_name, p.text, p.position, *frequencies[p.text], evaluator.compute_accuracy(p)]
            for p in top_keywords
        ]
