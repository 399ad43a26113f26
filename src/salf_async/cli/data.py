"""The command line of `salf data`."""

from typing import TYPE_CHECKING

from salf_async.cli.common import add_flags, print_json
from salf_async.cli.flags import DATA_FLAGS, SETTINGS_FLAGS, DataArgument, JsonOption

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS, *DATA_FLAGS)
def run_command(data: DataArgument, as_json: JsonOption = False, *, options: "RunOptions") -> None:
    """Show what was read, skipped, duplicated and leaked."""
    from salf_async.commands.describe import describe

    profile = describe(data, **options)
    if as_json:
        print_json(profile)
    else:
        from salf_async.report.render.dataset_profile import print_profile

        print_profile(profile)
