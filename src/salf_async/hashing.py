"""Hashes that are stable across processes. Every key and seeded choice is derived from them."""

from collections.abc import Iterable

import orjson
import xxhash

from salf_async.items import Item


def compute_digest(*parts: object) -> str:
    """Return a 128-bit hash of the JSON-serialisable `parts`, as 32 hexadecimal digits."""
    options = orjson.OPT_SORT_KEYS | orjson.OPT_SERIALIZE_NUMPY
    return xxhash.xxh3_128_hexdigest(orjson.dumps(parts, option=options))


def compute_stable_hash(*parts: object) -> int:
    """Return a 64-bit hash of the JSON-serialisable `parts`, to seed a generator or a choice."""
    return xxhash.xxh3_64_intdigest(orjson.dumps(parts))


def compute_items_digest(items: Iterable[Item]) -> str:
    """Return a hash of the order of `items` and of every field that a method can read."""
    hasher = xxhash.xxh3_128()
    for item in items:
        fields = (
            item.label,
            item.split,
            item.domain,
            item.cascade,
            item.clips,
            item.origin,
            item.extras,
        )
        hasher.update(
            orjson.dumps((item.id, len(item.text), fields), option=orjson.OPT_SERIALIZE_NUMPY)
        )
        hasher.update(item.text.encode())  # orjson would leave a UTF-8 copy inside every text
    return hasher.hexdigest()
