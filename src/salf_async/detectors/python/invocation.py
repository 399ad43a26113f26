"""Calling a user's function or model, and converting its outputs to P(fake)."""

import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from salf_async.detectors.output_adapter import OutputAdapter
from salf_async.errors import InputError
from salf_async.protocols import Floats
from salf_async.runtime.user_code import wrap_user_errors
from salf_async.text.normalization import normalize_text

SCORING_METHODS = ("predict_proba", "decision_function", "predict", "score", "__call__")


@dataclass(frozen=True)
class ModelInvoker:
    """A callable that scores a batch of texts with a user's model.

    Attributes:
        model: The user's function or object.
        method_name: The one of `SCORING_METHODS` to call.
        adapter: Converts each output to P(fake).
        should_normalize: Whether to apply Unicode normalisation to the texts first.
    """

    model: Any
    method_name: str
    adapter: OutputAdapter
    should_normalize: bool

    def __call__(self, texts: list[str]) -> Floats | InputError:
        """Return P(fake) of shape (text_count,), with NaN where the model returns None.

        An exception from the model is returned, not raised, so that other batches continue.

        Raises:
            InputError: If the model's output is malformed.
        """
        try:
            with wrap_user_errors("The detector"):
                outputs = self._call_model(texts)
        except InputError as error:
            return error
        return self._convert_outputs(outputs, len(texts))

    async def call_async(self, texts: list[str]) -> Floats | InputError:
        """Score `texts` like `__call__`, with a model that is a coroutine function."""
        try:
            with wrap_user_errors("The detector"):
                outputs = await self._call_model(texts)
        except InputError as error:
            return error
        return self._convert_outputs(outputs, len(texts))

    @property
    def is_async(self) -> bool:
        return any(
            map(inspect.iscoroutinefunction, (getattr(self.model, self.method_name), self.model))
        )

    def _call_model(self, texts: list[str]) -> Any:
        return getattr(self.model, self.method_name)(
            list(map(normalize_text, texts)) if self.should_normalize else texts
        )

    def _convert_outputs(self, outputs: Any, text_count: int) -> Floats:
        if hasattr(outputs, "to_numpy"):
            outputs = outputs.to_numpy()
        outputs = outputs.tolist() if hasattr(outputs, "tolist") else outputs
        if not isinstance(outputs, list | tuple) or len(outputs) != text_count:
            actual = (
                f"{len(outputs)} scores" if isinstance(outputs, list) else type(outputs).__name__
            )
            raise InputError(
                f"The detector was given {text_count} texts and returned {actual}. "
                "It must take a list of texts and return a list with a score for each."
            )
        if self.method_name == "decision_function":
            with wrap_user_errors("Reading the output of decision_function"):
                logits = np.asarray(outputs, dtype=float).reshape(text_count, -1)
            outputs = (softmax(logits, axis=1) if logits.shape[1] > 1 else expit(logits)).tolist()
        classes = list(getattr(self.model, "classes_", ()))
        if classes and self.method_name in SCORING_METHODS[:2]:
            # With two classes, a single output is the probability of the second.
            rows = (row if isinstance(row, list) else [row] for row in outputs)
            rows = ([1 - row[0], row[0]] if len(row) == 1 else row for row in rows)
            outputs = [dict(zip(classes, row, strict=False)) for row in rows]
        elif classes and self.method_name == "predict":
            outputs = [
                {name: float(name == predicted) for name in classes} for predicted in outputs
            ]
        return np.array(
            [
                np.nan if output is None else self.adapter.convert_output(output)
                for output in outputs
            ]
        )
