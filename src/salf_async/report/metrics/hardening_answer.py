"""The sentences of the answer that describe the effect of hardening."""

from collections.abc import Iterator

from salf_async.report.metrics.accessors import get_probe_kind, get_subject_name, require_value
from salf_async.report.metrics.constants import METRIC_LABELS
from salf_async.report.metrics.formatting import format_change, format_items, format_span
from salf_async.report.metrics.hardening import (
    ORIGINALS,
    WORST_CASE,
    get_control_pair,
    get_deciding_pair,
    is_effect_decisive,
)
from salf_async.report.schema.comparisons import HardeningProbePair, HardeningResult
from salf_async.report.schema.metrics import BriefPair
from salf_async.report.schema.names import BriefMetricName, HardeningEffect
from salf_async.report.schema.report import EvaluationSetMetrics, Report

# By effect: the sentence if the deciding pair shows that effect, and the sentence if it does not.
_CONCLUSIONS: dict[HardeningEffect, tuple[str, str]] = {
    "gain": ("Hardening helps.", "Hardening gains on the originals, but not clearly under attack."),
    "loss": (
        "Hardening makes it worse.",
        "Hardening shows no clear gain, and a loss in one metric.",
    ),
    "trade": ("Hardening gains in one place and loses in another.",) * 2,
    "unclear": ("Hardening shows no clear gain.",) * 2,
}
_CONDITION_PHRASES = {ORIGINALS: "On the originals", WORST_CASE: "In the worst case"}


def describe_hardening(
    report: Report, evaluation_set: EvaluationSetMetrics, hardening: HardeningResult
) -> Iterator[str]:
    """Yield the conclusion on `hardening`, of `evaluation_set` in `report`, then its evidence."""
    pair, metric = get_deciding_pair(hardening), hardening["measure"]
    if pair is None or pair["change"][metric] is None:
        return
    yield _CONCLUSIONS[hardening["effect"]][not is_effect_decisive(hardening)]
    clean, net, label = hardening["clean"], get_control_pair(hardening), METRIC_LABELS[metric]
    texts = "the rewritten fakes" if evaluation_set["layout"] else "the rewrites"
    opening = f"On {'the originals' if pair is clean else texts}, {label}"
    if pair is hardening["worst_case"]:
        opening = f"Its worst-case {label}"
        if get_subject_name(report) == hardening["after"]:  # no sentence has named the items yet
            opening = f"On {format_items(pair['labelled'], evaluation_set)}, the worst-case {label}"
    sentence = f"{opening} goes {_describe_change(pair, metric)}"
    if clean and clean is not pair and clean["change"][metric] is not None:
        sentence += f", and on the originals {_describe_change(clean, metric)}"
    yield f"{sentence}."
    if net and net["change"][metric] is not None:
        yield f"Net of a control that learned nothing, the change is {format_change(net, metric)}."
    yield from _describe_adaptive_attacks(hardening)
    yield from _describe_largest_loss(hardening)
    if not hardening["equal_budgets"]:
        yield "The two detectors faced unequal query budgets, so their worst cases do not compare."
    if evaluation_set["layout"]:
        yield "It learned from these very articles, so this does not show that it holds."
    elif not hardening["fresh"]:
        yield "It was not attacked afresh, so this does not show that it holds."


def list_adaptive_attacks(hardening: HardeningResult) -> dict[str, HardeningProbePair]:
    """Return the pairs of `hardening` in which each detector faced its own search, by attack.

    A single such attack is omitted, unless it is `padding`, since the worst case shows it.
    """
    pairs = {
        pair["before_under"]: pair
        for name, pair in hardening["probes"].items()
        if pair["before_under"] != name and pair["labelled"]
    }
    return pairs if len(pairs) > 1 or "padding" in pairs else {}


def _describe_change(pair: BriefPair, metric: BriefMetricName) -> str:
    span = format_span(pair["before"][metric], pair[metric], metric)
    return f"{span} ({format_change(pair, metric)})"


def _describe_adaptive_attacks(hardening: HardeningResult) -> Iterator[str]:
    # One attack can dominate both worst cases, and hide what changed under another.
    for name, pair in list_adaptive_attacks(hardening).items():
        is_padding = get_probe_kind(name) == "padding"
        metric: BriefMetricName = "recall_fake" if is_padding else hardening["measure"]
        if pair[metric] is not None:
            change = _describe_change(pair, metric)
            yield f"Under {name} alone, {METRIC_LABELS[metric]} goes {change}."


def _describe_largest_loss(hardening: HardeningResult) -> Iterator[str]:
    unmentioned_losses = [
        loss
        for loss in hardening["losses"]
        if loss["measure"] != hardening["measure"] or loss["texts"] not in _CONDITION_PHRASES
    ]
    if unmentioned_losses:
        loss = max(unmentioned_losses, key=lambda loss: abs(require_value(loss["change"])))
        metric, (low, high) = loss["measure"], loss["interval"]
        yield (
            f"{_CONDITION_PHRASES.get(loss['texts'], 'Under ' + loss['texts'])}, it takes "
            f"{METRIC_LABELS[metric]} {format_span(loss['before'], loss['after'], metric)} "
            f"({loss['change']:+z.3f}, interval {low:+z.3f} to {high:+z.3f})."
        )
