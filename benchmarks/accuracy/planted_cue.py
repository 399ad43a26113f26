"""Insert a cue word into fake training items, and measure its rank in the attributions."""

import random
import sys
import tempfile
from dataclasses import replace

from salf_async import Label, Split
from salf_async.commands.launch import launch_command
from salf_async.data import sample_items
from salf_async.detectors.targets import fit_target, resolve_target
from salf_async.evaluation import evaluation_set
from salf_async.evaluation.item_explanation import DEFAULT_QUERY_BUDGET, compute_attribution
from salf_async.runtime.plan import RunPlan
from salf_async.text import tokens

CUES = {"isot-sample": "zorblat", "weibo21": "琥珀"}  # "amber", which is absent from Weibo21
CUE_RATE = 0.8  # the fraction of fake training items that receive the cue
EXPLAINED_ITEM_COUNT = 50


def insert_cue(item, cue):
    """Return `item` with `cue` inserted before a random word, seeded by `item.id`."""
    word_offsets = [start for start, _ in tokens.find_word_spans(item.text)] or [0]
    offset = random.Random(item.id).choice(word_offsets)
    return replace(item, text=f"{item.text[:offset]} {cue} {item.text[offset:]}")


async def plan_experiment(run, name, split):
    dataset = evaluation_set.read_dataset(run, run.settings.data_dir / name)
    return RunPlan({"data": dataset.identity}, lambda: measure_cue_ranks(run, dataset, name, split))


async def measure_cue_ranks(run, dataset, name, split):
    cue = CUES[name]
    train_items, valid_items = (
        [
            insert_cue(item, cue)
            if item.label == Label.FAKE and random.Random(f"pick {item.id}").random() < CUE_RATE
            else item
            for item in split_items
        ]
        for split_items in evaluation_set.get_training_splits(dataset)
    )
    fake_items = [item for item in dataset.get_split(split) if item.label == Label.FAKE]
    for detector in ("disco", "ngram"):
        target = await fit_target(resolve_target(detector, run), train_items, valid_items, run)
        ranks = []
        for item in sample_items(fake_items, EXPLAINED_ITEM_COUNT, 0):
            attribution = await compute_attribution(
                target, insert_cue(item, cue), DEFAULT_QUERY_BUDGET
            )
            magnitudes = abs(attribution.effects)
            ranks.append(
                1 + int((magnitudes > magnitudes[list(attribution.words).index(cue)]).sum())
            )
        top_1_count, top_3_count = (sum(rank <= max_rank for rank in ranks) for max_rank in (1, 3))
        print(
            f"{name}, {detector}: first in {top_1_count}, "
            f"top three in {top_3_count} of {len(ranks)} fakes"
        )


if __name__ == "__main__":
    split = Split(sys.argv[1]) if sys.argv[1:] else Split.TEST
    with tempfile.TemporaryDirectory() as runs_directory:
        for name in CUES:
            options = {"runs_dir": runs_directory, "quiet": True}
            launch_command("planted", plan_experiment, {"name": name, "split": split}, options)
