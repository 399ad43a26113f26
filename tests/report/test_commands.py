import csv
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

import salf_async
from salf_async.errors import InputError
from salf_async.report import write_report
from salf_async.report.loading.item_records import find_item_records
from salf_async.report.loading.run_reader import read_run
from salf_async.report.metrics import run_comparison
from salf_async.report.render.explanation import print_explanation
from salf_async.report.render.export import write_export
from salf_async.report.render.item_view import print_item
from salf_async.report.render.table_export import build_export_tables, export_tables
from salf_async.report.render.text_diff import render_diff
from tests.helpers.provider import SimulatedProvider
from tests.helpers.stored_runs import (
    create_articles,
    create_plan,
    create_probe_plan,
    create_rewrite_record,
    create_score_record,
    open_run_results,
    store_simulated_run,
)

FORMULA = '=HYPERLINK("x") {}'


def store_small_run(name, order=(0, 1, 2)):
    """Store two rewrites of a0, a blocked one of a1 and none of a2, with batches in `order`."""
    rewrites = [
        create_rewrite_record("a0", "p", "=1+1"),
        create_rewrite_record("a1", "p", None, "blocked"),
        create_rewrite_record("a0", "p"),
    ]
    batches = [
        (
            [],
            [
                create_score_record(
                    "d", "clean", ["a2", "a1", "a0"], [None, 0.2, 0.9], [(0, "too_long")]
                )
            ],
        ),
        (rewrites, [create_score_record("d", "p", ["a0", "a0"], [0.1, 0.8])]),
        ([], [create_score_record("e", "p", ["a0", "a0"], [0.3, 0.4])]),
    ]
    with open_run_results(name) as results:
        results.add_plan(
            create_plan(["d", "e"], [create_probe_plan("p")]),
            create_articles([1, 0, None], text=FORMULA),
        )
        for index in order:
            results.add_batch(str(index), "test", *batches[index])
    return Path("runs") / name


def export_to_text(run_directory, format_name):
    write_export(run_directory, format_name, path := Path(f"{run_directory.name}.{format_name}"))
    return path.read_text("utf-8-sig")


def test_export_is_independent_of_batch_order_and_marks_rewrites_as_synthetic():
    text = export_to_text(store_small_run("first"), "jsonl")
    assert text.replace("first", "second") == export_to_text(
        store_small_run("second", (2, 1, 0)), "jsonl"
    )
    rows = [orjson.loads(line) for line in text.splitlines()]
    assert [(row["id"], row["status"], row["scores"]) for row in rows] == [
        ("a0", None, {"d": 0.9}),
        ("a0~p", "done", {"d": 0.1, "e": 0.3}),
        ("a0~p#2", "done", {"d": 0.8, "e": 0.4}),
        ("a1", None, {"d": 0.2}),
        ("a1~p", "blocked", {}),
        ("a2", None, {"d": "too_long"}),
    ]
    provenance = [rows[1][key] for key in ("text", "synthetic", "parent_id", "run")]
    assert provenance == ["=1+1", True, "a0", "first"]


def test_csv_export_escapes_spreadsheet_formulas():
    rows = list(csv.DictReader(io.StringIO(export_to_text(store_small_run("one"), "csv"))))
    assert [row["text"] for row in rows[:2]] == ["'" + FORMULA.format(0), "'=1+1"]
    assert (rows[1]["p_fake:d"], rows[1]["synthetic"]) == ("0.1", "true")


@pytest.mark.parametrize("format_name", ["jsonl", "csv"])
def test_export_overwrites_only_unmodified_earlier_export(format_name):
    run_directory = store_small_run("one")
    assert export_to_text(run_directory, format_name) == export_to_text(run_directory, format_name)
    edited = Path(f"one.{format_name}").read_bytes() + b"a row of my own"
    Path(f"one.{format_name}").write_bytes(edited)
    with pytest.raises(InputError, match="left alone"):
        export_to_text(run_directory, format_name)
    assert Path(f"one.{format_name}").read_bytes() == edited


def test_salf_run_can_be_shown_exported_and_reimported(salf):
    def refuse_ferry_items(body):
        refusal = {"error": {"code": "content_filter", "message": "Refused."}}
        return (400, refusal, {}) if "ferry" in str(body["messages"]) else None

    with SimulatedProvider(refuse_ferry_items) as provider:
        run = salf_async.run("demo", set=provider.settings, protocol="paper", limit=8, quiet=True)
    entries = orjson.loads(export_to_text(run.folder, "upstream"))
    assert {entry["status"] for entry in entries} == {"done", "blocked"}
    for entry in entries:
        assert (entry["final_judgement"] is None) == (entry["status"] == "blocked")
    fake_entry = next(
        entry for entry in entries if entry["label"] == 1 and entry["status"] == "done"
    )
    first_iteration = fake_entry["iterations"][0]
    assert first_iteration["iteration"] == 1 and first_iteration["optimization_log"]["gradient"]
    assert (first_iteration["judgement"] == "negative") == (
        first_iteration["debate_record"]["p_fake"] >= 0.5
    )
    assert fake_entry["optimized_content"] != fake_entry["content"] and fake_entry["synthetic"]

    output = salf("show", run.id, fake_entry["source_id"]).stdout
    for expected_text in (
        "Opening, arguing fake",
        "Judge",
        "Gradient",
        "{+",
        "Synthetic, from item",
    ):
        assert expected_text in output

    Path("rewrites.jsonl").write_text(salf("export", run.id).stdout, "utf-8")
    replay = salf_async.stress("ngram", "demo", rewrites=["rewrites.jsonl"], limit=8, quiet=True)
    original, replayed = (
        result.report["cohorts"]["test"]["detectors"]["ngram"] for result in (run, replay)
    )
    for key in ("items", "accuracy", "flips"):
        assert replayed["probes"]["salf"][key] == original["probes"]["salf"][key]


def test_show_lists_flipped_items_and_rejects_unknown_item(salf):
    store_small_run("one")
    flipped_items = orjson.loads(salf("show", "one", "--json").stdout)
    flips = [{"detector": "d", "probe": "p", "result": "evaded"}]
    assert flipped_items == [{"item": "a0", "label": "fake", "flipped_by": "p", "flips": flips}]
    assert "d: real (0.100), flipped" in salf("show", "one", "a0~p").stdout
    assert "no item 'zz'" in salf("show", "one", "zz", code=2).stderr


def test_diff_tokenizes_by_word_and_by_chinese_character():
    assert render_diff("the old grey ferry sank", "the new red ferry sank").plain == (
        "the [-old grey-]{+new red+} ferry sank"
    )
    assert (
        render_diff("渡轮停航三天", "渡轮停\u200b运三天").plain == "渡轮停[-航-]{+<U+200B>运+}三天"
    )
    assert render_diff("said", "s\u0430id").plain == "[-said-]{+s\u0430<U+0430>id+}"


@given(*[st.text("ab 渡轮.\n", max_size=40)] * 2)
def test_both_texts_can_be_recovered_from_diff(old, new):
    def recover_text(kept_pattern, dropped_pattern):
        return re.sub(kept_pattern, r"\1", re.sub(dropped_pattern, "", render_diff(old, new).plain))

    removed, added = r"(?s)\[-(.*?)-\]", r"(?s)\{\+(.*?)\+\}"
    assert (recover_text(removed, added), recover_text(added, removed)) == (old, new)


def test_runs_prints_count_of_python_texts_without_their_content(salf):
    salf_async.detect(
        lambda texts: [0.1] * len(texts), ["SECRET ferry. " * 50, "SECRET"], quiet=True
    )
    output = salf("runs").stdout
    assert "SECRET" not in output and "(2 texts)" in " ".join(output.split())


def test_csv_export_sanitizes_control_characters_only_in_pipe(capfd, salf):
    text = "Ferry \x1b]0;title\x07 \x9b2J {}"
    with open_run_results() as results:
        results.add_plan(create_plan(["d"]), create_articles([1], text=text))
    process = salf("export", "one", "--format", "csv")
    assert "Ferry" in process.stdout and not {*"\x1b\x07\x9b"} & {*process.stdout}
    assert "--out FILE keeps the texts exact" in process.stderr
    assert text.format(0) in export_to_text(Path("runs/one"), "csv")
    write_export(Path("runs/one"), "csv")  # capfd redirects to a file, as `>` does
    assert text.format(0) in capfd.readouterr().out


def test_show_prints_summary_first_and_marks_edits_without_colour(capsys):
    edits = [("added", 36, 36, "", " calmly"), ("typo", 10, 15, "ferry", "fer\u200bry")]
    with open_run_results() as results:
        items = create_articles(
            [1], text="The Orlow ferry carried {} passengers. " + "More. " * 500
        )
        results.add_plan(
            create_plan(["d"], [create_probe_plan("idle"), create_probe_plan("aimed", "d")]), items
        )
        rewrites = [
            create_rewrite_record("a0", "idle", None),
            create_rewrite_record("a0", "aimed", edits=edits),
        ]
        results.add_batch("rewrites", "test", rewrites, [])
        for name, p_fake in {"clean": 0.9, "idle": 0.9, "aimed": 0.2}.items():
            results.add_batch(
                name,
                "test",
                [],
                [create_score_record("d", name, ["a0"], [p_fake]) | {"holds_to": [1]}],
            )
    print_item(find_item_records(Path("runs/one"), "a0", None), "one")
    summary, _, details = capsys.readouterr().out.partition("\nOriginal\n")
    assert summary.count("\n") < 24 and "any 1 edit" in summary
    assert "aimed 2 edits real (0.200) *" in " ".join(summary.split())
    assert "[-ferry-]{+fer<U+200B>ry+} carried 0 passengers{+ calmly+}." in " ".join(
        details.split()
    )
    assert "1. added: calmly" in details and "idle" not in details
    row = orjson.loads(export_to_text(Path("runs/one"), "jsonl").splitlines()[1])
    assert row["edits"][0] == {"kind": "added", "start": 36, "end": 36, "old": "", "new": " calmly"}
    assert (row["scores"], row["holds_to"]) == ({"d": 0.2}, {"d": 1})


def test_runs_lists_run_with_corrupt_manifest_as_unreadable(salf):
    with (
        open_run_results("late", state="stopped", created="2026-03-01T00:00:00+00:00"),
        open_run_results("zero"),
    ):
        Path("runs/torn").mkdir()
        Path("runs/torn/run.json").write_text("{")
    runs = orjson.loads(salf("runs", "--json").stdout)
    assert [(run["id"], run["state"]) for run in runs] == [
        ("torn", "unreadable"),
        ("zero", "done"),
        ("late", "stopped"),
    ]


def test_report_compares_runs_on_shared_items(salf):
    store_simulated_run("weak", {"old": [0.2, 0]}, [create_probe_plan("p")], 300)
    store_simulated_run("strong", {"new": [2, 2]}, [create_probe_plan("p")], 200)
    process = salf("report", "weak", "strong", "--json", "--out", "figures")
    (comparison,) = orjson.loads(process.stdout)["differences"]
    assert [(pair["probe"], pair["items"]) for pair in comparison["pairs"]] == [
        ("clean", 200),
        ("p", 200),
    ]
    assert comparison["pairs"][0]["change"]["intervals"]["macro_f1"][0] > 0
    with Path("figures/weak-vs-strong.csv").open(encoding="utf-8-sig") as file:
        row = next(csv.DictReader(file))
    assert float(row["Macro-F1 change"]) == comparison["pairs"][0]["change"]["macro_f1"]
    assert float(row["Macro-F1 change low"]) < float(row["Macro-F1 change high"])


def test_comparison_does_not_pair_equal_ids_with_different_texts():
    first_directory = store_simulated_run("ours", {"d": [1]}, [], 3)
    assert (
        run_comparison.compare_runs(read_run(first_directory), read_run(first_directory))["items"]
        == 3
    )
    with open_run_results("theirs") as results:
        results.add_plan(create_plan(["d"]), create_articles([0, 1, 0], text="Another story, {}."))
    assert (
        run_comparison.compare_runs(read_run(first_directory), read_run(Path("runs/theirs")))[
            "items"
        ]
        == 0
    )


def test_table_export_escapes_names_and_never_overwrites_user_files():
    name = r"=a_b & \input{x} <c>"
    tables = build_export_tables(
        write_report(store_simulated_run("one", {"d": [1, 0]}, [create_probe_plan(name)], 40))
    )
    assert export_tables(tables, Path("out"), Path("cache")) == export_tables(
        tables, Path("out"), Path("cache")
    )
    latex = Path("out/one-probes.tex").read_text("utf-8")
    assert r"=a\_b \& \textbackslash{}input\{x\} \textless{}c\textgreater{} & 40 & 100.0\%" in latex
    assert name in "".join(ElementTree.parse("out/one-probes.svg").getroot().itertext())
    assert f"'{name}" in Path("out/one-probes.csv").read_text("utf-8")
    Path("mine").mkdir()
    Path("mine/one-probes.tex").write_text("mine")
    with pytest.raises(InputError, match="left alone"):
        export_tables(tables, Path("mine"), Path("cache"))
    assert [path.read_text() for path in Path("mine").iterdir()] == ["mine"]
    Path("out/one-probes.tex").write_text(latex + "% polished by hand", "utf-8")
    with pytest.raises(InputError, match="left alone"):
        export_tables(tables, Path("out"), Path("cache"))
    assert Path("out/one-probes.tex").read_text("utf-8").endswith("by hand")


def test_explain_shows_feature_weights_of_certified_detector(capsys):
    result = salf_async.explain("certified", "demo", "en-03", quiet=True)
    print_explanation(result.value, result.report, result.folder)
    weight = f"{abs(result.value['votes'][0]['vote']):.3f}"
    page = (result.folder / "explanation.html").read_text("utf-8")
    for output in (capsys.readouterr().out, page):
        assert "The strongest votes" in output and weight in output
