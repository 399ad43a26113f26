"""Export tables and charts as CSV, LaTeX and SVG files."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from salf_async.data.writer import write_rows
from salf_async.items import sanitize_for_terminal
from salf_async.report.render.charts import render_chart
from salf_async.report.render.sections import build_sections
from salf_async.report.render.table_model import Cell, NumberCell, ReportTable
from salf_async.report.schema.report import Report
from salf_async.storage.overwrite_guard import check_replaceable, replace_if_unmodified

_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    # At the start of a row, these would be parsed as an argument of the preceding \\.
    | {char: f"{{{char}}}" for char in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "→": r"$\to$", "\n": " "}
)


def build_export_tables(report: Report) -> list[ReportTable]:
    """Return every table of `report`, named after the run and marked if the run is partial."""
    run_id, suffix = report["run"]["id"], " (partial)" if report["partial"] else ""
    return [
        replace(table, name=f"{run_id}-{table.name}", title=table.title + suffix)
        for section in build_sections(report)
        for table in section.tables
    ]


def export_tables(
    tables: Sequence[ReportTable], output_directory: Path, cache_directory: Path
) -> list[Path]:
    """Write each table as CSV and LaTeX, and its chart as SVG.

    Args:
        tables: The tables. Their names become the file stems.
        output_directory: Where to write the files.
        cache_directory: Where the overwrite guard keeps its records.

    Returns:
        The paths that were written.

    Raises:
        InputError: If any of the files is not replaceable. Nothing is written then.
    """
    contents: dict[str, str] = {}
    for table in tables:
        stem = re.sub(r"[^\w.-]+", "-", table.name)[:150]
        while f"{stem}.csv" in contents:
            stem += "_"
        contents |= {f"{stem}.csv": render_csv(table), f"{stem}.tex": render_latex(table, stem)}
        if chart := render_chart(table, standalone=True):
            contents[f"{stem}.svg"] = chart.strip() + "\n"
    for file_name in contents:
        check_replaceable(output_directory / file_name, cache_directory)
    for file_name, text in contents.items():
        with replace_if_unmodified(output_directory / file_name, cache_directory) as temporary_path:
            temporary_path.write_bytes(text.encode())
    return [output_directory / file_name for file_name in contents]


def render_csv(table: ReportTable) -> str:
    """Return `table` as CSV with a BOM, in full precision, with two columns for each interval."""
    labels = table.column_labels

    def iter_fields(row: Sequence[Cell]) -> Iterator[tuple[str, object]]:
        for label, cell in zip(labels, row, strict=True):
            yield label, cell.value if isinstance(cell, NumberCell) else cell
            if isinstance(cell, NumberCell) and cell.interval:
                yield from zip((f"{label} low", f"{label} high"), cell.interval, strict=True)

    rows = [dict(iter_fields(row)) for row in table.rows]
    candidates = [label + suffix for label in labels for suffix in ("", " low", " high")]
    header = [name for name in candidates if name in labels or any(name in row for row in rows)]
    file = io.StringIO()
    write_rows(file, "csv", rows, header)
    return "\ufeff" + file.getvalue()


def _format_latex_cell(cell: Cell) -> str:
    text = sanitize_for_terminal(str(cell)).translate(_LATEX_ESCAPES)
    if not isinstance(cell, NumberCell):
        return text
    if interval := cell.interval_text.replace("%", ""):
        text += rf" {{\scriptsize {interval}}}"
    return text.replace("-", "$-$")


def _format_latex_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def render_latex(table: ReportTable, label: str) -> str:
    """Return `table` as LaTeX for the booktabs package, labelled `tab:<label>`."""
    group_cells, group_rules, start = [], "", 1
    for group, span in table.column_groups:
        group_cells.append(rf"\multicolumn{{{span}}}{{c}}{{{_format_latex_cell(group)}}}")
        if group:
            group_rules += rf"\cmidrule(lr){{{start}-{start + span - 1}}}"
        start += span
    caption = f"{table.title}. {table.note}".strip()
    alignments = "".join("r" if is_numeric else "l" for is_numeric in table.numeric_mask)
    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{_format_latex_cell(caption)}}}\label{{tab:{label}}}",
        rf"\begin{{tabular}}{{{alignments}}}",
        r"\toprule",
        *([_format_latex_row(group_cells), group_rules] if group_rules else []),
        _format_latex_row(_format_latex_cell(name) for _, name in table.columns),
        r"\midrule",
        *(_format_latex_row(map(_format_latex_cell, row)) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
