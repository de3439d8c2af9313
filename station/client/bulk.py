"""Many Events, committed in order, with signing and verifying overlapping the request in flight.

Only one request is ever in flight, which is what keeps the order. Each takes whatever has been
signed by then, so a flood goes in full batches and a line typed slowly goes at once.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable
from itertools import accumulate, islice

from station.client.connection import Connection
from station.client.errors import verifying
from station.client.pacing import Pacer
from station.client.results import Receipt
from station.client.verifier import Verifier
from station.wire.canonical import Json, compact
from station.wire.event import Event
from station.wire.refusal import Refusal

Answered = list[tuple[Event, Json]] | Exception | None

PIPELINE = "/_station/events"
_STRIDE = 16  # Signatures between turns for the event loop, which has a request to move along.


async def each[T](items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


async def submit_all(verifier: Verifier, events: AsyncIterable[Event]) -> AsyncGenerator[Receipt]:
    """A receipt for each Event. A failure is raised after the receipts of all before it."""
    await verifier.connection.meet()
    pipeline = _Pipeline(verifier.connection)
    stages = [asyncio.create_task(pipeline.fill(events)), asyncio.create_task(pipeline.drain())]
    try:
        while (answered := await pipeline.answers.get()) is not None:
            if isinstance(answered, Exception):
                raise answered
            for index, (event, answer) in enumerate(answered):
                if index % _STRIDE == 0:
                    await asyncio.sleep(0)
                yield await verifier.receipt(event, answer)
    finally:
        for stage in stages:
            stage.cancel()
        await asyncio.wait(stages)


class _Pipeline:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._most = connection.description["limits"].get("pipeline_events", 1)
        self._most_bytes = connection.limits.event_bytes
        self._waiting: deque[Event] = deque()  # Signed and not yet answered, in order.
        self._waiting_bytes = 0
        self._ended = False
        self._failure: Exception | None = None  # Why the source ended early.
        self._filled, self._drained = asyncio.Event(), asyncio.Event()
        self.answers: asyncio.Queue[Answered] = asyncio.Queue(maxsize=1)

    async def fill(self, events: AsyncIterable[Event]) -> None:
        """Keep two batches signed: the one in flight and the next."""
        try:
            async for event in events:
                event.raw = compact(event.raw)
                self._waiting.append(event)
                self._waiting_bytes += len(event.raw)
                self._filled.set()
                if len(self._waiting) % _STRIDE == 0:
                    await asyncio.sleep(0)
                while (
                    len(self._waiting) >= 2 * self._most
                    or self._waiting_bytes >= 2 * self._most_bytes
                ):
                    self._drained.clear()
                    await self._drained.wait()
        except Exception as failure:
            self._failure = failure
        self._ended = True
        self._filled.set()

    async def drain(self) -> None:
        pacer, window = Pacer(self._connection.options), self._most
        try:
            while self._waiting or not self._ended:
                if not self._waiting:
                    self._filled.clear()
                    await self._filled.wait()
                    continue
                landed, refusal = await self._send(window)
                # Under a tight limit, send little more than gets through.
                window = min(self._most, 2 * (landed + 1 if refusal else window))
                if landed:
                    pacer = Pacer(self._connection.options)
                if refusal and refusal.retryable:
                    await pacer.wait(refusal)
                elif refusal:
                    self._connection = await self._connection.successor(refusal)
        except Exception as failure:
            await self.answers.put(failure)
        else:
            await self.answers.put(self._failure)

    async def _send(self, window: int) -> tuple[int, Refusal | None]:
        batch = list(islice(self._waiting, window))
        sizes = accumulate(len(event.raw) for event in batch)
        del batch[max(1, sum(size <= self._most_bytes for size in sizes)) :]
        items = b",".join([b'{"event":%b}' % event.raw for event in batch])
        answer = await self._connection.call("POST", PIPELINE, b'{"events":[%b]}' % items)
        with verifying("the answer to a bulk send"):
            results, refusal = answer["results"], None
            if "problem" in results[-1]:
                refusal = Refusal.from_problem(results.pop()["problem"])
            landed = list(zip(batch[: len(results)], results, strict=True))
        for _ in landed:
            self._waiting_bytes -= len(self._waiting.popleft().raw)
        self._drained.set()
        await self.answers.put(landed)
        return len(landed), refusal
