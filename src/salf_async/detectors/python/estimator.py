"""A scikit-learn pipeline over texts, which can be trained and saved."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from anyio import to_thread

from salf_async.detectors.canaries import ScoreCanaries
from salf_async.detectors.python.callable_detector import CallableDetector
from salf_async.detectors.python.steps import fold_texts
from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.runtime.user_code import wrap_user_errors

_PIPELINE_FILE = "pipeline.skops"
_NORMALIZATION_STEP = "salf-fold"
_TRUSTED_TYPES = re.compile(
    r"sklearn\.[\w.]+\._?[A-Z]\w*"  # scikit-learn's classes
    r"|sklearn\.feature_selection\.\w+\.(chi2|f_classif|mutual_info_classif)"
    r"|scipy\.sparse\._\w+\.(csr|csc|coo|dia)_(matrix|array)"
    r"|salf_async\.detectors\.python\.steps\.fold_texts"
)


class EstimatorDetector(CallableDetector):
    """Wraps a scikit-learn estimator of texts. `fit` trains a clone, and skops saves it."""

    _is_fitted_by_salf = False  # if so, no external state can change it

    @property
    def is_pretrained(self) -> bool:
        return is_fitted(self._model)

    @cached_property
    def _canaries(self) -> ScoreCanaries | None:
        return None if self._is_fitted_by_salf else super()._canaries

    @property
    def _should_normalize(self) -> bool:
        """False if the pipeline contains the step, as one fitted by salf does from format 2 on."""
        return self.options.fold and not _has_normalization_step(self._model)

    def hardened(self) -> Self:
        options = self.options.model_copy(update={"fold": True})
        return type(self)(self._context, options, self._model)

    def _wrap_fitted_model(self, model: Any) -> Self:
        # `fit` trains on the labels 0 and 1, whatever classes the user's model had.
        output_options = {"fake_label": "1", "invert": False, "scale": 1}
        trained = type(self)(self._context, self.options.model_copy(update=output_options), model)
        trained._is_fitted_by_salf = True
        return trained

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        from sklearn.base import clone
        from sklearn.pipeline import Pipeline
        from sklearn.preprocessing import FunctionTransformer

        model = clone(self._model)
        unseeded_parameters = [
            name
            for name, value in model.get_params().items()
            if "random_state" in name and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded_parameters, self._context.seed))
        if (
            self._should_normalize
        ):  # as a step, so that the saved file gives the same scores without salf's wrapper
            model = Pipeline(
                [(_NORMALIZATION_STEP, FunctionTransformer(fold_texts)), ("model", model)]
            )
        texts = [item.text for item in train]
        labels = np.array([item.label for item in train], dtype=int)
        with wrap_user_errors("Fitting the pipeline"):
            await to_thread.run_sync(model.fit, texts, labels)
        return self._wrap_fitted_model(model)

    def save(self, folder: Path) -> None:
        import skops.io

        skops.io.dump(self._model, folder / _PIPELINE_FILE)

    def load(self, folder: Path) -> Self:
        import skops.io

        type_names = skops.io.get_untrusted_types(file=folder / _PIPELINE_FILE)
        if untrusted_type := _find_untrusted_type(type_names):
            raise InputError(
                f"The saved pipeline references {untrusted_type}, which could run code, so it is "
                "not loaded. Fit it yourself and pass it as python:module:object."
            )
        return self._wrap_fitted_model(skops.io.load(folder / _PIPELINE_FILE, trusted=type_names))


def _has_normalization_step(model: Any) -> bool:
    from sklearn.pipeline import Pipeline

    return isinstance(model, Pipeline) and model.steps[0][0] == _NORMALIZATION_STEP


def is_fitted(model: Any) -> bool:
    """Return whether the scikit-learn estimator `model` is fitted."""
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(model)
    except (NotFittedError, TypeError):
        return False
    return True


def _find_untrusted_type(type_names: Sequence[str]) -> str:
    """Return the first of `type_names` that could run arbitrary code, or an empty string."""
    return next(
        (
            name
            for name in type_names
            if not (_TRUSTED_TYPES.fullmatch(name) or _is_public_metric(name))
        ),
        "",
    )


def _is_public_metric(qualified_name: str) -> bool:
    """Allow `sklearn.metrics` functions, which fitting stores for `scoring="f1"` and the like."""
    from sklearn import metrics

    module, _, name = qualified_name.rpartition(".")
    return name in metrics.__all__ and getattr(getattr(metrics, name), "__module__", "") == module


def find_unsavable_part(model: Any) -> str:
    """Describe a part of `model` that cannot be saved safely, or return an empty string."""
    import skops.io
    from sklearn.base import clone

    try:
        return _find_untrusted_type(skops.io.get_untrusted_types(data=skops.io.dumps(clone(model))))
    except Exception:  # cloning and saving run the user's code
        return "one of its steps"
