"""Keep secrets out of settings, which are stored: they may appear only as `${VARIABLE}`."""

import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

VARIABLE_PATTERN = re.compile(r"\$\{([A-Za-z_]\w*)\}")
USE_VARIABLE_HINT = (
    "is stored with the run, so write ${VARIABLE} and put the value in that variable"
)

_SECRET_NAME = re.compile(
    r"(?<!cache_)key$|(?<!eos_)(?<!bos_)(?<!pad_)(?<!stop_)token$|secret|passw(?:or)?d|passphrase"
    r"|signature$|credential|authori[sz]ation|cookie|^(?:sig|auth|code|pass|pwd|jwt|bearer)$",
    re.IGNORECASE,
)
_PUBLIC_NAME = re.compile(r"revision|version|commit|model", re.IGNORECASE)
# Under any other name, a secret is recognised by its issuer's prefix or by its length.
_SECRET_VALUE = re.compile(
    r"\bsk-[\w-]{8}|\bBearer [\w.~+/-]{8}|\b(?:AIza|eyJ)[\w-]{16}"
    r"|(?i:(?<![a-z])(?:hf|ghp|xox.|pk|key|tok|token|secret)[-_])(?=[\w-]*\d)[\w-]{8}"
    r"|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z\d]{24}",
    re.ASCII,
)
_MIN_SECRET_LENGTH = 6  # in characters, so that `code = "zh-CN"` is accepted


def reject_secrets(value: object, name: str = "", *, has_secret_name: bool = False) -> None:
    """Search a JSON value recursively for strings that look like secrets.

    Args:
        value: The JSON value.
        name: The key under which `value` is stored.
        has_secret_name: Whether an enclosing key has the name of a secret.

    Raises:
        ValueError: If one is found. The message names its key and never its value.
    """
    has_secret_name = has_secret_name or bool(_SECRET_NAME.search(name))
    if isinstance(value, Mapping):
        for key, child in value.items():
            reject_secrets(child, str(key), has_secret_name=has_secret_name)
    elif isinstance(value, list):
        for child in value:
            reject_secrets(child, name, has_secret_name=has_secret_name)
    elif isinstance(value, str):
        matches_name = (
            has_secret_name
            and len(value) >= _MIN_SECRET_LENGTH
            and not re.search(r"\$(\{\w+\}|text)", value)
        )
        matches_pattern = not _PUBLIC_NAME.search(name) and _SECRET_VALUE.search(
            VARIABLE_PATTERN.sub(" ", value)
        )
        if matches_name or matches_pattern:
            raise ValueError(f"its '{name}' looks like a secret, and {USE_VARIABLE_HINT}")


def validate_url(url: str) -> None:
    """Raise `ValueError` unless `url` is an HTTP address that holds no credentials."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("must start with http:// or https:// and name a host")
    if parts.username or parts.password or VARIABLE_PATTERN.search(parts.netloc):
        raise ValueError("may hold no login, and variables only in its path and query")
    reject_secrets(unquote(f"{parts.path} {parts.fragment}"), "path")
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        reject_secrets(name, "query")
        reject_secrets(value, name)
