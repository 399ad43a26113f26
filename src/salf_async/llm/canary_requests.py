"""Canary requests: a few journalled requests that are resent to test a model.

They are stored with their responses in `samples.jsonl`. Resending them shows whether a model has
changed since it gave those responses, and whether it still works.
"""

import operator
import secrets
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any, TypedDict

import anyio
import orjson

from salf_async.errors import ModelChangedError, RetryLaterError, Status
from salf_async.llm.call import LlmCall
from salf_async.llm.dependencies import ClientDependencies
from salf_async.llm.routes import RoutingTable
from salf_async.llm.sender import RequestSender
from salf_async.protocols import Request
from salf_async.runtime import drift
from salf_async.runtime.scheduler import gather_all
from salf_async.storage.journal import ResponseRecord
from salf_async.storage.log import AppendOnlyLog, iter_records

StepType = tuple[str, str, str]  # the role, the stage, and the substage, such as "opening"
CANARY_COUNT = 6  # for each model
_PLACEHOLDER_KEY = b"0" * 24  # the file is read sequentially, never by key


class Canary(TypedDict):
    """A stored request and its response. Its line also has `vouched`, the verified server's id.

    Attributes:
        kind: The step type.
        request: The fields of the `Request`.
        cap: The `max_tokens` that was sent.
        entry: The response.
    """

    kind: StepType
    request: dict[str, Any]
    cap: int
    entry: ResponseRecord


def get_step_type(role: str, step: str) -> StepType:
    """Return the type of the step named `stage/item/substage/...`, ignoring item and round."""
    stage, _, substage, *_ = f"{step}//".split("/", 3)
    return role, stage, substage if substage.isalpha() else ""


def create_canary(call: LlmCall, record: ResponseRecord) -> Canary:
    """Return the canary for `call` and its response `record`."""
    step_type, request = get_step_type(call.role, call.step), asdict(call.request)
    return Canary(kind=step_type, request=request, cap=call.max_tokens, entry=record)


class CanaryMonitor:
    """Stores a run's canaries, and resends them to detect a changed or failing model.

    Attributes:
        unverified_routes: The routes whose model may have changed since the run's earlier starts.
    """

    def __init__(
        self, routes: RoutingTable, sender: RequestSender, dependencies: ClientDependencies
    ) -> None:
        self._routes, self._sender = routes.by_role, sender
        self._cancellation = dependencies.cancellation
        self._log = AppendOnlyLog(dependencies.run_directory / "samples.jsonl")
        dependencies.register_log(self._log)
        self._by_step_type: dict[StepType, Canary] = {}
        self._by_fingerprint: defaultdict[str, list[Canary]] = defaultdict(list)
        verified_server_ids = set()
        for record in iter_records(self._log.path):
            verified_server_ids.add(record["vouched"])
            if "kind" in record and record["kind"][0] in self._routes:
                self._index_canary(record)
        routes_with_canaries = {
            route.model_fingerprint: route
            for route in self._routes.values()
            if route.model_fingerprint in self._by_fingerprint
        }
        # A vendor's model is stable, so only a new URL or a new model name in a response justifies
        # a billed check. A self-hosted server may have loaded any model since the last start.
        self.unverified_routes = [
            route
            for route in routes_with_canaries.values()
            if route.is_self_hosted or route.server_id not in verified_server_ids
        ]
        self._expected_model_names = {
            fingerprint: {canary["entry"].get("served") for canary in canaries}
            for fingerprint, canaries in self._by_fingerprint.items()
        }
        self._verification_lock = anyio.Lock()

    def _index_canary(self, canary: Canary) -> None:
        role, stage, substage = canary["kind"]
        self._by_step_type.setdefault((role, stage, substage), canary)
        self._by_fingerprint[self._routes[role].model_fingerprint].append(canary)

    def record_response(self, step_type: StepType, call: LlmCall, record: ResponseRecord) -> None:
        """Store the first `CANARY_COUNT` responses of a model, and the first of each step type."""
        route = call.route
        if (
            step_type not in self._by_step_type
            or len(self._by_fingerprint[route.model_fingerprint]) < CANARY_COUNT
        ):
            self._index_canary(canary := create_canary(call, record))
            line = {**canary, "vouched": route.server_id, "synthetic": True}
            self._log.append_record(_PLACEHOLDER_KEY, line)

    def has_unexpected_model_name(self, call: LlmCall, record: ResponseRecord) -> bool:
        """Return whether `record` names a model that no canary of an earlier start names."""
        names = self._expected_model_names.get(call.route.model_fingerprint)
        return bool(names and "served" in record and record["served"] not in names)

    async def verify_after_call(self, call: LlmCall) -> None:
        """Run `verify_models` on the route of `call`, and invalidate its response on a change."""
        if call.route not in self.unverified_routes:
            self.unverified_routes.append(call.route)
        try:
            await self.verify_models()
        except ModelChangedError:
            self._sender.state.journal.invalidate_responses([call.key])
            raise

    async def verify_models(self) -> None:
        """Resend the canaries of each of `unverified_routes`.

        Raises:
            ModelChangedError: A model has changed. The run is cancelled.
        """
        async with self._verification_lock:
            while self.unverified_routes:
                self._cancellation.raise_if_cancelled()
                route = self.unverified_routes[0]
                canaries = self._by_fingerprint[route.model_fingerprint][:CANARY_COUNT]
                if await self.has_model_changed(canaries):
                    error = ModelChangedError(
                        f"The model served as {route.name} has changed since this run stored its "
                        "responses: it answers the same requests differently."
                    )
                    raise self._cancellation.cancel(error)
                self._log.append_record(_PLACEHOLDER_KEY, {"vouched": route.server_id})
                self._expected_model_names.pop(route.model_fingerprint, None)
                self.unverified_routes.pop(0)

    async def has_model_changed(self, canaries: Sequence[Canary]) -> bool:
        """Resend `canaries`, and return whether the responses differ beyond sampling noise.

        Response texts are usually random, so two stabler features are compared as well: the model
        signature and the verdicts. The comparisons share their resent responses.
        """
        stored_records = [canary["entry"] for canary in canaries]
        rounds: list[list[ResponseRecord]] = []

        async def count_drifted(get_feature: Callable[[ResponseRecord], object]) -> int:
            earlier_rounds = iter(list(rounds))

            async def query_features() -> list[object]:
                if (records := next(earlier_rounds, None)) is None:
                    rounds.append(records := await gather_all(*map(self._resend_canary, canaries)))
                return [get_feature(record) if _has_text(record) else None for record in records]

            stored_features = list(map(get_feature, stored_records))
            return await drift.count_drifted(stored_features, query_features, _compute_distance)

        get_text = operator.itemgetter("text")
        if await count_drifted(get_text):
            return True
        if list(map(get_text, rounds[0])) == list(map(get_text, stored_records)):
            return False
        return bool(await count_drifted(_get_model_signature) or await count_drifted(_get_verdicts))

    async def is_model_responsive(self, step_type: StepType, *, allow_other_step: bool) -> bool:
        """Return whether a canary of `step_type` still gets a well-formed response.

        With `allow_other_step`, any canary of the same model stands in for a missing one. With no
        canary at all, the result is False.
        """
        fingerprint = self._routes[step_type[0]].model_fingerprint
        fallbacks = self._by_fingerprint[fingerprint] if allow_other_step else []
        if canary := self._by_step_type.get(step_type) or next(iter(fallbacks), None):
            for _ in range(2):
                with suppress(RetryLaterError):
                    record = await self._resend_canary(canary, max_attempts=2)
                    if _has_text(record) and _is_well_formed(record, canary["entry"]):
                        return True
        return False

    async def _resend_canary(
        self, canary: Canary, max_attempts: int | None = None
    ) -> ResponseRecord:
        role, key = canary["kind"][0], secrets.token_hex(12).encode()
        request = Request(**canary["request"])
        call = LlmCall(key, "", role, "recheck", self._routes[role], request, canary["cap"])
        record = await self._sender.send_call(call, max_attempts)
        if record["outcome"] == Status.ERROR:
            raise RetryLaterError(f"recheck: {record['text']}")
        return record


def _has_text(record: ResponseRecord) -> bool:
    return record["outcome"] in ("ok", "cut") and bool(record["text"])


def _is_well_formed(record: ResponseRecord, stored_record: ResponseRecord) -> bool:
    if record["outcome"] not in ("ok", stored_record["outcome"]):
        return False
    return _get_verdicts(record) is not None or _get_verdicts(stored_record) is None


def _compute_distance(first: object, second: object) -> float:
    return None not in (first, second) and first != second


def _get_model_signature(record: ResponseRecord) -> tuple[str, int] | None:
    """Return the model's name and its prompt token count, which do not depend on sampling."""
    return (record["served"], record["tokens"][0]) if "served" in record else None


def _get_verdicts(record: ResponseRecord) -> dict[str, Any] | None:
    """Return the `verdict` and boolean fields of a JSON response, or None for another response."""
    text = record["text"]
    try:
        fields = orjson.loads(text[text.index("{") : text.rindex("}") + 1])
    except ValueError:
        return None
    return {
        name: value
        for name, value in fields.items()
        if isinstance(value, bool) or name == "verdict"
    }
