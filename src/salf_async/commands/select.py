"""`salf select`: choose the items to label next, and write them to a file for labelling."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions, list_sources
from salf_async.data import DataSource, sample_items, writer
from salf_async.detectors import targets
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set
from salf_async.hashing import compute_items_digest
from salf_async.items import Item, Label
from salf_async.protocols import ResultTable, Selector
from salf_async.report.schema.outputs import SelectOutput
from salf_async.report.schema.report import Report
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.selectors import SELECTORS
from salf_async.selectors.label_file import check_path_unused, write_label_file
from salf_async.selectors.pool import build_pool

_MAX_DOMAIN_ROWS = 30


@dataclass(frozen=True)
class Selection:
    """The value of `select`.

    Attributes:
        items: The selected items, best first, without labels.
        file: The file that lists them.
        selector: The selector that ran. `coverage` replaces `uncertainty` until there are labels.
        pool_size: The number of candidate items.
        labelled_count: The number of labelled items that the selector was given.
        is_partly_labelled: Whether the dataset has both labelled and unlabelled rows.
    """

    items: list[Item]
    file: Path
    selector: str
    pool_size: int
    labelled_count: int
    is_partly_labelled: bool


def _build_result(selection: Selection, report: Report) -> tuple[Selection, SelectOutput]:
    return selection, SelectOutput(
        selector=selection.selector,
        pool=selection.pool_size,
        labelled=selection.labelled_count,
        selected=len(selection.items),
        ids=[item.id for item in selection.items],
        out=str(selection.file),
        notes=report["notes"],
        run=report["run"]["id"],
    )


@define_command(_build_result)
async def select(
    run: RunContext,
    data: DataSource,
    count: int,
    *,
    selector: str = "uncertainty",
    detector: targets.DetectorSpec | None = None,
    labelled: DataSource | Sequence[DataSource] = (),
    out: str | Path | None = None,
    **options: Unpack[RunOptions],
) -> RunPlan[Selection]:
    """Choose items to label next, and write them to a file that is never overwritten.

    Args:
        data: The dataset. If every row has a label, its training split is used, without labels.
        count: The number of items to select. At least 1.
        selector: `uncertainty`, `coverage`, `random` or a plug-in's name.
        detector: The detector whose scores `uncertainty` uses. Defaults to `ngram`.
        labelled: The filled-in files of earlier rounds.
        out: The file to write. Defaults to the next `to-label-N.csv`.
        **options: See `RunOptions`.

    Returns:
        A result whose `value` is a `Selection`, with `items` and `file`.

    Raises:
        InputError: If an argument is invalid, nothing is left to label, or `out` has other content.
    """
    SELECTORS.load_class(selector)
    if count < 1:
        raise InputError(f"--count must be at least 1, but is {count}.")
    if detector is not None and selector != "uncertainty":
        raise InputError(f"The selector '{selector}' uses no detector. Omit --detector.")
    output_path = None if out is None else Path(out)
    if output_path:
        writer.infer_format(output_path)
    dataset, *label_files = evaluation_set.read_datasets(run, [data, *list_sources(labelled)])
    candidates, labelled_items, notes = build_pool(dataset, label_files)
    pool = sample_items(candidates, run.settings.limit, run.seed)
    if count > len(pool):
        notes["few"] = f"Only {len(pool):,} items were left to choose from, so all are chosen."

    target = None
    if selector == "uncertainty":
        target = targets.resolve_target("ngram" if detector is None else detector, run)
        if not target.is_fitted and {item.label for item in labelled_items} != set(Label):
            target, selector = None, "coverage"
            notes["start"] = "Until there are both fake and real labels, `coverage` chooses."
    selector_options = SELECTORS.get_options(selector, run.settings)

    async def select_indexes() -> list[int]:
        if output_path:
            check_path_unused(output_path)
        detectors = []
        if target:
            fitted = await targets.prepare_target(target, labelled_items, [], run)
            detectors.append(fitted.detector)
        method: Selector = SELECTORS.load_class(selector)(run, selector_options, *detectors)
        return await method.select(pool, min(count, len(pool)), labelled_items)

    async def execute_plan() -> Selection:
        items = [pool[index] for index in await run.remembered("picks", select_indexes)]
        label_count = len(evaluation_set.filter_labelled(dataset.items))
        selection = Selection(
            items,
            write_label_file(items, output_path),
            selector,
            pool_size=len(pool),
            labelled_count=len(labelled_items),
            is_partly_labelled=0 < label_count < len(dataset.items),
        )
        _record_selection(run, selection, pool, notes)
        return selection

    identity = {
        "pool": compute_items_digest(pool),
        "labelled": compute_items_digest(labelled_items),
        "count": count,
        "selector": {"name": selector, **selector_options.model_dump(mode="json")},
        "detector": target and target.identity,
    }
    usage = target.demand(pool if target.is_fitted else pool + labelled_items) if target else []
    return RunPlan(identity, execute_plan, usage)


def _record_selection(
    run: RunContext, selection: Selection, pool: Sequence[Item], notes: dict[str, str]
) -> None:
    for name, note in notes.items():
        run.results.add_note(name, note)
    answer = (
        f"{selection.selector} chose {len(selection.items):,} of {selection.pool_size:,} items, "
        f"with {selection.labelled_count:,} labels known."
    )
    run.results.add_note("answer", answer, "answer")
    pool_counts = Counter(item.domain for item in pool if item.domain)
    selected_counts = Counter(item.domain for item in selection.items)
    if len(pool_counts) > 1:
        rows = [
            (domain, pool_count, selected_counts[domain])
            for domain, pool_count in pool_counts.most_common(_MAX_DOMAIN_ROWS)
        ]
        table = ResultTable("By domain", ("Domain", "In the pool", "Chosen"), rows)
        run.results.add_table("domains", table)
