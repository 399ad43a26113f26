"""Prompt templates: text files beside their methods, which the setting `prompts` overrides."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from string import Template

from salf_async.charsets import detect_encoding
from salf_async.errors import InputError
from salf_async.hashing import compute_digest
from salf_async.registry import find_plugin_prompt_directories
from salf_async.settings import suggest_name

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class PromptTemplates:
    """The templates by file name. They are all read when the first is needed.

    Args:
        override_directory: The user's replacements for some templates.
        stored_directory: A resumed run's own copies, which are used if there are no overrides.
    """

    def __init__(
        self, override_directory: Path | None = None, stored_directory: Path | None = None
    ) -> None:
        self._override_directory = override_directory
        self._stored_directory = stored_directory
        # Most calls repeat their field values.
        self._substitute_cached = lru_cache(maxsize=256)(self._substitute_fields)

    @cached_property
    def _templates(self) -> dict[str, Template]:
        paths = [
            path
            for directory in find_plugin_prompt_directories()
            for path in directory.glob("*.txt")
        ]
        # The built-in templates come last, so that no plug-in replaces one.
        paths += _PACKAGE_DIRECTORY.glob("**/prompts/*.txt")
        templates = {path.name: Template(path.read_text("utf-8-sig").strip()) for path in paths}
        if self._override_directory:
            return templates | _read_overrides(self._override_directory, templates)
        for path in self._stored_directory.glob("*.txt") if self._stored_directory else ():
            # A stored template stays in use for as long as all its fields are still supplied.
            if path.name in templates and _is_compatible(
                stored := _read_template(path), templates[path.name]
            ):
                templates[path.name] = stored
        return templates

    def render_template(self, file_name: str, values: Mapping[str, object]) -> str:
        """Return the template `file_name` with `values`. Raises `InputError` if it is missing."""
        return self._substitute_cached(file_name, tuple(values), *map(str, values.values()))

    def _substitute_fields(self, file_name: str, fields: Sequence[str], *values: str) -> str:
        if file_name not in self._templates:
            raise InputError(
                f"There is no prompt {file_name}. Add it to the method's prompts directory."
            )
        return self._templates[file_name].substitute(dict(zip(fields, values, strict=True)))

    def compute_digests(self) -> dict[str, str]:
        """Return the digest of every template, by file name."""
        return {name: self.compute_digest(name) for name in self._templates}

    def compute_digest(self, file_name: str) -> str:
        """Return a 12-character digest of the template `file_name`."""
        return compute_digest(self._templates[file_name].template)[:12]

    def copy_to(self, directory: Path) -> None:
        """Create `directory`, and write every template into it."""
        directory.mkdir()
        for name, template in self._templates.items():
            (directory / name).write_text(template.template + "\n", "utf-8")


def _read_overrides(directory: Path, originals: Mapping[str, Template]) -> dict[str, Template]:
    overrides = {path.name: _read_template(path) for path in sorted(directory.glob("*.txt"))}
    if not overrides:
        raise InputError(
            f"The setting 'prompts' is {directory}, which has no .txt files. "
            "Copy some from the prompts directory of a run."
        )
    for name, template in overrides.items():
        if name not in originals:
            raise InputError(
                f"{directory / name} replaces no prompt. {suggest_name(name, originals)}"
            )
        if not _is_compatible(template, originals[name]):
            fields = ", ".join(f"${field}" for field in originals[name].get_identifiers())
            raise InputError(
                f"{directory / name} may use {fields or 'no fields'}. "
                "Write a plain dollar sign as $$."
            )
    return overrides


def _is_compatible(template: Template, original: Template) -> bool:
    return template.is_valid() and {*template.get_identifiers()} <= {*original.get_identifiers()}


def _read_template(path: Path) -> Template:
    content = path.read_bytes()
    if (encoding := detect_encoding(content)) is None:
        raise InputError(f"{path} is not text. Save it as UTF-8.")
    return Template(content.decode(encoding).replace("\r\n", "\n").strip())
