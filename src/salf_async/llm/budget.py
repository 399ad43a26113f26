"""The spending limit: every attempt reserves its worst-case cost before it is sent.

A reservation has two parts: the cost within the request's output limit, and the excess if the
endpoint ignores that limit. An attempt whose response is lost is charged the first part
permanently. Its excess is released once the same server answers a later attempt within the limit.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import anyio

from salf_async.errors import Stopped
from salf_async.protocols import Cancellation
from salf_async.runtime.priority_semaphore import PrioritySemaphore
from salf_async.storage.journal import CallJournal

# The fraction of the remaining budget that concurrent worst cases may reserve. If all of them are
# lost, as in a crash, the rest pays for the attempt whose response releases their excess.
CONCURRENT_FRACTION = 0.75


@dataclass(slots=True)
class Reservation:
    """The worst-case cost of one attempt.

    Attributes:
        usd: The maximum cost within the output limit.
        excess_usd: The additional cost if the endpoint ignores the limit.
        server_id: The server whose later responses can release `excess_usd`.
        sequence: The send order, which `Budget` assigns; 0 if nothing was reserved.
    """

    usd: float
    excess_usd: float = 0.0
    server_id: str = ""
    sequence: int = 0


class Budget:
    """Admits attempts while their worst-case costs fit within a limit.

    Args:
        limit_usd: The limit over all starts of the run.
        journal: The source of the totals of earlier starts.
        cancellation: The run's token, which is cancelled when the budget is exhausted.
        print_message: Receives one message if worst cases limit the concurrency.

    Attributes:
        committed_usd: The amount that has been or may have been billed.
        overrun_usd: The minimum reservation after a response exceeded its limit or price, or 0.
    """

    def __init__(
        self,
        limit_usd: float,
        journal: CallJournal,
        cancellation: Cancellation,
        print_message: Callable[[str], None],
    ) -> None:
        self.limit_usd = limit_usd
        self.committed_usd = journal.committed_usd
        self.overrun_usd = journal.overrun_usd
        self._lost_reservations = [
            Reservation(0.0, usd, server_id)
            for server_id, usd in journal.excess_usd_by_server.items()
        ]
        self._lost_excess_usd = sum(journal.excess_usd_by_server.values())
        self._verified_sequence_by_server: dict[str, int] = {}
        self._sequence = 0
        self._reserved_usd = 0.0
        self._reservation_count = 0
        self._cancellation, self._print_message = cancellation, print_message
        self._has_printed_limit = False
        self._queue = PrioritySemaphore(1, cancellation)
        self._settlement_event: anyio.Event | None = None

    async def reserve_funds(self, reservation: Reservation, priority: int) -> None:
        """Wait until `reservation` fits, lowest `priority` first, and reserve it.

        Raises:
            Stopped: It does not fit even with no other attempt in flight.
        """
        if not (worst_usd := reservation.usd + reservation.excess_usd):
            return
        if self._queue.acquired_count or not self._is_affordable(reservation):
            await self._queue.acquire(priority)
            try:
                await self._wait_until_affordable(reservation)
            finally:
                self._queue.release()
        self._reserved_usd += worst_usd
        self._reservation_count += 1
        reservation.sequence = self._sequence = self._sequence + 1

    def settle_reservation(
        self, reservation: Reservation, usd: float, lost_excess_usd: float = 0.0
    ) -> None:
        """Replace `reservation` by a charge of `usd` and a provisional one of `lost_excess_usd`."""
        self.committed_usd += usd
        if not reservation.sequence:
            return
        self._reservation_count -= 1
        self._reserved_usd = (
            self._reserved_usd - reservation.usd - reservation.excess_usd
            if self._reservation_count
            else 0.0
        )
        server_id, sequence = reservation.server_id, reservation.sequence
        if lost_excess_usd and sequence > self._verified_sequence_by_server.get(server_id, 0):
            self._lost_reservations.append(Reservation(0.0, lost_excess_usd, server_id, sequence))
            self._lost_excess_usd += lost_excess_usd
        if self._settlement_event:
            self._settlement_event.set()
            self._settlement_event = None

    def release_earlier_excess(self, reservation: Reservation) -> None:
        """Record that the response to `reservation` respected the output limit."""
        server_id, sequence = reservation.server_id, reservation.sequence
        if not self.overrun_usd and sequence > self._verified_sequence_by_server.get(server_id, 0):
            self._verified_sequence_by_server[server_id] = sequence
            if self._lost_reservations:
                self._lost_reservations = [
                    lost
                    for lost in self._lost_reservations
                    if lost.server_id != server_id or lost.sequence > sequence
                ]
                self._lost_excess_usd = sum(lost.excess_usd for lost in self._lost_reservations)

    def _get_required_usd(self, reservation: Reservation) -> float:
        """Return the budget that `reservation` needs when no other attempt is in flight."""
        worst_usd = reservation.usd + reservation.excess_usd
        if worst_usd > self.limit_usd:
            # No call could be sent otherwise, so the output limit has to be trusted.
            return self.committed_usd + max(reservation.usd, self.overrun_usd)
        return self.committed_usd + self._lost_excess_usd + worst_usd

    def _is_affordable(self, reservation: Reservation) -> bool:
        worst_usd = reservation.usd + reservation.excess_usd
        if not self._reservation_count:
            if worst_usd > self.limit_usd and reservation.excess_usd:
                self._print_concurrency_limit(worst_usd)
            return self._get_required_usd(reservation) <= self.limit_usd
        fraction = CONCURRENT_FRACTION if reservation.excess_usd else 1
        remaining_usd = self.limit_usd - self.committed_usd - self._lost_excess_usd
        return self._reserved_usd + worst_usd <= fraction * remaining_usd

    def _print_concurrency_limit(self, worst_usd: float) -> None:
        if self._has_printed_limit:
            return
        self._has_printed_limit = True
        count = self._reservation_count
        consequence = (
            "Calls are sent one at a time, and one such reply could exceed the budget"
            if worst_usd > self.limit_usd
            else f"The budget covers {count} in flight; a higher --budget allows more"
        )
        self._print_message(
            f"A call could cost ${worst_usd:.2f} if the endpoint ignores its output limit. "
            f"{consequence}."
        )

    async def _wait_until_affordable(self, reservation: Reservation) -> None:
        # Calls in flight usually cost less than they reserved, which frees part of the budget.
        while not self._is_affordable(reservation):
            if not self._reservation_count:
                raise self._cancellation.cancel(Stopped(self._describe_exhaustion(reservation)))
            if reservation.excess_usd:
                self._print_concurrency_limit(reservation.usd + reservation.excess_usd)
            self._settlement_event = anyio.Event()
            with self._cancellation.cancel_scope():
                await self._settlement_event.wait()

    def _describe_exhaustion(self, reservation: Reservation) -> str:
        required_usd = self._get_required_usd(reservation)
        worst_usd = reservation.usd + reservation.excess_usd
        if reservation.excess_usd and (worst_usd <= self.limit_usd or self.overrun_usd):
            spent_usd = self.committed_usd + self._lost_excess_usd
            required_usd = spent_usd + worst_usd
            next_cost = f"${worst_usd:.4f} if the endpoint ignores its output limit"
        else:
            spent_usd, next_cost = required_usd - reservation.usd, f"${reservation.usd:.4f}"
        return (
            f"The budget of ${self.limit_usd:g} is reached: ${spent_usd:.4f} is spent or "
            f"unsettled, and the next call could cost {next_cost}. Resume with a higher --budget, "
            f"above {math.ceil(required_usd * 1e4) / 1e4:g}."
        )
