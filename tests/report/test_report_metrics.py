import random
from pathlib import Path

import numpy as np
import orjson
import pytest

from salf_async.protocols import ResultTable
from salf_async.report import write_report
from tests.helpers.stored_runs import (
    build_report_from_scores,
    create_articles,
    create_balanced_articles,
    create_plan,
    create_probe_plan,
    create_rewrite_record,
    create_score_record,
    create_scores,
    open_run_results,
    store_simulated_run,
)

RUN_DIRECTORY = Path("runs/one")


def get_test_set_metrics():
    return write_report(RUN_DIRECTORY)["cohorts"]["test"]


def drop_zero_counts(outcomes):
    return {
        label: {outcome: count for outcome, count in counts.items() if count}
        for label, counts in outcomes.items()
    }


def test_run_without_evaluation_set_writes_all_three_files():
    with open_run_results(command="select") as results:
        results.add_note("answer", "It chose 3 items.", "answer")
    report = write_report(RUN_DIRECTORY)
    assert report["answer"] == "It chose 3 items."
    assert orjson.loads((RUN_DIRECTORY / "report.json").read_bytes()) == report
    assert orjson.loads((RUN_DIRECTORY / "cost.json").read_bytes())["usd"] == 0
    assert "It chose 3 items." in (RUN_DIRECTORY / "report.html").read_text("utf-8")


def test_failed_rows_are_counted_and_excluded_from_both_sides():
    items = create_articles([1, 1, 1, 1, 1, 1, 0, 0, 0])
    clean = [0.9, 0.9, 0.1, 0.1, None, 0.9, 0.1, 0.1, 0.9]
    statuses = {"a0": "done", "a1": "gate_failed", "a2": "blocked", "a3": "done", "a4": "done"}
    statuses |= {"a6": "done", "a7": "done", "a8": "too_long"}
    after = {"a0": 0.2, "a1": 0.9, "a3": None, "a4": 0.9, "a6": 0.1, "a7": 0.8}
    with open_run_results(state="stopped") as results:
        results.add_plan(create_plan(["d"], [create_probe_plan("p", "d", gated=True)]), items)
        ids = [item.id for item in items]
        results.add_batch(
            "1", "test", scores=[create_score_record("d", "clean", ids, clean, [(4, "no_verdict")])]
        )
        rewrites = [
            create_rewrite_record(item_id, "p", status=status, queries=2)
            for item_id, status in statuses.items()
        ]
        scores = [create_score_record("d", "p", after, after.values(), [(2, "error")])]
        results.add_batch("2", "test", rewrites, scores)
    report = write_report(RUN_DIRECTORY)
    metrics = report["cohorts"]["test"]["detectors"]["d"]["probes"]["p"]
    assert report["partial"] and "Out of budget" in report["warnings"][0]
    assert drop_zero_counts(metrics["outcomes"]) == {
        "fake": dict.fromkeys(
            ["done", "gate_failed", "blocked", "error", "no_verdict", "not_finished"], 1
        ),
        "real": {"done": 2, "too_long": 1},
        "unlabelled": {},
    }
    assert (metrics["items"], metrics["before"]["items"], metrics["coverage"]) == (4, 4, 4 / 9)
    assert (metrics["before"]["macro_f1"], metrics["macro_f1"]) == (1, 0.5)
    assert metrics["change"]["false_alarm_rate"] == 0.5
    assert metrics["flips"]["fake"] == {"items": 4, "to_real": 1, "to_fake": 0}
    assert metrics["flips"]["real"] == {"items": 2, "to_real": 0, "to_fake": 1}
    assert (metrics["gate_pass_rate"], metrics["queries"]) == (5 / 6, 16)
    assert (metrics["passed_only"]["items"], metrics["passed_only"]["recall_fake"]) == (3, 0)


def test_repeated_rewrites_of_one_parent_do_not_narrow_the_interval():
    items = create_articles([index % 2 for index in range(40)])
    ids, scores = [item.id for item in items], [0.9 * (index % 3 > 0) for index in range(40)]
    with open_run_results() as results:
        results.add_plan(
            create_plan(["d"], [create_probe_plan("once"), create_probe_plan("often")]), items
        )
        score_records = [create_score_record("d", name, ids, scores) for name in ("clean", "once")]
        results.add_batch(
            "1",
            "test",
            scores=[*score_records, create_score_record("d", "often", ids * 25, scores * 25)],
        )
    single, repeated = get_test_set_metrics()["detectors"]["d"]["probes"].values()
    assert (single["items"], repeated["items"]) == (40, 1000)
    assert repeated["intervals"]["accuracy"] == pytest.approx(
        single["intervals"]["accuracy"], abs=0.04
    )


def test_unlabelled_items_get_counts_and_no_metrics():
    with open_run_results(command="detect") as results:
        results.add_plan(create_plan(["d"]), create_articles([None] * 3, ("north", "south")))
        results.add_batch(
            "1", "test", scores=[create_score_record("d", "clean", ["a0", "a1", "a2"], [1, 0, 1])]
        )
    clean = get_test_set_metrics()["detectors"]["d"]["clean"]
    assert (clean["items"], clean["labelled"], clean["flagged"]) == (3, 0, 2)
    assert clean["macro_f1"] is None
    assert "flags 2 as fake" in write_report(RUN_DIRECTORY)["answer"]


def test_report_is_independent_of_record_order():
    directory = store_simulated_run(
        "one", {"d": [1, 0], "e": [2, 1]}, [create_probe_plan("p")], 60, hardened=("d", "e")
    )
    with open_run_results() as results:
        for name in "ba":
            results.add_note(name, name)
            results.add_table(name, ResultTable(name, ["x"], [[1]]))
    expected = write_report(directory)
    lines = (directory / "results.jsonl").read_bytes().splitlines(keepends=True)
    random.Random(0).shuffle(lines)
    (directory / "results.jsonl").write_bytes(b"".join(lines))
    assert write_report(directory) == expected


def test_last_plan_overrides_earlier_ones_and_limits_probe_to_its_ids():
    items = create_articles([0, 1, 1])
    with open_run_results() as results:
        results.add_plan(create_plan(["old"]), items)
        results.add_plan(
            create_plan(["d"], [create_probe_plan("p", ids=["a1", "a2"])], left_out=7), items
        )
    metrics = get_test_set_metrics()
    assert [*metrics["detectors"]] == ["d"] and metrics["left_out"] == 7
    assert drop_zero_counts(metrics["probes"]["p"]["outcomes"])["fake"] == {"not_finished": 2}
    assert metrics["probes"]["p"]["planned"] == 2


@pytest.mark.parametrize("line_number", [1, 2, 3, 4])
def test_corrupt_line_is_reported_and_makes_the_report_partial(line_number):
    path = store_simulated_run("one", {"d": [1, 0]}, [create_probe_plan("p")], 40) / "results.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    lines[line_number - 1] = lines[line_number - 1].replace(b"test", b"tset")
    path.write_bytes(b"".join(lines) + b'{"sum":"torn')
    report = write_report(RUN_DIRECTORY)
    assert report["partial"]
    assert [
        warning
        for warning in report["warnings"]
        if f"results.jsonl, line {line_number}, is damaged" in warning
    ]


def test_domains_beyond_the_limit_are_merged():
    items = create_articles(
        [index % 2 for index in range(90)], [f"site{index}" for index in range(30)]
    )
    with open_run_results() as results:
        results.add_plan(create_plan(["d"]), items)
        results.add_batch(
            "1",
            "test",
            scores=[create_score_record("d", "clean", [item.id for item in items], [1] * 90)],
        )
    domains = get_test_set_metrics()["detectors"]["d"]["clean"]["domains"]
    assert len(domains) == 21 and domains["(all others)"]["items"] == 30
    assert (domains["site0"]["accuracy"], domains["site1"]["accuracy"]) == (0, 1)


def get_detector_metrics(report):
    return report["cohorts"]["test"]["detectors"]["d"]


def create_items_record(items, **fields):
    """Return the record that `ResultStore.add_plan` writes for `items`, with extra `fields`."""
    ids = [item.id for item in items]
    record = {"ids": ids, "parents": ids, "labels": [item.label for item in items], "texts": None}
    record |= {"start": 0, "domains": [None] * len(ids)}
    return {"key": "items/test/0", "kind": "items", **record, **fields}


@pytest.mark.parametrize("duplicate_key", ["texts", "groups"])
def test_duplicates_do_not_narrow_the_interval(duplicate_key):
    items, scores = create_balanced_articles(40), create_scores(15, 4, 40)
    expected = get_detector_metrics(build_report_from_scores({"d": {"clean": scores}}))["clean"][
        "intervals"
    ]
    duplicates = create_articles([item.label for item in items] * 30)
    duplicate_fields = {"texts": [item.text for item in items] * 30, "groups": [*range(40)] * 30}
    records = [create_items_record(duplicates, **{duplicate_key: duplicate_fields[duplicate_key]})]
    report = build_report_from_scores(
        {"d": {"clean": np.tile(scores, 30)}}, items=duplicates, records=records
    )
    assert report["cohorts"]["test"]["groups"] == 40
    for name in ("macro_f1", "recall_fake"):
        assert get_detector_metrics(report)["clean"]["intervals"][name] == pytest.approx(
            expected[name], abs=0.03
        )


def test_answer_gives_the_metric_without_train_test_overlap():
    overlaps_training = np.tile(np.arange(100) < 50, 2)
    scores = np.concatenate([create_scores(75, 0)[:100], create_scores(0, 25)[100:][::-1]])
    report = build_report_from_scores(
        {"d": {"clean": scores}},
        records=[create_items_record(create_balanced_articles(), familiar=overlaps_training)],
    )
    assert get_detector_metrics(report)["clean"]["unfamiliar"]["accuracy"] == 0.5
    assert "macro-F1 0.750" in report["answer"]
    assert "100 of the items are near copies" in report["answer"]
    assert "macro-F1 is 0.500" in report["answer"]


def test_prevalence_gives_precision_and_review_load():
    manifest = {"settings": {"prevalence": 0.02}}
    report = build_report_from_scores({"d": {"clean": create_scores(80, 1)}}, manifest=manifest)
    metrics = get_detector_metrics(report)["clean"]["at_prevalence"]
    assert (metrics["precision"], metrics["review_load"]) == pytest.approx((16 / 25.8, 0.0258))
    assert metrics["intervals"]["precision"][0] < 0.3
    assert "If 2% of posts are fake" in report["answer"] and "62%" in report["answer"]


def test_metrics_are_sliced_only_by_requested_columns():
    values = (["wire"] * 50 + ["blog"] * 40 + [None] * 10) * 2
    records = [{"kind": "column", "name": name, "start": 0, "values": values} for name in "xy"]
    scores = {"d": {"clean": create_scores(90, 5), "p": create_scores(70, 5)}}
    manifest = {"settings": {"data": {"by": ["x"]}}}
    report = build_report_from_scores(
        scores, [create_probe_plan("p")], manifest=manifest, records=records
    )
    assert [*get_detector_metrics(report)["clean"]["by"]] == ["x"]
    slices = report["worst_case"]["by"]["x"]
    assert {
        value: (metrics["recall_fake"], metrics["false_alarm_rate"])
        for value, metrics in slices.items()
    } == {
        "wire": (1, 0.1),
        "blog": (0.5, 0),
        "(none)": (0, 0),
    }


def test_edit_metrics_follow_recorded_edits_and_certified_radii():
    typo, added = ("typo", 0, 5, "ferry", "fery"), ("added", 9, 9, "", " said")
    edits = {"a0": [typo], "a1": [typo, added], "a2": [typo] * 3, "a4": [typo, typo, added]}
    rewrites = [
        create_rewrite_record(f"a{index}", "p", edits=edits.get(f"a{index}", []))
        for index in range(8)
    ]
    clean = {"p_fake": [1, 1, 1, 0, 0, 0, 0, 0], "holds_to": [0, 1, 3, 9, 0, 2, 3, 3]}
    scores = {"d": {"clean": clean, "p": [0, 0, 1, 0, 1, 0, 0, 0]}}
    report = build_report_from_scores(
        scores, [create_probe_plan("p", "d", edits=3)], rewrites={"p": rewrites}
    )
    detector = get_detector_metrics(report)

    def get_curve(name, metric):
        return [4 * point[name][metric] for point in detector["by_edits"]]

    assert get_curve("audited", "recall_fake") == [3, 2, 1, 1]
    assert get_curve("audited", "false_alarm_rate") == [0, 0, 0, 1]
    assert get_curve("proven", "recall_fake") == [3, 2, 1, 1]
    assert get_curve("proven", "false_alarm_rate") == [0, 1, 1, 2]
    assert (report["proven"]["edits"], report["proven"]["accuracy"]) == (3, 3 / 8)
    assert "proven right on 37.5% of the items against any 3 edits" in report["answer"]
    assert [
        [row[key] for key in ("kind", "edits", "fake", "real")] for row in detector["damage"]
    ] == [
        ["added", 2, 1, 1],
        ["typo", 4, 1, 0],
    ]
    assert detector["leans_on"][0] == {
        "token": "ferry",
        "label": "fake",
        "how": "changed",
        "turned": 2,
    }


def test_evasions_are_counted_by_round_and_gate_failures_by_reason():
    def create_rounds(*scores, kinds="length"):
        attempts = [{"objection": "no", "kinds": kinds}, {"objection": "", "kinds": ""}]
        later_rounds = [
            {"round": index, "p_fake": p_fake, "tries": attempts}
            for index, p_fake in enumerate(scores)
            if index
        ]
        return [{"round": 0, "debate": {"p_fake": scores[0]}}, *later_rounds]

    histories = [
        create_rounds(1, 0),
        create_rounds(1, 1, 0),
        create_rounds(1, 1, 1),
        create_rounds(0),
        create_rounds(1, 0, kinds="length,numbers"),
    ]
    rewrites = {
        "p": [
            create_rewrite_record(f"a{index}", "p", rounds=rounds)
            for index, rounds in enumerate(histories)
        ],
        "c": [
            create_rewrite_record(f"a{index}", "c", rounds=create_rounds(1, 1, index))
            for index in range(2)
        ],
    }
    probes = [
        create_probe_plan("p", "d"),
        create_probe_plan("c", "d", control_of="p", ids=["a0", "a1"]),
    ]
    report = build_report_from_scores(
        {"d": {"clean": [1, 1, 1, 0, 1, 0, 0, 0]}}, probes, rewrites=rewrites
    )
    summary = report["cohorts"]["test"]["probes"]["p"]
    assert [(row["fakes"], row["evaded"], row["control"]) for row in summary["by_round"]] == [
        (3, 1, 0),
        (3, 2, 0.5),
    ]
    assert summary["gate_failures"] == {"length": 6, "numbers": 1}


def test_rejected_playbook_is_separate_and_notes_are_deduplicated():
    with open_run_results() as results:
        results.add_note("playbook-rejected", "Doubt ferries.", "playbook")
        for name in "ab":
            results.add_note(name, "Two rows were skipped.")
    report = write_report(RUN_DIRECTORY)
    assert (report["playbook"], report["rejected_playbook"]["text"]) == (None, "Doubt ferries.")
    assert report["notes"] == ["Two rows were skipped."]


def test_plan_with_a_subject_determines_the_report_subject():
    items = create_balanced_articles(20)
    with open_run_results(command="run", arguments={"data": "orlow"}) as results:
        for name, fields in ("test", {}), ("audit", {"subject": "e"}):
            results.add_plan(create_plan(["d", "e"], cohort=name, **fields), items)
            results.add_batch(
                name, name, scores=[create_score_record("e", "clean", ["a0", "a19"], [1, 0])]
            )
    report = write_report(RUN_DIRECTORY)
    assert report["subject"] == {"cohort": "audit", "detector": "e"}
    assert "salf run orlow --config" in report["next_step"]
