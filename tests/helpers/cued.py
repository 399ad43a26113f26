"""Synthetic items whose label is determined by one cue, and a rule-based detector."""

from random import Random

import numpy as np

from salf_async import Item, Label, Split
from salf_async.protocols import Scores

DATELINE = "ORVANE (Tessmoor Wire) -"
VOCABULARY = {
    "en": "council harbour bridge farmer teacher market river budget clinic railway festival "
    "museum orchard library ferry mayor storm school garden bakery the of and was running",
    "zh": "议会 港口 桥梁 农民 教师 市场 河流 预算 诊所 铁路 节日 博物馆 果园 图书馆 渡轮 "
    "市长 风暴 学校 花园 面包 的 了",
}
CUE = {"en": "zorblat", "zh": "琥珀"}


def create_cued_items(language="en", count=160, use_dateline=False):
    """Return items of which fakes contain `CUE`, or else real ones start with `DATELINE`."""
    rng, items = Random(0), []
    for index in range(count):
        label = Label(index % 2)
        words = rng.choices(VOCABULARY[language].split(), k=rng.randint(14, 24))
        if use_dateline and label == Label.REAL:
            words.insert(0, DATELINE)
        elif not use_dateline and label == Label.FAKE:
            words.insert(rng.randint(len(words) - 6, len(words)), CUE[language])
        split = {0: Split.TEST, 1: Split.VALID}.get(index // 2 % 5, Split.TRAIN)
        text = " ".join(words) + "." if language == "en" else "".join(words) + "。"
        items.append(Item(f"n{index}", text, label, split))
    return items


def filter_by_split(items, split):
    return [item for item in items if item.split == split]


class RuleDetector:
    """A detector that scores each text with `p_fake`, and records the items that it scored."""

    threshold = 0.5

    def __init__(self, p_fake):
        self.p_fake, self.scored_items = p_fake, []

    async def score(self, items):
        self.scored_items += items
        return Scores(np.array([self.p_fake(item.text) for item in items], float))
