"""Telling subscribers of each durable transaction."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field
from functools import cache

from station.authority.core import Core
from station.authority.frames import Framer, Item, Places, Selector
from station.authority.subscriber import Answer, Lost, Scope, Subscriber, admit, answer
from station.realm import standing
from station.realm.kinds import KINDS
from station.realm.visibility import Viewer
from station.registry import MIB
from station.store.realms import Tables
from station.store.transaction import Landed
from station.store.writer import Durable
from station.wire.refusal import not_found

_READING_AT_ONCE = 2  # Subscribers hold no slot, so this leaves the other readers to requests.

_Question = tuple[str, Scope]  # By a principal.


@dataclass(slots=True)
class _News:
    """What one transaction means to the subscribers of one Realm."""

    moved: set[str] = field(default_factory=set)  # Principals whose access may have changed.
    everyone: bool = False  # Everyone's may have, or some of the entries are already erased.


class Subscriptions:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.places = Places(core)
        self.reading = asyncio.Semaphore(_READING_AT_ONCE)
        self.count = self.dropped = 0
        self._by_realm: dict[str, set[Subscriber]] = {}
        self._unsent: dict[str, int] = {}  # Bytes of frames, by key.
        self._most_unsent = core.settings.subscriptions.peer_buffer_mb * MIB
        self._asking: tuple[set[_Question], asyncio.Task[dict[_Question, Answer]]] | None = None
        core.sequencer.listeners.append(self._hear)
        core.gauges.append(
            lambda _: {
                "station_subscribers": self.count,
                "station_subscribers_dropped_total": self.dropped,
            }
        )

    async def open(
        self, selector: Selector, cursor: str | None, *, catchup: bool
    ) -> AsyncGenerator[bytes]:
        """Check the request. Nothing is held until the frames are first read."""

        def look(tables: Tables) -> int:
            try:
                admit(tables, selector)
            except Lost:
                raise not_found("Realm") from None
            return tables.last()[0]

        framer, seq = Framer(self.places, selector), await self.core.read(look)
        if cursor is not None:
            seq = framer.open(cursor, seq)
        elif catchup:
            seq = 0
        subscriber = Subscriber(self, selector, framer, seq)
        return subscriber.frames(catching_up=catchup or cursor is not None)

    def enter(self, subscriber: Subscriber) -> None:
        self.count += 1
        for realm_id in subscriber.selector.realm_ids:
            self._by_realm.setdefault(realm_id, set()).add(subscriber)

    def leave(self, subscriber: Subscriber) -> None:
        self.count -= 1
        for realm_id in subscriber.selector.realm_ids:
            self._by_realm[realm_id].remove(subscriber)
            if not self._by_realm[realm_id]:
                del self._by_realm[realm_id]

    def hold(self, peer: str, size: int) -> bool:
        """Count frames as unsent, unless the key's sockets have left too much untaken already."""
        unsent = self._unsent.get(peer, 0)
        if fits := unsent <= self._most_unsent:
            self._unsent[peer] = unsent + size
        return fits

    def release(self, peer: str, size: int) -> None:
        if unsent := self._unsent.pop(peer) - size:
            self._unsent[peer] = unsent

    async def ask(self, peer: str, scope: Scope) -> Answer:
        """A new stream makes all of a Realm's subscribers ask at once, so one read serves them."""
        if self._asking is None:
            questions: set[_Question] = set()
            self._asking = questions, self.core.spawn(self._answer(questions))
        questions, task = self._asking
        questions.add((peer, scope))
        return (await asyncio.shield(task))[peer, scope]

    async def _answer(self, questions: set[_Question]) -> dict[_Question, Answer]:
        def look(tables: Tables) -> dict[_Question, Answer]:
            realm_of = cache(tables.realm)
            return {
                (peer, scope): (
                    answer(Viewer(realm, peer), scope)
                    if (realm := realm_of(scope[0]))
                    else (None, False)
                )
                for peer, scope in questions
            }

        self._asking = None
        return await self.core.read(look)

    def _hear(self, durable: Durable) -> None:
        if not self._by_realm:
            return
        news: defaultdict[str, _News] = defaultdict(_News)
        for realm_id in durable.altered & self._by_realm.keys():
            news[realm_id].everyone = True
        items: list[Item] = []
        for landed in durable.landed:
            if landed.draft.realm_id in self._by_realm:
                _weigh(landed, news[landed.draft.realm_id], durable.erased)
                items += self._items(landed)
        # A subscriber to several Realms must get their entries in the order of committing.
        runs: dict[frozenset[str], tuple[list[Item], int]] = {}
        told: set[Subscriber] = set()
        for realm_id, new in news.items():
            for subscriber in self._by_realm[realm_id]:
                peer, realm_ids, _, _ = subscriber.selector
                stale = durable.erased and subscriber.holds_entries and subscriber not in told
                if stale or new.everyone or peer in new.moved:
                    subscriber.fall_behind()
                elif subscriber not in told:
                    if realm_ids not in runs:
                        run = [item for item in items if item.realm_id in realm_ids]
                        runs[realm_ids] = run, sum(len(item.view) for item in run)
                    subscriber.offer(*runs[realm_ids])
                    told.add(subscriber)

    def _items(self, landed: Landed) -> list[Item]:
        return [
            Item(
                self.places,
                record.seq,
                landed.draft.realm_id,
                record.write.event.stream,
                record.write.position,
                record.write.audience,
                None if record.stub else record.write.event.principal,
                record.view,
            )
            for record in landed.records
        ]


def _weigh(landed: Landed, news: _News, erased: bool) -> None:
    draft, records = landed
    for kind, key in draft.changed:
        if kind in (standing.MEMBER, standing.CIRCLE_MEMBER):
            news.moved.add(key.rpartition(" ")[2])
    news.everyone |= any(row.kind in (standing.CIRCLE, standing.SIDECAR) for row in draft.replaced)
    if erased:
        news.everyone |= any(KINDS[record.write.event.kind].stub is not None for record in records)
