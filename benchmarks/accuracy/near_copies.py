"""Measure near-duplicate recall on Weibo21, and check CED's generated splits for leakage."""

import random
import tempfile

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

import salf_async
from salf_async.data import load_dataset, near_duplicates
from salf_async.data.near_duplicates import normalize_for_hashing
from salf_async.settings import load_settings


def extract_shingles(text):
    normalized = normalize_for_hashing(text).ljust(near_duplicates.SHINGLE_LENGTH)
    return [
        normalized[start : start + near_duplicates.SHINGLE_LENGTH]
        for start in range(len(normalized) - near_duplicates.SHINGLE_LENGTH + 1)
    ]


dataset = load_dataset("weibo21", load_settings())
train_items, test_items = dataset.get_split("train"), dataset.get_split("test")
texts = [item.text for item in train_items + test_items]
shingle_matrix = CountVectorizer(analyzer=extract_shingles, binary=True).fit_transform(texts)
shingle_counts = shingle_matrix.getnnz(1)
intersection_sizes = (
    shingle_matrix[len(train_items) :] @ shingle_matrix[: len(train_items)].T
).toarray()
max_jaccard = (
    intersection_sizes
    / (
        shingle_counts[len(train_items) :, None]
        + shingle_counts[: len(train_items)]
        - intersection_sizes
    )
).max(1)

indices = np.arange(len(texts))
is_reported = (
    near_duplicates.find_near_duplicates(
        near_duplicates.compute_signatures(texts),
        indices[len(train_items) :],
        indices[: len(train_items)],
    )
    >= 0
)
for low, high in [(0.7, 1.01), (0.6, 0.7), (0.5, 0.6), (0.4, 0.5), (0, 0.4)]:
    in_range = (max_jaccard >= low) & (max_jaccard < high)
    print(
        f"true overlap {low:.1f} to {high:.1f}: "
        f"{is_reported[in_range].sum()} of {in_range.sum()} reported"
    )

rng = random.Random(0)
posts = load_dataset("ced", load_settings()).items
reposts = [
    {
        "text": f"//@user{rng.randrange(10**6)}: {post.text} http://t.cn/{rng.getrandbits(28):x}",
        "label": int(post.label),
    }
    for post in posts
    for _ in range(10)
]
originals = [{"text": post.text, "label": int(post.label)} for post in posts]
with tempfile.TemporaryDirectory() as runs_directory:
    for name, rows in {"CED": originals, "ten reposts of each post": reposts}.items():
        result = salf_async.detect("ngram", rows, quiet=True, set={"runs_dir": runs_directory})
        print(f"{name}: macro-F1 {result.figures['macro_f1']:.3f}")
