"""Compare a hardened detector with its base detector, and classify the effect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from salf_async.report.loading.evaluation_results import (
    LABEL_CODES,
    NOT_FINISHED,
    EvaluationResults,
    ResultRows,
)
from salf_async.report.metrics.constants import CLASS_RATE_METRICS
from salf_async.report.metrics.coverage import get_prediction_rows
from salf_async.report.metrics.detector_results import DetectorResults, pair_detectors
from salf_async.report.metrics.metric_groups import measure_brief_pair, measure_full_pair
from salf_async.report.metrics.paired_metrics import PairedScores, compute_corrected_level
from salf_async.report.schema.comparisons import (
    HardeningLoss,
    HardeningPair,
    HardeningProbePair,
    HardeningResult,
)
from salf_async.report.schema.metrics import BriefPair, NetPair
from salf_async.report.schema.names import BriefMetricName
from salf_async.storage.records import ProbePlan

ORIGINALS, WORST_CASE = "originals", "worst case"  # the conditions that are not probes


class _ComparedCondition(NamedTuple):
    scores: PairedScores
    metrics: HardeningPair


@dataclass(frozen=True)
class _DetectorComparison:
    """The base detector, the hardened one and its control, on one evaluation set."""

    base: DetectorResults
    hardened: DetectorResults
    control: DetectorResults | None
    is_fakes_only: bool  # in the paper's layout the hardened detector scores only rewritten fakes

    def compare_under(
        self, base_probe: ProbePlan | None, probe: ProbePlan | None
    ) -> _ComparedCondition:
        """Compare the base detector under `base_probe` with the hardened one under `probe`."""
        after, net_scores = self._get_rows(self.hardened, probe), None
        if self.control:
            control_rows = self._get_rows(self.control, probe)
            net_scores = pair_detectors(self.control, control_rows, self.hardened, after)
        return self._compare_rows(self._get_rows(self.base, base_probe), after, net_scores)

    def compare_worst_cases(self) -> _ComparedCondition | None:
        before, after = self.base.worst_case, self.hardened.adaptive_worst_case
        if not before or not after:
            return None
        return self._compare_rows(before.planned, after.planned, self._pair_control_worst_case())

    def _pair_control_worst_case(self) -> PairedScores | None:
        """Pair the control's worst case with the hardened detector's, over their shared probes."""
        control, hardened = self.control, self.hardened
        if not control:
            return None
        if not (probes := [probe for probe in control.probes if probe in hardened.probes]):
            return None
        before, after = control.compute_worst_case(probes), hardened.compute_worst_case(probes)
        return pair_detectors(control, before.planned, hardened, after.planned)

    def _get_rows(self, detector: DetectorResults, probe: ProbePlan | None) -> ResultRows:
        rows = get_prediction_rows(detector.results, detector.name, probe)
        if not self.is_fakes_only:
            return rows
        return rows.filter_rows(
            detector.results.items.label[rows.item_index] == LABEL_CODES["fake"]
        )

    def _compare_rows(
        self, before: ResultRows, after: ResultRows, net_scores: PairedScores | None
    ) -> _ComparedCondition:
        scores = pair_detectors(self.base, before, self.hardened, after)
        planned_count = len(before.item_index)
        net: NetPair | None = None
        if self.control and net_scores and net_scores.row_count:
            net = {**measure_brief_pair(net_scores), "control": self.control.name}
        metrics: HardeningPair = {
            **measure_full_pair(scores),
            "planned": planned_count,
            "coverage": scores.answered_rows.row_count / planned_count if planned_count else None,
            "net": net,
        }
        return _ComparedCondition(scores, metrics)


def compute_hardening_result(
    results: EvaluationResults,
    detectors: Mapping[str, DetectorResults],
    primary_metric: BriefMetricName,
    *,
    is_partial: bool,
) -> HardeningResult:
    """Compare the two detectors that the plan of `results` names under `hardened`.

    Args:
        results: The evaluation set.
        detectors: Its detectors, by name.
        primary_metric: The metric to judge by. The paper's layout uses recall instead.
        is_partial: Whether the run is unfinished, in which case it has no worst case and no effect.
    """
    plan = results.plan
    base, hardened = (detectors[name] for name in plan["hardened"])
    control, is_fakes_only = detectors.get(plan.get("hardened_control", "")), "layout" in plan
    comparison = _DetectorComparison(base, hardened, control, is_fakes_only)
    metric: BriefMetricName = "recall_fake" if is_fakes_only else primary_metric

    clean = None if is_fakes_only else comparison.compare_under(None, None)
    worst_case = None if is_fakes_only or is_partial else comparison.compare_worst_cases()
    base_probes = {probe["name"]: probe for probe in base.probes}
    by_probe: dict[str, _ComparedCondition] = {}
    probe_pairs: dict[str, HardeningProbePair] = {}
    unequal_conditions = set()  # those in which the detectors faced different query budgets
    for probe in hardened.probes:
        # Under an adaptive attack, each detector faces the search that targeted it.
        if base_probe := base_probes.get(probe.get("afresh", probe["name"])):
            by_probe[probe["name"]] = condition = comparison.compare_under(base_probe, probe)
            probe_pairs[probe["name"]] = {
                **condition.metrics,
                "trained_on": probe.get("trained_on"),
                "before_under": base_probe["name"],
            }
            if any(base_probe.get(key) != probe.get(key) for key in ("queries", "light")):
                unequal_conditions |= {probe["name"], WORST_CASE}

    metrics = [metric] if is_fakes_only else [metric, *CLASS_RATE_METRICS.values()]
    test_count = len(by_probe) * (1 if is_fakes_only else len(CLASS_RATE_METRICS))
    losses = [
        *_find_losses({ORIGINALS: clean, WORST_CASE: worst_case}, metrics, 1),
        *_find_losses(by_probe, metrics, test_count),
    ]
    result: HardeningResult = {
        "before": base.name,
        "after": hardened.name,
        "control": control.name if control else None,
        "measure": metric,
        "fresh": _is_attacked_adaptively(base, hardened),
        "equal_budgets": not unequal_conditions,
        "losses": [
            loss for loss in losses if not is_partial and loss["texts"] not in unequal_conditions
        ],
        "clean": clean.metrics if clean else None,
        "worst_case": worst_case.metrics if worst_case else None,
        "probes": probe_pairs,
        "effect": "unclear",
    }
    # No attack flips a constant prediction, so a detector that fell to chance can seem more robust.
    is_useful = is_fakes_only or hardened.is_better_than_chance or not base.is_better_than_chance
    if not is_partial and _has_gain(result) and is_useful:
        result["effect"] = "trade" if result["losses"] else "gain"
    elif result["losses"]:
        result["effect"] = "loss"
    return result


def _is_attacked_adaptively(base: DetectorResults, hardened: DetectorResults) -> bool:
    """Return whether every attack on `base` was repeated against `hardened`, and finished."""
    repeated_names = {
        probe.get("afresh")
        for probe in hardened.attacks
        if NOT_FINISHED not in hardened.get_probe_rows(probe).planned.outcome
    }
    return all(
        probe["name"] in repeated_names
        for probe in hardened.probes
        if probe["against"] == base.name
    )


def _find_losses(
    conditions: Mapping[str, _ComparedCondition | None],
    metrics: Sequence[BriefMetricName],
    test_count: int,
) -> Iterator[HardeningLoss]:
    for name, condition in conditions.items():
        if condition is None:
            continue
        change = condition.scores.bootstrap_change(test_count=test_count)
        for metric in dict.fromkeys(metrics):
            low, high = change.compute_interval(metric, compute_corrected_level(test_count)) or (
                0,
                0,
            )
            if low > 0 if metric == "false_alarm_rate" else high < 0:
                yield {
                    "texts": name,
                    "measure": metric,
                    "before": condition.metrics["before"][metric],
                    "after": condition.metrics[metric],
                    "change": change.compute_value(metric),
                    "interval": [low, high],
                }


def get_deciding_pair(hardening: HardeningResult) -> HardeningPair | None:
    """Return the pair by which `hardening` is judged: the worst case, if there is one."""
    pairs = [hardening["worst_case"], *hardening["probes"].values(), hardening["clean"]]
    return next((pair for pair in pairs if pair and pair["labelled"]), None)


def get_control_pair(hardening: HardeningResult) -> NetPair | None:
    """Return the pair of the hardened detector and its control under attack, if there is one."""
    pairs = [hardening["worst_case"], *hardening["probes"].values()]
    return next((pair["net"] for pair in pairs if pair and pair["net"]), None)


def is_effect_decisive(hardening: HardeningResult) -> bool:
    """Return whether the deciding pair shows the effect of `hardening`, also net of any control.

    Otherwise the effect rests on another pair or metric, and is no conclusion on the whole.
    """
    deciding_pair, metric = get_deciding_pair(hardening), hardening["measure"]
    if deciding_pair is None or not hardening["equal_budgets"]:
        return False
    sign = 1 if hardening["effect"] == "gain" else -1
    pairs = [pair for pair in (deciding_pair, get_control_pair(hardening)) if pair]
    intervals = [pair["change"]["intervals"][metric] or [0] for pair in pairs]
    return all(sign * bound > 0 for interval in intervals for bound in interval)


def _has_gain(hardening: HardeningResult) -> bool:
    """Return whether the hardened detector is significantly better, under attack or clean."""

    def has_increase(pair: BriefPair | None) -> bool:
        interval = pair["change"]["intervals"][hardening["measure"]] if pair else None
        return bool(interval and interval[0] > 0)

    clean = hardening["clean"]
    if clean and has_increase(clean) and has_increase(clean["net"] or clean):
        return True
    # On replayed rewrites any other detector does better by chance, unless a control excludes that.
    is_fair = (
        has_increase(get_control_pair(hardening)) if hardening["control"] else hardening["fresh"]
    )
    return is_fair and hardening["equal_budgets"] and has_increase(get_deciding_pair(hardening))
