"""The rows of `salf export` and of `salf show ID ITEM --json`."""

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict

from salf_async.report.loading.item_records import SCORABLE_STATUSES, ItemRecord, TextVersion
from salf_async.storage.records import RoundRecord


class ExportedEdit(TypedDict):
    """The replacement of `old`, at the offsets `start:end` of the original text, with `new`."""

    kind: str
    start: int
    end: int
    old: str
    new: str


class ExportRow(TypedDict):
    """An original item or one rewrite of it."""

    cohort: str  # the name of the evaluation set
    id: str  # for a rewrite, PARENT~PROBE, followed by #N from that probe's second rewrite on
    parent_id: str | None
    sources: list[str]  # the ids of further parents
    probe: str | None
    text: str | None  # the text that was scored
    label: str | None
    domain: str | None
    synthetic: bool
    run: str
    status: str | None  # the rewrite's status
    reason: str
    changed: bool  # whether the probe produced a new text
    queries: int
    scores: dict[str, float | str]  # by detector: P(fake), or the reason for its abstention
    rounds: list[RoundRecord]
    edits: list[ExportedEdit]
    holds_to: dict[str, int]  # the certified radius, by detector


def get_scored_text(record: ItemRecord, version: TextVersion) -> str | None:
    """Return the text that was scored for `version`: the item's own, unless a probe changed it."""
    if version.status not in SCORABLE_STATUSES:
        return None
    return version.text or record.item.text or None


def iter_export_rows(record: ItemRecord, run_id: str) -> Iterator[ExportRow]:
    """Yield the row of the original item of `record`, then a row for each rewrite."""
    item = record.item
    counts_by_probe: Counter[str] = Counter()
    for version in (record.original, *record.rewrites):
        is_rewrite = version is not record.original
        counts_by_probe[version.probe] += 1
        suffix = f"#{count}" if (count := counts_by_probe[version.probe]) > 1 else ""
        yield ExportRow(
            cohort=record.plan["cohort"],
            id=f"{item.id}~{version.probe}{suffix}" if is_rewrite else item.id,
            parent_id=item.id if is_rewrite else None,
            sources=version.sources,
            probe=version.probe if is_rewrite else None,
            text=get_scored_text(record, version),
            label=None if item.label is None else item.label.name.lower(),
            domain=item.domain,
            synthetic=is_rewrite,
            run=run_id,
            status=version.status if is_rewrite else None,
            reason=version.reason,
            changed=version.text is not None,
            queries=version.queries,
            scores=dict(sorted(version.scores.items())),
            rounds=version.rounds,
            edits=[
                ExportedEdit(kind=kind, start=start, end=end, old=old, new=new)
                for kind, start, end, old, new in version.edits
            ],
            holds_to=dict(sorted(version.certified_radii.items())),
        )
