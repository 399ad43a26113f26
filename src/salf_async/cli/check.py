"""The command line of `salf check`."""

from typing import TYPE_CHECKING

import typer

from salf_async.cli.common import add_flags, print_json
from salf_async.cli.flags import SETTINGS_FLAGS, JsonOption

if TYPE_CHECKING:
    from salf_async.commands.check import CheckResult
    from salf_async.commands.options import RunOptions


@add_flags(*SETTINGS_FLAGS)
def run_command(as_json: JsonOption = False, *, options: "RunOptions") -> None:
    """Make one tiny call to each role's model, and say what works and what it cost."""
    from salf_async.commands.check import check

    result = check(options.get("config"), set=options.get("set"))
    print_json(result) if as_json else _print_result(result)
    if not result["works"]:
        raise typer.Exit(1)


def _print_result(result: "CheckResult") -> None:
    from salf_async.report.render.console import print_paragraph

    for model in result["models"]:
        status = "works" if model["works"] else "does not work"
        print_paragraph(f"{model['model']} ({model['provider']}) {status}.", "bold")
        print_paragraph(f"Roles: {', '.join(model['roles'])}.")
        if model["works"]:
            print_paragraph(f"It answered in {model['seconds']:.1f} s, for ${model['usd']:.6f}.")
        for line in model["problem"].splitlines():
            print_paragraph(line)
        print()
    print_paragraph(f"This check cost ${result['usd']:.6f}.")
