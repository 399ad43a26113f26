"""The command line. Each command parses flags, calls one function and prints its result.

Typer derives flags from parameter names, and help text from the docstrings of the commands. Heavy
modules are imported inside functions, so that `--help` and usage errors are fast.
"""

import importlib
import io
import sys
from typing import TYPE_CHECKING, Annotated

import typer
from typer.core import TyperGroup

from salf_async.errors import SalfError, build_missing_extra_error, describe_file_error
from salf_async.items import sanitize_for_terminal

if TYPE_CHECKING:
    from typer._click.formatting import HelpFormatter

# Each command is a module of this package with a function named `run_command`.
_COMMAND_GROUPS = {
    "Test and harden a detector": ["data", "stress", "harden", "compare", "run", "check"],
    "Use a detector": ["train", "detect", "explain", "serve"],
    "Work with runs": ["runs", "report", "show", "export", "cost", "resume"],
    "Commands of the published methods": ["study", "select", "video"],
}
COMMAND_NAMES = [name for names in _COMMAND_GROUPS.values() for name in names]


class _SectionedGroup(TyperGroup):
    """Lists the commands in `--help` under the titles of their groups."""

    def format_commands(self, ctx: object, formatter: "HelpFormatter") -> None:
        for title, names in _COMMAND_GROUPS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:8}", self.commands[name].get_short_help_str(200)) for name in names]
                )


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"salf {version('salf-async')}")
        raise typer.Exit


def build_app(command_names: list[str]) -> typer.Typer:
    """Return an application with `command_names`. Other commands' modules are not imported."""
    app = typer.Typer(
        name="salf",
        cls=_SectionedGroup,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )

    @app.callback()
    def parse_global_flags(
        _: Annotated[
            bool,
            typer.Option("--version", callback=_print_version, help="Show the version and exit."),
        ] = False,
    ) -> None:
        """Stress-test and harden fake-news detectors. To begin: salf stress ngram demo"""

    for name in command_names:
        app.command(name)(importlib.import_module(f"{__name__}.{name}").run_command)
    return app


def main() -> None:
    """Run the command in `sys.argv`. On a `SalfError`, print it and exit with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe cannot encode Chinese
    requested_names = [name for name in sys.argv[1:2] if name in COMMAND_NAMES]
    try:
        try:
            build_app(requested_names or COMMAND_NAMES)(prog_name="salf")
        except ModuleNotFoundError as error:
            raise build_missing_extra_error(error) from None
        except OSError as error:
            raise SalfError(describe_file_error(error)) from None
    except SalfError as error:
        print(sanitize_for_terminal(str(error)), file=sys.stderr)
        sys.exit(error.exit_code)
