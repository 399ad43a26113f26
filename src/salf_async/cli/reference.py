"""Generate `docs/reference/cli.md` from the commands."""

from collections.abc import Sequence

import typer
from typer.core import TyperArgument, TyperGroup, TyperOption

from salf_async.cli import COMMAND_NAMES, build_app
from salf_async.cli.flags import DATA_FLAGS, METRIC_FLAGS, RUN_FLAGS, SETTINGS_FLAGS

_FLAG_GROUPS = {
    "Settings": SETTINGS_FLAGS,
    "Run": RUN_FLAGS,
    "Data": DATA_FLAGS,
    "Figure": METRIC_FLAGS,
}
_GROUPS_BY_FLAG = {flag.name: title for title, flags in _FLAG_GROUPS.items() for flag in flags}

_Parameter = TyperArgument | TyperOption


def render_reference() -> str:
    """Return the page as Markdown: a section for each command, then the shared flags."""
    app = typer.main.get_command(build_app(COMMAND_NAMES))
    assert isinstance(app, TyperGroup)
    blocks = ["# Command reference", "`make docs` generates this page from the commands."]
    for name in COMMAND_NAMES:
        parameters = _list_parameters(app, name)
        arguments = [
            str(parameter.metavar)
            for parameter in parameters
            if isinstance(parameter, TyperArgument)
        ]
        usage = " ".join(["salf", name, *arguments])
        blocks += [f"## salf {name}", f"`{usage}`", app.commands[name].help or ""]
        blocks += _render_table(_filter_by_group(parameters, None))
        if titles := [title for title in _FLAG_GROUPS if _filter_by_group(parameters, title)]:
            links = ", ".join(f"[{title.lower()}](#{title.lower()}-flags)" for title in titles)
            blocks.append(f"It also takes these flags: {links}.")
    for title in _FLAG_GROUPS:
        flags = _filter_by_group(_list_parameters(app, "run"), title)  # `run` takes every group
        blocks += [f"## {title} flags", *_render_table(flags)]
    return "\n\n".join(blocks) + "\n"


def _list_parameters(app: TyperGroup, command_name: str) -> list[_Parameter]:
    parameters = app.commands[command_name].params
    return [parameter for parameter in parameters if isinstance(parameter, _Parameter)]


def _filter_by_group(parameters: Sequence[_Parameter], title: str | None) -> list[_Parameter]:
    """Return the `parameters` in the flag group `title`, or those in no group if it is None."""
    return [
        parameter for parameter in parameters if _GROUPS_BY_FLAG.get(parameter.name or "") == title
    ]


def _render_table(parameters: Sequence[_Parameter]) -> list[str]:
    rows = ["| | Meaning |", "|---|---|"]
    for parameter in parameters:
        names = parameter.opts if isinstance(parameter, TyperOption) else []
        usage = " ".join(filter(None, [", ".join(names), parameter.metavar])).replace("|", "\\|")
        rows.append(f"| `{usage}` | {parameter.help or ''} |")
    return ["\n".join(rows)] if parameters else []


if __name__ == "__main__":
    print(render_reference(), end="")
