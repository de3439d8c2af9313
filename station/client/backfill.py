"""Progressive backfill: the authority bundle, then the snapshot, then each stream's tail."""

import asyncio
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Self

from station.client import history
from station.client.errors import Incomplete, Unreachable, Unverified, verifying
from station.client.results import Entry, Snapshot
from station.client.verifier import Verifier
from station.wire.canonical import Json
from station.wire.refusal import Refusal

if TYPE_CHECKING:
    from station.client.realm import Realm

_STREAMS_AT_ONCE = 4  # Each holds up to two pages.
_RUN = 256  # Entries handed over at a time.


class Backfill:
    """A verified `snapshot`, and, when iterated, each visible stream's entries in order.

    Streams have no order among themselves. One that fails is noted in `failures` and stops no
    other, and `Incomplete` is raised at the end. `positions` says how far each has been read, so
    iterating again, or giving it to another backfill as `after`, goes on from there.
    """

    def __init__(
        self, verifier: Verifier, snapshot: Snapshot, after: Mapping[str, int] | None
    ) -> None:
        self._verifier = verifier
        self.snapshot = snapshot
        with verifying("the snapshot"):
            self._heads = snapshot.heads
            tops = {stream: head["stream_position"] for stream, head in self._heads.items()}
        self.positions: dict[str, int] = dict(tops if after is None else after)
        self.failures: dict[str, Exception] = {}

    @classmethod
    async def start(cls, realm: Realm, after: Mapping[str, int] | None) -> Self:
        await realm.verifier.refresh()
        return cls(realm.verifier, await realm.snapshot(), after)

    async def __aiter__(self) -> AsyncGenerator[Entry]:
        self.failures = {}
        runs: asyncio.Queue[list[Entry] | Exception | None] = asyncio.Queue(_STREAMS_AT_ONCE)
        streams = iter(self._heads)
        readers = [asyncio.create_task(self._read(streams, runs)) for _ in range(_STREAMS_AT_ONCE)]
        try:
            for _ in readers:
                while (run := await runs.get()) is not None:
                    if isinstance(run, Exception):
                        raise run
                    stream = run[0].stream
                    for entry in run:
                        self.positions[stream] = entry.position
                        yield entry
        finally:
            for reader in readers:
                reader.cancel()
            await asyncio.wait(readers)
        if self.failures:
            raise Incomplete(self.failures)

    async def _read(
        self, streams: Iterator[str], runs: asyncio.Queue[list[Entry] | Exception | None]
    ) -> None:
        """Ends by putting None, or else a failure that is no stream's own."""
        try:
            for stream in streams:
                run: list[Entry] = []
                try:
                    async with aclosing(self._tail(stream, self._heads[stream])) as entries:
                        async for entry in entries:
                            run.append(entry)
                            if len(run) == _RUN:
                                await runs.put(run)
                                run = []
                except (Refusal, Unreachable, Unverified) as failure:
                    self.failures[stream] = failure
                if run:
                    await runs.put(run)
        except Exception as error:
            await runs.put(error)
        else:
            await runs.put(None)

    async def _tail(self, stream: str, head: Json) -> AsyncGenerator[Entry]:
        """The entries after a stream's position, held to the head that the snapshot signs."""
        top, start = head["stream_position"], self.positions.get(stream)
        last = start
        reading = history.read(self._verifier, head["stream_ref"], start, None, False, None)
        async with aclosing(reading) as entries:
            async for entry in entries:
                last = entry.position
                if last in (top, top + 1):
                    member = "commit_id" if last == top else "previous_commit_ref"
                    if entry.commit[member] != head["commit_id"]:
                        raise Unverified(f"{stream} does not pass through the snapshot's head")
                yield entry
        if last is None or last < top:
            raise Unverified(f"{stream} ends before position {top}, the snapshot's head")
