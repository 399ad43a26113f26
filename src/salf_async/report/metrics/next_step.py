"""Suggest the next command to run, as the report's `next_step`."""

import shlex

from salf_async.report.loading.listing import get_run_argument
from salf_async.report.loading.run_reader import StoredRun
from salf_async.report.metrics.command_flags import create_flags
from salf_async.report.metrics.constants import BREAKS, NO_HARM
from salf_async.report.schema.report import Report
from salf_async.storage.records import MAIN_EVALUATION_SET

_MODEL_CONFIG = "--config configs/openai.toml"
_MODEL_SETTINGS = "--set model.provider=openai --set model.name=gpt-6-luna"  # that file's
_LARGER_QUERY_BUDGET = 200  # per item
# Settings that select what one run shows, or that only one command reads.
_RUN_SPECIFIC_SETTINGS = ("limit", "prevalence", "data.by", "harden", "study", "video")


def suggest_next_step(report: Report, run: StoredRun) -> str:
    """Return a sentence that ends in the command to run after `run`, or "" if there is none."""
    run_argument, manifest = shlex.quote(get_run_argument(run.directory)), run.manifest
    if report["partial"]:
        return f"Finish the run: salf resume {run_argument}"
    if not (subject := report["subject"]):
        return ""
    arguments, command = manifest.get("arguments", {}), manifest["command"]
    evaluation_set = report["cohorts"][subject["cohort"]]
    detector = _quote_argument(arguments.get("detector") or arguments.get("target"), "DETECTOR")
    out = _quote_argument(arguments.get("out"), "FOLDER")
    show_step = f"See the items on which a verdict turned: salf show {run_argument}"

    def format_data(*omitted: str) -> str:
        flags = create_flags(run, _RUN_SPECIFIC_SETTINGS + omitted)
        return _quote_argument(arguments.get("data"), "DATA") + flags

    def format_dry_run(*, has_real_model: bool) -> str:
        if has_real_model:
            return f"{format_data()} --dry-run"
        data = format_data("model", "roles")
        return f"{data} {_MODEL_SETTINGS if 'config' in manifest else _MODEL_CONFIG} --dry-run"

    if command in ("train", "detect"):
        target = out if command == "train" else detector
        has_labels = evaluation_set["fake"] + evaluation_set["real"] > 0
        return f"See where it breaks: salf stress {target} {format_data()}" if has_labels else ""
    if command == "harden" and evaluation_set["hardening"]:
        if evaluation_set["hardening"]["effect"] in ("gain", "trade"):
            # The saved detector has its threshold, and new posts need no audit.
            unused = ("data", "split", "false_alarms", "threshold", "queries", "probes", "stress")
            flags = create_flags(run, _RUN_SPECIFIC_SETTINGS + unused)
            return f"Score new posts with it: salf detect {out} FILE{flags}"
        data = format_data()
        return f"Rank it against a provable detector: salf compare {out} certified --data {data}"
    if command == "run" and subject["cohort"] != MAIN_EVALUATION_SET:
        target = f" --target {detector}" * bool(arguments.get("target"))
        dry_run = format_dry_run(has_real_model=False)
        return f"See what a real model would cost: salf run{target} {dry_run}"
    if command == "run" and not (arguments.get("target") and report["finding"] == BREAKS):
        return show_step
    if command == "compare" and report["finding"] == BREAKS:
        specs = dict(
            zip(evaluation_set["detectors"], arguments.get("detectors") or (), strict=False)
        )
        detector = _quote_argument(specs.get(subject["detector"]), "DETECTOR")
        return f"Harden the best: salf harden {detector} {format_data('split')} --out hardened"
    if command not in ("stress", "run"):
        return ""
    if report["finding"] == BREAKS:
        return f"Harden it: salf harden {detector} {format_data('split')} --out hardened"
    stress = f"salf stress {detector}"
    if report["run"]["limit"]:
        return f"Test it on more items: {stress} {format_data()}"
    if report["worst_case"] and report["worst_case"]["light"]:
        return f"Search deeper: {stress} {format_data('queries')} --queries {_LARGER_QUERY_BUDGET}"
    if not any(probe["edits"] for probe in evaluation_set["probes"].values()):
        return f"Aim an audit at it: {stress} {format_data()} --probe aimed"
    if report["finding"] == NO_HARM:
        model = run.settings.get("model", {})
        is_hosted = bool(model.get("base_url")) or model.get("provider") not in (None, "embedded")
        dry_run = format_dry_run(has_real_model=is_hosted)
        return f"See what an LLM's attack would cost: {stress} {dry_run} --probe salf"
    return show_step


def _quote_argument(argument: object, placeholder: str) -> str:
    """Return `argument` quoted for the shell, or `placeholder` if it was a Python object."""
    if isinstance(argument, str) and not argument.startswith("<"):
        return shlex.quote(argument)
    return placeholder
