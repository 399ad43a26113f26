"""Stress-test and harden fake-news detectors."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from salf_async.commands.async_api import aio as aio
    from salf_async.commands.check import check as check
    from salf_async.commands.compare import compare as compare
    from salf_async.commands.describe import describe as describe
    from salf_async.commands.detect import detect as detect
    from salf_async.commands.explain import explain as explain
    from salf_async.commands.harden import harden as harden
    from salf_async.commands.launch import resume as resume
    from salf_async.commands.result import Result as Result
    from salf_async.commands.run import run as run
    from salf_async.commands.select import select as select
    from salf_async.commands.serve import serve as serve
    from salf_async.commands.stress import stress as stress
    from salf_async.commands.study import study as study
    from salf_async.commands.train import train as train
    from salf_async.commands.video import video as video
    from salf_async.errors import InputError as InputError
    from salf_async.errors import RuleBroken as RuleBroken
    from salf_async.errors import SalfError as SalfError
    from salf_async.errors import Stopped as Stopped
    from salf_async.items import Item as Item
    from salf_async.items import Label as Label
    from salf_async.items import Split as Split
    from salf_async.serving.classifier import load as load

# Each name is imported on first use, so that `import salf_async` and `salf --help` stay fast.
_COMMANDS = [
    *("check", "compare", "describe", "detect", "explain", "harden", "run", "select", "serve"),
    *("stress", "study", "train", "video"),
]
_MODULE_BY_NAME = (
    {name: f"commands.{name}" for name in _COMMANDS}
    | {"Result": "commands.result", "resume": "commands.launch", "aio": "commands.async_api"}
    | {"load": "serving.classifier"}
    | dict.fromkeys(["InputError", "RuleBroken", "SalfError", "Stopped"], "errors")
    | dict.fromkeys(["Item", "Label", "Split"], "items")
)


class _LazyPackage(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage `video` must not hide the command of that name.
        if not (name in _MODULE_BY_NAME and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted(_MODULE_BY_NAME)


sys.modules[__name__].__class__ = _LazyPackage
