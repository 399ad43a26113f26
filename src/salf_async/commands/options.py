"""The keyword arguments that every command takes, and the settings that they build."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from salf_async.data import DataSource
from salf_async.detectors import DETECTORS
from salf_async.errors import InputError, import_object
from salf_async.items import Item
from salf_async.probes import PROBES
from salf_async.selectors import SELECTORS
from salf_async.settings import DataSettings, Settings, load_settings, suggest_name


class RunOptions(TypedDict, total=False):
    """The shared keyword arguments, named as the flags that `docs/reference/cli.md` describes."""

    run_id: str | None
    config: str | Path | None
    set: Mapping[str, Any] | None  # dotted keys, as for --set
    reuse: str | None
    dry_run: bool
    quiet: bool
    verbose: bool
    stored: bool  # start from the settings stored with `run_id`
    require: str | Sequence[str]
    junit: str | Path | None
    markdown: str | Path | None
    # Each of the rest is shorthand for one setting.
    seed: int | None
    limit: int | None
    split: str | None
    concurrency: int | None
    budget: float | None
    skip_failed: bool | None
    cluster: str | None
    runs_dir: str | Path | None
    data_dir: str | Path | None
    edits: int | None
    queries: int | None
    false_alarms: float | None
    prevalence: float | None
    text_column: str | int | Sequence[str] | None
    label_column: str | int | None
    split_column: str | int | None
    fake_label: str | Sequence[str] | None
    encoding: str | None
    no_header: bool | None
    by: str | Sequence[str] | None
    protocol: str | None
    rounds: int | None
    panel: str | Sequence[str] | None
    adaptive: bool | None
    precision: float | None
    select: str | None


_SETTING_BY_OPTION = (
    {name: name for name in Settings.model_fields}
    | {name: f"data.{name}" for name in DataSettings.model_fields}
    | {name: f"salf.{name}" for name in ("protocol", "rounds", "panel", "adaptive", "precision")}
    | {"select": "harden.select"}
)


def build_settings(
    options: RunOptions, stored_settings: Mapping[str, Any] | None = None
) -> Settings:
    """Return the validated settings: `options` over the config file and `stored_settings`.

    Raises:
        InputError: An option is unknown, or a setting is invalid.
    """
    overrides, option_names = dict(options.get("set") or {}), RunOptions.__annotations__
    for name, value in options.items():
        if name not in option_names:
            raise InputError(f"Unknown option '{name}'. {suggest_name(name, option_names)}")
        if value is not None and name in _SETTING_BY_OPTION:
            overrides[_SETTING_BY_OPTION[name]] = value
    settings = load_settings(options.get("config"), overrides, stored_settings)
    for registry in (DETECTORS, PROBES, SELECTORS):
        registry.validate_settings(settings)
    for table in ("stress", "harden", "study", "video"):
        if getattr(settings, table):
            settings.get_options(
                table, import_object(f"salf_async.commands.{table}:{table.title()}Options")
            )
    return settings


def ensure_list(value: object) -> list[Any]:
    """Return a list or tuple as a list, and any other `value` as a list of one."""
    return list(value) if isinstance(value, list | tuple) else [value]


def list_sources(data: Any) -> list[DataSource]:
    """Return `data`, one dataset or several, as a list. A list of items or rows is one dataset."""
    is_row_list = isinstance(data, list | tuple) and any(
        isinstance(element, Item | Mapping) for element in data
    )
    return [data] if is_row_list else ensure_list(data)
