"""The command line of `salf detect`."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from salf_async.cli.common import add_flags, call_api, run_and_print
from salf_async.cli.flags import (
    COMMON_FLAGS,
    EDITS_FLAG,
    FALSE_POSITIVE_RATE_FLAG,
    METRIC_FLAGS,
    DataArgument,
    DetectorArgument,
    JsonOption,
)
from salf_async.errors import InputError

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions
    from salf_async.commands.result import Result

_OutOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="Write the scores to this .csv, .tsv or .jsonl file."),
]
_ReviewOption = Annotated[
    Path | None,
    Option(metavar="FILE", help="Write the rows whose proof covers fewer than --edits edits."),
]
_STREAM_FLAGS = {"config", "set", "budget", "text_column", "quiet"}


@add_flags(EDITS_FLAG, FALSE_POSITIVE_RATE_FLAG, *METRIC_FLAGS, *COMMON_FLAGS)
def run_command(
    detector: DetectorArgument,
    data: DataArgument,
    out: _OutOption = None,
    review: _ReviewOption = None,
    as_json: JsonOption = False,
    *,
    options: "RunOptions",
) -> None:
    """Score each row, with figures where there are labels.

    The test split and every unlabelled row are scored; --split all takes every row. With - as
    DATA it scores each line of standard input, and prints a line of JSON for it.
    """
    paths = {name: path for name, path in (("out", out), ("review", review)) if path}
    if data == "-":
        if unsupported := sorted({*paths, *options} - _STREAM_FLAGS):
            raise InputError(
                f"--{unsupported[0].replace('_', '-')} does not apply when DATA is -, because a "
                "stream is scored to stdout without a run. Omit it, or pass a file as DATA."
            )
        _score_stdin(detector, options)
        return

    def format_footer(result: "Result") -> str:
        return f"Scores: {result.value.file}" + (f"\nFor review: {review}" if review else "")

    arguments = {"detector": detector, "data": data, **paths}
    run_and_print(lambda: call_api("detect", arguments, options), as_json, options, format_footer)


def _score_stdin(detector: str, options: "RunOptions") -> None:
    from salf_async.runtime.progress import print_to_stderr
    from salf_async.serving.classifier import Classifier, load_scoring_settings
    from salf_async.serving.stream import score_stream

    overrides = dict(options.get("set") or {})
    if "text_column" in options:
        overrides["data.text_column"] = options["text_column"]
    settings = load_scoring_settings(options.get("config"), options.get("budget"), overrides)
    classifier = Classifier(detector, settings, print_to_stderr)
    classifier.print_llm_status()
    source = sys.stdin.buffer
    assert isinstance(source, io.BufferedIOBase)
    score_stream(classifier, source, sys.stdout.buffer, settings.data.text_column, print_to_stderr)
