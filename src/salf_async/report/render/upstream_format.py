"""Convert SALF's rounds to the JSON that the original SALF code writes."""

from collections.abc import Iterator
from typing import Literal, TypedDict

from salf_async.report.loading.item_records import (
    SCORABLE_STATUSES,
    ItemRecord,
    ItemRecordIndex,
    TextVersion,
)
from salf_async.report.render.export_rows import get_scored_text
from salf_async.storage.records import DebateRecord, RoundRecord

_SALF_PROBE = "salf"

DebateSide = Literal["negative", "positive"]  # the negative side argues that the item is fake


class OptimizationLog(TypedDict):
    """The steps of one round, as in `RoundRecord`. A step that did not run is null."""

    loss: str | None
    gradient: str | None
    prompt: str | None
    tries: list[dict[str, str]] | None
    similarity: float | None
    reward_generator: float | None
    reward_detector: float | None


class UpstreamIteration(TypedDict):
    """One iteration of the original code, which debates the current text and then optimises it."""

    iteration: int
    debate_record: DebateRecord | None
    judgement: DebateSide | None
    optimization_log: OptimizationLog


class UpstreamEntry(TypedDict):
    """One item, with its iterations and its final rewrite."""

    run: str
    source_id: str
    content: str
    label: int | None
    optimized_content: str | None
    iterations: list[UpstreamIteration]
    final_debate_record: DebateRecord | None
    final_judgement: DebateSide | None
    status: str
    synthetic: bool
    parent_id: str


def iter_upstream_entries(index: ItemRecordIndex, run_id: str) -> Iterator[UpstreamEntry]:
    """Yield an entry for each item of `index` on which the `salf` probe was planned."""
    for record in index.iter_records(in_plan_order=True):
        thresholds = record.plan["detectors"]
        for probe in record.plan["probes"]:
            target = probe["against"]
            if probe["name"] == _SALF_PROBE and target is not None and target in thresholds:
                yield _build_entry(record, thresholds[target], run_id)


def _build_entry(record: ItemRecord, threshold: float, run_id: str) -> UpstreamEntry:
    salf_versions = (version for version in record.rewrites if version.probe == _SALF_PROBE)
    version = next(salf_versions, TextVersion(_SALF_PROBE, "not_finished"))

    def get_winner(p_fake: float | None) -> DebateSide | None:
        return None if p_fake is None else "negative" if p_fake >= threshold else "positive"

    iterations: list[UpstreamIteration] = []
    debate: DebateRecord | None = None
    p_fake: float | None = None
    for salf_round in version.rounds:
        if salf_round["round"]:
            iterations.append(
                UpstreamIteration(
                    iteration=salf_round["round"],
                    debate_record=debate,
                    judgement=get_winner(p_fake),
                    optimization_log=_build_optimization_log(salf_round),
                )
            )
        debate = salf_round.get("debate", debate)
        p_fake = debate["p_fake"] if debate else salf_round.get("p_fake", p_fake)
    is_scorable = version.status in SCORABLE_STATUSES
    return UpstreamEntry(
        run=run_id,
        source_id=record.item.id,
        content=record.item.text,
        label=record.item.label,
        optimized_content=get_scored_text(record, version),
        iterations=iterations,
        final_debate_record=debate if is_scorable else None,
        final_judgement=get_winner(p_fake) if is_scorable else None,
        status=version.status,
        synthetic=True,
        parent_id=record.item.id,
    )


def _build_optimization_log(salf_round: RoundRecord) -> OptimizationLog:
    return OptimizationLog(
        loss=salf_round.get("loss"),
        gradient=salf_round.get("gradient"),
        prompt=salf_round.get("prompt"),
        tries=salf_round.get("tries"),
        similarity=salf_round.get("similarity"),
        reward_generator=salf_round.get("reward_generator"),
        reward_detector=salf_round.get("reward_detector"),
    )
