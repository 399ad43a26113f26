"""The flags of the original SALF script, which `salf run` also accepts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from salf_async.errors import InputError

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions


def _create_option(flag: str, metavar: str, meaning: str) -> object:
    return Option(flag, metavar=metavar, help=f"As in SALF's original code: {meaning}.")


ROUNDS_ALIAS = "--max_iterations"
InputFileOption = Annotated[
    str | None, _create_option("--input_file", "FILE", "the paper protocol on every row")
]
OutputFileOption = Annotated[
    Path | None, _create_option("--output_file", "FILE", "also write its JSON")
]
LlmModelOption = Annotated[str | None, _create_option("--llm_model", "NAME", "every role's model")]
GeneratorModelOption = Annotated[
    str | None, _create_option("--generator_model", "NAME", "the rewriter's model")
]
MaxSamplesOption = Annotated[int | None, _create_option("--max_samples", "N", "--limit")]


def translate_flags(
    data: str | None,
    options: "RunOptions",
    *,
    input_file: str | None,
    llm_model: str | None,
    generator_model: str | None,
    max_samples: int | None,
) -> tuple[str | None, "RunOptions"]:
    """Return `data` and `options` with the original script's flags, the keywords, applied.

    A value that is already in `options` takes precedence.

    Raises:
        InputError: If both `data` and `input_file` are given.
    """
    if input_file and data:
        raise InputError(f"Both DATA ({data}) and --input_file ({input_file}) are set. Omit one.")
    options = options.copy()
    if input_file:
        data = input_file
        options["protocol"] = options.get("protocol") or "paper"
        options.setdefault("split", "all")
    if max_samples is not None:
        options.setdefault("limit", max_samples)
    model_names = {"model.name": llm_model, "roles.rewriter.name": generator_model}
    defaults = {key: name for key, name in model_names.items() if name}
    options["set"] = {**defaults, **(options["set"] or {})}
    return data, options
