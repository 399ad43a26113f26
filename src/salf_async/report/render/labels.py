"""The titles and labels that every output format shares."""

from typing import NamedTuple

from salf_async.report.metrics.accessors import get_subject, get_subject_name
from salf_async.report.metrics.constants import BREAKS, INCONCLUSIVE, NO_HARM
from salf_async.report.metrics.hardening import is_effect_decisive
from salf_async.report.render.table_model import Tone
from salf_async.report.schema.names import Finding, HardeningEffect
from salf_async.report.schema.report import PlaybookText, Report


class Badge(NamedTuple):
    """A run's result in a few words."""

    text: str
    tone: Tone


class SplitAnswer(NamedTuple):
    """A report's answer, split so that its result can be emphasised."""

    headline: str  # the first sentence if it states a result, else ""
    tone: Tone
    remainder: str


_TITLE_TEMPLATES = {
    "run": "SALF against {detector} on {data}",
    "stress": "Stress test of {detector} on {data}",
    "harden": "Hardening {base_detector} on {data}",
    "compare": "{detector_count} detectors compared on {data}",
}
_FINDING_TONES: dict[Finding, Tone] = {BREAKS: "worse", NO_HARM: "better", INCONCLUSIVE: "warning"}
_EFFECT_BADGES: dict[HardeningEffect, Badge] = {
    "gain": Badge("sturdier", "better"),
    "trade": Badge("a trade-off", "warning"),
    "loss": Badge("worse", "worse"),
    "unclear": Badge("no clear gain", "warning"),
}
# For an effect that the deciding metric does not show.
_INDECISIVE_EFFECT_BADGES: dict[HardeningEffect, Badge] = _EFFECT_BADGES | {
    "gain": Badge("a gain on originals", "warning"),
    "loss": Badge("a loss in one metric", "warning"),
}


def format_title(report: Report) -> str:
    """Return the title of `report`, which names its command, detector and dataset."""
    command = report["run"]["command"]
    if not (subject := get_subject(report)):
        return f"Report of salf {command}"
    evaluation_set, detector_name = subject[0], get_subject_name(report)
    hardening = evaluation_set["hardening"]
    return _TITLE_TEMPLATES.get(command, "{detector} on {data}").format(
        detector=detector_name,
        base_detector=hardening["before"] if hardening else detector_name,
        detector_count=len(evaluation_set["detectors"]),
        data=evaluation_set["data"],
    )


def get_badge(report: Report) -> Badge | None:
    """Return the finding of `report`, or for `harden` its effect. A ranking has no badge."""
    subject, finding = get_subject(report), report["finding"]
    if not subject or not finding or report["ranking"]:
        return None
    hardening = subject[0]["hardening"]
    if report["run"]["command"] == "harden" and hardening and not report["partial"]:
        badges = _EFFECT_BADGES if is_effect_decisive(hardening) else _INDECISIVE_EFFECT_BADGES
        return badges[hardening["effect"]]
    return Badge(finding, _FINDING_TONES[finding])


def split_answer(report: Report) -> SplitAnswer:
    """Split the answer of `report` after its first sentence, if that states a result."""
    badge = get_badge(report)
    if not badge and not report["ranking"]:
        return SplitAnswer("", "", report["answer"])
    first_sentence, separator, remainder = report["answer"].partition(". ")
    headline = first_sentence + separator.strip()
    return SplitAnswer(headline, badge.tone if badge else "", f" {remainder}".rstrip())


def get_playbooks(report: Report) -> dict[str, PlaybookText]:
    """Return the playbooks of `report`, by title."""
    playbooks = {
        "The playbook that the hardened detector was given": report["playbook"],
        "The playbook that validation rejected": report["rejected_playbook"],
    }
    return {title: playbook for title, playbook in playbooks.items() if playbook}
