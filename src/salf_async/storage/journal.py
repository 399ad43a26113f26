"""`calls.jsonl`: each LLM call's maximum cost, its actual cost, and its response.

A record's first field gives its type, and an amount in USD:

- `hold`: a reservation. An attempt is about to be sent, and may cost this much within its output
  limit, and `excess` more if `server` ignores that limit;
- `free`: a release of that reservation, because the provider returned an error status;
- `paid`: the response, which settles that reservation;
- `void`: an invalidation. That response stays paid for, but the call is to be made again;
- `overrun`: a response exceeded its limit or its price, so every later attempt reserves this much.

A reservation with neither `free` nor `paid` is unsettled: the provider may have billed it. Its
`excess` counts too, until the same server answers a later attempt and no overrun has been recorded.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, NotRequired, Protocol, TypedDict

import orjson

from salf_async.storage.log import (
    BODY_OFFSET,
    KEY_SLICE,
    AppendOnlyLog,
    CorruptionHandler,
    scan_lines,
)

_TYPE_OFFSET = BODY_OFFSET + 1
_AMOUNT_OFFSET = BODY_OFFSET + len('"paid":')
_RESERVATION, _RESPONSE, _INVALIDATION, _OVERRUN = b"hpvo"  # the first letter of the first field
_SERVER_SLICE = slice(-11, -3)  # the last field of a reservation that has an excess
_CACHE_KEY_PREFIX = b',"like":"'


class TokenCounts(NamedTuple):
    """The billed tokens of one call."""

    input: int = 0  # includes `cached` and `written`
    cached: int = 0  # read from the provider's prompt cache
    written: int = 0  # written to the provider's prompt cache
    output: int = 0


class ReservationRecord(TypedDict):
    """An attempt that is about to be sent."""

    hold: float  # its maximum cost in USD within the output limit
    excess: NotRequired[float]  # the further cost if the server ignores that limit
    server: NotRequired[str]  # the 8-character hash of that server; it must be the last field


class ReleaseRecord(TypedDict):
    """An attempt that the provider rejected, and did not bill."""

    free: float  # the released amount in USD


class InvalidationRecord(TypedDict):
    """A response that must not be replayed."""

    void: int  # always 0


class OverrunRecord(TypedDict):
    """A response that cost more than its reservation."""

    overrun: float  # the minimum of every later reservation, in USD


class ResponseRecord(TypedDict):
    """The final response to one call: a usable reply, an unusable one, or a refusal."""

    paid: float  # the cost in USD; it must be the first field
    like: NotRequired[str]  # the cache key, which ignores `max_tokens`; it must be the second field
    step: str  # `stage/item/...`
    role: str
    provider: str
    model: str  # the requested model
    server: NotRequired[str]  # a hash of where the model was served
    outcome: str  # "ok", "cut" (truncated), "empty", or the status that it gives the item
    text: str
    synthetic: bool  # marks `text` as generated
    tokens: NotRequired[tuple[int, int, int, int]]  # as `TokenCounts`; absent if nothing was billed
    usage: NotRequired[Any]  # as the provider sent it
    rates: NotRequired[Any]  # the prices, in USD for a million tokens
    served: NotRequired[str]  # the model's name in the response
    thought: NotRequired[bool]  # whether the model used reasoning tokens
    reused: NotRequired[str]  # the id of the run that it was copied from
    was: NotRequired[float]  # for a reused response, its original cost in USD


def extract_cache_key(line: bytes) -> bytes:
    """Return the cache key of the response on `line`, or b"" for another record, without parsing.

    A response in format 1 has no cache key, so its journal key is returned.
    """
    if line[_TYPE_OFFSET] != _RESPONSE:
        return b""
    amount_end = line.index(b",", _AMOUNT_OFFSET)
    if not line.startswith(_CACHE_KEY_PREFIX, amount_end):
        return line[KEY_SLICE]
    start = amount_end + len(_CACHE_KEY_PREFIX)
    return line[start : line.index(b'"', start)]


current_cost_meter: ContextVar[dict[bytes, float] | None] = ContextVar(
    "current_cost_meter", default=None
)


@contextmanager
def measure_costs() -> Iterator[dict[bytes, float]]:
    """Yield a dict that collects the original cost of each response used in the block, by key."""
    token = current_cost_meter.set(costs := dict[bytes, float]())
    try:
        yield costs
    finally:
        current_cost_meter.reset(token)


class _JournalScanner:
    """Matches reservations with their settlements, in one pass. Totals are final after the pass."""

    def __init__(self) -> None:
        self.unsettled_amounts: list[float] = []
        self.invalidation_offsets: dict[bytes, int] = {}  # of each key's last invalidation
        self.excess_usd_by_server: dict[str, float] = {}  # that no later response releases
        self.overrun_usd = 0.0

    def iter_response_lines(
        self, path: Path, on_corruption: CorruptionHandler | None
    ) -> Iterator[tuple[int, bytes]]:
        open_reservations: dict[bytes, tuple[int, bytes]] = {}
        lost_reservations: list[tuple[int, bytes]] = []
        verified_offsets: dict[bytes, int] = {}  # by server, of the last answered reservation
        for offset, line in scan_lines(path, on_corruption):
            key, record_type = line[KEY_SLICE], line[_TYPE_OFFSET]
            previous = open_reservations.pop(key, None)
            if record_type == _RESPONSE:
                if previous and previous[1].endswith(b'"}\n') and not self.overrun_usd:
                    server = previous[1][_SERVER_SLICE]
                    verified_offsets[server] = max(previous[0], verified_offsets.get(server, 0))
                yield offset, line
            elif record_type == _RESERVATION:
                open_reservations[key] = offset, line
                if previous:
                    lost_reservations.append(previous)
            elif record_type == _INVALIDATION:
                self.invalidation_offsets[key] = offset
            elif record_type == _OVERRUN:
                self.overrun_usd = max(self.overrun_usd, orjson.loads(line)["overrun"])
        for offset, line in (*lost_reservations, *open_reservations.values()):
            reservation: ReservationRecord = orjson.loads(line)
            self.unsettled_amounts.append(reservation["hold"])
            if "excess" in reservation and offset > verified_offsets.get(line[_SERVER_SLICE], -1):
                self.excess_usd_by_server[reservation["server"]] = (
                    self.excess_usd_by_server.get(reservation["server"], 0.0)
                    + reservation["excess"]
                )


class CallJournal(Protocol):
    """The record of calls' costs and responses. Every `key` is a call's 24 hexadecimal digits.

    Attributes:
        committed_usd: The upper bound on what earlier starts were billed, without any excess.
        excess_usd_by_server: The excess of the reservations that earlier starts left unsettled.
        overrun_usd: The largest overrun that earlier starts recorded.
    """

    committed_usd: float
    excess_usd_by_server: dict[str, float]
    overrun_usd: float

    def get_response(self, key: bytes) -> ResponseRecord | None:
        """Return the response under `key`, or None if there is none or it is invalidated."""

    def record_reservation(
        self, key: bytes, usd: float, excess_usd: float = 0.0, server: str = ""
    ) -> None:
        """Record an attempt. `server` is the 8-character hash that `excess_usd` applies to."""

    def replace_reservation(
        self, key: bytes, old_usd: float, usd: float, excess_usd: float, server: str
    ) -> None:
        """Change the last reservation under `key`, of `old_usd`, to what may have been billed."""

    def record_overrun(self, usd: float) -> None:
        """Record that every later attempt must reserve at least `usd`."""

    def record_release(self, key: bytes, usd: float) -> None:
        """Record that the last reservation under `key`, of `usd`, was not billed."""

    def record_response(
        self, key: bytes, response: ResponseRecord, *, keep_reservation: bool = False
    ) -> None:
        """Record `response`, which settles the last reservation under `key`.

        With `keep_reservation`, that attempt's cost is unknown, so its reservation stays unsettled.
        """

    def invalidate_responses(self, keys: Iterable[bytes]) -> None:
        """Make `get_response` return None for `keys`, in later starts too."""


class Journal:
    """The writer of the journal at `path`. It implements `CallJournal`, which documents it."""

    def __init__(self, path: Path, on_corruption: CorruptionHandler) -> None:
        self.log = AppendOnlyLog(path)
        scanner, paid_usd, offsets = _JournalScanner(), 0.0, self.log.offsets
        for offset, line in scanner.iter_response_lines(path, on_corruption):
            offsets[line[KEY_SLICE]] = offset
            paid_usd += float(line[_AMOUNT_OFFSET : line.index(b",", _AMOUNT_OFFSET)])
        self.committed_usd = paid_usd + sum(scanner.unsettled_amounts)
        self.excess_usd_by_server = scanner.excess_usd_by_server
        self.overrun_usd = scanner.overrun_usd
        for key, offset in scanner.invalidation_offsets.items():
            if offsets.get(key, offset) < offset:
                del offsets[key]

    def get_response(self, key: bytes) -> ResponseRecord | None:
        response: ResponseRecord | None = self.log.get_record(key)
        return response

    def record_reservation(
        self, key: bytes, usd: float, excess_usd: float = 0.0, server: str = ""
    ) -> None:
        record: ReservationRecord = {"hold": usd}
        if excess_usd:
            record |= {"excess": excess_usd, "server": server}
        self.log.append_record(key, record)

    def replace_reservation(
        self, key: bytes, old_usd: float, usd: float, excess_usd: float, server: str
    ) -> None:
        self.record_release(key, old_usd)
        self.record_reservation(key, usd, excess_usd, server)

    def record_overrun(self, usd: float) -> None:
        self.log.append_record(b"0" * 24, OverrunRecord(overrun=usd))

    def record_release(self, key: bytes, usd: float) -> None:
        self.log.append_record(key, ReleaseRecord(free=usd))

    def record_response(
        self, key: bytes, response: ResponseRecord, *, keep_reservation: bool = False
    ) -> None:
        if keep_reservation:
            self.record_reservation(key, 0.0)  # the response settles only this reservation
        self.log.put_record(key, response)

    def invalidate_responses(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            if self.log.offsets.pop(key, None) is not None:
                self.log.append_record(key, InvalidationRecord(void=0))


class CostRow(TypedDict):
    """The totals of some billed calls. `input_tokens` includes `cached_input_tokens`."""

    calls: int
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    usd: float


class CostSummary(CostRow):
    """The totals of a journal, which is the content of `cost.json`."""

    unsettled_calls: int  # attempts that may have been billed without a response
    unsettled_usd: float  # the upper bound on their cost
    reused_calls: int  # responses that were copied from other runs
    reused_usd: float  # their original cost
    cut_calls: int  # responses that were truncated at `max_tokens`
    cache_saved_usd: float  # the discount on prompt cache reads, less the surcharge on writes
    by_role: dict[str, CostRow]
    by_stage: dict[str, CostRow]
    by_model: dict[str, CostRow]


def summarize_cost(path: Path, on_corruption: CorruptionHandler | None = None) -> CostSummary:
    """Return the totals of the journal at `path`, over every start of its run."""
    scanner, reused_count, truncated_count = _JournalScanner(), 0, 0
    reused_usd = cache_savings = 0.0
    # By (role, stage, model). A row has the fields of `CostRow`, as a list because that is faster.
    rows_by_group: dict[tuple[str, str, str], list[Any]] = {}
    for _, line in scanner.iter_response_lines(path, on_corruption):
        response = orjson.loads(line)
        if "reused" in response:
            reused_count += 1
            reused_usd += response.get("was", 0.0)
        elif tokens := response.get("tokens"):
            group = response["role"], response["step"].partition("/")[0], response["model"]
            row = rows_by_group.setdefault(group, [0, 0, 0, 0, 0.0])
            row[0] += 1
            row[1] += tokens[0]
            row[2] += tokens[1]
            row[3] += tokens[3]
            row[4] += response["paid"]
            truncated_count += response.get("outcome") == "cut"
            if rates := response.get("rates"):
                cache_savings += tokens[1] * (rates["input"] - rates["cached_input"])
                cache_savings -= tokens[2] * (rates["cache_write"] - rates["input"])

    def sum_by_group_field(field_index: int) -> dict[str, CostRow]:
        names = sorted({group[field_index] for group in rows_by_group})
        return {
            name: _sum_rows(
                [row for group, row in rows_by_group.items() if group[field_index] == name]
            )
            for name in names
        }

    return CostSummary(
        **_sum_rows(list(rows_by_group.values())),
        unsettled_calls=len(scanner.unsettled_amounts),
        unsettled_usd=round(
            sum(scanner.unsettled_amounts, 0.0) + sum(scanner.excess_usd_by_server.values()), 12
        ),
        reused_calls=reused_count,
        reused_usd=round(reused_usd, 12),
        cut_calls=truncated_count,
        cache_saved_usd=round(cache_savings / 1e6, 12),
        by_role=sum_by_group_field(0),
        by_stage=sum_by_group_field(1),
        by_model=sum_by_group_field(2),
    )


def _sum_rows(rows: list[list[Any]]) -> CostRow:
    calls, input_tokens, cached_tokens, output_tokens, usd = map(
        sum, zip([0, 0, 0, 0, 0.0], *rows, strict=True)
    )
    return CostRow(
        calls=calls,
        input_tokens=input_tokens,
        cached_input_tokens=cached_tokens,
        output_tokens=output_tokens,
        usd=round(usd, 12),
    )
