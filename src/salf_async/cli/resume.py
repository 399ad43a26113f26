"""The command line of `salf resume`."""

from typing import TYPE_CHECKING

from salf_async.cli.common import add_flags, run_and_print
from salf_async.cli.flags import COMMON_FLAGS, METRIC_FLAGS, JsonOption, RunArgument

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*METRIC_FLAGS, *COMMON_FLAGS)
def run_command(run: RunArgument, as_json: JsonOption = False, *, options: "RunOptions") -> None:
    """Carry on any stopped run, with its stored arguments and settings."""
    from salf_async.commands.launch import resume

    run_and_print(lambda: resume(run, **options), as_json, options)
