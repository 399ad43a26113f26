"""Settings. Flags override `SALF_*` variables and `.env`, which override the config file."""

import difflib
import os
import tomllib
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import urlsplit

from dotenv import dotenv_values
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    NoDecode,
    SettingsConfigDict,
    SettingsError,
)

from salf_async.charsets import detect_encoding
from salf_async.errors import InputError
from salf_async.secret_references import reject_secrets, validate_url

Role = Literal["debater", "judge", "optimizer", "rewriter", "checker", "vision"]
NameList = Annotated[
    list[str],
    NoDecode,
    BeforeValidator(lambda v: [s.strip() for s in v.split(",")] if isinstance(v, str) else v),
]
OptionsT = TypeVar("OptionsT", bound=BaseModel)

_DOTENV_PATH = Path(".env")
# The config file and a resumed run's settings: a pydantic constructor accepts no extra sources.
_lower_layers: ContextVar[tuple[dict[str, Any], ...]] = ContextVar("lower_layers", default=())


class Options(BaseModel):
    """The base of every table of settings: an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class Price(Options):
    """USD per million tokens. Cache reads and writes cost as much as input unless given."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cached_input: float | None = Field(None, ge=0)
    cache_write: float | None = Field(None, ge=0)


class ModelSettings(Options):
    """One language model and its endpoint. None selects the provider's default.

    Attributes:
        provider: The API dialect, such as "openai".
        name: The model's name at the provider.
        base_url: The endpoint. Several URLs are replicas that serve the same model.
        api_key_env: The name of the environment variable that holds the key.
        price: The price, in place of the list price.
        rpm: The rate limit in requests per minute.
        tpm: The rate limit in tokens per minute.
        timeout: The timeout of one attempt, in seconds.
        context: The context window, in tokens.
        temperature: The sampling temperature.
        service_tier: The provider's processing tier.
        structured: How structured output is requested.
        thinking_tokens: The reasoning tokens that are added to every output limit.
        max_output_tokens: The longest reply that the model can generate.
        body: Further fields of every request.
    """

    provider: str | None = None
    name: str | None = None
    base_url: NameList | None = None
    api_key_env: str | None = None
    price: Price | None = None
    rpm: float | None = Field(None, gt=0)
    tpm: float | None = Field(None, gt=0)
    timeout: float | None = Field(None, gt=0)
    context: int | None = Field(None, gt=0)
    temperature: float | None = Field(None, ge=0, le=2)
    service_tier: Literal["default", "flex"] | None = None
    structured: Literal["json_schema", "json_object", "none"] | None = None
    thinking_tokens: int | None = Field(None, ge=0)
    max_output_tokens: int | None = Field(None, gt=0)
    body: dict[str, Any] | None = None

    @field_validator("base_url")
    @classmethod
    def _validate_urls(cls, urls: list[str] | None) -> list[str] | None:
        for url in urls or ():
            validate_url(url)
            if urlsplit(url).query:
                raise ValueError("is stored with the run, so it may hold no login or query")
        return urls or None

    @field_validator("body")
    @classmethod
    def _validate_body(cls, body: dict[str, Any] | None) -> dict[str, Any] | None:
        reject_secrets(body)
        return body

    @field_validator("api_key_env")
    @classmethod
    def _validate_variable_name(cls, name: str | None) -> str | None:
        if name and not (name.isidentifier() and name == name.upper()):
            raise ValueError("must be the upper-case name of a variable, not the key itself")
        return name


class SalfSettings(Options):
    """The SALF experiment.

    Attributes:
        protocol: Whether a playbook is learned on held-out items, or as in the paper.
        rounds: The maximum number of rewriting rounds for one item.
        panel: The detectors that score beside the target.
        learn: The number of training items from which the playbook is learned.
        validate_on: The number of validation items that decide whether it is kept.
        control: The number of test items, in the seeded order, that get a re-query control.
        polish: The fraction of items that are rewritten once, whatever their verdict.
        adaptive: Whether the hardened debate also faces an adaptive attack.
        optimizer: Whether the rewriting prompt is optimised between rounds.
        gate: Whether rewrites must pass the semantic constraint.
        detector_update: Whether the debate learns from its errors.
        alpha: The weight of evasion, against similarity, in the generator's reward.
        epsilon: The smallest rise of a reward for which the rounds continue.
        confidence: The fraction of bootstrap samples in which a playbook must raise macro-F1.
        speech_tokens: The output limit of one speech. None selects a default for the model.
        precision: The half-width of the headline's interval at which the run stops.
    """

    protocol: Literal["heldout", "paper"] = "heldout"
    rounds: int = Field(2, ge=1, le=50)
    panel: NameList = ["llm", "ngram"]
    learn: int = Field(100, ge=0)
    validate_on: int = Field(150, ge=0)
    control: int = Field(300, ge=30)
    polish: float = Field(0.1, ge=0, le=1)
    adaptive: bool = False
    optimizer: bool = True
    gate: bool = True
    detector_update: bool = True
    alpha: float = Field(0.5, ge=0, le=1)
    epsilon: float = 0.05
    confidence: float = Field(0.9, gt=0, lt=1)
    speech_tokens: int | None = Field(None, ge=8)
    precision: float | None = Field(None, gt=0, lt=0.5)


class DataSettings(Options):
    """How to read a table whose columns or labels are not recognised automatically.

    Attributes:
        text_column: The columns that are joined into the text.
        label_column: The column of the label.
        split_column: The column of the split.
        fake_label: The label values that mean fake.
        encoding: The file's character encoding.
        no_header: Whether the first row is data.
        by: The columns by whose values the metrics are sliced.
    """

    text_column: NameList | None = None
    label_column: str | None = None
    split_column: str | None = None
    fake_label: NameList | None = None
    encoding: str | None = None
    no_header: bool = False
    by: NameList = []


class Settings(BaseSettings):
    """All settings of a command.

    Attributes:
        data_dir: The directory of named datasets.
        runs_dir: The directory that holds the run directories.
        cache_dir: The directory of data that later runs can reuse.
        prompts: A directory of replacement prompt templates.
        seed: The seed of every random choice.
        split: The split to evaluate.
        limit: The maximum number of items to evaluate.
        concurrency: The maximum number of calls in flight.
        budget: The maximum spending of the run, in US dollars.
        attempts: The maximum number of attempts for one request.
        skip_failed: Whether an item whose calls keep failing is recorded as failed.
        cluster: The Dask cluster for CPU work.
        edits: The edit budget for one item.
        queries: The query budget for one item.
        false_alarms: The false-positive rate from which the threshold is calibrated.
        threshold: A decision threshold that overrides every detector's own.
        prevalence: The fraction of fakes in production, for the expected precision.
        data: How tables are read.
        model: The default language model.
        roles: Overrides of `model` for single roles.
        models: Further judges, which are the detectors `llm:NAME`.
        salf: The SALF experiment.
    """

    model_config = SettingsConfigDict(
        env_prefix="SALF_",
        env_nested_delimiter="__",
        env_ignore_empty=True,
        dotenv_filtering="only_existing",  # `.env` also holds API keys, which are not settings
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
    )

    data_dir: Path = Path("data")
    runs_dir: Path = Path("runs")
    cache_dir: Path = Path("~/.cache/salf")
    prompts: Path | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    split: Literal["train", "valid", "test", "all"] = "test"
    limit: int | None = Field(None, ge=1)
    concurrency: int | None = Field(None, ge=1, le=16384)
    budget: float | None = Field(None, ge=0)
    attempts: int = Field(8, ge=1, le=100)
    skip_failed: bool = False
    cluster: str | None = None
    edits: int = Field(5, ge=1, le=100)
    queries: int | None = Field(None, ge=1, le=100_000)
    false_alarms: float | None = Field(None, ge=0, lt=1)
    threshold: float | None = Field(None, ge=0, le=1)
    prevalence: float | None = Field(None, gt=0, lt=1)
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    roles: dict[Role, ModelSettings] = {}
    models: dict[str, ModelSettings] = {}
    salf: SalfSettings = SalfSettings()
    # The code that owns each of these tables validates it, through `get_options`.
    detectors: dict[str, dict[str, Any]] = {}
    probes: dict[str, dict[str, Any]] = {}
    selectors: dict[str, dict[str, Any]] = {}
    stress: dict[str, Any] = {}
    harden: dict[str, Any] = {}
    study: dict[str, Any] = {}
    video: dict[str, Any] = {}

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
        """Return the sources of settings, in descending order of precedence."""
        standard_sources = (sources[f"{name}_settings"] for name in ("init", "env", "dotenv"))
        return *standard_sources, *(
            InitSettingsSource(settings_cls, layer) for layer in _lower_layers.get()
        )

    @property
    def cache_directory(self) -> Path:
        """`cache_dir`, with `~` expanded."""
        return self.cache_dir.expanduser()

    def get_options(self, table: str, options_class: type[OptionsT]) -> OptionsT:
        """Validate and return one table of settings.

        Args:
            table: Its dotted name, such as `detectors.ngram` or `harden`.
            options_class: The model to validate it with.

        Raises:
            InputError: If the table has an unknown key or an invalid value.
        """
        section, _, name = table.partition(".")
        values = getattr(self, section)
        return _validate_options(
            options_class, values.get(name, {}) if name else values, f"{table}."
        )


def read_secret(name: str) -> str | None:
    """Return the variable `name` from the environment or `.env`. Never store or print it."""
    return (os.environ.get(name) or _read_dotenv().get(name) or "").strip() or None


def load_settings(
    config: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    stored: Mapping[str, Any] | None = None,
) -> Settings:
    """Merge all sources of settings.

    Args:
        config: A TOML file, which the environment overrides.
        overrides: Values by dotted key, which have the highest precedence.
        stored: A resumed run's settings, which have the lowest precedence.

    Raises:
        InputError: If a source cannot be read, or has an unknown key or an invalid value.
    """
    nested_overrides: dict[str, Any] = {}
    for key, value in (overrides or {}).items():
        *tables, name = key.split(".")
        table = nested_overrides
        for part in tables:
            child = table.get(part)
            table[part] = table = dict(child) if isinstance(child, Mapping) else {}
        table[name] = value
    if private_key := next((key for key in nested_overrides if key.startswith("_")), None):
        raise InputError(
            f"Unknown setting '{private_key}'. {suggest_name(private_key, Settings.model_fields)}"
        )
    _validate_variable_names()
    reset_token = _lower_layers.set((_read_config(config) if config else {}, dict(stored or {})))
    try:
        return _validate_options(
            Settings,
            nested_overrides
            | {"_env_file": _DOTENV_PATH, "_env_file_encoding": _detect_dotenv_encoding()},
        )
    except SettingsError as error:
        raise InputError(
            f"A SALF_ variable is invalid: {error}. Write SALF_TABLE__KEY=value."
        ) from None
    finally:
        _lower_layers.reset(reset_token)


def suggest_name(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest of `known` to `name`, or else lists them all."""
    names = sorted(known)
    close_matches = difflib.get_close_matches(name, names, n=1)
    return (
        f"Did you mean '{close_matches[0]}'?"
        if close_matches
        else f"Choose from: {', '.join(names)}."
    )


def _read_config(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 TOML: {error}. Fix it and run again.") from None


def _detect_dotenv_encoding() -> str | None:
    if not _DOTENV_PATH.is_file():
        return None
    if encoding := detect_encoding(_DOTENV_PATH.read_bytes()):
        return encoding
    raise InputError(f"{_DOTENV_PATH} is not text. Save it as UTF-8.")


def _read_dotenv() -> dict[str, str | None]:
    return dotenv_values(_DOTENV_PATH, encoding=_detect_dotenv_encoding())


def _validate_variable_names() -> None:
    known = [f"SALF_{name.upper()}" for name in Settings.model_fields]
    for name in [*_read_dotenv(), *os.environ]:
        is_key = name.endswith(("_KEY", "_TOKEN"))
        if name.startswith("SALF_") and name.partition("__")[0] not in known and not is_key:
            raise InputError(f"The variable {name} is not a setting. {suggest_name(name, known)}")


def _validate_options(
    options_class: type[OptionsT], values: Mapping[str, Any], prefix: str = ""
) -> OptionsT:
    try:
        return options_class(**values)
    except ValidationError as error:
        # Values are left out of the message: a misplaced API key may be among them.
        first_error = error.errors()[0]
        path = [str(part) for part in first_error["loc"] if "[" not in str(part)]
        key = prefix + ".".join(path)
        if first_error["type"] == "extra_forbidden":
            hint = suggest_name(path[-1], _get_table_keys(options_class, path[:-1]))
            if options_class is Settings and key in SalfSettings.model_fields:
                hint = f"Did you mean 'salf.{key}'?"
            raise InputError(f"Unknown setting '{key}'. {hint}") from None
        reason = first_error["msg"].removeprefix("Value error, ").replace("Input should", "should")
        raise InputError(f"The setting '{key.rstrip('.')}' is invalid: {reason}.") from None


def _get_table_keys(options_class: type[BaseModel], path: list[str]) -> Iterable[str]:
    if options_class is Settings and path:
        tables: dict[str, type[BaseModel]] = {"data": DataSettings, "salf": SalfSettings}
        options_class = Price if path[-1] == "price" else tables.get(path[0], ModelSettings)
    return options_class.model_fields
