"""Measure the recall and the CPU time of evidence retrieval on CheckThat! 2020, task 2.

`checkthat-2020/` in the data directory holds `fact-checks.jsonl` (id, title, text) and
`queries.jsonl` (text, split, and the matching ids in `matches`). `isot-sample/` supplies
the long articles.
"""

import argparse
import random
import re
import time
from collections import Counter

import numpy as np
import orjson

from salf_async import Label
from salf_async.data import load_dataset
from salf_async.detectors.evidence import EvidenceArchive
from salf_async.settings import load_settings
from salf_async.text.retrieval import MAX_DOCUMENT_CHARACTERS, RetrievalIndex

TYPO_COUNT = 5
TYPO_SEED_COUNT = 5
TIMED_QUERY_COUNT = 100
WORD = re.compile(r"[a-z]{4,}", re.IGNORECASE)
HOMOGLYPHS = str.maketrans("aceopx", "\u0430\u0441\u0435\u043e\u0440\u0445")


def read_records(path):
    return [orjson.loads(line) for line in path.read_bytes().splitlines()]


def add_typos(text, document_frequencies, generator):
    """Delete an inner letter from every occurrence of the rarest words that the archive has."""
    words = set(WORD.findall(text.lower())) & document_frequencies.keys()
    rare_words = sorted(words, key=lambda word: (document_frequencies[word], word))[:TYPO_COUNT]
    offsets = {word: generator.randrange(1, len(word) - 1) for word in rare_words}

    def delete_letter(match):
        offset = offsets.get(match[0].lower())
        return match[0] if offset is None else match[0][:offset] + match[0][offset + 1 :]

    return WORD.sub(delete_letter, text)


def embed_in_article(text, articles, generator):
    """Insert `text` before a random word of one of `articles`."""
    words = generator.choice(articles).split()
    offset = generator.randrange(len(words))
    return " ".join([*words[:offset], text, *words[offset:]])


def measure_recall(archive, documents, queries, articles):
    frequencies = Counter(word for text in documents for word in set(WORD.findall(text.lower())))
    texts, generator = [query["text"] for query in queries], random.Random(0)
    conditions = {
        "clean": texts,
        "five typos": [add_typos(text, frequencies, generator) for text in texts * TYPO_SEED_COUNT],
        "homoglyphs": [text.translate(HOMOGLYPHS) for text in texts],
        "inside an article": [embed_in_article(text, articles, generator) for text in texts],
    }
    for name, query_texts in conditions.items():
        hits = [
            any(match.id in queries[index % len(queries)]["matches"] for match in matches)
            for index, matches in enumerate(map(archive.retrieve_matches, query_texts))
        ]
        print(f"{name}: recall at 5 is {np.mean(hits):.3f} on {len(queries)} queries", flush=True)


def measure_chinese_recall(texts):
    """Search for each post's 30-character excerpt, with `TYPO_COUNT` characters replaced."""
    generator, index = random.Random(0), RetrievalIndex.from_texts(texts)
    characters, hits = "".join(texts), []
    for text in generator.sample([text for text in texts if len(text) >= 30], 1000):
        start = generator.randrange(min(len(text), MAX_DOCUMENT_CHARACTERS) - 29)
        excerpt = text[start : start + 30]
        query = list(excerpt)
        for offset in generator.sample(range(len(query)), TYPO_COUNT):
            query[offset] = generator.choice(characters)
        [result] = index.find_nearest(["".join(query)], 5)
        hits.append(any(excerpt in texts[match] for match in result.indexes))
    print(f"recall at 5 is {np.mean(hits):.3f} on {len(hits)} excerpts of {len(texts):,} posts")


def measure_time(documents, queries, articles, document_count, document_length):
    """Time an index of synthetic documents, each joined from random 8-word spans of `documents`."""
    generator, words = random.Random(0), " ".join(documents).split()
    spans = [" ".join(words[start : start + 8]) for start in range(0, len(words), 3)]
    span_count = round(document_length / np.mean([len(span) + 1 for span in spans]))
    corpus = [" ".join(generator.choices(spans, k=span_count)) for _ in range(document_count)]
    start_time = time.process_time()
    index = RetrievalIndex.from_texts(corpus)
    build_seconds = time.process_time() - start_time
    megabytes = sum(array.nbytes for array in index.to_arrays().values()) / 1e6
    print(
        f"{document_count:,} documents of {document_length} characters: "
        f"built in {build_seconds:.1f} s, {megabytes:.0f} MB"
    )
    query_sets = {
        "post": [query["text"] for query in queries],
        "article": articles,
        "long article": [" ".join(generator.sample(articles, 8)) for _ in range(TIMED_QUERY_COUNT)],
    }
    for name, query_texts in query_sets.items():
        texts = query_texts[:TIMED_QUERY_COUNT]
        milliseconds = []
        for text in texts:
            start_time = time.process_time()
            index.find_nearest([text], 5, match_passages=True)
            milliseconds.append(1000 * (time.process_time() - start_time))
        print(
            f"  {name} of {np.mean([len(text) for text in texts]):,.0f} characters: "
            f"median {np.median(milliseconds):.1f} ms, maximum {max(milliseconds):.1f} ms",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=["recall", "chinese", "time"])
    parser.add_argument("--split", choices=["train", "valid"], default="valid")
    parser.add_argument("--documents", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    parser.add_argument("--document-length", type=int, default=200)
    arguments = parser.parse_args()
    settings = load_settings()
    if arguments.measurement == "chinese":
        train_items = load_dataset("weibo21", settings).get_split("train")
        measure_chinese_recall([item.text for item in train_items])
        return
    items = load_dataset("isot-sample", settings).items
    articles = [item.text for item in items if item.label == Label.REAL and len(item.text) > 1500]
    directory = settings.data_dir / "checkthat-2020"
    archive_path = directory / "fact-checks.jsonl"
    documents = [f"{row['title']} {row['text']}" for row in read_records(archive_path)]
    queries = read_records(directory / "queries.jsonl")
    queries = [query for query in queries if query["split"] == arguments.split]
    if arguments.measurement == "recall":
        measure_recall(EvidenceArchive.read(archive_path), documents, queries, articles)
        return
    for document_count in arguments.documents:
        measure_time(documents, queries, articles, document_count, arguments.document_length)


if __name__ == "__main__":
    main()
