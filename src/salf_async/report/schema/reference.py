"""Generate `docs/reference/report-json.md` from the schema's types and docstrings.

`make docs` writes the page with `python -m salf_async.report.schema.reference`.
"""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from types import ModuleType, NoneType, UnionType
from typing import Literal, TypeVar, Union, get_args, get_origin

from typing_extensions import ReadOnly, is_typeddict

from salf_async.report.schema import comparisons, detectors, metrics, report
from salf_async.report.schema.key_tree import (
    get_class,
    get_field_types,
    get_placeholder,
    list_bases,
)
from salf_async.report.schema.names import Interval

_INTRODUCTION = """\
# The keys of `report.json`

<!-- Generated from src/salf_async/report/schema/ by `make docs`. Do not edit. -->

Every run writes `runs/<id>/report.json`, which holds all of its metrics in full precision. From
Python it is `Result.report`. [Statistics](../methods/statistics.md) explains how they are computed.
A metric that is undefined is null, and a key that does not apply is null or empty.

`--json` prints this file for `salf run` and `salf report`. Other commands put their main metrics at
the top, where [a rule](../guides/ci.md) can name them briefly.

| Command | What `--json` prints |
|---|---|
| `stress` | The report, and the keys of its [detector](#detectormetrics) |
| `harden` | The report, and the keys of its [hardening](#hardeningresult) |
| `compare` | The report, whose `ranking` is filled |
| `detect`, `train` | The keys of the detector's [`clean` metrics](#cleanmetrics). For `detect`, \
`abstained` and `escalation_rate` cover every row of the scores file, also those that no metric \
includes. |"""

# Each module is a chapter, whose title and introduction are the module's docstring.
_CHAPTERS = (report, detectors, comparisons, metrics)
_COMBINED_GROUPS = "Combined groups"
_SCALAR_NAMES: dict[object, str] = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    NoneType: "null",
}


def render_reference() -> str:
    """Return the reference page, in Markdown."""
    blocks = [_INTRODUCTION]
    for module in _CHAPTERS:
        title, _, introduction = inspect.cleandoc(module.__doc__ or "").partition("\n\n")
        blocks += [f"## {title.removesuffix('.')}", introduction]
        classes = [cls for cls in _list_classes(module) if _has_entry(cls)]
        # A class is defined before its users, so the reverse order is top-down.
        for cls in classes if module is metrics else reversed(classes):
            blocks += [] if _is_combined_group(cls) else _render_section(cls)
    rows = [
        (cls.__name__, _get_docstring(cls), _format_included_groups(cls))
        for cls in _list_classes(metrics)
        if _is_combined_group(cls)
    ]
    blocks += [
        f"### {_COMBINED_GROUPS}",
        _render_table(("Group", "Holds", "Has the keys of"), rows),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _list_classes(module: ModuleType) -> list[type]:
    classes = (value for value in vars(module).values() if is_typeddict(value))
    return [cls for cls in classes if cls.__module__ == module.__name__]


def _iter_nested_types(hint: object) -> Iterator[object]:
    yield hint
    for argument in get_args(hint):
        yield from _iter_nested_types(argument)


@cache
def _collect_value_types() -> list[object]:
    """Return the types that occur as the value of a key, or as the whole report."""
    classes = (cls for module in _CHAPTERS for cls in _list_classes(module))
    hints = [report.Report, *(hint for cls in classes for hint in get_field_types(cls).values())]
    return [nested for hint in hints for nested in _iter_nested_types(hint)]


def _has_entry(cls: type) -> bool:
    """Return whether the page names `cls`. Any other base class is inlined in its subclasses."""
    is_group = cls.__module__ == metrics.__name__
    return not cls.__name__.startswith("_") and (is_group or cls in _collect_value_types())


def _is_combined_group(cls: type) -> bool:
    return cls.__module__ == metrics.__name__ and _has_entry(cls) and not _list_field_rows(cls)


def _get_docstring(cls: type) -> str:
    return inspect.cleandoc(cls.__doc__ or "")


@cache
def _read_field_docstrings(cls: type) -> dict[str, str]:
    """Return the string literal that follows each field that `cls` itself declares."""
    (definition,) = ast.parse(inspect.getsource(cls)).body
    docstrings = {}
    for statement, next_statement in pairwise(ast.iter_child_nodes(definition)):
        match statement, next_statement:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                docstrings[name] = " ".join(docstring.split())
    return docstrings


def _list_field_rows(cls: type) -> list[tuple[str, str, str]]:
    """Return the table rows of the fields of `cls` and of its inlined base classes."""
    bases = [get_class(base) for base in list_bases(cls)]
    inherited_names = {name for base in bases for name in get_field_types(base)}
    rows = [row for base in bases if not _has_entry(base) for row in _list_field_rows(base)]
    # A field without a docstring raises KeyError here, so the page is always complete.
    return rows + [
        (f"`{name}`", _format_type(hint), _read_field_docstrings(cls)[name])
        for name, hint in get_field_types(cls).items()
        if name not in inherited_names
    ]


def _format_included_groups(cls: type) -> str:
    groups = (
        _format_type(base)
        if _has_entry(get_class(base))
        else _format_included_groups(get_class(base))
        for base in list_bases(cls)
    )
    return ", ".join(filter(None, groups))


def _render_section(cls: type) -> list[str]:
    notes = []
    if groups := _format_included_groups(cls):
        notes.append(f"It has the keys of {groups}, and those below.")
    if parameters := getattr(cls, "__parameters__", ()):
        names = " and ".join(map(_format_type, parameters))
        notes.append(f"An object that includes these keys gives {names} in parentheses.")
    table = _render_table(("Key", "Type", "Holds"), _list_field_rows(cls))
    return [f"### {cls.__name__}", _get_docstring(cls), *notes, table]


def _render_table(headings: tuple[str, str, str], rows: list[tuple[str, str, str]]) -> str:
    header, *body = (f"| {' | '.join(row)} |" for row in (headings, *rows))
    return "\n".join([header, "|---|---|---|", *body])


def _format_type(hint: object) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, TypeVar):
        return f"*{hint.__name__}*"
    if hint == Interval:
        return "`[low, high]`"
    if origin is ReadOnly:
        return _format_type(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(map(_format_type, arguments))
    if origin is Literal:
        return " or ".join(f"`{value}`" for value in arguments)
    if origin is list:
        return f"list of {_format_element_type(arguments[0])}"
    if origin is dict:
        is_fixed = get_origin(arguments[0]) is Literal
        keys = _format_type(arguments[0]) if is_fixed else get_placeholder(arguments[0]).strip("<>")
        return f"map from {keys} to {_format_element_type(arguments[1])}"
    if is_typeddict(origin or hint):
        link = _format_link(get_class(hint))
        return f"{link} ({', '.join(map(_format_type, arguments))})" if arguments else link
    return _SCALAR_NAMES[hint]


def _format_element_type(hint: object) -> str:
    is_compound = get_origin(hint) in (Union, UnionType, Literal, dict)
    return f"({_format_type(hint)})" if is_compound else _format_type(hint)


def _format_link(cls: type) -> str:
    if all(cls.__module__ != module.__name__ for module in _CHAPTERS):
        return f"[{cls.__name__}](cost.md)"  # the storage layer defines only the cost types
    if not _has_entry(cls):
        return "map from metric to (`[low, high]` or null)"  # only the intervals are private
    heading = _COMBINED_GROUPS if _is_combined_group(cls) else cls.__name__
    return f"[{cls.__name__}](#{heading.lower().replace(' ', '-')})"


if __name__ == "__main__":
    sys.stdout.write(render_reference())
