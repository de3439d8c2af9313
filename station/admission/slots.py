"""The bound on requests in flight: a slot of the peer's, then one of the server's.

Both queues are first come, first served. A freed slot passes straight to the next in line, so a
newcomer can never overtake, and a queue is empty whenever its slots are not all taken.
"""

import asyncio
import logging
import sys
import time
from collections import OrderedDict
from dataclasses import dataclass

from station.admission.floodlog import FloodLog
from station.registry import Settings
from station.wire.refusal import Code, Refusal

log = logging.getLogger(__name__)

_HINT_RANGE_MS = (50, 1000)


def overloaded(settings: Settings, detail: str, limit: str | None = None) -> Refusal:
    """The answer to a passing shortage, with a hint of when to come back."""
    least, most = _HINT_RANGE_MS
    hint = max(least, min(most, int(settings.admission_control.acquire_timeout * 1000 / 4)))
    return Refusal(Code.TEMPORARILY_UNAVAILABLE, detail, limit=limit, retry_after_ms=hint)


@dataclass(eq=False, slots=True)
class _Waiter:
    peer: str
    deadline: float
    admitted: asyncio.Future[bool]


class Slots:
    def __init__(self, settings: Settings) -> None:
        control = settings.admission_control
        self._settings = settings
        self.enabled = control.enabled
        self.bound = (
            control.max_in_flight or control.slots_per_connection * settings.database.pool_size
        )
        self._peer_bound = control.max_in_flight_per_peer or sys.maxsize
        self.in_flight = self.admitted = self.waited = self.shed = 0
        # Peer slots taken, by requests in flight and by those in the server's queue.
        self._taken: dict[str, int] = {}
        self._peer_queues: dict[str, OrderedDict[_Waiter, None]] = {}
        self._server_queue: OrderedDict[_Waiter, None] = OrderedDict()
        # Everyone waits equally long, so deadlines are in arrival order and one timer serves.
        self._waiting: OrderedDict[_Waiter, None] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None
        self._log = FloodLog(log, "request not admitted", settings.ops.log_summary_interval)
        if not self.enabled:
            log.warning("admission control is off: nothing bounds the requests in flight")

    @property
    def tracked_peers(self) -> int:
        return len(self._taken)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def take(self, peer: str) -> bool:
        """Take both slots if they are free now. Otherwise the caller may `wait`."""
        if not self.enabled:
            return True
        taken = self._taken.get(peer, 0)
        if self.in_flight >= self.bound or taken >= self._peer_bound:
            return False
        self._taken[peer] = taken + 1
        self.in_flight += 1
        self.admitted += 1
        return True

    async def wait(self, peer: str) -> None:
        """Queue for both slots after `take` has failed. If this raises, nothing is held."""
        loop = asyncio.get_running_loop()
        timeout = self._settings.admission_control.acquire_timeout
        waiter = _Waiter(peer, time.monotonic() + timeout, loop.create_future())
        self._waiting[waiter] = None
        self._timer = self._timer or loop.call_later(timeout, self._expire)
        if (taken := self._taken.get(peer, 0)) < self._peer_bound:
            self._taken[peer] = taken + 1
            self._ask_server(waiter)
        else:
            self._peer_queues.setdefault(peer, OrderedDict())[waiter] = None
        try:
            if await waiter.admitted:
                return
        except asyncio.CancelledError:
            self._withdraw(waiter)
            raise
        limit = "max_in_flight" if waiter in self._server_queue else "max_in_flight_per_peer"
        self._withdraw(waiter)
        self.shed += 1
        self._log.report("peer=%s error=timed out at %s in_flight=%d", peer, limit, self.in_flight)
        raise overloaded(self._settings, "server at capacity", limit)

    def release(self, peer: str) -> None:
        if not self.enabled:
            return
        self.in_flight -= 1
        if self._server_queue:
            self._admit(self._server_queue.popitem(last=False)[0])
        self._release_peer(peer)

    def _release_peer(self, peer: str) -> None:
        if queue := self._peer_queues.get(peer):
            waiter = next(iter(queue))
            self._leave_peer_queue(waiter)
            self._ask_server(waiter)
        elif self._taken[peer] > 1:
            self._taken[peer] -= 1
        else:
            del self._taken[peer]

    def _ask_server(self, waiter: _Waiter) -> None:
        if self.in_flight < self.bound:
            self._admit(waiter)
        else:
            self.waited += 1
            self._server_queue[waiter] = None

    def _admit(self, waiter: _Waiter) -> None:
        self.in_flight += 1
        self._waiting.pop(waiter, None)
        # One that was cancelled or timed out a moment ago is about to run, and hands these on.
        if not waiter.admitted.done():
            self.admitted += 1
            waiter.admitted.set_result(True)

    def _withdraw(self, waiter: _Waiter) -> None:
        self._waiting.pop(waiter, None)
        if waiter in self._server_queue:
            del self._server_queue[waiter]
            self._release_peer(waiter.peer)
        elif waiter in self._peer_queues.get(waiter.peer, ()):
            self._leave_peer_queue(waiter)
        else:
            self.release(waiter.peer)

    def _leave_peer_queue(self, waiter: _Waiter) -> None:
        queue = self._peer_queues[waiter.peer]
        del queue[waiter]
        if not queue:
            del self._peer_queues[waiter.peer]

    def _expire(self) -> None:
        self._timer = None
        now = time.monotonic()
        while self._waiting:
            waiter = next(iter(self._waiting))
            if waiter.deadline > now:
                loop = asyncio.get_running_loop()
                self._timer = loop.call_later(waiter.deadline - now, self._expire)
                return
            del self._waiting[waiter]
            if not waiter.admitted.done():
                waiter.admitted.set_result(False)
