"""The command line of `salf runs`."""

from typing import TYPE_CHECKING

from salf_async.cli.common import add_flags, print_json
from salf_async.cli.flags import SETTINGS_FLAGS, JsonOption

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS)
def run_command(as_json: JsonOption = False, *, options: "RunOptions") -> None:
    """List the runs, oldest first."""
    from salf_async.report.loading.listing import list_runs
    from salf_async.report.render.console import print_paragraph
    from salf_async.report.render.lists import print_runs
    from salf_async.settings import load_settings

    runs_dir = load_settings(options.get("config"), options.get("set")).runs_dir
    runs = list_runs(runs_dir)
    if as_json:
        print_json(runs)
    elif runs:
        print_runs(runs)
    else:
        print_paragraph(f"There are no runs under {runs_dir}. Try: salf stress ngram demo")
