"""Expansion of `${VARIABLE}` references, and redaction of their values and of API keys."""

from typing import Any
from urllib.parse import quote

import orjson

from salf_async.errors import InputError
from salf_async.secret_references import VARIABLE_PATTERN
from salf_async.settings import read_secret


class SecretStore:
    """The secrets that go into requests, and that no message or stored file may contain."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._encodings: list[str] = []  # longest first

    def register_secret(self, value: str) -> str:
        """Register `value` and its URL and JSON encodings for redaction, and return it."""
        encodings = {value, quote(value, safe=""), orjson.dumps(value).decode()[1:-1]}
        self._encodings = sorted({*encodings, *self._encodings}, key=len, reverse=True)
        return value

    def get_value(self, name: str) -> str:
        """Return the value of the variable `name`, and register it for redaction.

        Raises:
            InputError: The variable is not set.
        """
        if name not in self._values:
            if (value := read_secret(name)) is None:
                raise InputError(
                    f"The settings use ${{{name}}}, which is not set. Set it in the environment "
                    "or in .env."
                )
            self._values[name] = self.register_secret(value)
        return self._values[name]

    def expand_variables(self, node: Any) -> Any:
        """Return the JSON value `node` with the variables in its strings expanded."""
        if isinstance(node, dict):
            return {key: self.expand_variables(child) for key, child in node.items()}
        if isinstance(node, list):
            return [self.expand_variables(child) for child in node]
        if isinstance(node, str):
            return VARIABLE_PATTERN.sub(lambda match: self.get_value(match[1]), node)
        return node

    def expand_url(self, url: str) -> str:
        """Return `url` with its variables expanded and percent-encoded."""
        return VARIABLE_PATTERN.sub(lambda match: quote(self.get_value(match[1]), safe=""), url)

    def redact_text(self, text: str, min_length: int = 1) -> str:
        """Return `text` with each secret of `min_length` or more characters replaced."""
        for encoding in self._encodings:
            if len(encoding) >= min_length:
                text = text.replace(encoding, "[hidden]")
        return text
