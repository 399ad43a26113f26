"""A detector that wraps a user's function or model, and cannot be trained."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from salf_async.detectors.canaries import ScoreCanaries
from salf_async.detectors.output_adapter import OutputAdapter, OutputOptions
from salf_async.detectors.python.invocation import SCORING_METHODS, ModelInvoker
from salf_async.errors import InputError, Status
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.protocols import Context, Floats, Scores
from salf_async.runtime.user_code import hash_object_state

_SAMPLE_TEXT = "The council said on Monday that the bridge will reopen."
_MIN_FAILURE_LIMIT = 8


class PythonOptions(OutputOptions):
    """The settings under `detectors.python`."""

    fold: bool = False  # apply Unicode normalisation to the model's input
    batch_size: int = Field(256, ge=1, exclude=True)


class CallableDetector:
    """Scores with `model`: a function of a list of texts, or an object with a scoring method.

    A text for which `model` returns None or raises an exception is an abstention.
    """

    def __init__(self, context: Context, options: PythonOptions, model: Any) -> None:
        self.threshold = options.threshold
        self._context = context
        self.options = options
        self._model = model
        self._last_scored_text = _SAMPLE_TEXT  # serves as a health check
        self._clean_item_count = self._failure_count = 0
        self._has_noted_failure = False

    @property
    def _should_normalize(self) -> bool:
        return self.options.fold

    @cached_property
    def _invoker(self) -> ModelInvoker:
        method_names = [
            name for name in SCORING_METHODS if callable(getattr(self._model, name, None))
        ]
        if not method_names:
            raise InputError(
                f"A {type(self._model).__name__} is not a detector. Pass a function from a list of "
                "texts to their scores, or an object with predict_proba or decision_function."
            )
        adapter = OutputAdapter("python", self.options)
        if classes := list(getattr(self._model, "classes_", ())):
            adapter.find_fake_indexes(classes)
        return ModelInvoker(self._model, method_names[0], adapter, self._should_normalize)

    @cached_property
    def fingerprint(self) -> str:
        _ = self._invoker  # reject an object that cannot score before the run starts
        return compute_digest(hash_object_state(self._model))

    @cached_property
    def _canaries(self) -> ScoreCanaries | None:
        return ScoreCanaries(self._context, self.fingerprint, set_size=16, set_count=8)

    async def verify_unchanged(self) -> None:
        async def fetch_live_scores(texts: list[str]) -> Floats:
            (result,) = await self._score_batches([texts])
            return np.full(len(texts), np.nan) if isinstance(result, InputError) else result

        if self._canaries:
            await self._canaries.verify_scores("The detector", fetch_live_scores)

    async def score(self, items: Sequence[Item]) -> Scores:
        texts, batch_size = [item.text for item in items], self.options.batch_size
        batches = [texts[start : start + batch_size] for start in range(0, len(texts), batch_size)]
        p_fake, error_indexes = np.full(len(items), np.nan), list[int]()
        for batch_index, result in enumerate(await self._score_batches(batches)):
            start = batch_index * batch_size
            if isinstance(result, InputError):
                result, failed_indexes = await self._score_individually(
                    items[start : start + batch_size], result
                )
                error_indexes += [start + index for index in failed_indexes]
            else:
                self._last_scored_text = texts[start]
                self._clean_item_count += sum(
                    not item.origin for item in items[start : start + batch_size]
                )
            p_fake[start : start + batch_size] = result
        if self._canaries:
            self._canaries.record_scores(texts, p_fake)
        abstained = dict.fromkeys(np.flatnonzero(np.isnan(p_fake)).tolist(), Status.NO_VERDICT)
        return Scores(p_fake, abstained | dict.fromkeys(error_indexes, Status.ERROR))

    async def _score_batches(self, batches: list[list[str]]) -> list[Floats | InputError]:
        if self._invoker.is_async:
            return await self._context.map_concurrently(batches, self._invoker.call_async)
        return [result async for result in self._context.batches(self._invoker, batches)]

    async def _score_individually(
        self, items: Sequence[Item], error: InputError
    ) -> tuple[Floats, list[int]]:
        """Return the scores and failed indexes, or raise `error` if the model itself is broken."""
        if isinstance((await self._score_batches([[self._last_scored_text]]))[0], InputError):
            raise error
        results = await self._score_batches([[item.text] for item in items])
        failed_indexes = [
            index for index, result in enumerate(results) if isinstance(result, InputError)
        ]
        self._clean_item_count += sum(not item.origin for item in items)
        self._failure_count += sum(not items[index].origin for index in failed_indexes)
        if (
            self._failure_count
            > min(self._clean_item_count - 1, max(_MIN_FAILURE_LIMIT, self._clean_item_count / 2))
            > 0
        ):
            raise error
        if failed_indexes and not self._has_noted_failure:
            self._has_noted_failure = True
            cause = str(error).removesuffix(" Fix that and run again.")
            self._context.add_note(f"Texts on which the detector raises count as errors. {cause}")
        return np.array(
            [np.nan if isinstance(result, InputError) else result.item() for result in results]
        ), failed_indexes
