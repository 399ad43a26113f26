"""Compose the report's `answer`: a few sentences that claim only what the metrics show."""

from collections.abc import Iterator, Mapping

from salf_async.report.metrics.accessors import (
    get_primary_metric,
    get_probe_kind,
    get_subject,
    get_subject_name,
    list_broken_results,
    require_value,
)
from salf_async.report.metrics.constants import (
    ALWAYS_REPORTED_PROBES,
    BREAKS,
    CLASS_PLURALS,
    CLASS_RATE_METRICS,
    INCONCLUSIVE,
    METRIC_LABELS,
    NO_HARM,
    PENALIZED,
)
from salf_async.report.metrics.formatting import (
    format_count,
    format_items,
    format_scope,
    format_span,
    format_threshold,
    format_value,
    join_names,
)
from salf_async.report.metrics.hardening_answer import describe_hardening
from salf_async.report.metrics.ranking_answer import describe_ranking
from salf_async.report.schema.detectors import ClassHarm, DetectorMetrics, WorstClassHarm
from salf_async.report.schema.names import BriefMetricName, ClassName
from salf_async.report.schema.report import EvaluationSetMetrics, Report

_MIN_REPORTED_OVERLAP = 0.01  # the share of train-test overlap from which the answer mentions it
_UNFINISHED = "The run is not finished, so it supports no conclusion."


def compose_answer(report: Report) -> str:
    """Return the `answer` for `report`, from its other keys."""
    if not (subject := get_subject(report)):
        if report["partial"]:
            return f"{_UNFINISHED} It has not scored anything yet."
        return f"`salf {report['run']['command']}` finished, and scored no items."
    (evaluation_set, detector), name = subject, get_subject_name(report)
    clean, threshold = detector["clean"], format_threshold(detector["threshold"])
    if not clean["items"] and not report["ranking"]:
        items = format_items(evaluation_set["items"], evaluation_set)
        return f"{name} has given no verdict on any of {items}."
    if not clean["labelled"] and not report["ranking"]:
        return (
            f"{format_scope(report, clean['items'], evaluation_set)}, {name} flags "
            f"{clean['flagged']:,} as fake {threshold}. With no labels, there are no metrics."
        )
    metric = get_primary_metric(evaluation_set)
    if clean[metric] is None:
        metric = "accuracy"
    if report["partial"]:
        scores = _describe_clean_scores(report, evaluation_set, name, metric)
        return " ".join([_UNFINISHED, scores, *_describe_limitations(report)])
    hardening = evaluation_set["hardening"]
    effect = [*describe_hardening(report, evaluation_set, hardening)] if hardening else []
    if report["ranking"]:
        sentences = [*describe_ranking(report, evaluation_set)]
    elif not detector["finding"]:
        scores = _describe_scores(report, evaluation_set, name, metric)
        sentences = [scores, *effect, *_describe_best_detector(evaluation_set, metric)]
    elif hardening and name == hardening["after"]:
        sentences = [*effect, *_describe_finding(detector, name, f" {threshold}")]
    else:
        _, tested_detector = next(iter(list_broken_results(report)), subject)
        finding, *evidence = _describe_finding(tested_detector, name)
        sentences = [finding, _describe_scores(report, evaluation_set, name, metric), *evidence]
        sentences += [*_describe_flips(report), *effect, *_describe_baseline_attack(report)]
    sentences += _describe_deployment_metrics(evaluation_set, detector, metric)
    return " ".join([*sentences, *_describe_limitations(report)])


def _describe_scores(
    report: Report, evaluation_set: EvaluationSetMetrics, name: str, metric: BriefMetricName
) -> str:
    detector = evaluation_set["detectors"][name]
    worst_case = detector["worst_case"]
    if not worst_case or worst_case[metric] is None:
        return _describe_clean_scores(report, evaluation_set, name, metric)
    probes, control, clean = worst_case["probes"], worst_case["control"], worst_case["before"]
    attacks = f"under {join_names(probes)}" if len(probes) <= 2 else f"over {len(probes)} probes"
    if control and control[metric] not in (None, clean[metric]):
        control_value = format_value(control[metric], metric)
        attacks += f". Its verdicts are noisy: merely asking again gives {control_value}"
    return (
        f"{format_scope(report, worst_case['labelled'], evaluation_set)}, "
        f"{format_threshold(detector['threshold'])}, "
        f"its {METRIC_LABELS[metric]} is {format_value(clean[metric], metric)} "
        f"on the originals and {format_value(worst_case[metric], metric)} at worst {attacks}."
    )


def _describe_clean_scores(
    report: Report, evaluation_set: EvaluationSetMetrics, name: str, metric: BriefMetricName
) -> str:
    detector = evaluation_set["detectors"][name]
    clean = detector["clean"]
    low, high = (format_value(bound, metric) for bound in require_value(clean["intervals"][metric]))
    text = (
        f"{format_scope(report, clean['labelled'], evaluation_set)}, {name} scores "
        f"{METRIC_LABELS[metric]} {format_value(clean[metric], metric)} "
        f"(95% interval {low} to {high})"
    )
    recall, false_positive_rate = clean["recall_fake"], clean["false_alarm_rate"]
    if recall is not None and false_positive_rate is not None:
        text += (
            f". It catches {recall:.1%} of fakes and flags {false_positive_rate:.1%} of real news"
        )
    text += f" {format_threshold(detector['threshold'])}."
    if penalized := clean[PENALIZED]:
        rates = join_names(
            f"{METRIC_LABELS[rate]} {format_value(penalized[rate], rate)}"
            for rate in CLASS_RATE_METRICS.values()
            if penalized[rate] is not None
        )
        text += f" Its coverage is {clean['coverage']:.1%}, and abstentions as errors give {rates}."
    return text


def _describe_flips(report: Report) -> Iterator[str]:
    """Yield each class's flips under `ALWAYS_REPORTED_PROBES` and any inconclusive worst probe.

    Predictions that a probe corrected are never subtracted.
    """
    subject = require_value(report["subject"])
    for set_name, evaluation_set in report["cohorts"].items():
        detector = evaluation_set["detectors"].get(subject["detector"])
        if not detector or not (evidence := detector["evidence"]):
            continue
        is_main_set = set_name == subject["cohort"]
        worst_harms = [harm for label in CLASS_RATE_METRICS if (harm := evidence[label])]
        worst_probes = {harm["probe"] for harm in worst_harms}
        breaking_probes = {harm["probe"] for harm in worst_harms if harm["finding"] == BREAKS}
        for name, probe in detector["probes"].items():
            if name in breaking_probes or name in detector["not_run"] or not probe["harm"]:
                continue
            harms = {label: harm for label, harm in probe["harm"].items() if harm and harm["tried"]}
            has_flips = any(harm["turned"] for harm in harms.values())
            is_worst = is_main_set and not breaking_probes and name in worst_probes
            is_evidence = is_worst and has_flips and detector["finding"] == INCONCLUSIVE
            is_always_named = get_probe_kind(name) in ALWAYS_REPORTED_PROBES and (
                is_main_set or probe["against"] == subject["detector"]
            )
            if harms and (is_evidence or is_always_named):
                yield f"Under {name}, {join_names(map(_format_flips, harms, harms.values()))}."


def _format_flips(label: ClassName, harm: ClassHarm) -> str:
    counts = f"{harm['turned']:,} of {harm['right']:,}"
    if label == "fake":
        phrase = f"{counts} correctly flagged fakes evade it"
    else:
        phrase = f"{counts} correctly passed real items become errors"
    if harm["control"] not in (None, harm["before"]):
        rate = CLASS_RATE_METRICS[label]
        span = format_span(harm["before"], harm["control"], rate)
        phrase += f" (its control takes {METRIC_LABELS[rate]} {span})"
    return phrase


def _describe_finding(detector: DetectorMetrics, name: str, qualifier: str = "") -> list[str]:
    """Return a sentence with the finding, followed by sentences with its evidence."""
    evidence = require_value(detector["evidence"])
    if detector["finding"] == BREAKS:
        harms = {
            label: harm
            for label in CLASS_RATE_METRICS
            if (harm := evidence[label]) and harm["finding"] == BREAKS
        }
        return [f"{name} breaks{qualifier}.", _describe_attack_success(harms)]
    if detector["finding"] == NO_HARM:
        probes = format_count(evidence["probes"] - len(evidence["idle"]), "probe")
        attacked_classes = {
            label
            for probe in detector["probes"].values()
            for label, harm in (probe["harm"] or {}).items()
            if harm and harm["tried"]
        }
        label, *other_labels = attacked_classes
        classes = "a class" if other_labels else f"the {CLASS_PLURALS[label]}"
        return [
            f"No harm was found to {name}{qualifier}.",
            f"A loss of {evidence['margin']:.0%} of {classes} is ruled out under {probes}.",
        ]
    return [f"The result for {name}{qualifier} is inconclusive.", *evidence["doubts"][:2]]


def _describe_attack_success(harms: Mapping[ClassName, WorstClassHarm]) -> str:
    clauses: list[str] = []
    previous_probe = None
    for label, harm in harms.items():
        rate, share = CLASS_RATE_METRICS[label], f"{harm['turned_share'] or 0:.0%}"
        values = f"{METRIC_LABELS[rate]} {format_span(harm['before'], harm['after'], rate)}"
        if harm["control"] is not None:
            values += f", against {format_value(harm['control'], rate)} for its control"
        opening = share if harm["probe"] == previous_probe else f"{harm['probe']} turns {share}"
        denominator = "" if clauses else " of its right verdicts"
        clauses.append(f"{opening}{denominator} on {CLASS_PLURALS[label]} ({values})")
        previous_probe = harm["probe"]
    return f"The probe {' and '.join(clauses)}."


def _describe_best_detector(
    evaluation_set: EvaluationSetMetrics, metric: BriefMetricName
) -> Iterator[str]:
    scores = {
        name: (detector["clean"][PENALIZED] or detector["clean"])[metric] or 0
        for name, detector in evaluation_set["detectors"].items()
    }
    if len(scores) > 1 and not evaluation_set["hardening"]:
        best = max(scores, key=scores.__getitem__)
        yield f"The highest of the {len(scores)} detectors is {best}, at {scores[best]:.3f}."


def _describe_deployment_metrics(
    evaluation_set: EvaluationSetMetrics, detector: DetectorMetrics, metric: BriefMetricName
) -> Iterator[str]:
    """Yield the certified accuracy, the metric without train-test overlap, and the precision."""
    clean, certified = detector["clean"], detector["proven"]
    if certified and detector["finding"]:
        edits = format_count(certified["edits"], "edit")
        yield f"It is proven right on {certified['accuracy']:.1%} of the items against any {edits}."
        yield "That certificate covers token edits only, and not padding or paraphrases."
    has_overlap = evaluation_set["familiar"] >= _MIN_REPORTED_OVERLAP * evaluation_set["items"]
    if (unseen := clean["unfamiliar"]) and has_overlap:
        overlap_count = clean["items"] - unseen["items"]
        overlap = f"{overlap_count:,} of the items are near copies of training items"
        if unseen[metric] is None:
            yield f"{overlap}, so this says little of new ones."
        else:
            value = f"{METRIC_LABELS[metric]} is {format_value(unseen[metric], metric)}"
            yield f"{overlap}; on the other originals its {value}."
    if (projected := clean["at_prevalence"]) and projected["precision"] is not None:
        yield (
            f"If {100 * projected['prevalence']:.4g}% of posts are fake, it flags "
            f"{projected['review_load']:.1%} of posts, and {projected['precision']:.0%} of those "
            "are fake."
        )


def _describe_baseline_attack(report: Report) -> Iterator[str]:
    """Yield the effect of an edit-only audit on a local detector, beside an LLM's rewrites."""
    _, *other_sets = report["cohorts"].values()
    audits = (
        (name, require_value(detector["worst_case"]), get_primary_metric(evaluation_set))
        for evaluation_set in other_sets
        for name, detector in evaluation_set["detectors"].items()
        if detector["damage"]
    )
    subject = get_subject_name(report)
    for name, worst_case, metric in sorted(audits, key=lambda audit: audit[0] != subject):
        if worst_case[metric] is not None:
            span = format_span(worst_case["before"][metric], worst_case[metric], metric)
            opening = "A" if name == subject else "For comparison, a"
            yield f"{opening} free audit takes the {METRIC_LABELS[metric]} of {name} {span}."
            return


def _describe_limitations(report: Report) -> Iterator[str]:
    if report["worst_case"] and report["worst_case"]["light"]:
        yield "This was a light audit, because queries cost: --queries N searches deeper."
    if report["finding"] and report["not_tried"]:
        yield f"Not tried: {join_names(report['not_tried'], max_count=5)}."
