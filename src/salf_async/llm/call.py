"""One LLM call, each of whose attempts is reserved in the budget, priced and journalled."""

import math
import time
from dataclasses import dataclass, replace

from salf_async.errors import Status, Stopped
from salf_async.llm import response_parser
from salf_async.llm.budget import Budget, Reservation
from salf_async.llm.prices import TokenRates
from salf_async.llm.request_builder import RequestBuilder
from salf_async.llm.response_parser import Completion
from salf_async.llm.routes import Route
from salf_async.net.errors import ErrorAction, ErrorRule, RequestFailure
from salf_async.net.retrying_client import PostRequest
from salf_async.net.secrets import SecretStore
from salf_async.net.transport import HttpResponse
from salf_async.protocols import Cancellation, Request
from salf_async.runtime.priority_semaphore import PrioritySemaphore
from salf_async.storage.journal import CallJournal, ResponseRecord, TokenCounts

STATUS_BY_ACTION = {ErrorAction.BLOCKED: Status.BLOCKED, ErrorAction.TOO_LONG: Status.TOO_LONG}
_MAX_TOKENS_PER_SECOND = 1000  # bounds what a server generated before its response was lost
_MAX_BYTES_PER_TOKEN = 16  # on average over a response; bounds the tokens of one with no usage
_MAX_TOKENS_TOLERANCE = 16  # some servers count closing tokens beyond `max_tokens`
_MIN_REDACTED_LENGTH = 8  # a shorter secret could match an ordinary word in a completion


@dataclass(slots=True)
class SharedCallState:
    """The state that all calls of a run share.

    Attributes:
        semaphore: The limit on calls in flight over all endpoints, if one is needed.
        response_count: The completions received since this start of the run.
    """

    budget: Budget
    journal: CallJournal
    cancellation: Cancellation
    secrets: SecretStore
    semaphore: PrioritySemaphore | None
    response_count: int = 0


class LlmCall(PostRequest[ResponseRecord]):
    """A request to one route. Call `prepare_request` before posting it.

    Attributes:
        key: The 24-byte journal key of this exact request.
        cache_key: The key shared by all requests that this one's response could answer.
        role: The model role.
        step: The step name.
        route: The model and its servers.
        request: The request.
        max_tokens: The output limit to send, which includes the model's `thinking_tokens`.
        sent_at: The monotonic time of the latest attempt; 0 if the call was never sent.
        first_sent_at: The same for the first attempt.
    """

    def __init__(
        self,
        key: bytes,
        cache_key: str,
        role: str,
        step: str,
        route: Route,
        request: Request,
        max_tokens: int,
    ) -> None:
        self.key, self.cache_key, self.role, self.step = key, cache_key, role, step
        self.route, self.request, self.max_tokens = route, request, max_tokens
        self.sent_at = self.first_sent_at = 0.0

    def prepare_request(
        self,
        state: SharedCallState,
        builder: RequestBuilder,
        price_check_semaphore: PrioritySemaphore | None,
    ) -> None:
        """Build the request body, and bind the call to the run.

        Args:
            state: The run's budget, journal and limits.
            builder: The route's request builder.
            price_check_semaphore: For a route that is assumed to be free. It admits one call at a
                time until a response shows that the server reports no cost.
        """
        self._state, self._builder = state, builder
        self._price_check_semaphore = price_check_semaphore
        self._build_body()

    def _build_body(self) -> None:
        seed = int(self.key[:7], 16)
        self.body, self.body_size = self._builder.build_body(self.request, self.max_tokens, seed)

    def create_record(self, outcome: str, text: str, usd: float = 0.0) -> ResponseRecord:
        """Return this call's journal record with `outcome` and `text`, billed at `usd`."""
        return {
            "paid": usd,
            "like": self.cache_key,
            "step": self.step,
            "role": self.role,
            "provider": self.route.model.provider or "",
            "model": self.route.name,
            "server": self.route.server_id,
            "outcome": outcome,
            "text": text,
            "synthetic": True,
        }

    async def begin_attempt(self, priority: int) -> None:
        """Reserve the attempt's worst-case cost in the budget and in the journal."""
        # These steps raise only when the run stops, so nothing needs releasing on an exception.
        state, route = self._state, self.route
        if self._price_check_semaphore:
            await self._price_check_semaphore.acquire(priority)
        if state.semaphore:
            await state.semaphore.acquire(priority)
        # The body size bounds the prompt tokens: no tokenizer yields more tokens than bytes, and
        # the JSON syntax is longer than a chat template.
        rates = self._max_rates = route.price_schedule.get_max_rates(time.time(), self.body_size)
        usd = rates.compute_max_cost(self.body_size, self.max_tokens)
        worst_case_tokens = max(self.max_tokens, route.worst_case_tokens)
        worst_usd = rates.compute_max_cost(self.body_size, worst_case_tokens)
        if usd or route.is_assumed_free:
            worst_usd = max(worst_usd, state.budget.overrun_usd)
        self._reservation = Reservation(usd, worst_usd - usd, route.server_id)
        await state.budget.reserve_funds(self._reservation, priority)
        state.cancellation.raise_if_cancelled()
        state.journal.record_reservation(self.key, usd, worst_usd - usd, route.server_id)
        self.sent_at = time.monotonic()
        self.first_sent_at = self.first_sent_at or self.sent_at

    def parse_response(
        self, response: HttpResponse, elapsed_seconds: float, has_retry_after: bool
    ) -> ResponseRecord | RequestFailure:
        """Return the priced record of the completion in `response`, or the failure."""
        result = response_parser.parse_response(self.route.provider, response, has_retry_after)
        if isinstance(result, Completion):
            self.token_usage = result.tokens and (result.tokens.input, result.tokens.output)
            self.is_response_empty = not result.text
            return self._create_priced_record(result, elapsed_seconds)
        if self._builder.drop_rejected_fields(result, self.body):
            self._build_body()
            return RequestFailure(ErrorRule(ErrorAction.RETRY), result.description)
        remedy = result.rule.remedy.replace("$key_env", self.route.key_env or "api_key_env")
        result.rule = replace(result.rule, remedy=remedy.replace("$model", self.route.name))
        return result

    def end_attempt(self, result: ResponseRecord | RequestFailure | None) -> None:
        """Journal `result`, and replace the attempt's reservation by its charge."""
        state, reservation = self._state, self._reservation
        # After an exception the request may have been sent, so the whole reservation is charged.
        usd, lost_excess_usd = reservation.usd, reservation.excess_usd
        try:
            if isinstance(result, RequestFailure):
                usd, lost_excess_usd = self._settle_failure(result)
            elif result:
                state.response_count += 1
                usd, lost_excess_usd = self._settle_response(result), 0.0
        finally:
            state.budget.settle_reservation(reservation, usd, lost_excess_usd)
            if state.semaphore:
                state.semaphore.release()
            if self._price_check_semaphore:
                self._price_check_semaphore.release()

    def _settle_failure(self, failure: RequestFailure) -> tuple[float, float]:
        """Journal a failed attempt, and return its charge and its provisional excess."""
        reservation = self._reservation
        if not failure.maybe_billed:
            self._state.journal.record_release(self.key, reservation.usd)
            return 0.0, 0.0
        usd, excess_usd = reservation.usd, 0.0
        if failure.rule.action not in STATUS_BY_ACTION:
            # A timeout is the usual symptom of an ignored limit, so nothing releases this later.
            usd = self._get_max_cost((time.monotonic() - self.sent_at) * _MAX_TOKENS_PER_SECOND)
            excess_usd = max(0.0, reservation.usd + reservation.excess_usd - usd)
        self._replace_journalled_reservation(usd, excess_usd)
        return usd, excess_usd

    def _settle_response(self, record: ResponseRecord) -> float:
        """Journal a completion, stop the run on an overrun, and return the charge."""
        state, reservation = self._state, self._reservation
        input_tokens, _, _, output_tokens = record["tokens"]
        has_usage, unsettled_usd = bool(input_tokens) or not reservation.usd, 0.0
        if not has_usage:
            byte_count = len(record["text"].encode())
            output_tokens = max(output_tokens, byte_count // _MAX_BYTES_PER_TOKEN)
            unsettled_usd = self._get_max_cost(byte_count if output_tokens > self.max_tokens else 0)
            self._replace_journalled_reservation(unsettled_usd, 0.0)
        if message := self._describe_overrun(record, output_tokens):
            is_too_long = output_tokens > self.max_tokens + _MAX_TOKENS_TOLERANCE
            worst_usd = reservation.usd + reservation.excess_usd if is_too_long else 0.0
            state.budget.overrun_usd = max(state.budget.overrun_usd, worst_usd, record["paid"])
            state.journal.record_overrun(state.budget.overrun_usd)
            state.cancellation.cancel(Stopped(message))
        elif self._price_check_semaphore:
            self._price_check_semaphore.capacity = math.inf
        elif has_usage:
            state.budget.release_earlier_excess(reservation)
        state.journal.record_response(self.key, record, keep_reservation=not has_usage)
        return record["paid"] + unsettled_usd

    def _get_max_cost(self, output_tokens: float) -> float:
        """Return the cost of `output_tokens`, clamped between the limit and the worst case."""
        token_count = max(self.max_tokens, min(int(output_tokens), self.route.worst_case_tokens))
        return self._max_rates.compute_max_cost(self.body_size, token_count)

    def _replace_journalled_reservation(self, usd: float, excess_usd: float) -> None:
        reservation, journal = self._reservation, self._state.journal
        if usd != reservation.usd or bool(excess_usd) != bool(reservation.excess_usd):
            journal.replace_reservation(
                self.key, reservation.usd, usd, excess_usd, reservation.server_id
            )

    def _describe_overrun(self, record: ResponseRecord, output_tokens: int) -> str:
        """Return the error message if `record` exceeds its output limit or price, or else ""."""
        route, input_tokens = self.route, max(self.body_size, record["tokens"][0])
        allowed_tokens = self.max_tokens + _MAX_TOKENS_TOLERANCE
        if route.is_paid and output_tokens > allowed_tokens:
            return (
                f"{route.name} was billed for {output_tokens:,} output tokens with max_tokens="
                f"{self.max_tokens:,}, so it ignores the limit. If it is a reasoning model, "
                "disable reasoning in model.body or set model.thinking_tokens. Otherwise check "
                "model.provider."
            )
        rates = self._max_rates
        if input_tokens > self.body_size:
            rates = route.price_schedule.get_max_rates(time.time(), input_tokens)
        if record["paid"] > rates.compute_max_cost(input_tokens, allowed_tokens):
            return (
                f"A response from {route.name} reports a cost of ${record['paid']:.6f}, more than "
                "its price allows, so the budget cannot be enforced. Set the true price in USD per "
                "million tokens, as in --set 'model.price={input=0.5,output=2}'."
            )
        return ""

    def _create_priced_record(
        self, completion: Completion, elapsed_seconds: float
    ) -> ResponseRecord:
        schedule, now = self.route.price_schedule, time.time()
        tokens, is_flex = completion.tokens or TokenCounts(), completion.is_flex
        rates = schedule.get_rates(now, tokens.input, is_flex)
        rates_at_send = schedule.get_rates(now - elapsed_seconds, tokens.input, is_flex)
        if rates_at_send is not rates:
            rates = TokenRates.get_maximum((rates, rates_at_send))
        usd = rates.compute_cost(tokens)
        if (reported_usd := completion.reported_usd) is not None:
            is_authoritative = self.route.model.provider == "openrouter"
            usd = reported_usd if is_authoritative else max(usd, reported_usd)
        redact_text = self._state.secrets.redact_text
        text = redact_text(completion.text, _MIN_REDACTED_LENGTH)
        record = self.create_record(completion.outcome, text, usd)
        record["served"] = redact_text(completion.model_name, _MIN_REDACTED_LENGTH)
        if completion.has_reasoning:
            record["thought"] = True
        record["tokens"] = (*tokens,)
        record["usage"] = completion.usage
        record["rates"] = rates
        return record
