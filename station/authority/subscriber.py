"""One subscription: a place in the log, and two ways to move it on.

The log is always right, so a subscriber reads it whenever there is doubt: at the start, after a
burst, and when its access has changed or something was erased. Otherwise it is **live**, and
takes each durable transaction from memory, judged by the answers that it has already had.
"""

import asyncio
import heapq
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from station.authority.frames import HEARTBEAT, Framer, Item, Selector, control
from station.realm.visibility import Viewer
from station.registry import KIB
from station.store.realms import StoredRealm, Tables
from station.wire.refusal import Refusal

if TYPE_CHECKING:
    from station.authority.subscriptions import Subscriptions

Scope = tuple[str, str, str | None]  # An entry's Realm, stream and audience.
Answer = tuple[int | None, bool]  # The subscriber's floor there, and whether the Event is shown.

_PAGE_ENTRIES = 256
_CHUNK_BYTES = 64 * KIB  # What is framed in one turn of the event loop, or one read of the log.
_ANSWERS_KEPT = 256


def answer(viewer: Viewer, scope: Scope) -> Answer:
    floor = viewer.floor(scope[1])
    return floor.position if floor else None, viewer.sees(scope[2])


class Lost(Exception):
    """The subscriber may not read this Realm, or a stream in it that it named."""

    def __init__(self, realm_id: str) -> None:
        self.realm_id = realm_id


class _Page(NamedTuple):
    frames: bytes
    seq: int
    complete: bool  # It reaches the end of the log.
    answers: dict[Scope, Answer]


def admit(tables: Tables, selector: Selector) -> list[tuple[StoredRealm, Viewer]]:
    opened = []
    for realm_id in selector.realm_ids:
        realm = tables.realm(realm_id)
        if realm is None or not (viewer := Viewer(realm, selector.peer)).member:
            raise Lost(realm_id)
        opened.append((realm, viewer))
    for stream_id in selector.stream_ids:
        if not any(viewer.floor(stream_id) for _, viewer in opened):
            raise Lost(min(selector.realm_ids))
    return opened


class Subscriber:
    def __init__(self, hub: Subscriptions, selector: Selector, framer: Framer, seq: int) -> None:
        self.selector = selector
        self._hub = hub
        self._framer = framer
        self._settings = hub.core.settings
        self._loop = asyncio.get_running_loop()
        self._seq = seq  # Everything up to here has been sent, or was not to be.
        self._behind = True  # The queue can't be trusted, and stays empty.
        self._has_read_all = False  # Of the log, as it was at the last read.
        self._queue: deque[Item] = deque()
        self._queued_bytes = 0
        self._answers: dict[Scope, Answer] = {}
        self._sending = False  # Live frames are waiting for the socket to take them.
        self._dropped = False
        self._beat_due = False
        self._wake = self._loop.create_future()

    @property
    def holds_entries(self) -> bool:
        return bool(self._queue)

    def offer(self, items: list[Item], size: int) -> None:
        if self._behind:
            return
        self._queued_bytes += size
        if self._queued_bytes > self._settings.subscriptions.buffer_kb * KIB:
            self._dropped = self._sending  # Otherwise it is a burst, and no fault of the reader.
            self.fall_behind()
        else:
            self._queue.extend(items)
            self._nudge()

    def fall_behind(self) -> None:
        self._behind = True
        self._queue.clear()
        self._queued_bytes = 0
        self._nudge()

    async def frames(self, *, catching_up: bool) -> AsyncGenerator[bytes]:
        self._timer = self._loop.call_later(self._settings.subscriptions.heartbeat, self._beat)
        self._hub.enter(self)
        try:
            if not catching_up:
                yield self._framer.mark("checkpoint", self._seq)
            while not self._dropped:
                if catching_up and self._has_read_all:
                    catching_up = False
                    yield self._framer.mark("catchup_complete", self._seq)
                elif self._beat_due:
                    self._beat_due = False
                    yield HEARTBEAT
                elif self._behind or self._queue:
                    if frames := await self._advance():
                        try:
                            for start in range(0, len(frames), _CHUNK_BYTES):
                                yield frames[start : start + _CHUNK_BYTES]
                        finally:
                            self._hub.release(self.selector.peer, len(frames))
                        self._sending, frames = False, b""  # Nothing large is kept while idle.
                        if self._queue:
                            await asyncio.sleep(0)
                else:
                    self._wake = self._loop.create_future()
                    await self._wake
            yield self._drop()
        except Lost as lost:
            yield control("unauthorized", realm_id=lost.realm_id)
        except Refusal:  # The log could not be read.
            yield self._drop()
        finally:
            self._timer.cancel()
            self._hub.leave(self)

    async def _advance(self) -> bytes:
        """The next frames, if any. They count against the key's buffer until they are released."""
        sent, live = self._seq, not self._behind
        frames = self._take() if live else await self._read_log()
        if not frames:
            if live and self._queue:
                await self._ask(self._queue[0].scope)
        elif self._hub.hold(self.selector.peer, len(frames)):
            self._sending = live
            return frames
        else:
            self._seq, self._dropped = sent, True
        return b""

    def _drop(self) -> bytes:
        self._hub.dropped += 1
        pause = int(self._settings.storage.retry_after * 1000)
        realm_id = min(self.selector.realm_ids)
        return self._framer.mark("dropped", self._seq, realm_id=realm_id, reconnect_after_ms=pause)

    def _take(self) -> bytes:
        """Frame queued entries, as far as the first whose scope has not been asked about."""
        queue, frames, size = self._queue, [], 0
        while queue and size < _CHUNK_BYTES:
            item = queue[0]
            if item.seq > self._seq and self._wants(item.scope[1]):
                if (known := self._answers.get(item.scope)) is None:
                    break
                frames.append(self._framer.entry(item, *known))
                size += len(frames[-1])
            self._seq = max(self._seq, item.seq)
            self._queued_bytes -= len(queue.popleft().view)
        return b"".join(frames)

    async def _ask(self, scope: Scope) -> None:
        # If access changes meanwhile, this falls behind, and reading the log replaces the answers.
        found = await self._hub.ask(self.selector.peer, scope)
        if len(self._answers) >= _ANSWERS_KEPT:
            self._answers.clear()
        self._answers[scope] = found

    async def _read_log(self) -> bytes:
        async with self._hub.reading:
            self._behind = False  # From here on the queue gets whatever the read may miss.
            page = await self._hub.core.read(self._page)
        self._seq, self._answers, self._has_read_all = page.seq, page.answers, page.complete
        if not page.complete:
            self.fall_behind()
        return page.frames

    def _page(self, tables: Tables) -> _Page:
        opened = admit(tables, self.selector)
        viewers = {realm.realm_id: viewer for realm, viewer in opened}
        logs = [self._items(tables, realm) for realm, _ in opened]
        frames, size = [], 0
        for item in islice(heapq.merge(*logs, key=lambda item: item.seq), _PAGE_ENTRIES):
            wanted = self._wants(item.scope[1])
            known = answer(viewers[item.realm_id], item.scope) if wanted else (None, False)
            frames.append(self._framer.entry(item, *known))
            size += len(item.view)
            if size >= 4 * _CHUNK_BYTES or len(frames) == _PAGE_ENTRIES:
                return _Page(b"".join(frames), item.seq, False, {})
        scopes: list[Scope] = [(realm_id, realm_id, None) for realm_id in viewers]
        answers = {scope: answer(viewers[scope[0]], scope) for scope in scopes}
        return _Page(b"".join(frames), tables.last()[0], True, answers)

    def _items(self, tables: Tables, realm: StoredRealm) -> Iterator[Item]:
        stream_ids: dict[int, str] = {}
        for seq, entry in tables.after(realm.header.num, self._seq, _PAGE_ENTRIES):
            if entry.stream not in stream_ids:
                stream_ids[entry.stream] = tables.names(entry.stream)[1]
            by_author = self.selector.actor_ids and entry.stub is None
            yield Item(
                self._hub.places,
                seq,
                realm.realm_id,
                stream_ids[entry.stream],
                entry.position,
                entry.audience,
                entry.logged().event.principal if by_author else None,
                entry.view,
            )

    def _wants(self, stream_id: str) -> bool:
        return not self.selector.stream_ids or stream_id in self.selector.stream_ids

    def _beat(self) -> None:
        """Heartbeats keep their own time, so that they say nothing of hidden streams."""
        self._beat_due = True
        self._timer = self._loop.call_later(self._settings.subscriptions.heartbeat, self._beat)
        self._nudge()

    def _nudge(self) -> None:
        if not self._wake.done():
            self._wake.set_result(None)
