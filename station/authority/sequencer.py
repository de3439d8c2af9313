"""Group commit: every write waits here, and all that are waiting share one transaction."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from station.authority.clock import Clock
from station.store.faults import unavailable
from station.store.store import Locked, Store
from station.store.transaction import Transaction
from station.store.writer import Durable, Job
from station.wire.refusal import Refusal

log = logging.getLogger(__name__)


_BATCH_EVENTS = 512  # Bounds how long a write can wait behind one transaction.
_GATHERING_TURNS = 8  # Of the event loop: enough to send an answer and check the next request.


class _Waiting(NamedTuple):
    job: Job
    event_ids: Sequence[str]
    answer: asyncio.Future[Any]
    deadline: float


class Sequencer:
    """`listeners` hear of each transaction once it is durable, before anyone is answered."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self.listeners: list[Callable[[Durable], None]] = []
        self.commits = self.transactions = 0  # Since the Station started.
        self._store = store
        self._clock = clock
        self._settings = store.settings
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Waiting] = deque()
        self._batch: list[_Waiting] = []  # Those whose transaction is under way.
        self._wake = self._loop.create_future()
        self._timer: asyncio.TimerHandle | None = None
        self._last_write = 0.0
        self._rest_due = False
        self._closed = False
        self._task = asyncio.create_task(self._serve())

    def run[T](
        self, job: Callable[[Transaction], T], event_ids: Sequence[str] = ()
    ) -> asyncio.Future[T]:
        """Run `job` on the writer's thread. Its result or refusal comes once it is on disk.

        `event_ids` names the Events that it will look for, so that the whole batch's are looked
        up at once. Cancelling drops a job that hasn't started, and leaves one that has.
        """
        if self._closed:
            raise unavailable("the Station is shutting down", self._settings)
        answer = self._loop.create_future()
        deadline = self._loop.time() + self._settings.performance.message_timeout_sec
        self._queue.append(_Waiting(job, event_ids, answer, deadline))
        if self._timer is None:
            self._timer = self._loop.call_at(deadline, self._sweep)
        self._nudge()
        return answer

    async def close(self) -> None:
        """Finish the transaction under way, and refuse whatever hasn't started."""
        self._closed = True
        self._nudge()
        await self._task
        if self._timer:
            self._timer.cancel()
        for waiting in self._queue:
            _settle(waiting.answer, unavailable("the Station is shutting down", self._settings))

    def _nudge(self) -> None:
        if not self._wake.done():
            self._wake.set_result(None)

    async def _serve(self) -> None:
        writer = self._store.writer
        while not self._closed:
            if self._queue:
                committed = await self._commit(self._take())
                if committed and writer.txn.short_of_tables:
                    await self._provision()
                if self._queue and writer.disk_bound:
                    await self._gather()
            elif writer.unscrubbed or self._rest_due:
                more = await self._store.tidy(resting=self._rest_due)
                self._rest_due &= more
                if more:
                    await self._pause(self._settings.database.busy_timeout)
            else:
                self._wake = self._loop.create_future()
                await self._wake

    async def _gather(self) -> None:
        """Let writers who have just been answered come back, so that they share the next sync.

        Otherwise they split into two groups, each waiting out the other's sync as well as its own.
        """
        for _ in range(_GATHERING_TURNS):
            await asyncio.sleep(0)

    async def _pause(self, seconds: float) -> None:
        if not self._queue and not self._closed:
            self._wake = self._loop.create_future()
            await asyncio.wait([self._wake], timeout=seconds)

    def _take(self) -> list[_Waiting]:
        batch, events = [], 0
        while self._queue and events < _BATCH_EVENTS:
            waiting = self._queue.popleft()
            if not waiting.answer.done():
                batch.append(waiting)
                events += len(waiting.event_ids) or 1
        return batch

    async def _commit(self, batch: list[_Waiting]) -> bool:
        if not batch:
            return False
        self._batch = batch
        jobs = [waiting.job for waiting in batch]
        event_ids = [event_id for waiting in batch for event_id in waiting.event_ids]
        try:
            durable = await self._store.commit(jobs, self._clock.now(), event_ids)
        except Locked:
            self._queue.extendleft(reversed(batch))
            return False
        except Exception as error:
            for waiting in batch:
                _settle(waiting.answer, error)
            return False
        finally:
            self._batch = []
            self._last_write = self._loop.time()
            self._rest_due = False
        self.transactions += 1
        self.commits += sum(len(landed.records) for landed in durable.landed)
        for listener in self.listeners:
            try:
                listener(durable)
            except Exception:
                log.exception("a listener failed on a durable transaction")
        for waiting, outcome in zip(batch, durable.outcomes, strict=True):
            _settle(waiting.answer, outcome)
        return True

    async def _provision(self) -> None:
        # A stream that finds no spare table makes its own, so failing here costs only time.
        with suppress(Locked, Refusal):
            await self._store.commit([Transaction.provision], 0, ())

    def _sweep(self) -> None:
        """The one timer: it keeps every deadline, and then starts the rest after the last write."""
        now, settings = self._loop.time(), self._settings
        for waiting in self._batch:
            if waiting.deadline <= now:
                detail = "the write is under way: send the same bytes again to learn its outcome"
                _settle(waiting.answer, unavailable(detail, settings, "outcome_unknown"))
        while self._queue and self._queue[0].deadline <= now:
            detail = "the database was busy until the deadline, and nothing was written"
            _settle(self._queue.popleft().answer, unavailable(detail, settings))
        pending = [w.deadline for w in (*self._batch, *self._queue) if not w.answer.done()]
        rest_at = self._last_write + settings.performance.message_timeout_sec
        if pending or rest_at > now:
            self._timer = self._loop.call_at(min(pending, default=rest_at), self._sweep)
        else:
            self._timer = None
            self._rest_due = True
            self._nudge()


def _settle(answer: asyncio.Future[Any], outcome: Any) -> None:
    if answer.done():
        return
    if isinstance(outcome, Exception):
        answer.set_exception(outcome)
    else:
        answer.set_result(outcome)
