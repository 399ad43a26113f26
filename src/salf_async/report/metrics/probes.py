"""Summarize what each probe generated, independently of the detectors that scored it."""

import numpy as np

from salf_async.report.loading.evaluation_results import (
    CHANGED,
    DONE,
    GATE_FAILED,
    LABEL_CODES,
    EvaluationResults,
)
from salf_async.report.loading.run_reader import StoredRun
from salf_async.report.metrics.coverage import (
    add_unfinished_rows,
    count_outcomes,
    filter_scored_rows,
    get_planned_mask,
    get_prediction_rows,
    list_scoring_detectors,
)
from salf_async.report.schema.detectors import ProbeSummary, RoundEvasion
from salf_async.storage.records import ProbePlan


def summarize_probe(results: EvaluationResults, probe: ProbePlan, run: StoredRun) -> ProbeSummary:
    """Return the plan, the outcomes and the cost of `probe` on one evaluation set of `run`."""
    name = probe["name"]
    rewrites, detectors = results.get_rewrite_rows(name), list_scoring_detectors(results, probe)
    has_rewrites = len(rewrites.item_index) > 0
    passed_count = int(((rewrites.outcome == DONE) & (rewrites.value == CHANGED)).sum())
    checked_count = passed_count + int((rewrites.outcome == GATE_FAILED).sum())
    changed_count = int((filter_scored_rows(rewrites).value == CHANGED).sum())
    if has_rewrites or not detectors:
        rows = add_unfinished_rows(results, rewrites, get_planned_mask(results, probe))
    else:  # a very large run stores the scores of free probes, and not their rewrites
        rows = get_prediction_rows(results, detectors[0], probe)
    failures = results.rewrite_metadata[name].gate_failures
    return {
        "against": probe["against"],
        "gated": probe["gated"],
        "control_of": probe.get("control_of"),
        "afresh": probe.get("afresh"),
        "edits": probe.get("edits"),
        "query_budget": probe.get("queries"),
        "light": probe.get("light", False),
        "gate_pass_rate": passed_count / checked_count
        if probe["gated"] and checked_count
        else None,
        "gate_failures": dict(sorted(failures.items(), key=lambda pair: (-pair[1], pair[0]))),
        "by_round": _count_evasions_by_round(results, probe),
        "changed": changed_count if has_rewrites else None,
        "queries": results.query_counts[name],
        "cost": run.cost["by_stage"].get(name),
        **count_outcomes(results, rows),
    }


def _count_evasions_by_round(results: EvaluationResults, probe: ProbePlan) -> list[RoundEvasion]:
    evasion_rounds, last_round = _find_evasion_rounds(results, probe)
    controls = (plan for plan in results.plan["probes"] if plan.get("control_of") == probe["name"])
    control_rounds = next((_find_evasion_rounds(results, control)[0] for control in controls), [])
    return [
        {
            "round": round_number,
            "fakes": len(evasion_rounds),
            "evaded": _count_evasions(evasion_rounds, round_number),
            "share": _compute_evasion_rate(evasion_rounds, round_number),
            "control": _compute_evasion_rate(control_rounds, round_number),
        }
        for round_number in range(1, last_round + 1)
    ]


def _find_evasion_rounds(results: EvaluationResults, probe: ProbePlan) -> tuple[list[float], int]:
    """Return the round (or infinity) in which each flagged fake first evaded, and the last one."""
    scores_by_hash = results.rewrite_metadata[probe["name"]].round_scores
    threshold = results.plan["detectors"].get(probe["against"] or "")
    if not scores_by_hash or threshold is None:
        return [], 0
    evasion_rounds, last_round = [], 0
    for id_hash in results.items.id_hash[results.items.label == LABEL_CODES["fake"]].tolist():
        scores = dict(scores_by_hash.get(id_hash, ()))
        if 0 in scores and scores[0] >= threshold:
            evading_rounds = (number for number, p_fake in scores.items() if p_fake < threshold)
            evasion_rounds.append(min(evading_rounds, default=np.inf))
            last_round = max(last_round, *scores)
    return evasion_rounds, last_round


def _count_evasions(evasion_rounds: list[float], round_number: int) -> int:
    return sum(evasion_round <= round_number for evasion_round in evasion_rounds)


def _compute_evasion_rate(evasion_rounds: list[float], round_number: int) -> float | None:
    if not evasion_rounds:
        return None
    return _count_evasions(evasion_rounds, round_number) / len(evasion_rounds)
