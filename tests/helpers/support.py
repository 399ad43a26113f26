"""Helpers that tests share."""

import orjson

from salf_async.commands.launch import launch_command
from salf_async.report.render.export import write_export
from salf_async.runtime.plan import RunPlan


def call_in_run(function, usage_estimates=(), **options):
    """Return `await function(run)` from inside an active run."""

    async def plan_run(run):
        return RunPlan({}, lambda: function(run), usage_estimates)

    return launch_command("test", plan_run, {}, {"quiet": True, **options}).value


def write_news_dataset(path, items_per_split=8, fake_cue=""):
    """Write items, half of them fakes containing `fake_cue`. An id starts with its split."""
    rows = []
    for split in ("train", "valid", "test"):
        for index in range(items_per_split):
            label, town = index % 2, f"{split}ford{'x' * index}"
            clause = fake_cue if label and fake_cue else "the clerk said"
            text = (
                f"The council of {town} voted on Monday to rebuild the old harbour wall, "
                f"{clause}, and work starts next spring."
            )
            rows.append({"id": f"{split}-{index}", "text": text, "label": label, "split": split})
    path.write_bytes(b"".join(orjson.dumps(row) + b"\n" for row in rows))
    return path


def read_export(run_directory):
    """Return a run's JSON Lines export, without the run's id."""
    path = run_directory / "export.jsonl"
    write_export(run_directory, "jsonl", path)
    return path.read_bytes().replace(f'"run":"{run_directory.name}"'.encode(), b"")
