"""The interface of a detector, and its optional capabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

from salf_async.items import Item
from salf_async.protocols.arrays import Floats
from salf_async.protocols.context import Context
from salf_async.protocols.llm import Message
from salf_async.protocols.scores import Scores
from salf_async.settings import Options


class Detector(Protocol):
    """The minimal interface of a detector, which is constructed as `Class(context, options)`."""

    @property
    def threshold(self) -> float:
        """The lowest score at which an item is flagged as fake."""

    async def score(self, items: Sequence[Item]) -> Scores:
        """Return one score for each of `items`, in their order."""


@runtime_checkable
class Trainable(Detector, Protocol):
    """A detector that can be trained, saved and loaded."""

    async def fit(self, train: Sequence[Item], valid: Sequence[Item]) -> Self:
        """Train a new detector, and leave this one unchanged.

        Args:
            train: Labelled training items of both classes.
            valid: Labelled validation items, which may guide training. It may be empty.

        Returns:
            The fitted detector.
        """

    def save(self, folder: Path) -> None:
        """Write the fitted state, without pickle, into the existing directory `folder`."""

    def load(self, folder: Path) -> Self:
        """Return a new detector with the state that `save` wrote into the directory `folder`."""


@runtime_checkable
class MayBePretrained(Protocol):
    """A trainable detector that may be able to score before `fit` is called."""

    @property
    def is_pretrained(self) -> bool:
        """Whether it can score in its current state."""


@runtime_checkable
class RestorableDetectorClass(Protocol):
    """A detector class whose constructor needs an argument that a saved detector does not hold."""

    def create_unloaded(self, context: Context, options: Any) -> Trainable:
        """Return an instance on which only `load` will be called."""


@runtime_checkable
class Hardenable(Protocol):
    """A detector that offers a more robust configuration of itself."""

    @property
    def options(self) -> Options:
        """The settings that it was constructed with."""

    def hardened(self) -> Self:
        """Return an unfitted detector with more robust options, as a hardening candidate."""


@runtime_checkable
class Fingerprinted(Protocol):
    """A detector whose scores depend on more than its options, such as weights or code."""

    @property
    def fingerprint(self) -> str:
        """A value that changes whenever those dependencies change."""


@runtime_checkable
class RemoteDetector(Protocol):
    """A detector behind a service, where each query adds load and may be billed."""

    def requests(self, text_count: int, /) -> int:
        """Return the number of HTTP requests needed to score `text_count` texts."""


@runtime_checkable
class MutableDetector(Protocol):
    """A detector that can change while its name and options stay the same."""

    async def verify_unchanged(self) -> None:
        """Raise `ModelChangedError` if it no longer gives the scores that this run has stored."""


@runtime_checkable
class WrapperDetector(Protocol):
    """A detector that wraps a base detector, which may have been fitted earlier."""

    @property
    def inner_training_hashes(self) -> frozenset[int]:
        """The `hash_text` value of every text that the base detector was trained on."""


@runtime_checkable
class SupportsLocalStage(Protocol):
    """A detector that answers some items with a local model, which is free to query."""

    async def compute_local_margins(self, items: Sequence[Item]) -> Floats:
        """Return how far each item is from a local answer of each label, with no paid call.

        Returns:
            Margins of shape (item_count, 2), whose columns are indexed by `Label`. An item is
            answered locally with the label whose margin is positive, and is escalated if neither
            is. A margin changes gradually with the text, so that a search can follow it.
        """


@runtime_checkable
class SupportsEmbedding(Protocol):
    """A detector that maps items to dense vectors."""

    async def embed(self, items: Sequence[Item]) -> Floats:
        """Return the vectors of `items`, of shape (item_count, dimension)."""


@dataclass(frozen=True, slots=True)
class Attribution:
    """The contribution of each word to one item's score.

    Attributes:
        words: The distinct words of the text.
        effects: The score with each word minus the score without it, of shape (word_count,).
        p_fake: The score of the whole text.
    """

    words: Sequence[str]
    effects: Floats
    p_fake: float


@runtime_checkable
class SupportsExplanation(Protocol):
    """A detector that computes word attributions itself, so that no occlusion is needed."""

    async def explain(self, item: Item) -> Attribution:
        """Return the contribution of each word of `item` to its score."""


@dataclass(frozen=True, slots=True)
class WeightBreakdown:
    """The summands of a bounded linear model's prediction. A positive value favours fake.

    Attributes:
        term_weights: For each term, its number of occurrences and its weight.
        bias: The intercept.
        base_logit: The base detector's contribution, after clipping to the logit bound.
    """

    term_weights: Mapping[str, tuple[int, float]]
    bias: float
    base_logit: float


@runtime_checkable
class SupportsWeightBreakdown(Protocol):
    """A certified detector, whose prediction is a sum of bounded weights."""

    async def get_weight_breakdown(self, item: Item) -> WeightBreakdown:
        """Return the summands of the prediction for `item`."""


@dataclass(frozen=True)
class Vocabulary:
    """A detector's word embeddings.

    Attributes:
        words: The known words, in lower case.
        embeddings: Their vectors, of shape (word_count, dimension).
    """

    words: Sequence[str]
    embeddings: Floats


@dataclass(frozen=True)
class InputGradient:
    """The gradient for one text. Rows are the words that the detector read: the text's last ones.

    Attributes:
        embeddings: The words' vectors, of shape (word_count, dimension).
        jacobian: The derivative of the logit of fake by each embedding, of the same shape.
        p_fake: The text's score.
    """

    embeddings: Floats
    jacobian: Floats
    p_fake: float


@runtime_checkable
class SupportsGradients(Protocol):
    """A detector that exposes gradients with respect to its word embeddings."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The known words and their embeddings."""

    async def compute_gradients(self, items: Sequence[Item]) -> list[InputGradient]:
        """Return the gradient for each of `items`."""


@runtime_checkable
class SupportsWordScan(Protocol):
    """A detector that scores every one-word extension of a text in one pass."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The known words and their embeddings."""

    async def score_appended_words(self, items: Sequence[Item]) -> Floats:
        """Return the logit of fake with each word appended, of shape (item_count, word_count)."""


@dataclass(frozen=True, slots=True)
class Critique:
    """A detector's own justification of one verdict.

    Attributes:
        messages: The text and the argument about it, to which a caller appends a question.
        reason: The reason that the judge gave.
        record: The form in which a run stores it.
    """

    messages: Sequence[Message]
    reason: str
    record: Mapping[str, Any]


@runtime_checkable
class SupportsCritique(Protocol):
    """A detector that justifies its verdicts in text."""

    async def get_critique(self, item: Item) -> Critique:
        """Return the argument behind the score of `item`, or raise `ItemFailedError`."""
