"""Decide whether a failed LLM call fails only its item or stops the run."""

from collections import defaultdict
from functools import partial

from salf_async.errors import ItemFailedError, Status
from salf_async.llm.call import LlmCall
from salf_async.llm.canary_requests import CanaryMonitor, StepType, get_step_type
from salf_async.llm.sender import RequestSender
from salf_async.net.circuit_breaker import CircuitBreaker
from salf_async.runtime import scheduler

# Why a billed response is unusable. These texts are part of an item's exported `reason`.
TRUNCATED = "was cut off at the output cap"
EMPTY = "was empty"
MALFORMED = "was not in the form asked for"

_REMEDIES: dict[str, str] = {
    TRUNCATED: "If it is a reasoning model, disable reasoning in model.body, or start a new run "
    "with --set model.thinking_tokens=4000.",
    EMPTY: "Test the model with `salf check`.",
    MALFORMED: "Use a more capable model, or another value of model.structured.",
    Status.TOO_LONG: "Give the server a longer context, and set model.context to match. To record "
    "such items as too long and continue, add --skip-failed.",
    Status.ERROR: "Resume the run when the provider has recovered.",
}
_FAILURE_THRESHOLD = 16  # the consecutive failed items that trigger a health check
_FINAL_FAILURE_THRESHOLD = 3  # the same, when no other items remain


class FailureMonitor:
    """Keeps a circuit breaker for each step type.

    Step types fail independently: a context window may fit a debate's opening but not its closing.

    Args:
        canaries: The source of health check requests.
        sender: The sender of the monitored calls.
        skip_failed: Whether a prompt that is too long always fails only its item.
    """

    def __init__(self, canaries: CanaryMonitor, sender: RequestSender, skip_failed: bool) -> None:
        self._canaries, self._sender, self._skip_failed = canaries, sender, skip_failed
        self._breakers: dict[StepType, CircuitBreaker] = {}
        self._unconfirmed_keys_by_step: defaultdict[str, list[bytes]] = defaultdict(list)

    def record_success(self, step_type: StepType, call: LlmCall) -> None:
        """Record that `call` was sent and got a usable response."""
        if breaker := self._breakers.get(step_type):
            breaker.record_success(call.sent_at)
            self._unconfirmed_keys_by_step.pop(call.step, None)

    async def record_failure(self, call: LlmCall, problem: str, error_text: str = "") -> None:
        """Record that `call` got no usable response.

        Args:
            call: The call.
            problem: `TRUNCATED`, `EMPTY`, `MALFORMED`, `Status.TOO_LONG` or `Status.ERROR`.
            error_text: The description of the error, if the call got no completion.

        Raises:
            Stopped: Too many consecutive items have failed, and so has the health check.
        """
        if problem == Status.TOO_LONG and self._skip_failed:
            return
        step_type = get_step_type(call.role, call.step)
        if step_type not in self._breakers:
            name = f"{call.route.name}, as the {call.role},"
            self._breakers[step_type] = CircuitBreaker(name, partial(self._check_health, step_type))
        self._unconfirmed_keys_by_step[call.step].append(call.key)
        # Error responses arrive before the completions of calls that were sent at the same time.
        threshold = _FAILURE_THRESHOLD + (self._sender.in_flight_count if error_text else 0)
        cause = f"{error_text or 'its reply ' + problem}. {_REMEDIES[problem]}"
        item_id = scheduler.get_item_id(call.step)
        await self._breakers[step_type].record_failure(item_id, cause, threshold)

    async def confirm_item_failure(
        self, role: str, step: str, status: Status, reason: str
    ) -> ItemFailedError:
        """Return the error for the item of `step`, once the failure is known not to be an outage.

        While that is unknown, the item is deferred until the other items have finished.

        Raises:
            Stopped: The health check failed.
        """
        breaker = self._breakers.get(get_step_type(role, step))
        item_id = scheduler.get_item_id(step)
        if breaker and item_id in breaker.unconfirmed_failures and status is not Status.BLOCKED:
            scheduler.defer_current_item()
            if status is Status.ERROR or _reaches_final_threshold(breaker):
                await breaker.confirm_failure(item_id)
        self._unconfirmed_keys_by_step.pop(step, None)
        return ItemFailedError(status, reason)

    async def _check_health(self, step_type: StepType) -> bool:
        allow_other_step = not _reaches_final_threshold(self._breakers[step_type])
        return await self._canaries.is_model_responsive(
            step_type, allow_other_step=allow_other_step
        )

    def invalidate_unconfirmed_failures(self) -> None:
        """Invalidate the journalled failures of a possible outage, so a resume resends them."""
        breakers = self._breakers.values()
        if any(breaker.stop_error or _reaches_final_threshold(breaker) for breaker in breakers):
            self._sender.state.journal.invalidate_responses(
                key for keys in self._unconfirmed_keys_by_step.values() for key in keys
            )


def _reaches_final_threshold(breaker: CircuitBreaker) -> bool:
    return len(breaker.unconfirmed_failures) >= _FINAL_FAILURE_THRESHOLD
