"""Measure the time and peak memory to read synthetic tables: python benchmarks/data.py [ROWS]"""

import csv
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import orjson

from salf_async.data import load_dataset
from salf_async.settings import Settings


def generate_rows(row_count, is_chinese):
    """Yield posts of about 240 characters, or 100 in Chinese, sliced from seeded random text."""
    rng = random.Random(0)
    letters = (
        [chr(0x4E00 + offset) for offset in range(2000)] + ["，"] * 150
        if is_chinese
        else "etaoinshrdlu"
    )
    words = ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(20_000)]
    stream = ("" if is_chinese else " ").join(rng.choices(words, k=1_000_000))
    text_length = 93 if is_chinese else 233
    for index in range(row_count):
        start = rng.randrange(len(stream) - text_length)
        text = f"{stream[start : start + text_length]} {index}"
        yield {"id": f"post-{index}", "text": text, "label": ("real", "fake")[index % 2]}


def write_dataset(path, row_count):
    records = generate_rows(row_count, is_chinese=path.stem == "chinese")
    if path.suffix == ".parquet":
        import pyarrow.csv
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.csv.read_csv(path.with_suffix(".csv")), path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerow(["id", "text", "label"])
            csv.writer(file).writerows(row.values() for row in records)
        elif path.suffix == ".jsonl":
            file.writelines(orjson.dumps(row).decode() + "\n" for row in records)
        else:
            file.write("[" + orjson.dumps(next(records)).decode())
            file.writelines("," + orjson.dumps(row).decode() for row in records)
            file.write("]")


def measure_loading(path):
    wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
    dataset = load_dataset(path, Settings())
    assert dataset.identity and dataset.fingerprint
    wall_seconds, cpu_seconds = (
        time.perf_counter() - wall_seconds,
        time.process_time() - cpu_seconds,
    )
    peak_megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    label = f"read {len(dataset.items):,} rows of {path.name} ({path.stat().st_size / 1e6:.0f} MB)"
    print(f"{label}: {wall_seconds:.1f} s, {cpu_seconds:.1f} CPU s, {peak_megabytes:.0f} MB peak")


def main(row_count="1000000"):
    file_names = ["english.csv", "english.parquet", "english.jsonl", "english.json", "chinese.csv"]
    with tempfile.TemporaryDirectory() as directory:
        for name in file_names:
            # Each step has its own process, so that the peak memory is the reader's alone.
            for step in (
                ["write", Path(directory, name), row_count],
                ["measure", Path(directory, name)],
            ):
                subprocess.run([sys.executable, __file__, *step], check=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", path, row_count]:
            write_dataset(Path(path), int(row_count))
        case ["measure", path]:
            measure_loading(Path(path))
        case arguments:
            main(*arguments)
