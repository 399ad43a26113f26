"""The command line of `salf compare`."""

from typing import Annotated

from typer import Argument, Option

from salf_async.cli.common import delegate_to_api
from salf_async.cli.flags import (
    AUDIT_FLAGS,
    FALSE_POSITIVE_RATE_FLAG,
    METRIC_FLAGS,
    JsonOption,
    ProbesOption,
    RewritesOption,
)

_DetectorsArgument = Annotated[
    list[str], Argument(metavar="DETECTOR...", help="Names or saved folders, as for stress.")
]
_DataOption = Annotated[
    str, Option("--data", metavar="DATA", help="A dataset's name, a file or a folder.")
]


@delegate_to_api(*AUDIT_FLAGS, FALSE_POSITIVE_RATE_FLAG, *METRIC_FLAGS)
def run_command(
    detectors: _DetectorsArgument,
    data: _DataOption,
    probes: ProbesOption = None,
    rewrites: RewritesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rank detectors on the same items, each under an audit aimed at it."""
