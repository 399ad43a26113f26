"""Derive from the schema every key that a command's JSON can have, for `--require`.

A key tree is `NUMBER`, `TEXT`, `ANY`, or a dict of key trees. A key in angle brackets is a
placeholder for a list index or for a name that depends on the run.
"""

from collections.abc import Iterable, Mapping
from enum import EnumType
from functools import cache, reduce
from types import NoneType, UnionType
from typing import Annotated, Literal, NotRequired, TypeAlias, TypeVar, Union, get_args, get_origin

from typing_extensions import ReadOnly, get_type_hints, is_typeddict

from salf_async.evaluation.explanation_schema import FragilityOutput, ItemExplanation
from salf_async.report.schema import outputs
from salf_async.report.schema.comparisons import HardeningResult
from salf_async.report.schema.detectors import DetectorMetrics
from salf_async.report.schema.names import Interval
from salf_async.report.schema.report import Report

KeyTree: TypeAlias = str | dict[str, "KeyTree"]
NUMBER, TEXT, ANY = "a number", "text", "anything"  # a boolean counts as a number
INDEX, NAME = "<index>", "<name>"

# The types whose keys each command prints. A later type overrides a key of an earlier one.
_OUTPUT_TYPES: dict[str, tuple[object, ...]] = {
    "run": (Report,),
    "compare": (Report,),
    "stress": (DetectorMetrics, Report),
    "harden": (HardeningResult, Report),
    "detect": (outputs.DetectOutput,),
    "train": (outputs.DetectOutput,),
    "select": (outputs.SelectOutput,),
    "study": (outputs.StudyOutput,),
    "explain": (ItemExplanation | FragilityOutput,),
    "video": (outputs.VideoOutput,),
}


def get_placeholder(key_type: object) -> str:
    """Return the placeholder for the keys of `key_type`, such as `names.ProbeName` or `str`."""
    return f"<{get_args(key_type)[1]}>" if get_origin(key_type) is Annotated else NAME


def get_class(hint: object) -> type:
    """Return the class that `hint` names, without its type arguments.

    Raises:
        TypeError: If `hint` names no class.
    """
    if not isinstance(cls := get_origin(hint) or hint, type):
        raise TypeError(f"hint must name a class, but is {hint!r}")
    return cls


@cache
def get_field_types(typed_dict: type) -> dict[str, object]:
    """Return the annotation of each field of `typed_dict`, including inherited ones."""
    return get_type_hints(typed_dict, include_extras=True)


def list_bases(typed_dict: type) -> list[object]:
    """Return the `TypedDict`s that `typed_dict` extends, with their type arguments."""
    bases = getattr(typed_dict, "__orig_bases__", ())
    return [base for base in bases if is_typeddict(get_origin(base) or base)]


@cache
def build_command_key_tree(command: str) -> dict[str, KeyTree]:
    """Return the key tree of the JSON that `command` prints."""
    trees = (_build_tree(output_type, {}) for output_type in _OUTPUT_TYPES[command])
    return {key: child for tree in trees if isinstance(tree, dict) for key, child in tree.items()}


def _build_tree(hint: object, bindings: Mapping[object, KeyTree]) -> KeyTree:
    """Return the key tree of the type `hint`, given the trees of its type variables."""
    origin, arguments = get_origin(hint), get_args(hint)
    if isinstance(hint, TypeVar):
        return bindings[hint]
    if hint == Interval:
        return {"0": NUMBER, "1": NUMBER}
    if origin in (ReadOnly, NotRequired):
        return _build_tree(arguments[0], bindings)
    if origin in (Union, UnionType):
        members = (member for member in arguments if member is not NoneType)
        return reduce(_merge_trees, (_build_tree(member, bindings) for member in members))
    if origin is list:
        return {INDEX: _build_tree(arguments[0], bindings)}
    if origin is dict:
        return dict.fromkeys(_list_keys(arguments[0]), _build_tree(arguments[1], bindings))
    if is_typeddict(origin or hint):
        return _build_object_tree(hint, bindings)
    if hint is str or origin is Literal:
        return TEXT
    if hint in (bool, int, float):
        return NUMBER
    raise TypeError(f"the schema uses the type {hint!r}, for which no key tree is defined")


def _build_object_tree(hint: object, bindings: Mapping[object, KeyTree]) -> dict[str, KeyTree]:
    typed_dict = get_class(hint)
    argument_trees = [_build_tree(argument, bindings) for argument in get_args(hint)]
    bindings = dict(zip(getattr(typed_dict, "__parameters__", ()), argument_trees, strict=True))
    tree: dict[str, KeyTree] = {}
    for base in list_bases(typed_dict):
        tree |= _build_object_tree(base, bindings)
    for name, field_type in get_field_types(typed_dict).items():
        if name not in tree:
            tree[name] = _build_tree(field_type, bindings)
    return tree


def _list_keys(key_type: object) -> list[str]:
    if isinstance(key_type, EnumType):
        members: Iterable[object] = key_type.__members__.values()
        return [str(member) for member in members]
    return (
        list(get_args(key_type)) if get_origin(key_type) is Literal else [get_placeholder(key_type)]
    )


def _merge_trees(first: KeyTree, second: KeyTree) -> KeyTree:
    """Return the key tree of a value that has either the tree `first` or the tree `second`."""
    if isinstance(first, dict) and isinstance(second, dict):
        shared = {key: _merge_trees(first[key], second[key]) for key in first.keys() & second}
        return first | second | shared
    return first if first == second else ANY
