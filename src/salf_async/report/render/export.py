"""Export a run's texts and scores as JSON Lines, as CSV, or in the original SALF code's format."""

import io
import os
import stat
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import orjson

from salf_async.data.writer import write_rows
from salf_async.errors import InputError
from salf_async.items import sanitize_for_terminal
from salf_async.report.loading.corrupt_lines import CorruptLineCollector
from salf_async.report.loading.item_records import ItemRecordIndex
from salf_async.report.render.export_rows import ExportRow, iter_export_rows
from salf_async.report.render.upstream_format import UpstreamEntry, iter_upstream_entries
from salf_async.settings import load_settings
from salf_async.storage.overwrite_guard import check_replaceable, replace_if_unmodified
from salf_async.storage.run_directory import read_manifest

_FORMATS = ("jsonl", "csv", "upstream")
_CSV_COLUMNS = (
    *("cohort", "id", "parent_id", "probe", "text", "label", "domain", "synthetic", "run"),
    *("status", "reason", "changed", "queries"),
)


def write_export(
    run_directory: Path,
    format_name: str,
    path: Path | None = None,
    cache_directory: Path | None = None,
) -> list[str]:
    """Export a run. Runs with equal results give equal bytes, except for the run id.

    Args:
        run_directory: The run to export.
        format_name: "jsonl", "csv" or "upstream".
        path: The output file, or None for stdout.
        cache_directory: Where the overwrite guard keeps its records. Defaults to the setting.

    Returns:
        Warnings for the user.

    Raises:
        InputError: If the run cannot be exported in that format, or `path` is not replaceable.
    """
    if format_name not in _FORMATS:
        raise InputError(f"Unknown --format '{format_name}'. Choose from: {', '.join(_FORMATS)}.")
    manifest, run_id = read_manifest(run_directory), run_directory.resolve().name
    if format_name == "upstream" and manifest["command"] != "run":
        raise InputError(
            f"--format upstream requires a run of `salf run`, but '{run_id}' is a run of "
            f"`salf {manifest['command']}`. Use --format jsonl or csv."
        )
    corrupt_lines = CorruptLineCollector()
    warnings = []
    if manifest["state"] != "done":
        warnings.append(f"Run '{run_id}' is not finished: this export is partial.")
    if path is None:
        index = ItemRecordIndex(run_directory, corrupt_lines)
        warnings += _write_to_stdout(format_name, index, run_id)
    else:
        cache_directory = cache_directory or load_settings().cache_directory
        check_replaceable(path, cache_directory)
        encoding = "utf-8-sig" if format_name == "csv" else "utf-8"  # Excel needs the BOM
        with (
            replace_if_unmodified(path, cache_directory) as temporary_path,
            temporary_path.open("w", encoding=encoding, newline="") as file,
        ):
            _write_records(file, format_name, ItemRecordIndex(run_directory, corrupt_lines), run_id)
    return warnings + corrupt_lines.format_warnings()


class _SanitizingWriter(io.TextIOWrapper):
    """A text stream that replaces terminal control characters."""

    has_replaced = False

    def write(self, text: str) -> int:
        sanitized = "\r\n".join(map(sanitize_for_terminal, text.split("\r\n")))
        self.has_replaced |= sanitized != text
        return super().write(sanitized)


def _write_to_stdout(format_name: str, index: ItemRecordIndex, run_id: str) -> list[str]:
    descriptor = sys.stdout.fileno()
    # A pipe may end in a terminal, as with `| head`. JSON escapes control characters; CSV cannot.
    is_pipe = not stat.S_ISREG(os.fstat(descriptor).st_mode)
    must_sanitize = os.isatty(descriptor) or (is_pipe and format_name == "csv")
    writer_class = _SanitizingWriter if must_sanitize else io.TextIOWrapper
    with (
        open(descriptor, "wb", closefd=False) as binary_file,
        writer_class(binary_file, "utf-8", newline="") as file,
    ):
        _write_records(file, format_name, index, run_id)
    if isinstance(file, _SanitizingWriter) and file.has_replaced:
        return ["Control characters were replaced by \ufffd. --out FILE keeps the texts exact."]
    return []


def _write_records(file: IO[str], format_name: str, index: ItemRecordIndex, run_id: str) -> None:
    if format_name == "upstream":
        _write_json_array(file, iter_upstream_entries(index, run_id))
        return
    rows = (row for record in index.iter_records() for row in iter_export_rows(record, run_id))
    if format_name == "jsonl":
        write_rows(file, format_name, rows)
        return
    detectors = sorted({name for plan in index.plans.values() for name in plan["detectors"]})
    columns = [*_CSV_COLUMNS, *(f"p_fake:{name}" for name in detectors)]
    write_rows(file, format_name, map(_add_score_columns, rows), columns)


def _add_score_columns(row: ExportRow) -> dict[str, object]:
    return {**row, **{f"p_fake:{name}": score for name, score in row["scores"].items()}}


def _write_json_array(file: IO[str], entries: Iterable[UpstreamEntry]) -> None:
    file.write("[")
    for index, entry in enumerate(entries):
        file.write(f"{',' * (index > 0)}\n{orjson.dumps(entry).decode()}")
    file.write("\n]\n")
