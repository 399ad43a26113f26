"""Read a directory of captioned videos, and parse references to clips of them."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple, Self

from salf_async.data import limits
from salf_async.data.cell_parsing import format_cell
from salf_async.data.column_aliases import (
    BODY_COLUMNS,
    ID_COLUMNS,
    LABEL_WORDS,
    SPLIT_WORDS,
    TITLE_COLUMNS,
    format_values,
    infer_from_path,
    normalize_name,
)
from salf_async.data.item_fields import set_item_field
from salf_async.data.reader import ItemReader, TableMetadata
from salf_async.data.tables import TableFile, batch_records, is_table
from salf_async.errors import InputError
from salf_async.items import Item, Origin, Split

_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".flv", ".mpg", ".mpeg", ".wmv")
_MAX_DEPTH = 3  # as in videos/train/fake/
_FILE_COLUMNS = ("videoid", "file", "filename", "video", "path")
_TEXT_COLUMNS = (TITLE_COLUMNS, ("caption", *BODY_COLUMNS), ("ocr",), ("transcript",))
_EVENT_COLUMNS = ("event", "keywords")  # FakeTT's and FakeSV's
_CLIP_REFERENCE = re.compile(r"(.+)_S(\d{1,9})_E(\d{1,9})", re.S)

_Row = dict[str, Any]


class Clip(NamedTuple):
    """A range of frames, or a whole video.

    Attributes:
        video: A path in `Item.clips`, and an item's id in a stored record.
        first: The index of the first frame.
        last: The index of the last frame, inclusive, or None for the whole video.
    """

    video: str
    first: int = 0
    last: int | None = None

    @classmethod
    def from_reference(cls, reference: str) -> Self:
        """Return the clip for `reference`, which is `VIDEO` or `VIDEO_S{first}_E{last}`."""
        match = _CLIP_REFERENCE.fullmatch(reference)
        return cls(match[1], int(match[2]), int(match[3])) if match else cls(reference)

    def __str__(self) -> str:
        return self.video if self.last is None else f"{self.video}_S{self.first}_E{self.last}"


def fingerprint_file(path: str | Path) -> str:
    """Return the size and modification time of `path`. Hashing every video would take minutes."""
    status = Path(path).stat()
    return f"{status.st_size}-{status.st_mtime_ns}"


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` contains a video file."""
    return any(_find_videos(directory))


def read_directory(directory: Path, reader: ItemReader) -> list[Item]:
    """Return an item for each captioned video, or none for a text dataset with a stray video.

    Raises:
        InputError: The videos are in labelled directories, but have no captions.
    """
    files = sorted(_find_videos(directory), key=Path.as_posix)
    stem_counts = Counter(file.stem for file in files)
    videos = {
        format_cell(file.stem if stem_counts[file.stem] == 1 else file.as_posix()): file
        for file in files
    }
    rows = {video_id: _read_sidecars(directory / file, reader) for video_id, file in videos.items()}
    sidecars = {file.with_suffix(".json") for file in files}
    tables = [
        path
        for path in sorted(directory.glob("[!.~]*"))
        if path.is_file() and is_table(path) and Path(path.name) not in sidecars
    ]
    aliases = _build_aliases(videos)
    for table in tables:
        _merge_table(table, aliases, rows, reader)
    if not any(rows.values()):
        if tables or not any(infer_from_path(file.parent / "_", LABEL_WORDS) for file in files):
            return []
        raise InputError(
            f"The videos in {directory} have no captions. Put each caption beside its video as "
            "NAME.txt, or all in one table with the columns video_id and title. "
            "See docs/methods/video.md."
        )

    listed_splits = _read_split_lists(directory, aliases)
    groups: dict[tuple[TableMetadata, tuple[str, ...]], list[_Row]] = defaultdict(list)
    for video_id, file in videos.items():
        if not rows[video_id] or "\ufffd" in format_cell(str(file)):
            reader.skipped["unusable file name" if rows[video_id] else "video with no caption"] += 1
            continue
        neutral_path = file.parent / "_"  # only directory names give the label and split
        split = listed_splits.get(video_id) or infer_from_path(neutral_path, SPLIT_WORDS)
        label = infer_from_path(neutral_path, LABEL_WORDS)
        metadata = TableMetadata(str(directory), label=label, split=split)
        row = {**_merge_text_fields(rows[video_id], reader), "id": video_id}
        groups[metadata, tuple(sorted(row))].append(row)
    items = []
    for (metadata, _), group in groups.items():
        items += reader.read_table(batch_records(group, reader.skipped), metadata)
    for item in items:
        path = directory.resolve() / videos[item.id]
        event = _get_first_value(rows[item.id], _EVENT_COLUMNS)
        extras = {"file": fingerprint_file(path)} | ({"event": event} if event else {})
        set_item_field(item, "clips", (str(path),))
        set_item_field(item, "extras", extras)
    return items


def attach_clips(rewrite: Item, references: Any, label: Any, videos: Mapping[str, Item]) -> Item:
    """Return `rewrite` with a record's own label and clips. Each clip's video becomes a parent.

    Args:
        rewrite: An item from `Item.derive`.
        references: The record's `visual_materials`, a list of clip references.
        label: The record's label cell.
        videos: The dataset's items by id.

    Raises:
        ValueError: The record is invalid. The message continues "Row N of FILE".
    """
    if not isinstance(references, list) or not references:
        raise ValueError("has no list of clips in visual_materials")
    if normalize_name(label) not in LABEL_WORDS:
        raise ValueError("has clips but no label that means fake or real")
    assert rewrite.origin
    clips, parent_ids = [], [*rewrite.origin.parents]
    for clip in (Clip.from_reference(str(reference)) for reference in references):
        source = videos.get(clip.video)
        if not source or not source.clips or clip.first > (clip.last or 0):
            raise ValueError(
                f"names {format_values([clip])}, but the data has no clip of that name"
            )
        if source.split is not videos[parent_ids[0]].split:
            raise ValueError(f"mixes splits: {format_values([clip])} is {source.split} data")
        clips.append(str(clip._replace(video=source.clips[0])))
        parent_ids.append(source.id)
    origin = Origin(tuple(dict.fromkeys(parent_ids)), rewrite.origin.probe)
    record_label = LABEL_WORDS[normalize_name(label)]
    return replace(rewrite, label=record_label, clips=tuple(clips), origin=origin)


def _find_videos(directory: Path) -> Iterator[Path]:
    entry_count = 0
    for parent, subdirectories, names in os.walk(directory):
        relative_parent = Path(parent).relative_to(directory)
        entry_count += len(subdirectories) + len(names)
        limits.check_size(entry_count, limits.MAX_FILES, "files", directory)
        can_descend = len(relative_parent.parts) < _MAX_DEPTH
        subdirectories[:] = [
            name for name in subdirectories if can_descend and not name.startswith((".", "__"))
        ]
        for name in names:
            if name.lower().endswith(_SUFFIXES) and name[0] != "." and Path(parent, name).is_file():
                yield relative_parent / name


def _build_aliases(videos: Mapping[str, Path]) -> dict[str, str]:
    """Map each unambiguous name by which a table may refer to a video to that video's id."""
    pairs = [
        (alias, video_id)
        for video_id, file in videos.items()
        for alias in {video_id, file.name, file.as_posix(), file.with_suffix("").as_posix()}
    ]
    alias_counts = Counter(alias for alias, _ in pairs)
    return {alias: video_id for alias, video_id in pairs if alias_counts[alias] == 1}


def _read_sidecars(video: Path, reader: ItemReader) -> _Row:
    row: _Row = {}
    if (json_path := video.with_suffix(".json")).is_file():
        row = next(_read_rows(reader.create_table_file(json_path)), {})
    if (text_path := video.with_suffix(".txt")).is_file():
        with reader.create_table_file(text_path).open_text() as file:
            row["caption"] = file.read(limits.MAX_ROW_CHARACTERS)
    return row


def _read_rows(table: TableFile) -> Iterator[_Row]:
    for batch in table.read_batches():
        for values in zip(*map(batch.get_column, batch.column_names), strict=True):
            yield dict(zip(batch.column_names, values, strict=True))


def _merge_table(
    path: Path, aliases: Mapping[str, str], rows: dict[str, _Row], reader: ItemReader
) -> None:
    """Add the columns of the table at `path` to the `rows` of the videos that it names."""
    skipped: Counter[str] = Counter()
    has_match = False
    for row in _read_rows(TableFile(path, reader.options, skipped)):
        if "synthetic" in row:  # a file that `salf` exported
            return
        # Beside a file column, an id may be a row number that matches another video.
        names = [name for column in _FILE_COLUMNS if (name := _get_first_value(row, [column]))]
        names = names or [_get_first_value(row, ID_COLUMNS)]
        if video_id := next((aliases[name] for name in names if name in aliases), None):
            rows[video_id], has_match = row | rows[video_id], True
        else:
            skipped["no video file"] += 1
    if has_match:
        reader.skipped += skipped


def _read_split_lists(directory: Path, aliases: Mapping[str, str]) -> dict[str, Split]:
    """Return the splits by video id from files of ids, such as FakeSV's vid_time3_train.txt."""
    return {
        aliases[line.strip()]: split
        for path in sorted(directory.glob("*.txt"))
        if path.is_file() and (split := infer_from_path(PurePath(path.name), SPLIT_WORDS))
        for line in path.read_text("utf-8-sig", errors="replace").split("\n")
        if line.strip() in aliases
    }


def _merge_text_fields(row: _Row, reader: ItemReader) -> _Row:
    if reader.options.text_column:
        return row
    texts = dict.fromkeys(filter(None, (_get_first_value(row, names) for names in _TEXT_COLUMNS)))
    other_fields = {
        name: value
        for name, value in row.items()
        if normalize_name(name) not in (*TITLE_COLUMNS, "text", "id")
    }
    return {**other_fields, "text": "\n".join(texts)}


def _get_first_value(row: _Row, columns: Sequence[str]) -> str:
    cells = {normalize_name(name): value for name, value in row.items()}
    return next(filter(None, (format_cell(cells.get(name)) for name in columns)), "")
