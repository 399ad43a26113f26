"""Create the flags that give a suggested command the settings of a stored run."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from functools import reduce

import orjson

from salf_async.errors import InputError
from salf_async.report.loading.run_reader import StoredRun
from salf_async.secret_references import reject_secrets
from salf_async.settings import Settings, load_settings

_SETTINGS_WITH_FLAGS = ("seed", "split", "budget", "concurrency", "edits", "queries")
_SECRET_PLACEHOLDER = "VALUE"
_URL_CREDENTIALS_PATTERN = re.compile(r"://[^/\s]*@")
# Paths and model names may look random. Model settings reject secrets when they are loaded.
_PUBLIC_SETTINGS = ("data_dir", "runs_dir", "cache_dir", "prompts", "model", "models", "roles")


def create_flags(run: StoredRun, omitted: Collection[str] = ()) -> str:
    """Return shell-quoted flags that reproduce the settings of `run`, each after a space.

    These are the run's `--config`, and a flag for each setting that neither that file nor the
    environment gives. `omitted` names the settings and tables to leave out. A value that looks
    like a secret is replaced by a placeholder.
    """
    config, inherited = _load_inherited_settings(run.manifest.get("config"))
    arguments = ["--config", config] if config else []
    differences = dict(_find_differences(run.settings, inherited.model_dump(mode="json")))
    if run.directory.resolve().parent != inherited.runs_dir.resolve():
        differences["runs_dir"] = str(run.directory.parent)
    for key, value in differences.items():
        table, _, name = key.partition(".")
        if key in omitted or table in omitted or value is None:
            continue
        if table == "data" or key in _SETTINGS_WITH_FLAGS:
            flag = "--" + (name or key).replace("_", "-")
            text = ",".join(value) if isinstance(value, list) else str(value)
            arguments += [flag] if value is True else [flag, text] * (value is not False)
        else:
            arguments += ["--set", f"{key}={_format_setting(key, value)}"]
    return "".join(f" {shlex.quote(word)}" for word in arguments)


def _load_inherited_settings(config: str | None) -> tuple[str | None, Settings]:
    """Return `config` if it is still valid, and the settings of a command with no other flag."""
    for path in dict.fromkeys((config, None)):
        try:
            return path, load_settings(path)
        except InputError:
            continue
    return None, Settings.model_construct()


def _find_differences(
    settings: Mapping[str, object], inherited: object, prefix: str = ""
) -> Iterator[tuple[str, object]]:
    """Yield the dotted key and the value of each setting that differs from `inherited`."""
    for name, value in settings.items():
        inherited_value = inherited.get(name) if isinstance(inherited, Mapping) else None
        if isinstance(value, Mapping) and not any({".", "="} & set(key) for key in value):
            yield from _find_differences(value, inherited_value, f"{prefix}{name}.")
        elif value != inherited_value:
            yield prefix + name, value


def _format_setting(key: str, value: object) -> str:
    """Return `value` in the syntax of `--set`, which reads TOML and otherwise plain text."""
    if _is_secret(key, value):
        return _SECRET_PLACEHOLDER
    if (
        isinstance(value, str)
        and (value[:1].isalpha() or value.startswith(("/", "~")))
        and value.isprintable()
        and not value.startswith(("true", "false", "inf", "nan"))
    ):
        return value
    return _format_toml(value)


def _is_secret(key: str, value: object) -> bool:
    """Only a plug-in's options can hold a secret: the built-in settings reject one."""
    names = key.split(".")
    if names[0] in _PUBLIC_SETTINGS:
        return False
    try:
        reject_secrets(reduce(lambda inner, name: {name: inner}, reversed(names), value))
    except ValueError:
        return True
    return bool(_URL_CREDENTIALS_PATTERN.search(str(value)))


def _format_toml(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = (
            f"{_format_toml(key)}={_format_toml(entry)}"
            for key, entry in value.items()
            if entry is not None
        )
        return f"{{{','.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{','.join(map(_format_toml, value))}]"
    return orjson.dumps(value).decode().replace("\x7f", "\\u007f")
