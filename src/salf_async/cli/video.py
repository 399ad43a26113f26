"""The command line of `salf video`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from salf_async.cli.common import ResultPrinter, delegate_to_api
from salf_async.cli.flags import JsonOption

if TYPE_CHECKING:
    from salf_async.commands.result import Result
    from salf_async.report.schema.outputs import VideoOutput

_DirectoryArgument = Annotated[
    str, Argument(metavar="DATA", help="A folder of labelled, captioned videos.")
]
_PathsOption = Annotated[
    list[str] | None,
    Option(
        "--path",
        metavar="NAME",
        help="substitution, editing, distortion or fabrication (all). May repeat. "
        "The first two need no language model.",
    ),
]
_OutOption = Annotated[Path | None, Option(metavar="FILE", help="Also write the records here.")]


@delegate_to_api()
def run_command(
    data: _DirectoryArgument,
    paths: _PathsOption = None,
    out: _OutOption = None,
    as_json: JsonOption = False,
) -> ResultPrinter:
    """Make synthetic training records from labelled videos, for `harden video`."""

    def format_footer(result: "Result") -> str:
        output: VideoOutput = result.value
        return f"Records: {output['out']}"

    return format_footer
