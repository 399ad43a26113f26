"""The command line of `salf explain`."""

from typing import Annotated

from typer import Option

from salf_async.cli.common import ResultPrinter, delegate_to_api
from salf_async.cli.flags import DataArgument, DetectorArgument, JsonOption, RewritesOption


@delegate_to_api()
def run_command(
    detector: DetectorArgument,
    data: DataArgument,
    item: Annotated[str | None, Option(metavar="ID", help="The item to explain.")] = None,
    queries: Annotated[
        int | None,
        Option(metavar="N", help="With --item: the most texts to score (2000; 64 for an LLM)."),
    ] = None,
    words: Annotated[
        int | None, Option(metavar="N", help="Without --item: the run of words to remove (10).")
    ] = None,
    rewrites: RewritesOption = None,
    as_json: JsonOption = False,
) -> ResultPrinter:
    """Show which words a verdict rests on.

    With --item it colours each word of that item. Without, it flags the items whose verdict hangs
    on a few words; --rewrites then measures how many attacked items that catches.
    """
    from salf_async.report.render.explanation import print_explanation, print_fragility

    print_output = print_fragility if item is None else print_explanation
    return lambda result: print_output(
        result.value, result.report, result.folder, printed_messages=result.printed_messages
    )
