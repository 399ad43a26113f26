"""Invented posts: a topic's words, and one word that determines the label."""

import random

from salf_async import Item, Label
from salf_async.items import Cascade

TOPICS = {
    "harbour": ["ferry", "anchor", "pier", "tide", "sailor", "cargo", "buoy", "mast", "keel"],
    "orchard": ["apple", "pear", "blossom", "cider", "ladder", "basket", "plum", "bark", "twig"],
    "theatre": ["actor", "curtain", "stage", "ticket", "script", "mask", "usher", "prop", "aisle"],
}
CUES = {Label.REAL: ["confirmed", "recorded"], Label.FAKE: ["shocking", "miracle"]}


def make_topic_posts(sizes, *, cue=True, cascades=False, seed=0):
    """Return `sizes[topic]` posts of each topic. Fake cascades are chains, and real ones stars."""
    rng, items = random.Random(seed), []
    for topic, size in sizes.items():
        for index in range(size):
            label = Label(index % 2)
            words = rng.sample(TOPICS[topic], 5) + [rng.choice(CUES[label])] * cue
            node_count = rng.randint(4, 12)
            parent = [-1, *(node if label else 0 for node in range(node_count - 1))]
            users = [f"{topic}-{rng.randrange(9)}" for _ in parent]
            cascade = Cascade(parent, list(range(node_count)), users) if cascades else None
            item_id = f"{topic}-{index}"
            items.append(
                Item(item_id, f"{' '.join(words)} {len(items)}", label, None, topic, cascade)
            )
    return items
