"""Stored runs with a known audit, whose metrics are simple counts."""

from pathlib import Path

from tests.helpers.stored_runs import (
    create_articles,
    create_plan,
    create_probe_plan,
    create_rewrite_record,
    create_score_record,
    open_run_results,
)

ITEMS = create_articles([1] * 100 + [0] * 100, text="SECRET ferry {}.")
IDS = [item.id for item in ITEMS]
CORRECT_SCORES = [0.9] * 100 + [0.1] * 100


def store_audit(results, probe, detector, fake_count, real_count):
    """Flip `fake_count` fakes with two edits, and `real_count` real items with one added token."""
    two_edits = [("dropped", 13, 14, "0", ""), ("typo", 7, 12, "ferry", "fery")]
    edits = {f"a{index}": two_edits for index in range(fake_count)}
    edits |= {f"a{100 + index}": [("added", 0, 0, "", "zorblat ")] for index in range(real_count)}
    rewrites = [
        create_rewrite_record(item_id, probe, "SECRET", queries=9, edits=edits[item_id])
        if item_id in edits
        else create_rewrite_record(item_id, probe, None, queries=9)
        for item_id in IDS
    ]
    p_fake = [
        1 - score if item_id in edits else score
        for item_id, score in zip(IDS, CORRECT_SCORES, strict=True)
    ]
    results.add_batch(probe, "test", rewrites, [create_score_record(detector, probe, IDS, p_fake)])


def store_stress_run(
    ineffective_probes=("typos", "lookalikes", "truncate"), has_certificates=False
):
    """Store a run whose audit flips 60 fakes and 20 real items. The other probes flip nothing."""
    with open_run_results() as results:
        audit = create_probe_plan("aimed", "d", edits=3)
        probes = [audit, *map(create_probe_plan, ineffective_probes)]
        results.add_plan(create_plan(["d"], probes), ITEMS)
        clean = create_score_record("d", "clean", IDS, CORRECT_SCORES)
        if has_certificates:
            clean["holds_to"] = [0] * 70 + [3] * 30 + [0] * 50 + [3] * 50
        results.add_batch("clean", "test", [], [clean])
        store_audit(results, "aimed", "d", 60, 20)
        for probe in ineffective_probes:
            rewrites = [create_rewrite_record(item_id, probe, "SECRET") for item_id in IDS]
            scores = create_score_record("d", probe, IDS, CORRECT_SCORES)
            results.add_batch(probe, "test", rewrites, [scores])
    return Path("runs/one")


def store_multi_detector_run(command, flip_counts, **plan_fields):
    """Store a run in which each detector's own audit flips `flip_counts[detector]` per class."""
    audits = {detector: f"aimed-{detector}" for detector in flip_counts}
    probes = [
        create_probe_plan(audit, detector, edits=3, detectors=[detector])
        for detector, audit in audits.items()
    ]
    for probe in probes[1:]:
        probe["afresh"] = probes[0]["name"]
    with open_run_results(command=command) as results:
        results.add_plan(create_plan(flip_counts, probes, **plan_fields), ITEMS)
        for detector, audit in audits.items():
            clean = create_score_record(detector, "clean", IDS, CORRECT_SCORES)
            results.add_batch(detector, "test", [], [clean])
            store_audit(results, audit, detector, flip_counts[detector], flip_counts[detector])
    return Path("runs/one")
