"""The command line of `salf cost`."""

import sys
from typing import TYPE_CHECKING

from salf_async.cli.common import add_flags, print_json, resolve_run_directory
from salf_async.cli.flags import SETTINGS_FLAGS, JsonOption, RunArgument

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS)
def run_command(run: RunArgument, as_json: JsonOption = False, *, options: "RunOptions") -> None:
    """Show what a run cost, by role, stage and model, over all its starts."""
    from salf_async.report.render.cost import print_cost
    from salf_async.storage.journal import summarize_cost
    from salf_async.storage.run_directory import JOURNAL_FILE

    def warn_corrupt_line(path: object, line_number: int) -> None:
        print(f"{path}, line {line_number}, is damaged and left out.", file=sys.stderr)

    cost = summarize_cost(resolve_run_directory(run, options) / JOURNAL_FILE, warn_corrupt_line)
    print_json(cost) if as_json else print_cost(cost)
