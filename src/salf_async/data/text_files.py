"""Read a directory with one `.txt` file for each article."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from salf_async.data import limits
from salf_async.data.cell_parsing import format_cell
from salf_async.data.column_aliases import (
    LABEL_WORDS,
    SPLIT_WORDS,
    infer_from_path,
    infer_splits,
    normalize_name,
    split_name,
    strip_suffixes,
)
from salf_async.data.reader import ItemReader, ItemsByTable, TableMetadata
from salf_async.data.tables import batch_records
from salf_async.errors import InputError
from salf_async.items import Label, Split

_DOCUMENTATION_NAMES = {
    "readme",
    "license",
    "licence",
    "copying",
    "notice",
    "citation",
    "changelog",
}
_METADATA_WORDS = {"meta", "metadata"}
_MAX_COLLECTION_FILES = 6  # one for each class and split


def is_article(file: Path) -> bool:
    """Return whether `file`, relative to the dataset, is a `.txt` file that may be an article."""
    return (
        file.suffix.lower() == ".txt"
        and normalize_name(file.stem) not in _DOCUMENTATION_NAMES
        and _METADATA_WORDS.isdisjoint(split_name(file.parent.as_posix()))
    )


def read_articles(directory: Path, files: list[Path], reader: ItemReader) -> ItemsByTable:
    """Read each file as one item, whose id is its path without the suffix.

    Args:
        directory: The dataset's directory.
        files: The articles, relative to `directory`.
        reader: Collects the notes and skipped rows.

    Returns:
        The items of each combination of label and split.

    Raises:
        InputError: A file is named for a whole split or class, is too long, or is not text.
    """
    # An article's name is often its headline, so it gives a label only if every name does.
    labels = [infer_from_path(file.parent / "_", LABEL_WORDS) for file in files]
    if all(label is None for label in labels):
        file_name_labels = [infer_from_path(Path(file.name), LABEL_WORDS) for file in files]
        labels = file_name_labels if set(file_name_labels) == set(Label) else labels
    groups: dict[tuple[Label | None, Split | None], list[Path]] = defaultdict(list)
    splits = infer_splits([file.parent / "_" for file in files])
    for file, label, split in zip(files, labels, splits, strict=True):
        if len(files) <= _MAX_COLLECTION_FILES and _is_collection(file):
            raise InputError(
                f"{directory / file} is named for a whole split or class, so it is not read as one "
                "article. Rename each such file to end in .csv or .tsv, or pass one file as the "
                "data, with --no-header if it has one text on each line."
            )
        groups[label, split].append(file)

    def read_records(group: list[Path]) -> Iterator[dict[str, str]]:
        for file in group:
            with reader.create_table_file(directory / file).open_text() as source:
                text = source.read(limits.MAX_ROW_CHARACTERS + 1)
            limits.check_size(len(text), limits.MAX_ROW_CHARACTERS, "characters", directory / file)
            yield {"id": format_cell(strip_suffixes(file)), "text": text}

    reader.add_note(f"Each of the {len(files):,} .txt files is read as one item.")
    tables = [
        (TableMetadata(str(directory), label=label, split=split), group)
        for (label, split), group in groups.items()
    ]
    return [
        (metadata, reader.read_table(batch_records(read_records(group), reader.skipped), metadata))
        for metadata, group in tables
    ]


def _is_collection(file: Path) -> bool:
    """Return whether `file` has a name such as `train.txt` or `fake_news.txt`."""
    known_words = {*SPLIT_WORDS, *LABEL_WORDS}
    if normalize_name(file.stem) in known_words:
        return True
    return (
        infer_from_path(file.parent / "_", LABEL_WORDS) is None
        and not any(map(str.isdigit, file.stem))
        and not known_words.isdisjoint(split_name(file.stem))
    )
