"""The command line of `salf train`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from salf_async.cli.common import ResultPrinter, delegate_to_api
from salf_async.cli.flags import (
    FALSE_POSITIVE_RATE_FLAG,
    METRIC_FLAGS,
    DetectorArgument,
    JsonOption,
)

if TYPE_CHECKING:
    from salf_async.commands.result import Result
    from salf_async.report.schema.outputs import RuleResult

_DatasetsArgument = Annotated[
    list[str], Argument(metavar="DATA...", help="One or more datasets: names, files or folders.")
]
_OutOption = Annotated[Path, Option(metavar="DIR", help="The folder to save the detector in.")]
_HoldOutOption = Annotated[
    str | None, Option(metavar="DOMAIN", help="Leave this domain out of training; report on it.")
]
_UseAllOption = Annotated[
    bool, Option("--use-all", help="Learn from every labelled row, keeping none for figures.")
]


@delegate_to_api(FALSE_POSITIVE_RATE_FLAG, *METRIC_FLAGS)
def run_command(
    detector: DetectorArgument,
    data: _DatasetsArgument,
    out: _OutOption,
    hold_out: _HoldOutOption = None,
    use_all: _UseAllOption = False,
    as_json: JsonOption = False,
) -> ResultPrinter:
    """Train a detector, save it, and report on the test split."""

    def format_footer(result: "Result") -> str:
        rules: list[RuleResult] = result.figures.get("rules", [])
        return f"Detector: {out}" if all(rule["holds"] for rule in rules) else ""

    return format_footer
