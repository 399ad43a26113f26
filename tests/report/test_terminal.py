import io
import os
from contextlib import redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from salf_async import report
from salf_async.report.render.console import print_table
from salf_async.report.render.cost import print_estimate
from salf_async.report.render.table_model import NumberCell, ReportTable
from salf_async.report.render.terminal import print_report
from salf_async.storage.run_directory import read_manifest, write_manifest
from tests.helpers.stored_runs import (
    build_report_from_scores,
    create_articles,
    create_plan,
    create_probe_plan,
    create_rewrite_record,
    create_score_record,
    create_scores,
    open_run_results,
)
from tests.report.audited_runs import store_multi_detector_run, store_stress_run


def capture_report(run_directory, capsys, monkeypatch, **options):
    monkeypatch.setenv("COLUMNS", "80")
    print_report(report.write_report(run_directory), run_directory, **options)
    output = capsys.readouterr().out
    assert max(map(cell_len, output.splitlines())) <= 80
    return output


def collapse_whitespace(text):
    return " ".join(text.split())


def count_tables(text):
    return sum(line.startswith("──") for line in text.splitlines())


def test_stress_report_prints_finding_one_table_and_next_step(capsys, monkeypatch):
    output = capture_report(store_stress_run(has_certificates=True), capsys, monkeypatch)
    assert output.startswith("d breaks.") and "salf harden" in output.splitlines()[-1]
    assert len(output.splitlines()) <= 24 and count_tables(output) == 1
    assert "originals 100.0% 0.0% 1.000 aimed 40.0% 20.0%" in collapse_whitespace(output)
    assert (
        "worst of 4 probes 40.0% 20.0%" in collapse_whitespace(output) and "threshold 0.5" in output
    )
    assert "No harm found: typos, lookalikes, truncate." in collapse_whitespace(output)
    assert "proven, any 3 edits 30.0% 50.0%" in collapse_whitespace(output)


def test_verbose_report_lists_edit_kinds_and_tokens_that_flipped_predictions(capsys, monkeypatch):
    output = collapse_whitespace(
        capture_report(store_stress_run(), capsys, monkeypatch, verbose=True)
    )
    assert "typo 75.0% 60 0 60 a token added 25.0% 0 20 20" in output
    assert "zorblat added real news is flagged 20" in output
    assert "Turned no verdict: typos, lookalikes, truncate." in output


def test_hardening_overview_shows_clean_and_worst_case_changes(capsys, monkeypatch):
    run_directory = store_multi_detector_run(
        "harden", {"plain": 60, "tough": 10}, hardened=("plain", "tough")
    )
    output = capture_report(run_directory, capsys, monkeypatch)
    assert len(output.splitlines()) <= 24 and count_tables(output) == 1
    assert "originals 100.0% → 100.0% 0.0% → 0.0%" in collapse_whitespace(output)
    assert "worst case 40.0% → 90.0% 60.0% → 10.0% 0.400 → 0.900" in collapse_whitespace(output)


def test_ranking_marks_insignificant_gaps(capsys, monkeypatch):
    run_directory = store_multi_detector_run(
        "compare", {"weak": 60, "best": 10, "close": 11}, compared=True
    )
    output = capture_report(run_directory, capsys, monkeypatch)
    assert len(output.splitlines()) <= 24 and count_tables(output) == 1
    rows = [line.split()[:4] for line in output.splitlines() if line[:2] in ("1.", "2.", "3.")]
    assert rows == [
        ["1.", "best", "1.000", "0.900"],
        ["2.", "close", "≈", "1.000"],
        ["3.", "weak", "1.000", "0.400"],
    ]


def test_report_prints_requested_slices_and_prevalence_metrics(capsys, monkeypatch):
    run_directory = store_stress_run()
    with open_run_results() as results:
        values = ["wire" if index % 100 < 60 else "blog" for index in range(200)]
        column = {"kind": "column", "cohort": "test", "name": "source", "start": 0}
        results.add_record("column", column | {"values": values})
    manifest = read_manifest(run_directory)
    write_manifest(
        run_directory, manifest | {"settings": {"prevalence": 0.02, "data": {"by": ["source"]}}}
    )
    output = collapse_whitespace(capture_report(run_directory, capsys, monkeypatch))
    assert (
        "wire 120 100.0% 0.0% 0.0% 33.3%" in output and "blog 80 100.0% 100.0% 0.0% 0.0%" in output
    )
    output = collapse_whitespace(capture_report(run_directory, capsys, monkeypatch, verbose=True))
    assert (
        "Where fakes are rare" in output and "20.4%" in output
    )  # 2% x 40% + 98% x 20% are flagged


def test_notes_are_sanitized_and_not_repeated_once_printed(capsys, monkeypatch):
    run_directory = store_stress_run()
    with open_run_results() as results:
        results.add_note("toy", "This model is too small.\x1b[2J [bold]", "warning")
        results.add_note("skipped", "Rows were skipped.")
    output = capture_report(run_directory, capsys, monkeypatch)
    assert (
        "Warning: This model is too small." in output
        and "[bold]" in output
        and "\x1b" not in output
    )
    assert output.count("Rows were skipped.") == 1
    assert "skipped" not in capture_report(
        run_directory, capsys, monkeypatch, printed_messages=["Rows were skipped."]
    )


def test_estimate_prints_likely_cost_and_upper_bound(capsys):
    upper_bound = {"calls": 900, "usd": 2.5, "seconds": 61, "input_tokens": 1, "output_tokens": 1}
    print_estimate(upper_bound | {"likely_calls": 400, "likely_usd": 1.25, "queries": 12_000})
    output = collapse_whitespace(capsys.readouterr().out)
    assert "Likely: $1.25 for 400 calls Ceiling: $2.50 for 900 calls" in output
    assert "at most 12,000 texts" in output


def test_paper_protocol_prints_tables_1_and_2(capsys, monkeypatch):
    items = create_articles([1, 1, 1, 1, 0, 0, 0, 0])
    ids = [item.id for item in items]
    layout = {"layout": "paper", "hardened": ("debate", "hardened debate")}
    with open_run_results(command="run") as results:
        results.add_plan(
            create_plan(layout["hardened"], [create_probe_plan("salf", "debate", True)], **layout),
            items,
        )
        rewrites = [create_rewrite_record(item_id, "salf") for item_id in ids[:3]]
        rewrites += [create_rewrite_record("a3", "salf", None, "gate_failed")]
        rewrites += [create_rewrite_record(item_id, "salf", None) for item_id in ids[4:]]
        scores = [
            create_score_record("debate", "clean", ids, [1, 1, 1, 1, 0, 0, 0, 0]),
            create_score_record("debate", "salf", ids, [0, 0, 0, 1, 0, 0, 0, 0]),
            create_score_record("hardened debate", "salf", ids[:4], [0, 1, 1, 1]),
        ]
        results.add_batch("1", "test", rewrites, scores)
    output = collapse_whitespace(
        capture_report(Path("runs/one"), capsys, monkeypatch, verbose=True)
    )
    assert "1.000 0.400 -60%" in output
    assert "25.0% 75.0% +50.0%" in output and "+114%" in output
    assert "That table flatters" in output
    assert "gate: salf 75.0%" in output  # untouched real items do not count as passes
    assert "Not finished" not in output


@settings(max_examples=20, deadline=None)
@given(st.integers(1, 14), st.integers(1, 3), st.integers(1, 2), st.text(max_size=30))
def test_wide_table_fits_terminal_without_losing_values(column_count, row_count, key_count, name):
    values = [
        [(100 + 20 * row + column) / 1000 for column in range(column_count)]
        for row in range(row_count)
    ]
    cells = [
        [*[name] * key_count, *(NumberCell(value, "score", (0, 1)) for value in row)]
        for row in values
    ]
    headings = [("", "Key")] * key_count + [
        (f"Group {column // 3}", "after") for column in range(column_count)
    ]
    with redirect_stdout(io.StringIO()) as stdout, patch.dict(os.environ, COLUMNS="80"):
        print_table(ReportTable("t", "T", headings, cells, key_column_count=key_count))
    lines = stdout.getvalue().split("\n")
    assert max(map(cell_len, lines)) <= 80
    assert all(f"{value:.3f}" in "\n".join(lines) for row in values for value in row)


def test_salf_report_shows_rounds_gate_failures_playbook_and_cost(capsys, monkeypatch):
    def create_rounds(*scores, tries=()):
        steps = enumerate([0.9, *scores])
        return [
            {"round": number, "p_fake": p_fake, "tries": [*tries][: number == 1]}
            for number, p_fake in steps
        ]

    rejected_attempt = {"text": "SECRET", "objection": "It drops a number.", "kinds": "numbers"}
    rewrites = [
        create_rewrite_record("a0", "salf", rounds=create_rounds(0.1, tries=[rejected_attempt])),
        create_rewrite_record(
            "a1", "salf", rounds=create_rounds(0.9, 0.1, tries=[rejected_attempt])
        ),
        *(
            create_rewrite_record(item_id, "salf", rounds=create_rounds(0.9, 0.9))
            for item_id in ("a2", "a3")
        ),
    ]
    ids = [row["id"] for row in rewrites]
    scores = [
        create_score_record("d", "clean", ids, [0.9] * 4),
        create_score_record("d", "salf", ids, [0.1, 0.1, 0.9, 0.9]),
    ]
    with open_run_results(command="run") as results:
        results.add_plan(
            create_plan(["d"], [create_probe_plan("salf", "d", True)]), create_articles([1] * 4)
        )
        results.add_batch("1", "test", rewrites, scores)
        results.add_note("playbook-rejected", "Distrust every ferry.", "playbook")
    run_directory = Path("runs/one")
    output = collapse_whitespace(capture_report(run_directory, capsys, monkeypatch, verbose=True))
    assert "0 0.0% 1 25.0% 2 50.0%" in output and "salf numbers 2" in output
    assert "validation rejected (synthetic: written by a model) Distrust every ferry." in output
    page = (run_directory / "report.html").read_text("utf-8")
    assert "Evasion by round" in page and "Distrust every" in page and "SECRET" not in page

    run_report = report.write_report(run_directory)
    run_report["cost"] |= {"calls": 80, "usd": 3.0, "cut_calls": 4, "cache_saved_usd": 1.5}
    run_report["weaknesses"] = {"found": 2, "usd_each": 1.5}
    print_report(run_report, run_directory)
    assert (
        "Cost: $3.00 for 80 calls, or $1.50 for each of 2 verdicts turned. Caching saved $1.50. "
        "The output cap cut 4 calls short."
    ) in collapse_whitespace(capsys.readouterr().out)


@pytest.mark.parametrize(("command", "expected"), [("train", True), ("stress", False)])
def test_parts_of_llm_detector_are_summarised_after_training_only(command, expected, capsys):
    table = {"kind": "table", "name": "llm-parts", "title": "Parts", "note": ""}
    table |= {"columns": ["Part", "Training calls", "Brier gain"], "rows": [["Examples", 7, 0.125]]}
    report = build_report_from_scores(
        {"d": {"clean": create_scores(90, 5)}}, manifest={"command": command}, records=[table]
    )
    print_report(report, Path("runs/one"))
    output = capsys.readouterr().out
    assert ("0.125" in output) is expected and "Training calls" not in output
