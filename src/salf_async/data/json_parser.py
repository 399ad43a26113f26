"""The JSON parser that the file reader, the stream and the server share.

It accepts what Python's `json.dumps` writes: NaN, Infinity, lone surrogates and large integers.
"""

import json
from typing import Any

import orjson

_MAX_INTEGER_DIGITS = 4000  # `int` raises ValueError above 4,300 digits
_MIN_INEXACT_INTEGER = float(2**63)


def _parse_integer(digits: str) -> int | str:
    return int(digits) if len(digits) <= _MAX_INTEGER_DIGITS else digits


DECODER = json.JSONDecoder(strict=False, parse_int=_parse_integer)


def parse_json(source: str) -> Any:
    """Parse one record, ignoring a trailing comma.

    Args:
        source: One JSON value, such as a line of a JSON Lines file or a request body.

    Returns:
        The value. Integers directly inside a top-level object are exact at any size.

    Raises:
        ValueError: `source` is not JSON, or is nested too deeply.
    """
    try:
        value = orjson.loads(source)
        if not _has_rounded_integer(value):
            return value
    except ValueError:
        pass
    try:
        return DECODER.decode(source.rstrip().removesuffix(","))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _has_rounded_integer(value: Any) -> bool:
    """orjson rounds an integer that exceeds 64 bits to a float, which would change an id."""
    if type(value) is dict:
        for field in value.values():
            if type(field) is float and abs(field) >= _MIN_INEXACT_INTEGER:
                return True
    return False
