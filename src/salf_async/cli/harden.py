"""The command line of `salf harden`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from salf_async.cli.common import delegate_to_api
from salf_async.cli.flags import (
    AUDIT_FLAGS,
    FALSE_POSITIVE_RATE_FLAG,
    METRIC_FLAGS,
    DataArgument,
    DetectorArgument,
    JsonOption,
    ProbesOption,
    RewritesOption,
)


@delegate_to_api(*AUDIT_FLAGS, FALSE_POSITIVE_RATE_FLAG, *METRIC_FLAGS)
def run_command(
    detector: DetectorArgument,
    data: DataArgument,
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for the detector and augmented.csv.")
    ],
    probes: ProbesOption = None,
    rewrites: RewritesOption = None,
    test_rewrites: Annotated[
        list[str] | None,
        Option(
            metavar="FILE|RUN_ID",
            help="Rewrites of test items: scored, and never trained on. May repeat.",
        ),
    ] = None,
    select: Annotated[
        str | None,
        Option(
            metavar="all|random|active",
            help="Which synthetic items to train on. By default validation picks all or random.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Make a detector sturdier, and compare it with the original.

    It audits the detector, retrains it on what the audit found, and audits afresh for as long as
    validation gains. It also tries forms that prove their verdicts, and saves the sturdiest that
    keeps the clean accuracy. With --probe or --rewrites it trains against those instead.

    For llm, debate and cascade, a model rewrites training items, and the judge learns from those
    that it gets wrong. Pass --dry-run first for the cost.
    """
