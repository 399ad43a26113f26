"""Build the content of `report.json`, whose keys `report/schema/` defines."""

import numpy as np

from salf_async.report.loading.evaluation_results import (
    LABEL_CODES,
    NOT_FINISHED,
    EvaluationResults,
)
from salf_async.report.loading.run_reader import StoredRun
from salf_async.report.metrics.abstentions import describe_missing_predictions
from salf_async.report.metrics.accessors import (
    get_primary_metric,
    get_subject,
    list_broken_results,
    require_value,
)
from salf_async.report.metrics.constants import BREAKS, CLASS_PLURALS
from salf_async.report.metrics.coverage import get_prediction_rows
from salf_async.report.metrics.detector_results import DetectorResults
from salf_async.report.metrics.detectors import MetricOptions, compute_detector_metrics
from salf_async.report.metrics.hardening import compute_hardening_result
from salf_async.report.metrics.next_step import suggest_next_step
from salf_async.report.metrics.probes import summarize_probe
from salf_async.report.metrics.ranking import rank_detectors
from salf_async.report.metrics.summary_text import compose_answer
from salf_async.report.schema.report import (
    EvaluationSetMetrics,
    PlaybookText,
    Report,
    RunResults,
    Subject,
    SubjectResults,
    WeaknessCount,
)
from salf_async.storage.run_directory import FORMAT_VERSION

_SMALL_SAMPLE_SIZE = 30
_REJECTED_PLAYBOOK_NOTE = "playbook-rejected"


def build_report(run: StoredRun) -> Report:
    """Return the report of `run`, which may be unfinished."""
    results = _compute_run_results(run)
    run_warnings = [
        *_describe_interruption(run),
        *_list_notes(run, "warning"),
        *run.corrupt_lines.format_warnings(),
    ]
    report: Report = {
        "answer": "",  # this and `next_step` are composed from the other keys
        "next_step": "",
        **_collect_subject_results(results, run),
        **results,
        "warnings": [
            *run_warnings,
            *describe_missing_predictions(results["cohorts"]),
            *_describe_small_sample(results),
        ],
        "notes": [note for note in _list_notes(run, "info") if note not in run_warnings],
    }
    recorded_answer = "" if report["partial"] else " ".join(_list_notes(run, "answer"))
    report["answer"] = recorded_answer or compose_answer(report)
    report["next_step"] = suggest_next_step(report, run)
    return report


def _compute_run_results(run: StoredRun) -> RunResults:
    manifest = run.manifest
    is_partial = manifest["state"] != "done" or bool(
        run.corrupt_lines.lines and _is_work_missing(run)
    )
    evaluation_sets = {
        name: _compute_set_metrics(results, run, is_partial=is_partial)
        for name, results in run.evaluation_sets.items()
    }
    return {
        "format": FORMAT_VERSION,
        "run": {
            "id": run.name,
            "command": manifest["command"],
            "created": manifest["created"],
            "state": manifest["state"],
            "seed": run.seed,
            "limit": manifest["identity"].get("limit"),
        },
        "partial": is_partial,
        "subject": _choose_subject(run, evaluation_sets),
        "cohorts": evaluation_sets,
        "playbook": _get_playbook(run, is_rejected=False),
        "rejected_playbook": _get_playbook(run, is_rejected=True),
        "tables": run.tables,
        "curves": run.curves,
        "cost": run.cost,
    }


def _compute_set_metrics(
    results: EvaluationResults, run: StoredRun, *, is_partial: bool
) -> EvaluationSetMetrics:
    plan, options, labels = results.plan, MetricOptions.from_run(run, results), results.items.label
    probes = {probe["name"]: summarize_probe(results, probe, run) for probe in plan["probes"]}
    detectors = {name: DetectorResults(results, name, run.seed) for name in plan["detectors"]}
    metrics: EvaluationSetMetrics = {
        "data": plan["data"],
        "split": plan["split"],
        "layout": plan.get("layout"),
        "compared": plan.get("compared", False),
        "items": results.item_count,
        "fake": int((labels == LABEL_CODES["fake"]).sum()),
        "real": int((labels == LABEL_CODES["real"]).sum()),
        "unlabelled": int((labels == LABEL_CODES["unlabelled"]).sum()),
        "groups": int((results.group_indexes == np.arange(results.item_count)).sum()),
        "familiar": int(results.items.overlaps_training.sum()),
        "left_out": plan.get("left_out", 0),
        "probes": probes,
        "detectors": {
            name: compute_detector_metrics(detectors[name], probes, options, is_partial=is_partial)
            for name in _list_reported_detectors(results)
        },
        "hardening": None,
        "ranking": [],
    }
    primary_metric = get_primary_metric(metrics)
    if "hardened" in plan:
        metrics["hardening"] = compute_hardening_result(
            results, detectors, primary_metric, is_partial=is_partial
        )
    if metrics["compared"] and detectors and not is_partial:
        metrics["ranking"] = rank_detectors(
            list(detectors.values()), metrics["detectors"], primary_metric
        )
    return metrics


def _list_reported_detectors(results: EvaluationResults) -> list[str]:
    """Return the detectors that have their own section in the report."""
    plan = results.plan
    # In the paper's layout the hardened detector scores only rewritten fakes.
    hardened = plan["hardened"][1] if "hardened" in plan and "layout" in plan else None
    omitted = hardened, plan.get("hardened_control")
    return [name for name in plan["detectors"] if name not in omitted]


def _choose_subject(
    run: StoredRun, evaluation_sets: dict[str, EvaluationSetMetrics]
) -> Subject | None:
    for name, metrics in evaluation_sets.items():
        if metrics["detectors"]:
            return {"cohort": name, "detector": _choose_subject_detector(run, name, metrics)}
    return None


def _choose_subject_detector(run: StoredRun, set_name: str, metrics: EvaluationSetMetrics) -> str:
    if planned_subject := run.evaluation_sets[set_name].plan.get("subject"):
        return planned_subject
    if metrics["ranking"]:
        return metrics["ranking"][0]["detector"]
    if metrics["hardening"] and run.manifest["command"] == "harden":
        return metrics["hardening"]["after"]
    return next(iter(metrics["detectors"]))


def _collect_subject_results(results: RunResults, run: StoredRun) -> SubjectResults:
    """Return the subject's main results, for the top level, where a rule can name them briefly."""
    if not (subject := get_subject(results)):
        return SubjectResults(
            finding=None, worst_case=None, proven=None, weaknesses=None, not_tried=[], ranking=[]
        )
    evaluation_set, detector = subject
    finding, worst_case = detector["finding"], detector["worst_case"]
    for broken_set, broken_detector in list_broken_results(results):
        finding, metric = BREAKS, get_primary_metric(broken_set)
        candidates = [case for case in (worst_case, broken_detector["worst_case"]) if case]
        values = [case[metric] or 0 for case in candidates]
        worst_case = candidates[values.index(min(values))]
    weaknesses: WeaknessCount | None = None
    if detector["worst_case"]:
        count = detector["worst_case"]["weaknesses"]
        usd_each = run.cost["usd"] / count if count and detector["finding"] == BREAKS else None
        weaknesses = {"found": count, "usd_each": usd_each}
    return {
        "finding": finding,
        "worst_case": worst_case,
        "proven": detector["proven"],
        "weaknesses": weaknesses,
        "not_tried": _list_untried_attacks(results, run)
        + [f"{probe} (no result)" for probe in detector["not_run"]],
        "ranking": evaluation_set["ranking"],
    }


def _list_untried_attacks(results: RunResults, run: StoredRun) -> list[str]:
    """Return the attacks that the subject faced in no evaluation set. `salf run` may have two."""
    subject, untried_by_set = require_value(results["subject"]), []
    for name, metrics in results["cohorts"].items():
        targets = (probe["against"] for probe in metrics["probes"].values())
        detector = metrics["detectors"].get(subject["detector"])
        if detector and (subject["detector"] in targets or name == subject["cohort"]):
            classes = detector["evidence"]["spared"] if detector["evidence"] else []
            untried = [f"changing the {CLASS_PLURALS[classes[0]]}"] if len(classes) == 1 else []
            untried_by_set.append(untried + run.evaluation_sets[name].plan.get("not_tried", []))
    first, *others = untried_by_set
    return [attack for attack in first if all(attack in untried for untried in others)]


def _list_notes(run: StoredRun, level: str) -> list[str]:
    return list(dict.fromkeys(note["text"] for note in run.notes if note["level"] == level))


def _get_playbook(run: StoredRun, *, is_rejected: bool) -> PlaybookText | None:
    notes = [note for note in run.notes if note["level"] == "playbook"]
    texts = [
        note["text"] for note in notes if (note["name"] == _REJECTED_PLAYBOOK_NOTE) == is_rejected
    ]
    return {"text": "\n\n".join(texts), "synthetic": True, "run": run.name} if texts else None


def _describe_interruption(run: StoredRun) -> list[str]:
    if run.manifest["state"] == "done":
        return []
    cause = run.manifest["stopped_because"].partition("\n")[0]
    state = "stopped early" if run.manifest["state"] == "stopped" else "is going on or was killed"
    return [
        f"Partial results: the run {state}, and figures cover what it finished. {cause}".strip()
    ]


def _describe_small_sample(results: RunResults) -> list[str]:
    subject = get_subject(results)
    labelled_count = subject[1]["clean"]["labelled"] if subject else 0
    if not 0 < labelled_count < _SMALL_SAMPLE_SIZE:
        return []
    items = f"{labelled_count} labelled item{'s' * (labelled_count > 1)}"
    return [f"The figures rest on {items}, so they are rough."]


def _is_work_missing(run: StoredRun) -> bool:
    """Return whether a planned row is unfinished, or a corrupt line lost items or every plan."""
    for results in run.evaluation_sets.values():
        for probe in results.plan["probes"]:
            outcomes = summarize_probe(results, probe, run)["outcomes"]
            if any(counts["not_finished"] for counts in outcomes.values()):
                return True
        for name in _list_reported_detectors(results):
            for scored_probe in (None, *DetectorResults(results, name, run.seed).scored_probes):
                rows = get_prediction_rows(results, name, scored_probe)
                if NOT_FINISHED in rows.outcome or results.has_orphan_rows:
                    return True
    return not run.evaluation_sets
