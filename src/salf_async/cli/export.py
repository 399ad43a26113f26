"""The command line of `salf export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from salf_async.cli.common import add_flags, resolve_run_directory
from salf_async.cli.flags import SETTINGS_FLAGS, RunArgument

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS)
def run_command(
    run: RunArgument,
    format_name: Annotated[
        str | None,
        Option(
            "--format",
            metavar="NAME",
            help="jsonl, csv, or upstream (the JSON of SALF's original code). "
            "By default jsonl, or csv for a .csv file.",
        ),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to stdout.")] = None,
    *,
    options: "RunOptions",
) -> None:
    """Export a run's originals, rewrites and scores. Generated texts are marked synthetic."""
    from salf_async.report.render.console import print_to_stderr
    from salf_async.report.render.export import write_export
    from salf_async.settings import load_settings

    format_name = format_name or ("csv" if out and out.suffix.lower() == ".csv" else "jsonl")
    cache_directory = load_settings(options.get("config"), options.get("set")).cache_directory
    print_to_stderr(
        write_export(resolve_run_directory(run, options), format_name, out, cache_directory)
    )
