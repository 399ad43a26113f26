"""The command line of `salf run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from salf_async.cli import original_flags
from salf_async.cli.common import add_flags, run_and_print
from salf_async.cli.flags import AUDIT_FLAGS, COMMON_FLAGS, METRIC_FLAGS, JsonOption

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


@add_flags(*AUDIT_FLAGS, *METRIC_FLAGS, *COMMON_FLAGS)
def run_command(
    data: Annotated[
        str | None, Argument(metavar="[DATA]", help="A dataset's name, a file or a folder (demo).")
    ] = None,
    target: Annotated[
        str | None, Option(metavar="DETECTOR", help="Attack this detector in place of the debate.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Save the refined debate here, and compare it with one call. Not with --target "
            "or --protocol paper.",
        ),
    ] = None,
    precision: Annotated[
        float | None,
        Option(metavar="P", help="Take items until the headline's interval is within ±P."),
    ] = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="heldout (the default) or paper.")
    ] = None,
    rounds: Annotated[
        int | None,
        Option("--rounds", original_flags.ROUNDS_ALIAS, metavar="T", help="The most rounds (2)."),
    ] = None,
    panel: Annotated[
        str | None,
        Option(metavar="NAMES", help="Detectors beside the debate (llm,ngram), or none."),
    ] = None,
    adaptive: Annotated[
        bool | None, Option("--adaptive", help="Also evolve against the hardened debate.")
    ] = None,
    input_file: original_flags.InputFileOption = None,
    output_file: original_flags.OutputFileOption = None,
    llm_model: original_flags.LlmModelOption = None,
    generator_model: original_flags.GeneratorModelOption = None,
    max_samples: original_flags.MaxSamplesOption = None,
    as_json: JsonOption = False,
    *,
    options: "RunOptions",
) -> None:
    """Run SALF: have a model rewrite items against a debate or your detector."""
    from salf_async.commands.run import run

    options |= {
        "protocol": protocol,
        "rounds": rounds,
        "panel": panel,
        "adaptive": adaptive,
        "precision": precision,
    }
    data, options = original_flags.translate_flags(
        data,
        options,
        input_file=input_file,
        llm_model=llm_model,
        generator_model=generator_model,
        max_samples=max_samples,
    )
    run_and_print(
        lambda: run(data, target=target, out=out, output_file=output_file, **options),
        as_json,
        options,
    )
