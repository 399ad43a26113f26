"""The baseline attack of a SALF run."""

from salf_async.storage.log import iter_records
from tests.helpers.salf_runs import (
    run_salf,
)


def test_local_panel_is_audited_without_llm_calls():
    options = {"per_split": 12, "settings": {"salf.learn": 0, "salf.rounds": 1}, "limit": 4}
    result, provider = run_salf(panel="llm,ngram", run_id="with", **options)
    audit = result.report["cohorts"]["audit"]
    assert (list(audit["detectors"]), list(audit["probes"]), audit["items"]) == (
        ["ngram"],
        ["aimed", "padding"],
        4,
    )
    assert result.report["subject"] == {"cohort": "test", "detector": "debate"}
    assert len(run_salf(panel="llm", run_id="without", **options)[1].requests) == len(
        provider.requests
    )


def test_untested_attacks_exclude_those_of_other_evaluation_sets():
    options = {"per_split": 12, "settings": {"salf.learn": 0, "salf.rounds": 1}, "limit": 4}
    result, _ = run_salf(target="ngram", panel="certified", **options)
    plans = [
        record
        for record in iter_records(result.folder / "results.jsonl")
        if record["kind"] == "plan"
    ]
    assert {plan["cohort"]: plan["not_tried"] for plan in plans} == {
        "audit": ["synonyms"],
        "test": ["synonyms"],
    }
    assert "padding" in result.report["worst_case"]["probes"]
