"""The sentences of the answer that describe a ranking."""

from collections.abc import Iterator

from salf_async.report.metrics.accessors import require_value
from salf_async.report.metrics.constants import BREAKS, INCONCLUSIVE, METRIC_LABELS
from salf_async.report.metrics.formatting import (
    format_scope,
    format_threshold,
    format_value,
    join_names,
)
from salf_async.report.schema.report import EvaluationSetMetrics, Report


def describe_ranking(report: Report, evaluation_set: EvaluationSetMetrics) -> Iterator[str]:
    """Yield the conclusion on the non-empty ranking of `report`, then its evidence."""
    best, *others = rows = report["ranking"]
    name, metric = best["detector"], best["measure"]
    at_chance = [row["detector"] for row in others if best["skilled"] and not row["skilled"]]
    others = [row for row in others if row["worst_case"][metric] is not None]
    others = [row for row in others if row["detector"] not in at_chance]
    if best["worst_case"][metric] is None:
        yield "The detectors cannot be ranked: none has results for both classes."
        return
    tied = [row["detector"] for row in others if require_value(row["behind_best"])["chance"]]
    caveat = ", though it too breaks" * (best["finding"] == BREAKS)
    if not best["skilled"]:
        yield f"No detector is shown to beat chance, so it means little that {name} comes first."
    elif best["less_searched_than"]:
        yield (
            f"{name} comes first{caveat}. Its lead is not established: it faced fewer queries or "
            f"probes than {join_names(best['less_searched_than'])}. --queries 100 makes them equal."
        )
    elif tied:
        yield f"{name} comes first{caveat}. Chance could explain its lead over {join_names(tied)}."
    else:
        yield f"{name} holds best of the {len(rows)} detectors{caveat}."
    comparison = ""
    if others:
        runner_up = others[0]
        comparison = f", against {format_value(runner_up['worst_case'][metric], metric)}"
        comparison += f" for {runner_up['detector']}"
        if runner_up["threshold"] != best["threshold"]:
            comparison += f" {format_threshold(runner_up['threshold'])}"
    yield (
        f"{format_scope(report, best['worst_case']['labelled'], evaluation_set)}, "
        f"{format_threshold(best['threshold'])}, its worst-case {METRIC_LABELS[metric]} is "
        f"{format_value(best['worst_case'][metric], metric)}{comparison}."
    )
    best_clean = max([best, *others], key=lambda row: require_value(row["clean"][metric]))
    value, best_value = (format_value(row["clean"][metric], metric) for row in (best, best_clean))
    comparison = f", against {best_value} for {best_clean['detector']}" * (best_clean is not best)
    yield f"On the originals it scores {value}{comparison}."
    if at_chance:
        yield f"Ranked last, as not clearly better than chance: {join_names(at_chance)}."
    if best["finding"] == INCONCLUSIVE:
        yield f"Whether {name} breaks is inconclusive."
