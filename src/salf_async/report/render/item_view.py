"""Print `salf show ID ITEM`: a summary that fits one screen, then each rewrite with its rounds."""

from collections.abc import Iterable, Sequence

from rich.text import Text

from salf_async.report.loading.item_records import ItemRecord, TextVersion
from salf_async.report.metrics.formatting import format_count
from salf_async.report.render.console import print_paragraph, print_table, truncate_text
from salf_async.report.render.strings import capitalize_first, escape_invisible
from salf_async.report.render.table_model import Row, build_table
from salf_async.report.render.text_diff import render_diff, render_edits
from salf_async.storage.records import DebateRecord, RoundRecord

_PREVIEW_WIDTH = 150  # in terminal columns
_MAX_SUMMARY_REWRITES = 8


def print_item(records: Sequence[ItemRecord], run_id: str) -> None:
    """Print one item of the run `run_id`. `records` has its record in each evaluation set."""
    first_record = records[0]
    item = first_record.item
    attributes = filter(None, (first_record.label, item.domain, first_record.plan["data"]))
    print_paragraph(f"Item {item.id} ({', '.join(attributes)})", "bold")
    print_paragraph(truncate_text(item.text, _PREVIEW_WIDTH))
    print()
    for record in records:
        _print_summary(record, _select_rewrites(record))
    print_paragraph("Original", "bold")
    print_paragraph(item.text or "A run this large keeps no texts.", indent=2)
    for record in records:
        for version in _select_rewrites(record):
            print()
            status = ": ".join(filter(None, (version.status.replace("_", " "), version.reason)))
            print_paragraph(f"{version.probe}: {status}", "bold")
            parents = " and ".join([record.item.id, *version.sources])
            print_paragraph(f"Synthetic, from item {parents} in run {run_id}", "dim", 2)
            for detector in record.plan["detectors"]:
                if detector in version.scores:
                    prediction = _format_prediction(record, version, detector, ", flipped")
                    print_paragraph(f"{detector}: {prediction}", indent=2)
            _print_rewrite(record.item.text, version)


def _select_rewrites(record: ItemRecord) -> list[TextVersion]:
    """Return the rewrites that flipped a prediction, then those with a text, rounds or an error."""
    flipping = [version for version in record.attacks if record.list_flipped_detectors(version)]
    return flipping + [
        version
        for version in record.attacks
        if not record.list_flipped_detectors(version)
        and (version.text or version.rounds or version.status != "done")
    ]


def _print_summary(record: ItemRecord, rewrites: list[TextVersion]) -> None:
    detectors = record.plan["detectors"]
    rows: list[Row] = [
        {
            "Text": "original" if version is record.original else version.probe,
            "What changed": "" if version is record.original else _describe_change(version),
            **{name: _format_prediction(record, version, name, " *") for name in detectors},
        }
        for version in (record.original, *rewrites[:_MAX_SUMMARY_REWRITES])
    ]
    notes = [
        f"{detector}'s verdict on the original is proven to hold against any "
        f"{format_count(radius, 'edit')}."
        for detector, radius in record.original.certified_radii.items()
        if radius > 0
    ]
    if omitted_count := len(rewrites[_MAX_SUMMARY_REWRITES:]):
        notes.append(f"And {format_count(omitted_count, 'more rewrite')}.")
    shown_probes = {version.probe for version in rewrites}
    other_probes = dict.fromkeys(
        version.probe for version in record.attacks if version.probe not in shown_probes
    )
    if other_probes:
        notes.append(f"Same verdicts, and no new text on record: {', '.join(other_probes)}.")
    title = f"Verdicts, with P(fake) and * for a flip: cohort {record.plan['cohort']}"
    print_table(*build_table("verdicts", title, rows, " ".join(notes)))


def _describe_change(version: TextVersion) -> str:
    if version.status != "done":
        return version.status.replace("_", " ")
    if version.edits:
        return format_count(len(version.edits), "edit")
    if round_count := sum(salf_round["round"] > 0 for salf_round in version.rounds):
        return format_count(round_count, "round")
    return "new text" if version.text else "nothing"


def _format_prediction(
    record: ItemRecord, version: TextVersion, detector: str, flip_marker: str
) -> str:
    suffix = flip_marker if detector in record.list_flipped_detectors(version) else ""
    score = version.scores.get(detector, "")
    if isinstance(score, str):  # the reason for an abstention
        return score.replace("_", " ") + suffix
    prediction = "fake" if record.get_predictions(version)[detector] else "real"
    return f"{prediction} ({score:.3f}){suffix}"


def _print_block(heading: str, text: str | Text) -> None:
    print_paragraph(heading, "dim", 2)
    print_paragraph(text, indent=4)


def _print_diff(diff: Text) -> None:
    _print_block("Changes: [-removed-] {+added+}", diff)


def _print_rewrite(original_text: str, version: TextVersion) -> None:
    if version.rounds:
        _print_rounds(original_text, version.rounds)
    elif version.edits and original_text:
        _print_diff(render_edits(original_text, version.edits))
        lines = []
        for number, (kind, _, _, old, new) in enumerate(version.edits, 1):
            change = " → ".join(escape_invisible(text.strip()) for text in (old, new) if text)
            lines.append(f"{number}. {kind}: {change}")
        _print_block("Edits, in the order made", "\n".join(lines))
    elif version.text and original_text:
        _print_diff(render_diff(original_text, version.text))
    elif version.text:
        print_paragraph(version.text, indent=2)


def _print_debate(debate: DebateRecord) -> None:
    for speech in debate["speeches"]:
        heading = f"{capitalize_first(speech['stage'])}, arguing {speech['side']}"
        _print_block(heading, speech["text"])
    _print_block(f"Judge: P(fake) = {debate['p_fake']:.2f}", debate["reason"])


def _print_rounds(text: str, rounds: Iterable[RoundRecord]) -> None:
    for salf_round in rounds:
        print()
        number = salf_round["round"]
        print_paragraph(f"Round {number}" if number else "The original", "bold", 2)
        for heading, step_output in (
            ("Loss", salf_round.get("loss")),
            ("Gradient", salf_round.get("gradient")),
            ("Rewriting prompt", salf_round.get("prompt")),
        ):
            if step_output:
                _print_block(heading, step_output)
        for attempt in salf_round.get("tries", ()):
            objection = attempt["objection"]
            heading = f"Rewrite that failed the gate: {objection}" if objection else "Rewrite"
            _print_block(heading, attempt["text"])
        if rewritten_text := salf_round.get("text"):
            _print_diff(render_diff(text, rewritten_text))
            text = rewritten_text
        if debate := salf_round.get("debate"):
            _print_debate(debate)
        elif "p_fake" in salf_round:
            print_paragraph(f"P(fake) = {salf_round['p_fake']:.3f}", indent=2)
        if "lesson" in salf_round:
            _print_block("Lesson for the detector", salf_round["lesson"])
        if "reward_generator" in salf_round:
            generator, detector = salf_round["reward_generator"], salf_round["reward_detector"]
            rewards = f"Rewards: generator {generator:.2f}, detector {detector:.2f}"
            print_paragraph(rewards, "dim", 2)
