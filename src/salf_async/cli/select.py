"""The command line of `salf select`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from salf_async.cli.common import ResultPrinter, delegate_to_api
from salf_async.cli.flags import DataArgument, JsonOption

if TYPE_CHECKING:
    from salf_async.commands.result import Result
    from salf_async.commands.select import Selection

_CountOption = Annotated[int, Option(metavar="N", help="How many items to choose.")]
_SelectorOption = Annotated[
    str, Option(metavar="NAME", help="uncertainty, coverage (of domains) or random.")
]
_DetectorOption = Annotated[
    str | None,
    Option(metavar="NAME", help="Whose doubts uncertainty follows: a name (ngram) or a folder."),
]
_LabelledOption = Annotated[
    list[str] | None,
    Option(metavar="FILE", help="An earlier round's file, filled in. May repeat."),
]
_OutOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="A new .csv, .tsv or .jsonl file (the next to-label-N.csv)."),
]


@delegate_to_api()
def run_command(
    data: DataArgument,
    count: _CountOption,
    selector: _SelectorOption = "uncertainty",
    detector: _DetectorOption = None,
    labelled: _LabelledOption = None,
    out: _OutOption = None,
    as_json: JsonOption = False,
) -> ResultPrinter:
    """Choose which unlabelled items to label next, and write them to a file to fill in.

    If every row has a label, the choice is from the training split with its labels hidden.
    """
    return lambda result: format_next_steps(result, data, labelled or [])


def format_next_steps(result: "Result", data: str, earlier_files: list[str]) -> str:
    """Return the commands that follow `result`: another round on `data`, and training."""
    from salf_async.report.loading.run_reader import read_run
    from salf_async.report.metrics.command_flags import create_flags

    selection: Selection = result.value
    file = str(selection.file)
    # The files that `select` writes have the standard columns, whatever those of the data are.
    omitted = ["limit", "split"] if selection.is_partly_labelled else ["limit", "split", "data"]
    flags = create_flags(read_run(result.folder), omitted)
    files = [shlex.quote(name) for name in dict.fromkeys([*earlier_files, file])]
    training_data = [shlex.quote(data), *files] if selection.is_partly_labelled else files
    return (
        f"Write fake or real in the label column of {file}. Then:\n"
        f"  for another round, run this again with --labelled {' --labelled '.join(files)}\n"
        f"  to train: salf train ngram {' '.join(training_data)}{flags} --use-all --out DIR"
    )
