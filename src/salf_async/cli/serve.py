"""The command line of `salf serve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from salf_async.cli.common import add_flags
from salf_async.cli.flags import BUDGET_FLAG, SETTINGS_FLAGS

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS, BUDGET_FLAG)
def run_command(
    detector_directory: Annotated[
        Path, Argument(metavar="FOLDER", help="What train or harden saved.")
    ],
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs a token in SALF_SERVE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="0 takes a free port.")] = 8000,
    *,
    options: "RunOptions",
) -> None:
    """Score texts over HTTP with a saved detector.

    POST /score takes {"texts": [...]}, and GET /health says whether it is up.
    """
    from salf_async.commands.serve import serve

    serve(
        detector_directory,
        host,
        port,
        config=options.get("config"),
        budget=options.get("budget"),
        set=options.get("set"),
    )
