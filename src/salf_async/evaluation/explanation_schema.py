"""The JSON that `salf explain` prints and stores. This module imports no numerical library."""

from typing import Literal, NotRequired, TypedDict

from salf_async.items import Label

LabelText = Literal["fake", "real"]


def format_label(label: Label | None) -> LabelText | None:
    """Return the spelling of `label` in the JSON."""
    return None if label is None else "fake" if label == Label.FAKE else "real"


class WordEffect(TypedDict):
    """The attribution of a score to one word."""

    word: str
    """The word."""
    effect: float | None
    """The score with the word minus the score without it, or null if it was not measured."""
    misleading_degree: float | None
    """The probability that the true class gains without the word."""
    spans: list[list[int]]
    """The `[start, end]` offsets of its occurrences."""


class FeatureWeight(TypedDict):
    """One feature's contribution to the logit of a certified detector."""

    voter: str
    """The feature."""
    times: float
    """Its count in the item."""
    vote: float
    """Its weight."""


class CertificateExplanation(TypedDict):
    """What a certified detector adds to an explanation."""

    holds_to: int | None
    """The certified radius."""
    votes: NotRequired[list[FeatureWeight]]
    """The features of a certified detector, strongest first."""
    bias: NotRequired[float]
    """Its intercept."""
    opinion: NotRequired[float]
    """Its base detector's logit."""


class ItemExplanation(CertificateExplanation):
    """The JSON of `salf explain --item`."""

    item: str
    """The item's id."""
    detector: str
    """The detector's name."""
    label: LabelText | None
    """The true label."""
    verdict: LabelText
    """The predicted label."""
    p_fake: float
    """The score."""
    synthetic: bool
    """Whether the item was generated."""
    parent: str | None
    """The id of the item that it was derived from."""
    text: str
    """The item's text."""
    words: list[WordEffect]
    """The words, strongest first."""
    method: Literal["exact", "masking"]
    """How the effects were computed."""
    queries: int
    """The number of texts that masking scored."""


class FragilityRates(TypedDict):
    """How many predictions flip when one short span of words is removed."""

    items: int
    """The number of texts with a prediction."""
    no_verdict: int
    """The number of abstentions."""
    fragile: int
    """The number of predictions that flip."""
    fragile_rate: float | None
    """Their share."""
    fragile_rate_passed: float | None
    """That share among the texts predicted real."""
    turned: int
    """The number of rewrites that make a correct prediction wrong."""
    hit_rate: float | None
    """The share of those that are fragile."""


class FragilityRow(TypedDict):
    """The fragility of the prediction on one text."""

    id: str
    """The item's id."""
    synthetic: bool
    """Whether the item was generated."""
    parent: str | None
    """The id of the item that it was derived from."""
    label: LabelText | None
    """The true label."""
    verdict: LabelText | None
    """The predicted label, or null for an abstention."""
    p_fake: float
    """The score."""
    p_fake_without: float
    """The score without the most influential span."""
    fragile: bool
    """Whether removing that span flips the prediction."""
    words: str
    """The span's text, if it does."""


class FragilityOutput(TypedDict):
    """The JSON of `salf explain` without `--item`."""

    words: int
    """The maximum length of a span, in words."""
    clean: FragilityRates
    """The rates on the original texts."""
    probes: dict[str, FragilityRates]
    """The rates on each set of rewrites."""
    flagged: list[FragilityRow]
    """The original texts with a fragile prediction, largest score change first."""
    file: str
    """The path of the file with every row."""
