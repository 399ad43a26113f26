"""Resolve a dataset's name or path, and read the tables in that file or directory."""

import os
from dataclasses import replace
from pathlib import Path

from salf_async.data import limits, silva, text_files, videos, weibo21
from salf_async.data.cell_parsing import format_cell
from salf_async.data.column_aliases import (
    LABEL_WORDS,
    format_values,
    infer_from_path,
    infer_splits,
    split_name,
    strip_suffixes,
)
from salf_async.data.json_parser import parse_json
from salf_async.data.reader import ItemReader, ItemsByTable, NoTextColumnError, TableMetadata
from salf_async.data.tables import is_table
from salf_async.errors import InputError
from salf_async.items import Label, Split
from salf_async.settings import Settings, suggest_name

_DEMO_PATH = Path(__file__).with_name("demo.jsonl")
_CRAWLED_ARTICLE = "news content.json"  # FakeNewsNet's crawler writes one for each article
# Metadata of Kaggle, Hugging Face and Frictionless, whose `title` would be read as an item.
_METADATA_FILES = {
    "dataset-metadata.json",
    "dataset_dict.json",
    "dataset_info.json",
    "dataset_infos.json",
    "datapackage.json",
}


def locate_source(source: str | Path, settings: Settings) -> Path:
    """Return the file or directory for the path or dataset name `source`.

    Weibo21 is downloaded into `settings.data_dir` if it is missing.

    Raises:
        InputError: `source` does not exist, or the download fails.
    """
    if source == "demo":
        return _DEMO_PATH
    data_directory = settings.data_dir.expanduser()
    if source == "weibo21" and not Path("weibo21", "train.pkl").is_file():
        return weibo21.ensure_downloaded(data_directory / "weibo21")
    if not str(source).strip():
        raise InputError("DATA is empty. Pass a dataset name, a file or a directory.")
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's own raises on "~name"
    for candidate in (path, data_directory / path):
        if os.path.exists(candidate):  # noqa: PTH110 - Path's own raises on a long name
            return candidate
    paths_by_name = {
        strip_suffixes(Path(entry.name)): entry
        for entry in sorted(data_directory.glob("[!.]*"))
        if entry.is_dir() or is_table(entry)
    }
    if str(source) in paths_by_name:
        return paths_by_name[str(source)]
    if source == "gossipcop":
        raise InputError(
            f"GossipCop is not in {data_directory / 'gossipcop'}, and only its authors distribute "
            "it. Put there ARG's train.json, val.json and test.json, or FakeNewsNet's "
            "gossipcop_fake.csv and gossipcop_real.csv. See docs/reference/data.md."
        )
    raise InputError(
        f"There is no file or directory '{str(source)[:200]}', here or in {data_directory} "
        "(SALF_DATA_DIR). " + suggest_name(str(source), {"demo", "weibo21", *paths_by_name})
    )


def read_path(path: Path, reader: ItemReader) -> ItemsByTable:
    """Detect the layout of the file or directory `path`, and return the items of each table."""
    if not path.is_dir():
        return _read_single_file(path, reader)
    # A crawl also contains millions of tweets, so its articles are globbed without a full walk.
    patterns = (
        f"{prefix}{label}/*/{_CRAWLED_ARTICLE}"
        for prefix in ("", "*/")
        for label in ("fake", "real")
    )
    if articles := sorted(
        file.relative_to(path) for pattern in patterns for file in path.glob(pattern)
    ):
        return _read_files(path, articles, reader)
    for layout in (silva, videos):
        # A text dataset that contains a stray video yields nothing here.
        if layout.matches_layout(path) and (
            (items := layout.read_directory(path, reader)) or +reader.skipped
        ):
            return [(TableMetadata(str(path)), items)]
    return _read_files(path, _list_data_files(path), reader)


def _read_single_file(path: Path, reader: ItemReader) -> ItemsByTable:
    metadata = _infer_metadata([Path(path.name)], path.parent)[0]
    # A validation file that is passed alone is meant to be scored.
    split = Split.TEST if metadata.split is Split.VALID else metadata.split
    metadata = replace(metadata, id_prefix="", split=split)
    items = reader.read_file(path, metadata)
    if split is Split.TEST and "split" not in reader.columns and not reader.options.split_column:
        reader.add_note(
            "By its name the file is all test data (--split-column none ignores the name)."
        )
    return [(metadata, items)]


def _read_files(directory: Path, files: list[Path], reader: ItemReader) -> ItemsByTable:
    articles = [file for file in files if not is_table(file)]
    table_files = [file for file in files if is_table(file)]
    if not files:
        raise InputError(
            f"The directory {directory} holds no CSV, TSV, JSON, JSON Lines, Parquet, Arrow, xlsx "
            "or text file. Pass a directory that does, or one file."
        )
    tables, failures = [], []
    for file, metadata in zip(table_files, _infer_metadata(table_files, directory), strict=True):
        try:
            tables.append((metadata, reader.read_file(directory / file, metadata)))
        except NoTextColumnError as error:
            failures.append((file, error))
    if not tables:
        # A stray .txt file must not hide the error of a table with an unrecognised text column.
        if failures and (reader.options.text_column or len(articles) <= len(failures)):
            raise failures[0][1]
        tables = text_files.read_articles(directory, articles, reader)
    elif len(articles) > len(tables):
        reader.add_note(f"Only the tables were read, and not the {len(articles):,} .txt files.")
    if failures:
        skipped_files = format_values((file for file, _ in failures), 5)
        reader.add_note(f"Files left out, having no column of text: {skipped_files}.")
    unassigned = [
        Path(metadata.name).name
        for metadata, items in tables
        if any(not item.split for item in items)
    ]
    has_named_split = any(metadata.split for metadata, _ in tables)
    if unassigned and has_named_split and not reader.options.split_column:
        reader.add_note(
            f"No split is given for {format_values(unassigned, 5)}. To assign one, put train, "
            "valid or test in the file's name."
        )
    return tables


def _list_data_files(directory: Path) -> list[Path]:
    """Return the tables and text articles under `directory`, as relative paths."""
    files: list[Path] = []
    entry_count = total_bytes = 0
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = [name for name in subdirectories if not name.startswith((".", "__"))]
        entry_count += len(subdirectories) + len(names)
        limits.check_size(entry_count, limits.MAX_FILES, "files", directory)
        if {"state.json", "dataset_info.json"} <= set(names):
            names = _list_shards(Path(parent, "state.json"))
        for path in (Path(parent, name) for name in names if not name.startswith((".", "~$"))):
            is_data = is_table(path) or text_files.is_article(path.relative_to(directory))
            if is_data and path.name not in _METADATA_FILES and path.is_file():
                total_bytes += path.stat().st_size
                files.append(path.relative_to(directory))
    limits.check_size(total_bytes, limits.MAX_BYTES, "bytes", directory)
    return sorted(files, key=Path.as_posix)


def _list_shards(state_file: Path) -> list[str]:
    """Return the data files of a `save_to_disk` directory, which may also hold cache files."""
    try:
        state = parse_json(state_file.read_text("utf-8"))
        shards = [Path(entry["filename"]).name for entry in state["_data_files"]]
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{state_file} lists no data files. Save the dataset again.") from None
    if missing := [name for name in shards if not state_file.with_name(name or "_").is_file()]:
        raise InputError(
            f"{state_file} lists {format_values(missing)}, which is missing. "
            "Copy the dataset again."
        )
    return shards


def _infer_metadata(files: list[Path], directory: Path) -> list[TableMetadata]:
    labels = [infer_from_path(file, LABEL_WORDS) for file in files]
    has_both_classes = {Label.FAKE, Label.REAL} <= set(labels)
    return [
        TableMetadata(
            str(directory / file),
            id_prefix=format_cell(f"{strip_suffixes(file)}-"),
            label=label if has_both_classes or _ends_with_label_word(file) else None,
            split=split,
            item_id=format_cell(file.parent.name) if file.name == _CRAWLED_ARTICLE else "",
        )
        for file, label, split in zip(files, labels, infer_splits(files), strict=True)
    ]


def _ends_with_label_word(file: Path) -> bool:
    """Match `Fake.csv` and CoAID's `NewsFakeCOVID-19.csv`, but not `fake_news.csv`."""
    for component in strip_suffixes(file).split("/"):
        words = [word for word in split_name(component) if word != "covid"]
        if words and words[-1] in ("fake", "real", "true") and not {"or", "and", "vs"} & set(words):
            return True
    return False
