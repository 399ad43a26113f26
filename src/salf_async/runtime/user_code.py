"""The user's code: a hash of the state that determines its behaviour, and its error messages."""

import inspect
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash

from salf_async.errors import InputError, SalfError
from salf_async.storage.checksums import compute_checksum

_LIBRARY_PATH_MARKERS = ("site-packages", "dist-packages", sysconfig.get_path("stdlib"))
_MAX_DEPTH = 40

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def hash_object_state(root: object) -> str:
    """Return a hex digest of `root`, which is a function, a model or any other object.

    It covers the user's source files, the values that their code references, and the attributes of
    scikit-learn estimators. Other libraries' objects contribute only their type, since they hold
    addresses and handles.
    """
    hasher = xxhash.xxh3_128()
    visited: dict[int, object] = {}

    def hash_value(value: Any, depth: int) -> None:
        hasher.update(type(value).__qualname__.encode())
        if value is None or isinstance(value, str | bytes | int | float | Path | np.generic):
            hasher.update(ascii(value).encode())
        elif isinstance(value, np.ndarray) and value.dtype != object:
            hasher.update(value.tobytes())
        elif id(value) not in visited and depth < _MAX_DEPTH:
            visited[id(value)] = value  # keeps it alive, so that its id is not reused
            for component in _iter_components(value):
                hash_value(component, depth + 1)

    hash_value(root, 0)
    return hasher.hexdigest()


def _get_user_source_file(module: object) -> Path | None:
    file = getattr(module, "__file__", None)
    if (
        not file
        or any(marker in file for marker in _LIBRARY_PATH_MARKERS)
        or not Path(file).is_file()
    ):
        return None
    return Path(file)


def _is_user_module(module_name: str) -> bool:
    return module_name == "__main__" or bool(_get_user_source_file(sys.modules.get(module_name)))


def _iter_components(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        for pair in sorted(value.items(), key=lambda pair: repr(pair[0])):
            yield from pair
    elif isinstance(value, list | tuple | np.ndarray):
        yield from value
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=repr)
    elif isinstance(value, ModuleType):
        if file := _get_user_source_file(value):
            yield compute_checksum(file)
    elif isinstance(value, CodeType):
        yield from (value.co_code, value.co_names, *value.co_consts)
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, FunctionType | type):
        yield value.__qualname__
        if _is_user_module(value.__module__):
            yield sys.modules[value.__module__]
            yield from (
                _iter_function_components(value)
                if isinstance(value, FunctionType)
                else _iter_class_components(value)
            )
        yield inspect.getattr_static(value, "__wrapped__", None)
    elif isinstance(value, re.Pattern):
        yield value.pattern
    elif type(value).__module__.startswith(("sklearn.tree._tree", "scipy.sparse")):
        yield value.__getstate__()
    elif type(value).__module__.startswith("sklearn.") or _is_user_module(type(value).__module__):
        yield type(value)
        # A vectoriser stores the memory address of its stop-word list.
        yield {
            name: member
            for name, member in getattr(value, "__dict__", {}).items()
            if name != "_stop_words_id"
        }


def _iter_class_components(cls: type) -> Iterator[Any]:
    yield from cls.__bases__
    yield {
        name: member
        for name, member in vars(cls).items()
        if name == "__call__" or not name.startswith("__")
    }


def _iter_function_components(function: FunctionType) -> Iterator[Any]:
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    yield from (cell.cell_contents for cell in function.__closure__ or () if _is_cell_filled(cell))
    names = sorted(_collect_names(function.__code__))
    referenced_values = [
        function.__globals__[name] for name in names if name in function.__globals__
    ]
    yield from referenced_values
    for module in filter(
        _get_user_source_file,
        (value for value in referenced_values if isinstance(value, ModuleType)),
    ):
        yield from (vars(module)[name] for name in names if name in vars(module))


def _is_cell_filled(cell: Any) -> bool:
    return bool(cell != type(cell)())


def _collect_names(code: CodeType) -> set[str]:
    nested_names = (
        _collect_names(const) for const in code.co_consts if isinstance(const, CodeType)
    )
    return set(code.co_names).union(*nested_names)


@contextmanager
def wrap_user_errors(action: str) -> Iterator[None]:
    """Convert an exception in the block to an `InputError` naming `action` and the user's line."""
    try:
        yield
    except SalfError:
        raise
    except (Exception, SystemExit) as error:
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)[1:]
            if _PACKAGE_DIRECTORY not in Path(frame.filename).parents
        ]
        user_frames = [frame for frame in frames if "importlib" not in frame.filename]
        location = (
            f" ({user_frames[0].filename}, line {user_frames[0].lineno})" if user_frames else ""
        )
        raise InputError(
            f"{action} failed with {type(error).__name__}: {error}{location}. "
            "Fix that and run again."
        ) from error
