"""Find the fragile predictions: those that flip when one short span of words is removed."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal

from salf_async.data.writer import write_table
from salf_async.detectors.targets import Target
from salf_async.evaluation.explanation_schema import (
    FragilityOutput,
    FragilityRates,
    FragilityRow,
    LabelText,
    format_label,
)
from salf_async.items import Item
from salf_async.llm.usage_estimates import scale_usage
from salf_async.protocols import Demand, ResultTable
from salf_async.runtime.run import RunContext
from salf_async.storage.atomic_files import write_atomically
from salf_async.storage.records import CLEAN
from salf_async.text import occlusion

DEFAULT_SPAN_LENGTH = 10  # in words
_OUTPUT_FILE = "fragile.csv"
_OUTPUT_COLUMNS = [
    *("id", "label", "verdict", "p_fake", "p_fake_without", "fragile", "words"),
    *("synthetic", "parent"),
]
_BATCH_SIZE = 50

_RateKey = Literal["items", "fragile", "fragile_rate", "fragile_rate_passed", "turned", "hit_rate"]


def estimate_usage(target: Target, items: Sequence[Item]) -> list[Demand]:
    """Return the LLM calls that `target` may make during the span search on `items`."""
    if not (single_pass_usage := target.demand(items)):
        return []
    query_count = sum(occlusion.count_span_search_queries(item.text) for item in items)
    return scale_usage(single_pass_usage, query_count / len(items))


async def measure_fragility(
    run: RunContext, target: Target, groups: Mapping[str, Sequence[Item]], span_length: int
) -> FragilityOutput:
    """Search each text for a span whose removal flips the prediction, and write `fragile.csv`.

    Args:
        run: The open run, which memoizes each batch.
        target: A fitted detector.
        groups: The original items under `CLEAN`, and each set of rewrites under its name.
        span_length: The maximum length of a span, in words.
    """
    rows_by_group: dict[str, list[FragilityRow]] = {name: [] for name in groups}
    with run.track_progress("Masking", sum(map(len, groups.values()))) as advance:
        for name, items in groups.items():
            for start in range(0, len(items), _BATCH_SIZE):
                batch = items[start : start + _BATCH_SIZE]
                check_batch = partial(_check_items, target, batch, span_length)
                rows_by_group[name] += await run.remembered(f"fragile/{name}/{start}", check_batch)
                advance(len(batch))
    clean_rows, path = rows_by_group[CLEAN], run.directory / _OUTPUT_FILE
    with write_atomically(path) as temporary_path:
        write_table(temporary_path, clean_rows, _OUTPUT_COLUMNS)
    rates = {name: _compute_rates(rows, clean_rows) for name, rows in rows_by_group.items()}
    fragile_rows = (row for row in clean_rows if row["fragile"])
    return FragilityOutput(
        words=span_length,
        clean=rates.pop(CLEAN),
        probes=rates,
        flagged=sorted(fragile_rows, key=_compute_score_change, reverse=True),
        file=str(path),
    )


async def _check_items(
    target: Target, items: Sequence[Item], span_length: int
) -> list[FragilityRow]:
    def predict_label(p_fake: float) -> LabelText | None:
        if math.isnan(p_fake):
            return None
        return "fake" if p_fake >= target.detector.threshold else "real"

    critical_spans = await occlusion.find_critical_spans(target.detector, items, span_length)
    rows = []
    for item, critical in zip(items, critical_spans, strict=True):
        prediction = predict_label(critical.p_fake)
        is_fragile = prediction != predict_label(critical.p_fake_without_span)
        rows.append(
            FragilityRow(
                id=item.id,
                synthetic=item.origin is not None,
                parent=item.root_id if item.origin else None,
                label=format_label(item.label),
                verdict=prediction,
                p_fake=critical.p_fake,
                p_fake_without=critical.p_fake_without_span,
                fragile=is_fragile,
                words=item.text[slice(*critical.span)].strip() if is_fragile else "",
            )
        )
    return rows


def _compute_score_change(row: FragilityRow) -> float:
    return abs(row["p_fake"] - row["p_fake_without"])


def _compute_rates(
    rows: Sequence[FragilityRow], clean_rows: Sequence[FragilityRow]
) -> FragilityRates:
    correct_ids = {
        row["id"] for row in clean_rows if row["label"] and row["verdict"] == row["label"]
    }
    scored = [row for row in rows if row["verdict"]]
    successful_attacks = [
        row for row in scored if row["parent"] in correct_ids and row["verdict"] != row["label"]
    ]
    predicted_real = [row for row in scored if row["verdict"] == "real"]
    return FragilityRates(
        items=len(scored),
        no_verdict=len(rows) - len(scored),
        fragile=sum(row["fragile"] for row in scored),
        fragile_rate=_compute_fragile_share(scored),
        fragile_rate_passed=_compute_fragile_share(predicted_real),
        turned=len(successful_attacks),
        hit_rate=_compute_fragile_share(successful_attacks),
    )


def _compute_fragile_share(rows: Sequence[FragilityRow]) -> float | None:
    return sum(row["fragile"] for row in rows) / len(rows) if rows else None


def record_fragility(
    run: RunContext, fragility: FragilityOutput, detector_name: str, data_source: str
) -> None:
    """Store the answer and the table of `fragility` for the report.

    `data_source` names the dataset and the split.
    """
    clean = fragility["clean"]
    rates_by_group = {CLEAN: clean} | fragility["probes"]
    if abstention_count := sum(rates["no_verdict"] for rates in rates_by_group.values()):
        run.add_warning(
            "no-verdict",
            f"{detector_name} gave no verdict on {abstention_count:,} texts; they are left out.",
        )
    answer = (
        f"Of {clean['items']:,} verdicts by {detector_name} ({data_source}), {clean['fragile']:,} "
        f"change when one run of at most {fragility['words']} words is removed."
    )
    run.results.add_note("answer", answer, "answer")
    columns: dict[_RateKey, str] = {
        "items": "Items",
        "fragile": "Fragile",
        "fragile_rate": "Share",
        "fragile_rate_passed": "Share of those passed as real",
    }
    note = ""
    if fragility["probes"]:
        columns |= {"turned": "Turned", "hit_rate": "Hit rate"}
        note = (
            "Turned: rewrites that make a right verdict wrong. Hit rate: the fragile among those."
        )
    rows: list[list[str | float | None]] = [
        [name, *(rates[key] for key in columns)] for name, rates in rates_by_group.items()
    ]
    title = f"Verdicts that hang on a few words ({data_source})"
    run.results.add_table("fragile", ResultTable(title, ["Texts", *columns.values()], rows, note))
