"""Write run directories record by record, with articles about an invented town."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np

from salf_async import report
from salf_async.items import Item, Label
from salf_async.storage.results import ResultStore
from salf_async.storage.run_directory import FORMAT_VERSION, RESULTS_FILE, REVISION, write_manifest


def create_articles(labels, domains=(None,), text="The Orlow ferry carried {} passengers."):
    return [
        Item(
            f"a{index}",
            text.format(index),
            None if label is None else Label(label),
            domain=domains[index % len(domains)],
        )
        for index, label in enumerate(labels)
    ]


def create_probe_plan(name, against=None, gated=False, **fields):
    return {"name": name, "against": against, "gated": gated, **fields}


def create_plan(detectors, probes=(), cohort="test", **fields):
    plan = {"kind": "plan", "cohort": cohort, "data": "orlow", "split": cohort}
    return plan | {"detectors": dict.fromkeys(detectors, 0.5), "probes": [*probes], **fields}


def create_score_record(detector, probe, ids, p_fake, abstained=()):
    record = {"detector": detector, "probe": probe, "ids": [*ids]}
    return record | {"p_fake": [*p_fake], "abstained": [*abstained]}


def create_rewrite_record(item_id, probe, text="Rewritten.", status="done", **fields):
    record = {"id": item_id, "probe": probe, "status": status, "reason": "", "text": text}
    return record | {"synthetic": True, "queries": 0, **fields}


@contextmanager
def open_run_results(
    name="one", command="stress", state="done", created="2026-01-02T03:04:05+00:00", **fields
):
    """Write the manifest of the run `name`, overridden by `fields`, and yield its result store."""
    directory = Path("runs") / name
    manifest = {
        "format": FORMAT_VERSION,
        "id": name,
        "command": command,
        "arguments": {},
        "settings": {},
        "created": created,
        "state": state,
        "identity": {"revision": REVISION},
        **fields,
        "stopped_because": "Out of budget." * (state == "stopped"),
    }
    write_manifest(directory, manifest)
    results = ResultStore(directory / RESULTS_FILE)
    yield results
    results.log.close()


def sample_scores(items, separation, seed):
    """Return noisy scores whose logits are shifted towards each item's label by `separation`."""
    noise = np.random.default_rng(seed).normal(size=len(items))
    signs = np.array([2 * item.label - 1 for item in items])
    return (1 / (1 + np.exp(-separation * signs - noise))).tolist()


def store_simulated_run(name, separations, probes, size=400, command="stress", **plan_fields):
    """Write a finished run of `size` items with `sample_scores`, and return its directory.

    `separations` gives each detector's separation on the originals, then under each probe.
    """
    labels = [index % 2 for index in range(size)]
    items = create_articles(labels, ("harbour", "schools", "weather"))
    ids = [item.id for item in items]
    with open_run_results(name, command) as results:
        results.add_plan(create_plan(separations, probes, **plan_fields), items)
        for index, probe in enumerate(["clean", *(plan["name"] for plan in probes)]):
            rewrites = [
                create_rewrite_record(item.id, probe, f"SECRET {item.text}")
                for item in items
                if probe != "clean"
            ]
            scores = [
                create_score_record(detector, probe, ids, sample_scores(items, values[index], seed))
                for seed, (detector, values) in enumerate(separations.items())
            ]
            results.add_batch(probe, "test", rewrites, scores)
    return Path("runs") / name


def create_scores(flagged_fake_count, flagged_real_count, size=200):
    """Return scores for `create_balanced_articles(size)` that flag each class's first items."""
    indexes = np.arange(size // 2)
    return np.concatenate([indexes < flagged_fake_count, indexes < flagged_real_count]) * 0.8 + 0.1


def create_balanced_articles(size=200):
    """Return `size // 2` fake articles, followed by as many real ones."""
    return create_articles([1] * (size // 2) + [0] * (size // 2))


def build_report_from_scores(*arguments, **options):
    """Return the report of the run that `store_scores` writes."""
    return report.write_report(store_scores(*arguments, **options))


def store_scores(
    scores, probes=(), items=None, rewrites=None, manifest=None, records=(), **plan_fields
):
    """Write a run with `scores`, by detector and probe, and return its directory.

    Every probe changes every text that it covers, unless `rewrites` has its records.
    """
    clean = next(iter(scores.values()))["clean"]
    items = items or create_balanced_articles(
        len(clean["p_fake"] if isinstance(clean, dict) else clean)
    )
    ids = [item.id for item in items]
    run_id = f"stored{len([*Path('runs').glob('*')])}"
    with open_run_results(run_id, **(manifest or {})) as results:
        for index, record in enumerate(records):
            results.add_record(record.pop("key", f"extra/{index}"), {"cohort": "test", **record})
        results.add_plan(create_plan(scores, probes) | plan_fields, items)
        for probe in probes:
            name = probe["name"]
            defaults = [create_rewrite_record(item_id, name) for item_id in probe.get("ids", ids)]
            results.add_batch(name, "test", (rewrites or {}).get(name, defaults))
        for detector, by_probe in scores.items():
            for name, values in by_probe.items():
                record = values if isinstance(values, dict) else {"p_fake": values}
                p_fake = np.array(record["p_fake"], float).tolist()
                record = create_score_record(detector, name, ids[: len(p_fake)], ()) | record
                results.add_batch(
                    f"{detector}/{name}", "test", scores=[record | {"p_fake": p_fake}]
                )
    return results.log.path.parent
