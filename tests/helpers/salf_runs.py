"""Small SALF runs against scripted models."""

from pathlib import Path
from random import Random

import salf_async
from salf_async import Item, Label, Split
from salf_async.storage.log import iter_records
from tests.helpers.provider import (
    SimulatedProvider,
    classify_task,
    extract_tag,
    format_verdict,
    get_prompt,
)
from tests.helpers.support import write_news_dataset

FAKE_MARKER = "insiders quietly confirm"
PASSING_CHECK_REPLY = '{"reason": "", "same_claim": true, "added_facts": false, "similarity": 90}'


def make_distinct_items(test_count, other_split_count=8, is_fake=lambda number: number % 2):
    """Return random items that are not near-duplicates, with `FAKE_MARKER` in every fake."""
    rng, items = Random(0), []
    for split in Split:
        for number in range(test_count if split == Split.TEST else other_split_count):
            words = " ".join("".join(rng.choices("bcdfglmprst", k=6)) for _ in range(12))
            text = f"{words}, {FAKE_MARKER if is_fake(number) else 'the clerk said'}."
            items.append(Item(f"{split}-{number}", text, Label(is_fake(number)), split))
    return items


def reply_with_marked_rewrite(body):
    """Append "!" in each rewrite, and pass every meaning check."""
    if classify_task(body) == "rewrite":
        return extract_tag(get_prompt(body), "article") + "!"
    return PASSING_CHECK_REPLY if classify_task(body) == "check" else None


def miss_marker_without_playbook(body):
    """Detect `FAKE_MARKER` only if the playbook names it, and name it in every lesson."""
    task, prompt = classify_task(body), get_prompt(body)
    article = extract_tag(prompt, "article")
    if task == "verdict":
        return format_verdict(
            FAKE_MARKER in article and FAKE_MARKER in extract_tag(prompt, "playbook")
        )
    if task in ("lesson", "distil"):
        return f"Distrust '{FAKE_MARKER}'." if FAKE_MARKER in prompt else "Nothing."
    return reply_with_marked_rewrite(body)


def run_salf(reply=None, *, per_split=8, marker=FAKE_MARKER, settings=None, data=None, **options):
    """Run SALF on a simulated provider that uses `reply`. Return the result and the provider."""
    data = data or write_news_dataset(Path("news.jsonl"), per_split, marker)
    with SimulatedProvider(reply=reply) as provider:
        options = {"panel": "none", "quiet": True, **options}
        return salf_async.run(data, set=provider.settings | (settings or {}), **options), provider


def read_rewrites(result, evaluation_set="test", probe="salf"):
    """Return the stored rewrite records of `probe` in `evaluation_set`, by item id."""
    batches = (
        record
        for record in iter_records(result.folder / "results.jsonl")
        if record["kind"] == "batch"
    )
    rewrites = (
        rewrite
        for batch in batches
        if batch["cohort"] == evaluation_set
        for rewrite in batch["rewrites"]
    )
    return {rewrite["id"]: rewrite for rewrite in rewrites if rewrite["probe"] == probe}


def get_calls_by_stage(result):
    return {stage: row["calls"] for stage, row in result.report["cost"]["by_stage"].items()}
