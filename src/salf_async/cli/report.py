"""The command line of `salf report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from salf_async.cli.common import add_flags, print_json, resolve_run_directory
from salf_async.cli.flags import SETTINGS_FLAGS, JsonOption

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS)
def run_command(
    runs: Annotated[list[str], Argument(metavar="ID...", help="Runs' ids or folders.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write tables and charts as CSV, LaTeX and SVG.")
    ] = None,
    as_json: JsonOption = False,
    verbose: Annotated[bool, Option("--verbose", help="Print every table.")] = False,
    *,
    options: "RunOptions",
) -> None:
    """Rebuild and print a run's report. Further runs are compared with the first, item by item."""
    from salf_async.report import write_report
    from salf_async.report.loading.run_reader import read_run
    from salf_async.report.metrics.run_comparison import compare_runs
    from salf_async.report.render.console import print_to_stderr
    from salf_async.report.render.tables.comparison import build_difference_tables
    from salf_async.report.render.terminal import print_comparison, print_report

    directories = [resolve_run_directory(run, options) for run in runs]
    stored_runs = [read_run(directory) for directory in directories]
    reports = [write_report(*pair) for pair in zip(directories, stored_runs, strict=True)]
    comparisons = [compare_runs(stored_runs[0], other) for other in stored_runs[1:]]
    difference_tables = [build_difference_tables(comparison) for comparison in comparisons]
    if out:  # export first, because `| head` ends the process during printing
        from salf_async.report.render.table_export import build_export_tables, export_tables
        from salf_async.settings import load_settings

        cache_directory = load_settings(options.get("config"), options.get("set")).cache_directory
        groups = (*map(build_export_tables, reports), *difference_tables)
        paths = export_tables([table for group in groups for table in group], out, cache_directory)
        print_to_stderr([f"Wrote {len(paths)} files in {out}"])
    if as_json:
        print_json({"runs": reports, "differences": comparisons} if comparisons else reports[0])
    elif comparisons:
        print_comparison(reports, difference_tables)
    else:
        print_report(reports[0], directories[0], verbose=verbose)
