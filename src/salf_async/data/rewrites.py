"""Read a `--rewrites` file, which another tool or an earlier run produced."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from salf_async.data import limits
from salf_async.data.cell_parsing import format_cells
from salf_async.data.column_aliases import format_values, normalize_name
from salf_async.data.dataset import Dataset
from salf_async.data.tables import TableFile
from salf_async.data.videos import attach_clips
from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.settings import DataSettings

_FORMAT_HINT = "A rewrites file is JSON Lines with parent_id, probe and text."


def read_rewrites(path: str | Path, dataset: Dataset) -> list[Item]:
    """Return the rewrites in `path`, each with the label and split of its parent in `dataset`.

    Raises:
        InputError: The file has no rewrites, or a row is invalid or has an unknown `parent_id`.
    """
    parents = {item.id: item for item in dataset.items}
    skipped: Counter[str] = Counter()
    id_counts: Counter[str] = Counter()
    rewrites, unknown_parent_ids, row_count = [], [], 0
    for batch in TableFile(Path(path).expanduser(), DataSettings(), skipped).read_batches():
        names = {normalize_name(name): name for name in batch.column_names}
        if not {"parentid", "probe", "text"} <= names.keys():
            raise InputError(
                f"{path} has the columns {format_values(batch.column_names)}. {_FORMAT_HINT}"
            )
        columns = [
            format_cells(batch.get_column(names[name])) for name in ("parentid", "probe", "text")
        ]
        clip_lists, labels = (
            batch.get_column(names[name]) if name in names else [None] * len(columns[0])
            for name in ("visualmaterials", "label")
        )
        for parent_id, probe, text, clips, label in zip(*columns, clip_lists, labels, strict=True):
            row_count += 1
            if "synthetic" in names and (
                not (parent_id or probe) or (not text and "status" in names)
            ):
                continue  # an export also lists the originals, and the rewrites that failed
            if not (parent_id and probe and text):
                raise InputError(f"Row {row_count:,} of {path} has an empty field. {_FORMAT_HINT}")
            if parent_id not in parents:
                unknown_parent_ids.append(parent_id)
                continue
            rewrite = parents[parent_id].derive(text, probe)
            if clips is not None:
                try:
                    rewrite = attach_clips(rewrite, clips, label, parents)
                except ValueError as error:
                    raise InputError(f"Row {row_count:,} of {path} {error}.") from None
            id_counts[rewrite.id] += 1
            count = id_counts[rewrite.id]
            rewrites.append(replace(rewrite, id=f"{rewrite.id}#{count}") if count > 1 else rewrite)
        limits.check_size(row_count, limits.MAX_ROWS, "rows", path)
    if skip_counts := +skipped:
        reason, count = skip_counts.most_common(1)[0]
        raise InputError(f"{path} has unreadable rows ({reason}: {count:,}). {_FORMAT_HINT}")
    if unknown_parent_ids:
        examples = format_values(dict.fromkeys(unknown_parent_ids), 3)
        raise InputError(
            f"{len(unknown_parent_ids):,} of the {row_count:,} rows in {path} have a parent_id "
            f"that is not in {dataset.name}: {examples}. Its ids look like "
            f"'{dataset.items[0].id}'. Pass the data that they derive from, or remove those rows."
        )
    if not rewrites:
        raise InputError(f"{path} contains no rewrites. {_FORMAT_HINT}")
    return rewrites
