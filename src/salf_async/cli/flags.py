"""The arguments and flags that several commands share.

An `Annotated` alias declares a parameter of a command's function. An `inspect.Parameter` is added
with `add_flags`, and its value is a key of `RunOptions`.
"""

import inspect
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DataArgument = Annotated[
    str, Argument(metavar="DATA", help="A dataset's name (demo, weibo21, ...), a file or a folder.")
]
DetectorArgument = Annotated[
    str,
    Argument(
        metavar="DETECTOR",
        help="A built-in name, a saved folder, hf:NAME, python:module:object, or http.",
    ),
]
RunArgument = Annotated[str, Argument(metavar="ID", help="A run's id or folder.")]
JsonOption = Annotated[bool, Option("--json", help="Print the figures as JSON.")]
ProbesOption = Annotated[
    list[str] | None,
    Option(
        "--probe",
        metavar="NAME",
        help="aimed, aimed-synonyms, typos, lookalikes, truncate, add-dateline, remove-dateline, "
        "add-boilerplate, remove-boilerplate, phrases, papernot; or salf or restyle[:STYLE], "
        "which call a language model. May repeat.",
    ),
]
RewritesOption = Annotated[
    list[str] | None,
    Option(
        "--rewrites",
        metavar="FILE|RUN_ID",
        help="A run, or a JSON Lines file of parent_id, probe and text. May repeat.",
    ),
]


def _create_flag(name: str, value_type: type, metavar: str, help_text: str) -> inspect.Parameter:
    option = Option("--" + name.replace("_", "-"), metavar=metavar or None, help=help_text)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value_type | None, option],
    )


SETTINGS_FLAGS = [
    _create_flag("config", Path, "FILE", "A TOML file of settings."),
    _create_flag(
        "set", list[str], "KEY=VALUE", "One setting, such as salf.gate=false. May repeat."
    ),
]
BUDGET_FLAG = _create_flag("budget", float, "USD", "A hard cap on spending, over all starts (10).")
DATA_FLAGS = [
    _create_flag(
        "text_column", str, "NAME", "The column of text; several, with commas, are joined."
    ),
    _create_flag("label_column", str, "NAME", "The column of labels."),
    _create_flag("split_column", str, "NAME", "The column that says train, valid or test."),
    _create_flag("fake_label", str, "VALUE", "The label that means fake; several, with commas."),
    _create_flag("no_header", bool, "", "The first row is data. Name columns by position, from 1."),
    _create_flag("encoding", str, "NAME", "The data's encoding, if it is recognised wrongly."),
]
RUN_FLAGS = [
    _create_flag("run_id", str, "ID", "Name the run. The same id resumes it."),
    _create_flag("seed", int, "N", "The seed of every random choice (0)."),
    _create_flag("limit", int, "N", "Take the first N items of each split, in a seeded order."),
    _create_flag("split", str, "NAME", "Report on test (the default), valid, train or all."),
    _create_flag("concurrency", int, "N", "The most calls in flight (adaptive by default)."),
    BUDGET_FLAG,
    _create_flag(
        "reuse", str, "ID", "Take this run's replies too. A default id takes every run's."
    ),
    _create_flag("dry_run", bool, "", "Estimate calls, dollars and time; send nothing."),
    _create_flag("skip_failed", bool, "", "Count items that keep failing as errors, and go on."),
    _create_flag("cluster", str, "ADDRESS", "Run CPU batches on a Dask scheduler, or on local:N."),
    _create_flag("quiet", bool, "", "Print no progress."),
    _create_flag("verbose", bool, "", "Print every table, and log each call."),
]
METRIC_FLAGS = [
    _create_flag("by", list[str], "COLUMN", "Also give the figures for each value of this column."),
    _create_flag(
        "prevalence", float, "SHARE", "Give precision and review load at this share of fakes."
    ),
    _create_flag("require", list[str], "RULE", "Exit with 4 unless it holds: 'recall_fake>=0.6'."),
    _create_flag("junit", Path, "FILE", "Write the finding and the rules as JUnit XML."),
    _create_flag("markdown", Path, "FILE", "Write a summary as Markdown."),
]
EDITS_FLAG = _create_flag("edits", int, "K", "The most edits to one item in an audit (5).")
AUDIT_FLAGS = [
    EDITS_FLAG,
    _create_flag("queries", int, "N", "The most texts that an audit scores for one item."),
]
FALSE_POSITIVE_RATE_FLAG = _create_flag(
    "false_alarms", float, "RATE", "Set the threshold to flag this share of real validation items."
)


# The flags of every command that starts or resumes a run.
COMMON_FLAGS = [*SETTINGS_FLAGS, *RUN_FLAGS, *DATA_FLAGS]
