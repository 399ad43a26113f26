"""The decorators that turn a function into a command, and the printing that commands share."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from salf_async.cli.flags import COMMON_FLAGS
from salf_async.errors import InputError, import_object

if TYPE_CHECKING:
    from salf_async.commands.options import RunOptions
    from salf_async.commands.result import Result

CommandFunction = Callable[..., None]
# Either prints a result itself and returns None, or returns the footer of the standard report.
ResultPrinter = Callable[["Result"], str | None]


def add_flags(*flags: inspect.Parameter) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that adds `flags` to a command.

    The command receives the flags that were given as its `options` parameter.
    """

    def decorate_command(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def call_with_options(**values: object) -> None:
            options = {flag.name: values.pop(flag.name) for flag in flags}
            assignments = options.get("set") or []
            assert isinstance(assignments, list)
            options["set"] = dict(map(parse_assignment, assignments))
            command(**values, options=_omit_none(options))

        declared = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared if parameter.name != "options"]
        parameters += flags
        # Typer reads a command's flags from its signature and its annotations.
        vars(call_with_options)["__signature__"] = inspect.Signature(parameters)
        call_with_options.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        return call_with_options

    return decorate_command


def delegate_to_api(
    *flags: inspect.Parameter,
) -> Callable[[Callable[..., ResultPrinter | None]], CommandFunction]:
    """Return a decorator that makes a command call the API function named like its module.

    The decorated function only declares parameters, which are passed on by name, and may return a
    `ResultPrinter`. The command also takes `flags` and `COMMON_FLAGS`.
    """

    def decorate_declaration(declaration: Callable[..., ResultPrinter | None]) -> CommandFunction:
        name = declaration.__module__.rpartition(".")[2]

        @functools.wraps(declaration)
        def run_command(options: "RunOptions", as_json: bool, **arguments: object) -> None:
            start_run = functools.partial(call_api, name, _omit_none(arguments), options)
            run_and_print(start_run, as_json, options, declaration(**arguments))

        return add_flags(*flags, *COMMON_FLAGS)(run_command)

    return decorate_declaration


def call_api(name: str, arguments: Mapping[str, object], options: "RunOptions") -> "Result":
    """Import the API function `salf_async.<name>`, and call it with `arguments` and `options`."""
    function: Callable[..., Result] = import_object(f"salf_async:{name}")
    return function(**arguments, **options)


def _omit_none(values: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in values.items() if value is not None}


def parse_assignment(text: str) -> tuple[str, object]:
    """Parse the `KEY=VALUE` of `--set`. A value that is not valid TOML is taken as a string.

    Raises:
        InputError: If `text` has no key or no equals sign.
    """
    import tomllib

    key, separator, value = text.partition("=")
    if not separator or not key.strip():  # `text` may be a secret, so the message omits it
        raise InputError("--set takes KEY=VALUE, such as --set salf.rounds=1.")
    try:
        return key.strip(), tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value


def print_json(value: object) -> None:
    """Write `value` to stdout as indented UTF-8 JSON."""
    import orjson

    options = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY
    sys.stdout.buffer.write(orjson.dumps(value, option=options))


def resolve_run_directory(run: str, options: "RunOptions") -> Path:
    """Return the directory of `run`, which is an id or a path, under the settings of `options`."""
    from salf_async.settings import load_settings
    from salf_async.storage.run_directory import find_run_directory

    settings = load_settings(options.get("config"), options.get("set"))
    return find_run_directory(settings.runs_dir, run)


def run_and_print(
    start_run: Callable[[], "Result"],
    as_json: bool,
    options: "RunOptions",
    printer: ResultPrinter | None = None,
) -> None:
    """Call `start_run`, and print its result or its dry-run estimate.

    Args:
        start_run: Calls the command's API function.
        as_json: Whether to print JSON.
        options: The command's options, of which `verbose` is read.
        printer: Customises the output of a finished run.

    Raises:
        RuleCheckFailed: Re-raised after the finished run's result is printed.
        RunStopped: Re-raised after the partial result is printed.
    """
    from salf_async.commands.result import RuleCheckFailed, RunStopped

    def print_result(result: "Result", printer: ResultPrinter | None) -> None:
        from salf_async.report.render.cost import print_estimate
        from salf_async.report.render.terminal import print_report

        if as_json:
            print_json(result.figures)
        elif result.estimate:
            print_estimate(result.estimate)
        elif (footer := printer(result) if printer else "") is not None:
            print_report(
                result.report,
                result.folder,
                verbose=options.get("verbose", False),
                printed_messages=result.printed_messages,
                footer=footer,
            )

    try:
        print_result(start_run(), printer)
    except RuleCheckFailed as error:
        print_result(error.result, printer)
        raise
    except RunStopped as error:
        if error.partial.report:
            print_result(error.partial, None)
        raise
