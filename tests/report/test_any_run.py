"""A rendering error would fail a run that is already paid for, so edge cases are fuzzed."""

import random
from pathlib import Path
from xml.etree import ElementTree

import pytest

from salf_async import report
from salf_async.report.render import ci, page
from salf_async.report.render.charts import render_chart
from salf_async.report.render.table_export import build_export_tables, render_csv, render_latex
from salf_async.report.render.terminal import print_report
from tests.helpers.stored_runs import (
    create_articles,
    create_plan,
    create_probe_plan,
    create_rewrite_record,
    create_score_record,
    open_run_results,
)

PLAN_FIELDS_BY_COMMAND = {
    "stress": {},
    "run": {"hardened": ("d", "e"), "layout": "paper"},
    "harden": {"hardened": ("d", "e")},
    "compare": {"compared": True},
}


def store_random_run(rng):
    """Store a tiny run, possibly with one class or none, abstentions, failures and missing work."""
    command = rng.choice([*PLAN_FIELDS_BY_COMMAND])
    labels = rng.choice([[0, 1], [0, 1], [1], [0], [None], [0, 1, None]])
    items = create_articles(rng.choices(labels, k=rng.choice([1, 2, 9])), ("harbour", "schools"))
    ids = [item.id for item in items]
    detectors = ["d", "e"] if PLAN_FIELDS_BY_COMMAND[command] or rng.random() < 0.5 else ["d"]
    probes = [
        create_probe_plan("p", "d", True, edits=2),
        create_probe_plan("q"),
        create_probe_plan("c", "d", control_of="p"),
    ]
    probes = probes[: rng.randrange(4)]
    with open_run_results(command=command, state=rng.choice(["done", "stopped"])) as results:
        results.add_plan(create_plan(detectors, probes, **PLAN_FIELDS_BY_COMMAND[command]), items)
        for name in ["clean", *(probe_plan["name"] for probe_plan in probes)]:
            statuses = rng.choices(["done", "done", "gate_failed", "blocked"], k=len(ids))
            rewrites = [
                create_rewrite_record(
                    item_id, name, status=status, edits=[("typo", 0, 3, "The", "Teh")]
                )
                for item_id, status in zip(ids, statuses, strict=True)
            ]
            scores = [
                create_score_record(
                    detector, name, ids, rng.choices([0.1, 0.9, 0.9, None], k=len(ids))
                )
                | ({"holds_to": [1] * len(ids)} if detector == "e" else {})
                for detector in detectors
                if rng.random() < 0.9
            ]
            results.add_batch(name, "test", rewrites * (name != "clean"), scores)
    return Path("runs/one")


@pytest.mark.parametrize("seed", range(40))
def test_every_format_renders_random_edge_case_run(seed, capsys):
    run_directory = store_random_run(random.Random(seed))
    run_report = report.write_report(run_directory)
    print_report(run_report, run_directory)
    outputs = [
        capsys.readouterr().out,
        page.render_summary(run_report),
        ci.render_markdown(run_report),
    ]
    assert all(run_report["answer"][:8] in text and "None" not in text for text in outputs)
    assert ElementTree.fromstring(ci.render_junit(run_report)).find("*/testcase") is not None
    for table in build_export_tables(run_report):
        assert "None" not in render_csv(table) + render_latex(table, "label")
        if chart := render_chart(table, standalone=True):
            assert ElementTree.fromstring(chart).tag.endswith("svg") and "nan" not in chart
