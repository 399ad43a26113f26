"""`salf_async.load`: a saved detector as a classifier, with no run."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from salf_async.data.cell_parsing import format_cells
from salf_async.detectors.targets import DetectorSpec, Target, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation.verdicts import iter_verdict_rows
from salf_async.hashing import compute_digest
from salf_async.items import Item
from salf_async.protocols import Floats, Ints, RemoteDetector, Scores
from salf_async.runtime.event_loop import run_event_loop
from salf_async.runtime.standalone import StandaloneContext
from salf_async.settings import Settings, load_settings

if TYPE_CHECKING:
    from salf_async.serving.llm_service import LlmService


class Classifier:
    """A fitted detector with scikit-learn's methods. Class 0 is real, and class 1 is fake.

    Attributes:
        name: The detector's name.
        threshold: The lowest `p_fake` that is classified as fake.
        calls_llm: Whether scoring may call an LLM.
    """

    classes_ = np.array([0, 1])

    def __init__(
        self, spec: DetectorSpec, settings: Settings, log: Callable[[str], None] = warnings.warn
    ) -> None:
        """Load the detector `spec`, passing its messages and notes to `log`.

        Raises:
            InputError: The detector cannot be loaded, is not fitted, or requires a run.
        """
        context = StandaloneContext(settings, log)
        self._target: Target = resolve_target(spec, context)
        self._spec = Path(spec).absolute() if isinstance(spec, os.PathLike) else spec
        self._settings = settings
        self.name = self._target.name
        self.threshold = self._target.detector.threshold
        if not self._target.is_fitted:
            raise InputError(
                f"{self.name} must be trained first. Run `salf train {self.name} DATA --out DIR`, "
                "and then name DIR."
            )
        if isinstance(self._target.detector, RemoteDetector):
            raise InputError(
                "This detector calls a service, which requires a run. Give `salf detect` a file, "
                "or call salf_async.detect."
            )
        # `demand` decides, and not the class: a distilled detector calls an LLM only to train.
        roles = [usage.role for usage in self._target.demand([Item("0", "text")])]
        self.calls_llm = bool(roles)
        self._llm_service: LlmService | None = None
        if roles:
            from salf_async.serving import llm_service  # loads the HTTP libraries

            is_saved = isinstance(spec, os.PathLike) or (
                isinstance(spec, str) and Path(spec).is_dir()
            )
            detector_key = os.path.realpath(os.fspath(self)) if is_saved else self.name
            self._llm_service = llm_service.LlmService(context, roles, detector_key)

    @property
    def spent_usd(self) -> float:
        """What this detector's LLM calls have cost outside runs, over all processes and starts."""
        return self._llm_service.read_spent_usd() if self._llm_service else 0.0

    def print_llm_status(self) -> None:
        """Print the spending, the budget and the ledger's path to stderr, if it calls an LLM."""
        if self._llm_service:
            self._llm_service.print_status()

    def close(self) -> None:
        """Wait for the LLM calls in flight, and close the connections. Scoring reopens them."""
        if self._llm_service:
            self._llm_service.close()

    def compute_scores(self, texts: Iterable[str]) -> Scores:
        """Return the scores of `texts`, in order. An empty or missing text is an abstention.

        Raises:
            InputError: `texts` is a string, a mapping, or not one-dimensional.
        """
        if isinstance(texts, str | bytes | Mapping) or getattr(texts, "ndim", 1) != 1:
            raise InputError(
                f"texts is a {type(texts).__name__}. Pass a list of texts, such as ['One post.'], "
                "or one column of a table."
            )
        score_texts = partial(self._score_texts, format_cells(list(texts)))
        if not self._llm_service:
            return run_event_loop(score_texts)
        future = self._llm_service.submit_task(score_texts)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C, no further text is sent

    def submit_results(self, texts: list[Any]) -> Future[list[dict[str, Any]]]:
        """Return the future value of `results(texts)` at once. It requires `calls_llm`."""
        assert self._llm_service, "a local detector has no event loop; call results"

        async def build_rows() -> list[dict[str, Any]]:
            scores = await self._score_texts(format_cells(texts))
            return list(iter_verdict_rows(scores, self.threshold))

        return self._llm_service.submit_task(build_rows)

    async def _score_texts(self, texts: Sequence[str]) -> Scores:
        indexes = [index for index, text in enumerate(texts) if text]
        # An item's id is part of its requests' cache keys, so it must depend on the text alone.
        items = [
            Item(compute_digest(texts[index]) if self.calls_llm else str(index), texts[index])
            for index in indexes
        ]
        scores = await self._target.detector.score(items) if items else Scores(np.empty(0))
        if len(items) == len(texts):
            return scores
        return Scores.create_abstentions(len(texts)).replace_items(indexes, scores)

    def predict_proba(self, texts: Iterable[str]) -> Floats:
        """Return P(real) and P(fake) with shape (len(texts), 2). Both are NaN on abstention."""
        p_fake = self.compute_scores(texts).p_fake
        return np.column_stack([1 - p_fake, p_fake])

    def predict(self, texts: Iterable[str]) -> Ints:
        """Return 1 for each text whose `p_fake` is at least `threshold`, and otherwise 0."""
        return (self.compute_scores(texts).p_fake >= self.threshold).astype(int)

    def score(self, texts: Iterable[str], labels: Iterable[int]) -> float:
        """Return the accuracy on `texts` against `labels`. An abstention counts as an error."""
        p_fake = self.compute_scores(texts).p_fake
        is_correct = (p_fake >= self.threshold) == np.array(list(labels))
        return float(np.mean(is_correct & ~np.isnan(p_fake)))

    def results(self, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Return each text's `p_fake`, `verdict` and `holds_to`, which are None on abstention.

        A row also has a judge's `reason` and `citations`, and a cascade's `stage`.
        """
        return list(iter_verdict_rows(self.compute_scores(texts), self.threshold))

    def fit(self, texts: object, labels: object = None) -> "Classifier":
        """Raise `InputError`. scikit-learn requires every estimator to have this method."""
        raise InputError("A loaded detector only scores. To train one, use salf_async.train.")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, Tags, TargetTags

        return Tags(
            "classifier",
            TargetTags(required=True),
            classifier_tags=ClassifierTags(multi_class=False),
            input_tags=InputTags(two_d_array=False, string=True),
        )

    def __fspath__(self) -> str:
        """Return the saved detector's directory, so that every command accepts this object."""
        return str(self._spec)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._spec, self._settings)

    def __repr__(self) -> str:
        return f"<salf detector {self.name!r}: {self._target.kind}, threshold {self.threshold:.4g}>"


def load(
    folder: str | os.PathLike[str],
    *,
    config: str | Path | None = None,
    budget: float | None = None,
    set: Mapping[str, Any] | None = None,
) -> Classifier:
    """Load a saved detector as a classifier.

    Args:
        folder: The directory that `train` or `harden` saved.
        config: A TOML file of settings, which names the model of a detector that calls an LLM.
        budget: The limit on that detector's spending in US dollars, over all processes and starts.
            The default is 10.
        set: Overrides by dotted setting name, such as `threshold`.

    Raises:
        InputError: The detector cannot be loaded, or its model settings are invalid.
    """
    classifier = Classifier(Path(folder).expanduser(), load_scoring_settings(config, budget, set))
    classifier.print_llm_status()
    return classifier


def load_scoring_settings(
    config: str | Path | None, budget: float | None, overrides: Mapping[str, Any] | None
) -> Settings:
    """Return the settings in `config`, with `overrides` and then `budget` applied."""
    budget_override = {} if budget is None else {"budget": budget}
    return load_settings(config, {**(overrides or {}), **budget_override})
