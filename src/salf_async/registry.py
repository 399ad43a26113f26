"""Methods by name, built in or from plug-ins. A method's module is imported only when used."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from salf_async.errors import InputError, SalfError, import_object
from salf_async.settings import Options, Settings, suggest_name

_SECTIONS = ("detectors", "probes", "selectors")


@cache
def _find_plugins() -> dict[str, dict[str, str]]:
    """Return, for each section, the entry points of the group `salf.SECTION`, as `module:name`."""
    from importlib.metadata import entry_points

    installed = entry_points()
    return {s: {e.name: e.value for e in installed.select(group=f"salf.{s}")} for s in _SECTIONS}


def find_plugin_prompt_directories() -> list[Path]:
    """Return the `prompts` directory beside each plug-in's module."""
    directories = set()
    for reference in (
        reference for section in _find_plugins().values() for reference in section.values()
    ):
        package, *modules = reference.partition(":")[0].split(".")
        # Finding a top-level name runs none of its code, so a broken plug-in affects no run.
        if (spec := find_spec(package)) and spec.origin:
            path = Path(spec.origin).parent.joinpath(*modules)
            directories.add((path if path.is_dir() else path.parent) / "prompts")
    return sorted(directories)


@dataclass(frozen=True)
class Registry:
    """The methods of one kind. Each is a class with `Options`, called as `Class(context, options)`.

    Attributes:
        section: The name of the package, of the settings table and of the entry point group.
        built_in: For each built-in name, its `module:Class` within the package.
    """

    section: str
    built_in: Mapping[str, str]

    def __contains__(self, name: str) -> bool:
        # Listing the installed packages parameters longer than many commands do.
        return name in self.built_in or name in _find_plugins()[self.section]

    @property
    def names(self) -> list[str]:
        """The names of the built-in methods, followed by those of the plug-ins."""
        return [*self.built_in, *_find_plugins()[self.section]]

    @property
    def _noun(self) -> str:
        return self.section.removesuffix("s")

    def load_class(self, name: str) -> Any:
        """Import and return the class of the method `name`.

        Raises:
            InputError: If `name` is unknown, or if its module cannot be imported.
        """
        if name not in self:
            raise InputError(f"There is no {self._noun} '{name}'. {suggest_name(name, self.names)}")
        if name in self.built_in:
            return import_object(f"salf_async.{self.section}.{self.built_in[name]}")
        reference = _find_plugins()[self.section][name]
        try:
            return import_object(reference)
        except SalfError:
            raise
        except Exception as error:
            raise InputError(
                f"The plug-in {self._noun} '{name}' ({reference}) cannot be loaded: "
                f"{type(error).__name__}: {error}. Repair or upgrade its package."
            ) from error

    def get_options(self, name: str, settings: Settings) -> Options:
        """Return the validated table of the method `name` in `settings`."""
        options: Options = settings.get_options(
            f"{self.section}.{name}", self.load_class(name).Options
        )
        return options

    def parse_arguments(self, spec: str) -> list[str]:
        """Return the extra constructor arguments, none or one, that `spec` gives.

        Args:
            spec: `NAME` or `NAME:ARGUMENT`.

        Raises:
            InputError: If an argument is given but not accepted, or is required but missing.
        """
        name, colon, argument = spec.partition(":")
        parameters = list(inspect.signature(self.load_class(name)).parameters.values())[2:]
        if colon and not parameters:
            raise InputError(
                f"The {self._noun} '{name}' takes nothing after a colon. "
                f"Its settings go in --set {self.section}.{name}.KEY=VALUE."
            )
        if not argument and parameters and (colon or parameters[0].default is parameters[0].empty):
            usage = parameters[0].name.replace("_", ":")
            raise InputError(f"The {self._noun} '{name}' needs an argument. Write {name}:{usage}.")
        return [argument] if argument else []

    def validate_settings(self, settings: Settings) -> None:
        """Raise `InputError` if a method's table in `settings` has an invalid name or value."""
        for name in getattr(settings, self.section):
            self.get_options(name, settings)
